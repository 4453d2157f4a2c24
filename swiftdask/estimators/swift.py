"""The SWIFT estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from swiftdask.cluster.choice import open_runner
from swiftdask.costs.base import Cost
from swiftdask.costs.parts import PartsCost, costs_by_name
from swiftdask.costs.pooled import pooled_cost
from swiftdask.costs.resolve import recipes_by_mode, resolve_costs, warn_of_scale
from swiftdask.cp.calibration import overall_shares
from swiftdask.cp.marginals import label_totals
from swiftdask.estimators.alignment import Matched
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.fitting import FitArguments, Method
from swiftdask.estimators.plan import Plan, make_plan
from swiftdask.estimators.resolution import (
    RESOLUTION,
    check_resolution,
    choose_groups,
    most_pools,
    resolutions_by_name,
)
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.driver import Step
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.paper import PaperStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.projection import Prior, project
from swiftdask.solver.updates import MultiplicativeUpdate, Span
from swiftdask.solver.wasserstein import WassersteinLoss
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.parts import mode_range, settings_by_name
from swiftdask.tensor.pools import Pools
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

    Wherever a parameter names a mode, it may name a part of a stacked tensor.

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
    resolution
        The most pools along a mode whose cost is from names, vectors, places, a hierarchy or sets. A longer
        mode's labels are gathered into that many, and those of one pool share a row while the model is
        fitted. One number, 1,024 by default, None for a row for every label, or a dict by mode, in which an
        entry may also be another model's `pools`. The first mode, `fixed_modes` and ``method="paper"`` have
        no pools.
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
        times λ₁ΣΔ. On dense data that a Poisson fit explains closely, that scale shrinks with the Poisson
        loss, down to a hundredth.
    random_state
        The seed of the start, or a NumPy generator to draw it from.
    n_jobs
        The number of threads, when no Dask client is in use. -1 is every core.
    device
        ``"cpu"``.

    Attributes
    ----------
    rho_, lam_
        Those parameters, with ``"auto"`` resolved. `rho_` is a dict by mode if the modes' values differ.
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
    resolution: int | Mapping[str | int, Any] | None = RESOLUTION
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
            tensor = as_tensor(X)
            return self._plan(tensor, runner, self._resolutions(tensor), returns_samples=output is None)

    def check_params(self) -> None:
        super().check_params()
        check_resolution(self.resolution)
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

    def _plan(
        self, tensor: Tensor, runner: Runner, resolutions: Mapping[str, Any], returns_samples: bool
    ) -> Plan:
        return make_plan(
            tensor,
            runner,
            int(self.rank),
            self.costs,
            int(self.sinkhorn_steps) if self.method == "paper" else 0,
            resolutions=most_pools(resolutions),
            returns_samples=returns_samples,
            device=self.device,
        )

    def _resolutions(self, tensor: Tensor) -> dict[str, Any]:
        if self.method == "paper":
            return {}
        given = dict.fromkeys(self.fixed_modes, True)
        is_fixed = settings_by_name(given, tensor.modes, tensor.parts, False, "fixed_modes")
        return resolutions_by_name(self.resolution, tensor, [*filter(is_fixed.get, is_fixed)])

    def _settle(self, arguments: FitArguments, tensor: Tensor, runner: Runner) -> Method:
        if self.fixed_modes and isinstance(self.init, str) and not arguments.is_warm:
            raise ValueError("fixed_modes keeps factors as init gives them, so init must give factors.")
        if self.method == "paper" and tensor.exposure is not None:
            raise ValueError("The published iteration takes unobserved cells for zeros. Use method='newton'.")
        # A misspelt mode is refused before any cost is built.
        self._constraints(tensor, {})
        given_rhos = settings_by_name(self.rho, tensor.modes, tensor.parts, "auto", "rho")
        resolutions = self._resolutions(tensor)
        self._plan(tensor, runner, resolutions, arguments.returns_samples).enforce()

        costs, rhos = _with_rhos(resolve_costs(self.costs, tensor, runner), tensor.modes, given_rhos)
        # Under unequal ρ, the modes' shares of the loss would otherwise change with the unit of the data.
        distinct = set(rhos.values())
        rho, unit = (distinct.pop(), 1.0) if len(distinct) == 1 else (rhos, tensor.sum() / tensor.nnz)
        relaxations = _relaxations(tensor.modes, rho, self._lam, unit)
        lam_model, is_by_sample = relaxations[0].lam_model, costs[0] is None and self.method != "paper"
        for name, cost in costs_by_name(costs, tensor.modes).items():
            warn_of_scale(cost, name, rhos[name], lam_model)

        totals = cache(partial(label_totals, tensor, runner, partitioned=is_by_sample))
        groups = arguments.pools
        if groups is None:
            widths = {name: lam_model + 1 / each for name, each in rhos.items()}
            groups = choose_groups(resolutions, tensor, costs, widths, totals, arguments.earlier)
        shares = overall_shares(totals(), tensor.exposure) if groups else []
        pools = {mode: Pools.weighted(numbers, shares[mode - 1]) for mode, numbers in groups.items()}
        by_pool = [
            pooled_cost(cost, pools[mode].of, lam_model, each.rho) if cost and mode in pools else cost
            for mode, (cost, each) in enumerate(zip(costs, relaxations, strict=True))
        ]

        make_step = partial(self._step, arguments, by_pool, relaxations, self._constraints(tensor, pools))
        recipes = recipes_by_mode(self.costs, tensor.modes, tensor.parts)
        outside = [mode for mode, recipe in enumerate(recipes) if mode and recipe and recipe.is_outside]
        attributes = {"rho_": rho, "lam_": self._lam, "entropy_unit_": unit}
        return Method(make_step, costs, is_by_sample, attributes, credited_modes=outside, pools=pools)

    def _step(
        self,
        arguments: FitArguments,
        costs: Sequence[Cost | None],
        relaxations: Sequence[Relaxation],
        update: MultiplicativeUpdate,
        tensor: Tensor,
        runner: Runner,
    ) -> Step:
        if self.method == "paper":
            return PaperStep(tensor, costs, relaxations, runner, int(self.sinkhorn_steps), device=self.device)
        loss = WassersteinLoss(tensor, costs, relaxations, runner, self.device)
        guide = PoissonLoss(tensor, runner)
        is_warm, rate_prior = arguments.is_warm, arguments.rate_prior
        return MultiplicativeStep(loss, update, guide, is_warm=is_warm, rate_prior=rate_prior)

    def _constraints(self, tensor: Tensor, pools: Mapping[int, Pools]) -> MultiplicativeUpdate:
        def rows(key: str | int) -> int | Span:
            mode, span = mode_range(key, tensor.modes, tensor.shape, tensor.parts)
            if len(span) == tensor.shape[mode]:
                return mode
            return mode, pools[mode].of_span(span) if mode in pools else span

        given = self.sparsity if isinstance(self.sparsity, Mapping) else {0: 0.0}
        default = 0.0 if isinstance(self.sparsity, Mapping) else self.sparsity
        strengths = settings_by_name(given, tensor.modes, tensor.parts, default, "sparsity")
        sparsity = {rows(name): float(strength) for name, strength in strengths.items() if strength}
        return MultiplicativeUpdate(set(map(rows, self.fixed_modes)), sparsity)

    def _fit_rows(self, matched: Matched, mode: int, runner: Runner, prior: Prior | None) -> Floats:
        relaxations = _relaxations(self.modes_, self.rho_, self.lam_, self.entropy_unit_)
        tensor, model, sizes = matched.by_pool()
        loss = WassersteinLoss.across(
            mode, tensor, matched.costs, relaxations, runner, self.device, matched.passes
        )
        return project(loss, model, mode, sizes=sizes, prior=prior, rate_prior=self.fitted_.rate_prior)


def _with_rhos(
    costs: Sequence[Cost | None], modes: Sequence[str], given: Mapping[str, Any]
) -> tuple[list[Cost | None], dict[str, float]]:
    """Return the costs, in which parts hold their ρ, and the ρ of each mode or part that has a cost."""
    rhos = {
        name: float(cost.proposed_rho if _is_auto(given[name]) else given[name])
        for name, cost in costs_by_name(costs, modes).items()
    }
    with_rhos = [
        replace(cost, rhos=tuple(rhos[name] for name in cost.parts)) if isinstance(cost, PartsCost) else cost
        for cost in costs
    ]
    return with_rhos, rhos


def _relaxations(modes: Sequence[str], rho: Any, lam: Any, unit: float) -> list[Relaxation]:
    """Return a relaxation for every mode.

    A mode without a cost gets the largest ρ, which a projection uses if no other mode has a cost. A stacked
    mode gets it too, as a placeholder for its parts' own.
    """
    rhos = rho if isinstance(rho, dict) else dict.fromkeys(modes, rho)
    return [Relaxation.of(rhos.get(mode, max(rhos.values())), lam)._replace(unit=unit) for mode in modes]


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
