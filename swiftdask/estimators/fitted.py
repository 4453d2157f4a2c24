"""What a fitted model holds, and how it is read and saved."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from swiftdask.costs.base import Cost
from swiftdask.costs.resolve import entries_by_mode
from swiftdask.cp.calibration import calibrated, is_signed, sizes
from swiftdask.cp.model import CPModel
from swiftdask.cp.reconstruction import reconstruct
from swiftdask.cp.summary import Summary, summarize
from swiftdask.estimators.storing import write_model
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Array, Floats
from swiftdask.solver.holdout import overall_shares
from swiftdask.solver.smoothing import Encoder
from swiftdask.tensor.base import mode_number
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.shards import sharded, stored


class FittedCP(BaseEstimator):  # type: ignore[misc]
    """A weighted sum of outer products, with what it remembers of its data.

    Attributes
    ----------
    weights_
        (rank,) weights of the components. `fit` puts first the component with most mass in observed
        cells, and `update` keeps the order.
    factors_
        One (size, rank) array for each mode, with columns that sum to one.
    names_
        The names that `rename` gave to components, by number.
    objective_
        The estimator's loss at the returned model.
    n_iter_, converged_
        The number of iterations taken, and whether the fit stopped as they gained less than `tol`.
    history_
        The ``objective`` and the elapsed ``seconds``. Row k is after k iterations, and row 0 is the start.
    costs_
        The cost under which mass moved along each mode, or None.
    cap_, removed_mass_
        The cap of the fit or None, and how much of the data's sum it took off.
    smoothing_, encoder_
        The smoothing of `transform`, and the map from a sample's labels to its prior, or None.
    modes_, labels_
        The names of the modes, and each one's labels by its name.
    shape_, nnz_, attrs_, exposure_
        Those of the fitted tensor.
    has_exposure_
        Whether it had an exposure, which a model without its samples does not keep.
    totals_
        For each mode, the data's sum at each label.
    counts_, calibrated_, overall_
        None, unless the model's samples were left out or left in its store. They are then what would take
        the samples to find: each component's size, ``calibrated(samples=False)`` and `overall_shares()`.
    """

    # All that a saved model holds beside its parameters. A subclass adds its own.
    fitted_names: ClassVar[tuple[str, ...]] = (
        *("weights_", "factors_", "names_"),
        *("objective_", "n_iter_", "converged_", "history_"),
        *("costs_", "cap_", "removed_mass_", "smoothing_", "encoder_"),
        *("modes_", "labels_", "shape_", "nnz_", "attrs_", "exposure_", "has_exposure_", "totals_"),
        *("counts_", "calibrated_", "overall_"),
    )

    init: Any
    weights_: Floats
    factors_: list[Floats]
    names_: dict[int, str]
    objective_: float
    n_iter_: int
    converged_: bool
    history_: pd.DataFrame
    costs_: list[Cost | None]
    cap_: float | None
    removed_mass_: float
    smoothing_: float
    encoder_: Encoder | None
    modes_: tuple[str, ...]
    labels_: dict[str, pd.Index]
    shape_: tuple[int, ...]
    nnz_: int
    attrs_: dict[str, Any]
    exposure_: Exposure | None
    has_exposure_: bool
    totals_: list[Floats]
    counts_: Floats | None
    calibrated_: tuple[Floats, list[Floats]] | None
    overall_: list[Floats] | None

    # The last model that was calibrated, and the result.
    _calibration: tuple[CPModel, CPModel] | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return "factors_" in vars(self)

    @property
    def cp_(self) -> CPModel:
        """The pair of `weights_` and `factors_`."""
        check_is_fitted(self)
        return CPModel(self.weights_, self.factors_)

    @property
    def n_features_in_(self) -> int:
        """The length of the second mode, which is what scikit-learn counts."""
        return len(self.cp_.factors[1])

    def calibrated(self, *, samples: bool = True) -> CPModel:
        """Return (weights, factors) in the data's own units: the model with the data's total at every label.

        The weights say how much of the data each component holds, which `weights_` need not. With an
        exposure, they say how much it would hold if every cell had been observed, and a label that hardly saw
        a component gets about its usual share of it.

        Parameters
        ----------
        samples
            Whether the first factor is to have its rows.
        """
        has_samples = len(stored(self.cp_.factors, 0)) > 0
        kept = None if samples and has_samples else self.calibrated_
        weights, (first, *others) = kept or self._calibrated()
        return copy.deepcopy(CPModel(weights, [first if samples else np.empty((0, len(weights))), *others]))

    def overall_shares(self) -> list[Floats]:
        """Return each label's share of the data, by mode after the first, had all been observed alike."""
        check_is_fitted(self)
        return self.overall_ or overall_shares(self.totals_, self.exposure_)

    def summary(self, *, samples: bool = False) -> Summary:
        """Return the components' sizes, loadings, lifts and titles, in the data's units.

        Parameters
        ----------
        samples
            Whether to describe the first mode too.
        """
        model = self.calibrated(samples=samples)
        pairs = zip(self.modes_, self.costs_, strict=True)
        return summarize(
            model,
            self.labels_ if samples else self._without_rows().labels_,
            self.nnz_,
            sizes=sizes(self._calibrated(), self.exposure_) if self.counts_ is None else self.counts_,
            names=self.names_,
            ordered=[mode for mode, cost in pairs if cost is not None and cost.is_ordered],
        )

    def components(self, top: int = 10, by: str = "loading") -> pd.DataFrame:
        """Return each component's `top` labels in every mode, with their loadings and lifts.

        Parameters
        ----------
        top
            The number of labels.
        by
            ``"loading"`` ranks labels by their share of the component. ``"lift"`` ranks those with enough
            data by that share over their share of all the data.
        """
        return self.summary(samples=True).table(top, by)

    def factor(self, mode: str | int) -> pd.DataFrame:
        """Return one mode's factor, with a row for each label and a column for each component."""
        factors = self.cp_.factors
        number = mode_number(self.modes_, mode)
        return pd.DataFrame(factors[number], self.labels_[self.modes_[number]], self.component_index())

    def reconstruct(self, at: Any) -> Floats | pd.Series:
        """Return what the model expects at some cells, in the data's own units, had they been observed.

        Parameters
        ----------
        at
            A (cells, modes) array of positions, such as ``X.coords``. Or a DataFrame or a dict with a column
            of labels for each mode, which gives a Series. The modes that it leaves out are summed over.
        """
        # A signed model is one of least squares, which is in the data's units as it is.
        return reconstruct(self.cp_ if is_signed(self.cp_) else self.calibrated(), self.labels_, at)

    def rename(self, names: Mapping[int | str, str | None] | Sequence[str | None]) -> Self:
        """Name components. The names are saved with the model, and head its tables, plots and reports.

        Parameters
        ----------
        names
            A dict from some components' numbers or present names, or a list with an entry for each
            component. None takes a name away.
        """
        rank = len(self.cp_.weights)
        if not isinstance(names, Mapping | pd.Series):
            if isinstance(names, str) or len(names) != rank:
                raise ValueError(f"Give a list of {rank} names, or a dict such as {{0: 'sepsis'}}.")
            names = dict(enumerate(names))
        changed = self.names_ | {self._component_number(key): name for key, name in names.items()}
        kept = {number: name for number, name in sorted(changed.items()) if name is not None}
        for name in kept.values():
            if not (isinstance(name, str) and name.strip()):
                raise ValueError(f"A component's name must be some text, or None, not {name!r}.")
        columns = pd.Index([self.modes_[0], *_column_names(kept, rank)])
        if columns.has_duplicates:
            raise ValueError(f"The name {columns[columns.duplicated()][0]!r} is taken. Choose another.")
        self.names_ = kept
        return self

    def component_index(self) -> pd.Index:
        """Return the columns of `transform` and `factor`: numbers, or text once a component has a name."""
        rank = len(self.cp_.weights)
        return pd.Index(_column_names(self.names_, rank) if self.names_ else range(rank), name="component")

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return each component's name, or else component_0, component_1 and so on."""
        rank = len(self.cp_.weights)
        return np.array(_column_names(self.names_, rank), dtype=object)

    def save(self, url: Url, *, overwrite: bool = False, samples: bool = True) -> None:
        """Save the fitted model as Zarr, for `swiftdask.load_model`.

        Parameters
        ----------
        url
            A local path or an object-store URL.
        overwrite
            Whether to replace a model that is there. It stays whole until the new one is.
        samples
            Whether to keep the first mode: its labels, its factor, its cost, the exposure, and a given
            `init`. A model without them is smaller and names no sample, and it still transforms new ones.
        """
        check_is_fitted(self)
        model = self if samples else self.without_samples()
        write_model(url, model, model._fitted(), overwrite=overwrite)

    def without_samples(self) -> Self:
        """Return a copy whose first mode is empty, and which holds nothing of any one sample."""
        check_is_fitted(self)
        bare = self._without_rows()
        weights, factors = self.calibrated(samples=False)
        bare.counts_, bare.calibrated_ = self.summary().sizes, (weights, factors)
        bare.overall_ = self.overall_shares()
        # A cost keeps the rest of its table, to price unseen labels, and that may list the samples too.
        samples = sharded(self.labels_, self.modes_[0])
        for labels in filter(is_labelled, samples.parts() if any(bare.costs_) else ()):
            bare.costs_ = [cost and cost.without(labels) for cost in bare.costs_]
        if hasattr(self, "costs"):
            bare.costs = _costs_without_tables(self.costs, bare.costs_, self.modes_)
        return bare

    def _without_rows(self) -> Self:
        """Return a copy without anything by sample. It transforms new ones, but cannot be calibrated."""
        bare, (first, *others) = copy.copy(self), self.modes_
        bare.factors_ = [np.empty((0, len(self.weights_))), *self.factors_[1:]]
        bare.totals_, bare.costs_ = [np.empty(0), *self.totals_[1:]], [None, *self.costs_[1:]]
        bare.labels_ = {first: pd.Index([], name=first)} | {mode: self.labels_[mode] for mode in others}
        bare.exposure_ = bare._calibration = None
        if not isinstance(self.init, str):
            bare.init = "auto"
        return bare

    def _fitted(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fitted_names}

    def _calibrated(self) -> CPModel:
        """Calibrate the model with its samples, unless that has been done for these very arrays."""
        model = CPModel(self.weights_, list(self.factors_))
        if self._calibration is None or not _is_same(self._calibration[0], model):
            counts = None if len(model.factors[0]) else self.counts_
            self._calibration = model, calibrated(model, self.totals_, counts, self.exposure_)
        return self._calibration[1]

    def _component_number(self, key: Any) -> int:
        names = list(self.get_feature_names_out())
        if isinstance(key, Integral) and 0 <= int(key) < len(names):
            return int(key)
        if isinstance(key, str) and key in names:
            return names.index(key)
        raise ValueError(f"There is no component {key!r}. They are numbered from 0 to {len(names) - 1}.")

    def _html_repr(self) -> str:
        """Show a fitted model's components in a notebook, and otherwise scikit-learn's diagram."""
        if not self.__sklearn_is_fitted__():
            return str(super()._html_repr())
        caption = f"{type(self).__name__} of rank {len(self.weights_)}, after {self.n_iter_:,} iterations"
        return self.summary().html(caption)


def _is_same(first: CPModel, second: CPModel) -> bool:
    pairs = zip([first.weights, *first.factors], [second.weights, *second.factors], strict=True)
    return all(ours is theirs for ours, theirs in pairs)


def _column_names(names: Mapping[int, str], rank: int) -> list[str]:
    return [names.get(number, f"component_{number}") for number in range(rank)]


def _costs_without_tables(costs: Any, fitted: list[Cost | None], modes: tuple[str, ...]) -> Any:
    """Put the fitted costs in place of the user's tables, any of which may list the samples too."""
    if isinstance(costs, str):
        return costs
    pairs = zip(entries_by_mode(costs, modes), fitted, strict=True)
    entries = [cost if _holds_table(entry) else entry for entry, cost in pairs]
    return dict(zip(modes, entries, strict=True)) if isinstance(costs, Mapping) else entries


def _holds_table(entry: Any) -> bool:
    if dataclasses.is_dataclass(entry):
        return any(_holds_table(getattr(entry, field.name)) for field in dataclasses.fields(entry))
    return not (entry is None or isinstance(entry, str | Real))
