"""The apostrophe that keeps a spreadsheet from running a CSV file's text as a formula."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet runs a cell that starts with one of these signs, quoted or not. Text that has apostrophes
# before the sign gets one more, so that taking one away restores any text.
_FORMULA = r"'*\s*[=+\-@]"
_SIGNED_NUMBER = r"[+-][0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?"


def guarded(texts: pd.Series) -> pd.Series:
    """Put an apostrophe before each text that a spreadsheet would run. A signed number is harmless.

    >>> guarded(pd.Series(["=1+1", "-1", "'@a"])).tolist()
    ["'=1+1", '-1', "''@a"]
    """
    return texts.mask(texts.str.match(_FORMULA) & ~texts.str.fullmatch(_SIGNED_NUMBER), "'" + texts)


def unguarded(texts: Any) -> Any:
    """Undo `guarded`, and return an Arrow array.

    >>> unguarded(["'=1+1", "'tis", "''@a"]).to_pylist()
    ['=1+1', "'tis", "'@a"]
    """
    if not pc.any(pc.starts_with(texts, "'"), min_count=0).as_py():
        return pa.array(texts) if isinstance(texts, list) else texts
    return pc.replace_substring_regex(texts, f"^'({_FORMULA})", r"\1")
