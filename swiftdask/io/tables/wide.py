"""Wide tables: the columns that only annotate their rows, and their empty cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swiftdask.io.tables.columns import listed, matches
from swiftdask.io.tables.coverage import Coverage, cell_numbers
from swiftdask.io.tables.labels import TEXT, Coded, folded
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.sources import VALUES, Batch
from swiftdask.native.arrays import Array
from swiftdask.tensor.labels import as_text

IF_EMPTY = (
    "Give skip_empty_values (--skip-empty-values) if empty cells were not observed, or empty_as_zero "
    "(--empty-as-zero) if they are zeros, as in a pivot table. A column that a file lacks is empty in it."
)

# Counting tools put these beside the counts, and some of them are numbers too.
_ANNOTATION = re.compile(
    r"(?i)((gene|effective|transcript)[ _.]?)?length|chr(om(osome)?)?|start|end|strand"
    r"|(entrez|tax)[ _.]?(gene[ _.]?)?id"
)


def check_header(header: Sequence[str], options: ReadOptions) -> None:
    """Refuse a count table whose columns seem to include annotations, unless the options say which do."""
    taken = {at for column in options.columns for at in matches(header, column)}
    named = [name for at, name in enumerate(header) if at not in taken and _ANNOTATION.fullmatch(name)]
    # One such name may well be a measure, but hardly a sample.
    if options.annotations is None and len(named) > (options.wide != options.table_modes[0].column):
        raise ValueError(f"The columns {listed(named)} seem to hold no values. {_advice(named)}")


def refuse_text_columns(batch: Batch, is_wrong: Array, is_gap: Array, options: ReadOptions) -> None:
    """Refuse the columns that hold as much text as numbers, given the cells that are wrong or empty."""
    names, cells = batch.columns[str(options.wide)], batch.columns[VALUES]
    is_text = (
        is_wrong
        & ~is_gap
        & cells.by_row(~cells.labels.astype("str").str.fullmatch(r"[\d\s.,eE+-]*|-?inf"), False)
    )
    if not is_text.any():
        return
    texts, numbers = (
        np.bincount(names.codes, rows, len(names.labels)) for rows in (is_text, ~is_text & ~is_gap)
    )
    if wrong := names.labels[texts >= np.maximum(numbers, 1)].tolist():
        row = int((is_text & names.by_row(names.labels.isin(wrong), False)).argmax())
        named = [name for name in names.labels if name in wrong or _ANNOTATION.fullmatch(name)]
        raise ValueError(
            f"{batch.row_name(row)}: {names.cell(row)} is {cells.cell(row)[:60]!r}, not a number. "
            + _advice([*(options.annotations or ()), *named])
        )


def _advice(columns: list[str]) -> str:
    return (
        f"Leave out every column that only describes its row, with annotations={columns} (--annotations), "
        "or name it in modes. Give annotations=[] if there is none."
    )


def absent_cells(
    headers: Sequence[pd.Index],
    load: Callable[[int], Batch],
    known: Mapping[str, pd.Index],
    options: ReadOptions,
) -> Iterator[Batch]:
    """Yield as empty the cells whose columns are lacking in every file that has their row.

    `headers` has each batch's columns of values, and `load` gives a batch by its position. The columns of
    earlier data, which are among the `known` labels, count too, unless these data have none of them.
    """
    mode = str(options.wide)

    def compared(labels: pd.Index, column: str = mode) -> pd.Index:
        return folded(as_text(labels)) if options.ignores_case(column) else as_text(labels)

    names = TEXT.append(list(headers)).unique()
    earlier = TEXT if mode == options.table_modes[0].column else known.get(mode, TEXT)
    if earlier.dtype == "str" and compared(earlier).isin(compared(names)).any():
        names = names.append(earlier)
    names = names[~compared(names).duplicated()]
    every = compared(names)
    places = {at: np.unique(every.get_indexer(compared(own))) for at, own in enumerate(headers) if len(own)}
    if all(len(own) == len(names) for own in places.values()):
        return

    def rows_of(at: int) -> Batch:
        codes = (batch := load(at)).columns[mode].codes
        return batch.take(np.flatnonzero(codes == codes.max()))

    def keys_of(rows: Batch) -> pd.DataFrame:
        columns = {own.column: rows.columns[own.column] for own in options.read_modes if own.column != mode}
        return pd.DataFrame(
            {name: own.by_row(compared(own.labels, name), "") for name, own in columns.items()}
        )

    keys = [keys_of(rows_of(at)) for at in places]
    numbers = pd.concat(keys).groupby(list(keys[0].columns)).ngroup().to_numpy()
    by_batch = dict(zip(places, np.split(numbers, np.cumsum(list(map(len, keys)))[:-1]), strict=True))
    is_given = np.zeros((numbers.max() + 1, len(names)), bool)
    for at, own in by_batch.items():
        is_given[np.ix_(own, places[at])] = True
    for at, own in by_batch.items():
        rows, columns = np.nonzero(~is_given[own])
        if len(rows):
            batch, empty = rows_of(at).take(rows), Coded.distinct(pd.Index(np.full(len(rows), np.nan)))
            cells = {mode: Coded.each(names).take(columns), VALUES: empty}
            yield replace(batch, columns=batch.columns | cells, headers=0)


def empty_cells(batches: Callable[[], Iterable[tuple[list[Coded], Array]]]) -> Coverage | None:
    """Return the cells that have an empty row, each weighted by the share of its rows that are not.

    `batches` yields the labels of the rows in every mode, and which rows are empty.
    """
    parts = [[column.take(is_gap) for column in columns] for columns, is_gap in batches()]
    keys = [Coded.joined(columns) for columns in zip(*parts, strict=True)]
    if len(keys[0].codes) == 0:
        return None
    labels = [column.labels for column in keys]
    cells, first, empty = np.unique(cell_numbers(keys, labels), return_index=True, return_counts=True)
    rows = np.zeros(len(cells))
    for columns, _ in batches():
        found = pd.Index(cells).get_indexer(pd.Index(cell_numbers(columns, labels)))
        rows += np.bincount(found[found >= 0], minlength=len(cells))
    return Coverage(list(range(len(keys))), [column.take(first) for column in keys], 1 - empty / rows, 1.0)
