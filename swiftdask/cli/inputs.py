"""The INPUT argument, and the options that say how to read it."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import click

from swiftdask.cli.groups import Decorator, by_mode, option_group
from swiftdask.io.tables.options import AGGREGATES, CALENDAR_BINS, CYCLE_BINS

if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.tensor.base import Tensor


@dataclass(frozen=True)
class Source:
    """A command's input: its paths, and the keywords for `swiftdask.read` that the user gave."""

    paths: list[str]
    options: dict[str, Any]

    @property
    def all_paths(self) -> list[str]:
        """The paths, and those of the joined tables."""
        return [*self.paths, *self.options.get("join", ())]

    def read(self) -> "Tensor":
        """Return the input as a tensor. It is read once."""
        return self._tensor

    @cached_property
    def _tensor(self) -> "Tensor":
        from swiftdask.io.reading import read

        return read(self.paths, **self.options)

    def read_for(self, model: Any) -> "Tensor":
        """Return the input as a tensor, with a table read as a fitted model's own was."""
        from swiftdask.io.reading import holds_tables

        if not holds_tables(self.paths, encoding=self.options.get("encoding")):
            return self.read()
        recorded = {"modes": model.modes_} | model.attrs_.get("read", {})
        if "join" not in self.options:
            recorded.pop("on", None)
        return Source(self.paths, recorded | self.options).read()

    def read_table(self, path: str) -> "pd.DataFrame":
        """Read another of the user's tables, such as one of costs or outcomes, as text."""
        from swiftdask.io.reading import read_table

        return read_table(path, encoding=self.options.get("encoding"))


def _separator(ctx: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


_OPTIONS: dict[str, Decorator] = {
    "paths": click.argument("paths", metavar="INPUT...", nargs=-1, required=True),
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
    "skip_empty_values": click.option(
        "--skip-empty-values", is_flag=True, default=None, help="Leave out rows with an empty value."
    ),
    "join": click.option("--join", metavar="TABLE", multiple=True, help="Join another table. Repeatable."),
    "on": click.option("--on", metavar="A,B", help="The keys of the join. By default, the samples' column."),
    "decimal": click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if in doubt."
    ),
    "date_format": click.option(
        "--date-format", metavar="FORMAT", help="Such as %d/%m/%Y; or unix, unix-ms or excel for numbers."
    ),
    "encoding": click.option("--encoding", metavar="NAME", help="If not UTF-8, UTF-16 or Windows-1252."),
    "separator": click.option(
        "--separator", metavar="CHARACTER", callback=_separator, help="If not a comma, semicolon, tab or bar."
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    "variable": click.option("--variable", metavar="NAME", help="The tensor in a MATLAB file."),
    "index_base": click.option(
        "--index-base", type=click.IntRange(0, 1), metavar="0|1", help="A tensor file's first index."
    ),
    "header": click.option(
        "--header/--no-header", default=None, help="Whether a .tns file's first line is its shape and count."
    ),
}

input_options = option_group("source", lambda given: Source(list(given.pop("paths")), given), _OPTIONS)
"""Adds INPUT and the reading options to a command, which takes them as ``source: Source``."""
