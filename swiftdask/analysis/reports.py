"""One self-contained page that explains a model's components."""

import base64
import html
import io
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from swiftdask.analysis import drawings, findings, plots
from swiftdask.analysis.cost_effects import cost_effects
from swiftdask.analysis.outcomes import group_name, group_numbers
from swiftdask.analysis.presentation import (
    Tables,
    at_level,
    dominated,
    example_of,
    key_name,
    levels_of,
    presented,
    similarities,
    ticks,
)
from swiftdask.analysis.refitting import STABLE, concentrations, with_observed_rows
from swiftdask.analysis.resampling import Bootstrap
from swiftdask.costs import features
from swiftdask.cp.levels import Level
from swiftdask.cp.mode_summary import ModeSummary, percent
from swiftdask.cp.summary import LevelChoice, Summary
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.swift import SWIFT
from swiftdask.io.locations import Url, locate
from swiftdask.io.tables.ledger import Ledger
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor import labels
from swiftdask.tensor.keying import keyed
from swiftdask.tensor.parts import mode_ranges

logger = logging.getLogger(__name__)

_LEAST_RESEMBLANCE = 0.5

_PARAMETER_MEANINGS = {
    "rank": "The number of components.",
    "rho": "How sharply the fit tells similar labels apart. Smaller values blur them more.",
    "lam": "How firmly the model, and then the data, keep their mass. Smaller values ignore more outliers.",
    "resolution": "The most pools along a mode. The labels of one pool share a row of the model.",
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
    by: str = "auto",
    level: LevelChoice | None = None,
    names: Tables | None = None,
    coordinates: Tables | None = None,
    bootstrap: Bootstrap | pd.DataFrame | None = None,
    outcomes: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
    groups: Any = None,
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
        The most labels to list for a component in each mode or part, and what ranks them, as for the model's
        `components`.
    level
        A level of a hierarchy to show in place of the labels: its title, or its number from 1 for the
        broadest. A dict gives one for each mode that it names. Intervals are of labels, so a level has none.
    names
        Display names by mode, by part, or by the title of a level, such as "aisle" or "product:aisle": a dict
        or a Series by label, or a DataFrame. There the labels are in the column named as the mode, else in
        the index or the first column, and the names in the only other column or in one called name, title,
        label or description.
    coordinates
        Tables of latitudes and longitudes by mode, to draw maps from. A `Haversine` cost brings its own.
    bootstrap
        What `bootstrap` found for this model, or its ``table``, to show stability and intervals.
    outcomes
        A table from `phenotypes`, or a dict of them by the names to show: deaths, say, or the samples' ages
        or sites. No figure is shown for fewer than ten samples or groups, or for fewer than five with or
        without a class.
    groups
        Each fitted sample's group, such as the person of a hospital stay, to find components that are mostly
        one group. A `bootstrap` or `outcomes` that were given groups show those already.
    unit
        What the data count, such as "flights".
    ordered
        Modes to draw as curves, besides those that plainly have an order, such as dates and hours.
    show_samples
        Whether to show the first mode even if it is not time. It is often people, and reports get shared.
        For the same reason, the labels and outcomes of a component that is mostly one sample or group are
        shown only then.
    title
        The page's heading.
    """
    location = None if path is None else locate(path)
    if location is not None and not overwrite and location.is_file():
        raise ValueError(f"{location} exists. Give another path, or overwrite=True (--force) to replace it.")
    by_label, labelled = presented(model, names, ordered, show_samples)
    summary, modes = at_level(by_label, labelled, level)
    places = {summary.mode(mode).mode: table for mode, table in (coordinates or {}).items()}
    resampled = bootstrap.table if isinstance(bootstrap, Bootstrap) else bootstrap
    panels = [_panel(model, mode, modes[n], places.get(mode.mode), resampled) for n, mode in labelled.items()]
    tables = findings.checked_tables(outcomes, summary.shares)
    given = [table for table in [resampled, *tables] if table is not None]
    by_group = [
        (
            findings.text_of(table, "grouped_by"),
            _by_component(table, "concentration", len(summary.sizes)),
            _by_component(table, "overall_concentration", len(summary.sizes)),
        )
        for table in given
    ]
    if groups is not None:
        by_group.append((group_name(groups), *_concentrations(model, groups)))
    mostly_one = dominated(summary, [(name or model.modes_[0], own, usual) for name, own, usual in by_group])
    withheld = [] if 0 in modes else sorted(mostly_one)
    for number in withheld:
        logger.warning(
            "Component %d is mostly one %s, so the report hides its labels and outcomes. "
            "show_samples=True (--show-samples) shows them.",
            number,
            mostly_one[number],
        )
    lengths, alike = _lengths(model), similarities(summary)
    np.fill_diagonal(alike, 0)
    drawn = plots.plot_weights, plots.plot_convergence, plots.plot_similarity
    page = _template().render(
        title=title or "Components of " + " × ".join(" + ".join(axis) for axis in lengths),
        model=model,
        summary=summary,
        unit=unit or _unit_of_data(model),
        rows_left_out=_rows_left_out(model.attrs_),
        estimator=type(model).__name__,
        lengths=lengths,
        panels=panels,
        top=top,
        by=by,
        components=list(
            _cards(summary, _member_counts(model, summary), alike, resampled, mostly_one, withheld)
        ),
        has_groups=any(name for name, *_ in by_group),
        outcomes=[outcome for table in tables for outcome in findings.shown_outcomes(table, withheld)],
        fewest_members=findings.FEWEST_MEMBERS,
        fewest_cases=findings.FEWEST_CASES,
        confidence=None if resampled is None else float(resampled["level"].iloc[0]),
        stable=STABLE,
        pairs=_closest_pairs(alike),
        costs=list(cost_effects(model, by_label, withheld)) if isinstance(model, SWIFT) else [],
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
    environment.filters.update(
        amount=_amount, percent=percent, times=_times, ticks=ticks, of_component=findings.of_component
    )
    environment.globals.update(curve=drawings.curve, map_of=drawings.map_of, example_of=example_of)
    return environment.from_string(files("swiftdask.analysis").joinpath("report.html").read_text("utf-8"))


class _Panel(NamedTuple):
    """One mode or part, as every component's card shows it.

    Attributes
    ----------
    level
        The title of the level by which `mode` is added up, if one was asked for.
    levels
        The other levels to list, each with the mode added up by it.
    places, intervals
        The labels' coordinates, and the (2, labels, rank) ends of their intervals.
    """

    mode: ModeSummary
    level: str | None = None
    levels: Sequence[tuple[Level, ModeSummary]] = ()
    places: Floats | None = None
    intervals: Floats | None = None


def _panel(
    model: CPEstimator, mode: ModeSummary, shown: ModeSummary, table: Any, resampled: pd.DataFrame | None
) -> _Panel:
    """Gather what goes with a mode's labels, unless it is `shown` by the nodes of a level."""
    cost = model.fitted_.named_modes[mode.mode].cost
    intervals = None if resampled is None or mode.axis == 0 else _interval_ends(resampled, mode)
    if shown is not mode:
        return _Panel(shown, str(shown.labels.name))
    places = None if cost is None else cost.knowledge.places
    if table is not None:
        own = mode.labels.rename(mode.mode)
        places = features.coordinates(keyed(table, own, key_name(model, mode.mode)), own)
        if np.isnan(places).all():
            raise ValueError(
                f"The coordinates for {mode.mode} place none of its labels, "
                f"{labels.listing(mode.labels)}. Put those in a column called {mode.mode}."
            )
    levels = [(level, mode.rolled_up(level)) for level in levels_of(mode)]
    return _Panel(mode, None, levels, places, intervals)


def _lengths(model: CPEstimator) -> list[dict[str, int]]:
    """Return each mode's length by its name, or the lengths of its parts."""
    lengths: list[dict[str, int]] = [{} for _ in model.modes_]
    for name, (axis, span) in mode_ranges(model.modes_, model.shape_, model.fitted_.parts).items():
        lengths[axis][name] = len(span)
    return lengths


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


def _unit_of_data(model: CPEstimator) -> str:
    """Say what the data count, from how their tables were read."""

    def unit(read: dict[str, Any] | None) -> str:
        if not read or read.get("aggregate") not in (None, "sum", "count"):
            return "entries" if read and read["aggregate"] == "binary" else "units"
        is_summed = read.get("value") and read.get("aggregate") != "count"
        return f"units of {read['value']}" if is_summed else "events"

    every = [part.attrs for part in model.fitted_.parts.values()] or [model.attrs_]
    first, *others = {unit(attrs.get("read")) for attrs in every}
    return "units" if others else first


def _rows_left_out(attrs: dict[str, Any]) -> int:
    counted = Ledger.from_attrs(attrs).rows
    return sum(rows for heading, rows in counted.items() if heading not in ("read", "kept"))


def _by_component(table: pd.DataFrame | None, column: str, rank: int) -> Floats:
    """Return a column that repeats one number for each component, or NaN without it."""
    found = np.full(rank, np.nan)
    if table is not None and column in table:
        firsts = table.drop_duplicates("component")
        found[firsts["component"].to_numpy(int)] = pd.to_numeric(firsts[column])
    return found


def _concentrations(model: CPEstimator, groups: Any) -> tuple[Floats, Floats]:
    if model.fitted_.samples is None:
        raise ValueError(
            "The model was saved without its samples, so groups cannot be matched to them. Give the groups "
            "to bootstrap or to phenotypes, and their table to the report."
        )
    amounts = with_observed_rows(model.calibrated().factors, model.exposure_)[0]
    return concentrations(amounts, group_numbers(groups, model.labels_[model.modes_[0]]))


def _member_counts(model: CPEstimator, summary: Summary) -> Array:
    """Return the number of samples in whose observed data each component is the largest, if they are read."""
    rows = summary.modes[0].loadings * summary.sizes
    if len(rows) and model.exposure_ is not None:
        weights, factors = model.calibrated()
        rows = with_observed_rows(factors, model.exposure_)[0] * weights
    return np.bincount(rows.argmax(axis=1)[rows.any(axis=1)], minlength=len(summary.sizes))


class _Card(NamedTuple):
    """What the page says of one component, apart from its labels.

    Attributes
    ----------
    mostly_one
        What the samples or the groups are called, if one of them holds most of it.
    is_withheld
        Whether its labels are kept off the page for that reason.
    nearest
        The component that it most resembles and their similarity, if that is high.
    """

    number: int
    title: str
    description: str | None
    size: float
    share: float
    members: int
    stability: float
    mostly_one: str | None
    is_withheld: bool
    nearest: tuple[int, float] | None


def _cards(
    summary: Summary,
    members: Array,
    alike: Floats,
    resampled: pd.DataFrame | None,
    mostly_one: dict[int, str],
    withheld: Collection[int],
) -> Iterator[_Card]:
    stabilities = _by_component(resampled, "stability", len(summary.sizes))
    for number, nearest in enumerate(alike.argmax(axis=1)):
        is_withheld, name = number in withheld, summary.names.get(number)
        description = f"Mostly one {mostly_one[number]}" if is_withheld else summary.description(number)
        resembles = alike[number, nearest] >= _LEAST_RESEMBLANCE
        yield _Card(
            number,
            name or description,
            description if name else None,
            summary.sizes[number],
            summary.shares[number],
            members[number],
            stabilities[number],
            mostly_one.get(number),
            is_withheld,
            (nearest, alike[number, nearest]) if resembles else None,
        )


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
    for name, meaning in _PARAMETER_MEANINGS.items():
        if name in parameters:
            yield name, _as_text(parameters[name]), meaning


def _as_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{mode}: {_as_text(each)}" for mode, each in value.items())
    return f"{value.nunique():,} given pools" if isinstance(value, pd.Series) else str(value)


def _as_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _amount(number: float) -> str:
    return f"{number:,.0f}" if 100 <= number < 1e12 else f"{number:.3g}"


def _times(lift: float) -> str:
    return "–" if np.isnan(lift) else f"×{lift:,.0f}" if lift >= 10 else f"×{lift:.1f}"
