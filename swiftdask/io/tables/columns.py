"""Finding a table's header row, and the wanted columns in it."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from swiftdask.io.tables.options import CALENDAR_BINS, CYCLE_BINS

ROWS_SEARCHED = 200


class Chunk(NamedTuple):
    """Some rows of one source, with the selected columns.

    Attributes
    ----------
    source, rows
        What messages call the source and each row. A DataFrame has no name.
    cells
        An Arrow table.
    separator
        That of a text file, ``""`` for a workbook, and None for a source with types of its own.
    headers
        How many copies of the header were among the rows.
    """

    source: str
    rows: Any
    cells: Any
    separator: str | None = None
    headers: int = 0


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read.

    Attributes
    ----------
    columns
        For each name that the reader uses, the table's own.
    rest
        Whether all the other columns follow, under their own names.
    numeric
        The column that holds values.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    rest: bool = False
    numeric: str | None = None

    def header_row(self, rows: Sequence[Sequence[str]]) -> int:
        """Return the position of the row that names the columns, below any titles and notes.

        It is the first row with all the wanted names, or else the first that fills most of the columns.
        """
        names = set(map(_loosely, self.columns.values()))
        for position, row in enumerate(rows if len(names) > 1 else ()):
            if names <= set(map(_loosely, row)):
                return position
        filled = [{column for column, cell in enumerate(row) if cell.strip()} for row in rows]
        used = set().union(*filled)
        for position, columns in enumerate(filled):
            # A matrix leaves the corner above its row labels empty.
            if columns and (2 * len(columns) > len(used) or columns == used - {min(used)}):
                return position
        return 0

    def lacks_corner(self, header: Sequence[str]) -> bool:
        """Say whether a wide table's header has no name for its one column of labels."""
        return self.rest and [matches(header, column) for column in self.columns.values()] == [[]]

    def within(self, header: Sequence[str], source: str) -> dict[int, str]:
        """Return the name of each selected column, by its position in a header."""
        selected: dict[int, str] = {}
        for name, column in self.columns.items():
            found = matches(header, column) or (matches(header[:1], "") if self.rest and not selected else [])
            if len(found) > 1:
                raise ValueError(f"{source} has {len(found)} columns named {column!r}. Rename all but one.")
            if not found:
                bins = f" A date bin is one of {', '.join(CALENDAR_BINS + CYCLE_BINS)}." * (":" in column)
                split = (
                    " If those are several, put commas between them, or give the separator (--separator)."
                    * (len(header) == 1)
                )
                raise ValueError(
                    f"{source} has no column {column!r}. Its columns are {listed(header)}.{split}{bins}"
                )
            if selected.setdefault(found[0], name) != name:
                raise ValueError(f"{selected[found[0]]!r} and {name!r} name one column. Spell it one way.")
        return selected | {at: name for at, name in enumerate(header) if self.rest and at not in selected}


def matches(header: Sequence[str], name: str) -> list[int]:
    """Return the positions of a column. Case and spacing matter only between names that are alike."""
    exact = [position for position, given in enumerate(header) if given == name]
    return exact or [position for position, given in enumerate(header) if _loosely(given) == _loosely(name)]


def listed(header: Sequence[str]) -> str:
    """Return column names for a message."""
    names = [repr(name[:60]) for name in header if name]
    return ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")


def can_repeat(header: Sequence[str]) -> bool:
    """Say whether a row that equals a header is a copy of it. Numbers, as a matrix has, may well be data."""
    return bool(re.search(r"[^\W\d]", "".join(header)))


def _loosely(name: str) -> str:
    return re.sub(r"^#|[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()
