"""Costs written as text, as the command line takes them: ``KIND:FILE:COLUMNS:option=value``."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from swiftdask.costs.features import Cycle, Features, Haversine, Line, coordinate_columns
from swiftdask.costs.given import Graph, Identity, Uniform
from swiftdask.costs.learned import Cosine, Embedding
from swiftdask.costs.recipe import LONGEST_DENSE, Recipe
from swiftdask.costs.resolve import Neighbours
from swiftdask.costs.sets import Hierarchy, Sets
from swiftdask.native.arrays import Floats
from swiftdask.tensor.labels import key_column, locate

TableReader: TypeAlias = Callable[[str], pd.DataFrame]
NumberReader: TypeAlias = Callable[[pd.Series], Floats]

SPEC_HELP = (
    "SPEC is KIND[:FILE[:COLUMN,...]][:OPTION=VALUE]... Without a file: auto, none, cosine, tfidf, fibres, "
    "embedding, line, cycle, hierarchy, uniform, identity. From a table whose first column holds the labels: "
    "matrix, graph, haversine, sets, cosine, euclidean, line, cycle, hierarchy. A matrix, coordinates or A|B "
    "sets need only the FILE. Put neighbours: before any of them to allow only the nearest moves. Examples: "
    "origin=airports.csv, movie=movies.csv:genres, hour=cycle:period=24, date=line:scale=7."
)

# A colon in a URL, after a drive letter or as an option's value does not part two fields.
_FIELDS = re.compile(r"(?<!=):(?!//)(?<!\b[A-Za-z]:(?=[\\/]))")
_OPTION = re.compile(r"([a-z]+)=([^/\\]*|.)")
_GAP = r"(?i)\\N|null|none|nan|#?n/?a|[-.?]"


class _Kind(NamedTuple):
    """How a kind is made without a file and from one, and the options that it takes."""

    alone: Callable[..., Any] | None
    from_table: Callable[..., Any] | None = None
    options: tuple[str, ...] = ()


_KINDS = {
    "auto": _Kind(lambda: "auto"),
    "none": _Kind(lambda: None),
    "cosine": _Kind(Cosine, Features),
    "presence": _Kind(Cosine),
    "tfidf": _Kind(lambda: Cosine("tfidf")),
    "fibres": _Kind(lambda: Cosine("fibres")),
    "embedding": _Kind(Embedding, None, ("dimensions",)),
    "uniform": _Kind(Uniform, None, ("cost",)),
    "identity": _Kind(Identity),
    "line": _Kind(Line, Line, ("scale",)),
    "cycle": _Kind(Cycle, Cycle, ("period", "scale")),
    "hierarchy": _Kind(Hierarchy, Hierarchy, ("separator", "prefixes")),
    "euclidean": _Kind(None, lambda table, **given: Features(table, "euclidean", **given), ("scale",)),
    "haversine": _Kind(None, Haversine, ("scale",)),
    "sets": _Kind(None, Sets, ("separator",)),
    "graph": _Kind(None, lambda table: Graph(table.reset_index(allow_duplicates=True))),
    "matrix": _Kind(None, lambda table: table),
}
_READERS: dict[str, Callable[[str], Any]] = {
    "dimensions": int,
    "k": int,
    "prefixes": lambda text: tuple(map(int, text.split(","))),
    "separator": str,
}


def parse_cost(spec: str, read_table: TableReader, to_numbers: NumberReader, mode: str = "") -> Any:
    """Return the entry of ``costs`` that `spec` describes, as `SPEC_HELP` explains.

    Parameters
    ----------
    read_table
        Reads a file as a frame of text.
    to_numbers
        Reads a column of that frame as numbers, with NaN for an empty cell.
    mode
        The mode's name. A column of that name holds the labels, unless the spec names another.
    """
    make = partial(_make, read_table=read_table, to_numbers=to_numbers, mode=mode)
    fields = _FIELDS.split(spec)
    options = {match[1]: match[2] for field in fields if (match := _OPTION.fullmatch(field))}
    words = [field for field in fields if not _OPTION.fullmatch(field)]
    try:
        if words[:1] == ["neighbours"]:
            count = _read({"k": options.pop("k")}) if "k" in options else {}
            return Neighbours(make(words[1:] or ["cosine"], options), **count)
        made = make(list(words), options)
        # A bare file leaves the choice to us, and on a long mode the full cost takes minutes, not seconds.
        is_open = words[0] not in _KINDS and isinstance(made, Recipe)
        return Neighbours(made, above=LONGEST_DENSE) if is_open else made
    except ValueError as error:
        raise ValueError(f"The cost {spec!r}: {error}") from None


def _make(
    words: list[str], options: dict[str, str], read_table: TableReader, to_numbers: NumberReader, mode: str
) -> Any:
    name = words.pop(0) if words and words[0] in _KINDS else None
    if len(words) > 2 or (name is None and not (words and "." in words[0])):
        raise ValueError(f"that is neither a kind of cost nor a file. {SPEC_HELP}")
    table = None
    if words:
        table = read_table(words[0])
        key = options.pop("key", None if name == "graph" else key_column(table, mode))
        labels, table = _chosen(table, key, words[1] if words[1:] else None)
        name, table = _recognise(name, labels, table, options.get("separator", "|"))
        table = _with_numbers(name, table, to_numbers).set_axis(labels)

    kind = _KINDS[str(name)]
    if unknown := set(options) - set(kind.options):
        raise ValueError(
            f"{name} has no option {min(unknown)}. It takes {', '.join(kind.options) or 'none'}."
        )
    if table is None and kind.alone is not None:
        return kind.alone(**_read(options))
    if table is not None and kind.from_table is not None:
        return kind.from_table(table, **_read(options))
    raise ValueError(
        f"{name} needs a file: write {name}:FILE." if table is None else f"{name} takes no file."
    )


def _read(options: dict[str, str]) -> dict[str, Any]:
    values = {}
    for name, text in options.items():
        try:
            values[name] = _READERS.get(name, float)(text)
        except ValueError:
            expected = "whole numbers" if name in _READERS else "a number"
            raise ValueError(f"{name} takes {expected}, not {text!r}.") from None
    return values


def _chosen(table: pd.DataFrame, key: str | None, columns: str | None) -> tuple[pd.Index, pd.DataFrame]:
    """Return the labels in the column `key`, or the first, and the columns named, or all the others."""
    chosen = [] if columns is None else columns.split(",")
    for name in chosen if key is None else [key, *chosen]:
        if name not in table.columns:
            raise ValueError(f"the table has no column {name!r}. It has {_names(table)}.")
    is_key = np.arange(table.shape[1]) == (0 if key is None else list(table.columns).index(key))
    # pandas and R save their row numbers as a first column without a name.
    others = table.loc[:, ~is_key & ((table.columns != "") | (np.arange(table.shape[1]) > 0))]
    return pd.Index(table.loc[:, is_key].iloc[:, 0]), table[chosen] if chosen else others


def _with_numbers(name: str, table: pd.DataFrame, to_numbers: NumberReader) -> pd.DataFrame:
    """Convert the columns that hold numbers in a table of this kind."""
    if name in ("sets", "hierarchy"):
        return table
    columns = {}
    for number, (_, given) in enumerate(table.items()):
        # A gap such as NULL or \N is refused later, and only if the data have that row's label.
        is_gap = given.str.fullmatch(_GAP) & (name != "graph" or number > 0)
        cells = given.mask(is_gap, "")
        dates = name in ("line", "cycle") and cells.str.match(r"\d{4}-\d\d").any()
        columns[number] = (
            cells.to_numpy() if dates or (name == "graph" and number == 0) else to_numbers(cells)
        )
    return pd.DataFrame(columns, table.index).set_axis(table.columns, axis=1)


def _recognise(
    name: str | None, labels: pd.Index, table: pd.DataFrame, separator: str
) -> tuple[str, pd.DataFrame]:
    """Return the kind of cost, where the table leaves no doubt of it, and the columns that it uses."""
    if name is None and (locate(labels, table.columns) >= 0).all():
        return "matrix", table
    if name in (None, "haversine") and (coordinates := coordinate_columns(table)):
        return "haversine", table[coordinates]
    if name in (None, "sets"):
        listing = table.apply(lambda cells: cells.astype(str).str.contains(separator, regex=False).mean())
        # A stray separator in a title does not make a column of sets.
        if (sets := listing > 0.01).sum() == 1:
            return "sets", table.loc[:, sets]
    if name is None:
        raise ValueError(
            f"say what kind of cost the columns {_names(table)} make, as in cosine:FILE or "
            "sets:FILE:COLUMN. The kinds for a table are "
            f"{', '.join(name for name, kind in _KINDS.items() if kind.from_table)}."
        )
    return name, table


def _names(table: pd.DataFrame) -> str:
    return ", ".join([*map(str, table.columns[:12]), *["..."] * (table.shape[1] > 12)])
