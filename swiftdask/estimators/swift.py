"""The SWIFT estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from swiftdask.cluster.choice import open_runner
from swiftdask.costs.resolve import recipes_by_mode, resolve_costs, warn_of_scale
from swiftdask.estimators.alignment import Matched
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.fitting import FitArguments, Method
from swiftdask.estimators.plan import Plan, make_plan
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Step
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.paper import PaperStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.projection import Prior, project
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.solver.wasserstein import WassersteinLoss
from swiftdask.tensor.base import Tensor, mode_number
from swiftdask.tensor.conversion import as_tensor
from swiftdask.transport.choice import DEVICES
from swiftdask.transport.relaxation import Relaxation

# A plan keeps firmly to the data's mass, as a weaker hold would discard isolated counts as noise.
_LAM = (1.0, 100.0)


@dataclass(eq=False, repr=False, kw_only=True)
class SWIFT(CPEstimator):
    """Nonnegative CP factorization under a Wasserstein loss.

    The loss sums, over every fibre of every mode that has a cost, the relaxed entropic cost of transport
    between the model's fibre and the data's. A model that puts mass on a near label loses less than one
    that puts it on a far one.

    Parameters
    ----------
    rank
        The number of components.
    rho
        The inverse weight of the entropy. The larger it is, the less the plans blur. One number for all
        modes, or a dict by mode. ``"auto"`` gives each mode the value that its cost proposes.
    lam
        How firmly plans keep to the model's mass and to the data's. One number sets both, as the paper does.
        ``"auto"`` is (1, 100).
    costs
        ``"auto"``, ``"cosine"``, a list, or a dict by mode. An entry is a matrix, a labelled DataFrame, a
        recipe from `swiftdask.costs` or its name, or None for no transport along that mode.
    init
        ``"auto"`` for the topics of the tensor's marginals, ``"random"``, a list of factor matrices, or
        (weights, factors).
    n_init
        The number of starts. The fit with the lowest objective is kept, with its own `history_`.
    method
        ``"newton"``, or ``"paper"`` for the published iteration, which is far slower.
    sinkhorn_steps
        The Sinkhorn steps in each iteration of ``method="paper"``.
    sparsity
        A penalty on the entropy of each component, which concentrates it on fewer labels: one strength for
        all modes but the samples', or a dict by mode. Try 0.05 to 0.5.
    cap
        A value to which larger ones are lowered, in `fit` and `transform`, or None.
    smoothing
        How many nonzeros' worth `transform` gives to a prior from the labels that a sample holds. With 0, it
        gives the rows of least loss.
    fixed_modes
        The modes whose factors stay as `init` gives them.
    max_iter, tol
        The fit stops after `max_iter` iterations, or once each of the last three gained less than `tol`
        times λ₁ΣΔ.
    random_state
        The seed of the start, or a NumPy generator to draw it from.
    n_jobs
        The number of threads, when no Dask client is in use. -1 is every core.
    device
        ``"cpu"``.

    Attributes
    ----------
    rho_, lam_
        What those parameters came to. `rho_` is a dict by mode if the modes' values differ.
    entropy_unit_
        The mass against which entropy is measured: 1 if the modes share a ρ, and else the mean nonzero.
        `FittedCP` lists the other attributes.

    Examples
    --------
    >>> counts = np.kron(np.diag([3.0, 1.0]), np.ones((4, 3)))  # Two groups of samples and of features.
    >>> model = SWIFT(rank=2).fit(counts)
    >>> model.factors_[1].argmax(axis=1)
    array([0, 0, 0, 1, 1, 1])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = CPEstimator._parameter_constraints | {
        "method": [StrOptions({"newton", "paper"})],
        "sinkhorn_steps": [Interval(Integral, 1, None, closed="left")],
        "sparsity": [Interval(Real, 0, None, closed="left"), Mapping],
        "fixed_modes": [list, tuple],
        "device": [StrOptions(set(DEVICES))],
    }

    fitted_names = ("rho_", "lam_", "entropy_unit_")
    fits_masses = True

    rho: float | Mapping[str | int, float | str] | str = "auto"
    lam: float | tuple[float, float] | str = "auto"
    costs: Any = "auto"
    method: str = "newton"
    sinkhorn_steps: int = 25
    sparsity: float | Mapping[str | int, float] = 0.0
    fixed_modes: tuple[str | int, ...] = ()
    device: str = "cpu"

    rho_: float | dict[str, float] = field(init=False)
    lam_: Any = field(init=False)
    entropy_unit_: float = field(init=False)

    @property
    def relaxations_(self) -> list[Relaxation | None]:
        """The ρ, λ and entropy unit of each mode that has a cost."""
        every = _relaxations(self.modes_, self.rho_, self.lam_, self.entropy_unit_)
        return [None if cost is None else each for cost, each in zip(self.costs_, every, strict=True)]

    def plan(self, X: Any, *, client: Any = None, output: Url | None = None) -> Plan:
        """Estimate the memory and the time that `fit` would take with these arguments, computing nothing."""
        self.check_params()
        with open_runner(client, self.n_jobs) as runner:
            return self._plan(as_tensor(X), runner, returns_samples=output is None)

    def check_params(self) -> None:
        super().check_params()
        rhos: list[Any] = list(self.rho.values()) if isinstance(self.rho, Mapping) else [self.rho]
        for rho in rhos:
            Relaxation.of(1 if _is_auto(rho) else rho, self._lam)
        strengths = list(self.sparsity.values()) if isinstance(self.sparsity, Mapping) else [self.sparsity]
        if not all(isinstance(strength, Real) and 0 <= float(strength) < np.inf for strength in strengths):
            raise ValueError(f"Each strength in sparsity must be a nonnegative number, not {self.sparsity}.")
        if (self.fixed_modes or any(strengths)) and self.method == "paper":
            raise ValueError("The published iteration has no sparsity or fixed_modes. Use method='newton'.")

    @property
    def _lam(self) -> Any:
        return _LAM if _is_auto(self.lam) else self.lam

    def _plan(self, tensor: Tensor, runner: Runner, returns_samples: bool) -> Plan:
        steps = int(self.sinkhorn_steps) if self.method == "paper" else 0
        return make_plan(
            tensor,
            runner,
            int(self.rank),
            self.costs,
            steps,
            returns_samples=returns_samples,
            device=self.device,
        )

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        update, given_rho = self._constraints(tensor.modes), _by_mode(self.rho, tensor.modes)
        lam = self._lam
        if self.fixed_modes and isinstance(self.init, str) and not arguments.is_warm:
            raise ValueError("fixed_modes keeps factors as init gives them, so init must give factors.")
        if self.method == "paper" and tensor.exposure is not None:
            raise ValueError("The published iteration takes unobserved cells for zeros. Use method='newton'.")
        self._plan(tensor, runner, arguments.returns_samples).enforce()
        costs = resolve_costs(self.costs, tensor, runner)

        rhos = {
            mode: float(cost.proposed_rho if _is_auto(rho) else rho)
            for mode, cost, rho in zip(tensor.modes, costs, given_rho, strict=True)
            if cost is not None
        }
        # Under unequal ρ, the modes' shares of the loss would otherwise change with the unit of the data.
        distinct = set(rhos.values())
        rho, unit = (distinct.pop(), 1.0) if len(distinct) == 1 else (rhos, tensor.sum() / tensor.nnz)
        relaxations = _relaxations(tensor.modes, rho, lam, unit)
        for mode, cost, relaxation in zip(tensor.modes, costs, relaxations, strict=True):
            if cost is not None:
                warn_of_scale(cost, mode, relaxation.rho, relaxation.lam_model)

        def make_step(tensor: Tensor, runner: Runner) -> Step:
            if self.method == "paper":
                return PaperStep(
                    tensor, costs, relaxations, runner, int(self.sinkhorn_steps), device=self.device
                )
            guide = None if arguments.is_warm else PoissonLoss(tensor, runner)
            loss = WassersteinLoss(tensor, costs, relaxations, runner, device=self.device)
            return MultiplicativeStep(loss, update, guide)

        is_by_sample = costs[0] is None and self.method != "paper"
        recipes = recipes_by_mode(self.costs, tensor.modes)
        outside = [mode for mode, recipe in enumerate(recipes) if mode and recipe and recipe.is_outside]
        attributes = {"rho_": rho, "lam_": lam, "entropy_unit_": unit}
        return Method(make_step, costs, is_by_sample, attributes, credited_modes=outside)

    def _constraints(self, modes: tuple[str, ...]) -> MultiplicativeUpdate:
        given = self.sparsity
        strengths = given if isinstance(given, Mapping) else dict.fromkeys(modes[1:], given)
        sparsity = {
            mode_number(modes, mode): float(strength) for mode, strength in strengths.items() if strength
        }
        return MultiplicativeUpdate({mode_number(modes, mode) for mode in self.fixed_modes}, sparsity)

    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        relaxations = _relaxations(self.modes_, self.rho_, self.lam_, self.entropy_unit_)
        loss = WassersteinLoss.across(
            mode, matched.tensor, matched.costs, relaxations, runner, device=self.device
        )
        return project(loss, matched.model, mode, sizes=matched.sizes, prior=prior)


def _relaxations(modes: Sequence[str], rho: Any, lam: Any, unit: float) -> list[Relaxation]:
    """Return one for every mode. A mode without a cost borrows a ρ, for a projection that has no other."""
    rhos = rho if isinstance(rho, dict) else dict.fromkeys(modes, rho)
    return [Relaxation.of(rhos.get(mode, max(rhos.values())), lam)._replace(unit=unit) for mode in modes]


def _by_mode(rho: Any, modes: Sequence[str]) -> list[Any]:
    """Return each mode's ρ. A mode that a dict leaves out has ``"auto"``."""
    if not isinstance(rho, Mapping):
        return [rho] * len(modes)
    numbered = {mode_number(modes, mode): value for mode, value in rho.items()}
    if len(numbered) < len(rho):
        raise ValueError(f"rho names a mode twice, by name and by position: {list(rho)}.")
    return [numbered.get(number, "auto") for number in range(len(modes))]


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
