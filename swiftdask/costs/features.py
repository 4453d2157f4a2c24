"""Costs from where the labels lie: in a feature space, on the globe, on a line or on a cycle."""

import calendar
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from swiftdask.costs import shaping
from swiftdask.costs.base import Cost, sampled_moves
from swiftdask.costs.distances import ArcCost, CosineCost, PointCost
from swiftdask.costs.recipe import LabelRecipe, check_positive
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.labels import as_numbers, as_times, finite_numbers, listing

_EARTH_RADIUS_KM = 6371.0088
_LATITUDE = r"(?i)(?:^|[\W_])lat(?:itude)?(?:$|[\W_])"
_LONGITUDE = r"(?i)(?:^|[\W_])(?:lon|lng|long|longitude)(?:$|[\W_])"
_CLOCK = r"^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?$"
_GAP = r"(?i)\s*(?:\\N|null|none|nan|#?n/?a|[-.?]|)\s*"


@dataclass(frozen=True, eq=False)
class Features(LabelRecipe):
    """Distances between feature vectors, such as an embedding.

    Parameters
    ----------
    table
        A row of numbers for each index: a DataFrame indexed by label, or an array in the mode's order.
    metric
        ``"cosine"``, under which near labels are synonyms, or ``"euclidean"``, under which they are places.
    scale
        The Euclidean distance that costs 1. The cost is then that plain distance.
    shaped
        False gives the plain distance, by default in units of the typical one to the eighth nearest label.
    """

    table: Any
    metric: Literal["cosine", "euclidean"] = "cosine"
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.metric not in ("cosine", "euclidean"):
            raise ValueError(f"metric must be 'cosine' or 'euclidean', not {self.metric!r}.")
        if self.metric == "cosine" and self.scale is not None:
            raise ValueError("Cosine distances have no units, so they take no scale.")

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        if rows.shape[1] == 0:
            raise ValueError("the table has no columns of features.")
        return _numbers(rows, is_strict=known is None)

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        points, what = _points(features, total), f"{features.shape[1]} features"
        if self.metric == "cosine":
            return cosine_cost(points, size, what, shaped=self.shaped)
        cost = _with_unplaced_far(
            PointCost(points - np.nanmin(points[:size], axis=0), f"Euclidean distance between {what}"), size
        )
        is_plain = self.scale is not None or not self.shaped
        return _plain(cost, size, self.scale) if is_plain else shaping.as_surroundings(cost, size)


@dataclass(frozen=True, eq=False)
class Haversine(LabelRecipe):
    """Great-circle distances between places on Earth.

    Parameters
    ----------
    table
        Degrees of latitude and longitude: a DataFrame indexed by label, or an array in the mode's order. The
        columns are found by their names, or else there must be just two, latitude first.
    scale, shaped
        As for `Features`, in kilometres.
    """

    table: Any
    scale: float | None = None

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        rows = rows[coordinate_columns(rows) or rows.columns]
        if rows.shape[1] != 2:
            raise ValueError(f"expected columns latitude and longitude, not {listing(rows.columns)}.")
        degrees = _numbers(rows, is_strict=known is None)
        is_wrong = (np.abs(degrees.to_numpy()) > [90, 360]).any(axis=1)
        if known is None and is_wrong.any():
            raise ValueError(
                f"{listing(degrees.index[is_wrong][:1])} is at {tuple(degrees[is_wrong].iloc[0])}, which is "
                "not a latitude and a longitude in degrees. Are the columns swapped?"
            )
        return pd.DataFrame(degrees[~is_wrong])

    def places(self, features: pd.DataFrame, size: int) -> Floats:
        return _points(features, size)

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        latitude, longitude = np.radians(_points(features, total)).T
        points = np.column_stack([_on_circle(longitude) * np.cos(latitude)[:, None], np.sin(latitude)])
        cost = _with_unplaced_far(
            ArcCost(_EARTH_RADIUS_KM * points, "great-circle distance", _EARTH_RADIUS_KM), size
        )
        is_plain = self.scale is not None or not self.shaped
        return _plain(cost, size, self.scale, " km") if is_plain else shaping.as_surroundings(cost, size)


class _Positions(LabelRecipe):
    """A recipe from one position for each label. The name of the features' one column is their unit."""

    table_field: ClassVar[str] = "positions"
    positions: Any
    scale: float | None

    @property
    def is_poolable(self) -> bool:
        return False

    @abstractmethod
    def _distances(self, positions: Floats, distinct: Floats, unit: str) -> PointCost:
        """Return the distances between `positions`, given the model's `distinct` ones in order."""

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        if rows.shape[1] != 1:
            raise ValueError(f"positions must be one column, not {listing(rows.columns)}.")
        rows = rows[~_has_gap(rows)]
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
        positions, unit = _points(features, total)[:, 0], str(features.columns[0])
        distinct = np.unique(features[features.index < size])
        cost = _with_unplaced_far(self._distances(positions - distinct[0], distinct, unit), size)
        if self.scale is not None or not self.shaped:
            return _plain(cost, size, self.scale, unit)
        step = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 1.0
        return shaping.as_shifts(cost, step, len(distinct))

    def keyed_table(self, labels: pd.Index) -> pd.DataFrame | None:
        if self.positions is None and isinstance(labels, pd.CategoricalIndex) and labels.ordered:
            return pd.DataFrame(np.arange(len(labels.categories)), labels.categories)
        return super().keyed_table(labels)


@dataclass(frozen=True, eq=False)
class Line(_Positions):
    """Distances along a line, such as time, on which a component's peak may shift from sample to sample.

    Parameters
    ----------
    positions
        A number or a date for each index: a Series indexed by label, or an array in the mode's order. By
        default the labels themselves. Dates count in days, and times such as 06:30 in hours. Ordered
        categories, and the English names of weekdays or months, count in steps.
    scale, shaped
        As for `Features`.
    """

    positions: Any = None
    scale: float | None = None

    def _distances(self, positions: Floats, distinct: Floats, unit: str) -> PointCost:
        return PointCost(positions[:, None], "distance along a line")


@dataclass(frozen=True, eq=False)
class Cycle(_Positions):
    """Distances the shorter way round a cycle, such as the hours of a day.

    Parameters
    ----------
    positions, scale, shaped
        As for `Line`.
    period
        The length of the cycle. By default the first position follows the last by the smallest step, and
        an unseen label outside that one turn is not priced.
    """

    positions: Any = None
    period: float | None = None
    scale: float | None = None

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        found = super().features(rows, known)
        if known is None or self.period is not None:
            return found
        # A label outside the one turn that was assumed shows that the cycle is longer, by an unknown amount.
        distinct, positions = np.unique(known), found.iloc[:, 0]
        return found[
            positions.between(distinct[0], distinct[0] + _assumed_period(distinct), inclusive="left")
        ]

    def _distances(self, positions: Floats, distinct: Floats, unit: str) -> PointCost:
        period = _assumed_period(distinct) if self.period is None else self.period
        check_positive("period", period)
        radius = float(period) / (2 * np.pi)
        points = radius * _on_circle(positions % period / radius)
        return ArcCost(points, f"distance round a cycle of {period:g}{unit}", radius)


def cosine_cost(vectors: Floats, size: int, what: str, *, shaped: bool) -> Cost:
    """Return the cost between `vectors`, of which the first `size` are the model's. A missing one is NaN."""
    cost = CosineCost.of(np.nan_to_num(vectors), f"cosine distance between {what}")
    if not shaped:
        return cost
    # The vectors are centred, because their mean tells no labels apart and in some embeddings dominates.
    is_placed = np.count_nonzero(cost.points, axis=1)[:, None] > 0
    centre = cost.points[:size].sum(axis=0) / max(is_placed[:size].sum(), 1)
    return shaping.as_meanings(CosineCost.of((cost.points - centre) * is_placed, cost.description), size)


def coordinate_columns(frame: pd.DataFrame) -> list[Any]:
    """Return the columns named as latitude and longitude, or none unless there is just one of each."""
    found = [frame.columns[frame.columns.astype(str).str.contains(name)] for name in (_LATITUDE, _LONGITUDE)]
    return [names[0] for names in found] if all(len(names) == 1 for names in found) else []


def coordinates(table: Any, labels: pd.Index) -> Floats:
    """Return each label's latitude and longitude, or NaN, from a table that `Haversine` would take."""
    recipe = Haversine(table)
    return recipe.places(recipe.read(recipe.keyed_table(labels), labels, None)[0], len(labels))


def _has_gap(rows: pd.DataFrame) -> Array:
    """Say which rows have a cell that is empty, however their file spelt that."""
    text = rows.select_dtypes(exclude="number").astype(str)
    gaps = [rows.isna().any(axis=1), *(cells.str.fullmatch(_GAP) for _, cells in text.items())]
    return np.asarray(np.any(gaps, axis=0))


def _numbers(rows: pd.DataFrame, *, is_strict: bool) -> pd.DataFrame:
    rows = rows[~_has_gap(rows)]
    if not is_strict:
        rows = rows[np.isfinite(rows.apply(pd.to_numeric, errors="coerce").to_numpy(float)).all(axis=1)]
    return pd.DataFrame(finite_numbers(rows), rows.index)


def _numbers_and_days(values: pd.Index) -> dict[str, Any]:
    """Read positions both as plain numbers and as days, with NaN for those that are not."""
    nothing, day = np.full(len(values), np.nan), pd.Timedelta(days=1)
    if isinstance(values, pd.CategoricalIndex) and values.ordered:
        return {"": values.codes.astype(np.float64), " days": nothing}
    if isinstance(values, pd.TimedeltaIndex):
        return {"": nothing, " days": np.asarray(values / day)}
    numbers = nothing if isinstance(values, pd.PeriodIndex) else as_numbers(values).to_numpy()
    if np.isnan(numbers).all():
        numbers = _calendar_positions(values)
    days = np.asarray((as_times(values) - pd.Timestamp(0, unit="s", tz="UTC")) / day)
    return {"": np.where(np.isfinite(numbers), numbers, np.nan), " days": days}


def _calendar_positions(values: pd.Index) -> Floats:
    """Read times of day as hours, and the names of weekdays and months as their numbers."""
    text = values.astype(str).to_series().str.strip().str.lower()
    series = calendar.day_name, calendar.day_abbr, calendar.month_name, calendar.month_abbr
    named = text.map({name.lower(): number for names in series for number, name in enumerate(names) if name})
    hours, minutes, seconds = text.str.extract(_CLOCK).astype(np.float64).to_numpy().T
    return np.where(named.isna(), hours + minutes / 60 + np.nan_to_num(seconds) / 3600, named.astype(float))


def _points(features: pd.DataFrame, total: int) -> Floats:
    return np.ascontiguousarray(features.reindex(range(total)).to_numpy(np.float64))


def _assumed_period(distinct: Floats) -> float:
    """Return the length of the cycle that closes one step after the last of these positions."""
    steps = np.diff(distinct)
    return float(steps.sum() + steps.min()) if len(steps) else 1.0


def _on_circle(angles: Floats) -> Floats:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _with_unplaced_far(cost: PointCost, size: int) -> PointCost:
    """Put each label without a position ten times as far from the others as any two of the model's are."""
    if not np.isnan(cost.points).any():
        return cost
    return replace(cost, far=10 * (replace(cost, points=cost.points[:size]).ceiling or 1))


def _plain(cost: PointCost, size: int, scale: float | None, unit: str = "") -> Cost:
    """Return the cost in units of `scale`."""
    if scale is None:
        scale = _typical_distance(cost, size)
    check_positive("scale", scale)
    lengths = {
        name: getattr(cost, name) / float(scale)
        for name in ("points", "far", "radius")
        if hasattr(cost, name)
    }
    return replace(cost, description=f"{cost.description}, at a cost of 1 for {scale:.4g}{unit}", **lengths)


def _typical_distance(cost: PointCost, size: int) -> float:
    """Return the median distance to the eighth nearest label. Labels in one place count once."""
    points = cost.points[:size]
    places = replace(cost, points=np.unique(points[~np.isnan(points[:, 0])], axis=0))
    if places.size < 2:
        return 1.0
    rank = int(np.clip((places.size - 1) // 2, 1, 8)) - 1
    return float(np.median(np.partition(sampled_moves(places), rank, axis=1)[:, rank]))
