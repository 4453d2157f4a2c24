"""Finding a table's header row, and the wanted columns in it."""

import re
import unicodedata
from collections.abc import Sequence

from swiftdask.io.tables.options import CALENDAR_BINS, CYCLE_BINS

ROWS_SEARCHED = 200


def header_row(rows: Sequence[Sequence[str]], wanted: Sequence[str] = ()) -> int:
    """Return the position of the row that names the columns, below any titles and notes.

    It is the first row with all the `wanted` names, or else the first that fills most of the columns.
    """
    names = set(map(_loosely, wanted))
    if len(names) > 1:
        for position, row in enumerate(rows):
            if names <= set(map(_loosely, row)):
                return position
    filled = [{column for column, cell in enumerate(row) if cell.strip()} for row in rows]
    used = set().union(*filled)
    for position, columns in enumerate(filled):
        # A matrix leaves the corner above its row labels empty.
        if columns and (2 * len(columns) > len(used) or columns == used - {min(used)}):
            return position
    return 0


def column_positions(header: Sequence[str], wanted: Sequence[str], source: str) -> list[int]:
    """Return where each wanted column is. Case and spacing matter only between names that are alike."""
    positions = []
    for name in wanted:
        found = _matches(header, name)
        if len(found) > 1:
            raise ValueError(f"{source} has {len(found)} columns named {name!r}. Rename all but one.")
        if not found:
            bins = f" A date bin is one of {', '.join(CALENDAR_BINS + CYCLE_BINS)}." if ":" in name else ""
            raise ValueError(f"{source} has no column {name!r}. Its columns are {listed(header)}.{bins}")
        positions += found
    return positions


def has_column(header: Sequence[str], name: str) -> bool:
    """Say whether a header has a column of this name."""
    return bool(_matches(header, name))


def listed(header: Sequence[str]) -> str:
    """Return column names for a message."""
    names = [repr(name[:60]) for name in header if name]
    return ", ".join(names[:40]) + (f" and {len(names) - 40:,} more" if len(names) > 40 else "")


def _matches(header: Sequence[str], name: str) -> list[int]:
    exact = [position for position, given in enumerate(header) if given == name]
    return exact or [position for position, given in enumerate(header) if _loosely(given) == _loosely(name)]


def _loosely(name: str) -> str:
    return re.sub(r"^#|[\s_-]+", "", unicodedata.normalize("NFKC", name)).casefold()
