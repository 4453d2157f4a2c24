"""Costs from where the indices lie: in a feature space, on the globe, on a line or on a cycle."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from swiftdask.costs.base import Cost
from swiftdask.costs.notes import sampled_moves
from swiftdask.costs.recipe import Mode, Recipe, check_positive
from swiftdask.costs.structured import ArcCost, CosineCost, PointCost
from swiftdask.native.arrays import Floats
from swiftdask.tensor.labels import as_numbers, as_times, finite_numbers, listing, rows_for

_EARTH_RADIUS_KM = 6371.0088
_LATITUDE = r"(?i)(?:^|[\W_])lat(?:itude)?(?:$|[\W_])"
_LONGITUDE = r"(?i)(?:^|[\W_])(?:lon|lng|long|longitude)(?:$|[\W_])"
# The default scale is the typical distance to this neighbour: four steps on a line.
_SCALE_NEIGHBOUR = 8


@dataclass(frozen=True, eq=False)
class Features(Recipe):
    """Distances between feature vectors, such as an embedding.

    Parameters
    ----------
    table
        A row of numbers for each index: a DataFrame indexed by label, or an array in the mode's order.
    metric
        ``"cosine"`` or ``"euclidean"``.
    scale
        The Euclidean distance that costs 1. By default, the typical distance to the eighth nearest index.
    """

    table: Any
    metric: Literal["cosine", "euclidean"] = "cosine"
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.metric not in ("cosine", "euclidean"):
            raise ValueError(f"metric must be 'cosine' or 'euclidean', not {self.metric!r}.")
        if self.metric == "cosine" and self.scale is not None:
            raise ValueError("Cosine distances have no units, so they take no scale.")

    def build(self, mode: Mode) -> Cost:
        points = finite_numbers(rows_for(self.table, mode.labels))
        if points.shape[1] == 0:
            raise ValueError("the table has no columns of features.")
        if self.metric == "cosine":
            return CosineCost.of(points, f"cosine distance between {points.shape[1]} features")
        return _scaled(
            PointCost(points, f"Euclidean distance between {points.shape[1]} features"), self.scale
        )


@dataclass(frozen=True, eq=False)
class Haversine(Recipe):
    """Great-circle distances between places on Earth.

    Parameters
    ----------
    table
        Degrees of latitude and longitude: a DataFrame indexed by label, or an array in the mode's order. The
        columns are found by their names, or else there must be just two, latitude first.
    scale
        The kilometres that cost 1. By default, the typical distance to the eighth nearest place.
    """

    table: Any
    scale: float | None = None

    def build(self, mode: Mode) -> Cost:
        frame = rows_for(self.table, mode.labels)
        frame = frame[coordinate_columns(frame) or frame.columns]
        if frame.shape[1] != 2:
            raise ValueError(f"expected columns latitude and longitude, not {listing(frame.columns)}.")
        degrees = finite_numbers(frame)
        if (wrong := np.nonzero(np.abs(degrees) > [90, 360])[0]).size:
            raise ValueError(
                f"{listing(frame.index[wrong][:1])} is at {tuple(degrees[wrong][0].tolist())}, which is "
                "not a latitude and a longitude in degrees. Are the columns swapped?"
            )
        latitude, longitude = np.radians(degrees).T
        points = np.column_stack([_on_circle(longitude) * np.cos(latitude)[:, None], np.sin(latitude)])
        cost = ArcCost(_EARTH_RADIUS_KM * points, "great-circle distance", _EARTH_RADIUS_KM)
        return _scaled(cost, self.scale, " km")


@dataclass(frozen=True, eq=False)
class Line(Recipe):
    """Distances along a line, such as time.

    Parameters
    ----------
    positions
        A number or a date for each index: a Series indexed by label, or an array in the mode's order. By
        default the labels themselves. Dates count in days, and ordered categories in steps.
    scale
        The distance that costs 1. By default, the typical distance to the eighth nearest index.
    """

    positions: Any = None
    scale: float | None = None

    def build(self, mode: Mode) -> Cost:
        positions, unit = _positions(self.positions, mode)
        return _scaled(PointCost(positions[:, None], "distance along a line"), self.scale, unit)


@dataclass(frozen=True, eq=False)
class Cycle(Recipe):
    """Distances the shorter way round a cycle, such as the hours of a day.

    Parameters
    ----------
    positions, scale
        As for `Line`.
    period
        The length of the cycle. By default the first position follows the last by the smallest step.
    """

    positions: Any = None
    period: float | None = None
    scale: float | None = None

    def build(self, mode: Mode) -> Cost:
        positions, unit = _positions(self.positions, mode)
        period = self.period
        if period is None:
            steps = np.diff(np.unique(positions))
            period = float(steps.sum() + steps.min()) if len(steps) else 1.0
        check_positive("period", period)
        radius = float(period) / (2 * np.pi)
        points = radius * _on_circle(positions % period / radius)
        return _scaled(
            ArcCost(points, f"distance round a cycle of {period:g}{unit}", radius), self.scale, unit
        )


def coordinate_columns(frame: pd.DataFrame) -> list[Any]:
    """Return the columns named as latitude and longitude, or none unless there is just one of each."""
    found = [frame.columns[frame.columns.astype(str).str.contains(name)] for name in (_LATITUDE, _LONGITUDE)]
    return [names[0] for names in found] if all(len(names) == 1 for names in found) else []


def _on_circle(angles: Floats) -> Floats:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _positions(given: Any, mode: Mode) -> tuple[Floats, str]:
    """Return a number for each index, and its unit."""
    values = mode.labels
    if given is not None:
        frame = rows_for(given, mode.labels)
        if frame.shape[1] != 1:
            raise ValueError(f"positions must be one column, not {listing(frame.columns)}.")
        values = pd.Index(frame.iloc[:, 0])
    if isinstance(values, pd.CategoricalIndex) and values.ordered and not values.hasnans:
        return values.codes.astype(np.float64), ""
    if isinstance(values, pd.TimedeltaIndex) and not values.hasnans:
        return np.asarray(values / pd.Timedelta(days=1)), " days"
    numbers = as_numbers(values).to_numpy()
    if np.isfinite(numbers).all() and not isinstance(values, pd.PeriodIndex):
        return numbers, ""
    times = as_times(values)
    if not times.hasnans:
        return np.asarray((times - times.min()) / pd.Timedelta(days=1)), " days"
    wrong = values[times.isna() if np.isnan(numbers).all() else ~np.isfinite(numbers)]
    raise ValueError(f"positions must be numbers or dates, unlike {listing(wrong)}. Give one for each label.")


def _scaled(cost: PointCost, scale: float | None, unit: str = "") -> Cost:
    """Return the cost in units of `scale`."""
    if scale is None:
        scale = _typical_distance(cost)
    check_positive("scale", scale)
    scale = float(scale)
    description = f"{cost.description}, at a cost of 1 for {scale:.4g}{unit}"
    if isinstance(cost, ArcCost):
        return ArcCost(cost.points / scale, description, cost.radius / scale)
    return PointCost((cost.points - cost.points.min(axis=0)) / scale, description)


def _typical_distance(cost: PointCost) -> float:
    """Return the median distance to a near neighbour. Indices in one place count once."""
    places = replace(cost, points=np.unique(cost.points, axis=0))
    if places.size < 2:
        return 1.0
    rank = int(np.clip((places.size - 1) // 2, 1, _SCALE_NEIGHBOUR)) - 1
    return float(np.median(np.partition(sampled_moves(places), rank, axis=1)[:, rank]))
