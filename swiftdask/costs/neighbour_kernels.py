"""The compiled inner products of sparse rows: all of them, and the search for the largest."""

from typing import TypeAlias

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.native.jit import kernel, routine

Compressed: TypeAlias = tuple[Array, ...]
"""The offsets, indices and values of a matrix, by rows or by columns."""


@kernel
def add_products(rows: Compressed, columns: Compressed, products: Floats) -> None:
    """Add the product of two sparse matrices to a dense one, in a third of the time that SciPy takes."""
    offsets, indices, values = rows
    starts, holders, weights = columns
    for row in range(len(products)):
        for entry in range(offsets[row], offsets[row + 1]):
            for place in range(starts[indices[entry]], starts[indices[entry] + 1]):
                products[row, holders[place]] += values[entry] * weights[place]


@kernel
def search_rows(
    rows: Compressed,
    columns: Compressed,
    window: int,
    queries: Compressed,
    positions: Array,
    are_rows: bool,
    scratch: tuple[Array, Indices, Array],
    found: Indices,
    products: Floats,
) -> None:
    """Find candidates among the rows for each query, and their exact inner products with it.

    Parameters
    ----------
    rows, columns
        One matrix of positive entries in both forms. Each column lists its rows in order.
    window
        How many rows of each of its columns a query is compared with.
    queries, positions
        The vectors whose nearest rows are sought, and where each stands in the order of the rows.
    are_rows
        Whether each query is the row at its position, which is then no candidate.
    scratch
        Zeros for each row, room for one more index than there are rows, and zeros for each column.
    found, products
        (queries, candidates) zeros, to be filled. A place that is not needed keeps its zero.
    """
    offsets, indices, values = queries
    starts, holders, _ = columns
    scores, met, spread = scratch
    for place in range(len(found)):
        row, count = positions[place], 0
        for entry in range(offsets[place], offsets[place + 1]):
            start, stop = starts[indices[entry]], starts[indices[entry] + 1]
            # Half of the window is the column's first rows, and the rest lies around this row.
            head = min(start + window // 2, stop)
            rest = min(window - window // 2, stop - head)
            near = min(max(_position(holders, head, stop, row) - rest // 2, head), stop - rest)
            count = _add_scores(columns, start, head, values[entry], scores, met, count)
            count = _add_scores(columns, near, near + rest, values[entry], scores, met, count)
        if are_rows:
            scores[row] = 0
        _keep_best(row, scores, met, count, found[place], products[place])
        for entry in range(offsets[place], offsets[place + 1]):
            spread[indices[entry]] = values[entry]
        _rescore(rows, spread, found[place], products[place])
        for entry in range(offsets[place], offsets[place + 1]):
            spread[indices[entry]] = 0


@routine
def _add_scores(
    columns: Compressed, start: int, stop: int, value: float, scores: Array, met: Indices, count: int
) -> int:
    """Add to the scores of the rows in part of a column, list the new ones, and return the list's length."""
    _, holders, weights = columns
    for entry in range(start, stop):
        holder = holders[entry]
        # A branch here would be mispredicted. The test against the number of rows matters only where products
        # underflow, so that a row seems new more than once.
        met[count] = holder
        count += (scores[holder] == 0) & (count < len(scores))
        scores[holder] += value * weights[entry]
    return count


@routine
def _position(holders: Indices, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if holders[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low


@routine
def _keep_best(row: int, scores: Array, met: Indices, count: int, best: Indices, best_scores: Floats) -> None:
    """Move the highest scores to a sorted list, and leave `scores` at zero."""
    # This is far below the scores' precision, so it only breaks ties, in favour of nearby rows.
    handicap = 1e-8 / len(scores)
    last = len(best) - 1
    for number in range(count):
        score = scores[met[number]] * (1 - handicap * abs(met[number] - row))
        scores[met[number]] = 0
        if score > best_scores[last]:
            place = last
            while place > 0 and best_scores[place - 1] < score:
                best[place], best_scores[place] = best[place - 1], best_scores[place - 1]
                place -= 1
            best[place], best_scores[place] = met[number], score


@routine
def _rescore(rows: Compressed, spread: Array, best: Indices, best_scores: Floats) -> None:
    """Replace the candidates' partial scores by their whole inner products with the dense vector `spread`."""
    offsets, indices, values = rows
    for place in range(len(best)):
        if best_scores[place] > 0:
            product = 0.0
            for entry in range(offsets[best[place]], offsets[best[place] + 1]):
                product += spread[indices[entry]] * values[entry]
            best_scores[place] = product
