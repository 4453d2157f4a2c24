"""Naive dense references for the baselines."""

import numpy as np

from swiftdask.tensor.sparse_tensor import SparseTensor

EPSILON = 1e-10

LOSSES = {
    "squared": lambda x, m: (x - m) ** 2,
    "poisson": lambda x, m: x * np.log(np.where(x > 0, x, 1) / np.where(x > 0, m, 1)) - x + m,
    "bernoulli": lambda x, m: np.log(m + 1) - (x > 0) * np.log(m + EPSILON),
    "gamma": lambda x, m: x / (m + EPSILON) + np.log(m + EPSILON),
}


def full(factors, weights=None):
    modes = len(factors)
    operands = [part for mode, factor in enumerate(factors) for part in (factor, [mode, modes])]
    weights = np.ones(factors[0].shape[1]) if weights is None else weights
    return np.einsum(weights, [modes], *operands, list(range(modes)))


def loss_of(name, array, factors, weights=None):
    return LOSSES[name](array, full(factors, weights)).sum()


def mttkrp(array, factors, mode):
    modes = array.ndim
    operands = [part for m, factor in enumerate(factors) if m != mode for part in (factor, [m, modes])]
    return np.einsum(array, list(range(modes)), *operands, [mode, modes])


def random_factors(shape, rank, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.1, 1, (size, rank)) for size in shape]


def counts(shape, rank=3, mean=0.5, seed=0):
    """Return Poisson counts about a skewed CP model."""
    rng = np.random.default_rng(seed)
    rates = full([rng.gamma(0.7, size=(size, rank)) for size in shape])
    return rng.poisson(rates * mean / rates.mean()).astype(float)


def sparse(array, **names):
    return SparseTensor(np.argwhere(array), array[array > 0], array.shape, **names)
