"""The numbers by which a model is read: sizes, loadings, lifts, top labels and titles, in the data's units.

Everything that shows a component takes them from here, so no two displays can disagree.
"""

import calendar
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import html_table
from swiftdask.tensor.labels import as_numbers

# A label has support in a component if it holds this many nonzeros' worth of it, and this share of what
# the largest label holds. Rarer labels are lifted by chance, or only through a neighbour under the cost.
_LEAST_NONZEROS, _LEAST_SHARE = 10, 0.02
_TELLING_LIFT = 1.2
_MOST_POINTS = 400
# Numbers are as often identifiers, so they have an order only under a name like these.
_TIME = r"(minute|hour|(week)?day|date|week|month|quarter|year|decade|time)s?|(day|week)of[a-z]+"
_QUANTITY = rf"(?<![a-z])({_TIME}|ages?)(?![a-z]|_?id)"
_DATE = r"\d{4}-\d\d(-\d\d([T ].*)?)?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?:\d\d(:\d\d)?"


class Leader(NamedTuple):
    """One of a component's top labels. `name` is its display name, or else the label as text."""

    position: int
    label: str
    name: str
    loading: float
    lift: float


@dataclass(frozen=True)
class ModeSummary:
    """One mode of a summary.

    Attributes
    ----------
    loadings
        (labels, rank) shares of each label in each component. Columns sum to one.
    overall
        Each label's share of all the data: its loadings, weighted by the components' sizes.
    nonzeros
        Each component's size, in nonzeros of the average value.
    is_ordered
        Whether the labels lie along a line, so that a component is a curve over them.
    names
        Each label's display name, with NaN where it has none.
    """

    mode: str
    labels: pd.Index
    loadings: Floats
    overall: Floats
    nonzeros: Floats
    is_ordered: bool = False
    names: pd.Series | None = None

    def lifts(self, component: int) -> Floats:
        """Return each label's loading over its overall share, or NaN for a label without data."""
        return self.loadings[:, component] / np.where(self.overall > 0, self.overall, np.nan)

    def top(self, component: int, count: int, by: str = "loading") -> Array:
        """Return the positions of the labels of largest loading, or of largest lift if they have support."""
        if count < 1:
            raise ValueError(f"top must be at least 1, not {count}.")
        if by not in ("loading", "lift"):
            raise ValueError(f"by must be 'loading' or 'lift', not {by!r}.")
        if by == "loading":
            return _largest(self.loadings[:, component], count)
        supported = self._supported(component)
        return supported[_largest(self.lifts(component)[supported], count)]

    def leaders(self, component: int, count: int, by: str = "loading") -> list[Leader]:
        """Return the `top` labels for display, without those that hold next to nothing."""
        chosen, loadings = self.top(component, count, by), self.loadings[:, component]
        return self._described(chosen[loadings[chosen] >= 0.005 * loadings.max()], component)

    def telling(self, component: int, count: int) -> list[Leader]:
        """Return the labels that most set a component apart, by loading times log lift. There may be none."""
        supported, lifts = self._supported(component), self.lifts(component)
        lifted = supported[lifts[supported] > _TELLING_LIFT]
        evidence = self.loadings[lifted, component] * np.log(lifts[lifted])
        return self._described(lifted[_largest(evidence, count)], component)

    def curve(self, values: Floats) -> tuple[Floats, Floats]:
        """Return positions and `values` there, for drawing. A long mode is averaged in runs."""
        starts = np.arange(0, len(values), -(-len(values) // _MOST_POINTS))
        lengths = np.diff(starts, append=len(values))
        return starts + (lengths - 1) / 2, np.add.reduceat(values, starts) / lengths

    def peak(self, component: int) -> Leader:
        """Return the label at which a component's `curve` is highest, with the curve's values there."""
        positions, heights = self.curve(self.loadings[:, component])
        place = heights.argmax()
        [leader] = self._described(positions[[place]].astype(int), component)
        return leader._replace(
            loading=heights[place], lift=heights[place] / self.curve(self.overall)[1][place]
        )

    def text(self, positions: Sequence[int] | Array) -> list[str]:
        """Return the display names of some labels."""
        labels = self.labels[positions].astype("str")
        names = labels if self.names is None else self.names.iloc[np.asarray(positions, int)]
        return [label if pd.isna(name) else name for label, name in zip(labels, names, strict=True)]

    def _supported(self, component: int) -> Array:
        loadings = self.loadings[:, component]
        largest, enough = loadings.max(), _LEAST_NONZEROS / max(self.nonzeros[component], 1)
        # In a very small component, the largest labels are all the support that there is.
        return np.flatnonzero(loadings >= np.clip(enough, _LEAST_SHARE * largest, largest / 4))

    def _described(self, chosen: Array, component: int) -> list[Leader]:
        text = self.labels[chosen].astype("str"), self.text(chosen)
        numbers = self.loadings[chosen, component], self.lifts(component)[chosen]
        return [Leader(*fields) for fields in zip(chosen, *text, *numbers, strict=True)]


@dataclass(frozen=True)
class Summary:
    """A model's components in the data's units.

    Attributes
    ----------
    sizes
        How much of the data each component holds. They add up to the data's sum.
    modes
        Every mode in order. That of the samples has no rows if the model came without them.
    names
        The names that users gave, by component.
    has_rates
        Whether an exposure makes the loadings rates: shares of what would be seen in all cells.
    """

    sizes: Floats
    modes: tuple[ModeSummary, ...]
    names: Mapping[int, str]
    has_rates: bool = False

    @property
    def shares(self) -> Floats:
        """Each component's share of the data."""
        return self.sizes / self.sizes.sum()

    def title(self, component: int) -> str:
        """Return a component's name, or else its `description`."""
        return self.names.get(component) or self.description(component)

    def description(self, component: int) -> str:
        """Return two of a component's most telling labels, and the peak of a curve if one stands out.

        Each comes with its mode, and no sample is named.
        """
        listed = [mode for mode in self.modes[1:] if not mode.is_ordered]
        chosen = _most_telling(listed, component)
        parts = [f"{mode}: {', '.join(map(_brief, names))}" for mode, names in chosen.items() if names]
        peaks = {mode.mode: mode.peak(component) for mode in self.modes[1:] if mode.is_ordered}
        if peaks:
            mode = max(peaks, key=lambda mode: peaks[mode].lift)
            if not parts or peaks[mode].lift > _TELLING_LIFT:
                parts.append(f"{mode} peaks at {peaks[mode].name}")
        return " · ".join(parts)

    def overview(self) -> pd.DataFrame:
        """Return a row for each component, with its ``title``, ``size`` and ``share``."""
        titles = [self.title(component) for component in range(len(self.sizes))]
        table = pd.DataFrame({"title": titles, "size": self.sizes, "share": self.shares})
        return table.rename_axis("component")

    def table(self, top: int = 10, by: str = "loading") -> pd.DataFrame:
        """Return the `top` labels of each mode: ``component``, ``mode``, ``label``, ``loading``, ``lift``.

        If any component has a name, a last column holds it.
        """
        rows = []
        for component in range(len(self.sizes)):
            for mode in filter(lambda mode: len(mode.labels), self.modes):
                chosen = mode.top(component, top, by)
                found = mode.labels[chosen], mode.loadings[chosen, component], mode.lifts(component)[chosen]
                rows += [(component, mode.mode, *fields) for fields in zip(*found, strict=True)]
        table = pd.DataFrame(rows, columns=["component", "mode", "label", "loading", "lift"])
        return table.assign(name=table["component"].map(self.names)) if self.names else table

    def html(self, caption: str, most: int = 20) -> str:
        """Return a table of the first components. It names no sample, as notebooks get passed around."""
        rows = [
            [f"{component} {self.names.get(component, '')}".strip(), f"{share:.1%}"]
            + [
                ", ".join(f"{leader.name} ({leader.loading:.1%})" for leader in mode.leaders(component, 3))
                for mode in self.modes[1:]
            ]
            for component, share in enumerate(self.shares[:most])
        ]
        caption += f": the first {most} components" if len(self.sizes) > most else ""
        return html_table(caption, ["component", "share", *(mode.mode for mode in self.modes[1:])], rows)


def summarize(
    model: CPModel,
    labels: Mapping[str, pd.Index],
    nnz: int,
    *,
    sizes: Floats | None = None,
    names: Mapping[int, str] | None = None,
    ordered: Collection[str] = (),
) -> Summary:
    """Return the summary of a model.

    Parameters
    ----------
    model
        The calibrated model. The samples' factor may have no rows.
    labels, nnz
        Those of the fitted tensor.
    sizes
        How much of the data each component holds, if an exposure makes that differ from its weight.
    names
        The components' names, by number.
    ordered
        The modes whose cost lays them along a line or a cycle. Dates and the like are recognised anyway.
    """
    sizes = model.weights if sizes is None else sizes
    shares = sizes / sizes.sum()
    modes = []
    for (mode, index), factor in zip(labels.items(), model.factors, strict=True):
        is_ordered = len(factor) > 2 and _has_order(mode, index, mode in ordered)
        modes.append(
            ModeSummary(mode, index[: len(factor)], factor, factor @ shares, nnz * shares, is_ordered)
        )
    return Summary(sizes, tuple(modes), dict(names or {}), not np.allclose(sizes, model.weights, atol=0))


def is_time(mode: str, labels: pd.Index) -> bool:
    """Say whether labels are plainly points in time: dates, or rising numbers under a name such as week."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return bool(labels.is_monotonic_increasing)
    text = labels[:: 1 + len(labels) // _MOST_POINTS].astype("str")
    spelt = [*calendar.day_name, *calendar.day_abbr, *calendar.month_name[1:], *calendar.month_abbr[1:]]
    if text.str.fullmatch(_DATE).all() or text.str.capitalize().isin(spelt).all():
        return True
    return bool(re.fullmatch(_TIME, mode.lower().rpartition(":")[2]) and _are_rising(labels))


def shortened(text: str, length: int) -> str:
    """Cut text to a length. A path such as ``heart|rhythm|slow`` keeps its end, which says the most.

    >>> shortened("heart|rhythm|slow", 13), shortened("acetaminophen", 8)
    ('…rhythm|slow', 'acetami…')
    """
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    if "|" not in text:
        return text[: length - 1].rstrip() + "…"
    return "…" + (text[-length:].partition("|")[2] or shortened(text.rpartition("|")[2], length - 1))


def _most_telling(modes: Sequence[ModeSummary], component: int) -> dict[str, list[str]]:
    """Return two names by their mode: each mode's most telling before any second, or else the largest."""
    candidates = [
        (place, -leader.loading * np.log(leader.lift), mode.mode, leader.name)
        for mode in modes
        for place, leader in enumerate(mode.telling(component, 2))
    ]
    if modes and not candidates:
        return {modes[0].mode: [leader.name for leader in modes[0].leaders(component, 2)]}
    chosen: dict[str, list[str]] = {mode.mode: [] for mode in modes}
    for _, _, mode, name in sorted(candidates)[:2]:
        chosen[mode].append(name)
    return chosen


def _brief(name: str) -> str:
    return shortened(name.rpartition("|")[2] or name, 36)


def _largest(values: Floats, count: int) -> Array:
    return np.asarray(pd.Series(values).nlargest(count).index)


def _has_order(mode: str, labels: pd.Index, is_on_line: bool) -> bool:
    if getattr(labels, "ordered", False) or is_time(mode, labels):
        return True
    return bool((is_on_line or re.search(_QUANTITY, mode.lower())) and _are_rising(labels))


def _are_rising(labels: pd.Index) -> bool:
    return bool(as_numbers(labels[:: 1 + len(labels) // _MOST_POINTS]).is_monotonic_increasing)
