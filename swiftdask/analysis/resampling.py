"""How sure a model's components are: the bootstrap."""

import logging
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.base import clone

from swiftdask.analysis.noise import with_entries
from swiftdask.analysis.outcomes import by_sample, group_name, group_numbers
from swiftdask.analysis.presentation import is_mostly_one, whole_loadings
from swiftdask.analysis.refitting import (
    STABLE,
    agreements,
    concentrations,
    side_by_side,
    with_observed_rows,
)
from swiftdask.analysis.residuals import finest_step
from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.swift import SWIFT
from swiftdask.estimators.updating import check_refit
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.labels import locate
from swiftdask.tensor.sparse_tensor import SparseTensor, in_memory

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """What `bootstrap` found.

    Attributes
    ----------
    stability
        By component, from 0 to 1: its mean agreement with its partners in the refits.
    intervals
        A row for each ``component``, ``mode`` and ``label``, with the model's ``loading`` and the ``low``
        and ``high`` ends of its interval. The samples' mode has none.
    level
        The chance with which an interval should cover the true loading.
    consensus
        A fitted estimator whose components are the medians of the refits', under the same numbers and names.
    titles
        The components' titles.
    concentration, overall_concentration
        By component, the share of its data that its largest sample or group holds, and that one's share of
        the samples. A component that is mostly one sample, or one group far beyond its size,
        describes no pattern, however stable it is.
    grouped_by
        The name of the groups, or nothing if single samples were drawn.
    """

    stability: pd.Series
    intervals: pd.DataFrame
    level: float
    consensus: CPEstimator
    titles: tuple[str, ...]
    concentration: pd.Series
    overall_concentration: pd.Series
    grouped_by: str

    @property
    def table(self) -> pd.DataFrame:
        """A table to save for `report`: the `intervals`, with labels as text, and the other figures."""
        by_mode = self.intervals.groupby("mode")["label"]
        labels = by_mode.transform(lambda part: part.infer_objects().astype("str")).astype("str")
        table = self.intervals.assign(label=labels, level=self.level, grouped_by=self.grouped_by)
        figures = pd.concat([self.stability, self.concentration, self.overall_concentration], axis=1)
        return table.join(figures, on="component")

    def __repr__(self) -> str:
        lines = ["  #  stability      component"]
        mostly_one = is_mostly_one(
            self.concentration, self.overall_concentration if self.grouped_by else None
        )
        for component, (stability, title) in enumerate(zip(self.stability, self.titles, strict=True)):
            verdict = "" if stability >= STABLE else "unstable"
            lines.append(f"{component:>3}  {np.floor(100 * stability) / 100:.2f} {verdict:<8}  {title}")
            if mostly_one[component]:
                share = self.concentration[component]
                lines[-1] += f" ({share:.0%} of it is one {self.grouped_by or 'sample'})"
        count = ((self.stability >= STABLE) & ~mostly_one).sum()
        lines += ["", f"{count} of {len(self.titles)} components are stable, at {STABLE} or more."]
        return "\n".join(lines)


def bootstrap(
    model: CPEstimator,
    X: Any,
    n: int = 20,
    groups: Any = None,
    *,
    y: Any = None,
    level: float = 0.95,
    random_state: int | None = 0,
    client: Any = None,
) -> Bootstrap:
    """Refit a model on samples drawn with replacement, and see how much each component changes.

    Each refit has the model's settings, costs and pools, and a start of its own, so a component that was an
    accident of the start is unstable too.

    Parameters
    ----------
    model, X
        A fitted estimator, and the tensor that it was fitted on. One in a store is loaded into memory.
    n
        The number of refits.
    groups
        Each sample's group, such as the person of a hospital stay. Whole groups are then drawn. A Series is
        joined by the samples' labels, and anything else is taken in order.
    y
        The samples' outcomes, for an estimator that needs them.
    level
        The chance with which an interval should cover the true loading.
    random_state
        The seed of the draws and of the starts.
    client
        The Dask client on which to run the refits side by side. By default the current one, or else the
        estimator's `n_jobs` threads.
    """
    if not isinstance(n, Integral) or n < 2:
        raise ValueError(f"n must be at least 2, as the refits are compared, not {n!r}.")
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ValueError(f"level must be a chance between 0 and 1, such as 0.95, not {level!r}.")
    summary, tensor = model.summary(), _checked_tensor(model, in_memory(as_tensor(X)))
    labels = tensor.labels[tensor.modes[0]]
    numbers = np.arange(len(labels)) if groups is None else group_numbers(groups, labels)
    if (count := numbers.max(initial=-1) + 1) < 2:
        raise ValueError("There is only one sample, or one group of them, so there is nothing to resample.")

    rows = np.asarray(model.embed(tensor, client=client))
    original = with_observed_rows([rows, *whole_loadings(summary)], tensor.exposure)
    outcomes = None if y is None else by_sample(y, labels, "outcomes").infer_objects().to_numpy()
    refit = partial(_refit, _template(model), tensor, outcomes, numbers, original, model.factors_[1:])
    seeds = np.random.default_rng(random_state).choice(2**31, n, replace=False).tolist()
    logger.info("Refitting the model on %d resamples", n)
    refits = side_by_side(refit, seeds, client, model.n_jobs)

    # Student's quantile allows for having few refits or few groups. The root corrects the bootstrap's
    # variance, which is too small by (count − 1) / count.
    width = stdtrit(min(n, count) - 1, (1 + level) / 2) * np.sqrt(count / (count - 1))
    events = summary.sizes / finest_step(tensor.values)
    by_mode = [
        _loading_intervals(
            mode, np.array([refit.loadings[place] for refit in refits]), width, events * mode.shares
        )
        for place, mode in enumerate(summary.modes[1:])
    ]
    intervals = pd.concat(by_mode).sort_values("component", kind="stable", ignore_index=True)
    stability = pd.Series(np.mean([refit.agreements for refit in refits], axis=0), name="stability")
    stability = stability.rename_axis("component")
    refitted = zip(*(refit.factors for refit in refits), strict=True)
    medians = [np.median(factors, axis=0) for factors in refitted]
    consensus = model.with_factors(medians, tensor, y, client=client)
    titles = tuple(summary.overview()["title"])
    own, overall = concentrations(original[0], numbers)
    concentration = pd.Series(own, stability.index, name="concentration")
    usual = pd.Series(overall, stability.index, name="overall_concentration")
    return Bootstrap(
        stability, intervals, float(level), consensus, titles, concentration, usual, group_name(groups)
    )


def _checked_tensor(model: CPEstimator, tensor: SparseTensor) -> SparseTensor:
    """Refuse other data than the fit's, whose spread would say nothing of this model."""
    check_refit(model, tensor)
    if (tensor.shape, tensor.nnz) != (model.shape_, model.nnz_):
        raise ValueError(
            f"The bootstrap needs the tensor that was fitted, of shape {model.shape_} with {model.nnz_:,} "
            f"nonzeros, and this is {tensor}. Read the same data, with the same modes and options."
        )
    for given, fitted in zip(tensor.modes[1:], model.modes_[1:], strict=True):
        positions = locate(tensor.labels[given], model.labels_[fitted])
        if (positions != np.arange(len(positions))).any():
            raise ValueError(
                f"The bootstrap needs the tensor that was fitted, and the labels of {given} are not the "
                "model's, or are in another order. Read the same data, with the same modes and options."
            )
    return tensor


def _template(model: CPEstimator) -> CPEstimator:
    """Return an estimator with the model's settings, its costs as they were built, and its pools."""
    template = clone(model).set_params(n_jobs=1)
    if isinstance(model, SWIFT):
        costs = {name: mode.cost for name, mode in model.fitted_.named_modes.items()}
        pools = {name: model.pools(name) for name in list(costs)[1:]}
        resolution = {name: None if each.is_unique else each for name, each in pools.items()}
        return template.set_params(costs=costs, resolution=resolution)
    first, *others = model.costs_
    if first or any(others):
        # A penalty between the samples has no rows for a resample's repeated ones.
        template.set_params(costs=[None if any(others) else "identity", *others])
    return template


def _resample(model: CPEstimator, tensor: SparseTensor, draws: Array) -> tuple[Tensor, Array, Floats]:
    """Return a tensor with each sample `draws` times, and each slice's original sample and weight.

    A cost between the samples has one row for each, so under it a sample is multiplied instead of repeated.
    The cap is then applied here, and taken off the `model`.
    """
    if not (isinstance(model, SWIFT) and model.costs[tensor.modes[0]]):
        drawn = np.repeat(np.arange(len(draws)), draws)
        return tensor[drawn], drawn, np.ones(len(drawn))
    values = np.minimum(tensor.values, model.cap or np.inf) * draws[tensor.coords[:, 0]]
    model.set_params(cap=None)
    return with_entries(tensor, tensor.coords, values), np.arange(len(draws)), draws


class _Refit(NamedTuple):
    """A refit's components in the original's order: by mode or part, and by mode, without the samples."""

    agreements: Floats
    loadings: list[Floats]
    factors: list[Floats]


def _refit(
    template: CPEstimator,
    tensor: SparseTensor,
    outcomes: Array | None,
    groups: Array,
    original: list[Floats],
    factors: list[Floats],
    seed: int,
) -> _Refit:
    count = groups.max() + 1
    draws = np.bincount(np.random.default_rng(seed).integers(count, size=count), minlength=count)
    model = clone(template).set_params(random_state=seed)
    resample, drawn, weights = _resample(model, tensor, draws[groups])
    if not isinstance(model.init, str):
        model.set_params(init=[original[0][drawn], *factors])
    model.fit(resample, None if outcomes is None else outcomes[drawn])

    summary, rows = model.summary(), with_observed_rows(model.calibrated().factors, resample.exposure)[0]
    resampled = [original[0][drawn] * weights[:, None], *original[1:]]
    order, agreed = agreements(resampled, [rows, *whole_loadings(summary)])
    reordered = [factor[:, order] for factor in model.factors_[1:]]
    for ours, theirs in zip(reordered, factors, strict=True):
        ours[:, (ours * theirs).sum(axis=0) < 0] *= -1  # Least squares leaves the signs open.
    return _Refit(agreed, [mode.loadings[:, order] for mode in summary.modes[1:]], reordered)


def _loading_intervals(mode: ModeSummary, refitted: Floats, width: float, events: Floats) -> pd.DataFrame:
    """Return t intervals for the square roots of the loadings, whose noise is about normal even near zero.

    A label that the data lack is zero in every refit, which would give an interval of no width. So the spread
    is at least the Poisson noise of each component's number of `events`.
    """
    spreads = np.maximum(np.sqrt(refitted).std(axis=0, ddof=1), 0.5 / np.sqrt(np.maximum(events, 1)))
    low, high = (np.clip(np.sqrt(mode.loadings) + side * width * spreads, 0, 1) ** 2 for side in (-1, 1))
    size, rank = mode.loadings.shape
    return pd.DataFrame(
        {
            "component": np.tile(np.arange(rank), size),
            "mode": mode.mode,
            "label": pd.Series(mode.labels.repeat(rank), dtype=object),
            "loading": mode.loadings.ravel(),
            "low": np.minimum(low, mode.loadings).ravel(),
            "high": np.maximum(high, mode.loadings).ravel(),
        }
    )
