"""Count tensors drawn from a known CP model."""

from collections.abc import Sequence

import numpy as np

import swiftdask as sd

# Each gives the unnormalised chances of a column's indices, in any order.
LAWS = {
    "zipf": lambda size, rng: np.arange(5.0, size + 5) ** -1.3,
    "dirichlet": lambda size, rng: rng.gamma(0.3, size=size),
    "flat": lambda size, rng: np.arange(size) <= size // 5,
}


def planted(
    shape: Sequence[int], events: int, rank: int, *, seed: int = 0, law: str = "zipf"
) -> tuple[sd.SparseTensor, list[np.ndarray]]:
    """Return events drawn evenly from `rank` components, and the components' factors."""
    rng = np.random.default_rng(seed)
    chances = [rng.permuted([LAWS[law](size, rng) for _ in range(rank)], axis=1).T for size in shape]
    factors = [columns / columns.sum(axis=0) for columns in chances]
    columns = [np.concatenate([rng.choice(len(f), events // rank, p=p) for p in f.T]) for f in factors]
    return sd.SparseTensor(np.column_stack(columns), np.ones(len(columns[0])), shape), factors
