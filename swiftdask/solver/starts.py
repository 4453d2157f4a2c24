"""Where a fit starts."""

from typing import Any

import numpy as np

from swiftdask.runners.base import Runner
from swiftdask.solver.model import CPModel
from swiftdask.tensor.base import Tensor


def make_start(init: Any, tensor: Tensor, rank: int, runner: Runner, rng: np.random.Generator) -> CPModel:
    """Return the start that an estimator's `init` asks for."""
    if not isinstance(init, str):
        return given_start(init, tensor, rank)
    if init in ("auto", "random"):
        return random_start(tensor, rank, rng)
    raise ValueError(f"init must be 'auto', 'random', factor matrices or (weights, factors), not {init!r}.")


def random_start(tensor: Tensor, rank: int, rng: np.random.Generator) -> CPModel:
    """Return positive random factors with the tensor's mass."""
    factors = CPModel.from_factors([rng.uniform(0.1, 1.1, (size, rank)) for size in tensor.shape]).factors
    return CPModel(np.full(rank, tensor.sum() / rank), factors)


def given_start(init: Any, tensor: Tensor, rank: int) -> CPModel:
    """Check a list of factor matrices, or a pair of weights and such a list."""
    has_weights = len(init) == 2 and (init[0] is None or np.ndim(init[0]) == 1)
    given_weights, given_factors = init if has_weights else (None, init)
    weights = np.ones(rank) if given_weights is None else np.asarray(given_weights, dtype=float)
    factors = [np.asarray(factor, dtype=float) for factor in given_factors]
    expected, found = [(size, rank) for size in tensor.shape], [factor.shape for factor in factors]
    if found != expected or weights.shape != (rank,):
        raise ValueError(
            f"init must have {rank} weights and factors of shapes {expected}, not {len(weights)} and {found}."
        )
    if not all(np.isfinite(part).all() and (part >= 0).all() for part in (weights, *factors)):
        raise ValueError("init must be finite and nonnegative.")
    model = CPModel.from_factors(factors, weights)
    if not model.weights.any():
        raise ValueError("init is zero everywhere. Give a start with some positive entries, or init='auto'.")
    return model
