"""SIMD vectors as values, for kernels. numba vectorises long loops, but not short rows at scattered addresses.

A vector takes `+ - * / & >> < <= == !=`, lane by lane, with another of its type or with a number on its right.
Whole numbers are unsigned and wrap around. Every result is the same on every processor.

Where data decide a store's address, kernels first load eight indexes as one vector. Many virtual machines make each
load wait until the addresses of all earlier stores are known, which would otherwise halve their speed.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from distnoise.models.kernel import Array

LANES = 8
"""The number of floats in a vector register."""


def padded(count: int, lanes: int = LANES) -> int:
    return -(-count // lanes) * lanes


def in_lanes(matrix: Array) -> Array:
    """The matrix in single precision, with its rows padded by zeros to a multiple of LANES."""
    if matrix.shape[1] % LANES == 0:
        return np.ascontiguousarray(matrix, np.float32)
    wide = np.zeros((len(matrix), padded(matrix.shape[1])), np.float32)
    wide[:, : matrix.shape[1]] = matrix
    return wide


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{lanes} x {dtype}")


@register_model(_Vector)
class _InRegisters(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))


def _instruction(typing: Callable[..., Any]) -> Callable[..., Any]:
    """`typing` takes the arguments' types, and gives the signature with a function that builds the code."""
    built: Callable[..., Any] = intrinsic(prefer_literal=True)(typing)
    return built


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, kind: _Vector) -> Any:
    if given == kind:
        return value
    number = context.cast(builder, value, given, kind.dtype)
    first = builder.insert_element(ir.Constant(context.get_value_type(kind), None), number, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * kind.lanes)


def _address(context: Any, builder: Any, signature: Any, values: Any, kind: _Vector) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    at = context.cast(builder, values[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        for end in (at, builder.add(at, at.type(kind.lanes - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), context.get_value_type(kind).as_pointer())


@_instruction
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """`array.ravel()[at : at + lanes]`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, signature.return_type), align=1)

    return (_Vector(array.dtype, lanes.literal_value)(array, at, lanes), build) if array.layout == "C" else None


@_instruction
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, vector), align=1)

    return (types.void(array, at, vector), build) if (array.layout, array.dtype) == ("C", vector.dtype) else None


@_instruction
def repeated(_: Any, number: Any, lanes: Any) -> Any:
    kind = _Vector(number, lanes.literal_value)
    return kind(number, lanes), lambda context, builder, _, values: _as_vector(
        context, builder, values[0], number, kind
    )


@_instruction
def widened(_: Any, vector: Any, number_type: Any) -> Any:
    """Truth values or whole numbers as wider ones, or as floats."""
    kind = _Vector(number_type.instance_type, vector.lanes)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        convert = builder.uitofp if kind.dtype == types.float32 else builder.zext
        return convert(values[0], context.get_value_type(kind))

    return kind(vector, number_type), build


@_instruction
def scaled(_: Any, octets: Any, fractions: Any) -> Any:
    """`octets * fractions // 256`, without wrapping around."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        wide = ir.VectorType(ir.IntType(16), octets.lanes)
        products = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(products, wide([8] * octets.lanes)), values[0].type)

    return octets(octets, octets), build


@_instruction
def plus_product(_: Any, total: Any, floats: Any, number: Any) -> Any:
    """`total + floats * number`, rounded once."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = values[0].type
        fused = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fma.v{kind.count}f32"
        )
        return builder.call(fused, [values[1], _as_vector(context, builder, values[2], number, total), values[0]])

    return total(total, total, number), build


@_instruction
def where(_: Any, condition: Any, vector: Any, otherwise: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(values[0], values[1], _as_vector(context, builder, values[2], otherwise, vector))

    return vector(condition, vector, otherwise), build


@_instruction
def lane(_: Any, vector: Any, at: Any) -> Any:
    return vector.dtype(vector, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


@_instruction
def as_bits(_: Any, truths: Any) -> Any:
    """A vector of truth values as one integer, with lane 0 as the lowest bit."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(truths.lanes)), ir.IntType(64))

    return types.int64(truths), build


@_instruction
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(word), lambda _, builder, __, values: builder.ctpop(values[0])


@_instruction
def first_bit(_: Any, word: Any) -> Any:
    return types.int64(word), lambda _, builder, __, values: builder.cttz(values[0], cgutils.false_bit)


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def typing(_: Any, floats: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vector = values[0]
            while half := vector.type.count // 2:
                halves = (_shuffled(builder, vector, list(range(start, start + half))) for start in (0, half))
                vector = combine(builder, *halves)
            return builder.extract_element(vector, ir.IntType(32)(0))

        return floats.dtype(floats), build

    return _instruction(typing)


lane_sum = _reduction(lambda builder, one, two: builder.fadd(one, two))
lane_max = _reduction(lambda builder, one, two: builder.select(builder.fcmp_ordered(">", one, two), one, two))
lane_min = _reduction(lambda builder, one, two: builder.select(builder.fcmp_ordered("<", one, two), one, two))


_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}


def _define_operator(symbol: Any, on_floats: str, on_integers: str) -> None:
    compares = on_integers in _COMPARISONS.values()

    def result(left: Any, right: Any) -> Any:
        if isinstance(left, _Vector) and (right == left or isinstance(right, types.Number)):
            return _Vector(types.boolean, left.lanes) if compares else left
        return None

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = signature.args
        operands = values[0], _as_vector(context, builder, values[1], right, left)
        is_float = isinstance(left.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(on_integers, *operands)
        return getattr(builder, on_floats if is_float else on_integers)(*operands)

    type_callable(symbol)(lambda _: result)
    lower_builtin(symbol, _Vector, types.Any)(build)


for _name, _instructions in {
    **{name: (f"f{name[-3:]}", name[-3:]) for name in ("add", "iadd", "sub", "isub", "mul", "imul")},
    **{"truediv": ("fdiv", "udiv"), "and_": ("", "and_"), "rshift": ("", "lshr")},
    **{name: (sign, sign) for name, sign in _COMPARISONS.items()},
}.items():
    _define_operator(getattr(operator, _name), *_instructions)
