"""The numbers by which a model is read: sizes, loadings, lifts, top labels and titles, in the data's units.

Everything that shows a component takes them from here, so no two displays can disagree.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import pandas as pd

from swiftdask.cp.mode_summary import MOSTLY, ModeSummary
from swiftdask.cp.titles import describe
from swiftdask.native.arrays import Floats
from swiftdask.tensor.base import html_table

LevelChoice: TypeAlias = str | int | Mapping[str, str | int]
"""A level's title, or its number from 1 for the broadest. A dict gives one for each mode that it names."""


@dataclass(frozen=True)
class Summary:
    """A model's components in the data's units.

    Attributes
    ----------
    sizes
        How much of the data each component holds. They add up to the data's sum.
    modes
        Every mode in order, with a stacked mode's parts in its place. That of the samples has no rows if
        the model came without them.
    names
        The names that users gave, by component.
    has_rates
        Whether an exposure makes the loadings rates: shares of what would be seen in all cells.
    concentrations
        The largest share of each component's data that one sample holds, or NaN if that is not known.
    """

    sizes: Floats
    modes: tuple[ModeSummary, ...]
    names: Mapping[int, str]
    has_rates: bool
    concentrations: Floats

    @property
    def shares(self) -> Floats:
        """Each component's share of the data."""
        return self.sizes / self.sizes.sum()

    def mode(self, key: str | int) -> ModeSummary:
        """Return one mode by its name or position, or one part by its name."""
        axis = key if isinstance(key, str) or key >= 0 else key + self.modes[-1].axis + 1
        found = [mode for mode in self.modes if axis in (mode.mode, mode.axis)]
        if len(found) != 1:
            names = ", ".join(mode.mode for mode in self.modes)
            raise ValueError(f"There is no single mode or part {key!r}. Name one of {names}.")
        return found[0]

    def at_level(self, level: LevelChoice) -> Self:
        """Return the summary with each mode that has this level added up by its nodes."""
        wanted = level.items() if isinstance(level, Mapping) else [(mode.mode, level) for mode in self.modes]
        found = {self.mode(key).mode: self.mode(key).level(choice) for key, choice in wanted}
        if not (all if isinstance(level, Mapping) else any)(found.values()):
            known = "; ".join(
                f"{mode.mode} has {', '.join(repr(each.title) for each in mode.levels)}"
                for mode in self.modes
                if mode.levels
            )
            remedy = (
                f"From the broadest, {known}" if known else "Levels come from a cost of Hierarchy or Sets"
            )
            raise ValueError(f"There is no level {level!r}. {remedy}.")
        modes = (mode.rolled_up(chosen) if (chosen := found.get(mode.mode)) else mode for mode in self.modes)
        return replace(self, modes=tuple(modes))

    def title(self, component: int) -> str:
        """Return a component's name, or else its `description`."""
        return self.names.get(component) or self.description(component)

    def description(self, component: int) -> str:
        """Return a few of a component's most telling labels, and the peak of a curve if one stands out.

        Each comes with its mode, at the level that says most. No two components have the same description,
        and no sample is named.
        """
        return self._descriptions[component]

    def overview(self) -> pd.DataFrame:
        """Return a row for each component, with its ``title``, ``size`` and ``share``."""
        titles = [self.title(component) for component in range(len(self.sizes))]
        table = pd.DataFrame({"title": titles, "size": self.sizes, "share": self.shares})
        return table.rename_axis("component")

    def table(self, top: int = 10, by: str = "auto") -> pd.DataFrame:
        """Return the `top` labels of each mode: ``component``, ``mode``, ``label``, ``loading``, ``lift``.

        If labels have display names, ``description`` holds them. If components have names, ``name`` does.
        A component has no rows for a part of which it holds next to nothing.

        Parameters
        ----------
        by
            ``"loading"`` ranks labels by their share of the component. ``"auto"`` does too, but a label that
            nearly every sample holds counts only by its excess over its median in the other components.
            ``"lift"`` ranks those with enough data by their share over their share of all the data.
        """
        rows = []
        for component in range(len(self.sizes)):
            for mode in filter(lambda mode: len(mode.labels), self.modes):
                chosen = mode.top(component, top, by)
                numbers = mode.loadings[chosen, component], mode.lifts(component)[chosen]
                found = mode.labels[chosen], *numbers, mode.text(chosen)
                rows += [(component, mode.mode, *fields) for fields in zip(*found, strict=True)]
        table = pd.DataFrame(rows, columns=["component", "mode", "label", "loading", "lift", "description"])
        if all(mode.names is None for mode in self.modes):
            del table["description"]
        return table.assign(name=table["component"].map(self.names)) if self.names else table

    def html(self, caption: str, most: int = 20) -> str:
        """Return a table of the first components.

        Notebooks get passed around, so it names no sample, and no label of a component that is mostly one.
        """
        rows = []
        for component, share in enumerate(self.shares[:most]):
            row = [f"{component} {self.names.get(component, '')}".strip(), f"{share:.1%}"]
            for mode in self.modes[1:]:
                if self.concentrations[component] > MOSTLY:
                    row.append(f"mostly one {self.modes[0].mode}")
                else:
                    leaders = mode.leaders(component, 3)
                    listed = ", ".join(f"{leader.name} ({leader.loading:.1%})" for leader in leaders)
                    row.append(mode.with_share(component, listed))
            rows.append(row)
        caption += f": the first {most} components" if len(self.sizes) > most else ""
        return html_table(caption, ["component", "share", *(mode.mode for mode in self.modes[1:])], rows)

    @cached_property
    def _descriptions(self) -> list[str]:
        return describe(self.modes[1:], self.shares)
