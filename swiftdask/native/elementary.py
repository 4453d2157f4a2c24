"""``log`` and ``exp`` on SIMD vectors, accurate to a few units in the last place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from swiftdask.native.simd import LANES, choice

# By width in bits: the degrees at which the polynomials' error falls below rounding. Being odd, they
# put no interpolation node at zero.
_LOG_DEGREE = {32: 9, 64: 19}
_EXP_DEGREE = {32: 5, 64: 11}


class _Emitter:
    """Writes LLVM instructions for vectors of one precision."""

    def __init__(self, builder: Any, vector_type: Any, width: int) -> None:
        self.builder, self.floats, self.width = builder, vector_type, width
        self.integers = ir.VectorType(ir.IntType(width), LANES)
        self.format = np.finfo(f"float{width}")

    def real(self, number: Any) -> Any:
        return ir.Constant(self.floats, [float(number)] * LANES)

    def whole(self, number: int) -> Any:
        return ir.Constant(self.integers, [int(number)] * LANES)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        return self.builder.fadd(
            self.builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"]
        )

    def polynomial(self, function: Callable[[Any], Any], domain: list[float], degree: int, at: Any) -> Any:
        """Evaluate the Chebyshev interpolant of `function` by Horner's rule."""
        *lower, leading = Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef
        value = self.real(leading)
        for coefficient in reversed(lower):
            value = self.multiply_add(value, at, self.real(coefficient))
        return value

    def log(self, vector: Any) -> Any:
        # vector = 2^exponent * (1 + excess), with 1 + excess between 1/√2 and √2.
        builder, mantissa_bits = self.builder, self.whole(self.format.nmant)
        lowest = np.array(math.sqrt(0.5), self.format.dtype).view(f"int{self.width}").item()
        bits = builder.bitcast(vector, self.integers)
        exponent = builder.ashr(builder.sub(bits, self.whole(lowest)), mantissa_bits)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, mantissa_bits)), self.floats)
        excess = builder.fsub(mantissa, self.real(1), flags=["contract"])
        domain = [math.sqrt(0.5) - 1, math.sqrt(2) - 1]
        slope = self.polynomial(lambda x: np.log1p(x) / x, domain, _LOG_DEGREE[self.width], excess)
        whole_part = builder.fmul(
            builder.sitofp(exponent, self.floats), self.real(math.log(2)), flags=["contract"]
        )
        return self.multiply_add(slope, excess, whole_part)

    def exp(self, vector: Any) -> Any:
        # exp(vector) = 2^exponent * 2^fraction. The lowest exponent has the bits of zero.
        builder, bias = self.builder, self.format.maxexp - 1
        power = builder.fmul(vector, self.real(1 / math.log(2)), flags=["contract"])
        power = choice("<")(builder, choice(">")(builder, power, self.real(-bias)), self.real(bias - 1))
        signature = ir.FunctionType(self.floats, [self.floats])
        rint = cgutils.get_or_insert_function(builder.module, signature, f"llvm.rint.v{LANES}f{self.width}")
        exponent = builder.call(rint, [power])
        fraction = builder.fsub(power, exponent, flags=["contract"])
        degree = _EXP_DEGREE[self.width]
        slope = self.polynomial(lambda x: np.expm1(x * math.log(2)) / x, [-0.5, 0.5], degree, fraction)
        biased = builder.add(builder.fptosi(exponent, self.integers), self.whole(bias))
        scale = builder.bitcast(builder.shl(biased, self.whole(self.format.nmant)), self.floats)
        return builder.fmul(self.multiply_add(slope, fraction, self.real(1)), scale, flags=["contract"])


def _vector_function(method: Callable[[_Emitter, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return method(
            _Emitter(builder, arguments[0].type, signature.return_type.dtype.bitwidth), arguments[0]
        )

    return intrinsic(lambda _, vector: (vector(vector), emit))


log = _vector_function(_Emitter.log)
"""The logarithm of nonnegative lanes. Zero and infinity give the finite ends of the range."""

exp = _vector_function(_Emitter.exp)
"""The exponential. It underflows to zero, and stays finite where it would overflow."""
