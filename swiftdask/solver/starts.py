"""Where a fit starts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.cp.model import CPModel, floored
from swiftdask.native.arrays import Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.sketch import topic_sketch
from swiftdask.solver.topics import find_topics
from swiftdask.solver.updates import Update
from swiftdask.tensor.base import Tensor, is_labelled
from swiftdask.tensor.labels import positions_in

# Topics are found among the samples, unless there are fewer than this many for each component.
_SLICES_A_TOPIC = 2
# A multiplicative update is slow to raise an entry from near zero, so every entry starts above it.
_BLUR = 0.05
_POISSON_STEPS = 2


def make_start(init: Any, tensor: Tensor, rank: int, runner: Runner, rng: np.random.Generator) -> CPModel:
    """Return the start that an estimator's `init` asks for."""
    if not isinstance(init, str):
        return given_start(init, tensor, rank)
    if init == "auto":
        return topic_start(tensor, rank, runner, rng)
    if init == "random":
        return random_start(tensor, rank, rng)
    raise ValueError(f"init must be 'auto', 'random', factor matrices or (weights, factors), not {init!r}.")


def topic_start(tensor: Tensor, rank: int, runner: Runner, rng: np.random.Generator) -> CPModel:
    """Return the topics of a sketch's marginals, brought to the whole tensor's counts."""
    model = CPModel.from_factors([_blurred(factor, rng) for factor in _topics(tensor, rank, runner, rng)])
    loss = PoissonLoss(tensor, runner)
    for _ in range(_POISSON_STEPS):
        model = Update()(model, loss.evaluate(floored(model), 0).sums, tensor.exposure)
    return model


def _topics(tensor: Tensor, rank: int, runner: Runner, rng: np.random.Generator) -> list[Floats]:
    """Factorize the marginals of one mode with each of the others, side by side. Unseen indices get zeros."""
    anchor = 0 if tensor.shape[0] >= _SLICES_A_TOPIC * rank else int(np.argmax(tensor.shape))
    others = [mode for mode in range(tensor.ndim) if mode != anchor]
    drawn = topic_sketch(tensor, anchor, runner, rng)
    seen, factors = drawn.indices, [np.zeros((size, rank)) for size in tensor.shape]
    if len(drawn.values) == 0:
        return factors
    marginals = [drawn.marginal(anchor, mode) for mode in others]
    loadings, topics = find_topics(scipy.sparse.hstack(marginals, format="csr"), rank, rng)
    factors[anchor][seen[anchor]] = loadings * topics.sum(axis=0)
    parts = np.split(topics, np.cumsum([len(seen[mode]) for mode in others[:-1]]))
    for mode, part in zip(others, parts, strict=True):
        factors[mode][seen[mode]] = part / np.maximum(part.sum(axis=0), np.finfo(float).tiny)
    return factors


def _blurred(factor: Floats, rng: np.random.Generator) -> Floats:
    """Add a little of each row's mean to its entries: unevenly, which sets empty components apart."""
    means = factor.mean(axis=1, keepdims=True)
    means += _BLUR * (means.mean() or 1)
    factor += means * rng.uniform(0.5 * _BLUR, 1.5 * _BLUR, factor.shape)
    return factor


def random_start(tensor: Tensor, rank: int, rng: np.random.Generator) -> CPModel:
    """Return positive random factors with the tensor's mass."""
    factors = CPModel.from_factors([rng.uniform(0.1, 1.1, (size, rank)) for size in tensor.shape]).factors
    return CPModel(np.full(rank, tensor.sum() / rank), factors)


def given_start(init: Any, tensor: Tensor, rank: int) -> CPModel:
    """Check a list of factor matrices, or a pair of weights and such a list."""
    if not isinstance(init, Iterable):
        raise ValueError(f"init cannot be a {type(init).__name__}. Convert it with swiftdask.from_pyttb.")
    parts = list(init)
    has_weights = len(parts) == 2 and (parts[0] is None or np.ndim(parts[0]) == 1)
    given_weights, given_factors = parts if has_weights else (None, parts)
    weights = np.ones(rank) if given_weights is None else np.asarray(given_weights, dtype=float)
    if len(given_factors) != tensor.ndim:
        raise ValueError(
            f"init must have a factor for each of {tensor.ndim} modes, not {len(given_factors)}."
        )
    factors = list(map(_in_label_order, given_factors, tensor.labels.values()))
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


def _in_label_order(factor: Any, labels: pd.Index) -> Floats:
    if isinstance(factor, pd.DataFrame) and is_labelled(factor.index):
        factor = factor.iloc[positions_in(factor.index, labels, f"The rows of init for {labels.name!r}")]
    return np.asarray(factor, dtype=float)
