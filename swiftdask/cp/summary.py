"""The numbers by which a model is read: sizes, loadings, lifts, top labels and titles, in the data's units.

Everything that shows a component takes them from here, so no two displays can disagree.
"""

import calendar
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import html_table
from swiftdask.tensor.labels import as_numbers
from swiftdask.tensor.parts import STACKED_MODE

MOSTLY = 0.501
"""The concentration above which a component is mostly one sample or group. Two equal ones stay below it."""

# A label has support in a component if it holds this many nonzeros' worth of it, and this share of what
# the largest label holds. A rarer label's high lift may be chance, or come only from a neighbour under the
# cost.
_MIN_NONZEROS, _MIN_SHARE = 10, 0.02
_TELLING_LIFT = 1.2
# A group is in a title only if it holds this share of what the largest group holds. Otherwise an excess of
# meat would title a component of drinks, whose own department is too common to have any lift.
_MIN_GROUP = 0.2
_MAX_POINTS = 400
# A label with this many nonzeros for each sample is one that most samples hold, as most baskets hold milk.
_STAPLE_NONZEROS = 0.5
# A title chooses among this many labels of each level. A label's score is multiplied by this discount for
# each earlier title that has it.
_CANDIDATES, _REPEAT_DISCOUNT = 8, 0.25
# A title leaves out a part that holds less than this share of the component, or this much of its usual share.
_MIN_PART, _MIN_PRESENCE = 0.01, 0.1
_CODE = r"^(?:\S*\d\S*|.{0,2})$"
# Numbers are as often identifiers, so they have an order only under a name like these.
_TIME = r"(minute|hour|(week)?day|date|week|month|quarter|year|decade|time)s?|(day|week)of[a-z]+"
_QUANTITY = rf"(?<![a-z])({_TIME}|ages?)(?![a-z]|_?id)"
_DATE = r"\d{4}-\d\d(-\d\d([T ].*)?)?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?:\d\d(:\d\d)?"

LevelChoice: TypeAlias = str | int | Mapping[str, str | int]
"""A level's title, or its number from 1 for the broadest. A dict gives one for each mode that it names."""


class Level(NamedTuple):
    """Groups of a mode's labels, such as a level of a hierarchy or the genres of films.

    `members` is a sparse (labels, nodes) matrix of ones, and `names` holds display names for the `nodes`.
    """

    title: str
    nodes: pd.Index
    members: Any
    names: pd.Series | None = None


class Leader(NamedTuple):
    """One of a component's top labels. `name` is its display name, or else the label as text."""

    position: int
    label: str
    name: str
    loading: float
    lift: float


@dataclass(frozen=True)
class ModeSummary:
    """One mode of a summary, or one part of a stacked mode.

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
    smeared
        Along a line or a cycle, where `loadings` are the recovered shape, the shape that the data have.
    levels
        The groups that the mode's cost knows, broadest first.
    axis, span
        The number of the tensor's mode, and these labels' rows in it.
    shares
        How much of each component lies in these labels. It is one, unless they are a part of their mode.
    staple_share
        The `overall` share from which a label is one that nearly every sample holds.
    is_rolled_up
        Whether the labels are the nodes of a level.
    """

    mode: str
    labels: pd.Index
    loadings: Floats
    overall: Floats
    nonzeros: Floats
    is_ordered: bool = False
    names: pd.Series | None = None
    smeared: Floats | None = None
    levels: tuple[Level, ...] = ()
    axis: int = 0
    span: slice = field(default_factory=lambda: slice(None))
    shares: Floats = field(default_factory=lambda: np.ones(1))
    staple_share: float = np.inf
    is_rolled_up: bool = False

    @classmethod
    def of(
        cls,
        mode: str,
        labels: pd.Index,
        rows: Floats,
        nonzeros: Floats,
        *,
        smeared: Floats | None = None,
        n_samples: float = np.inf,
        **fields: Any,
    ) -> Self:
        """Summarize some or all `rows` of a calibrated factor, for components of so many `nonzeros`."""
        shares = np.maximum(rows.sum(axis=0), np.finfo(float).tiny) if len(rows) else np.ones(len(nonzeros))
        is_ordered = len(rows) > 2 and _has_order(mode, labels, is_on_line=smeared is not None)
        own_nonzeros = float(shares @ nonzeros)
        return cls(
            mode,
            labels,
            rows / shares,
            rows @ nonzeros / own_nonzeros,
            shares * nonzeros,
            is_ordered,
            smeared=None if smeared is None else smeared / shares,
            shares=shares,
            staple_share=_STAPLE_NONZEROS * n_samples / own_nonzeros,
            **fields,
        )

    def level(self, choice: str | int) -> Level | None:
        """Return the level with this title or number, if the mode has it."""
        numbered = enumerate(self.levels, start=1)
        return next((level for number, level in numbered if choice in (number, level.title)), None)

    def rolled_up(self, level: Level) -> "ModeSummary":
        """Return the mode with a level's nodes for labels. A label that is in no node stands for itself."""
        alone = np.flatnonzero(level.members.sum(axis=1) == 0)

        def summed(rows: Floats) -> Floats:
            return np.concatenate([level.members.T @ rows, rows[alone]])

        labels = level.nodes.astype(object).append(self.labels[alone].astype(object)).rename(level.title)
        of_nodes = [None] * len(level.nodes) if level.names is None else level.names
        of_labels = [None] * len(alone) if self.names is None else self.names.iloc[alone]
        names = pd.Series([*of_nodes, *of_labels], dtype=object)
        return replace(
            self,
            labels=labels,
            loadings=summed(self.loadings),
            overall=summed(self.overall),
            is_ordered=False,
            names=names if names.notna().any() else None,
            smeared=None,
            levels=(),
            is_rolled_up=True,
        )

    def lifts(self, component: int) -> Floats:
        """Return each label's loading over its overall share, or NaN for a label without data."""
        return self.loadings[:, component] / np.where(self.overall > 0, self.overall, np.nan)

    def top(self, component: int, count: int, by: str = "auto") -> Array:
        """Return the positions of the labels that lead a component. `Summary.table` explains `by`."""
        if count < 1:
            raise ValueError(f"top must be at least 1, not {count}.")
        if by not in ("auto", "loading", "lift"):
            raise ValueError(f"by must be 'auto', 'loading' or 'lift', not {by!r}.")
        if by != "lift":
            scores, others = self.loadings[:, component].copy(), np.arange(len(self.nonzeros)) != component
            if by == "auto" and others.any():
                scores[self._staples] -= np.median(self.loadings[self._staples][:, others], axis=1)
            return _largest(scores, count)
        supported = self._supported(component)
        return supported[_largest(self.lifts(component)[supported], count)]

    def leaders(self, component: int, count: int, by: str = "auto") -> list[Leader]:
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
        starts = np.arange(0, len(values), -(-len(values) // _MAX_POINTS))
        lengths = np.diff(starts, append=len(values))
        return starts + (lengths - 1) / 2, np.add.reduceat(values, starts) / lengths

    def peak(self, component: int) -> Leader:
        """Return the label at which a component's `curve` is highest, with the curve's values there."""
        positions, heights = self.curve(self.loadings[:, component])
        place = heights.argmax()
        [leader] = self._described(positions[[place]].astype(int), component)
        _, overall = self.curve(self.overall)
        return leader._replace(loading=heights[place], lift=heights[place] / overall[place])

    def text(self, positions: Sequence[int] | Array) -> list[str]:
        """Return the display names of some labels."""
        labels = self.labels[positions].astype("str")
        names = labels if self.names is None else self.names.iloc[np.asarray(positions, int)]
        return [label if pd.isna(name) else name for label, name in zip(labels, names, strict=True)]

    @cached_property
    def _staples(self) -> Array:
        """The labels that would head every component's list, as nearly every sample holds them."""
        staples = np.flatnonzero(self.overall >= self.staple_share)
        # Where most labels are in most samples, as in spectra, none stands out for that.
        stand_out = self.is_rolled_up or 2 * len(staples) < np.count_nonzero(self.overall)
        return staples if stand_out and self.smeared is None and not self.is_ordered else staples[:0]

    def _supported(self, component: int) -> Array:
        loadings = self.loadings[:, component]
        largest, enough = loadings.max(), _MIN_NONZEROS / max(self.nonzeros[component], 1)
        # In a very small component, the largest labels are all the support that there is.
        return np.flatnonzero(loadings >= np.clip(enough, _MIN_SHARE * largest, largest / 4))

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
                    row.append(", ".join(f"{leader.name} ({leader.loading:.1%})" for leader in leaders))
            rows.append(row)
        caption += f": the first {most} components" if len(self.sizes) > most else ""
        return html_table(caption, ["component", "share", *(mode.mode for mode in self.modes[1:])], rows)

    @cached_property
    def _descriptions(self) -> list[str]:
        """Describe the components from the largest on, each avoiding the words of those before it."""
        listed = {mode.mode: _at_each_level(mode) for mode in self.modes[1:] if not mode.is_ordered}
        curves = [mode for mode in self.modes[1:] if mode.is_ordered]
        # A title has two labels, or three if the stacked mode has that many parts.
        least = 3 if sum(mode.axis == STACKED_MODE for mode in self.modes) > 2 else 2
        descriptions: dict[int, str] = {}
        uses: Counter[tuple[str, str]] = Counter()
        for component in np.argsort(-self.sizes, kind="stable").tolist():
            present = [mode.mode for mode in self.modes[1:] if _is_present(mode, component, self.shares)]
            views = {name: levels for name, levels in listed.items() if name in present}
            own_curves = [curve for curve in curves if curve.mode in present]
            ranked = _most_telling(views, component, uses)
            for count in range(least, least + 3):
                text = _worded(ranked[:count], present, own_curves, component)
                if text not in descriptions.values():
                    break
            else:
                text = f"{text} (component {component})"
            descriptions[component] = text
            uses.update(ranked[:count])
        return [descriptions[component] for component in range(len(self.sizes))]


def is_time(mode: str, labels: pd.Index) -> bool:
    """Say whether labels are plainly points in time: dates, or rising numbers under a name such as week."""
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return bool(labels.is_monotonic_increasing)
    text = labels[:: 1 + len(labels) // _MAX_POINTS].astype("str")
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


def _at_each_level(mode: ModeSummary) -> list[ModeSummary]:
    """Return the mode at each level that a title may use, finest first."""
    views = [mode]
    for view in map(mode.rolled_up, reversed(mode.levels)):
        if mode.names is not None:
            # A bare code such as I50 says less than the name of any label under it, so it gets no lift.
            is_bare = pd.Index(view.text(np.arange(len(view.labels)))).str.contains(_CODE)
            view = replace(view, overall=np.where(is_bare, 0, view.overall))
        views.append(view)
    # Identifiers tell a reader nothing, so a level of mere numbers serves only if no level has words.
    texts = [pd.Index(view.text(np.arange(min(len(view.labels), _MAX_POINTS)))) for view in views]
    if all(text.str.contains(_CODE).all() for text in texts):
        return views
    return [view for view, text in zip(views, texts, strict=True) if not text.str.isdecimal().all()]


def _is_present(part: ModeSummary, component: int, shares: Floats) -> bool:
    """Say whether a part holds enough of a component to say anything of it. A whole mode always does."""
    own, usual = part.shares[component], part.shares @ shares
    return bool(own >= max(_MIN_PART, _MIN_PRESENCE * usual))


def _most_telling(
    views: Mapping[str, Sequence[ModeSummary]], component: int, uses: Counter[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Return (mode, name) pairs, with each mode's best before any second. If none tells, the largest."""
    candidates = []
    for name, (mode, *levels) in views.items():
        scored = (_evidence(view, component, uses) for view in (mode, *levels))
        best = max(scored, key=lambda pairs: round(sum(evidence for evidence, _ in pairs[:2]), 9))
        share = mode.shares[component]
        if not best and MOSTLY < share < 1 - _MIN_PART:  # Smaller parts alone would misname the component.
            best = [(np.inf, _brief(mode, leader)) for leader in mode.leaders(component, 1, "loading")]
        candidates += [(place, -share * score, name, text) for place, (score, text) in enumerate(best)]
    if views and not candidates:
        mode = max((each[0] for each in views.values()), key=lambda mode: mode.shares[component])
        return [
            (mode.mode, _brief(mode, leader)) for leader in mode.leaders(component, _CANDIDATES, "loading")
        ]
    return [(name, text) for _, _, name, text in sorted(candidates)]


def _evidence(mode: ModeSummary, component: int, uses: Counter[tuple[str, str]]) -> list[tuple[float, str]]:
    """Return the telling names, best first, each with its term in the divergence from the overall shares."""
    terms: dict[str, float] = {}
    least = _MIN_GROUP * mode.loadings[:, component].max() if mode.is_rolled_up else 0
    for leader in mode.telling(component, _CANDIDATES):
        if leader.loading >= least:
            terms.setdefault(_brief(mode, leader), leader.loading * np.log(leader.lift))
    scored = [(term * _REPEAT_DISCOUNT ** uses[mode.mode, text], text) for text, term in terms.items()]
    return sorted(scored, key=lambda pair: -pair[0])


def _worded(
    chosen: Sequence[tuple[str, str]], modes: Sequence[str], curves: Sequence[ModeSummary], component: int
) -> str:
    """Put names under their modes, and add the peak of the curve that stands out most, if any does."""
    names = {mode: [name for owner, name in chosen if owner == mode] for mode in modes}
    phrases = [f"{mode}: {', '.join(own)}" for mode, own in names.items() if own]
    if peaks := {curve.mode: curve.peak(component) for curve in curves}:
        mode = max(peaks, key=lambda mode: peaks[mode].lift)
        if not phrases or peaks[mode].lift > _TELLING_LIFT:
            phrases.append(f"{mode} peaks at {peaks[mode].name}")
    return " · ".join(phrases)


def _brief(mode: ModeSummary, leader: Leader) -> str:
    """Return a name for a title. Of a label that is a path, the last step is enough."""
    last_step = "" if mode.is_rolled_up else leader.name.rpartition("|")[2]
    return shortened(last_step or leader.name, 36)


def _largest(values: Floats, count: int) -> Array:
    return np.asarray(pd.Series(values).nlargest(count).index)


def _has_order(mode: str, labels: pd.Index, is_on_line: bool) -> bool:
    if getattr(labels, "ordered", False) or is_time(mode, labels):
        return True
    return bool((is_on_line or re.search(_QUANTITY, mode.lower())) and _are_rising(labels))


def _are_rising(labels: pd.Index) -> bool:
    return bool(as_numbers(labels[:: 1 + len(labels) // _MAX_POINTS]).is_monotonic_increasing)
