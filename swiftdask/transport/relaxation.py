"""The constants of relaxed entropic transport."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple


class Relaxation(NamedTuple):
    """ρ, the inverse weight of the entropy, and the two λ that hold a plan to its marginals.

    The entropy is Σ T log(T / unit). With a `unit` in proportion to the data, so are the plans and the loss.
    """

    rho: float
    lam_model: float
    lam_data: float
    unit: float = 1.0

    @classmethod
    def of(cls, rho: float, lam: float | Sequence[float]) -> "Relaxation":
        """Check a user's ρ, and one λ or a pair."""
        if not _is_positive(rho):
            raise ValueError(f"rho must be a positive finite number, not {rho!r}.")
        pair = list(lam) if hasattr(lam, "__iter__") else [lam, lam]
        if len(pair) != 2 or not all(map(_is_positive, pair)):
            raise ValueError(f"lam must be a positive finite number, or a pair of them, not {lam!r}.")
        return cls(float(rho), float(pair[0]), float(pair[1]))

    @property
    def q(self) -> float:
        """ε / (λ₁ + ε): the power in Δ = a (Kv / a)^q."""
        return 1 / (self.rho * self.lam_model + 1)

    @property
    def kappa(self) -> float:
        """ε / λ₂: the power in the plan's data marginal, b / v^κ."""
        return 1 / (self.rho * self.lam_data)

    @property
    def mass_gain(self) -> float:
        """λ₁ + λ₂ + ε: how much a unit of an optimal plan's mass lowers the loss."""
        return self.lam_model + self.lam_data + 1 / self.rho

    @property
    def model_power(self) -> float:
        """The power p such that scaling a fibre's model values by c scales its optimal plan by c^p."""
        return self.lam_model / self.mass_gain

    def loss(self, model_mass: Any, data_mass: Any, plan_mass: Any) -> Any:
        """Return the loss of fibres with these masses, given the mass of their optimal plans."""
        return self.lam_model * model_mass + self.lam_data * data_mass - self.mass_gain * plan_mass


def _is_positive(number: Any) -> bool:
    return isinstance(number, Real) and 0 < float(number) < math.inf
