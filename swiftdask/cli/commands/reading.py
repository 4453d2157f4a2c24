"""Commands that show what a model has found."""

import logging
from dataclasses import replace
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
    model_argument,
    show_samples_option,
    top_option,
)
from swiftdask.cli.outputs import Results, check_output, output_options, result_options

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


def _file_and_columns(text: str) -> tuple[str, list[str]]:
    """Split FILE[:COLUMN,...]. The colon of a URL or of a drive comes before a slash."""
    path, colon, columns = text.rpartition(":")
    has_columns = colon and not {"/", "\\"} & set(columns)
    return (input_path(path), columns.split(",")) if has_columns else (input_path(text), [])


_ModeTables: TypeAlias = tuple[tuple[str, tuple[str, list[str]]], ...]
_MODE_TABLE: dict[str, Any] = {
    "type": assignment(_file_and_columns, "MODE=FILE, such as movie=movies.csv"),
    "multiple": True,
}
_names_option = click.option(
    "--names",
    metavar="MODE=FILE[:COLUMN]",
    help="A table of display names for a mode's labels. Repeatable. For example movie=movies.csv, or "
    "origin,dest=airports.csv:city.",
    **_MODE_TABLE,
)
_encoding_option = click.option(
    "--encoding", metavar="NAME", help="Of the tables, if not UTF-8, UTF-16 or Windows-1252."
)
_by_option = click.option(
    "--by", type=click.Choice(["loading", "lift"]), default="loading", help="What ranks the labels."
)
_mode_option = click.option("--mode", help="The mode whose slices are judged. By default, the samples'.")
_reference_option = click.option(
    "--reference", metavar="INPUT", type=input_path, help="Ordinary data to judge by. By default, INPUT."
)


@click.command()
@model_argument
@top_option(5, "labels to list from each mode")
@_by_option
@_names_option
@show_samples_option
@_encoding_option
@result_options()
def components(
    model_path: str,
    top: int,
    by: str,
    names: _ModeTables,
    show_samples: bool,
    encoding: str | None,
    results: Results,
) -> None:
    """List each component's top labels, with their shares of it and their lifts."""
    from swiftdask.analysis.presentation import presented

    model, source = sd.load_model(model_path), Source([], {"encoding": encoding})
    summary, _ = presented(model, _tables_by_mode(source, names), (), show_samples)
    if not show_samples:
        summary = replace(summary, modes=(model.summary().modes[0], *summary.modes[1:]))
    show_components(summary, top, by)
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
@click.option("--ordered", metavar="MODE", multiple=True, help="Draw this mode as a curve. Repeatable.")
@show_samples_option
@click.option("--title", help="The page's heading.")
@_encoding_option
def report(model_path: str, output: str, force: bool, encoding: str | None, **options: Any) -> None:
    """Explain a model's components in one self-contained HTML page.

    The page names no sample unless --show-samples is given.
    """
    from swiftdask.io.exchange import checked_suffix

    check_output(output, force)
    checked_suffix(output, (".html", ".htm"))
    model, source = sd.load_model(model_path), Source([], {"encoding": encoding})
    options["names"] = _tables_by_mode(source, options["names"])
    options["coordinates"] = _tables_by_mode(source, options["coordinates"], may_hold_numbers=True)
    options["bootstrap"] = options["bootstrap"] and source.table(options["bootstrap"])
    sd.report(model, output, overwrite=force, **given_only(options))
    logger.info("Wrote %s", output)


def _tables_by_mode(source: Source, given: _ModeTables, *, may_hold_numbers: bool = False) -> dict[str, Any]:
    """Return each mode's columns, indexed by the column that is named as a mode, or else by the first."""
    from swiftdask.tensor.keying import key_column

    tables: dict[str, Any] = {}
    for written, (path, columns) in given:
        table, modes = source.table(path), written.split(",")
        named = (key_column(table, mode) for mode in modes)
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

    The score is for a sample's pattern, and the volume for its size. Above 4, either is unusual.
    """
    table = inputs.analyse(sd.anomalies, **_with_reference(inputs, options))
    show_table(table.sort_values("score", ascending=False), top)
    results.write(table)


@click.command()
@click.option("--sample", metavar="LABEL", required=True, help="The sample to explain.")
@top_option(20, "labels to list")
@_mode_option
@_reference_option
@result_options()
@model_and_data_options
def explain(inputs: ModelAndData, sample: str, top: int, results: Results, **options: Any) -> None:
    """Show one sample's components, and its observed and expected amounts by label."""
    table = inputs.analyse(sd.explain, sample, **_with_reference(inputs, options))
    summary = inputs.model.summary()
    for component, share in table.attrs["shares"].items():
        show(f"{share:.0%} is component {component}. {summary.title(component)}")
    show_table(table.iloc[:, :6], top)
    results.write(table)


@click.command()
@click.option("--mode", required=True, help="A mode that has a cost.")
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
@top_option(5, "labels to list from each mode")
@result_options()
@model_and_data_options
def phenotypes(inputs: ModelAndData, outcomes: OutcomeOptions, top: int, results: Results) -> None:
    """Give each component's rate of an outcome and its odds ratio, with 95% intervals.

    A table is read as the model's own was, so it needs no --modes or --value.
    """
    y = outcomes.y(inputs.source, inputs.tensor)
    groups = outcomes.column(outcomes.group, inputs.source, inputs.tensor)
    table = inputs.analyse(sd.phenotypes, y, groups=groups, top=top)
    _show_phenotypes(table, y.name, inputs.model.modes_[1:])
    results.write(table)


def _show_phenotypes(table: "pd.DataFrame", name: Any, modes: tuple[str, ...]) -> None:
    measures, labels = table.iloc[:, : -len(modes)], table.iloc[:, -len(modes) :]
    for row, held in zip(measures.itertuples(), labels.to_numpy(), strict=True):
        show(
            f"Component {row.component}: odds ratio {row.odds_ratio:.2f} ({row.low:.2f} to {row.high:.2f}) "
            f"for {name} = {row.outcome}. {row.title}\n"
            f"  The rate is {row.rate:.1%} ({row.rate_low:.1%} to {row.rate_high:.1%}) in its "
            f"{row.samples:,.0f} samples, and {row.overall_rate:.1%} in all."
        )
        for mode, text in zip(modes, held, strict=True):
            show(f"  {mode:<{max(map(len, modes))}}  {text}")
