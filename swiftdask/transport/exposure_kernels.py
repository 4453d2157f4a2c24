"""The exposure along a fibre, looked up in an `ExposureTable` as the pass goes, and so never stored."""

from typing import NamedTuple

from numba import int64

from swiftdask.native.arrays import Array, Floats, Indices, Offsets
from swiftdask.native.jit import routine


class Runs(NamedTuple):
    """An exposure, as the fibres of one block see it.

    Attributes
    ----------
    starts, stops, weights, fill
        As in an `ExposureTable`. If it depends on the fibres' own mode, its runs lie along that one.
    peak
        The largest weight.
    first_index
        The model index, along the fibres, at which the table starts.
    columns
        For each of its modes but the fibres' own, the column of the block's keys.
    indices, first_rows
        The other modes' `rows`, as the table numbers them, one after the other; and where each mode's start.
    memo
        The last index that was looked up in the first of its modes, and the range of runs found. Then the
        range of runs whose weights were last written.
    """

    starts: Indices
    stops: Indices
    weights: Floats
    fill: float
    peak: float
    first_index: int
    columns: Offsets
    indices: Indices
    first_rows: Offsets
    memo: Offsets


@routine
def find_runs(runs: Runs, keys: Indices, fibre: int) -> tuple[int, int, float]:
    """Return the range of the runs along a fibre, and a weight that divides all of its cells' weights.

    Where the range is empty, every cell has that weight.
    """
    first, last = int64(0), len(runs.weights)
    for level in range(len(runs.columns)):
        column = runs.columns[level]
        index = int64(runs.indices[runs.first_rows[column] + keys[fibre, column]])
        if level == len(runs.starts) - 1:
            return last, last, weight_at(runs, first, last, index)
        if level == 0 and index == runs.memo[0]:  # Most fibres belong to the same sample as the one before.
            first, last = runs.memo[1], runs.memo[2]
            continue
        last = _first_after(runs.starts, level, first, last, index)
        first = _first_after(runs.starts, level, first, last, index - 1)
        if level == 0:
            runs.memo[0], runs.memo[1], runs.memo[2] = index, first, last
    return first, last, runs.peak if first < last else runs.fill


@routine
def weight_at(runs: Runs, first: int, last: int, index: int) -> float:
    """Return the weight at an index, given a range of runs that differ only along their own mode."""
    run = _first_after(runs.starts, len(runs.starts) - 1, first, last, index) - 1
    weight: float = runs.weights[run] if run >= first and index < runs.stops[run] else runs.fill
    return weight


@routine
def write_weights(runs: Runs, first: int, last: int, cell_of: Indices, out: Array) -> None:
    """Put each index's weight, over the peak, in its cell of `out`, unless the last call already did."""
    if first == runs.memo[3] and last == runs.memo[4]:
        return
    runs.memo[3], runs.memo[4] = first, last
    for cell in range(len(out)):
        out[cell] = runs.fill / runs.peak
    for run in range(first, last):
        weight = runs.weights[run] / runs.peak
        for index in range(runs.starts[-1, run], min(runs.stops[run], len(cell_of))):
            out[cell_of[index]] = weight


@routine
def _first_after(starts: Indices, level: int, first: int, last: int, index: int) -> int:
    """Return the first run of a sorted range that starts after `index` in one mode, or else `last`."""
    while first < last:
        middle = (first + last) >> 1
        if starts[level, middle] <= index:
            first = middle + 1
        else:
            last = middle
    return first
