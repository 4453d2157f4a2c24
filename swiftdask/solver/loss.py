"""What the multiplicative step and the projection ask of a loss."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Iterate, Memory
from swiftdask.tensor.base import Tensor


class Evaluation(NamedTuple):
    """A sweep's result.

    Attributes
    ----------
    objective, scale
        The loss, and the amount against which a change in it is measured.
    sums
        For each mode, the (size, rank) sums of each component's share of the target. The target is the tensor
        that a plain update fits: the data for Poisson CP, and for SWIFT the mass that the plans take from
        each cell.
    masses
        Each component's mass in the observed cells.
    target_power
        The p for which scaling the model by c scales the target by c^p. It is zero if the target is the data.
    """

    objective: float
    scale: float
    sums: list[Floats]
    masses: Floats
    target_power: float = 0.0


class Loss(Protocol):
    """A loss whose gradient in the logarithms of a factor A is ``mass_price * (weights * A * D - sums)``.

    D is the factor's denominator under the exposure of `tensor`, and one if it has none.
    """

    tensor: Tensor
    runner: Runner
    row_tolerance: float
    """The tolerance to which a projection fits its rows. A loss with costlier sweeps has a looser one."""

    @property
    def mass_price(self) -> float:
        """What a unit of model mass costs where there is no data."""

    @property
    def target_power(self) -> float:
        """The `target_power` of an evaluation, which is approximate if that varies with the model."""

    def on(self, tensor: Tensor) -> "Loss":
        """Return the same loss for other data."""

    def evaluate(self, model: CPModel, tolerance: float) -> Evaluation:
        """Sweep at `model`. The objective may be too high by `tolerance` times its scale."""

    def measure(self, model: CPModel, tolerance: float) -> Evaluation:
        """Do as `evaluate` does, but leave out the sums if that saves time."""

    def row_sums(self, factors: Sequence[Floats], mode: int, tolerance: float) -> Floats:
        """Return the sums of one mode, whose factor holds the weights. Its rows of zeros are skipped."""

    def final_objective(self, current: Iterate[Memory]) -> float:
        """Return the objective at `current` to the accuracy that is reported."""
