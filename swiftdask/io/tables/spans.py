"""Spans of time at their exact ends: which events lie in them, and how much of each period they cover."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from swiftdask.io.tables.coverage import cell_numbers
from swiftdask.io.tables.labels import Coded
from swiftdask.io.tables.options import Mode
from swiftdask.native.arrays import Array, Floats

OPEN = 1e12
"""The position of an end that is open. No period's number comes near it."""

# An end that is an instant is included by moving it on a few microseconds, which must give no exposure.
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True)
class Spans:
    """Stretches of a timeline, each from its start up to its stop, which is excluded.

    Attributes
    ----------
    keys
        Whom each is for, by mode.
    starts, stops, weights
        Positions on the timeline, and the weight of the time between them.
    """

    keys: Mapping[Mode, Coded]
    starts: Floats
    stops: Floats
    weights: Floats

    def take(self, rows: Array) -> "Spans":
        """Select spans, or repeat them."""
        keys = {mode: column.take(rows) for mode, column in self.keys.items()}
        return Spans(keys, self.starts[rows], self.stops[rows], self.weights[rows])

    def within(self, start: float, stop: float) -> "Spans":
        """Cut the spans down to a stretch, and leave out those that miss it."""
        cut = replace(self, starts=np.maximum(self.starts, start), stops=np.minimum(self.stops, stop))
        return cut.take(np.flatnonzero(cut.starts < cut.stops))

    def in_whole_periods(self) -> Self:
        """Lengthen each span to the periods that it touches."""
        return replace(self, starts=np.floor(self.starts), stops=np.ceil(self.stops))

    def merged(self) -> "Spans":
        """Sort the spans by their keys and starts, and join those of one key that overlap or touch."""
        if len(self.starts) == 0:
            return self
        spans = self.take(np.lexsort((self.weights, self.starts, self._owners(self.keys))))
        owners = spans._owners(spans.keys)
        reached = pd.Series(spans.stops).groupby(owners).cummax().to_numpy()
        gaps = np.where(np.diff(owners) == 0, spans.starts[1:] - reached[:-1], np.inf)
        differs = np.diff(spans.weights) != 0
        if len(clashes := np.flatnonzero(differs & (gaps < -_NEGLIGIBLE))):
            weights = " and ".join(f"{weight:g}" for weight in spans.weights[clashes[0] :][:2])
            raise ValueError(f"Spans that overlap have the exposures {weights}. Give each time one weight.")
        first = np.flatnonzero(np.append(True, differs | (gaps > 0)))
        return replace(spans.take(first), stops=np.maximum.reduceat(spans.stops, first))

    def meet(self, columns: Mapping[Mode, Coded], starts: Floats, stops: Floats) -> Array:
        """Say which events share some time with a `merged` span of theirs that has any weight."""
        found = self._last_before(columns, stops, "left")
        return np.append(self.stops, -np.inf)[found] > np.where(
            np.append(self.weights, 0)[found] > 0, starts, np.inf
        )

    def cover(self, columns: Mapping[Mode, Coded], starts: Floats, stops: Floats) -> Array:
        """Say which events lie wholly in a `merged` span of theirs."""
        return np.append(self.stops, -np.inf)[self._last_before(columns, starts, "right")] >= stops

    def by_period(self) -> "Spans":
        """Return `merged` spans as runs of whole periods, each weighted by the part of it that they cover."""
        first, last = np.ceil(self.starts), np.floor(self.stops)
        whole = replace(self, starts=first, stops=last).within(-OPEN, OPEN)
        # The rest of a span is a piece of the period in which it starts, and one of that in which it stops.
        heads, tails = np.minimum(first, self.stops) - self.starts, (self.stops - last) * (last >= first)
        rows = np.tile(np.arange(len(first)), 2)
        pieces = pd.DataFrame(
            {"row": rows, "owner": self._owners(self.keys)[rows], "period": np.r_[first - 1, last]}
        )
        pieces["weight"] = self.weights[rows] * np.r_[heads, tails]
        pieces = pieces[np.r_[heads, tails] > _NEGLIGIBLE]
        sums = pieces.groupby(["owner", "period"], as_index=False).agg({"row": "first", "weight": "sum"})
        periods, shares = sums["period"].to_numpy(), sums["weight"].to_numpy()
        own = self.take(sums["row"].to_numpy()).keys
        return Spans(
            {mode: Coded.joined([whole.keys[mode], own[mode]]) for mode in self.keys},
            np.r_[whole.starts, periods],
            np.r_[whole.stops, periods + 1],
            np.r_[whole.weights, np.where(np.abs(shares - 1) < _NEGLIGIBLE, 1, shares)],
        )

    def person_time(self) -> tuple[Mapping[Mode, Coded], Array]:
        """Return each key of `merged` spans once, with their weighted length."""
        _, first, owners = np.unique(self._owners(self.keys), return_index=True, return_inverse=True)
        return self.take(first).keys, np.bincount(owners, self.weights * (self.stops - self.starts))

    def _owners(self, columns: Mapping[Mode, Coded], count: int | None = None) -> Array:
        """Return a number for the keys of each row of some columns, or -1 for keys that no span has."""
        if not self.keys:
            return np.zeros(len(self.starts) if count is None else count, np.int64)
        return cell_numbers([columns[mode] for mode in self.keys], [key.labels for key in self.keys.values()])

    def _last_before(
        self, columns: Mapping[Mode, Coded], positions: Floats, side: Literal["left", "right"]
    ) -> Array:
        """Return, for each row, the last span with its keys that starts before its position, or else -1."""
        own, owners = self._owners(self.keys), self._owners(columns, len(positions))
        # Complex numbers sort by their real part, and then by their imaginary part.
        order = np.argsort(own + 1j * self.starts)
        found = np.searchsorted((own + 1j * self.starts)[order], owners + 1j * positions, side) - 1
        found = np.append(order, -1)[found]
        return np.where(np.append(own, -2)[found] == owners, found, -1)
