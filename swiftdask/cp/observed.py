"""How much of a CP model lies in observed cells: the products of an exposure with the factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from swiftdask.cp.exposure_kernels import contract_runs
from swiftdask.native.arrays import Floats, frozen
from swiftdask.runners.partitioned import Partitioned, map_rows, sliced_like, sum_rows
from swiftdask.tensor.exposure import Exposure, ExposureTable
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.parts import STACKED_MODE


def denominator(exposure: Exposure | None, factors: Sequence[Floats], mode: int) -> Floats:
    """Return the product of the exposure with every factor but that of `mode`, which is not read.

    ``weights * factors[mode] * denominator`` is then each component's expected total at each label. The
    result is (size, rank), or (1, rank) if the exposure is the same for all of the mode's labels. Without an
    exposure the columns are taken to sum to one.
    """
    return _contract(exposure, factors, mode)


def observed_parts(exposure: Exposure | None, factors: Sequence[Floats]) -> Floats:
    """Return each component's sum over all cells, weighted by the exposure, at a weight of one."""
    return _contract(exposure, factors, None)[0]


def _contract(exposure: Exposure | None, factors: Sequence[Any], mode: int | None) -> Any:
    samples, *others = factors
    if exposure is None:
        return np.ones((1, others[0].shape[1]))
    if not isinstance(samples, Partitioned):
        return _contract_part(exposure, samples, others, mode)
    if 0 not in exposure.modes:
        return _contract_part(exposure, others[0] if mode == 0 else samples.sum(axis=0)[None], others, mode)
    # The product is linear in the samples' factor, so each partition gives its own rows or its own term.
    on_partitions = map_rows if mode == 0 else sum_rows
    return on_partitions(_contract_part, sliced_like(samples, _BySample(exposure)), samples, others, mode)


@dataclass(frozen=True)
class _BySample:
    exposure: Exposure

    def __getitem__(self, span: slice) -> Exposure:
        size = span.stop - span.start
        return self.exposure.renumbered(0, IndexMap(range(span.start, span.stop), range(size)), size)


def _contract_part(exposure: Exposure, samples: Floats, others: Sequence[Floats], mode: int | None) -> Floats:
    """Contract each table of the exposure with its own rows of the second mode, and join the results."""
    second, *further = others
    products = [
        _contract_table(table, [samples, second[span.start : span.stop], *further], mode)
        for span, table in exposure.tables
    ]
    if mode != STACKED_MODE or len(products) == 1:
        return reduce(np.add, products)
    pairs = zip(products, exposure.tables, strict=True)
    return np.vstack([np.broadcast_to(rows, (len(span), rows.shape[1])) for rows, (span, _) in pairs])


def _contract_table(exposure: ExposureTable, factors: Sequence[Floats], mode: int | None) -> Floats:
    rank = factors[0].shape[1]

    def column_sums(modes: Sequence[int]) -> Floats:
        return np.prod([np.einsum("ir->r", factors[m]) for m in modes if m != mode], axis=0)

    *keys, along = exposure.modes
    wanted = exposure.modes.index(mode) if mode in exposure.modes else -1
    prefix_sums = np.vstack([np.zeros(rank), np.cumsum(factors[along], axis=0)])
    operands = (*(frozen(factors[key]) for key in keys), frozen(prefix_sums))
    size = exposure.shape[exposure.modes[wanted]] if wanted >= 0 else 1
    products = np.zeros((size + 1, rank))
    starts, stops = frozen(exposure.starts), frozen(exposure.stops)
    contract_runs(starts, stops, frozen(exposure.weights - exposure.fill), operands, wanted, products)
    products = np.cumsum(products[:-1], axis=0) if mode == along else products[:-1]
    if exposure.fill:
        products += exposure.fill * column_sums(exposure.modes)
    products *= column_sums([other for other in range(len(factors)) if other not in exposure.modes])
    # Sums that cancel can leave a rounding error below zero.
    return np.maximum(products, 0, out=products)
