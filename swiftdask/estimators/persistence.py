"""Estimators as data, never as pickles: saved models, and the parameters of a fit that is yet to run."""

import copy
import logging
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import swiftdask
from swiftdask.costs.resolve import entries_by_mode
from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Url
from swiftdask.io.stores.archive import begin_archive, open_archive
from swiftdask.io.stores.encoding import Json, decode, encode

if TYPE_CHECKING:
    from swiftdask.estimators.base import CPEstimator

logger = logging.getLogger(__name__)


def save_model(model: "CPEstimator", url: Url, *, overwrite: bool, samples: bool) -> None:
    """Write a fitted estimator's parameters, and its attributes whose names end in an underscore."""
    if not samples:
        model = _without_samples(model)
    parts = {"parameters": parameters_of(model), "fitted": fitted_attributes(model)}
    with begin_archive(url, "model", overwrite=overwrite) as draft:
        contents = {
            part: {name: draft.encode(value, name.rstrip("_")) for name, value in values.items()}
            for part, values in parts.items()
        }
        draft.commit({"estimator": class_name(type(model)), **contents})


def load_model(url: Url) -> "CPEstimator":
    """Load a model that was written by its ``save`` method.

    Loading runs no stored code, and checks every array against its digest. A parameter that did not exist
    when the model was saved takes its default.

    Parameters
    ----------
    url
        A local path or an object-store URL.
    """
    archive = open_archive(url, "model")
    model = _estimator_class(archive.contents["estimator"])()
    known = model.get_params(deep=False)
    for name, encoded in archive.contents["parameters"].items():
        if name in known:
            setattr(model, name, archive.decode(encoded))
        else:
            logger.warning("%s has the parameter %r, which this swiftdask lacks.", archive.root, name)
    for name, encoded in archive.contents["fitted"].items():
        setattr(model, name, archive.decode(encoded))
    return model


def estimator_to_json(estimator: "CPEstimator") -> Json:
    """Return an estimator's class and parameters as self-contained JSON. What it has fitted is left out."""
    parameters = {name: encode(value, name) for name, value in parameters_of(estimator).items()}
    return {"estimator": class_name(type(estimator)), "parameters": parameters}


def estimator_from_json(record: Json) -> "CPEstimator":
    """Return the unfitted estimator that `estimator_to_json` described."""
    estimator = _estimator_class(record["estimator"])()
    estimator.set_params(**{name: decode(value) for name, value in record["parameters"].items()})
    return estimator


def parameters_of(estimator: "CPEstimator") -> dict[str, Any]:
    """Return an estimator's parameters, with a start from another library as a plain pair or list."""
    parameters: dict[str, Any] = estimator.get_params(deep=False)
    if not isinstance(estimator.init, str | list | tuple | np.ndarray):
        parameters["init"] = tuple(estimator.init)
    return parameters


def fitted_attributes(estimator: "CPEstimator") -> dict[str, Any]:
    """Return what fitting has set, by name."""
    return {name: value for name, value in vars(estimator).items() if name[-1] == "_" and name[0] != "_"}


def class_name(estimator_class: type) -> str:
    """Return the name under which a class is stored. Ours have their public names, wherever they move."""
    if estimator_class.__module__.startswith("swiftdask."):
        return estimator_class.__name__
    return f"{estimator_class.__module__}.{estimator_class.__qualname__}"


def _estimator_class(name: str) -> "type[CPEstimator]":
    """Find a class by its stored name. Stored data can make us import no module but our own."""
    from swiftdask.estimators.base import CPEstimator

    getattr(swiftdask, name, None)  # A public name is imported on first use.
    subclasses = _descendants(CPEstimator.__subclasses__())
    matches = [found for found in subclasses if class_name(found) == name]
    if not matches:
        remedy = "Import its class first" if "." in name else "Upgrade swiftdask"
        raise StoreError(f"The stored estimator is a {name}, which is not known here. {remedy}.")
    return matches[-1]


def _descendants(classes: "list[type[CPEstimator]]") -> "Iterator[type[CPEstimator]]":
    for subclass in classes:
        yield subclass
        yield from _descendants(subclass.__subclasses__())


def _without_samples(model: "CPEstimator") -> "CPEstimator":
    """Return a shallow copy whose first mode is empty, and which holds nothing of any one sample."""
    bare, first = copy.copy(model), model.modes_[0]
    bare.factors_ = [model.factors_[0][:0], *model.factors_[1:]]
    bare.totals_, bare.counts_ = [model.totals_[0][:0], *model.totals_[1:]], model.calibrated().weights
    # A slice of categorical labels would keep all the categories.
    bare.labels_ = {**model.labels_, first: pd.Index([], name=first)}
    if not isinstance(model.init, str):
        bare.init = "auto"
    if hasattr(model, "costs_"):
        bare.costs_ = [None, *model.costs_[1:]]
    if hasattr(model, "costs"):
        fitted = getattr(bare, "costs_", ["auto"] * len(model.modes_))
        bare.costs = _costs_without_tables(model.costs, fitted, model.modes_)
    return bare


def _costs_without_tables(costs: Any, fitted: list[Any], modes: tuple[str, ...]) -> Any:
    """Put the fitted costs in place of the user's tables, any of which may list the samples too."""
    if isinstance(costs, str):
        return costs
    pairs = zip(entries_by_mode(costs, modes), fitted, strict=True)
    entries = [entry if entry is None or isinstance(entry, str) else cost for entry, cost in pairs]
    return dict(zip(modes, entries, strict=True)) if isinstance(costs, Mapping) else entries
