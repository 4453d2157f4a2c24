"""What a fit finds, as one frozen value. All that concerns single samples is one part of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.cp.calibration import calibrated, overall_shares, sizes
from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Floats
from swiftdask.runners.partitioned import Partitioned
from swiftdask.solver.smoothing import Encoder
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.shards import LazyDict, Sharded, lazy_list, sharded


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
    """

    labels: pd.Index
    factor: Floats
    totals: Floats
    cost: Cost | None = None


@dataclass(frozen=True, eq=False)
class FittedSamples:
    """The first mode, with the fields of a `FittedMode`, and which cells were observed.

    The labels, the factor and the totals may be `Sharded` in a store. While the fit's runner is open, the
    last two may be `Partitioned` among its workers.
    """

    labels: Any
    factor: Any
    totals: Any
    cost: Cost | None = None
    exposure: Exposure | None = None


class Calibration(NamedTuple):
    """The model in the data's units: what it takes the samples to find, though it describes none of them.

    Attributes
    ----------
    model
        The calibrated model, with no rows in its first factor.
    sizes
        How much of the data each component holds.
    overall
        For each mode after the first, each label's share of the data, had all been observed alike.
    """

    model: CPModel
    sizes: Floats
    overall: list[Floats]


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
    has_exposure
        Whether the tensor had an exposure, which only `samples` holds.
    cap, removed_mass
        The cap of the fit or None, and how much of the data's sum it took off.
    smoothing, encoder
        The smoothing of `transform`, and the map from a sample's labels to its prior, or None.
    attributes
        What one kind of estimator adds, by the names of its attributes.
    kept_calibration
        The `calibration`, if the samples are not at hand to find it from.
    """

    modes: tuple[str, ...]
    shape: tuple[int, ...]
    nnz: int
    attrs: dict[str, Any]
    weights: Floats
    samples: FittedSamples | None
    others: tuple[FittedMode, ...]
    has_exposure: bool
    convergence: Convergence
    cap: float | None
    removed_mass: float
    smoothing: float
    encoder: Encoder | None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    kept_calibration: Calibration | None = None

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

    @cached_property
    def calibration(self) -> Calibration:
        """The model in the data's units, but for the samples' rows."""
        if self.kept_calibration is not None:
            return self.kept_calibration
        weights, (_, *others) = self.calibrated
        return Calibration(
            CPModel(weights, [np.empty((0, self.rank)), *others]),
            sizes(self.calibrated, self.exposure),
            overall_shares(self.totals, self.exposure),
        )

    @cached_property
    def calibrated(self) -> CPModel:
        """The model in the data's units, with the samples' rows if it has them."""
        if self.samples is None:
            return self.calibration.model
        return calibrated(self.cp, self.totals, exposure=self.exposure)

    def gathered(self) -> Self:
        """Return the model with its samples in this process, and no longer with workers or in a store."""
        if self.samples is None:
            return self
        labels, factor, totals = (
            self.labels[self.modes[0]],
            *map(np.asarray, (self.factors[0], self.totals[0])),
        )
        return replace(self, samples=replace(self.samples, labels=labels, factor=factor, totals=totals))

    def without_samples(self) -> Self:
        """Return the model with nothing of any one sample."""
        if self.samples is None:
            return self
        others = self.others
        # A cost keeps the rest of its table, to price unseen labels, and that may list the samples too.
        if any(mode.cost for mode in others):
            for labels in filter(is_labelled, sharded(self.labels, self.modes[0]).parts()):
                others = tuple(
                    replace(mode, cost=mode.cost and mode.cost.knowledge.without(labels)) for mode in others
                )
        return replace(self, samples=None, others=others, kept_calibration=self.calibration)

    def for_projection(self, model: CPModel | None = None) -> Self:
        """Return just what fits rows for new samples: on these components, or on those of another `model`.

        The result is light to send to workers, but it cannot be calibrated.
        """
        weights, factors = model or self.cp
        pairs = zip(self.others, factors[1:], strict=True)
        others = tuple(replace(mode, factor=factor) for mode, factor in pairs)
        return replace(self, weights=weights, samples=None, others=others, kept_calibration=None)

    @property
    def _every_mode(self) -> tuple[FittedMode | FittedSamples, ...]:
        empty = FittedSamples(pd.Index([], name=self.modes[0]), np.empty((0, self.rank)), np.empty(0))
        return self.samples or empty, *self.others
