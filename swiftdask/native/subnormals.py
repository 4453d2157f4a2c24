"""Lets a kernel treat subnormal numbers as zero. On x86 each one can cost a hundred cycles."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FLUSH_RESULTS_AND_OPERANDS = 0x8040
_WORD = ir.IntType(32)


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
    """Flush subnormals on this thread, and return the setting to restore."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        setting = _move_control_word(builder, "stmxcsr", _WORD(0))
        _move_control_word(builder, "ldmxcsr", builder.or_(setting, _WORD(_FLUSH_RESULTS_AND_OPERANDS)))
        return setting

    return types.uint32(), emit


@intrinsic  # type: ignore[untyped-decorator]
def restore_subnormals(_: Any, setting: Any) -> Any:
    """Undo `flush_subnormals`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _move_control_word(builder, "ldmxcsr", arguments[0])

    return types.void(types.uint32), emit
