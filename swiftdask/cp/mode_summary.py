"""The loadings, lifts and top labels of one mode or part, in the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from swiftdask.cp.levels import Level
from swiftdask.cp.ordering import MAX_POINTS, has_order, spacing
from swiftdask.native.arrays import Array, Floats

MOSTLY = 0.501
"""The concentration above which a component is mostly one sample or group. Two equal ones stay below it."""

# A label has support in a component if it holds this many nonzeros' worth of it, and this share of what
# the largest label holds. A rarer label's high lift may be chance, or come only from a neighbour under the
# cost.
_MIN_NONZEROS, _MIN_SHARE = 10, 0.02
TELLING_LIFT = 1.2
# A label with this many nonzeros for each sample is one that most samples hold, as most baskets hold milk.
_STAPLE_NONZEROS = 0.5
MIN_PART, MIN_PRESENCE = 0.01, 0.1
"""A part is slight in a component below this share of it, and below this much of its share of all data."""
# Less than half a nonzero of a part stands for no event at all.
_MIN_PART_NONZEROS = 0.5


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
    is_part, usual_share
        Whether the labels are a part of a stacked mode, and how much of all the data lies in them.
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
    is_part: bool = False
    usual_share: float = 1.0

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
        is_ordered = len(rows) > 2 and has_order(mode, labels, is_on_line=smeared is not None)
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
            usual_share=own_nonzeros / nonzeros.sum(),
            **fields,
        )

    def is_held(self, component: int) -> bool:
        """Say whether a component holds more than next to nothing of a part. It always holds a whole mode.

        Loadings sum to one within a part however little of it there is, so those of a part that is not held
        look sure and are noise. Such a part has no top labels.
        """
        share = self.shares[component]
        if not self.is_part or share > MOSTLY:
            return True
        # The second bound of each pair keeps a part that is small in all the data, or in smaller units.
        return bool(
            share >= min(MIN_PART, MIN_PRESENCE * self.usual_share)
            and self.nonzeros[component] >= min(_MIN_PART_NONZEROS, MIN_PART * self.nonzeros.sum())
        )

    def share_text(self, component: int) -> str:
        """Say how much of a component lies in a part."""
        share = percent(self.shares[component]) if self.is_held(component) else "next to none"
        return f"{share} of the component"

    def with_share(self, component: int, labels: str) -> str:
        """Return a list of `labels` for display, which in a part follows its share of the component."""
        return ": ".join(filter(None, [self.share_text(component), labels])) if self.is_part else labels

    def level(self, choice: str | int) -> Level | None:
        """Return the level with this title or number, if the mode has it."""
        numbered = enumerate(self.levels, start=1)
        return next((level for number, level in numbered if choice in (number, level.title)), None)

    def rolled_up(self, level: Level) -> "ModeSummary":
        """Return the mode with a level's nodes for labels. A label that is in no node stands for itself."""
        level = level.qualified(self.levels)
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
        if not self.is_held(component):
            return np.empty(0, int)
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
        if not self.is_held(component):
            return []
        supported, lifts = self._supported(component), self.lifts(component)
        lifted = supported[lifts[supported] > TELLING_LIFT]
        evidence = self.loadings[lifted, component] * np.log(lifts[lifted])
        return self._described(lifted[_largest(evidence, count)], component)

    def curve(self, values: Floats) -> tuple[Floats, Floats]:
        """Return positions and `values` there, for drawing. A long mode is averaged in runs."""
        starts = np.arange(0, len(values), -(-len(values) // MAX_POINTS))
        lengths = np.diff(starts, append=len(values))
        return starts + (lengths - 1) / 2, np.add.reduceat(values, starts) / lengths

    def along(self, positions: Sequence[int] | Array) -> Floats:
        """Return where some positions, such as a `curve`'s, lie on the mode's axis from 0 to 1."""
        return np.asarray(np.interp(positions, np.arange(len(self.labels)), self.spacing))

    @cached_property
    def spacing(self) -> Floats:
        """Where each label lies on the mode's axis. Numbers and times are spaced by their values."""
        return spacing(self.labels)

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


def percent(share: float) -> str:
    """Write a share with the decimals that it takes to tell it from zero."""
    if abs(share) >= 0.01:
        return f"{share:.1%}"
    return f"{share:.2%}" if share >= 0.001 else f"{round(100 * share, 4):.2g}%"


def _largest(values: Floats, count: int) -> Array:
    return np.asarray(pd.Series(values).nlargest(count).index)
