"""The first step: each piece of the input is read once, and staged in parts of bounded size.

A part's labels are numbered among its own. Only when all are read is it known what the whole table's are.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from dask.delayed import delayed

from swiftdask.io import tns
from swiftdask.io.ingest.sources import Piece, Tables, TensorFile
from swiftdask.io.ingest.workspace import Bundle, Workspace, compute
from swiftdask.io.tables.entries import Entries, Tally
from swiftdask.io.tables.labels import added_counts, mode_labels
from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.checks import checked_labels, checked_shape

Batch = TypeVar("Batch")

_MERGED_AT_ONCE = 4


@dataclass(frozen=True)
class Staged:
    """An input that has been read.

    Attributes
    ----------
    parts, locate, key
        ``locate(key.load(), *part.load())`` gives a part's indices in the tensor, and its values.
    labels, attrs
        Those of the tensor.
    """

    parts: list[Bundle]
    locate: Callable[..., tuple[Indices, Floats]]
    key: Bundle
    labels: dict[str, pd.Index]
    attrs: dict[str, Any]


class _Summary(NamedTuple):
    """Some parts of a table, with the number of rows of each label of each mode."""

    parts: list[Bundle]
    counts: list[pd.Series]
    tally: Tally


def stage_tables(tables: Tables, options: ReadOptions, space: Workspace, client: Any) -> Staged:
    """Stage a table's rows, and find its labels."""
    stage = partial(_stage_piece, options=options, space=space)
    tasks = [delayed(stage)(piece, position) for position, piece in enumerate(tables.pieces)]
    # Where rows are in no order, every piece has most of the labels, so no process may gather them all.
    while len(tasks) > 1:
        starts = range(0, len(tasks), _MERGED_AT_ONCE)
        tasks = [delayed(_merged)(tasks[start : start + _MERGED_AT_ONCE]) for start in starts]
    (whole,) = compute(tasks, client)
    labels = {
        mode.name: mode_labels(mode, [counts], options)
        for mode, counts in zip(options.table_modes, whole.counts, strict=True)
    }
    key = space.stage("labels", list(labels.values()))
    return Staged(whole.parts, _locate_rows, key, labels, whole.tally.report(options))


def stage_tensor_file(source: TensorFile, options: ReadOptions, space: Workspace, client: Any) -> Staged:
    """Stage a tensor file's entries, and find its shape."""
    ((parts, extent),) = compute([delayed(partial(_stage_entries, source, space))()], client)
    bases, shape = tns.resolve(source.file, source.header, extent, options)
    labels = checked_labels(None, source.modes, checked_shape(shape))
    attrs = {"dialect": source.header.dialect, "index_base": bases.tolist()}
    return Staged(parts, _locate_entries, space.stage("bases", bases), labels, attrs)


def joined(batches: Iterable[tuple[Indices, Floats]]) -> tuple[Indices, Floats]:
    """Put batches of (modes, rows) indices and of values end to end."""
    columns, values = zip(*batches, strict=True)
    return np.concatenate(columns, axis=1), np.concatenate(values)


def _stage_piece(piece: Piece, position: int, options: ReadOptions, space: Workspace) -> _Summary:
    modes = range(len(options.modes))
    summary = _Summary([], [pd.Series([], dtype=np.int64) for _ in modes], Tally())
    for number, part in enumerate(_parts(piece(), lambda batch: len(batch.values), space.rows)):
        counts = [added_counts([rows.label_counts(mode) for rows in part]) for mode in modes]
        labels = [series.index for series in counts]
        bundle = space.stage(
            f"{position}-{number}", [labels, *joined(rows.coordinates(labels) for rows in part)]
        )
        summary = _merged([summary, _Summary([bundle], counts, sum((rows.tally for rows in part), Tally()))])
    return summary


def _merged(summaries: Sequence[_Summary]) -> _Summary:
    parts, counts, tallies = zip(*summaries, strict=True)
    merged = list(map(added_counts, zip(*counts, strict=True)))
    return _Summary(reduce(operator.iadd, parts, []), merged, sum(tallies, Tally()))


def _locate_rows(
    labels: list[pd.Index], own: list[pd.Index], codes: Indices, values: Floats
) -> tuple[Indices, Floats]:
    return Entries(own, list(codes), values, Tally()).coordinates(labels)


def _stage_entries(source: TensorFile, space: Workspace) -> tuple[list[Bundle], tns.Extent]:
    parts, extent = [], tns.Extent.of(np.empty((source.header.order, 0), np.int32))
    batches = tns.entry_batches(source.file, source.header)
    for number, part in enumerate(_parts(batches, lambda batch: len(batch[1]), space.rows)):
        parts.append(space.stage(str(number), joined(part)))
        extent = sum((tns.Extent.of(columns) for columns, _ in part), extent)
    return parts, extent


def _locate_entries(bases: Indices, columns: Indices, values: Floats) -> tuple[Indices, Floats]:
    return columns - bases[:, None], values


def _parts(batches: Iterable[Batch], length: Callable[[Batch], int], rows: int) -> Iterator[list[Batch]]:
    """Yield batches in lists of about `rows` rows."""
    part, held = [], 0
    for batch in batches:
        part.append(batch)
        held += length(batch)
        if 4 * held >= 3 * rows:
            yield part
            part, held = [], 0
    if part:
        yield part
