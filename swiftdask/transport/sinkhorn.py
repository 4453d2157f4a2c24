"""The paper's transport step on one block: a fixed number of Sinkhorn steps, and Δ returned whole."""

from collections.abc import Sequence

import numpy as np
import scipy.special

from swiftdask.costs.base import Cost
from swiftdask.costs.parts import Parts
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Contribution, Rows
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.transport.relaxation import Relaxation

# Fibres are stepped in batches of about this many kernel entries, which stay in cache.
_BATCH_ENTRIES = 2**18
# The range of log K up to which K and its scalings fit in float64.
_MAX_LOG_RANGE = 280


def key_products(keys: Indices, mode: int, factors: Sequence[Floats]) -> Floats:
    """Return, for each fibre along `mode`, the product of its rows in the other factors."""
    others = [factor for other, factor in enumerate(factors) if other != mode]
    return np.prod([factor[key] for factor, key in zip(others, keys.T, strict=True)], axis=0)


class SinkhornWork:
    """Its setting is the number of steps. Its whole result has each fibre's `keys` and its `delta`."""

    def __init__(self, costs: Sequence[Cost | None], relaxations: Sequence[Relaxation | None]) -> None:
        if any(cost is not None and isinstance(cost.structure, Parts) for cost in costs):
            raise ValueError(
                "The published iteration has one ρ for a whole mode, so it cannot fit a stacked tensor, "
                "whose parts each have their own. Use method='newton'."
            )
        self.costs_by_mode = {mode: cost for mode, cost in enumerate(costs) if cost is not None}
        self._relaxations = {mode: given for mode, given in enumerate(relaxations) if given is not None}

    def rows(self, block: FibreBlock) -> Rows:
        return block.rows_with(np.arange(self.costs_by_mode[block.mode].size, dtype=np.int32))

    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: int, state: Array | None
    ) -> Contribution:
        cost, indices = self.costs_by_mode[block.mode], block.column(block.mode)
        model = key_products(block.keys, block.mode, factors) @ factors[block.mode].T
        dtype = [("keys", np.int32, block.keys.shape[1:]), ("delta", float, (cost.size,))]
        whole = np.empty(block.n_fibres, dtype)
        for column, mode in enumerate(block.other_modes):
            whole["keys"][:, column] = block.rows[mode][block.keys[:, column]]

        # Fibres with equally many nonzeros stack into one array.
        counts = np.diff(block.offsets)
        for count in np.unique(counts):
            alike = np.flatnonzero(counts == count)
            n_batches = min(len(alike), 1 + len(alike) * count * cost.size // _BATCH_ENTRIES)
            for fibres in np.array_split(alike, n_batches):
                entries = block.offsets[fibres, None] + np.arange(count)
                costs = cost.columns(indices[entries].ravel()).reshape(*entries.shape, cost.size)
                whole["delta"][fibres] = _sinkhorn(
                    model[fibres], block.values[entries], costs, self._relaxations[block.mode], settings
                )
        return Contribution({}, np.zeros(()), whole=whole)


def _sinkhorn(model: Floats, data: Floats, costs: Floats, relaxation: Relaxation, steps: int) -> Floats:
    """Return Δ after `steps` steps from u = 1/I, given (fibres, entries, cells) costs."""
    log_kernel = np.maximum(-relaxation.rho * costs - 1, -1e100)
    kernel = np.exp(log_kernel) if -log_kernel.min() < _MAX_LOG_RANGE else None

    def log_product(log_scalings: Floats, axis: int) -> Floats:
        """Return log(Kv) if `axis` is that of the entries, and log(Kᵀu) if it is that of the cells."""
        log_scalings = np.expand_dims(log_scalings, 3 - axis)
        if kernel is None:
            return np.asarray(scipy.special.logsumexp(log_kernel + log_scalings, axis))
        top = log_scalings.max(axis)
        scalings = np.exp(log_scalings - top[:, None]).swapaxes(1, 2)
        return np.asarray(np.log((scalings @ kernel if axis == 1 else kernel @ scalings).squeeze(axis)) + top)

    log_model = np.log(np.maximum(model / relaxation.unit, np.finfo(float).tiny))
    log_data = np.log(data / relaxation.unit)
    log_u = np.full_like(model, -np.log(model.shape[1]))
    for _ in range(steps):
        log_kv = log_product((log_data - log_product(log_u, 2)) / (1 + relaxation.kappa), 1)
        log_u = (log_model - log_kv) * (1 - relaxation.q)
    return np.asarray(relaxation.unit * np.exp(log_model * (1 - relaxation.q) + log_kv * relaxation.q))
