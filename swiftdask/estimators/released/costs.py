"""The rules by which earlier releases made their costs."""

from dataclasses import dataclass, field

import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.catalogue import as_recipe
from swiftdask.costs.learned import BeyondChance
from swiftdask.costs.recipe import Recipe, TensorMode
from swiftdask.costs.structure import Form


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


RELEASED: dict[str, type] = {"Chosen": Chosen}
"""The classes that only released files bring, by their stored names."""
