"""Costs from where the labels lie, in a feature space or on the globe."""

import re
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from swiftdask.costs import shaping
from swiftdask.costs.base import Cost
from swiftdask.costs.derived import DerivedCost
from swiftdask.costs.distances import ArcCost, CosineCost, PointCost, to_unit_length
from swiftdask.costs.labelled import LabelCost, LabelRecipe
from swiftdask.costs.points import as_points, in_units, numeric_rows, on_circle, with_unplaced_far
from swiftdask.costs.recipe import TensorMode
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Floats
from swiftdask.tensor.keying import keyed
from swiftdask.tensor.labels import listing

_EARTH_RADIUS_KM = 6371.0088
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# The words that name a latitude and a longitude. Maps call them y and x.
_COORDINATE_WORDS = ({"lat", "latitude"}, {"lon", "lng", "long", "longitude"})
_MAP_WORDS = ({"y"}, {"x"})


class _Surroundings(LabelRecipe):
    """A recipe whose labels are points, each of which exchanges mass with those around it."""

    scale: float | None

    @abstractmethod
    def _distances(self, points: Floats, size: int) -> tuple[PointCost, str]:
        """Return the distances between `points`, the first `size` being the model's, and their unit."""

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        return self._shaped(as_points(features, total), size, np.empty(0))

    def extend(self, fitted: LabelCost, new: pd.DataFrame, total: int) -> Cost:
        points = as_points(pd.concat([fitted.features, new]), total)
        return self._shaped(points, fitted.size, shaping.reaches_of(fitted.inner))

    def _shaped(self, points: Floats, size: int, known_reaches: Floats) -> Cost:
        distances, unit = self._distances(points, size)
        distances = with_unplaced_far(distances, size)
        if self.scale is not None or not self.shaped:
            return in_units(distances, size, self.scale, unit)
        return shaping.as_surroundings(distances, size, known_reaches)


@dataclass(frozen=True, eq=False)
class Features(_Surroundings):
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

    def form(self, mode: TensorMode) -> Form:
        dimensions = 0 if (table := self.keyed_table(mode)) is None else table.shape[1]
        return Form("formula", mode.size, source_bytes=8 * mode.size * dimensions)

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        if rows.shape[1] == 0:
            raise ValueError("the table has no columns of features.")
        return numeric_rows(rows, is_strict=known is None)

    def measure(self, features: pd.DataFrame, size: int, total: int) -> Cost:
        if self.metric == "euclidean":
            return super().measure(features, size, total)
        return cosine_cost(features, size, total, f"{features.shape[1]} features", shaped=self.shaped)

    def extend(self, fitted: LabelCost, new: pd.DataFrame, total: int) -> Cost:
        if self.metric == "euclidean":
            return super().extend(fitted, new, total)
        return extended_cosine_cost(fitted.inner, new, total)

    def retained(self, features: pd.DataFrame) -> pd.DataFrame:
        # A cosine cost already holds the vectors, and a second copy could be most of a model's memory.
        return features if self.metric == "euclidean" else pd.DataFrame()

    def _distances(self, points: Floats, size: int) -> tuple[PointCost, str]:
        points -= np.nanmin(points[:size], axis=0)
        return PointCost(points, f"Euclidean distance between {points.shape[1]} features"), ""


@dataclass(frozen=True, eq=False)
class Haversine(_Surroundings):
    """Great-circle distances between places on Earth.

    Parameters
    ----------
    table
        Degrees of latitude and longitude: a DataFrame indexed by label, or an array in the mode's order with
        the latitude first. A place at 0, 0 counts as unknown, as that is what many tables write for a gap,
        unless it is alone there and another lies exactly on the equator or the prime meridian, as in a grid.
    scale, shaped
        As for `Features`, in kilometres.
    latitude, longitude
        The names of the two columns. They are needed unless those hold words such as lat and lon, or y and x.
    """

    table: Any
    scale: float | None = None
    latitude: str | None = field(default=None, kw_only=True)
    longitude: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("Name the columns of both latitude and longitude, or of neither.")

    def features(self, rows: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        degrees = numeric_rows(self.coordinates(rows), is_strict=known is None)
        is_wrong = (np.abs(degrees.to_numpy()) > [90, 360]).any(axis=1)
        if known is None and is_wrong.any():
            raise ValueError(
                f"the place of {listing(degrees.index[is_wrong][:1])} is not a latitude from -90 to 90 and a "
                "longitude, in degrees. Are the columns swapped?"
            )
        return self.without_placeholders(degrees[~is_wrong], known)

    def coordinates(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of latitude and longitude, in that order."""
        if self.latitude is not None and pd.api.types.is_string_dtype(rows.columns):
            named = pd.Index([self.latitude, self.longitude])
            if len(absent := named.difference(rows.columns)):
                raise ValueError(
                    f"the table has no column {listing(absent)}. It has {listing(rows.columns)}."
                )
            return rows[named]
        if named_columns := coordinate_columns(rows) or coordinate_columns(rows, _MAP_WORDS):
            return rows[named_columns]
        if rows.shape[1] != 2 or any(isinstance(name, str) for name in rows.columns):
            raise ValueError(
                f"expected columns latitude and longitude, not {listing(rows.columns)}. Say which they are, "
                "with latitude=COLUMN and longitude=COLUMN."
            )
        return rows

    def without_placeholders(self, degrees: pd.DataFrame, known: pd.DataFrame | None) -> pd.DataFrame:
        """Leave out the places at 0, 0, unless the model's places are a grid with one point there."""
        zeros = (degrees if known is None else known).eq(0).sum(axis=1)
        is_grid = (zeros == 1).any() and zeros.index[zeros == 2].nunique() <= 1
        return degrees if is_grid else degrees[degrees.ne(0).any(axis=1)]

    def places(self, features: pd.DataFrame, size: int) -> Floats:
        return as_points(features, size)

    def _distances(self, points: Floats, size: int) -> tuple[PointCost, str]:
        latitude, longitude = np.radians(points).T
        on_sphere = np.column_stack([on_circle(longitude) * np.cos(latitude)[:, None], np.sin(latitude)])
        return ArcCost(_EARTH_RADIUS_KM * on_sphere, "great-circle distance", _EARTH_RADIUS_KM), " km"


def cosine_cost(vectors: pd.DataFrame, size: int, total: int, what: str, *, shaped: bool) -> Cost:
    """Return the cost between `total` labels, whose positions index the `vectors`. `size` are the model's."""
    points, description = to_unit_length(as_points(vectors, total, 0.0)), f"cosine distance between {what}"
    if not shaped:
        return CosineCost(points, description)
    # The vectors are centred, because their mean tells no labels apart and in some embeddings dominates.
    centre = points[:size].sum(axis=0) / max(points[:size].any(axis=1).sum(), 1)
    return shaping.as_meanings(CosineCost(_centred(points, centre), description, centre), size)


def extended_cosine_cost(fitted: Cost, new: pd.DataFrame, total: int) -> Cost:
    """Return a `cosine_cost` with the `new` vectors of unseen labels, without measuring the others again."""
    cosines: Any = fitted.inner if isinstance(fitted, DerivedCost) else fitted
    added = to_unit_length(as_points(new.set_axis(new.index - fitted.size), total - fitted.size, 0.0))
    if cosines.centre is None:
        return CosineCost(np.vstack([cosines.points, added]), cosines.description)
    points = np.vstack([cosines.points, _centred(added, cosines.centre)])
    extended = CosineCost(points, cosines.description, cosines.centre)
    return shaping.as_meanings(extended, fitted.size, shaping.reaches_of(fitted))


def coordinate_columns(frame: pd.DataFrame, words: tuple[set[str], ...] = _COORDINATE_WORDS) -> list[Any]:
    """Return the columns named as latitude and longitude, or none unless there is just one of each."""
    found = [
        [name for name in frame.columns if wanted & set(map(str.lower, _WORDS.findall(str(name))))]
        for wanted in words
    ]
    return [names[0] for names in found] if all(len(names) == 1 for names in found) else []


def coordinates(table: Any, labels: pd.Index) -> Floats:
    """Return each label's latitude and longitude, or NaN, from a table that `Haversine` would take."""
    return as_points(Haversine(table).read(keyed(table, labels), labels, None)[0], len(labels))


def _centred(points: Floats, centre: Floats) -> Floats:
    """Subtract `centre` from the points that are not zero, and give them length one again, in place."""
    np.subtract(points, centre, out=points, where=points.any(axis=1, keepdims=True))
    return to_unit_length(points)
