"""The CP methods that SWIFT is compared with. They take the same input and give the same attributes."""

from typing import Any

from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.baselines.poisson import PoissonStep
from swiftdask.solver.baselines.projection import project_poisson
from swiftdask.solver.driver import Step
from swiftdask.tensor.base import Tensor


class CPAPR(CPEstimator):
    """Nonnegative CP under the Poisson loss, for counts."""

    def __init__(
        self,
        rank: int = 10,
        *,
        init: Any = "auto",
        max_iter: int = 200,
        tol: float = 1e-4,
        random_state: int | None = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.rank = rank
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _step(self, tensor: Tensor, y: Any, runner: Runner) -> Step:
        return PoissonStep(tensor, runner)

    def _project(self, tensor: Tensor, mode: int, runner: Runner) -> Floats:
        return project_poisson(self._model, tensor, mode, runner)
