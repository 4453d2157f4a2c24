"""Costs from the labels' positions along a line or round a cycle."""

import calendar
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from swiftdask.costs import shaping
from swiftdask.costs.base import Cost
from swiftdask.costs.distances import ArcCost, PointCost
from swiftdask.costs.labelled import LabelCost, LabelRecipe
from swiftdask.costs.points import as_points, in_units, on_circle, with_unplaced_far, without_gaps
from swiftdask.costs.recipe import TensorMode, check_positive
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Floats
from swiftdask.tensor.labels import as_numbers, as_times, listing, plain

_CLOCK = r"^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?$"


class _Positions(LabelRecipe):
    """A recipe from one position for each label. The name of the features' one column is their unit."""

    table_field: ClassVar[str] = "positions"
    positions: Any
    scale: float | None
    shift: float | None

    def __post_init__(self) -> None:
        if self.shift is not None:
            check_positive("shift, which for dates counts days,", self.shift)
            if self.scale is not None:
                raise ValueError(
                    "Give shift, to let peaks move, or scale, for a plain distance, but not both."
                )

    def form(self, mode: TensorMode) -> Form:
        return self.measured_form(mode)

    @property
    def is_poolable(self) -> bool:
        return False

    @abstractmethod
    def _distances(self, positions: Floats, distinct: Floats, unit: str) -> PointCost:
        """Return the distances between `positions`, given the model's `distinct` ones in order."""

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        if rows.shape[1] != 1:
            raise ValueError(f"positions must be one column, not {listing(rows.columns)}.")
        rows = without_gaps(rows)
        values = pd.Index(rows.iloc[:, 0])
        readings = pd.DataFrame(_numbers_and_days(values), rows.index)
        if known is not None:
            return readings[known.columns].dropna()
        best = readings[[readings.count().idxmax()]]
        if len(wrong := values[best.isna().to_numpy().ravel()]):
            raise ValueError(
                f"positions must be numbers or dates, unlike {listing(wrong)}. Give a table with a position "
                "for each label, or make the labels an ordered categorical."
            )
        return best

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        positions, unit = as_points(features, total)[:, 0], str(features.columns[0])
        distinct = np.unique(features[features.index < size])
        cost = with_unplaced_far(self._distances(positions - distinct[0], distinct, unit), size)
        if self.scale is not None or not self.shaped:
            return in_units(cost, size, self.scale, unit)
        step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 1.0
        return shaping.as_shifts(cost, step, len(distinct), self.shift)

    def keyed_table(self, mode: TensorMode) -> pd.DataFrame | None:
        labels = mode.labels
        if self.positions is None and isinstance(labels, pd.CategoricalIndex) and labels.ordered:
            return pd.DataFrame(np.arange(len(labels.categories)), labels.categories)
        return super().keyed_table(mode)


@dataclass(frozen=True, eq=False)
class Line(_Positions):
    """Distances along a line, such as time, on which a component's peak may shift from sample to sample.

    Parameters
    ----------
    positions
        A number or a date for each index: a Series indexed by label, or an array in the mode's order. By
        default the labels themselves. Dates count in days, and times such as 06:30 in hours. Ordered
        categories, and the English names of weekdays or months, count in steps.
    shift
        How far peaks typically move, in the positions' units. Moves of four times as far, or more, all cost
        the same. By default it is 0.6 √n steps on a line of n labels, and at most 14, so give it if the model
        should not depend on where the line is cropped.
    scale, shaped
        As for `Features`.
    """

    positions: Any = None
    scale: float | None = None
    shift: float | None = field(default=None, kw_only=True)

    def _distances(self, positions: Floats, distinct: Floats, unit: str) -> PointCost:
        return PointCost(positions[:, None], "distance along a line")


@dataclass(frozen=True, eq=False)
class Cycle(_Positions):
    """Distances the shorter way round a cycle, such as the hours of a day.

    Parameters
    ----------
    positions, shift, scale, shaped
        As for `Line`.
    period
        The length of the cycle. Times of day have 24 by default, the names of weekdays 7, those of months 12,
        and ordered categories their number. Otherwise the first position follows the last by the smallest
        step, and an unseen label outside that one turn is not priced.
    """

    positions: Any = None
    period: float | None = None
    scale: float | None = None
    shift: float | None = field(default=None, kw_only=True)

    def form(self, mode: TensorMode) -> Form:
        return self.with_known_period(mode).measured_form(mode)

    def build(self, mode: TensorMode) -> LabelCost:
        return LabelRecipe.build(self.with_known_period(mode), mode)

    def with_known_period(self, mode: TensorMode) -> "Cycle":
        """Return the recipe with the period that the calendar or the categories imply, if it needs one."""
        if self.period is not None:
            return self
        table = None if self.positions is None else self.keyed_table(mode)
        if table is not None and table.shape[1] != 1:
            return self  # `features` refuses it.
        values = mode.labels if table is None else pd.Index(without_gaps(table).iloc[:, 0])
        is_ordered = isinstance(values, pd.CategoricalIndex) and values.ordered
        values = values.categories if isinstance(values, pd.CategoricalIndex) and is_ordered else values
        for period, positions in _calendar_positions(values).items():
            if np.isfinite(positions).all():
                if not is_ordered:
                    return replace(self, period=period)
                # The categories may leave days out, so the names give the positions, and not the order.
                named = pd.DataFrame(plain(values), plain(values)) if table is None else table.astype(str)
                return replace(self, positions=named, period=period)
        return replace(self, period=len(values)) if is_ordered else self

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        found = super().features(rows, known)
        if known is None or self.period is not None:
            return found
        # The period was assumed. A label outside it shows that the cycle is longer, by an unknown amount.
        distinct, positions = np.unique(known), found.iloc[:, 0]
        end = distinct[0] + _assumed_period(distinct)
        return found[positions.between(distinct[0], end, inclusive="left")]

    def _distances(self, positions: Floats, distinct: Floats, unit: str) -> PointCost:
        period = _assumed_period(distinct) if self.period is None else self.period
        check_positive("period", period)
        radius = float(period) / (2 * np.pi)
        points = radius * on_circle(positions % period / radius)
        return ArcCost(points, f"distance round a cycle of {period:g}{unit}", radius)


def _numbers_and_days(values: pd.Index) -> dict[str, Any]:
    """Read positions both as plain numbers and as days, with NaN for those that are not."""
    nothing, day = np.full(len(values), np.nan), pd.Timedelta(days=1)
    if isinstance(values, pd.CategoricalIndex) and values.ordered:
        return {"": values.codes.astype(np.float64), " days": nothing}
    if isinstance(values, pd.TimedeltaIndex):
        return {"": nothing, " days": np.asarray(values / day)}
    numbers = nothing if isinstance(values, pd.PeriodIndex) else as_numbers(values).to_numpy()
    if np.isnan(numbers).all():
        numbers = np.fmax.reduce(list(_calendar_positions(values).values()))
    days = np.asarray((as_times(values) - pd.Timestamp(0, unit="s", tz="UTC")) / day)
    return {"": np.where(np.isfinite(numbers), numbers, np.nan), " days": days}


def _calendar_positions(values: pd.Index) -> dict[int, Floats]:
    """Read values as times of day, as weekdays and as months, each under its period. Others are NaN."""
    text = values.astype(str).to_series().str.strip().str.lower()
    hours, minutes, seconds = text.str.extract(_CLOCK).astype(np.float64).to_numpy().T

    def numbered(*series: Any) -> Floats:
        numbers = {name.lower(): number for names in series for number, name in enumerate(names) if name}
        return text.map(numbers).to_numpy(np.float64)

    return {
        24: hours + minutes / 60 + np.nan_to_num(seconds) / 3600,
        7: numbered(calendar.day_name, calendar.day_abbr),
        12: numbered(calendar.month_name, calendar.month_abbr),
    }


def _assumed_period(distinct: Floats) -> float:
    """Return the length of the cycle that closes one step after the last of these positions."""
    steps = np.diff(distinct)
    return float(steps.sum() + steps.min()) if len(steps) else 1.0
