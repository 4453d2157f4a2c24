"""BLAS's matrix product for Numba kernels. Unlike ``np.dot``, it works on parts of matrices, and can add."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

_ROUTINES = {types.float32: "sgemm", types.float64: "dgemm"}
# Cached code finds a routine by its name, as the address differs in each process.
for _name in _ROUTINES.values():
    binding.add_symbol(f"swiftdask_{_name}", get_cython_function_address("scipy.linalg.cython_blas", _name))


@intrinsic  # type: ignore[untyped-decorator]
def gemm(_: Any, shape: Any, left: Any, right: Any, out: Any, is_transposed: Any, adds: Any) -> Any:
    """Put the product of `left`, or of its transpose, and `right` in `out`, or add it to what is there.

    `shape` is the product's rows, columns and terms. Each operand is a contiguous matrix, paired with the
    flat position at which the part to use starts.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def reference(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, value)

        def operand(number: int) -> list[Any]:
            matrix, start = cgutils.unpack_tuple(builder, arguments[number])
            array = context.make_array(signature.args[number][0])(context, builder, matrix)
            return [builder.gep(array.data, [start]), reference(builder.extract_value(array.shape, 1))]

        dtype, plain, turned = out[0].dtype, *(cgutils.int8_t(ord(letter)) for letter in "NT")
        rows, columns, terms = map(reference, cgutils.unpack_tuple(builder, arguments[0]))
        one, kept = context.get_constant(dtype, 1), context.cast(builder, arguments[5], types.boolean, dtype)
        # BLAS goes by columns, and so is asked for the transposed product.
        turns = reference(plain), reference(builder.select(arguments[4], turned, plain))
        operands = [*turns, columns, rows, terms, reference(one), *operand(2), *operand(1)]
        operands += [reference(kept), *operand(3)]
        routine = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in operands])
        name = f"swiftdask_{_ROUTINES[dtype]}"
        builder.call(cgutils.get_or_insert_function(builder.module, routine, name), operands)

    return types.void(shape, left, right, out, types.boolean, types.boolean), emit
