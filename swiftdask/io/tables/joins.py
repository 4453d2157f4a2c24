"""Tables that are joined on a key, such as diagnoses and medications by visit."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from swiftdask.io.tables.columns import has_column, listed
from swiftdask.io.tables.entries import Tally, labelled_tensor
from swiftdask.io.tables.labels import mode_labels
from swiftdask.io.tables.limits import check_rows
from swiftdask.io.tables.options import ReadOptions
from swiftdask.tensor.labels import locate_exactly
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)


def table_options(headers: Sequence[Sequence[str]], options: ReadOptions) -> list[ReadOptions]:
    """Return the options with which to read each table by itself: the keys, and the modes that it has.

    A table without the value is read as binary, so that its repeats do not multiply the other tables' rows.
    """
    keys = replace(options, modes=options.on or options.modes[:1], min_count=1).table_modes
    for column in options.columns:
        if not any(has_column(header, column) for header in headers):
            names = "; ".join(map(listed, headers))
            raise ValueError(f"None of the joined tables has a column {column!r}. Their columns are {names}.")
    valued = [options.value is not None and has_column(header, options.value) for header in headers]
    if sum(valued) > 1:
        raise ValueError(
            f"Several of the joined tables have the column {options.value!r}. Rename all but one."
        )

    least, split = options.least_rows(), []
    for header, has_value in zip(headers, valued, strict=True):
        own = [mode for mode in options.table_modes if has_column(header, mode.column)]
        specs = list(dict.fromkeys(mode.spec for mode in [*keys, *own]))
        if len(specs) < 2:
            raise ValueError(f"The table with the columns {listed(header)} has no mode to add to the join.")
        summed = "count" if options.aggregate == "count" else "sum"
        split.append(
            replace(
                options,
                modes=specs,
                value=options.value if has_value else None,
                aggregate=summed if has_value else "binary",
                min_count={mode.spec: least[mode] for mode in own if not mode.date_bin},
            )
        )
    return split


def join(tables: Sequence[SparseTensor], split: Sequence[ReadOptions], options: ReadOptions) -> SparseTensor:
    """Join the tables' own tensors on the keys and on every mode that they share.

    Each table's cells are distinct, so a cell of the result counts the keys under which its labels met.
    """
    labels: dict[str, pd.Index] = {}
    frames = []
    for number, (table, own) in enumerate(zip(tables, split, strict=True)):
        columns = {}
        for spec, name, codes in zip(own.modes, table.modes, table.coords.T, strict=True):
            known = labels.setdefault(spec, table.labels[name])
            columns[spec] = locate_exactly(table.labels[name], known)[codes]
        frames.append(pd.DataFrame(columns | {number: table.values}))

    joined = frames[0]
    for number, frame in enumerate(frames[1:], start=1):
        joined = _merge(joined, frame, number)

    used, codes = [], []
    for mode in options.table_modes:
        counts = pd.Series(
            np.bincount(joined[mode.spec], minlength=len(labels[mode.spec])), labels[mode.spec]
        )
        used.append(mode_labels(mode, [counts[counts > 0]], replace(options, min_count=1)))
        codes.append(locate_exactly(labels[mode.spec], used[-1])[joined[mode.spec]])
    values = joined[list(range(len(tables)))].to_numpy().prod(axis=1)
    tally = {name: sum(table.attrs[name] for table in tables) for name in vars(Tally())}
    attrs = {"read": options.for_new_data(), **tally}
    return labelled_tensor(np.array(codes), values, used, options, attrs)


def _merge(left: pd.DataFrame, right: pd.DataFrame, number: int) -> pd.DataFrame:
    shared = [column for column in left.columns if column in right.columns]
    sizes = pd.concat([frame.value_counts(shared) for frame in (left, right)], axis="columns").fillna(0)
    ours, theirs = sizes.to_numpy().T
    keys = ", ".join(shared)
    if not ours @ theirs:
        raise ValueError(f"The joined tables have no {keys} in common. Check that they spell it alike.")
    check_rows(int(ours @ theirs), f"The join on {keys}", "Join on a finer key, or raise min_count.")
    if (lonely := (int(ours[theirs == 0].sum()), int(theirs[ours == 0].sum()))) != (0, 0):
        message = "Joining table %d on %s left out distinct rows with no match: %s before it, and %s in it."
        logger.warning(message, number + 1, keys, *(f"{count:,}" for count in lonely))
    return left.merge(right, on=shared)
