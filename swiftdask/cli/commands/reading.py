"""Commands that show what a model has found."""

import logging
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import click

import swiftdask as sd
from swiftdask.cli.console import show, show_components, show_table
from swiftdask.cli.cost_specs import chosen_columns
from swiftdask.cli.inputs import (
    ModelAndData,
    OutcomeOptions,
    Source,
    model_and_data_options,
    outcome_options,
)
from swiftdask.cli.options import (
    assignment,
    given_only,
    input_path,
    list_of,
    model_argument,
    show_samples_option,
    top_option,
)
from swiftdask.cli.outputs import Results, check_output, output_options, result_options

if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.cp.mode_summary import ModeSummary

logger = logging.getLogger(__name__)


def _file_and_columns(text: str) -> tuple[str, list[str]]:
    """Split FILE[:COLUMN,...]. The colon of a URL or of a drive comes before a slash."""
    path, colon, columns = text.rpartition(":")
    has_columns = colon and not {"/", "\\"} & set(columns)
    return (input_path(path), columns.split(",")) if has_columns else (input_path(text), [])


def _named_file(text: str) -> tuple[str | None, str]:
    """Split [NAME=]FILE. An equals sign after a slash belongs to the path."""
    name, equals, path = text.partition("=")
    has_name = name and equals and not {"/", "\\"} & set(name)
    return (name, input_path(path)) if has_name else (None, input_path(text))


def _levels(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Return one level for all modes, a dict of them by mode, or None."""
    pairs = [text.rpartition("=")[::2] for text in texts]
    levels = {mode: int(level) if level.isdecimal() else level for mode, level in pairs}
    if len(levels) < len(pairs) or ("" in levels and len(levels) > 1):
        raise click.BadParameter("give it once for all modes, or once for each MODE.")
    return levels.get("", levels) if levels else None


_ModeTables: TypeAlias = tuple[tuple[str, tuple[str, list[str]]], ...]
_MODE_TABLE: dict[str, Any] = {
    "type": assignment(_file_and_columns, "MODE=FILE, such as movie=movies.csv"),
    "multiple": True,
}
_names_option = click.option(
    "--names",
    metavar="MODE=FILE[:COLUMN]",
    help="A table of display names for the labels of a mode or a part, or for the nodes of a level. "
    "Repeatable. For example movie=movies.csv, or origin,dest=airports.csv:city.",
    **_MODE_TABLE,
)
_encoding_option = click.option(
    "--encoding", metavar="NAME", help="Of the tables, if not UTF-8, UTF-16 or Windows-1252."
)
_by_option = click.option(
    "--by",
    type=click.Choice(["auto", "loading", "lift"]),
    default="auto",
    help="What ranks the labels. auto is by loading, but a label that nearly every sample holds counts only "
    "by its excess.",
)
_level_option = click.option(
    "--level",
    metavar="[MODE=]LEVEL",
    multiple=True,
    callback=_levels,
    help="Add labels up by a level of their hierarchy: its title, or its number from 1 for the broadest. "
    "Repeatable, with a MODE for each.",
)
_mode_option = click.option(
    "--mode", help="The mode or part whose slices are judged. By default, the samples'."
)
_reference_option = click.option(
    "--reference", metavar="INPUT", type=input_path, help="Ordinary data to judge by. By default, INPUT."
)


@click.command()
@model_argument
@top_option(5, "labels to list from each mode")
@_by_option
@_level_option
@_names_option
@show_samples_option
@_encoding_option
@result_options()
def components(
    model_path: str,
    top: int,
    by: str,
    level: Any,
    names: _ModeTables,
    show_samples: bool,
    encoding: str | None,
    results: Results,
) -> None:
    """List each component's top labels, with their shares of it and their lifts."""
    from swiftdask.analysis.presentation import at_level, dominated, presented

    model, source = sd.load_model(model_path), Source([], {"encoding": encoding})
    summary, _ = at_level(*presented(model, _tables_by_mode(source, model, names), (), show_samples), level)
    if not show_samples:
        summary = replace(summary, modes=(model.summary().modes[0], *summary.modes[1:]))
    show_components(summary, top, by)
    for component, name in dominated(summary).items():
        logger.warning("Component %d is mostly one %s, and no pattern that others share.", component, name)
    results.write(summary.table(top, by))


@click.command()
@model_argument
@click.argument("names", metavar="NUMBER=NAME...", nargs=-1, required=True, type=assignment(str, "3=Sepsis"))
def rename(model_path: str, names: tuple[tuple[str, str], ...]) -> None:
    """Name a model's components. The names are saved in it, and used wherever it is shown.

    An empty NAME removes one.
    """
    if wrong := [number for number, _ in names if not number.isdecimal()]:
        raise ValueError(f"{wrong[0]!r} is not a component's number. Write NUMBER=NAME, such as 3=Sepsis.")
    model = sd.load_model(model_path)
    model.rename({int(number): name or None for number, name in names})
    model.save(model_path, overwrite=True)
    show_table(model.summary().overview())


@click.command()
@model_argument
@output_options("FILE.html", "The page to write.")
@click.option(
    "--bootstrap",
    metavar="FILE",
    type=input_path,
    help="Show the stability and the intervals in this table, which swiftdask bootstrap wrote.",
)
@click.option(
    "--outcomes",
    metavar="[NAME=]FILE",
    multiple=True,
    type=_named_file,
    help="Show the outcomes in this table, which swiftdask phenotypes wrote. Repeatable.",
)
@click.option(
    "--groups",
    metavar="FILE[:COLUMN]",
    type=_file_and_columns,
    help="A table of the samples' groups, such as persons, to find components that are mostly one of them.",
)
@_names_option
@click.option(
    "--coordinates",
    metavar="MODE=FILE[:LAT,LON]",
    help="Draw a map of a mode whose cost has no coordinates. Repeatable.",
    **_MODE_TABLE,
)
@click.option("--unit", help="What the data count, such as flights.")
@click.option("--top", type=click.IntRange(1), help="The most labels to list for a component in each mode.")
@_by_option
@_level_option
@click.option("--ordered", metavar="MODE", multiple=True, help="Draw this mode as a curve. Repeatable.")
@show_samples_option
@click.option("--title", help="The page's heading.")
@_encoding_option
def report(model_path: str, output: str, force: bool, encoding: str | None, **options: Any) -> None:
    """Explain a model's components in one self-contained HTML page.

    Unless --show-samples is given, the page names no sample, and leaves out the labels and outcomes of a
    component that is mostly one sample or group.
    """
    from swiftdask.io.exchange import checked_suffix

    check_output(output, force)
    checked_suffix(output, (".html", ".htm"))
    model, source = sd.load_model(model_path), Source([], {"encoding": encoding})
    options["names"] = _tables_by_mode(source, model, options["names"])
    options["coordinates"] = _tables_by_mode(source, model, options["coordinates"], may_hold_numbers=True)
    options["bootstrap"] = options["bootstrap"] and source.table(options["bootstrap"])
    options["outcomes"] = _outcome_tables(source, options["outcomes"])
    options["groups"] = options["groups"] and _groups(source, model.modes_[0], *options["groups"])
    sd.report(model, output, overwrite=force, **given_only(options))
    logger.info("Wrote %s", output)


def _outcome_tables(source: Source, given: tuple[tuple[str | None, str], ...]) -> dict[str, Any]:
    """Return tables by the names that the user gave them, or else by those of their variables."""
    tables: dict[str, Any] = {}
    for given_name, path in given:
        table = source.table(path)
        name = given_name or next(iter(table.get("variable", ())), path)
        if name in tables:
            raise ValueError(
                f"Two tables of outcomes are called {name!r}. Write --outcomes NAME=FILE for each."
            )
        tables[name] = table
    return tables


def _groups(source: Source, mode: str, path: str, columns: list[str]) -> "pd.Series":
    table = source.keyed_table(path, mode)
    chosen = columns or list(table.columns)
    if len(chosen) != 1 or chosen[0] not in table:
        raise ValueError(f"Name the column of groups, as {path}:COLUMN. Beside its key it has {list(table)}.")
    return table[chosen[0]].replace("", None)


def _tables_by_mode(
    source: Source, model: Any, given: _ModeTables, *, may_hold_numbers: bool = False
) -> dict[str, Any]:
    """Return each mode's columns, indexed by the column that is named as a mode, or else by the first."""
    from swiftdask.analysis.presentation import key_name
    from swiftdask.tensor.keying import key_column

    tables: dict[str, Any] = {}
    for written, (path, columns) in given:
        table, modes = source.table(path), written.split(",")
        named = (
            key_column(table, name)
            for mode in modes
            for name in (mode, key_name(model, mode), mode.rpartition(":")[2])
        )
        key = next((name for name in named if name and name not in columns), table.columns[0])
        try:
            chosen = chosen_columns(table, key, columns, may_hold_numbers=may_hold_numbers)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        tables |= dict.fromkeys(modes, chosen[columns[0]] if len(columns) == 1 else chosen)
    return tables


@click.command()
@top_option(20, "samples to list")
@_mode_option
@_reference_option
@result_options("every sample's row")
@model_and_data_options
def anomalies(inputs: ModelAndData, top: int, results: Results, **options: Any) -> None:
    """List the samples that the components explain worst, each with its most surprising label.

    The score is for a sample's pattern, and the volume for its size. Above 4, either is unusual. Samples
    whose volume alone is unusual, such as a day without events, are listed after the others.
    """
    table = inputs.analyse(sd.anomalies, **_with_reference(inputs, options))
    ranked = table.sort_values("score", ascending=False)
    show_table(ranked, top)
    if len(rest := ranked[top:].query("abs(volume) > 4")):
        show("\nOf unusual volume:")
        show_table(rest.sort_values("volume", ascending=False, key=abs), top)
    results.write(table)


@click.command()
@click.option("--sample", metavar="LABEL", required=True, help="The sample to explain.")
@top_option(20, "labels to list")
@_mode_option
@_reference_option
@_level_option
@_names_option
@result_options()
@model_and_data_options
def explain(inputs: ModelAndData, sample: str, top: int, results: Results, **options: Any) -> None:
    """Show one sample's components, and its observed and expected amounts by label.

    The shares are the mixture under which the sample's own data are likeliest. transform also uses the costs
    and a prior, so for a sample between two components it may put the other one first.
    """
    options["names"] = _tables_by_mode(inputs.source, inputs.model, options["names"])
    table = inputs.analyse(sd.explain, sample, **_with_reference(inputs, options))
    summary = inputs.model.summary()
    for component, share in table.attrs["shares"].items():
        show(f"{share:.0%} is component {component}. {summary.title(component)}")
    show_table(table[[*table.columns[:6], *table.columns.intersection(["description"])]], top)
    results.write(table)


@click.command()
@click.option("--mode", required=True, help="A mode or a part that has a cost.")
@click.option("--sample", metavar="LABEL", help="Count only this sample's data.")
@click.option("--component", metavar="NUMBER", type=int, help="Count only what this component supplies.")
@top_option(20, "moves to list")
@result_options("every move")
@model_and_data_options
def transfers(inputs: ModelAndData, top: int, results: Results, **options: Any) -> None:
    """List the mass that the model puts on one label and the data hold on another, largest first."""
    table = inputs.analyse(sd.transfers, **options)
    show_table(table, top)
    results.write(table)


def _with_reference(inputs: ModelAndData, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options, with ``--reference`` read in the same way as the input."""
    path = options["reference"]
    reference = path and Source([path], inputs.source.options).read(like=inputs.model)
    return options | {"reference": reference}


@click.command()
@outcome_options(
    "A table of the samples' outcomes.", required=True, group="Samples that share it are not independent."
)
@click.option(
    "--adjust",
    metavar="COLUMN,...",
    type=list_of(),
    multiple=True,
    help="Columns of that table to adjust for. Numbers enter linearly. Words, and codes with leading zeros, "
    "enter as classes. Repeatable.",
)
@click.option(
    "--adjust-classes",
    metavar="COLUMN,...",
    type=list_of(),
    multiple=True,
    help="Columns to adjust for as classes even if they hold numbers, such as a store's. Repeatable.",
)
@click.option(
    "--kind",
    type=click.Choice(["auto", "classes", "amounts"]),
    help="What the outcome holds. By default numbers are amounts, unless they are a few whole ones.",
)
@top_option(5, "labels to list from each mode")
@_names_option
@result_options("the table, for report --outcomes")
@model_and_data_options
def phenotypes(
    inputs: ModelAndData,
    outcomes: OutcomeOptions,
    adjust: tuple[list[str], ...],
    adjust_classes: tuple[list[str], ...],
    names: _ModeTables,
    results: Results,
    **options: Any,
) -> None:
    """Give each component's rate of a class and its odds ratio, or its mean amount, with 95% intervals.

    A table is read as the model's own was, so it needs no --modes or --value.
    """
    from swiftdask.analysis.outcomes import numbers_if_written

    column: Any = partial(outcomes.column, source=inputs.source, tensor=inputs.tensor)
    covariates = {name: numbers_if_written(column(name)) for name in chain(*adjust)}
    covariates |= {name: column(name).astype("category") for name in chain(*adjust_classes)}
    table = inputs.analyse(
        sd.phenotypes,
        outcomes.y(inputs.source, inputs.tensor),
        adjust=covariates,
        groups=column(outcomes.group),
        names=_tables_by_mode(inputs.source, inputs.model, names),
        **options,
    )
    _show_phenotypes(table, inputs.model.summary().modes[1:])
    results.write(table)


def _show_phenotypes(table: "pd.DataFrame", modes: "tuple[ModeSummary, ...]") -> None:
    from swiftdask.analysis.findings import AMOUNT_COLUMNS, CLASS_COLUMNS, effect_text, level_text

    is_class = CLASS_COLUMNS[0] in table.columns[: -len(modes)]
    effect_name, level_name = ("odds ratio", "rate") if is_class else ("difference", "mean")
    if adjusted_for := table["adjusted_for"].iloc[0]:
        show(f"Each {effect_name} is adjusted for {adjusted_for}.")
    width = max(len(mode.mode) for mode in modes)
    for component, rows in table.groupby("component", sort=False):
        first = rows.iloc[0]
        members = f"{first['samples']:,} of {first['overall_samples']:,} samples"
        show(f"Component {component}: {members}. {first['title']}")
        for _, row in rows.iterrows():
            figures = row[list(CLASS_COLUMNS if is_class else AMOUNT_COLUMNS)].tolist()
            outcome = f"{row['variable']} = {row['outcome']}" if is_class else row["variable"]
            show(
                f"  {outcome}: {effect_name} {effect_text(figures[4:], is_class)}. The {level_name} is "
                f"{level_text(figures[:3], is_class)}, against {level_text(figures[3:4], is_class)} overall."
            )
        for mode, text in zip(modes, first.iloc[-len(modes) :], strict=True):
            show(f"  {mode.mode:<{width}}  {mode.with_share(first['component'], text)}")
