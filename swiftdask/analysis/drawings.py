"""The geometry of a report's curves and maps, which its template draws as SVG."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.cp.titles import shortened
from swiftdask.native.arrays import Floats

_WIDTH, _MARGIN, _LARGEST_RADIUS = 400, 20, 26


class Curve(NamedTuple):
    """SVG points in a box of 1000 by 100, and the value at its top. Only a line or a cycle is `smeared`."""

    loadings: str
    overall: str
    area: str
    smeared: str | None
    top: float


def curve(mode: ModeSummary, component: int, intervals: Floats | None) -> Curve:
    """Draw a component and all the data. The area lies between the `intervals`, or else under the curve."""
    loadings = mode.loadings[:, component]
    low, high = (0 * loadings, loadings) if intervals is None else intervals[:, :, component]
    smeared = loadings if mode.smeared is None else mode.smeared[:, component]
    places = mode.along(mode.curve(loadings)[0])
    heights = np.array([mode.curve(values)[1] for values in (loadings, mode.overall, smeared, low, high)])
    # An unstable component's band would flatten its curve, so the band may leave the box.
    top = min(heights.max(), 1.5 * heights[:3].max())
    xs = 1000 * (places - places[0]) / np.ptp(places)
    ours, theirs, behind, lows, highs = (
        [f"{x:.0f},{y:.1f}" for x, y in zip(xs, ys, strict=True)] for ys in 100 * (1 - heights / top)
    )
    outline = None if mode.smeared is None else " ".join(["0,100", *behind, "1000,100"])
    return Curve(" ".join(ours), " ".join(theirs), " ".join(highs + lows[::-1]), outline, top)


class Map(NamedTuple):
    """A map whose only background is the mode's own places.

    Attributes
    ----------
    dots
        An SVG path with a point at every place.
    discs, captions
        The component's labels as (x, y, radius, text), and the largest ones' names as (x, y, text).
    graticule
        Meridians as (x, 0, text), and parallels as (0, y, text).
    """

    width: int
    height: int
    dots: str
    discs: list[tuple[float, float, float, str]]
    captions: list[tuple[float, float, str]]
    graticule: list[tuple[int, int, str]]


def map_of(mode: ModeSummary, component: int, places: Floats) -> Map:
    """Draw a component, given each label's latitude and longitude in degrees, or NaN."""
    known = np.flatnonzero(np.isfinite(places).all(axis=1))
    loadings, weights = mode.loadings[known, component], mode.overall[known] + np.finfo(float).tiny
    latitudes, longitudes = places[known].T
    # Longitudes are taken about the data's middle, so that a map may span the date line.
    middle = np.angle(weights @ np.exp(1j * np.radians(longitudes)), deg=True)
    degrees = np.column_stack([(longitudes - middle + 180) % 360 - 180 + middle, latitudes])

    # A few remote places would shrink the rest, so the frame takes them in only if this component does.
    bulk = np.quantile(degrees, [0.03, 0.97], axis=0, weights=weights, method="inverted_cdf")
    padding = 0.15 * (bulk[1] - bulk[0])
    is_near = ((degrees >= bulk[0] - padding) & (degrees <= bulk[1] + padding)).all(axis=1)
    framed = degrees[is_near | (loadings >= min(0.02, loadings.max()))]
    centre = (framed.min(axis=0) + framed.max(axis=0)) / 2
    stretch = np.array([max(np.cos(np.radians(centre[1])), 0.1), -1])
    spans = np.maximum(np.ptp(framed, axis=0) * np.abs(stretch), 1e-4)
    zoom = (np.array([_WIDTH, 0.75 * _WIDTH]) - 2 * _MARGIN) / spans
    scale, size = zoom.min() * stretch, np.array([_WIDTH, int(spans[1] * zoom.min()) + 2 * _MARGIN])
    points = ((degrees - centre) * scale + size / 2).round(1)

    is_inside = ((points >= 0) & (points <= size)).all(axis=1)
    dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in np.unique(points[is_inside] // 2 * 2 + 1, axis=0))
    # The largest disc has half the greatest radius if the component is spread out, and more if it is not.
    largest = _LARGEST_RADIUS * np.sqrt(0.25 + 0.5 * loadings.max())
    radii = (largest * np.sqrt(loadings / max(loadings.max(), np.finfo(float).tiny))).round(1)
    drawn = [place for place in np.argsort(-loadings)[:200] if is_inside[place] and radii[place] >= 1]
    names = mode.text(known[drawn])
    discs = [
        (x, y, radius, name) for (x, y), radius, name in zip(points[drawn], radii[drawn], names, strict=True)
    ]
    captions = _captions(discs, mode.labels[known[drawn[:6]]].astype("str"))
    return Map(int(size[0]), int(size[1]), dots, discs, captions, _graticule(centre, scale, size))


def _captions(
    discs: list[tuple[float, float, float, str]], codes: Iterable[str]
) -> list[tuple[float, float, str]]:
    """Write a short code, or else a name, above each of the first discs where there is room."""
    captions: list[tuple[float, float, str]] = []
    for (x, y, radius, name), code in zip(discs, codes, strict=False):
        text = code if len(code) <= 5 and not code.isdecimal() else shortened(name, 16)
        x, y = np.clip(x, 4 * len(text), _WIDTH - 4 * len(text)), max(round(y - radius - 2, 1), 11)
        if all(abs(x - u) > 4 * len(text + other) or abs(y - v) > 12 for u, v, other in captions):
            captions.append((x, y, text))
    return captions


def _graticule(centre: Floats, scale: Floats, size: Floats) -> list[tuple[int, int, str]]:
    lines = []
    for axis, (below, above) in enumerate([("W", "E"), ("S", "N")]):
        reach = (size[axis] - _MARGIN) / abs(2 * scale[axis])
        low, high = centre[axis] - reach, centre[axis] + reach
        for degree in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high):
            if low <= degree <= high and (axis == 0 or abs(degree) <= 90):
                at = round((degree - centre[axis]) * scale[axis] + size[axis] / 2)
                wrapped = (degree + 180) % 360 - 180
                text = f"{abs(wrapped):.7g}°{below if wrapped < 0 else above}"
                lines.append((0, at, text) if axis else (at, 0, text))
    return lines
