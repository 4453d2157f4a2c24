"""The most that is read into one process's memory."""

import math
from collections.abc import Sequence

MOST_ROWS = 100_000_000
MOST_BYTES = 4 * 2**30
MOST_WORKBOOK_BYTES = 2**30
MOST_DENSE_CELLS = 50_000_000
MOST_PERIODS = 1_000_000

_INGEST = "Ingest it into a store, which works out of core."


def check_rows(rows: int, name: str, remedy: str = _INGEST) -> None:
    """Refuse more rows or entries than are read into memory."""
    if rows > MOST_ROWS:
        raise ValueError(f"{name} has more than {MOST_ROWS:,} rows, the limit in memory. {remedy}")


def check_bytes(size: int, name: str) -> None:
    """Refuse larger files than are read into memory."""
    if size > MOST_BYTES:
        raise ValueError(f"{name} is larger than {MOST_BYTES // 2**30} GiB, the limit in memory. {_INGEST}")


def check_cells(shape: Sequence[int], name: str) -> None:
    """Refuse to make a dense array past the limit."""
    if math.prod(shape) > MOST_DENSE_CELLS:
        raise ValueError(
            f"{name} has shape {shape}, over the limit of {MOST_DENSE_CELLS:,} cells for dense input."
        )
