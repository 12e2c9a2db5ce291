"""The array type and the compiler settings that all hot loops share.

A kernel allocates nothing: its caller passes arrays for results and scratch. That halves the time to compile it,
and lets a later process load it without starting numba's compiler or runtime.
"""

import hashlib
from collections.abc import Callable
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
    compiled._cache = _KernelCache(function)
    return compiled  # type: ignore[no-any-return]


def subroutine(function: Callable[..., Result]) -> Callable[..., Result]:
    """A part of kernels, which Python cannot call."""
    return numba.njit(no_cpython_wrapper=True, **_SETTINGS)(function)  # type: ignore[no-any-return]


class _KernelCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba would first import all that it can compile, SciPy too, which takes a third of a second."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba watches a kernel's own file only, but subroutines from other files are compiled into it."""
        return (*super()._index_key(signature, codegen), _shared_sources())


@cache
def _shared_sources() -> bytes:
    paths = (Path(__file__).parent / name for name in ("kernel.py", "lanes.py", "trees/nodes.py", "trees/pruning.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
