"""How an estimator is stored: its class, its parameters, and its fitted model by the names of the format."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from swiftdask.costs.catalogue import STORED
from swiftdask.cp.calibration import Calibration
from swiftdask.cp.model import CPModel
from swiftdask.estimators.fitted_model import Convergence, FittedMode, FittedModel, FittedSamples
from swiftdask.estimators.privacy import Withheld
from swiftdask.estimators.released.costs import RELEASED
from swiftdask.estimators.released.models import ReleasedModel
from swiftdask.io.locations import Url, locate
from swiftdask.io.stores.archive import Draft, StoredShard, begin_archive, open_archive
from swiftdask.native.arrays import Array
from swiftdask.runners.partitioned import Partitioned, save_rows
from swiftdask.runners.progress import showing_progress
from swiftdask.tensor.shards import Sharded, stored

CLASSES = STORED | RELEASED | {"Withheld": Withheld}
"""The only classes that an estimator's parameters and attributes may name, beside plain values."""


@showing_progress("Saving the model")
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


def is_kept_at(fitted: FittedModel, url: Url) -> bool:
    """Say whether a model has samples that are yet to be read from the store at `url`."""
    held = stored(fitted.labels, fitted.modes[0]), stored(fitted.factors, 0), stored(fitted.totals, 0)
    shards = [shard for item in held if isinstance(item, Sharded) for shard in item.shards]
    return any(isinstance(shard, StoredShard) and shard.root == locate(url) for shard in shards)


def to_record(fitted: FittedModel) -> dict[str, Any]:
    """Return a model by the names that the format gives to its parts. Those names never change."""
    convergence, calibration = fitted.convergence, fitted.calibration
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
        "calibrated_": tuple(calibration.model),
        "counts_": calibration.sizes,
        "overall_": calibration.overall,
        "sample_weights_": calibration.sample_weights,
        "concentrations_": calibration.concentrations,
        "pools_": [None, *(mode.pools for mode in fitted.others)],
        "update_start_": fitted.update_start,
        "rate_prior_": fitted.rate_prior,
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
    calibration = Calibration(
        CPModel(*record["calibrated_"]),
        *(record[name] for name in ("counts_", "overall_", "sample_weights_", "concentrations_")),
    )
    return (FittedModel if record["rate_prior_"] else ReleasedModel)(
        modes=record["modes_"],
        shape=record["shape_"],
        nnz=record["nnz_"],
        attrs=record["attrs_"],
        weights=record["weights_"],
        samples=FittedSamples(**first, exposure=record["exposure_"]) if len(first["factor"]) else None,
        others=tuple(
            FittedMode(**mode, pools=pools) for mode, pools in zip(others, record["pools_"][1:], strict=True)
        ),
        calibration=calibration,
        has_exposure=record["has_exposure_"],
        convergence=Convergence(
            record["objective_"], record["n_iter_"], record["converged_"], record["history_"]
        ),
        cap=record["cap_"],
        removed_mass=record["removed_mass_"],
        smoothing=record["smoothing_"],
        encoder=record["encoder_"],
        attributes={name: record[name] for name in own_names},
        rate_prior=record["rate_prior_"],
        update_start=record["update_start_"],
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
