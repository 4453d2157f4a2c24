"""Matrix products for Numba kernels: BLAS's, on parts of matrices, and one that treats every row alike."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from swiftdask.native.arrays import Array
from swiftdask.native.jit import routine
from swiftdask.native.simd import LANES, item, like, load, store

# Six rows of sums fill the registers of AVX2, and nearly hide the latency of AVX-512.
ROWS = 6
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
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in operands])
        name = f"swiftdask_{_ROUTINES[dtype]}"
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)

    return types.void(shape, left, right, out, types.boolean, types.boolean), emit


@routine
def multiply_rows(rows: int, left: Array, right: Array, out: Array) -> None:
    """Put the product of some first rows of `left` and `right` in `out`, with the same rounding for each row.

    Some BLAS kernels order a row's terms by its place. `left` and `out` need spare rows, up to a multiple of
    `ROWS`, and `right` whole vectors.
    """
    (terms, columns), width = right.shape, left.shape[1]
    for i in range(0, columns, LANES):
        for row in range(0, rows, ROWS):
            s0 = s1 = s2 = s3 = s4 = s5 = like(out, 0)
            for term in range(terms):
                by, k = load(right, term * columns + i), row * width + term
                s0, s1 = s0 + by * item(left, k), s1 + by * item(left, k + width)
                s2, s3 = s2 + by * item(left, k + 2 * width), s3 + by * item(left, k + 3 * width)
                s4, s5 = s4 + by * item(left, k + 4 * width), s5 + by * item(left, k + 5 * width)
            for n, sums in enumerate((s0, s1, s2, s3, s4, s5)):
                store(out, (row + n) * columns + i, sums)
