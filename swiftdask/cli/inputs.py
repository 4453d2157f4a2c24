"""The INPUT argument, the options that say how to read it, and tables of the samples' outcomes."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import swiftdask as sd
from swiftdask.cli.options import (
    Command,
    Decorator,
    assignment,
    by_mode,
    connect,
    given_only,
    input_path,
    jobs_option,
    list_of,
    model_argument,
    option_group,
    scheduler_option,
)
from swiftdask.io.tables.options import AGGREGATES, CALENDAR_BINS, CYCLE_BINS, QUOTINGS

if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.tensor.base import Tensor


@dataclass(frozen=True)
class Source:
    """A command's input. Each side table is read once, however many options name it.

    Attributes
    ----------
    options
        The keywords for `swiftdask.read` that the user gave.
    selection
        Pairs of a mode, and the labels to keep or the table that lists them.
    """

    paths: list[str]
    options: dict[str, Any]
    selection: tuple[tuple[str, list[str] | str], ...] = ()
    _tables: dict[str, "pd.DataFrame"] = field(default_factory=dict)

    def read(self, like: Any = None) -> "Tensor":
        """Return the input as a tensor. A table is read as that of the fitted model `like` was.

        If that model's data were stacked, the input and the side tables may be written PART=PATH.
        """
        parts = getattr(like, "attrs_", {}).get("parts", ())
        tables = {name: _by_part(self.options[name], parts) for name in _TABLES if name in self.options}
        if not parts and all(map(_names_a_part, self.paths)):
            raise ValueError(
                "PART=PATH is for new data of a stacked model. To put tables side by side, make a store of "
                "each with ingest, and give those to stack."
            )
        tensor = sd.read(_by_part(self.paths, parts), like=like, **self.options | tables)
        kept: dict[str, list[Any]] = {}
        for mode, given in self.selection:
            labels = self.keyed_table(given, mode).index.unique() if isinstance(given, str) else given
            kept.setdefault(mode, []).extend(labels)
        return tensor.sel(**kept) if kept else tensor

    def table(self, path: str) -> "pd.DataFrame":
        """Return another of the user's tables, such as one of costs or outcomes, as it is written."""
        if path not in self._tables:
            self._tables[path] = sd.read_table(path, encoding=self.options.get("encoding"), decimal=".")
        return self._tables[path]

    def keyed_table(self, path: str, mode: str) -> "pd.DataFrame":
        """Return a table indexed by its column that is named as `mode`, or else by its first."""
        from swiftdask.tensor.keying import file_key

        table = self.table(path)
        return table.set_index(file_key(table, mode))


def _by_part(paths: Sequence[str], parts: Collection[str]) -> Any:
    """Return paths as a dict of lists by part if they are written PART=PATH, and otherwise as they are."""
    named: dict[str, list[str]] = {}
    for part, _, path in (text.partition("=") for text in paths):
        if path and part in parts:
            named.setdefault(part, []).append(path)
    if 0 < sum(map(len, named.values())) < len(paths):
        raise ValueError(f"Write each of {', '.join(paths)} as PART=PATH. The parts are {', '.join(parts)}.")
    return named or paths


def _names_a_part(text: str) -> bool:
    """Say whether a path is written NAME=PATH, and is not one that holds the sign, such as year=2024."""
    path = text.partition("=")[2]
    return bool(path) and "://" not in text and Path(path).exists() and not Path(text).exists()


def _table_path(text: str) -> str:
    """Note a path as an input, also if a part's name comes before it, or columns' names after it."""
    for path in filter(None, [text, text.partition("=")[2]]):
        input_path(path)
        if file := re.fullmatch(r"(..+):[^:/\\]+", path):
            input_path(file[1])
    return text


def _table_option(name: str, description: str) -> Decorator:
    return click.option(
        f"--{name}", metavar="[PART=]TABLE", type=_table_path, multiple=True, help=description
    )


def _flag(name: str, description: str) -> Decorator:
    return click.option(f"--{name}", is_flag=True, default=None, help=description)


def _labels(text: str) -> list[str] | str:
    return input_path(text[1:]) if text.startswith("@") else list_of()(text)


def _separator(ctx: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


_TABLES = ("join", "lookup", "observed", "missing", "origin")
_OPTIONS: dict[str, Decorator] = {
    "paths": click.argument("paths", metavar="INPUT...", nargs=-1, required=True, type=_table_path),
    "modes": click.option(
        "--modes",
        metavar="A,B,C",
        help="The columns that label the modes, the samples' first. COLUMN:BIN bins dates by calendar "
        f"({', '.join(CALENDAR_BINS)}) or by cycle ({', '.join(CYCLE_BINS)}).",
    ),
    "value": click.option(
        "--value", metavar="COLUMN", help="The column to add up. Without it, rows are counted."
    ),
    "aggregate": click.option("--aggregate", type=click.Choice(AGGREGATES), help="What a cell holds."),
    "min_count": click.option(
        "--min-count",
        metavar="N|MODE=N,...",
        type=by_mode(int),
        help="Leave out labels that are in fewer rows. A bare N spares the samples.",
    ),
    "ignore_case": _flag(
        "ignore-case", "Labels that differ only in case are one, in its commonest spelling."
    ),
    "skip_empty_values": _flag(
        "skip-empty-values", "Leave out rows with an empty value. A wide table's empty cells are unobserved."
    ),
    "empty_as_zero": _flag("empty-as-zero", "An empty value is zero, as in a pivot table."),
    "absent_as_zero": _flag("absent-as-zero", "A column that a wide file lacks is zeros, rather than empty."),
    "join": _table_option("join", "Join another table, so that cells are pairs. Repeatable. See also stack."),
    "on": click.option(
        "--on", metavar="A,B", help="The keys of a join: columns, or A=B. By default, the samples'."
    ),
    "dated_by": click.option(
        "--dated-by",
        metavar="A,B",
        help="The columns by which a window or spans filter the other joined tables.",
    ),
    "undated": _flag("undated", "Take a joined table or a lookup whole, despite a window or spans."),
    "lookup": _table_option("lookup", "Add the columns of a table with one row for each key. Repeatable."),
    "tables": click.option(
        "--tables", metavar="A,B", help="Names for the tables in TABLE.COLUMN. By default, their files'."
    ),
    "split": click.option(
        "--split",
        metavar="COLUMN=SEPARATOR",
        type=assignment(str, "COLUMN=SEPARATOR"),
        multiple=True,
        callback=lambda ctx, parameter, pairs: dict(pairs) or None,
        help="This column's cells hold several labels. Repeatable.",
    ),
    "wide": click.option("--wide", metavar="MODE", help="The other columns' names are this mode's labels."),
    "annotations": click.option(
        "--annotations", metavar="A,B", help="A wide table's columns that hold no values, or '' for none."
    ),
    "totals": click.option(
        "--totals", metavar="LABEL", multiple=True, help="Leave out the rows with this label. Repeatable."
    ),
    "no_totals": _flag("no-totals", "Rows that look like totals are data."),
    "observed": _table_option(
        "observed",
        "What was observed: spans (sample, start, end), or some modes' labels and an exposure. "
        "TABLE:[SAMPLE,]START,END names other columns.",
    ),
    "missing": _table_option("missing", "What was not observed, in the same forms."),
    "exposure_unit": click.option(
        "--exposure-unit",
        metavar="PERIODS",
        type=float,
        help="Without a mode of time, the periods in an exposure of 1. By default the window's, or one.",
    ),
    "whole_periods": _flag("whole-periods", "Count a period whole if a span touches it."),
    "literal_times": _flag(
        "literal-times", "Take an end as its first instant, and ignore differences of zone."
    ),
    "along": click.option(
        "--along",
        metavar="MODE|COLUMN:BIN",
        help="The time of spans, origins and the window. By default, the last mode with calendar bins.",
    ),
    "origin": _table_option(
        "origin", "Count time from each sample's date in TABLE, or TABLE:[SAMPLE,]COLUMN."
    ),
    "window": click.option(
        "--window", metavar="START,STOP", help="The periods to keep, without STOP: dates, or such as -12,0."
    ),
    "selection": click.option(
        "--sel",
        "selection",
        metavar="MODE=A,B|MODE=@FILE",
        type=assignment(_labels, "MODE=LABEL,LABEL or MODE=@FILE"),
        multiple=True,
        help="Keep only these labels, or those in a table. Repeatable.",
    ),
    "decimal": click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if in doubt."
    ),
    "date_format": click.option(
        "--date-format", metavar="FORMAT", help="Such as %d/%m/%Y; or unix, unix-ms or excel for numbers."
    ),
    "timezone": click.option("--timezone", metavar="NAME", help="In which to bin times, such as Asia/Tokyo."),
    "first_year": click.option(
        "--first-year", metavar="YYYY", type=int, help="Two-digit years fall in the century from this one."
    ),
    "quoting": click.option(
        "--quoting",
        type=click.Choice(QUOTINGS),
        help="How quotes in text are escaped.",
    ),
    "encoding": click.option("--encoding", metavar="NAME", help="If not UTF-8, UTF-16 or Windows-1252."),
    "separator": click.option(
        "--separator", metavar="CHARACTER", callback=_separator, help="If not a comma, semicolon, tab or bar."
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    "variable": click.option(
        "--variable", metavar="NAME", help="The array of a .mat or .npz file, or an .h5ad layer."
    ),
    "index_base": click.option(
        "--index-base", type=click.IntRange(0, 1), metavar="0|1", help="A tensor file's first index."
    ),
    "header": click.option(
        "--header/--no-header", default=None, help="Whether a .tns file's first line is its shape and count."
    ),
}


def _source(given: dict[str, Any]) -> Source:
    paths, selection = list(given.pop("paths")), given.pop("selection", ())
    if given.pop("no_totals", False):
        if "totals" in given:
            raise click.UsageError("Give --totals or --no-totals, not both.")
        given["totals"] = False
    return Source(paths, given, selection)


input_options = option_group("source", _source, _OPTIONS)
"""Adds INPUT and the reading options to a command, which takes them as ``source: Source``."""


@dataclass(frozen=True)
class ModelAndData:
    """A saved model, the input read as the model's own data were, and any client of a Dask scheduler."""

    model: Any
    tensor: "Tensor"
    client: Any
    source: Source

    def analyse(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Call a function of a model and its data, such as `anomalies`, with the options that are set."""
        return function(self.model, self.tensor, *arguments, client=self.client, **given_only(options))


def model_and_data_options(command: Command) -> Command:
    """Add MODEL, INPUT and the options for reading and running, taken as ``inputs: ModelAndData``.

    List it after a command's other decorators, so that the outputs are checked before the data are read.
    """

    @model_argument
    @input_options
    @scheduler_option()
    @jobs_option
    @functools.wraps(command)
    def opened(
        model_path: str, source: Source, scheduler: str | None, n_jobs: int | None, **options: Any
    ) -> Any:
        model = sd.load_model(model_path).set_params(n_jobs=n_jobs or -1)
        with connect(scheduler) as client:
            return command(inputs=ModelAndData(model, source.read(like=model), client, source), **options)

    return opened


@dataclass(frozen=True)
class OutcomeOptions:
    """A file with a row for each sample, and the columns of it that the user named."""

    path: str | None = None
    outcome: str | None = None
    group: str | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        if self.path is None and (self.outcome or self.group):
            raise ValueError("--outcome and --group name columns of a table. Give that with --labels.")

    def column(self, name: str | None, source: Source, tensor: "Tensor") -> "pd.Series | None":
        """Return a column by sample, or None if none was named. An empty cell is missing."""
        if name is None:
            return None
        table = self._table(source, tensor)
        if name not in table:
            raise ValueError(f"{self.path} has no column {name!r}. {_columns(table)}")
        if list(table.columns).count(name) > 1:
            raise ValueError(f"{self.path} has several columns named {name!r}. Rename all but one.")
        return table[name].str.strip().replace("", None)

    def y(self, source: Source, tensor: "Tensor") -> "pd.Series":
        """Return the outcomes by sample. One is missing if it is empty, or a word for that such as NA."""
        from swiftdask.io.tables.numbers import with_decimal_points
        from swiftdask.tensor.keying import without_words

        table = self._table(source, tensor)
        others = [name for name in table.columns if name and name not in (self.group, self.time)]
        column = self.column(self.outcome or (others[0] if len(others) == 1 else None), source, tensor)
        if column is None:
            raise ValueError(f"Name the column of {self.path} to predict with --outcome. {_columns(table)}")
        return without_words(with_decimal_points(column.fillna("")))

    def y_for(self, estimator: Any, source: Source, tensor: "Tensor") -> "pd.Series | None":
        """Return the `y` with which to fit an estimator, which must be given just where it is needed."""
        is_supervised = estimator.__sklearn_tags__().target_tags.required
        if is_supervised != (self.path is not None) and not self.group:
            raise ValueError("--model supervised-cp and --labels go together. Give both or neither.")
        return self.y(source, tensor) if is_supervised else None

    def _table(self, source: Source, tensor: "Tensor") -> "pd.DataFrame":
        from swiftdask.tensor.labels import as_numbers, is_labelled

        table = source.keyed_table(str(self.path), tensor.modes[0])
        if is_labelled(tensor.labels[tensor.modes[0]]):
            return table
        # Only a table that lists every sample shows whether its numbers start at 0 or at 1.
        numbers, size = as_numbers(table.index).rename(table.index.name), len(tensor)
        table = table.set_axis(numbers).sort_index()
        if table.index.tolist() not in (list(range(size)), list(range(1, size + 1))):
            raise ValueError(
                f"The samples have no labels, so the first column of {self.path} must number all {size:,} of "
                "them, from 0 or from 1. Leave a sample's outcome empty to leave it out."
            )
        return table


def _columns(table: "pd.DataFrame") -> str:
    return f"Beside the samples' {table.index.name!r}, it has the columns {table.columns.tolist()}."


def outcome_options(description: str, *, required: bool = False, **columns: str) -> Decorator:
    """Return a decorator that adds ``--labels`` and its columns, taken as ``outcomes: OutcomeOptions``.

    `columns` gives the help of ``--group`` and ``--time``, for a command that has them.
    """
    described = {"outcome": "The column to predict, if in doubt."} | columns
    path = click.option(
        "--labels",
        "path",
        metavar="FILE",
        type=input_path,
        required=required,
        help=f"{description} Its key is the column named as their mode, or the first.",
    )
    options: dict[str, Decorator] = {"path": path}
    for name, text in described.items():
        options[name] = click.option(f"--{name}", metavar="COLUMN", help=text)
    return option_group("outcomes", lambda given: OutcomeOptions(**given), options)


supervision_options = outcome_options("The samples' outcomes, for supervised-cp.")
