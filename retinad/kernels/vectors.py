"""Vectors of float32 for numba kernels.

Numba vectorises a loop only when it can prove that safe, and a sum only under fast-math, whose rounding changes from
one compilation to the next. These vectors are LLVM's own: any CPU runs them on the widest registers that it has, and
the order of the arithmetic is the one written. `+`, `-`, `*` and `/` work lane by lane, and take numbers too.

Arrays are 2-D, float32 and C-contiguous. Indices are checked only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.cpu import CPUContext
from numba.extending import intrinsic, models, overload, register_model

Integer = int | np.int64  # for each plain constant that a kernel passes, numba compiles the callee anew

PATCH = 8  # the side of the square that `load_patch` reads into one vector
_MANTISSA_BITS, _ROUGH_BIAS = 23, 127 - 11 / 256  # a float32's exponent bias, less half of the largest error


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))  # type: ignore[no-untyped-call]


class _Code:
    """Writes the LLVM instructions of one call. `values` are its arguments, and `kinds` their numba types."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.kinds, self.values = context, builder, signature.args, values

    def address(self, lanes: int, down: int = 0, across: int = 0, is_checked: bool = True) -> Any:
        """Point at a vector, so far from where the first three arguments point: an array, a row and a column."""
        kind, builder = self.kinds[0], self.builder
        if (kind.dtype, kind.ndim, kind.layout) != (types.float32, 2, "C"):
            raise TypeError(f"vectors need a C-contiguous 2-D float32 array, not {kind}")
        array = self.context.make_array(kind)(self.context, builder, self.values[0])
        row, column = (self.context.cast(builder, self.values[at], self.kinds[at], types.intp) for at in (1, 2))
        row = builder.add(row, row.type(down))
        for lane in (lanes - 1, 0):
            index = [row, builder.add(column, column.type(across + lane))]
            pointer = cgutils.get_item_pointer(
                self.context, builder, kind, array, index, boundscheck=is_checked and self.context.enable_boundscheck
            )
        return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), lanes).as_pointer())

    def vector(self, argument: int, lanes: int) -> Any:
        """An argument as a vector: a number fills every lane."""
        kind, value = self.kinds[argument], self.values[argument]
        if isinstance(kind, _Vector):
            return value
        number = self.context.cast(self.builder, value, kind, types.float32)
        single = self.builder.insert_element(ir.VectorType(number.type, 1)(ir.Undefined), number, ir.IntType(32)(0))
        return self.pick([0] * lanes, single)

    def pick(self, lanes: Iterable[int], first: Any, second: Any = None) -> Any:
        """Choose lanes by number from one vector, or from two laid end to end."""
        chosen = list(lanes)
        mask = ir.VectorType(ir.IntType(32), len(chosen))(chosen)
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def join(self, parts: list[Any]) -> Any:
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            parts = [self.pick(lanes, *parts[at : at + 2]) for at in range(0, len(parts), 2)]
        return parts[0]

    def split(self, vector: Any, parts: int) -> list[Any]:
        return [self.pick(lanes.tolist(), vector) for lanes in np.split(np.arange(vector.type.count), parts)]

    def transpose_quads(self, rows: list[Any]) -> list[Any]:
        """Transpose the left 4x4 block of four vectors of 8, and the right one."""
        low, high = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
        mixed = [[self.pick(lanes, *rows[at : at + 2]) for at in (0, 2)] for lanes in (low, high)]
        low, high = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
        return [self.pick(lanes, *pair) for pair in mixed for lanes in (low, high)]

    def fma(self, *operands: Any) -> Any:
        kind = operands[0].type
        name = f"llvm.fmuladd.v{kind.count}f32"
        function = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return self.builder.call(function, operands)


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function for kernels. `typer` gets numba types, and returns `_emit(...)`."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typer))


def _emit(signature: Any, write: Callable[[_Code], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = write(_Code(context, builder, signature, values))
        return context.get_dummy_value() if signature.return_type == types.void else result

    return signature, generate


def _lane_by_lane(write: Callable[..., Any], *kinds: Any) -> Any:
    (vector,) = {kind for kind in kinds if isinstance(kind, _Vector)}
    operands = range(len(kinds))
    return _emit(vector(*kinds), lambda code: write(code, *(code.vector(at, vector.lanes) for at in operands)))


@_operation
def zeros(_: Any, lanes: Any) -> Any:
    return _emit(
        _Vector(lanes.literal_value)(lanes), lambda _: ir.VectorType(ir.FloatType(), lanes.literal_value)(None)
    )


@_operation
def local(_: Any, rows: Any, columns: Any) -> Any:
    """`np.empty` for a small, constant shape. The array is on the stack, so it ends with the kernel's call."""
    shape, kind = (rows.literal_value, columns.literal_value), types.Array(types.float32, 2, "C")

    def write(code: _Code) -> Any:
        data = cgutils.alloca_once(code.builder, ir.ArrayType(ir.FloatType(), shape[0] * shape[1]))
        data.align = 64
        array = code.context.make_array(kind)(code.context, code.builder)
        sizes = [cgutils.intp_t(size) for size in (*shape, 4 * shape[1], 4)]
        first = code.builder.bitcast(data, ir.FloatType().as_pointer())
        code.context.populate_array(array, data=first, shape=sizes[:2], strides=sizes[2:], itemsize=4, meminfo=None)
        return array._getvalue()

    return _emit(kind(rows, columns), write)


@_operation
def load(_: Any, array: Any, row: Any, column: Any, lanes: Any) -> Any:
    """`array[row, column : column + lanes]`, for a constant number of lanes."""
    vector = _Vector(lanes.literal_value)
    return _emit(vector(array, row, column, lanes), lambda code: code.builder.load(code.address(vector.lanes), align=4))


@_operation
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    return _emit(
        types.void(array, row, column, vector),
        lambda code: code.builder.store(code.values[3], code.address(vector.lanes), align=4),
    )


@_operation
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Have a CPU start to fetch the 16 values there, even beyond the array. By itself it follows only a few rows."""

    def write(code: _Code) -> None:
        if isinstance(code.context, CPUContext):
            place, number = code.builder.bitcast(code.address(1, is_checked=False), cgutils.voidptr_t), ir.IntType(32)
            kind = ir.FunctionType(ir.VoidType(), [place.type, *[number] * 3])
            function = cgutils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
            code.builder.call(function, [place, number(0), number(3), number(1)])  # data, to be read, into every cache

    return _emit(types.void(array, row, column), write)


@_operation
def load_patch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """The square with this top left corner, row after row."""

    def write(code: _Code) -> Any:
        return code.join([code.builder.load(code.address(PATCH, down), align=4) for down in range(PATCH)])

    return _emit(_Vector(PATCH * PATCH)(array, row, column), write)


@_operation
def store_patch(_: Any, array: Any, row: Any, column: Any, patch: Any) -> Any:
    def write(code: _Code) -> None:
        for down, line in enumerate(code.split(code.values[3], PATCH)):
            code.builder.store(line, code.address(PATCH, down), align=4)

    return _emit(types.void(array, row, column, patch), write)


@_operation
def fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """`first * second + addend`, in one instruction where the CPU has it."""
    return _lane_by_lane(_Code.fma, first, second, addend)


@_operation
def where_less(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where(left < right, chosen, otherwise)`."""

    def write(code: _Code, *operands: Any) -> Any:
        return code.builder.select(code.builder.fcmp_ordered("<", *operands[:2]), *operands[2:])

    return _lane_by_lane(write, left, right, chosen, otherwise)


@_operation
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _lane_by_lane(
        lambda code, *pair: code.builder.select(code.builder.fcmp_ordered(">", *pair), *pair), left, right
    )


@_operation
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _lane_by_lane(
        lambda code, *pair: code.builder.select(code.builder.fcmp_ordered("<", *pair), *pair), left, right
    )


@_operation
def clip(_: Any, vector: Any, lowest: Any, highest: Any) -> Any:
    def write(code: _Code, value: Any, *bounds: Any) -> Any:
        for side, bound in zip("><", bounds, strict=True):
            value = code.builder.select(code.builder.fcmp_ordered(side, value, bound), value, bound)
        return value

    return _lane_by_lane(write, vector, lowest, highest)


@_operation
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def write(code: _Code) -> Any:
        value = code.values[0]
        while (half := value.type.count // 2) > 0:
            value = code.builder.fadd(code.pick(range(half), value), code.pick(range(half, 2 * half), value))
        return code.builder.extract_element(value, ir.IntType(32)(0))

    return _emit(types.float32(vector), write)


@_operation
def dot(_: Any, first: Any, second: Any) -> Any:
    """The sum of the products of two vectors of 64, as a vector of 8 that is still to be summed."""

    def write(code: _Code) -> Any:
        pairs = list(zip(*(code.split(vector, 8) for vector in code.values), strict=True))
        sums = code.builder.fmul(*pairs[0])
        for pair in pairs[1:]:
            sums = code.fma(*pair, sums)
        return sums

    return _emit(_Vector(8)(first, second), write)


@_operation
def add_pairs(_: Any, vector: Any) -> Any:
    """`vector[::2] + vector[1::2]`."""

    def write(code: _Code) -> Any:
        return code.builder.fadd(*(code.pick(range(start, vector.lanes, 2), code.values[0]) for start in (0, 1)))

    return _emit(_Vector(vector.lanes // 2)(vector), write)


def picker(*lanes: int) -> Callable[..., Any]:
    """Make a function for kernels that gives `vector[list(lanes)]`."""

    @_operation
    def pick(_: Any, vector: Any) -> Any:
        return _emit(_Vector(len(lanes))(vector), lambda code: code.pick(lanes, code.values[0]))

    return pick


@_operation
def split(_: Any, vector: Any, parts: Any) -> Any:
    """`tuple(np.split(vector, parts))`, for a constant number of parts."""
    kind = types.UniTuple(_Vector(vector.lanes // parts.literal_value), parts.literal_value)
    return _emit(
        kind(vector, parts),
        lambda code: code.context.make_tuple(code.builder, kind, code.split(code.values[0], len(kind))),
    )


@_operation
def join(_: Any, parts: Any) -> Any:
    """`np.concatenate(parts)`, for a tuple of 2, 4 or 8 vectors."""
    vector = _Vector(len(parts) * parts[0].lanes)
    return _emit(vector(parts), lambda code: code.join(cgutils.unpack_tuple(code.builder, code.values[0])))


@_operation
def load_repeated(_: Any, array: Any, row: Any, column: Any) -> Any:
    """`np.repeat(array[row, column : column + 8], 8)`."""

    def write(code: _Code) -> Any:
        singles = [code.builder.load(code.address(1, across=at), align=4) for at in range(8)]
        return code.join([code.pick([0] * 8, single) for single in singles])

    return _emit(_Vector(64)(array, row, column), write)


@_operation
def load_phases(_: Any, array: Any, row: Any, column: Any, step: Any) -> Any:
    """Of 8 runs of 4 pixels that start a constant `step` apart: the first pixels, then the second, and so on."""

    def write(code: _Code) -> Any:
        quads = [code.builder.load(code.address(4, across=step.literal_value * at), align=4) for at in range(8)]
        return code.join(code.transpose_quads([code.join(quads[at::4]) for at in range(4)]))

    return _emit(_Vector(32)(array, row, column, step), write)


@_operation
def store_phases(_: Any, array: Any, row: Any, column: Any, step: Any, phases: Any) -> Any:
    def write(code: _Code) -> None:
        for at, pair in enumerate(code.transpose_quads(code.split(code.values[4], 4))):
            for run, quad in zip((at, at + 4), code.split(pair, 2), strict=True):
                code.builder.store(quad, code.address(4, across=step.literal_value * run), align=4)

    return _emit(types.void(array, row, column, step, phases), write)


@_operation
def rough_log2(_: Any, vector: Any) -> Any:
    """Within 0.043 of log2 for positive numbers. It reads a float's bits as an integer, in two instructions."""

    def write(code: _Code, value: Any) -> Any:
        bits = code.builder.bitcast(value, ir.VectorType(ir.IntType(32), vector.lanes))
        scale, offset = (value.type([number] * vector.lanes) for number in (2.0**-_MANTISSA_BITS, -_ROUGH_BIAS))
        return code.fma(code.builder.sitofp(bits, value.type), scale, offset)

    return _lane_by_lane(write, vector)


@_operation
def rough_exp2(_: Any, vector: Any) -> Any:
    """The inverse of `rough_log2`, for exponents between -120 and 120."""

    def write(code: _Code, value: Any) -> Any:
        scale, offset = (value.type([number * 2.0**_MANTISSA_BITS] * vector.lanes) for number in (1, _ROUGH_BIAS))
        bits = code.builder.fptosi(code.fma(value, scale, offset), ir.VectorType(ir.IntType(32), vector.lanes))
        return code.builder.bitcast(bits, value.type)

    return _lane_by_lane(write, vector)


def _define(symbols: Iterable[Any], instruction: str) -> None:
    @_operation
    def apply(_: Any, left: Any, right: Any) -> Any:
        return _lane_by_lane(lambda code, *operands: getattr(code.builder, instruction)(*operands), left, right)

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol, strict=False)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv,), "fdiv")
