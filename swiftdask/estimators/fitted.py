"""The attributes of a fitted estimator, and how it is read and saved."""

import copy
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from swiftdask.costs.resolve import entries_by_name
from swiftdask.cp.model import CPModel
from swiftdask.cp.reconstruction import reconstruct
from swiftdask.cp.summary import LevelChoice, Summary
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.estimators.privacy import public_cost, public_parameters
from swiftdask.estimators.storing import is_kept_at, write_model
from swiftdask.estimators.summarizing import as_read, summary_of
from swiftdask.io.locations import Url
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.parts import mode_range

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
        (rank,) weights of the components. `fit` puts first the component that holds most of the data,
        which need not have the largest weight, and `update` keeps the order.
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

        This is the model that predicts the data. Its weights say how much of them each component holds, which
        `weights_` need not. With an exposure, they say how much it would hold if every cell had been
        observed. Under a cost from outside, a label's loadings are the data credited to each component.

        Parameters
        ----------
        samples
            Whether the first factor is to have its rows.
        """
        weights, factors = self.fitted_.calibrated if samples else self.fitted_.calibration.model
        return copy.deepcopy(CPModel(weights, list(factors)))

    def as_read(self, *, samples: bool = True) -> CPModel:
        """Return (weights, factors) as `components`, the report and exports give them.

        That is `calibrated`, but a mode along a line or a cycle keeps the shape that the fit recovered, which
        is sharper than the data's. A model with negative loadings is in the data's units as it is. `cp_` is
        the raw model. The arrays are the estimator's own, so copy one before you change it.

        Parameters
        ----------
        samples
            Whether the first factor is to have its rows.
        """
        fitted = self.fitted_
        if fitted.is_signed:
            return fitted.cp if samples else fitted.for_projection().cp
        return as_read(fitted, samples=samples)

    def overall_shares(self) -> list[Floats]:
        """Return each label's share of the data, adjusted for exposure, in each mode after the first."""
        return self.fitted_.calibration.overall

    def summary(self, *, samples: bool = False, level: LevelChoice | None = None) -> Summary:
        """Return the components' sizes, loadings, lifts and titles, in the data's units.

        Parameters
        ----------
        samples
            Whether to describe the first mode too.
        level
            A level of a hierarchy, by whose nodes the labels are added up: its title, or its number from 1
            for the broadest. It holds for every mode that has it. A dict gives one for each that it names.
        """
        summary = summary_of(self.fitted_, self.names_, samples=samples)
        return summary if level is None else summary.at_level(level)

    def components(
        self, top: int = 10, by: str = "auto", *, level: LevelChoice | None = None
    ) -> pd.DataFrame:
        """Return each component's `top` labels in every mode or part, with their loadings and lifts.

        A component has no rows for a part of which it holds next to nothing.

        Parameters
        ----------
        top
            The number of labels.
        by
            ``"loading"`` ranks labels by their share of the component. ``"auto"`` does too, but a label that
            nearly every sample holds counts only by its excess over its median in the other components.
            ``"lift"`` ranks those with enough data by their share over their share of all the data.
        level
            As for `summary`. If its nodes have display names, a column ``description`` holds them.
        """
        return self.summary(samples=True, level=level).table(top, by)

    def factor(self, mode: str | int, *, raw: bool = True) -> pd.DataFrame:
        """Return one mode's factor, with a row for each label and a column for each component.

        Parameters
        ----------
        mode
            A mode, or a part of a stacked one. A part's columns sum to its share of each component.
        raw
            Whether to give the rows of `factors_`, rather than those of the model `as_read`.
        """
        fitted = self.fitted_
        axis, rows = mode_range(mode, fitted.modes, fitted.shape, fitted.parts)
        labels = fitted.labels_of(mode if isinstance(mode, str) else fitted.modes[axis])
        factors = fitted.factors if raw else self.as_read(samples=axis == 0).factors
        return pd.DataFrame(factors[axis][rows.start : rows.stop], labels, self.component_index())

    def pools(self, mode: str | int) -> pd.Series:
        """Return the pool of each label of a mode or a part. Labels of one pool shared a row in the fit.

        Where there are no pools, every label has a number to itself.
        """
        fitted = self.fitted_
        axis, _ = mode_range(mode, fitted.modes, fitted.shape, fitted.parts)
        return fitted.pools_of(mode if isinstance(mode, str) else fitted.modes[axis])

    def reconstruct(self, at: Any) -> Floats | pd.Series:
        """Return what the model expects at some cells, in the data's own units, had they been observed.

        Parameters
        ----------
        at
            A (cells, modes) array of positions, such as ``X.coords``. Or a DataFrame or a dict with a column
            of labels for each mode, which gives a Series. The modes that it leaves out are summed over.
            A part's name may stand for its mode.
        """
        # A signed model is one of least squares, which is in the data's units as it is.
        fitted = self.fitted_
        model = fitted.cp if fitted.is_signed else fitted.calibrated
        return reconstruct(model, fitted.labels, fitted.parts, at)

    def rename(self, names: Mapping[int | str, str | None] | Sequence[str | None]) -> Self:
        """Name components. The names are saved with the model, and head its tables, plots and reports.

        Once any component has a name, the columns of `transform` and `factor` are all text: the names, and
        ``component_1`` and so on for the rest. Tables with rows for components, such as `components` and the
        overview, keep the numbers. ``component_index()[number]`` is a component's column either way.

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
            Whether to keep the first mode (its labels, factor and cost), the exposure, a given `init`, the
            costs' tables and attributes of your own in `attrs_`.
            A model without them names no sample, and it still transforms new ones.
        """
        model = self if samples else self.without_samples()
        if overwrite and not samples and is_kept_at(self.fitted_, url):
            self.fitted_ = self.fitted_.gathered()  # The store is about to lose this estimator's rows.
        write_model(url, model, overwrite=overwrite)

    def without_samples(self) -> Self:
        """Return a copy whose first mode is empty, and which holds nothing of any one sample."""
        bare = self.fitted_.without_samples()
        parameters = public_parameters(self, {*bare.modes, *bare.parts})
        if hasattr(self, "costs") and parameters["costs"] is not self.costs:
            parameters["costs"] = {
                name: public_cost(entry, bare.named_modes[name].cost, bare.named_modes[name].size)
                for name, entry in self.cost_entries().items()
            }
        return self._holding(bare, **parameters)

    def cost_entries(self) -> dict[str, Any]:
        """Return what the parameter ``costs``, if there is one, gives to each mode or part."""
        if not hasattr(self, "costs"):
            return {}
        return entries_by_name(self.costs, self.modes_, self.fitted_.parts)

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
