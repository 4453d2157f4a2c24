"""How exactly fibres must be solved, and in what precision, for the loss to be right to a given error."""

from typing import Any, NamedTuple, Self

import numpy as np

from swiftdask.transport.relaxation import Relaxation


def duality_gap(divergence: float, relaxation: Relaxation) -> float:
    """Return how far the loss can lie above its dual, for each unit of a plan that has this divergence left.

    The divergence is the gradient's squared length, and the dual's curvature is at least q + κ.
    """
    return divergence / (2 * relaxation.rho * (relaxation.q + relaxation.kappa))


class Accuracy(NamedTuple):
    """The divergence at which a fibre counts as solved, and float32 or float64."""

    tolerance: float
    precision: Any

    @classmethod
    def within(cls, slack: float, relaxation: Relaxation, precision: Any = None) -> Self:
        """Return the cheapest accuracy at which the loss errs by at most `slack` times λ₁ΣΔ."""
        tolerance = slack * relaxation.lam_model / duality_gap(1.0, relaxation)
        if precision is None:
            coarse = (
                _rounding_of_loss(relaxation) > slack or _least_tolerance(relaxation, np.float32) > tolerance
            )
            precision = np.float64 if coarse else np.float32
        return cls(max(tolerance, _least_tolerance(relaxation, precision)), precision)


def _rounding_of_loss(relaxation: Relaxation) -> float:
    """Return the error that float32 leaves in the loss, as a share of λ₁ΣΔ.

    Most rounding errors cancel over a tensor. Those of the constants do not, and are up to half a unit.
    """
    return float(np.finfo(np.float32).eps) / 2 * relaxation.mass_gain / relaxation.lam_model


def _least_tolerance(relaxation: Relaxation, precision: Any) -> float:
    """Return the divergence that rounding can hide: log v has a magnitude of up to a few λρ."""
    rounding = float(np.finfo(precision).eps) * (30 + 3 / (relaxation.q + relaxation.kappa))
    return (rounding * max(relaxation.kappa, 1)) ** 2
