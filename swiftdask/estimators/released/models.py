"""Saved models of earlier formats, as the present format would hold them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.catalogue import as_recipe
from swiftdask.costs.learned import BeyondChance
from swiftdask.costs.recipe import Recipe, TensorMode
from swiftdask.costs.resolve import entries_by_mode
from swiftdask.costs.structure import Form
from swiftdask.cp.calibration import calibrated, overall_shares
from swiftdask.cp.model import CPModel


@dataclass(frozen=True, eq=False)
class Chosen(Recipe):
    """The cost that a name came to for some labels. For any others, the name has its present meaning."""

    name: str
    cost: Cost = field(repr=False)
    labels: pd.Index = field(repr=False)

    @property
    def is_outside(self) -> bool:
        return self._present.is_outside

    def build(self, mode: TensorMode) -> Cost:
        return self.cost if mode.labels.equals(self.labels) else self._present.build(mode)

    def form(self, size: int) -> Form:
        return self.cost.structure.form if size == self.cost.size else self._present.form(size)

    @property
    def _present(self) -> Recipe:
        return BeyondChance() if self.name == "auto" else as_recipe(self.name)


def upgraded(
    parameters: dict[str, Any], record: dict[str, Any], version: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the fitted record of a model that was saved at a format `version`."""
    if version < 3:
        parameters, record = _chosen_parameters(parameters, record), _implied(parameters, record) | record
        if not len(record["factors_"][0]):
            record |= _calibration_from_counts(record)
    return parameters, record


def _chosen_parameters(parameters: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters with what each ``"auto"`` came to, as formats 1 and 2 had other rules for it."""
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


def _calibration_from_counts(record: Mapping[str, Any]) -> dict[str, Any]:
    """Calibrate a model of format 1 or 2 without its samples, which kept only each component's size."""
    counts, (no_rows, *factors), totals = record["counts_"], record["factors_"], record["totals_"]
    # One stand-in sample for each component holds it to its size.
    model = CPModel(record["weights_"], [np.eye(len(counts)), *factors])
    weights, (_, *factors) = calibrated(model, [counts, *totals[1:]])
    return {"calibrated_": (weights, [no_rows, *factors]), "overall_": overall_shares(totals, None)}
