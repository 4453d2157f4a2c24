"""One self-contained page that explains a model's components."""

import base64
import html
import io
from collections.abc import Collection, Iterator
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from swiftdask.analysis import drawings, plots
from swiftdask.analysis.presentation import Tables, cost_effect, presented, rolled_up, similarities, ticks
from swiftdask.analysis.refitting import STABLE
from swiftdask.analysis.resampling import Bootstrap
from swiftdask.costs import features
from swiftdask.cp.summary import ModeSummary, Summary
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.swift import SWIFT
from swiftdask.io.locations import Url, locate
from swiftdask.io.tables.ledger import Ledger
from swiftdask.native.arrays import Floats
from swiftdask.tensor import labels
from swiftdask.tensor.base import mode_number

_LEAST_RESEMBLANCE = 0.5

_PARAMETER_MEANINGS = {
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
    by: str = "loading",
    names: Tables | None = None,
    coordinates: Tables | None = None,
    bootstrap: Bootstrap | pd.DataFrame | None = None,
    unit: str | None = None,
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
    top, by
        The most labels to list for a component in each mode, and whether by ``"loading"`` or by ``"lift"``.
    names
        Display names by mode: a dict or a Series by label, or a DataFrame. There the labels are in the column
        named as the mode, else in the index or the first column, and the names in the only other column or
        in one called name, title, label or description.
    coordinates
        Tables of latitudes and longitudes by mode, to draw maps from. A `Haversine` cost brings its own.
    bootstrap
        What `bootstrap` found for this model, or its ``table``, to show stability and intervals.
    unit
        What the data count, such as "flights".
    ordered
        Modes to draw as curves, besides those that plainly have an order, such as dates and hours.
    show_samples
        Whether to show the first mode even if it is not time. It is often people, and reports get shared.
    title
        The page's heading.
    """
    location = None if path is None else locate(path)
    if location is not None and not overwrite and location.is_file():
        raise ValueError(f"{location} exists. Give another path, or overwrite=True (--force) to replace it.")
    summary, modes = presented(model, names, ordered, show_samples)
    places = {mode_number(model.modes_, mode): table for mode, table in (coordinates or {}).items()}
    resampled = bootstrap.table if isinstance(bootstrap, Bootstrap) else bootstrap
    panels = [_panel(model, number, mode, places.get(number), resampled) for number, mode in modes.items()]
    alike = similarities(summary)
    np.fill_diagonal(alike, 0)
    drawn = plots.plot_weights, plots.plot_convergence, plots.plot_similarity
    page = _template().render(
        title=title or f"Components of {' × '.join(model.modes_)}",
        model=model,
        summary=summary,
        unit=unit or _unit_of_data(model.attrs_.get("read")),
        rows_left_out=_rows_left_out(model.attrs_),
        estimator=type(model).__name__,
        panels=panels,
        top=top,
        by=by,
        components=list(_components(summary, alike, resampled)),
        level=None if resampled is None else float(resampled["level"].iloc[0]),
        stable=STABLE,
        pairs=_closest_pairs(alike),
        costs=list(_cost_effects(model, summary)),
        images=[_as_url(plot(model)) for plot in drawn],
        settings=list(_parameter_rows(model)),
        colours=plots.COLOURS,
        shows_samples=0 in modes,
    )
    if location is not None:
        location.write(page.encode(errors="replace"))
    return Report(page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(amount=_amount, percent=_percent, times=_times, ticks=ticks)
    environment.globals.update(curve=drawings.curve, map_of=drawings.map_of)
    return environment.from_string(files("swiftdask.analysis").joinpath("report.html").read_text("utf-8"))


class _Panel(NamedTuple):
    """A mode, with its levels of categories, its places, and the (2, labels, rank) ends of its intervals."""

    mode: ModeSummary
    levels: list[ModeSummary]
    places: Floats | None
    intervals: Floats | None


def _panel(
    model: CPEstimator, number: int, mode: ModeSummary, table: Any, resampled: pd.DataFrame | None
) -> _Panel:
    cost = model.costs_[number]
    intervals = None if resampled is None or number == 0 else _interval_ends(resampled, mode)
    places = None if cost is None else cost.knowledge.places
    if table is not None:
        places = features.coordinates(table, mode.labels.rename(mode.mode))
        if np.isnan(places).all():
            raise ValueError(
                f"The coordinates for {mode.mode} place none of its labels, "
                f"{labels.listing(mode.labels)}. Put those in a column called {mode.mode}."
            )
    return _Panel(mode, rolled_up(mode, cost), places, intervals)


def _interval_ends(table: pd.DataFrame, mode: ModeSummary) -> Floats:
    columns = ["loading", "low", "high"]
    if lacking := {"component", "mode", "label", *columns, "level", "stability"} - set(table.columns):
        raise ValueError(f"That is not a bootstrap's table, as it has no column {min(lacking)!r}.")
    rows = table[table["mode"].astype("str") == mode.mode]
    codes, distinct = rows["label"].factorize()
    positions = labels.locate(pd.Index(distinct), mode.labels)[codes]
    components = rows["component"].to_numpy(int)
    found = np.full((3, *mode.loadings.shape), np.nan)
    if ((positions >= 0) & (components < found.shape[2])).all():
        found[:, positions, components] = rows[columns].to_numpy(float).T
    if not np.allclose(found[0], mode.loadings, rtol=1e-3, atol=1e-5):
        raise ValueError(
            f"The bootstrap's loadings of {mode.mode} are not this model's. Give the model that was "
            "resampled, and the whole table."
        )
    return found[1:]


def _unit_of_data(read: dict[str, Any] | None) -> str:
    """Say what the data count, from how their table was read."""
    if not read or read.get("aggregate") not in (None, "sum", "count"):
        return "units"
    return f"units of {read['value']}" if read.get("value") and read.get("aggregate") != "count" else "events"


def _rows_left_out(attrs: dict[str, Any]) -> int:
    counted = Ledger.from_attrs(attrs).rows
    return sum(rows for heading, rows in counted.items() if heading not in ("read", "kept"))


def _components(summary: Summary, alike: Floats, resampled: pd.DataFrame | None) -> Iterator[dict[str, Any]]:
    rows = summary.modes[0].loadings * summary.sizes
    members = np.bincount(rows.argmax(axis=1)[rows.any(axis=1)], minlength=len(summary.sizes))
    stabilities = {}
    if resampled is not None:
        firsts = resampled.drop_duplicates("component")
        stabilities = dict(
            zip(firsts["component"].astype(int), firsts["stability"].astype(float), strict=True)
        )
    for number, (size, share) in enumerate(zip(summary.sizes, summary.shares, strict=True)):
        nearest = int(alike[number].argmax())
        yield {
            "number": number,
            "title": summary.title(number),
            "size": size,
            "share": share,
            "description": summary.description(number) if number in summary.names else None,
            "members": members[number],
            "stability": stabilities.get(number),
            "nearest": (nearest, alike[number, nearest])
            if alike[number, nearest] >= _LEAST_RESEMBLANCE
            else None,
        }


def _cost_effects(model: CPEstimator, summary: Summary) -> Iterator[tuple[str, str | None, Any]]:
    """Yield each mode, its cost in words, and how far that spread an entry. No sample is named."""
    if not isinstance(model, SWIFT):
        return
    for number, mode in enumerate(summary.modes):
        cost, relaxation, spread = model.costs_[number], model.relaxations_[number], None
        if number and cost and relaxation:
            spread = cost_effect(cost, relaxation, mode, model.factors_[number] @ model.weights_)
        yield mode.mode, None if cost is None else cost.description, spread


def _closest_pairs(alike: Any) -> list[tuple[int, int, float]]:
    pairs = [
        (first, second, alike[first, second])
        for first, second in np.argwhere(np.triu(alike) >= _LEAST_RESEMBLANCE)
    ]
    return sorted(pairs, key=lambda pair: -pair[2])[:5]


def _parameter_rows(model: CPEstimator) -> Iterator[tuple[str, str, str]]:
    """Yield names, values and meanings. Tables and starts are left out, as they may name samples."""
    parameters = {name: getattr(model, f"{name}_", value) for name, value in model.get_params().items()}
    if not isinstance(model.init, str):
        parameters["init"] = "given factors"
    if "fixed_modes" in parameters:
        parameters["fixed_modes"] = ", ".join(map(str, parameters["fixed_modes"])) or "none"
    yield from (
        (name, str(parameters[name]), why) for name, why in _PARAMETER_MEANINGS.items() if name in parameters
    )


def _as_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _amount(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e12 else f"{number:.3g}"


def _percent(share: float) -> str:
    return (
        f"{share:.1%}"
        if abs(share) >= 0.01
        else f"{share:.2%}"
        if share >= 0.001
        else f"{round(100 * share, 4):.2g}%"
    )


def _times(lift: float) -> str:
    return "–" if np.isnan(lift) else f"×{lift:,.0f}" if lift >= 10 else f"×{lift:.1f}"
