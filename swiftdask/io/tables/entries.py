"""A table's rows as a tensor's entries, in steps that work on parts of the table."""

import logging
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.tables.labels import encode, mode_labels
from swiftdask.io.tables.numbers import EmptyCellError, cell_name, to_numbers
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.totals import ends_in_total, subtotal_rows
from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.labels import locate_exactly
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tally:
    """How many rows were read, and how many were left out for an empty key or value. Tallies add up."""

    rows: int = 0
    empty_keys: int = 0
    empty_values: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    def report(self, options: ReadOptions) -> dict[str, Any]:
        """Warn of the rows that were left out, and return the attributes of the table's tensor."""
        keys = " or ".join(dict.fromkeys(mode.column for mode in options.table_modes))
        for count, column in [(self.empty_keys, keys), (self.empty_values, options.value)]:
            if count:
                logger.warning(
                    "Left out %s of %s rows for an empty %s.", f"{count:,}", f"{self.rows:,}", column
                )
        return {"read": options.for_new_data(), **vars(self)}


@dataclass(frozen=True)
class Entries:
    """The usable rows of one part of a table.

    Attributes
    ----------
    labels, codes
        For each mode, the part's distinct labels in no order, and each row's position among them.
    values
        What each row adds to its cell.
    """

    labels: list[pd.Index]
    codes: list[Indices]
    values: Floats
    tally: Tally

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, options: ReadOptions, above: float = 0) -> "Entries":
        """Bin the dates, parse the values, and leave out rows with an empty key.

        `frame` comes from `read_frames` or `select_columns`. If it is a later batch of a table, `above` is
        the sum of the earlier ones, by which a row of totals is known.
        """
        if len(options.modes) < 2:
            raise ValueError(f"A tensor needs at least two modes, but modes is {list(options.modes)}.")
        encoded = [encode(frame[mode.column], mode, options.date_format) for mode in options.table_modes]
        codes, labels = (list(items) for items in zip(*encoded, strict=True))
        keyed = np.logical_and.reduce([column >= 0 for column in codes])
        if not keyed.all():
            frame, codes = frame[keyed], [column[keyed] for column in codes]
        values = _values(frame, options)
        empty = np.isnan(values)
        if empty.any():
            values, codes = values[~empty], [column[~empty] for column in codes]
        if ends_in_total(labels, codes, values, above):
            values, codes = values[:-1], [column[:-1] for column in codes]
        if options.value and options.aggregate == "sum" and len(rows := subtotal_rows(labels, codes, values)):
            raise ValueError(
                f"{cell_name(frame[options.value], np.flatnonzero(~empty)[rows[0]])} is a total of other "
                "rows, which would count twice. Save the table without its totals and subtotals."
            )
        return cls(labels, codes, values, Tally(len(keyed), len(keyed) - len(frame), int(empty.sum())))

    def label_counts(self, mode: int) -> pd.Series:
        """Return the number of rows of each label that has any. `mode_labels` merges these."""
        counts = np.bincount(self.codes[mode], minlength=len(self.labels[mode]))
        return pd.Series(counts, self.labels[mode])[counts > 0]

    def coordinates(self, labels: Sequence[pd.Index]) -> tuple[Indices, Floats]:
        """Return (modes, rows) indices among the whole table's labels, and values, less the rare labels'."""
        columns = np.empty((len(labels), len(self.values)), dtype=np.int32)
        for column, whole, ours, codes in zip(columns, labels, self.labels, self.codes, strict=True):
            column[:] = locate_exactly(ours, whole)[codes]
        kept = (columns >= 0).all(axis=0)
        return (columns, self.values) if kept.all() else (columns[:, kept], self.values[kept])


def _values(frame: pd.DataFrame, options: ReadOptions) -> Floats:
    if options.value is None or options.aggregate == "count":
        return np.ones(len(frame))
    column = frame[options.value]
    try:
        values = to_numbers(column, options.decimal, allow_empty=options.skip_empty_values)
    except EmptyCellError as error:
        raise ValueError(f"{error} Fill it in, or give skip_empty_values.") from None
    if (negative := values < 0).any():
        row = int(negative.argmax())
        raise ValueError(
            f"{cell_name(column, row)} is negative ({values[row]:g}). "
            "Values must be nonnegative: correct it or leave out the row."
        )
    return values


def assemble(parts: Sequence[Entries], options: ReadOptions) -> SparseTensor:
    """Return the tensor of a whole table."""
    labels = [
        mode_labels(mode, [part.label_counts(number) for part in parts], options)
        for number, mode in enumerate(options.table_modes)
    ]
    attrs = sum((part.tally for part in parts), Tally()).report(options)
    located = [part.coordinates(labels) for part in parts] or [
        (np.empty((len(labels), 0), np.int32), np.empty(0))
    ]
    columns, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*located, strict=True))
    return labelled_tensor(columns, values, labels, options, attrs)


def labelled_tensor(
    columns: Indices, values: Floats, labels: Sequence[pd.Index], options: ReadOptions, attrs: dict[str, Any]
) -> SparseTensor:
    """Add up the values in each cell, and make them ones if the options ask for that."""
    named = dict(zip(options.names, labels, strict=True))
    shape = [len(index) for index in labels]
    tensor = SparseTensor(columns.T, values, shape, modes=options.names, labels=named, attrs=attrs)
    return tensor.with_values(np.ones(tensor.nnz)) if options.aggregate == "binary" else tensor
