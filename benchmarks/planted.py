"""Count tensors drawn from a known CP model."""

from collections.abc import Sequence

import numpy as np

import swiftdask as sd


def planted(
    shape: Sequence[int], events: int, rank: int, *, seed: int = 0, skewed: bool = True
) -> tuple[sd.SparseTensor, list[np.ndarray]]:
    """Return events drawn evenly from `rank` components, and the components' factors.

    A skewed column is a Zipf law in a random order. A flat one is even over a random fifth of the indices.
    """
    rng = np.random.default_rng(seed)
    factors = []
    for size in shape:
        places = np.arange(size)
        law = (places + 5.0) ** -1.3 if skewed else (places <= size // 5).astype(float)
        factors.append(rng.permuted(np.tile(law / law.sum(), (rank, 1)), axis=1).T)
    columns = [np.concatenate([rng.choice(len(f), events // rank, p=law) for law in f.T]) for f in factors]
    return sd.SparseTensor(np.column_stack(columns), np.ones(len(columns[0])), shape), factors
