"""The compiled pass over the runs of an exposure."""

from typing import Any

from swiftdask.native.arrays import Floats, Indices
from swiftdask.native.jit import kernel, routine
from swiftdask.native.simd import LANES, like, load_first, store_first


@kernel
def contract_runs(
    starts: Indices, stops: Indices, weights: Floats, factors: tuple[Floats, ...], wanted: int, out: Floats
) -> None:
    """Add to `out` the product of the runs with all of `factors` but the `wanted` one.

    `starts` is (modes, runs), and the last factor holds prefix sums. If that one is wanted, `out` has one
    more row, and receives the differences between successive rows. If none is, `out` has one row.
    """
    for r in range(0, out.shape[1], LANES):
        _contract_lanes(starts, stops, weights, factors, wanted, out, r)


@routine
def _contract_lanes(
    starts: Indices,
    stops: Indices,
    weights: Floats,
    factors: tuple[Floats, ...],
    wanted: int,
    out: Floats,
    r: int,
) -> None:
    last, whole = len(factors) - 1, like(out, 0)
    for run in range(len(weights)):
        product = like(out, weights[run])
        if wanted != last:
            product *= _lanes(factors[-1], stops[run], r) - _lanes(factors[-1], starts[last, run], r)
        for mode in range(last):
            if mode != wanted:
                product *= _lanes(factors[mode], starts[mode, run], r)
        whole += product
        if wanted >= 0:
            _add(out, starts[wanted, run], r, product)
        if wanted == last:
            _add(out, stops[run], r, 0.0 - product)
    if wanted < 0:
        _add(out, 0, r, whole)


@routine
def _lanes(matrix: Floats, row: int, r: int) -> Any:
    return load_first(matrix, row * matrix.shape[1] + r, matrix.shape[1] - r)


@routine
def _add(matrix: Floats, row: int, r: int, lanes: Any) -> None:
    store_first(matrix, row * matrix.shape[1] + r, matrix.shape[1] - r, _lanes(matrix, row, r) + lanes)
