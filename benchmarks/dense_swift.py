"""SWIFT as the paper gives it, in dense NumPy: the fixed baseline for speed. It is not to be tuned."""

import numpy as np
from scipy.linalg import khatri_rao

SINKHORN_STEPS = 25
ITERATIONS = 50


def published_iteration(tensor, factors, costs, rho, lam, *, drop_empty_columns=True):
    """Return the factors after one outer iteration on a dense tensor."""
    power = lam * rho / (lam * rho + 1)
    target = np.zeros_like(tensor)
    for mode, cost in enumerate(costs):
        by_mode = np.moveaxis(tensor, mode, 0)
        data = by_mode.reshape(len(cost), -1)
        columns = np.flatnonzero(data.any(axis=0)) if drop_empty_columns else slice(None)
        kernel, delta = np.exp(-1 - rho * cost), np.zeros(data.shape)
        a, b = factors[mode] @ _other_modes(factors, mode)[columns].T, data[:, columns]
        if not drop_empty_columns:
            b = b + 1e-30  # An empty column has no scalings.
        u = np.full(a.shape, 1 / len(a))
        for _ in range(SINKHORN_STEPS):
            kv = kernel @ (b / (kernel.T @ u)) ** power
            u = (a / kv) ** power
        delta[:, columns] = u * kv
        target += np.moveaxis(delta.reshape(by_mode.shape), 0, mode) / len(costs)

    factors = list(factors)
    for mode, factor in enumerate(factors):
        others = _other_modes(factors, mode)
        ratios = np.moveaxis(target, mode, 0).reshape(len(factor), -1) / (factor @ others.T).clip(1e-300)
        factors[mode] = factor * (ratios @ others) / others.sum(axis=0)
    return factors


def _other_modes(factors, mode):
    product, *rest = factors[:mode] + factors[mode + 1 :]
    for factor in rest:
        product = khatri_rao(product, factor)
    return product
