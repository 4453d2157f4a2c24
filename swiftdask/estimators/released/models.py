"""Saved models of earlier formats, as the present format would hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from swiftdask.costs.resolve import entries_by_mode, entries_by_name
from swiftdask.cp.calibration import Calibration, fit_totals, nonnegative_part
from swiftdask.cp.model import CPModel
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.estimators.privacy import Withheld
from swiftdask.estimators.released.costs import Chosen, as_released
from swiftdask.estimators.released.rates import bounded, shrunk
from swiftdask.estimators.released.smoothing import regressed_rows
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure


class ReleasedModel(FittedModel):
    """A model whose fit began at format 3 or before, and so had no prior on rates, even if saved again."""

    @classmethod
    def of(cls, fitted: FittedModel) -> Self:
        """Return the model of a fit that went on from a checkpoint of such a format."""
        parts = {field.name: getattr(fitted, field.name) for field in fields(fitted)}
        model = shrunk(nonnegative_part(fitted.cp), fitted.exposure)
        calibration = Calibration.of(model, fitted.totals, fitted.exposure)
        return replace(cls(**parts), calibration=calibration, rate_prior=0.0)

    @cached_property
    def calibrated(self) -> CPModel:
        if self.samples is None:
            return self.calibration.model
        return fit_totals(shrunk(nonnegative_part(self.cp), self.exposure), self.totals, self.exposure)[0]

    @property
    def projected_components(self) -> Array:
        return np.arange(self.rank)

    def prior_rows(self, tensor: Tensor, runner: Runner) -> Floats:
        if self.encoder is None:
            return regressed_rows(self.cp, tensor, runner)
        return super().prior_rows(tensor, runner)

    def even_share(self, mode: int, data: Tensor) -> float:
        return 1 / max(data.shape[mode], 1)

    def reported_rows(self, rows: Floats, model: CPModel, mode: int, exposure: Exposure | None) -> Floats:
        return bounded(rows, model.factors, mode, exposure)


def upgraded(
    parameters: dict[str, Any], record: dict[str, Any], version: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the fitted record of a model that was saved at a format `version`."""
    if version < 3:
        parameters, record = _chosen_parameters(parameters, record), _implied(parameters, record) | record
    if version < 4:
        record = record | _calibration(record)
        record |= {"rate_prior_": 0.0, "pools_": [None] * len(record["modes_"]), "update_start_": None}
        modes = record["modes_"]
        if "lam" in parameters and not any(record["costs_"]):
            # SWIFT needs a cost, so this model's was the samples', and was left out with them.
            costs = entries_by_name(parameters["costs"], modes) | {modes[0]: Withheld()}
            parameters = parameters | {"costs": costs}
        parameters = with_released_defaults(parameters, modes)
    return parameters, record


def with_released_defaults(parameters: Mapping[str, Any], modes: Sequence[str]) -> dict[str, Any]:
    """Return parameters that mean what they did up to format 3: no pools, and the earlier rules for costs."""
    costs = {"costs": as_released(parameters["costs"], modes)} if "costs" in parameters else {}
    return {**parameters, **costs, **({"resolution": None} if "lam" in parameters else {})}


def _chosen_parameters(parameters: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters with each ``"auto"`` as it was resolved, as formats 1 and 2 had other rules."""
    chosen = {
        name: fitted[f"{name}_"]
        for name in ("cap", "smoothing", "lam")
        if isinstance(parameters.get(name), str) and f"{name}_" in fitted
    }
    if "costs_" in fitted:
        labels, entries = fitted["labels_"], entries_by_mode(parameters["costs"], fitted["modes_"])
        chosen["costs"] = {
            mode: cost and Chosen(entry, cost, labels[mode]) if isinstance(entry, str) else entry
            for mode, entry, cost in zip(labels, entries, fitted["costs_"], strict=True)
        }
    return {**parameters, **chosen}


def _implied(parameters: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that formats 1 and 2 may lack, as they were for every model then."""
    return {
        "names_": {},
        "costs_": [None] * len(fitted["modes_"]),
        "has_exposure_": False,
        "cap_": None,
        "removed_mass_": 0.0 if fitted.get("cap_") is None else float("nan"),
        "smoothing_": 0.0,
        "rho_": parameters.get("rho"),
        "entropy_unit_": 1.0,
        "loss_": parameters.get("loss"),
    } | dict.fromkeys(["encoder_", "exposure_", "counts_", "calibrated_", "overall_"])


def _calibration(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the calibration, which these formats kept only if the samples were left out or in shards."""
    unknown = np.full(len(record["weights_"]), np.nan)
    if record["calibrated_"] is not None:
        return {"sample_weights_": unknown, "concentrations_": unknown}
    (rows, *factors), totals, exposure = record["factors_"], record["totals_"], record["exposure_"]
    if not (has_samples := len(rows) > 0):
        # Formats 1 and 2 kept only each component's size, so each gets one stand-in sample of that size.
        rows, totals = np.eye(len(unknown)), [record["counts_"], *totals[1:]]
    model = shrunk(nonnegative_part(CPModel(record["weights_"], [rows, *factors])), exposure)
    calibration = Calibration.of(model, totals, exposure)
    return {
        "calibrated_": calibration.model,
        "counts_": calibration.sizes,
        "overall_": calibration.overall,
        "sample_weights_": unknown,
        "concentrations_": calibration.concentrations if has_samples else unknown,
    }
