"""The array type and the compiler settings that all hot loops share."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile once per installation, and release the GIL so that threads can share the cores.

    There is no fast maths: it would let the processor, or a site's bounds checks, change how a sum is rounded.
    """
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)(function))
