"""How exactly fibres must be solved, and in what precision, for the loss to be right to a given error."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from swiftdask.transport.relaxation import Relaxation


def duality_gap(divergence: float, relaxation: Relaxation) -> float:
    """Return a bound on the duality gap per unit of a plan's mass, given the divergence that remains.

    The divergence is the gradient's squared length, and the dual's curvature is at least q + κ.
    """
    return divergence / (2 * relaxation.rho * (relaxation.q + relaxation.kappa))


class Accuracy(NamedTuple):
    """The divergence at which a fibre counts as solved, and float32 or float64."""

    max_divergence: float
    precision: Any

    @classmethod
    def within(
        cls, tolerance: float, relaxation: Relaxation, precision: Any = None, *, for_loss: bool = True
    ) -> Self:
        """Return the cheapest accuracy at which the loss errs by at most `tolerance` times λ₁ΣΔ.

        Δ errs by about the square root of that. So float32's rounding of the loss matters only if the result
        is `for_loss`, and not just for Δ.
        """
        max_divergence = tolerance * relaxation.lam_model / duality_gap(1.0, relaxation)
        if precision is None:
            is_loss_too_coarse = for_loss and _rounding_of_loss(relaxation) > tolerance
            is_gradient_too_coarse = _divergence_floor(relaxation, np.float32) > max_divergence
            precision = np.float64 if is_loss_too_coarse or is_gradient_too_coarse else np.float32
        return cls(float(max(max_divergence, _divergence_floor(relaxation, precision))), precision)


@lru_cache
def _rounding_of_loss(relaxation: Relaxation) -> float:
    """Return the error that float32 leaves in the loss, as a share of λ₁ΣΔ.

    Most rounding errors cancel over a tensor. Those of the constants do not. They are half a unit in ΣΔ and
    a few units in Kv, and the loss has 1 / (1 − q) times the error of ΣΔ.
    """
    return float(np.finfo(np.float32).eps) * (0.5 + 3 * relaxation.q) / (1 - relaxation.q)


@lru_cache
def _divergence_floor(relaxation: Relaxation, precision: Any) -> float:
    """Return the least divergence that rounding allows: log v has a magnitude of up to a few λρ."""
    rounding = float(np.finfo(precision).eps) * (30 + 3 / (relaxation.q + relaxation.kappa))
    return (rounding * max(relaxation.kappa, 1)) ** 2
