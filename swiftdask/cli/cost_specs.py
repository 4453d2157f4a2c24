"""Costs written as text: ``KIND:FILE:COLUMNS:option=value``.

This is only the grammar. The kinds are those of `swiftdask.costs.catalogue.NAMED`, and each one's options are
the parameters of its function, so a new cost needs nothing here. Two options concern files: ``key=COLUMN``
holds the labels, and a hierarchy's ``names=FILE`` has its titles in ``title=COLUMN``.
"""

import ast
import contextlib
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import pandas as pd

# A colon in a URL, after a drive letter or as an option's value does not separate two fields.
_FIELDS = re.compile(r"(?<!=):(?!//)(?<!\b[A-Za-z]:(?=[\\/]))")
# A path may hold an equals sign too, as in year=2024/films.csv, but it ends in a suffix. The
# option that is itself a path is the exception.
_OPTION = re.compile(r"([a-z_]+)=((?:(?<=^names=)|(?!.*[/\\].*\.(?:csv|tsv|txt|gz|parquet|xlsx)$)).*)")
# The parameters that are written without a name, each with what a message calls it and its placeholder.
_POSITIONAL = {"table": ("a file", "FILE"), "of": ("a cost", "KIND")}


@dataclass(frozen=True)
class CostSpec:
    """A cost as the user wrote it: its kinds, file and columns as `words`, and its `options`."""

    text: str
    words: tuple[str, ...]
    options: dict[str, str]

    @classmethod
    def of(cls, text: str) -> Self:
        """Split a cost's text into its fields.

        >>> spec = CostSpec.of("sets:s3://bucket/films.csv:genres:separator=:")
        >>> spec.words, spec.options
        (('sets', 's3://bucket/films.csv', 'genres'), {'separator': ':'})
        """
        fields = _FIELDS.split(text)
        options = {match[1]: match[2] for field in fields if (match := _OPTION.fullmatch(field))}
        return cls(text, tuple(field for field in fields if not _OPTION.fullmatch(field)), options)

    @property
    def inputs(self) -> list[str]:
        """The fields that may be files to read."""
        return [*self.words, *([self.options["names"]] if "names" in self.options else [])]

    def cost(self, read_table: Callable[[str], "pd.DataFrame"], mode: str = "") -> Any:
        """Return the entry of ``costs`` for a mode or a part. `read_table` gives a file's cells as text."""
        if self.text in ("auto", "none"):
            return "auto" if self.text == "auto" else None
        try:
            return _make(list(self.words), dict(self.options), read_table, mode)
        except ValueError as error:
            raise ValueError(f"The cost {self.text!r}: {error}") from None


def _make(
    words: list[str], options: dict[str, str], read_table: Callable[[str], "pd.DataFrame"], mode: str
) -> Any:
    from swiftdask.costs.catalogue import NAMED, recognise
    from swiftdask.tensor.keying import file_key

    kind = words.pop(0) if words and words[0] in NAMED else ""
    if kind and "of" in (parameters := inspect.signature(NAMED[kind]).parameters):  # It wraps another cost.
        own = {name: options.pop(name) for name in parameters if name in options}
        parts = {"of": _make(words, options, read_table, mode)} if words or options else {}
        return _call(kind, own, **parts)
    if len(words) > 2 or not (kind or (words and "." in words[0])):
        raise ValueError(
            "that is neither a kind of cost nor a file. Write KIND[:FILE[:COLUMN,...]][:OPTION=VALUE], as in "
            f"line:scale=7 or sets:movies.csv:genres. The kinds are auto, none, {', '.join(NAMED)}."
        )
    key, parts = options.pop("key", None), {}
    if kind == "hierarchy" and "names" in options:
        titles = read_table(options.pop("names"))
        # `key` is for the hierarchy's table if there is one, and for the names too if they have that column.
        parts["names"] = _titles(
            titles, key if not words or key in titles else None, options.pop("title", None)
        )
    elif key and not words:
        raise ValueError("key names a column of a file, and no file is given.")
    if not words:
        return _call(kind, options, **parts)
    table = read_table(words[0])
    key = key or file_key(table, mode)
    columns = words[1].split(",") if words[1:] else []
    table = chosen_columns(table, key, columns, may_hold_numbers=options.get("separator") != ",")
    if not (kind and "latitude" in options):
        kind, table = recognise(table, kind or None, options.get("separator", "|"))
    return _call(kind, options, table=table, **parts)


def _titles(table: "pd.DataFrame", key: str | None, title: str | None) -> "pd.DataFrame":
    """Return a table of display names. Without `key`, the recipe finds the column of codes."""
    _check_columns(table, filter(None, (key, title)))
    if title:
        table = table.drop(columns=table.columns.intersection(["name"]).difference([title]))
        table = table.rename(columns={title: "name"})
    return table.set_index(key) if key else table


def _check_columns(table: "pd.DataFrame", wanted: Iterable[str]) -> None:
    for name in wanted:
        if name not in table.columns:
            shown = ", ".join([*table.columns[:12], *["..."] * (table.shape[1] > 12)])
            raise ValueError(f"the table has no column {name!r}. It has {shown}.")


def _call(kind: str, options: dict[str, str], **parts: Any) -> Any:
    """Make a cost of its `parts`, which are a table or another cost, and of its options."""
    from swiftdask.costs.catalogue import NAMED

    parameters = inspect.signature(NAMED[kind]).parameters
    if parts.keys() - parameters.keys():
        raise ValueError(f"{kind} takes no file.")
    known = [name for name in parameters if name not in _POSITIONAL]
    if unknown := options.keys() - known:
        raise ValueError(f"{kind} has no option {min(unknown)}. It takes {', '.join(known) or 'none'}.")
    given = parts | {name: _value(text, parameters[name]) for name, text in options.items()}
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in given:
            needed, form = _POSITIONAL.get(name, (name, f"{name}=VALUE"))
            raise ValueError(f"{kind} needs {needed}: write {kind}:{form}.")
    return NAMED[kind](**given)


def _value(text: str, parameter: inspect.Parameter) -> Any:
    """Read an option as a number, several numbers, true or false, if it is one. The recipe checks it."""
    if "str" not in str(parameter.annotation):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(text.capitalize())
    return text


def chosen_columns(
    table: "pd.DataFrame", key: str, columns: list[str], *, may_hold_numbers: bool = True
) -> "pd.DataFrame":
    """Return the `columns` of a table of text, or all, indexed by `key`. Numbers get decimal points."""
    from swiftdask.io.tables.numbers import with_decimal_points

    _check_columns(table, [key, *columns])
    names = list(table.columns)
    place = names.index(key)
    # pandas and R save their row numbers as a first column without a name.
    others = [number for number, name in enumerate(names) if number != place and (name or number)]
    chosen = table[columns] if columns else table.iloc[:, others]
    if may_hold_numbers:
        chosen = chosen.apply(with_decimal_points)
    return chosen.set_index(table.iloc[:, place])
