"""A tensor with its large values lowered to a cap."""

from swiftdask.runners.base import Runner
from swiftdask.tensor import views
from swiftdask.tensor.base import Tensor


def capped(tensor: Tensor, cap: float | None, runner: Runner) -> Tensor:
    """Return min(tensor, cap)."""
    return views.capped(tensor, cap, runner.fold)
