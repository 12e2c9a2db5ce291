"""The array type and the compiler settings that all hot loops share.

A kernel allocates nothing: its caller passes arrays for results and scratch. That halves the time to compile it,
and lets a later process load it without starting numba's compiler or runtime. This file and `lanes` use private
parts of numba, which is why pyproject.toml caps its version.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Array = NDArray[Any]
Result = TypeVar("Result")

# No fast maths: it would let the processor, or a site's bounds checks, change how a sum is rounded.
_SETTINGS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile once per installation, and release the GIL so that threads can share the cores."""
    compiled: Any = numba.njit(nogil=True, **_SETTINGS)(function)
    with suppress(RuntimeError):  # numba found no folder to write to, so each process compiles for itself.
        compiled._cache = _KernelCache(function)
    return compiled  # type: ignore[no-any-return]


def awaits_compiling(compiled: Any) -> bool:
    """Whether this kernel has a cache that other processes can fill, and is not in it yet."""
    if not isinstance(compiled._cache, _KernelCache):
        return False
    return not any(_digest_of_sources() in key for key in compiled._cache._cache_file._load_index())


def subroutine(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a helper that only kernels can call."""
    return numba.njit(no_cpython_wrapper=True, **_SETTINGS)(function)  # type: ignore[no-any-return]


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip numba's first step, an import of all that it can compile, which takes a third of a second."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba's key misses the subroutines and constants from other files, and whether indexes are checked."""
        return (*super()._index_key(signature, codegen), _digest_of_sources(), numba.config.BOUNDSCHECK)


@cache
def _digest_of_sources() -> bytes:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
