"""Models of formats 1 and 2, whose ``"auto"`` settings followed rules that are gone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from swiftdask.costs.base import Cost, Form
from swiftdask.costs.catalogue import as_recipe
from swiftdask.costs.learned import BeyondChance
from swiftdask.costs.recipe import Mode, Recipe
from swiftdask.costs.resolve import entries_by_mode


@dataclass(frozen=True, eq=False)
class Chosen(Recipe):
    """The cost that a name came to for some labels. For any others, the name has its present meaning."""

    name: str
    cost: Cost = field(repr=False)
    labels: pd.Index = field(repr=False)

    @property
    def is_outside(self) -> bool:
        return self._present.is_outside

    def build(self, mode: Mode) -> Cost:
        return self.cost if mode.labels.equals(self.labels) else self._present.build(mode)

    def form(self, size: int) -> Form:
        return self.cost.form if size == self.cost.size else self._present.form(size)

    @property
    def _present(self) -> Recipe:
        return BeyondChance() if self.name == "auto" else as_recipe(self.name)


def chosen_parameters(parameters: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters with what each ``"auto"`` came to, so that they state the model's own loss."""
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


def implied_attributes(parameters: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that these formats may lack, as they were for every model then."""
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
