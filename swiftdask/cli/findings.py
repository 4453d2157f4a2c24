"""What the commands that try many settings share: their ranks, and a table and a plot as their outputs."""

import io
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from swiftdask.cli.groups import option_group
from swiftdask.cli.outputs import check_output

logger = logging.getLogger(__name__)

_PICTURES = (".png", ".svg", ".pdf")


def parse_ranks(text: str) -> list[int]:
    """Read ranks and ranges of them, such as 2-4,10."""
    ranks: list[int] = []
    for item in text.split(","):
        first, _, last = item.partition("-")
        if not (first.strip().isdecimal() and 1 <= int(first) <= int(last or first)):
            raise ValueError(f"{item!r} is neither a rank, such as 5, nor a rising range, such as 2-8.")
        ranks += range(int(first), int(last or first) + 1)
    return ranks


@dataclass(frozen=True)
class Outputs:
    """The files to write, each a table or a plot by its suffix."""

    files: Sequence[str] = ()
    force: bool = False

    def check(self, inputs: Sequence[str]) -> None:
        """Refuse, before any work, a file that could not be written."""
        for file in self.files:
            _suffix(file)
            check_output(file, self.force, inputs)

    def write(self, table: Any, plot: Callable[[], Any]) -> None:
        """Write `table`, or the figure that `plot` returns, to each file."""
        from swiftdask.io.exchange import export
        from swiftdask.io.locations import locate

        for file in self.files:
            if (suffix := _suffix(file)) in _PICTURES:
                picture = io.BytesIO()
                plot().savefig(picture, format=suffix[1:], dpi=150)
                locate(file).write(picture.getvalue())
            else:
                export(table, file, overwrite=self.force)
            logger.info("Wrote %s", file)


def _suffix(file: str) -> str:
    from swiftdask.io.exchange import TABLE_SUFFIXES, checked_suffix

    return checked_suffix(file, _PICTURES + TABLE_SUFFIXES)


findings_options = option_group(
    "outputs",
    lambda given: Outputs(**given),
    {
        "files": click.option(
            "-o",
            "--output",
            "files",
            metavar="FILE",
            multiple=True,
            help="Write the plot (.png, .svg, .pdf) or the table (.csv, .tsv, .parquet, .xlsx). Repeatable.",
        ),
        "force": click.option("--force", is_flag=True, help="Replace the outputs if they exist."),
    },
)
"""Adds ``-o`` and ``--force`` to a command, which takes them as ``outputs: Outputs``."""
