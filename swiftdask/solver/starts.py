"""Where a fit starts."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.cp.model import CPModel, floored
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.partitioned import map_rows, span_of, view_rows
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.sketch import RandomRows, topic_sketch
from swiftdask.solver.topics import find_topics
from swiftdask.solver.updates import Update
from swiftdask.tensor.base import Tensor, is_labelled
from swiftdask.tensor.labels import positions_in

# Topics are found among the samples, unless there are fewer than this many for each component.
_SLICES_A_TOPIC = 2
# A multiplicative update is slow to raise an entry from near zero, so every entry starts above it.
_BLUR = 0.05
_POISSON_STEPS = 2


def make_start(
    init: Any,
    tensor: Tensor,
    rank: int,
    runner: Runner,
    rng: np.random.Generator,
    *,
    partitioned: bool = False,
) -> CPModel:
    """Return the start that an estimator's `init` asks for. Its samples' factor may be `partitioned`."""
    place = partial(runner.partition, tensor) if partitioned else np.asarray
    if not isinstance(init, str):
        weights, (samples, *others) = given_start(init, tensor, rank)
        return CPModel(weights, [place(samples), *others])
    # Factors without columns, which say how many rows each will have, and where.
    blanks = [place(np.empty((len(tensor), 0))), *(np.empty((size, 0)) for size in tensor.shape[1:])]
    if init == "auto":
        return _topic_start(tensor, blanks, rank, runner, rng)
    if init == "random":
        factors = CPModel.from_factors([0.1 + _uniform(blank, rank, rng) for blank in blanks]).factors
        return CPModel(np.full(rank, tensor.sum() / rank), factors)
    raise ValueError(f"init must be 'auto', 'random', factor matrices or (weights, factors), not {init!r}.")


def _topic_start(
    tensor: Tensor, blanks: Sequence[Floats], rank: int, runner: Runner, rng: np.random.Generator
) -> CPModel:
    """Return the topics of a sketch's marginals, brought to the whole tensor's counts."""
    topics = zip(blanks, _topics(tensor, rank, runner, rng), strict=True)
    model = CPModel.from_factors([_blurred(blank, *found, rng) for blank, found in topics])
    loss = PoissonLoss(tensor, runner)
    for _ in range(_POISSON_STEPS):
        model = Update()(model, loss.evaluate(floored(model), 0).sums, tensor.exposure)
    return model


def _topics(
    tensor: Tensor, rank: int, runner: Runner, rng: np.random.Generator
) -> list[tuple[Indices, Floats]]:
    """Factorize the marginals of one mode with each of the others, side by side.

    For each mode, return the indices that the sketch holds, and their rows.
    """
    anchor = 0 if tensor.shape[0] >= _SLICES_A_TOPIC * rank else int(np.argmax(tensor.shape))
    others = [mode for mode in range(tensor.ndim) if mode != anchor]
    drawn = topic_sketch(tensor, anchor, runner, rng)
    if len(drawn.values) == 0:
        return [(seen, np.zeros((0, rank))) for seen in drawn.indices]
    marginals = [drawn.marginal(anchor, mode) for mode in others]
    loadings, topics = find_topics(scipy.sparse.hstack(marginals, format="csr"), rank, rng)
    parts = np.split(topics, np.cumsum([len(drawn.indices[mode]) for mode in others[:-1]]))
    rows = [part / np.maximum(part.sum(axis=0), np.finfo(float).tiny) for part in parts]
    rows.insert(anchor, loadings * topics.sum(axis=0))
    return list(zip(drawn.indices, rows, strict=True))


def _blurred(blank: Floats, seen: Indices, rows: Floats, rng: np.random.Generator) -> Floats:
    """Return a factor with these rows and zeros elsewhere, and a little of each row's mean added to it.

    That is added unevenly, which sets empty components apart.
    """
    rank = rows.shape[1]
    least = _BLUR * (rows.sum() / (len(blank) * rank) or 1)
    factor: Floats = map_rows(_blurred_part, span_of(blank), _uniform(blank, rank, rng), seen, rows, least)
    return factor


def _blurred_part(span: slice, noise: Floats, seen: Indices, rows: Floats, least: float) -> Floats:
    factor, own = np.zeros(noise.shape), slice(*np.searchsorted(seen, [span.start, span.stop]))
    factor[seen[own] - span.start] = rows[own]
    factor += (factor.mean(axis=1, keepdims=True) + least) * _BLUR * (0.5 + noise)
    return factor


def _uniform(blank: Floats, rank: int, rng: np.random.Generator) -> Floats:
    """Return numbers between 0 and 1, which do not depend on how the rows are partitioned."""
    draws = RandomRows(rng, len(blank), rank)
    numbers: Floats = view_rows(lambda span, _: draws[span], span_of(blank), blank)
    return numbers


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
