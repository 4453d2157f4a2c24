"""How an estimator is stored: its class, its parameters, and its fitted model by the names of the format."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from swiftdask.costs.catalogue import STORED
from swiftdask.cp.model import CPModel
from swiftdask.estimators.fitted_model import Calibration, Convergence, FittedMode, FittedModel, FittedSamples
from swiftdask.estimators.released.models import Chosen
from swiftdask.io.locations import Url
from swiftdask.io.stores.archive import Draft, StoredShard, begin_archive, open_archive
from swiftdask.native.arrays import Array
from swiftdask.runners.partitioned import Partitioned, save_rows
from swiftdask.tensor.shards import Sharded, stored

CLASSES = STORED | {"Chosen": Chosen}
"""The only classes that an estimator's parameters and attributes may name, beside plain values."""


def write_model(url: Url, estimator: Any, *, overwrite: bool) -> FittedModel:
    """Write a fitted estimator, and return its model as the store has it.

    Rows that were `Partitioned`, and labels that were in another store's shards, are now in this one's.
    """
    fitted: FittedModel = estimator.fitted_
    with begin_archive(url, "model", overwrite=overwrite) as draft:
        if fitted.samples is not None and fitted.is_partitioned:
            factor = write_rows(draft, "factors", fitted.samples.factor)
            totals = write_rows(draft, "totals", fitted.samples.totals)
            fitted = replace(fitted, samples=replace(fitted.samples, factor=factor, totals=totals))
        own = {name: getattr(estimator, name) for name in ("names_", *estimator.fitted_names)}
        parts = {"parameters": stored_parameters(estimator), "fitted": to_record(fitted) | own}
        contents = {
            part: {
                name: draft.encode(value, name.rstrip("_"), classes=CLASSES) for name, value in values.items()
            }
            for part, values in parts.items()
        }
        draft.commit({"estimator": class_name(type(estimator)), **contents})
    if fitted.samples is None or not isinstance(stored(fitted.labels, fitted.modes[0]), Sharded):
        return fitted
    labels = open_archive(url, "model").decode(contents["fitted"]["labels_"])
    return replace(fitted, samples=replace(fitted.samples, labels=stored(labels, fitted.modes[0])))


def to_record(fitted: FittedModel) -> dict[str, Any]:
    """Return a model by the names that the format gives to its parts. Those names never change."""
    convergence, calibration = fitted.convergence, fitted.kept_calibration
    return {
        "modes_": fitted.modes,
        "shape_": fitted.shape,
        "nnz_": fitted.nnz,
        "attrs_": fitted.attrs,
        "weights_": fitted.weights,
        "labels_": fitted.labels,
        "factors_": fitted.factors,
        "totals_": fitted.totals,
        "costs_": fitted.costs,
        "exposure_": fitted.exposure,
        "has_exposure_": fitted.has_exposure,
        "objective_": convergence.objective,
        "n_iter_": convergence.n_iter,
        "converged_": convergence.converged,
        "history_": convergence.history,
        "cap_": fitted.cap,
        "removed_mass_": fitted.removed_mass,
        "smoothing_": fitted.smoothing,
        "encoder_": fitted.encoder,
        "calibrated_": calibration and tuple(calibration.model),
        "counts_": calibration and calibration.sizes,
        "overall_": calibration and calibration.overall,
    }


def from_record(record: Mapping[str, Any], own_names: Iterable[str]) -> FittedModel:
    """Return the model that `to_record` described, with the estimator's own attributes of these names."""
    first, *others = (
        {
            "labels": stored(record["labels_"], name),
            "factor": stored(record["factors_"], number),
            "totals": stored(record["totals_"], number),
            "cost": record["costs_"][number],
        }
        for number, name in enumerate(record["modes_"])
    )
    calibration = None
    if record["calibrated_"] is not None:
        calibration = Calibration(CPModel(*record["calibrated_"]), record["counts_"], record["overall_"])
    return FittedModel(
        modes=record["modes_"],
        shape=record["shape_"],
        nnz=record["nnz_"],
        attrs=record["attrs_"],
        weights=record["weights_"],
        samples=FittedSamples(**first, exposure=record["exposure_"]) if len(first["factor"]) else None,
        others=tuple(FittedMode(**mode) for mode in others),
        has_exposure=record["has_exposure_"],
        convergence=Convergence(
            record["objective_"], record["n_iter_"], record["converged_"], record["history_"]
        ),
        cap=record["cap_"],
        removed_mass=record["removed_mass_"],
        smoothing=record["smoothing_"],
        encoder=record["encoder_"],
        attributes={name: record[name] for name in own_names},
        kept_calibration=calibration,
    )


def write_rows(draft: Draft, name: str, rows: Partitioned) -> Sharded:
    """Write each partition as a shard: from its worker, or through this process if workers cannot."""
    return Sharded(save_rows(partial(_write_shard, draft, name), rows))


def stored_parameters(estimator: Any) -> dict[str, Any]:
    """Return an estimator's parameters as plain values, which give the same fit."""
    parameters: dict[str, Any] = estimator.get_params(deep=False)
    if not isinstance(estimator.init, str | list | tuple | np.ndarray):
        parameters["init"] = tuple(estimator.init)
    if "random_state" in parameters:
        parameters["random_state"] = draw_seed(copy.deepcopy(parameters["random_state"]))
    return parameters


def draw_seed(random_state: Any) -> int | None:
    """Return a seed as it is, or the next that a generator gives."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return None if random_state is None else int(random_state)


def class_name(estimator_class: type) -> str:
    """Return the name under which a class is stored. Ours have their public names, wherever they move."""
    if estimator_class.__module__.startswith("swiftdask."):
        return estimator_class.__name__
    return f"{estimator_class.__module__}.{estimator_class.__qualname__}"


def _write_shard(draft: Draft, name: str, span: slice, rows: Array) -> StoredShard:
    return draft.write_shard(f"{name}-from-{span.start}", rows)
