"""``log`` and ``exp`` on SIMD vectors, accurate to a few units in the last place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.polynomial import Chebyshev, Polynomial

from swiftdask.native.simd import LANES, choice

# By width in bits: the degrees at which the polynomials' error falls below rounding. Being odd, they
# put no interpolation node at zero.
_LOG_DEGREE = {32: 7, 64: 19}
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
        """Evaluate the Chebyshev interpolant of `function` by Horner's rule in the square of `at`.

        That halves the chain of instructions that wait for each other.
        """
        coefficients = Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef
        *lower, value = (
            self.multiply_add(self.real(odd), at, self.real(even))
            for even, odd in coefficients.reshape(-1, 2)
        )
        square = self.builder.fmul(at, at, flags=["contract"])
        for pair in reversed(lower):
            value = self.multiply_add(value, square, pair)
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
        builder, bias, to_bits = self.builder, self.format.maxexp - 1, self.real(1 / math.log(2))
        vector = choice(">")(builder, vector, self.real(-bias * math.log(2)))
        vector = choice("<")(builder, vector, self.real((bias - 1) * math.log(2)))
        # A sum this large has no fraction, so its lowest bits are the biased exponent.
        rounder = self.real(2**self.format.nmant + bias)
        rounded = self.multiply_add(vector, to_bits, rounder)
        fraction = self.multiply_add(vector, to_bits, builder.fsub(rounder, rounded, flags=["contract"]))
        degree = _EXP_DEGREE[self.width]
        slope = self.polynomial(lambda x: np.expm1(x * math.log(2)) / x, [-0.5, 0.5], degree, fraction)
        bits = builder.shl(builder.bitcast(rounded, self.integers), self.whole(self.format.nmant))
        power = self.multiply_add(slope, fraction, self.real(1))
        return builder.fmul(power, builder.bitcast(bits, self.floats), flags=["contract"])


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
