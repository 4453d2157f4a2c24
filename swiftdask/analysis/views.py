"""A model's modes as a reader sees them: with display names, overall shares, and perhaps an order."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from swiftdask.analysis.scores import congruences
from swiftdask.costs.base import Cost
from swiftdask.costs.structured import ArcCost, PointCost
from swiftdask.cp.summary import leading
from swiftdask.estimators.base import CPEstimator
from swiftdask.io.tables.dates import MONTHS, WEEKDAYS
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import mode_number
from swiftdask.tensor.labels import as_numbers, key_column, keyed, listing, locate

Names: TypeAlias = Mapping[str, Any]
"""By mode, its display names: a dict or a Series by label, or a table with a column of labels."""

_MOST_POINTS, _AXIS_CHARACTERS = 240, 44
# A telling label has this lift, and this share of the largest loading: a rare one is lifted by chance.
_TELLING_LIFT, _TELLING_SHARE = 1.5, 0.02
# Numbers are as often identifiers, so they are drawn as a curve only under a name like these.
_QUANTITY = re.compile(
    r"(?<![a-z])(minute|hour|(week)?day|date|week|month|quarter|year|decade|time|age)s?(?![a-z]|_?id)|^dayof|^weekof"
)
_DATE = r"\d{4}-\d\d(-\d\d([T ].*)?)?|\d\d?[./-]\d\d?[./-]\d{4}|\d\d?:\d\d(:\d\d)?"
_CALENDAR_NAMES = [spelling.lower() for name in (*WEEKDAYS, *MONTHS) for spelling in (name, name[:3])]
_NAME_COLUMNS = ("name", "title", "label", "description")


class Leader(NamedTuple):
    """One of a component's top labels. `lift` is its loading over its overall share: NaN if that is zero."""

    label: str
    name: str
    loading: float
    lift: float


@dataclass(frozen=True)
class ModeView:
    """One mode of a fitted model. `names` has each label's display name, or NaN where it has none."""

    mode: str
    labels: pd.Index
    names: pd.Series | None
    factor: Floats
    overall: Floats
    is_ordered: bool

    def leaders(self, component: int, top: int) -> list[Leader]:
        """Return a component's `top` labels, largest first."""
        return self._described(leading(self.factor[:, component], top), component)

    def telling(self, component: int, top: int) -> list[Leader]:
        """Return the labels that most set a component apart, by loading times log lift. There may be none."""
        loadings = np.ascontiguousarray(self.factor[:, component])
        least = np.maximum(_TELLING_LIFT * self.overall, _TELLING_SHARE * loadings.max())
        lifted = np.flatnonzero((loadings > least) & (self.overall > 0))
        evidence = loadings[lifted] * np.log(loadings[lifted] / self.overall[lifted])
        return self._described(lifted[leading(evidence, top)], component)

    def _described(self, chosen: Array, component: int) -> list[Leader]:
        labels, loadings, overall = self.text(chosen), self.factor[chosen, component], self.overall[chosen]
        names = labels if self.names is None else self.names.iloc[chosen]
        lifts = loadings / np.where(overall > 0, overall, np.nan)
        return [
            Leader(label, label if pd.isna(name) else name, loading, lift)
            for label, name, loading, lift in zip(labels, names, loadings, lifts, strict=True)
        ]

    def text(self, positions: Any) -> list[str]:
        """Return some labels as text."""
        return list(self.labels[positions].astype("str"))

    def ticks(self) -> list[int]:
        """Return the positions to name on an axis: both ends, and as many between as have room."""
        last = len(self.labels) - 1
        most = max(_AXIS_CHARACTERS // (max(map(len, self.text([0, last // 2, last]))) + 3), 2)
        step = -(-last // (most - 1))
        return [*range(0, last - step * 2 // 3, step), last]

    def curves(self, component: int) -> tuple[Floats, Floats, Floats]:
        """Return positions, and the loadings and overall shares there. A long mode is averaged in runs."""
        size = len(self.labels)
        starts = np.arange(0, size, -(-size // _MOST_POINTS))
        lengths = np.diff(starts, append=size)
        loadings, overall = (np.add.reduceat(y, starts) for y in (self.factor[:, component], self.overall))
        return starts + (lengths - 1) / 2, loadings / lengths, overall / lengths


def mode_views(
    model: CPEstimator, names: Names | None, ordered: Collection[str], show_samples: bool
) -> list[ModeView]:
    """Return the modes to show. Those in `ordered` are curves, as are any that plainly have an order."""
    factors = model._model.factors
    named = {mode_number(model.modes_, mode): table for mode, table in (names or {}).items()}
    curved = {
        mode_number(model.modes_, mode) for mode in ([ordered] if isinstance(ordered, str) else ordered)
    }
    if show_samples and not len(factors[0]):
        raise ValueError("The model was saved without its samples, so they cannot be shown.")
    views = []
    for number in range(0 if show_samples else 1, len(factors)):
        mode, totals = model.modes_[number], model.totals_[number]
        labels, cost = model.labels_[mode], getattr(model, "costs_", [None] * len(factors))[number]
        shown = _display_names(named[number], labels, mode) if number in named else None
        is_ordered = number in curved or (shown is None and _has_order(mode, labels, cost))
        views.append(
            ModeView(
                mode, labels, shown, factors[number], totals / totals.sum(), is_ordered and len(labels) > 2
            )
        )
    return views


def similarities(model: CPEstimator) -> Floats:
    """Return how alike each two components are, from 0 to 1, in all modes but the samples'."""
    factors = model._model.factors[1:]
    return np.abs(congruences(factors, factors))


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


def _has_order(mode: str, labels: pd.Index, cost: Cost | None) -> bool:
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return bool(labels.is_monotonic_increasing)
    if getattr(labels, "ordered", False):
        return True
    some = labels[:: 1 + len(labels) // _MOST_POINTS]
    text, numbers = some.astype("str"), as_numbers(some)
    if text.str.fullmatch(_DATE).all() or text.str.lower().isin(_CALENDAR_NAMES).all():
        return True
    # A line has one dimension. A cycle lies in two, and the Earth in three.
    is_track = isinstance(cost, PointCost) and cost.points.shape[1] == 1 + isinstance(cost, ArcCost)
    return bool(numbers.is_monotonic_increasing and (is_track or _QUANTITY.search(mode.lower())))


def _display_names(table: Any, labels: pd.Index, mode: str) -> pd.Series:
    """Return a name or NaN for each label. A table may hold other labels too, and lack some."""
    names = _name_column(table, labels, mode) if isinstance(table, pd.DataFrame) else pd.Series(table)
    names = names.astype("str")[lambda text: text.str.strip().str.len() > 0]
    positions = locate(names.index, labels)
    if not (positions >= 0).any():
        raise ValueError(
            f"The names for {mode} are of {listing(names.index) or 'nothing'}, but its labels are "
            f"{listing(labels)}. Put the labels in the table's first column, or in one called {mode}."
        )
    found = names.set_axis(positions)
    return found[~found.index.duplicated()].reindex(range(len(labels)))


def _name_column(table: pd.DataFrame, labels: pd.Index, mode: str) -> pd.Series:
    if isinstance(table.index, pd.RangeIndex) and key_column(table, mode) is None:
        table = table.set_index(table.columns[0])
    else:
        table = keyed(table, labels)
    likely = [column for column in table.columns if str(column).lower() in _NAME_COLUMNS]
    if not likely and table.shape[1] != 1:
        raise ValueError(
            f"The names for {mode} need a column of labels and one of names, but beside the labels there "
            f"are: {listing(table.columns) or 'none'}. Say which holds the names, or call it 'name'."
        )
    return table[(likely or table.columns)[0]]
