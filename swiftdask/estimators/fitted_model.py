"""What a fit finds, as one frozen value. All that concerns single samples is one part of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.labelled import DESCRIBED_BY_SAMPLES
from swiftdask.costs.parts import PartsCost, costs_by_name
from swiftdask.cp.calibration import Calibration, is_signed, nonnegative_part
from swiftdask.cp.model import CPModel
from swiftdask.estimators.privacy import public_attrs, public_labels
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.partitioned import Partitioned
from swiftdask.solver.rate_prior import RATE_PRIOR
from swiftdask.solver.smoothing import Encoder, encoded_rows
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.parts import Part, mode_range, mode_ranges, parts_of
from swiftdask.tensor.shards import LazyDict, Sharded, lazy_list, sharded, stored

# A component is empty if it holds less than this share of one average nonzero.
_EMPTY_NONZEROS = 1e-3


@dataclass(frozen=True, eq=False)
class FittedMode:
    """One mode after the first.

    Attributes
    ----------
    factor
        (labels, rank) loadings of least loss. The absolute values in each column sum to one.
    totals
        The data's sum at each label.
    cost
        The cost under which mass moved along the mode, or None.
    pools
        Each label's pool, or None if every label has a row of its own.
    """

    labels: pd.Index
    factor: Floats
    totals: Floats
    cost: Cost | None = None
    pools: Indices | None = None


@dataclass(frozen=True, eq=False)
class FittedSamples:
    """The first mode: its labels, factor, totals and cost, and which cells were observed.

    The labels, the factor and the totals may be `Sharded` in a store. While the fit's runner is open, the
    last two may be `Partitioned` among its workers.
    """

    labels: Any
    factor: Any
    totals: Any
    cost: Cost | None = None
    exposure: Exposure | None = None


class NamedMode(NamedTuple):
    """What a user can name: a mode, or one part of a stacked mode. `span` is its rows in mode `axis`."""

    axis: int
    span: slice
    cost: Cost | None

    @property
    def size(self) -> int:
        """The number of labels in the fitted tensor."""
        return int(self.span.stop - self.span.start)


class Convergence(NamedTuple):
    """How a fit ended. `history` has the ``objective`` and the elapsed ``seconds`` of every iteration."""

    objective: float
    n_iter: int
    converged: bool
    history: pd.DataFrame


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A weighted sum of outer products, with what it remembers of its data and of its fit.

    Attributes
    ----------
    modes, shape, nnz, attrs
        Those of the fitted tensor.
    samples
        The first mode, or None if the model is without its samples.
    others
        The modes after the first.
    calibration
        The model in the data's units, with credited loadings where a cost came from outside.
    has_exposure
        Whether the tensor had an exposure, which only `samples` holds.
    cap, removed_mass
        The cap of the fit or None, and how much of the data's sum it took off.
    smoothing, encoder
        The smoothing of `transform`, and the map from a sample's labels to its prior, or None.
    attributes
        What one kind of estimator adds, by the names of its attributes.
    rate_prior
        The strength of the prior on unobserved cells, under which `transform` too finds its rows.
    update_start
        If the model is that of an unfinished update, the factors after the first from which that began.
    """

    modes: tuple[str, ...]
    shape: tuple[int, ...]
    nnz: int
    attrs: dict[str, Any]
    weights: Floats
    samples: FittedSamples | None
    others: tuple[FittedMode, ...]
    calibration: Calibration
    has_exposure: bool
    convergence: Convergence
    cap: float | None
    removed_mass: float
    smoothing: float
    encoder: Encoder | None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    rate_prior: float = RATE_PRIOR
    update_start: list[Floats] | None = None

    @cached_property
    def factors(self) -> list[Floats]:
        """Every mode's factor. Rows that are in a store are read when they are first used."""
        return lazy_list([mode.factor for mode in self._every_mode])

    @cached_property
    def totals(self) -> list[Floats]:
        """Every mode's totals, read as `factors` are."""
        return lazy_list([mode.totals for mode in self._every_mode])

    @cached_property
    def labels(self) -> Mapping[str, pd.Index]:
        """Every mode's labels by its name, read as `factors` are."""
        labels = {name: mode.labels for name, mode in zip(self.modes, self._every_mode, strict=True)}
        return LazyDict(labels) if isinstance(labels[self.modes[0]], Sharded) else labels

    @property
    def costs(self) -> list[Cost | None]:
        """Every mode's cost."""
        return [mode.cost for mode in self._every_mode]

    @property
    def exposure(self) -> Exposure | None:
        """Which cells were observed, if the model has its samples."""
        return self.samples.exposure if self.samples else None

    @property
    def cp(self) -> CPModel:
        """The weights and the factors."""
        return CPModel(self.weights, self.factors)

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    @property
    def is_partitioned(self) -> bool:
        """Whether the samples' rows are still with the workers."""
        return self.samples is not None and isinstance(self.samples.factor, Partitioned)

    @property
    def is_empty(self) -> Array:
        """Which components hold no data, as an update leaves one that has lost its labels."""
        sizes = self.calibration.sizes
        return np.asarray((sizes < _EMPTY_NONZEROS * sizes.sum() / self.nnz) & (not self.is_signed))

    @cached_property
    def is_signed(self) -> bool:
        """Whether any loading is negative. Only `CPALS` allows that, and its rows are in memory."""
        held = [mode.factor for mode in self._every_mode if isinstance(mode.factor, np.ndarray)]
        return is_signed(CPModel(self.weights, held))

    @cached_property
    def parts(self) -> dict[str, Part]:
        """The parts of the second mode, if the tensor was stacked."""
        return parts_of(self.others[0].labels, self.attrs)

    @cached_property
    def named_modes(self) -> dict[str, NamedMode]:
        """The modes by name, with the parts in place of a stacked one."""
        named = {}
        for name, (axis, rows) in mode_ranges(self.modes, self.shape, self.parts).items():
            cost = self.costs[axis]
            own = cost.parts[name] if isinstance(cost, PartsCost) else cost
            named[name] = NamedMode(axis, slice(rows.start, rows.stop), own)
        return named

    def pools_of(self, name: str) -> pd.Series:
        """Return the pool of each label of a mode or a part, numbered from zero."""
        (axis, span), labels = mode_range(name, self.modes, self.shape, self.parts), self.labels_of(name)
        pools = self.others[axis - 1].pools if axis else None
        numbers = np.arange(len(labels)) if pools is None else pd.factorize(pools[span.start : span.stop])[0]
        return pd.Series(numbers, labels, name="pool")

    def even_share(self, mode: int, data: Tensor) -> float:
        """Return each label's share of a component that is taken to be even along `mode` of some new `data`.

        Where an exposure says which of the labels each sample saw, a row is a rate over as many labels as the
        model has. The share then does not depend on the labels that other samples bring.
        """
        is_rate = data.exposure is not None and mode in data.exposure.modes
        return 1 / max((self.shape if is_rate else data.shape)[mode], 1)

    def labels_of(self, name: str) -> pd.Index:
        """Return the labels of a mode or a part."""
        return self.parts[name].labels if name in self.parts else self.labels[name]

    @cached_property
    def calibrated(self) -> CPModel:
        """The model in the data's units, with any samples' rows. Those that are in a store stay there."""
        weights, (_, *others) = self.calibration.model
        if self.samples is None:
            return self.calibration.model
        factor = nonnegative_part(self.cp).factors[0] if self.is_signed else stored(self.factors, 0)
        if not isinstance(factor, Sharded):
            rows = self.calibration.sample_rows(factor, self.totals[0], self.exposure, len(factor))
            return CPModel(weights, [rows, *others])
        bounds = pairwise(accumulate(factor.lengths, initial=0))
        shards = Sharded(_CalibratedShard(self, range(*pair)) for pair in bounds)
        return CPModel(weights, lazy_list([shards, *others]))

    @property
    def projected_components(self) -> Array:
        """The components on which new data get loadings. An empty one's factors mean nothing."""
        return np.flatnonzero(~self.is_empty)

    def prior_rows(self, tensor: Tensor, runner: Runner) -> Floats:
        """Return the shares towards which `smoothing` draws the rows of new samples, up to a scale."""
        return encoded_rows(cast(Encoder, self.encoder), tensor, runner)

    def reported_rows(self, rows: Floats, model: CPModel, mode: int, exposure: Exposure | None) -> Floats:
        """Return projected `rows` for `transform`. Only models of earlier formats change them."""
        return rows

    def gathered(self) -> Self:
        """Return the model with its samples in this process, and no longer with workers or in a store."""
        if self.samples is None:
            return self
        labels = self.labels[self.modes[0]]
        factor, totals = np.asarray(self.factors[0]), np.asarray(self.totals[0])
        return replace(self, samples=replace(self.samples, labels=labels, factor=factor, totals=totals))

    def without_samples(self) -> Self:
        """Return the model with nothing of any one sample."""
        others = tuple(replace(mode, labels=public_labels(mode.labels)) for mode in self.others)
        # A cost keeps the rest of its table, to price unseen labels, and that may list the samples too.
        if any(mode.cost for mode in others):
            for labels in filter(is_labelled, sharded(self.labels, self.modes[0]).parts()):
                others = tuple(
                    replace(mode, cost=mode.cost and mode.cost.knowledge.without(labels)) for mode in others
                )
        for before, after in zip(self.others, others, strict=True):
            if before.pools is not None and _structures(before.cost) != _structures(after.cost):
                raise ValueError(DESCRIBED_BY_SAMPLES.format(""))
        return replace(self, samples=None, others=others, attrs=public_attrs(self.attrs))

    def for_projection(self, model: CPModel | None = None) -> Self:
        """Return only what projecting new samples needs, with the components of `model` if one is given."""
        weights, factors = model or self.cp
        pairs = zip(self.others, factors[1:], strict=True)
        others = tuple(replace(mode, factor=factor) for mode, factor in pairs)
        return replace(self, weights=weights, samples=None, others=others)

    @property
    def _every_mode(self) -> tuple[FittedMode | FittedSamples, ...]:
        empty = FittedSamples(pd.Index([], name=self.modes[0]), np.empty((0, self.rank)), np.empty(0))
        return self.samples or empty, *self.others


def _structures(cost: Cost | None) -> list[type]:
    """Return the types of structure in a cost, which decide how its pools are priced."""
    return [type(each.structure) for each in costs_by_name([cost], [""]).values()]


@dataclass(frozen=True, eq=False)
class _CalibratedShard:
    """The calibrated rows of some samples, which are found from the stored ones when they are read."""

    fitted: FittedModel
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def load(self) -> Floats:
        fitted, rows = self.fitted, slice(self.span.start, self.span.stop)
        factor, totals = (sharded(by_mode, 0)[rows].load() for by_mode in (fitted.factors, fitted.totals))
        exposure = fitted.exposure and fitted.exposure.take(0, np.asarray(self.span))
        return fitted.calibration.sample_rows(factor, totals, exposure, fitted.shape[0])
