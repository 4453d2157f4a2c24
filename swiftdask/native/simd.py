"""Vectors of sixteen floats, for Numba kernels.

Fibres are too short for LLVM's loop vectoriser, which spends them on its preamble and remainder. These
vectors compile to plain LLVM vector instructions, and LLVM maps those to whatever the processor has.
They support ``+ - * /`` with each other and with numbers, which are first converted to the vector's
precision. Arrays must be contiguous, are addressed by flat position, and must be padded to whole vectors.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model

from swiftdask.native.jit import routine

LANES = 16
_LANE = ir.IntType(32)
_FLUSH_RESULTS_AND_OPERANDS = 0x8040


class Vector(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _lanes(numbers: Any) -> Any:
    return ir.Constant(ir.VectorType(_LANE, len(numbers)), list(numbers))


def _broadcast(builder: Any, number: Any) -> Any:
    empty = ir.Constant(ir.VectorType(number.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, number, _LANE(0)), empty, _lanes([0] * LANES))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    """Turn a number, or a vector of either precision, into a `target` vector."""
    if not isinstance(source, Vector):
        return _broadcast(builder, context.cast(builder, value, source, target.dtype))
    if source == target:
        return value
    resize = builder.fpext if target.dtype == types.float64 else builder.fptrunc
    return resize(value, context.get_value_type(target))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, position_type = signature.args[:2]
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    address = builder.gep(data, [context.cast(builder, arguments[1], position_type, types.intp)])
    return builder.bitcast(address, context.get_value_type(Vector(array_type.dtype)).as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, position: Any) -> Any:
    """Read the vector that starts at a flat position."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return Vector(array.dtype)(array, position), emit


@intrinsic  # type: ignore[untyped-decorator]
def item(_: Any, array: Any, position: Any) -> Any:
    """Read the number at a flat position, without the test for a negative index that ``[]`` makes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(array.dtype).as_pointer()
        return builder.load(builder.bitcast(_address(context, builder, signature, arguments), pointer))

    return array.dtype(array, position), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a vector, or sixteen copies of a number, in the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _convert(context, builder, arguments[2], value, Vector(array.dtype))
        builder.store(vector, _address(context, builder, signature, arguments), align=1)

    return types.void(array, position, value), emit


def _first_lanes(context: Any, builder: Any, count: Any, count_type: Any) -> Any:
    limit = _broadcast(builder, context.cast(builder, count, count_type, types.int32))
    return builder.icmp_signed("<", _lanes(range(LANES)), limit)


def _call_masked(builder: Any, action: str, dtype: Any, result: Any, operands: list[Any]) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    name = f"llvm.masked.{action}.v{LANES}f{dtype.bitwidth}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


@intrinsic  # type: ignore[untyped-decorator]
def load_first(_: Any, array: Any, position: Any, count: Any) -> Any:
    """Read up to `count` lanes, with zeros in the others. The array needs no padding."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = (
            _address(context, builder, signature, arguments),
            _first_lanes(context, builder, arguments[2], count),
        )
        zeros = ir.Constant(context.get_value_type(signature.return_type), None)
        return _call_masked(builder, "load", array.dtype, zeros.type, [address, _LANE(1), mask, zeros])

    return Vector(array.dtype)(array, position, count), emit


@intrinsic  # type: ignore[untyped-decorator]
def store_first(_: Any, array: Any, position: Any, count: Any, value: Any) -> Any:
    """Write up to `count` lanes, in the array's precision. The array needs no padding."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = (
            _address(context, builder, signature, arguments),
            _first_lanes(context, builder, arguments[2], count),
        )
        vector = _convert(context, builder, arguments[3], value, Vector(array.dtype))
        _call_masked(builder, "store", array.dtype, ir.VoidType(), [vector, address, _LANE(1), mask])

    return types.void(array, position, count, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def like(_: Any, array: Any, value: Any) -> Any:
    """Return a number or a vector as a vector in the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _convert(context, builder, arguments[1], value, signature.return_type)

    return Vector(array.dtype)(array, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def first(_: Any, count: Any, vector: Any, fill: Any) -> Any:
    """Keep the first `count` lanes, and put `fill` in the others."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kept = _first_lanes(context, builder, arguments[0], count)
        return builder.select(kept, arguments[1], _convert(context, builder, arguments[2], fill, vector))

    return vector(count, vector, fill), emit


@intrinsic  # type: ignore[untyped-decorator]
def if_positive(_: Any, vector: Any, then: Any, otherwise: Any) -> Any:
    """Choose lane by lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choices = (_convert(context, builder, arguments[n], signature.args[n], vector) for n in (1, 2))
        zero = ir.Constant(arguments[0].type, None)
        return builder.select(builder.fcmp_ordered(">", arguments[0], zero), *choices)

    return vector(vector, then, otherwise), emit


@intrinsic  # type: ignore[untyped-decorator]
def reciprocal(_: Any, vector: Any) -> Any:
    """Invert finite positive lanes. Refining the processor's estimate, where it has one, beats dividing."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ones = ir.Constant(arguments[0].type, [1.0] * LANES)
        return builder.fdiv(ones, arguments[0], flags=["arcp", "afn", "ninf", "contract"])

    return vector(vector), emit


def maximum(left: Any, right: Any) -> Any:
    """Return the larger in each lane, or `right` where either is NaN. For kernels only."""


def minimum(left: Any, right: Any) -> Any:
    """Return the smaller in each lane, or `right` where either is NaN. For kernels only."""


Instruction = Callable[[Any, Any, Any], Any]


def _arithmetic(name: str) -> Instruction:
    # Products may fuse with sums but are never reordered: kernels rely on their order to stay in range.
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def choice(comparison: str) -> Instruction:
    """Return the instruction that keeps its left operand where `comparison` holds, and else its right."""
    return lambda builder, left, right: builder.select(
        builder.fcmp_ordered(comparison, left, right), left, right
    )


def _define_binary(function: Any, instruction: Instruction) -> None:
    @infer_global(function)
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Any, _: Any) -> Any:
            vectors = {operand for operand in operands if isinstance(operand, Vector)}
            return vectors.pop()(*operands) if len(vectors) == 1 else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return instruction(
            builder, *(_convert(context, builder, *pair, signature.return_type) for pair in pairs)
        )

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(emit)


for _function, _instruction in {
    operator.add: _arithmetic("fadd"),
    operator.iadd: _arithmetic("fadd"),
    operator.sub: _arithmetic("fsub"),
    operator.mul: _arithmetic("fmul"),
    operator.imul: _arithmetic("fmul"),
    operator.truediv: _arithmetic("fdiv"),
    maximum: choice(">"),
    minimum: choice("<"),
}.items():
    _define_binary(_function, _instruction)


def _reduction(instruction: Instruction) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (half := vector.type.count // 2) > 0:
            low, high = (
                builder.shuffle_vector(vector, vector, _lanes(range(n, n + half))) for n in (0, half)
            )
            vector = instruction(builder, low, high)
        return builder.extract_element(vector, _LANE(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), emit))


total = _reduction(_arithmetic("fadd"))
largest = _reduction(choice(">"))
smallest = _reduction(choice("<"))


@intrinsic  # type: ignore[untyped-decorator]
def store_totals(_: Any, array: Any, position: Any, vectors: Any) -> Any:
    """Write the totals of 2, 4, 8 or 16 vectors side by side. Reduced together, they share the shuffles."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        parts, width = cgutils.unpack_tuple(builder, arguments[2]), LANES
        while (half := width // 2) > 0:
            lanes = range(parts[0].type.count * min(len(parts), 2))
            low = [lane for lane in lanes if lane % width < half]
            halves = _lanes(low), _lanes([lane + half for lane in low])
            parts = [
                _arithmetic("fadd")(builder, *(builder.shuffle_vector(*pair, chosen) for chosen in halves))
                for pair in zip(parts[::2], parts[1::2] or parts, strict=True)
            ]
            width = half
        address = _address(context, builder, signature, arguments)
        builder.store(parts[0], builder.bitcast(address, parts[0].type.as_pointer()), align=1)

    return types.void(array, position, vectors), emit


@routine
def magnitude(vector: Any) -> Any:
    """Return the absolute value of each lane."""
    return maximum(vector, 0.0 - vector)


@register_jitable  # type: ignore[untyped-decorator]
def padded(length: int) -> int:
    """Round a length up to whole vectors."""
    return -(-length // LANES) * LANES


def _move_control_word(builder: Any, instruction: str, word: Any) -> Any:
    """Run one of x86's two instructions that move the MXCSR register to or from memory."""
    if not builder.module.triple.startswith("x86_64"):
        return word
    slot = cgutils.alloca_once_value(builder, word)
    signature = ir.FunctionType(ir.VoidType(), [slot.type])
    builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.sse.{instruction}"), [slot]
    )
    return builder.load(slot)


@intrinsic  # type: ignore[untyped-decorator]
def flush_subnormals(_: Any) -> Any:
    """Treat subnormals as zero on this thread, and return the old setting. On x86 each costs 100 cycles."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        setting = _move_control_word(builder, "stmxcsr", _LANE(0))
        _move_control_word(builder, "ldmxcsr", builder.or_(setting, _LANE(_FLUSH_RESULTS_AND_OPERANDS)))
        return setting

    return types.uint32(), emit


@intrinsic  # type: ignore[untyped-decorator]
def restore_subnormals(_: Any, setting: Any) -> Any:
    """Undo `flush_subnormals`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _move_control_word(builder, "ldmxcsr", arguments[0])

    return types.void(types.uint32), emit
