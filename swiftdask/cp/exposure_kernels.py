"""The compiled pass over the runs of an exposure."""

import numpy as np

from swiftdask.native.arrays import Floats, Indices
from swiftdask.native.jit import kernel


@kernel
def contract_runs(
    starts: Indices, stops: Indices, weights: Floats, factors: tuple[Floats, ...], wanted: int, out: Floats
) -> None:
    """Add to `out` the product of the runs with all of `factors` but the `wanted` one.

    `starts` is (modes, runs), and the last factor holds prefix sums. If that one is wanted, `out` has one
    more row, and receives the differences between successive rows. If none is, `out` has one row.
    """
    last, rank = len(factors) - 1, out.shape[1]
    product = np.empty(rank)
    for run in range(len(weights)):
        start, stop, sums = starts[last, run], stops[run], factors[last]
        for r in range(rank):
            product[r] = weights[run] * (1.0 if wanted == last else sums[stop, r] - sums[start, r])
        for mode in range(last):
            if mode != wanted:
                row = factors[mode][starts[mode, run]]
                for r in range(rank):
                    product[r] *= row[r]
        row = out[starts[wanted, run] if wanted >= 0 else 0]
        for r in range(rank):
            row[r] += product[r]
        if wanted == last:
            for r in range(rank):
                out[stop, r] -= product[r]
