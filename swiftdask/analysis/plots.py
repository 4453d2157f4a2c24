"""Plots of a fitted model, as Matplotlib figures that show themselves in a notebook."""

import io
import textwrap
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from swiftdask.analysis.presentation import Tables, at_level, dominated, presented, similarities, ticks
from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.cp.summary import LevelChoice
from swiftdask.cp.titles import shortened
from swiftdask.estimators.base import CPEstimator

COLOURS = ("#2f6db5", "#d1702b", "#2e8b6b", "#8a5cb5", "#b5476b", "#7a7a2e")
"""One for each mode, in turn."""
_GREY, _NOTE_COLOUR = "#8a929c", "#555c66"
_SMALL_FIGURE_INCHES = (3.6, 2.7)
_DEFAULT_COMPONENTS = 12
_LABEL_LENGTH = 30


def plot_components(
    model: CPEstimator,
    components: Sequence[int] | None = None,
    *,
    top: int = 6,
    by: str = "auto",
    level: LevelChoice | None = None,
    names: Tables | None = None,
    ordered: Collection[str] = (),
    show_samples: bool = False,
) -> Figure:
    """Plot a row for each component: its top labels with their lift, or a curve for an ordered mode.

    Each part of a stacked mode has a column. Along a line or a cycle, the curve is the recovered shape, and
    the shape that the data have lies behind it in grey.

    Parameters
    ----------
    model
        A fitted estimator.
    components
        Their numbers. By default, the first twelve.
    top, by, level, names, ordered, show_samples
        As for `report`.
    """
    summary, modes = at_level(*presented(model, names, ordered, show_samples), level)
    shares, shown = summary.shares, list(modes.values())
    chosen = list(range(len(shares))[:_DEFAULT_COMPONENTS] if components is None else components)
    if top < 1 or not chosen or not all(number in range(len(shares)) for number in chosen):
        raise ValueError(f"top must be at least 1, and components some of 0 to {len(shares) - 1}.")
    withheld = {} if 0 in modes else dominated(summary)
    size = 3.6 * len(shown) + 0.6, (0.4 + 0.17 * max(top, 4)) * len(chosen) + 0.5
    figure = _NotebookFigure(size, layout="constrained")
    for component, row in zip(chosen, figure.subplots(len(chosen), len(shown), squeeze=False), strict=True):
        for place, (mode, axes) in enumerate(zip(shown, row, strict=True)):
            colour = COLOURS[place % len(COLOURS)]
            if component in withheld:
                _draw_notice(axes, "Mostly one sample, whose labels\nare drawn only with show_samples=True")
            elif not mode.is_held(component):
                _draw_notice(axes, mode.share_text(component).capitalize())
            elif mode.is_ordered:
                _draw_curve(axes, mode, component, colour)
            else:
                _draw_bars(axes, mode, component, colour, top, by)
            if component == chosen[0]:
                axes.set_title(mode.mode, fontsize=10, color=colour, weight="bold", parse_math=False)
        name = textwrap.fill(shortened(f"#{component} {summary.names.get(component, '')}", _LABEL_LENGTH), 14)
        style: dict[str, Any] = {"rotation": 0, "ha": "right", "va": "center", "weight": "bold"}
        row[0].set_ylabel(f"{name}\n{shares[component]:.0%}", parse_math=False, **style)
    key = "Bars: share of the component, and lift over the overall share. Dashed: all the data."
    if any(mode.is_ordered and mode.smeared is not None for mode in shown):
        key += " Grey: the component as the data have it."
    figure.supxlabel(key if len(shown) > 1 else key.replace(". ", ".\n"), fontsize=7, color=_NOTE_COLOUR)
    figure.align_ylabels()
    return figure


def plot_weights(model: CPEstimator) -> Figure:
    """Plot each component's share of the data."""
    shares = model.summary().shares
    figure, axes = _small_figure("Component", "Share of the data")
    axes.bar(range(len(shares)), shares, color=COLOURS[0])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_convergence(model: CPEstimator) -> Figure:
    """Plot the objective after each iteration."""
    figure, axes = _small_figure("Iteration", "Objective")
    axes.plot(model.history_["objective"], color=COLOURS[0], marker="o", markevery=[-1], markersize=4)
    axes.ticklabel_format(axis="y", scilimits=(-3, 4), useOffset=False, useMathText=True)
    axes.yaxis.get_offset_text().set_fontsize(8)
    return figure


def plot_similarity(model: CPEstimator) -> Figure:
    """Plot how alike each two components are: the product of their cosines in all modes but the samples'."""
    alike = similarities(model.summary())
    np.fill_diagonal(alike, np.nan)
    figure, axes = _small_figure("Component", "Component")
    image = axes.imshow(alike, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image).ax.tick_params(labelsize=8)
    return figure


def plot_selection(table: pd.DataFrame, stable: float) -> Figure:
    """Plot the table of a `Selection`, with a line for each other setting, and one at `stable`."""
    figure = _NotebookFigure((8, 3.2), layout="constrained")
    gain, stability = figure.subplots(1, 2, sharex=True)
    names = table.columns[1 : table.columns.get_loc("gain")]
    settings = [", ".join(f"{name} {row[name]}" for name in names) for _, row in table.iterrows()]
    for setting, rows in table.groupby(np.array(settings), sort=False):
        gain.errorbar(rows["rank"], rows["gain"], rows["error"], marker="o", markersize=4, label=setting)
        stability.plot(rows["rank"], rows["weakest"], marker="o", markersize=4)
    best = table[table["recommended"]]
    ring: dict[str, Any] = {"s": 180, "facecolors": "none", "edgecolors": "black", "zorder": 3}
    gain.scatter(best["rank"], best["gain"], label="recommended", **ring)
    stability.scatter(best["rank"], best["weakest"], **ring)
    stability.axhline(stable, color=_GREY, linestyle="--", linewidth=1)
    stability.set_ylim(0, 1.06)
    for text in gain.legend(fontsize=8, frameon=False, markerscale=0.7).get_texts():
        text.set_parse_math(False)
    _style_axes(gain, "Rank", "Held-out gain (bits)")
    _style_axes(stability, "Rank", "Stability of the weakest component")
    return figure


def plot_comparison(table: pd.DataFrame, metric: str) -> Figure:
    """Plot the table of a `Comparison`: against the noise if it varies, and otherwise against the rank."""
    figure = _NotebookFigure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    by_noise = table["noise"].nunique() > 1
    for number, (model, rows) in enumerate(table.groupby("model", sort=False)):
        style: dict[str, Any] = {"color": f"C{number}", "marker": "os"[number // 10 % 2], "markersize": 4}
        if by_noise:
            for rank, line in rows.groupby("rank", dropna=False):
                name = f"{model}, rank {rank}" if rows["rank"].nunique() > 1 else model
                axes.plot(line["noise"], line["score"], label=name, **style)
                style["alpha"] = 0.6 * style.get("alpha", 1)
        elif rows["rank"].isna().all():
            axes.axhline(rows["score"].iloc[0], color=style["color"], linestyle="--", label=model)
        else:
            axes.errorbar(rows["rank"].astype(int), rows["score"], rows["margin"], label=model, **style)
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    _style_axes(axes, "Noise" if by_noise else "Rank", metric)
    axes.yaxis.label.set_parse_math(False)
    if by_noise:
        axes.set_xticks(table["noise"].unique())
    return figure


class _NotebookFigure(Figure):
    """A figure that a notebook shows without pyplot, whose global state would keep it alive."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def _small_figure(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = _NotebookFigure(_SMALL_FIGURE_INCHES, layout="constrained")
    axes = figure.subplots()
    _style_axes(axes, x_label, y_label)
    return figure, axes


def _style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, fontsize=9)
    axes.set_ylabel(y_label, fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    axes.tick_params(labelsize=8, color=_GREY)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)


def _draw_notice(axes: Axes, notice: str) -> None:
    axes.text(0.5, 0.5, notice, ha="center", va="center", fontsize=8, color=_NOTE_COLOUR)
    axes.set(xticks=[], yticks=[], frame_on=False)


def _draw_bars(axes: Axes, mode: ModeSummary, component: int, colour: str, top: int, by: str) -> None:
    leaders = mode.leaders(component, top, by)
    bars = axes.barh(range(len(leaders)), [leader.loading for leader in leaders], color=colour)
    notes = [f"{leader.loading:.1%}  ×{leader.lift:,.1f}" for leader in leaders]
    axes.bar_label(bars, notes, padding=3, fontsize=7, color=_NOTE_COLOUR)
    labels = [shortened(leader.name, _LABEL_LENGTH) for leader in leaders]
    axes.set_yticks(range(len(leaders)), labels, fontsize=8, parse_math=False)
    axes.set(xticks=[], ylim=(top - 0.4, -0.6))
    axes.margins(x=0.7)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _draw_curve(axes: Axes, mode: ModeSummary, component: int, colour: str) -> None:
    (positions, loadings), (_, overall) = mode.curve(mode.loadings[:, component]), mode.curve(mode.overall)
    places, named = mode.along(positions), ticks(mode)
    if mode.smeared is not None:
        axes.fill_between(
            places, mode.curve(mode.smeared[:, component])[1], color=_GREY, alpha=0.35, linewidth=0
        )
    axes.fill_between(places, loadings, color=colour, alpha=0.2, linewidth=0)
    axes.plot(places, loadings, color=colour, linewidth=1.2)
    axes.plot(places, overall, color=_GREY, linestyle="--", linewidth=0.8)
    axes.set_xticks(mode.spacing[named], mode.text(named), fontsize=7, parse_math=False)
    axes.set(yticks=[], xlim=(0, 1), ylim=(0, None))
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.spines["bottom"].set_color(_GREY)
