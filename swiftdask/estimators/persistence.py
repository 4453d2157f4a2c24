"""Estimators as data, never as pickles: saved models, and the parameters of a fit that is yet to run."""

import logging
from collections.abc import Iterator

from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.baselines import CPALS, CPAPR, CPNMU, GCP, SimilarityCP, SupervisedCP
from swiftdask.estimators.released.models import upgraded
from swiftdask.estimators.storing import CLASSES, class_name, from_record, stored_parameters
from swiftdask.estimators.swift import SWIFT
from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Url
from swiftdask.io.stores.archive import open_archive
from swiftdask.io.stores.encoding import Json, decode, encode

logger = logging.getLogger(__name__)

# The estimators that stored data may name, beside users' own subclasses.
_ESTIMATORS = (SWIFT, CPALS, CPAPR, CPNMU, GCP, SimilarityCP, SupervisedCP)


def load_model(url: Url) -> CPEstimator:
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
    parameters, record = (
        {name: archive.decode(encoded, classes=CLASSES) for name, encoded in archive.contents[part].items()}
        for part in ("parameters", "fitted")
    )
    parameters, record = upgraded(parameters, record, archive.version)
    known = model.get_params(deep=False)
    for name, value in parameters.items():
        if name in known:
            setattr(model, name, value)
        else:
            logger.warning("%s has the parameter %r, which this swiftdask lacks.", archive.root, name)
    model.fitted_, model.names_ = from_record(record, model.fitted_names), record["names_"]
    return model


def estimator_to_json(estimator: CPEstimator) -> Json:
    """Return an estimator's class and parameters as self-contained JSON. What it has fitted is left out."""
    parameters = {
        name: encode(value, name, classes=CLASSES) for name, value in stored_parameters(estimator).items()
    }
    return {"estimator": class_name(type(estimator)), "parameters": parameters}


def estimator_from_json(record: Json) -> CPEstimator:
    """Return the unfitted estimator that `estimator_to_json` described."""
    estimator = _estimator_class(record["estimator"])()
    parameters = {name: decode(value, classes=CLASSES) for name, value in record["parameters"].items()}
    return estimator.set_params(**parameters)


def _estimator_class(name: str) -> type[CPEstimator]:
    """Find a class by its stored name. Stored data never make us import a module."""
    is_ours = "." not in name
    candidates = _ESTIMATORS if is_ours else _descendants(CPEstimator.__subclasses__())
    matches = [found for found in candidates if class_name(found) == name]
    if not matches:
        remedy = "Upgrade swiftdask" if is_ours else "Import its class first"
        raise StoreError(f"The stored estimator is a {name}, which is not known here. {remedy}.")
    return matches[-1]


def _descendants(classes: list[type[CPEstimator]]) -> Iterator[type[CPEstimator]]:
    for subclass in classes:
        yield subclass
        yield from _descendants(subclass.__subclasses__())
