"""The attributes of a fitted estimator, and how it is read and saved."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from swiftdask.costs.base import Cost
from swiftdask.costs.resolve import entries_by_mode
from swiftdask.cp.calibration import is_signed
from swiftdask.cp.model import CPModel
from swiftdask.cp.reconstruction import reconstruct
from swiftdask.cp.summary import Summary, summarize
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.estimators.storing import write_model
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import mode_number

Value = TypeVar("Value")


class _Fitted(Generic[Value]):
    """A read-only attribute that an estimator takes from its `FittedModel`."""

    def __init__(self, read: Callable[[FittedModel], Value]) -> None:
        self._read = read

    def __get__(self, estimator: Any, owner: type | None = None) -> Value:
        return self if estimator is None else self._read(estimator.fitted_)  # type: ignore[return-value]

    def __set__(self, estimator: Any, value: NoReturn) -> None:
        raise AttributeError("Fitted attributes are read-only. Give other factors as init, with max_iter=0.")


class FittedCP(BaseEstimator):  # type: ignore[misc]
    """An estimator that holds a weighted sum of outer products, with what it remembers of its data.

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
    totals_
        For each mode, the data's sum at each label.
    fitted_
        The frozen `FittedModel` from which all of these but `names_` are read. Its `samples` are None if the
        model is without them.
    """

    # The further attributes that a subclass has fitted, and that are saved with it.
    fitted_names: ClassVar[tuple[str, ...]] = ()

    init: Any
    names_: dict[int, str]
    _fitted: FittedModel

    cp_ = _Fitted(lambda fitted: fitted.cp)
    weights_ = _Fitted(lambda fitted: fitted.weights)
    factors_ = _Fitted(lambda fitted: fitted.factors)
    objective_ = _Fitted(lambda fitted: fitted.convergence.objective)
    n_iter_ = _Fitted(lambda fitted: fitted.convergence.n_iter)
    converged_ = _Fitted(lambda fitted: fitted.convergence.converged)
    history_ = _Fitted(lambda fitted: fitted.convergence.history)
    costs_ = _Fitted(lambda fitted: fitted.costs)
    cap_ = _Fitted(lambda fitted: fitted.cap)
    removed_mass_ = _Fitted(lambda fitted: fitted.removed_mass)
    smoothing_ = _Fitted(lambda fitted: fitted.smoothing)
    encoder_ = _Fitted(lambda fitted: fitted.encoder)
    modes_ = _Fitted(lambda fitted: fitted.modes)
    labels_ = _Fitted(lambda fitted: fitted.labels)
    shape_ = _Fitted(lambda fitted: fitted.shape)
    nnz_ = _Fitted(lambda fitted: fitted.nnz)
    attrs_ = _Fitted(lambda fitted: fitted.attrs)
    exposure_ = _Fitted(lambda fitted: fitted.exposure)
    totals_ = _Fitted(lambda fitted: fitted.totals)
    # Scikit-learn counts the second mode's labels as the features.
    n_features_in_ = _Fitted(lambda fitted: fitted.shape[1])

    @property
    def fitted_(self) -> FittedModel:
        """All that the fit found, as one frozen value."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._fitted

    @fitted_.setter
    def fitted_(self, fitted: FittedModel) -> None:
        # One step, so that an interruption leaves either the old model or the new one.
        self.__dict__.update(fitted.attributes, _fitted=fitted)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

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
        return copy.deepcopy(self.fitted_.calibrated if samples else self.fitted_.calibration.model)

    def overall_shares(self) -> list[Floats]:
        """Return each label's share of the data, by mode after the first, had all been observed alike."""
        return self.fitted_.calibration.overall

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
            self.labels_ if samples else self.fitted_.for_projection().labels,
            self.nnz_,
            sizes=self.fitted_.calibration.sizes,
            names=self.names_,
            ordered=[mode for mode, cost in pairs if cost is not None and cost.knowledge.is_ordered],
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
        rank = self.fitted_.rank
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
        rank = self.fitted_.rank
        return pd.Index(_column_names(self.names_, rank) if self.names_ else range(rank), name="component")

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return each component's name, or else component_0, component_1 and so on."""
        rank = self.fitted_.rank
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
        model = self if samples else self.without_samples()
        write_model(url, model, overwrite=overwrite)

    def without_samples(self) -> Self:
        """Return a copy whose first mode is empty, and which holds nothing of any one sample."""
        bare = self.fitted_.without_samples()
        costs = {}
        if hasattr(self, "costs"):
            costs["costs"] = _costs_without_tables(self.costs, bare.costs, self.modes_)
        return self._holding(bare, **costs)

    def _holding(self, fitted: FittedModel, **changes: Any) -> Self:
        """Return a new estimator like this one, that holds `fitted` and has some parameters changed."""
        parameters = self.get_params(deep=False) | changes
        if fitted.samples is None and not isinstance(self.init, str):
            parameters["init"] = "auto"  # A given start has a row for each sample.
        other = type(self)(**parameters)
        # These are a subclass's attributes, the components' names, and the choice of `set_output`.
        kept = {*self.fitted_names, "names_", "_sklearn_output_config"}
        other.__dict__.update({name: value for name, value in vars(self).items() if name in kept})
        other.fitted_ = fitted
        return other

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
