"""Eight floats at a time, for kernels. numba vectorises long loops, but not short rows at scattered places."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index_type: Any, index: Any) -> Any:
    view = context.make_array(array_type)(context, builder, array)
    group = context.cast(builder, index, index_type, types.intp)
    if context.enable_boundscheck:
        from numba.core import cgutils

        groups = builder.udiv(view.nitems, ir.Constant(view.nitems.type, LANES))
        cgutils.do_boundscheck(context, builder, group, groups)
    return builder.gep(builder.bitcast(view.data, _VECTOR.as_pointer()), [group])


def _in_place(operation: str) -> Callable[..., None]:
    def typed(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            kinds = signature.args
            changed = _pointer(context, builder, kinds[0], values[0], kinds[1], values[1])
            operand = _pointer(context, builder, kinds[2], values[2], kinds[3], values[3])
            result = getattr(builder, operation)(builder.load(changed, align=4), builder.load(operand, align=4))
            builder.store(result, changed, align=4)

        if all(array.dtype == types.float32 and array.layout == "C" for array in (target, source)):
            return types.void(target, at, source, start), generate
        return None

    typed.__name__ = operation
    built: Callable[..., None] = intrinsic(typed)
    return built


add_lanes = _in_place("fadd")
"""`add_lanes(target, i, source, j)` adds the j-th eight floats of `source` to the i-th eight of `target`."""
subtract_lanes = _in_place("fsub")
multiply_lanes = _in_place("fmul")


def padded(count: int) -> int:
    return -(-count // LANES) * LANES
