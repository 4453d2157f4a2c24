"""One self-contained page that explains a model's components."""

import base64
import html
import io
from collections.abc import Collection, Iterator
from importlib.resources import files
from itertools import zip_longest
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from swiftdask.analysis import plots
from swiftdask.analysis.views import Leader, ModeView, Names, mode_views, shortened, similarities
from swiftdask.estimators.base import CPEstimator
from swiftdask.io.locations import Url, locate

_ALIKE = 0.5
_MOST_PAIRS = 5
_TITLE_LENGTH = 36
_TELLING = 4

_MEANINGS = {
    "rank": "The number of components.",
    "rho": "How sharply the fit tells similar labels apart. Smaller values blur them more.",
    "lam": "How firmly the model, and then the data, keep their mass. Smaller values ignore more outliers.",
    "sparsity": "How strongly each component is drawn onto few labels.",
    "cap": "The value to which larger ones were lowered.",
    "smoothing": "How many nonzeros' worth a sample's loadings take from its labels alone.",
    "fixed_modes": "The modes that were held as they were given.",
    "init": "Where the fit started.",
    "n_init": "The number of starts, of which the best was kept.",
    "method": "The solver.",
    "max_iter": "The most iterations allowed.",
    "tol": "The gain below which the fit stops.",
    "random_state": "The seed. The same seed and data give the same components.",
    "loss": "How the model's error is measured.",
    "omega": "How strongly the samples' outcomes shape the components.",
    "mu": "How strongly similar labels are drawn together.",
}


class Report(str):
    """A report's HTML, which a notebook shows as a page."""

    def __repr__(self) -> str:
        return f"<Report: {len(self):,} characters of HTML>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 40rem; border: 0"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(self)}"></iframe>'


def report(
    model: CPEstimator,
    path: Url | None = None,
    *,
    top: int = 8,
    names: Names | None = None,
    ordered: Collection[str] = (),
    show_samples: bool = False,
    title: str | None = None,
    overwrite: bool = False,
) -> Report:
    """Explain a model's components in one HTML page, which loads nothing and runs no script.

    Parameters
    ----------
    model
        A fitted estimator.
    path, overwrite
        A path or an object-store URL to write the page to, and whether to replace a file that is there.
    top
        The most labels to list for a component in each mode.
    names
        Display names by mode: a dict or a Series by label, or a DataFrame. There the labels are in the column
        named as the mode, else in the index or the first column, and the names in the only other column or
        in one called name, title, label or description.
    ordered
        Modes to draw as curves, besides those that plainly have an order, such as dates and hours.
    show_samples
        Whether to list the first mode's labels too. They are often people, and reports get passed around.
    title
        The page's heading.
    """
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    location = None if path is None else locate(path)
    if location is not None and not overwrite and location.is_file():
        raise ValueError(f"{location} exists. Give another path, or overwrite=True to replace it.")
    views, alike = mode_views(model, names, ordered, show_samples), similarities(model)
    np.fill_diagonal(alike, 0)
    drawn = plots.plot_weights, plots.plot_convergence, plots.plot_similarity
    page = _template().render(
        title=title or f"Components of {' × '.join(model.modes_)}",
        model=model,
        estimator=type(model).__name__,
        views=views,
        components=list(_components(model, views, alike, top)),
        pairs=_closest_pairs(alike),
        images=[_as_url(plot(model)) for plot in drawn],
        settings=list(_settings(model)),
        colours=plots.COLOURS,
        show_samples=show_samples,
    )
    if location is not None:
        location.write(page.encode(errors="replace"))
    return Report(page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(amount=_amount, percent=_percent, times=_times, curve=_curve)
    return environment.from_string(files("swiftdask.analysis").joinpath("report.html").read_text("utf-8"))


class _Panel(NamedTuple):
    view: ModeView
    leaders: list[Leader]
    telling: list[Leader]


def _components(model: CPEstimator, views: list[ModeView], alike: Any, top: int) -> Iterator[dict[str, Any]]:
    counts, (samples, *_) = model.calibrated()
    rows = samples * counts
    members = np.bincount(rows.argmax(axis=1)[rows.any(axis=1)], minlength=len(counts))
    for number, count in enumerate(counts):
        panels = [_Panel(view, view.leaders(number, top), view.telling(number, _TELLING)) for view in views]
        nearest = int(alike[number].argmax())
        yield {
            "number": number,
            "title": _title([panel for panel in panels if panel.view.mode != model.modes_[0]]),
            "count": count,
            "share": count / counts.sum(),
            "members": members[number] if len(samples) else None,
            "nearest": (nearest, alike[number, nearest]) if alike[number, nearest] >= _ALIKE else None,
            "panels": panels,
        }


def _title(panels: list[_Panel]) -> str:
    """Name a component after two of its most telling labels, and the peak of a curve if one stands out."""
    listed = [panel.telling for panel in panels if not panel.view.is_ordered]
    chosen = [leader for place in zip_longest(*listed) for leader in place if leader][:2]
    chosen += [panel.telling[0] for panel in panels if panel.view.is_ordered and panel.telling][:1]
    names = [leader.name.rpartition("|")[2] or leader.name for leader in chosen or panels[0].leaders[:2]]
    return " · ".join(shortened(name, _TITLE_LENGTH) for name in names)


def _closest_pairs(alike: Any) -> list[tuple[int, int, float]]:
    pairs = [(first, second, alike[first, second]) for first, second in np.argwhere(np.triu(alike) >= _ALIKE)]
    return sorted(pairs, key=lambda pair: -pair[2])[:_MOST_PAIRS]


def _settings(model: CPEstimator) -> Iterator[tuple[str, str, str]]:
    """Yield names, values and meanings. Tables and starts are left out, as they may name samples."""
    parameters = {name: getattr(model, f"{name}_", value) for name, value in model.get_params().items()}
    if not isinstance(model.init, str):
        parameters["init"] = "given factors"
    if "fixed_modes" in parameters:
        parameters["fixed_modes"] = ", ".join(map(str, parameters["fixed_modes"])) or "none"
    yield from ((name, str(parameters[name]), why) for name, why in _MEANINGS.items() if name in parameters)
    for mode, cost in zip(model.modes_, getattr(model, "costs_", ()), strict=False):
        why = "Its labels are not compared." if cost is None else "Which of its labels count as similar."
        yield f"cost of {mode}", "none" if cost is None else cost.description, why


def _as_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


class _Curve(NamedTuple):
    """SVG points in a box of 1000 by 100, the height of zero in it, and the value at its top."""

    loadings: str
    overall: str
    zero: float
    peak: float


def _curve(view: ModeView, component: int) -> _Curve:
    positions, *curves = view.curves(component)
    low, high = min(np.min(curves), 0), np.max(curves)
    xs = (1000 * (positions - positions[0]) / np.ptp(positions)).tolist()
    loadings, overall = (
        " ".join(map("{:.0f},{:.1f}".format, xs, (100 * (high - ys) / (high - low)).tolist()))
        for ys in curves
    )
    return _Curve(loadings, overall, round(100 * high / (high - low), 1), high)


def _amount(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e12 else f"{number:.3g}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if abs(share) >= 0.01 else f"{round(100 * share, 4):.2g}%"


def _times(lift: float) -> str:
    return "–" if np.isnan(lift) else f"×{lift:,.0f}" if lift >= 10 else f"×{lift:.1f}"
