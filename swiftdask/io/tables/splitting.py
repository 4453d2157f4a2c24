"""Cells that hold several codes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from swiftdask.io.tables.labels import TEXT, Coded, cast
from swiftdask.io.tables.sources import Batch
from swiftdask.tensor.exposure import expand_ranges

# In a list that was saved as text, a gap is one of these words without quotes. Several may follow each other.
_NULL = "(?:None|nan|NaN|null|NULL|<NA>)"
_NULL_ITEMS = rf"([\[{{,] ?){_NULL}(?:, ?{_NULL})*([,\]}}])"


def split_cells(batch: Batch, name: str, separator: str) -> Batch:
    """Repeat each row for every code in one of its cells."""
    column = cast(batch.columns[name], TEXT)
    cells = pa.array([*column.labels, ""])
    if separator == ",":  # Python, JSON and PostgreSQL write a list in brackets, and quote its items.
        is_list = pc.match_substring_regex(cells, r"^(\[[^][]*\]|\{[^{}]*\})$")
        items = pc.replace_substring_regex(cells, _NULL_ITEMS, r"\1\2")
        items = pc.replace_substring_regex(items, r"""^.['"]?|['"]?.$|['"]?, ?['"]?""", ",")
        cells = pc.if_else(is_list, items, cells)
    lists = pc.split_pattern(cells, separator)
    owners, codes = lists.value_parent_indices().to_numpy(), pc.utf8_trim_whitespace(lists.flatten())
    # A cell with no code keeps one empty one, so that its row is counted.
    is_kept = np.array(pc.not_equal(codes, ""))
    is_kept[lists.offsets[:-1].to_numpy()] |= np.bincount(owners, is_kept) == 0
    counts = np.bincount(owners[is_kept])
    rows, found = expand_ranges((np.cumsum(counts) - counts)[column.codes], np.cumsum(counts)[column.codes])
    batch = batch.take(rows)
    coded = Coded.of(pa.chunked_array([codes.filter(is_kept)]), is_text=False).take(found)
    return replace(batch, columns=batch.columns | {name: coded})
