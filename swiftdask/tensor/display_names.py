"""Reading the names that are shown in place of codes from a user's table."""

from typing import Any

import pandas as pd

from swiftdask.tensor.keying import NULL_WORDS, file_key, in_pandas, key_column, keyed, without_words
from swiftdask.tensor.labels import listing

_NAME_WORDS = ("name", "title", "label", "description")


def name_column(table: Any, labels: pd.Index, column: str | None = None) -> pd.Series:
    """Return the names in a mapping, a Series or a table as text, indexed by their codes, without the blanks.

    A table's codes are found as `keyed` finds them, or else in its first column. Its names are in its only
    other column, or in the first whose heading is, or ends in, name, title, label or description.

    Examples
    --------
    >>> table = pd.DataFrame({"row": [1, 2], "icd": ["428", "250"], "SHORT_TITLE": ["Heart failure", " "]})
    >>> name_column(table, pd.Index(["428"], name="icd")).to_dict()
    {'428': 'Heart failure'}
    """
    table = in_pandas(table)
    names = _chosen_column(table, labels, column) if isinstance(table, pd.DataFrame) else pd.Series(table)
    text = without_words(names.astype("str"), NULL_WORDS)
    return text[text.str.strip().str.len() > 0]


def _chosen_column(table: pd.DataFrame, labels: pd.Index, column: str | None) -> pd.Series:
    if isinstance(table.index, pd.RangeIndex):
        table = table.set_index(key_column(table, column) or file_key(table, labels.name))
    else:
        table = keyed(table, labels, column)
    headings = table.columns.astype(str).str.lower()
    for is_likely in (headings == "name", headings.isin(_NAME_WORDS), headings.str.endswith(_NAME_WORDS)):
        if is_likely.any():
            return table.iloc[:, int(is_likely.argmax())]
    if table.shape[1] != 1:
        raise ValueError(
            f"The names for {labels.name} need a column of labels and one of names, but beside the labels "
            f"there are: {listing(table.columns) or 'none'}. Say which holds the names "
            "(--names MODE=FILE:COLUMN), or call it 'name'."
        )
    return table.iloc[:, 0]
