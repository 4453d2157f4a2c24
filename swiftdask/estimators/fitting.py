"""A whole fit as one function, which every estimator calls: values go in, and a frozen result comes out."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.cp.calibration import Calibration, is_signed
from swiftdask.cp.crediting import credited
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.estimators.checkpoints import Checkpoints
from swiftdask.estimators.fitted_model import Convergence, FittedMode, FittedModel, FittedSamples
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.partitioned import Partitioned
from swiftdask.solver.driver import Observer, Progress, Step, drive
from swiftdask.solver.rate_prior import RATE_PRIOR
from swiftdask.solver.restarts import best_so_far, drive_restarts
from swiftdask.solver.smoothing import SemanticSpace
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.pools import Pools, pooled, spread_factors, summed_factors
from swiftdask.tensor.shards import sharded, stored
from swiftdask.tensor.views import capped

logger = logging.getLogger(__name__)


class FitArguments(NamedTuple):
    """What one call of `fit` adds to an estimator's parameters.

    Attributes
    ----------
    y, seed
        The samples' outcomes, and the seed that `random_state` gave.
    returns_samples
        Whether the samples' rows must end up in this process, as there is no output to write them to.
    earlier
        The fitted model from which an update or `with_factors` starts, or None.
    pools
        By mode, each label's pool in the fit that is resumed. None if the fit is a new one.
    rate_prior
        The strength of the prior on unobserved cells.
    """

    y: Any
    seed: int | None
    returns_samples: bool
    earlier: FittedModel | None = None
    pools: Mapping[int, Indices] | None = None
    rate_prior: float = RATE_PRIOR

    @property
    def is_warm(self) -> bool:
        """Whether the start is a fitted model, and so near an optimum already."""
        return self.earlier is not None


@dataclass(frozen=True)
class Method:
    """An estimator's own parameters, resolved for one tensor.

    Attributes
    ----------
    make_step
        Prepares the iteration.
    costs
        The cost of each mode, if the loss moves mass.
    is_by_sample
        Whether the step updates each sample's row from its own entries, so that workers can keep the rows.
    attributes
        The other choices that the fitted model keeps, by the names of its attributes.
    derive
        Returns more such attributes, given the fitted weights and factors.
    credited_modes
        The modes after the first whose cost came from outside, so that their factors are blurred.
    pools
        The pools of the modes that have any. The step gets the data and the factors summed by pool.
    """

    make_step: Callable[[Tensor, Runner], Step]
    costs: list[Cost | None] | None = None
    is_by_sample: bool = False
    attributes: Mapping[str, Any] = field(default_factory=dict)
    derive: Callable[[CPModel], Mapping[str, Any]] = lambda model: {}
    credited_modes: Collection[int] = ()
    pools: Mapping[int, Pools] = field(default_factory=dict)


@dataclass(frozen=True)
class FitSettings:
    """What a fit is asked to do.

    Attributes
    ----------
    settle
        Makes the choices that depend on the data.
    start
        Returns a model to start from, given whether its samples' factor may be partitioned.
    is_start_given
        Whether that model comes from given factors, which have a row for each label, and not from the data.
    keeps_order
        Whether the components stay in the start's order, and are not sorted by size.
    patience
        How many iterations in a row must gain less than `tol`.
    n_init, seed, max_iter, tol, cap, smoothing
        As the estimators' parameters.
    """

    settle: Callable[[Tensor, Runner], Method]
    start: Callable[[Tensor, Runner, bool, np.random.Generator], CPModel]
    is_start_given: bool
    keeps_order: bool
    rank: int
    n_init: int
    seed: int | None
    max_iter: int
    tol: float
    patience: int
    cap: float | None
    smoothing: float


def fit_tensor(
    tensor: Tensor,
    settings: FitSettings,
    runner: Runner,
    checkpoints: Checkpoints | None = None,
    observers: Sequence[Observer] = (),
) -> tuple[FittedModel, KeyboardInterrupt | None]:
    """Resolve the method, iterate from each start, and calibrate the best result.

    Returns
    -------
    The model, and the Ctrl-C that ended the fit at its last whole iteration, which the caller is to raise.
    The model's samples may be partitioned, and then last as long as the runner.
    """
    data = capped(tensor, settings.cap, runner.fold)
    removed_mass = _removed_mass(tensor, data, settings.cap)
    method = settings.settle(data, runner)
    totals = label_totals(tensor, runner, partitioned=method.is_by_sample)
    space = SemanticSpace.of(data, settings.rank, runner) if settings.smoothing else None

    by_pool, pools = pooled(data, method.pools), {mode: each.of for mode, each in method.pools.items()}

    def start(rng: np.random.Generator) -> CPModel:
        if not settings.is_start_given:
            return settings.start(by_pool, runner, method.is_by_sample, rng)
        weights, factors = settings.start(data, runner, method.is_by_sample, rng)
        return CPModel(weights, summed_factors(factors, method.pools))

    rng = np.random.default_rng(settings.seed)
    starts = [partial(start, each) for each in (rng, *rng.spawn(settings.n_init - 1))]
    step = method.make_step(by_pool, runner)
    place = partial(runner.partition, data) if method.is_by_sample else None
    if checkpoints is not None:
        checkpoints.pools = pools
    progress, interruption = _drive(step, starts, place, settings, checkpoints, observers)

    weights, factors = progress.iterate.model
    model = CPModel(weights, spread_factors(factors, method.pools))
    finish = partial(_calibrated, model, tensor, data, totals, method.is_by_sample, runner)
    try:
        calibration, sizes = finish(method.credited_modes)
    except KeyboardInterrupt as late:
        (calibration, sizes), interruption = finish(()), late
    if not settings.keeps_order:
        # Calibration drops negative loadings, so a signed model's own weights say more of its components.
        order = np.argsort(-(model.weights if is_signed(model) else sizes), kind="stable")
        model, calibration = model.reordered(order), calibration.reordered(order)
    costs = method.costs or [None] * tensor.ndim
    first = _sample_labels(tensor, in_shards=isinstance(model.factors[0], Partitioned))
    labels = [tensor.labels[mode] for mode in tensor.modes[1:]]
    pools_by_mode = map(pools.get, range(1, tensor.ndim))
    fitted = FittedModel(
        modes=tensor.modes,
        shape=tensor.shape,
        nnz=tensor.nnz,
        attrs=dict(tensor.attrs),
        weights=model.weights,
        samples=FittedSamples(first, model.factors[0], totals[0], costs[0], tensor.exposure),
        others=tuple(map(FittedMode, labels, model.factors[1:], totals[1:], costs[1:], pools_by_mode)),
        calibration=calibration,
        has_exposure=tensor.exposure is not None,
        convergence=_convergence(progress, settings, was_interrupted=interruption is not None),
        cap=settings.cap,
        removed_mass=removed_mass,
        smoothing=0.0 if space is None else settings.smoothing,
        encoder=None if space is None else space.encoder(model),
        attributes={**method.attributes, **method.derive(model)},
    )
    return fitted, interruption


def _drive(
    step: Step,
    starts: Sequence[Callable[[], CPModel]],
    place: Callable[[Any], Any] | None,
    settings: FitSettings,
    checkpoints: Checkpoints | None,
    observers: Sequence[Observer],
) -> tuple[Progress, KeyboardInterrupt | None]:
    """Run every start, resuming from any checkpoint, and write the checkpoint however the run ends."""
    # The deque holds the only reference to a resumed state, so that the next iterate frees its memory.
    latest: deque[Progress] = deque(maxlen=1)
    watchers: list[Observer] = [latest.append]
    if checkpoints is not None:
        latest.extend(filter(None, [checkpoints.resume(step, place)]))
        watchers.append(checkpoints.write_when_due)
    drive_from = partial(
        drive, step, max_iter=settings.max_iter, tol=settings.tol, patience=settings.patience
    )
    try:
        return drive_restarts(drive_from, starts, latest, [*watchers, *observers]), None
    except KeyboardInterrupt as interruption:
        if not latest:
            raise
        return best_so_far(latest[0]), interruption
    finally:
        if checkpoints is not None and latest:
            checkpoints.write(latest[0])


def _convergence(progress: Progress, settings: FitSettings, *, was_interrupted: bool) -> Convergence:
    # The last objective is measured anew, which may hide the small gain at which the fit stopped.
    stopped_early = not was_interrupted and progress.iteration < settings.max_iter
    converged = stopped_early or progress.has_converged(settings.tol, settings.patience)
    history = pd.DataFrame({"objective": progress.objectives, "seconds": progress.seconds})
    history = history.rename_axis("iteration")
    return Convergence(progress.iterate.objective, progress.iteration, converged, history)


def _sample_labels(tensor: Tensor, *, in_shards: bool) -> Any:
    """Return the samples' labels unread, and if need be in shards, so that they are saved one at a time."""
    labels = stored(tensor.labels, tensor.modes[0])
    return sharded(tensor.labels, tensor.modes[0]) if in_shards and is_labelled(labels) else labels


def _calibrated(
    model: CPModel,
    tensor: Tensor,
    data: Tensor,
    totals: list[Floats],
    partitioned: bool,
    runner: Runner,
    credited_modes: Collection[int],
) -> tuple[Calibration, Floats]:
    """Return the calibration to `tensor`, and the components' sizes in `data`, which is `tensor` capped.

    Crediting and the sizes use the capped data, so that an outlier decides neither loadings nor their order.
    """
    own_totals = totals if data is tensor else label_totals(data, runner, partitioned=partitioned)
    if credited_modes:
        model = credited(model, data, own_totals, credited_modes, runner)
    calibration = Calibration.of(model, totals, tensor.exposure)
    of_data = calibration if data is tensor else Calibration.of(model, own_totals, data.exposure)
    return calibration, of_data.sizes


def _removed_mass(tensor: Tensor, data: Tensor, cap: float | None) -> float:
    if cap is None:
        return 0.0
    removed = max(tensor.sum() - data.sum(), 0.0)
    share = 100 * removed / tensor.sum()
    logger.info("The cap of %g removed a mass of %s, %.1f%% of the data.", cap, f"{removed:,.6g}", share)
    return removed
