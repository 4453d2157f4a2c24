"""Where a fit starts."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import entr

from swiftdask.cp.model import CPModel, floored
from swiftdask.cp.observed import denominator
from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.partitioned import map_rows, span_of, view_rows
from swiftdask.solver.multiplicative import MultiplicativeStep
from swiftdask.solver.poisson import PoissonLoss
from swiftdask.solver.rate_prior import RATE_PRIOR, charged_exposure
from swiftdask.solver.sketch import RandomRows, topic_sketch
from swiftdask.solver.topics import marginal_topics
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.labels import is_labelled, positions_in
from swiftdask.tensor.pools import PooledTensor, summed_factors
from swiftdask.tensor.sparse_tensor import SparseTensor

# Topics are found among the samples, unless there are fewer than this many for each component.
_MIN_SLICES_PER_TOPIC = 2
# A multiplicative update is slow to raise an entry from near zero, so each gets this share of its row's mean.
_NOISE = 0.05
_POISSON_STEPS = 2
# The sketch is fitted at this multiple of the rank. A multiple of 2 gives no lower loss, and makes the
# results of different seeds agree less.
_SKETCH_RANK_RATIO = 1.5

_Placing: TypeAlias = Callable[[Floats], Floats]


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
    if init == "auto":
        make = _better_start if isinstance(tensor, PooledTensor) else _automatic_start
        return make(tensor, place, rank, runner, rng)
    if init == "random":
        factors = CPModel.from_factors(
            [0.1 + _uniform(blank, rank, rng) for blank in _blanks(tensor, place)]
        ).factors
        return CPModel(np.full(rank, tensor.sum() / rank), factors)
    raise ValueError(f"init must be 'auto', 'random', factor matrices or (weights, factors), not {init!r}.")


def _blanks(tensor: Tensor, place: _Placing) -> list[Floats]:
    """Return factors without columns, which only give each one's number of rows, and its partitioning."""
    return [place(np.empty((len(tensor), 0))), *(np.empty((size, 0)) for size in tensor.shape[1:])]


def _better_start(
    tensor: Any, place: _Placing, rank: int, runner: Runner, rng: np.random.Generator
) -> CPModel:
    """Start from the pools' sums and from the labels' own data, and keep what fits the pools better.

    Thin data show their patterns only when they are summed. But pools that cut across the patterns lower the
    contrast between them, and a start from the sums alone may then leave two of them merged.
    """
    step, best = MultiplicativeStep(PoissonLoss(tensor, runner), rate_prior=RATE_PRIOR), []
    for data, pools in (tensor, {}), (tensor.source, tensor.pools):
        weights, factors = _automatic_start(data, place, rank, runner, rng)
        start = CPModel(weights, summed_factors(factors, pools))
        best.append((step.rough_fit(start).objective, start))
    return min(best, key=operator.itemgetter(0))[1]


def _automatic_start(
    tensor: Tensor, place: _Placing, rank: int, runner: Runner, rng: np.random.Generator
) -> CPModel:
    """Return the model of a sketch, after a few Poisson updates on the whole tensor."""
    anchor = 0 if tensor.shape[0] >= _MIN_SLICES_PER_TOPIC * rank else int(np.argmax(tensor.shape))
    drawn = topic_sketch(tensor, anchor, runner, rng)
    rows = [np.zeros((0, rank))] * tensor.ndim
    if len(drawn.values):
        rows = _sketch_model(drawn.as_tensor(tensor.exposure), anchor, rank, runner, rng).weighted_factors()
    parts = zip(_blanks(tensor, place), drawn.indices, rows, strict=True)
    model = CPModel.from_factors([_with_noise(*part, rng) for part in parts])
    loss = PoissonLoss(tensor, runner)
    # The sketch is fitted without the prior, under which it finds worse optima. These updates apply it.
    exposure = charged_exposure(tensor.exposure, RATE_PRIOR)
    for _ in range(_POISSON_STEPS):
        model, _ = MultiplicativeUpdate()(model, loss.evaluate(floored(model), 0).sums, exposure)
    return model


def _sketch_model(
    sketch: SparseTensor, anchor: int, rank: int, runner: Runner, rng: np.random.Generator
) -> CPModel:
    """Fit more components than are wanted, under the Poisson loss, and merge pairs of them.

    A fit at the wanted rank often has two components on one pattern and one on two others. No small change
    mends that, whereas with components to spare every pattern gets one.
    """
    topics = marginal_topics(sketch, anchor, math.ceil(_SKETCH_RANK_RATIO * rank), rng)
    factors = [_with_noise(rows, np.arange(len(rows), dtype=np.int32), rows, rng) for rows in topics]
    step = MultiplicativeStep(PoissonLoss(sketch, runner))
    weights, factors = step.rough_fit(CPModel.from_factors(factors)).model
    # Components are compared in the observed cells, because the loss leaves them arbitrary in the others.
    masses = [weights * f * denominator(sketch.exposure, factors, mode) for mode, f in enumerate(factors)]
    groups = _merged(masses, rank)
    merged = [(f * weights) @ groups for f in factors]
    return CPModel.from_factors(merged, (weights @ groups) ** (1.0 - sketch.ndim))


def _merged(masses: Sequence[Floats], rank: int) -> Floats:
    """Return which of `rank` groups each component joins, given its mass at the labels of every mode.

    Two components that differ in one mode only are one component, so merging them loses nothing. Otherwise it
    loses about their mass times the entropy of the choice between them, for each further mode in which they
    differ.
    """
    masses, groups = [mass.T.copy() for mass in masses], np.eye(masses[0].shape[1])
    roots = [np.sqrt(mass / mass.sum(axis=1, keepdims=True)) for mass in masses]
    overlaps, sizes = np.array([root @ root.T for root in roots]), masses[0].sum(axis=1)
    is_left = np.ones(len(sizes), dtype=bool)
    while is_left.sum() > rank:
        information = entr(sizes)[:, None] + entr(sizes) - entr(sizes[:, None] + sizes)
        losses = information * ((1 - overlaps).sum(axis=0) - (1 - overlaps).max(axis=0))
        losses[~np.triu(np.outer(is_left, is_left), 1)] = np.inf
        kept, gone = np.unravel_index(losses.argmin(), losses.shape)
        is_left[gone] = False
        for rows in (groups, sizes, *masses):
            rows[kept] += rows[gone]
        for mass, root, overlap in zip(masses, roots, overlaps, strict=True):
            root[kept] = np.sqrt(mass[kept] / mass[kept].sum())
            overlap[kept] = overlap[:, kept] = root @ root[kept]
    return groups[is_left].T


def _with_noise(blank: Floats, seen: Indices, rows: Floats, rng: np.random.Generator) -> Floats:
    """Return a factor with these rows and zeros elsewhere, and a little of each row's mean added to it.

    The addition varies at random, so that components which start empty do not stay identical.
    """
    rank = rows.shape[1]
    least = _NOISE * (rows.sum() / (len(blank) * rank) or 1)
    return map_rows(_part_with_noise, span_of(blank), _uniform(blank, rank, rng), seen, rows, least)


def _part_with_noise(span: slice, noise: Floats, seen: Indices, rows: Floats, least: float) -> Floats:
    factor, own = np.zeros(noise.shape), slice(*np.searchsorted(seen, [span.start, span.stop]))
    factor[seen[own] - span.start] = rows[own]
    factor += (factor.mean(axis=1, keepdims=True) + least) * _NOISE * (0.5 + noise)
    return factor


def _uniform(blank: Floats, rank: int, rng: np.random.Generator) -> Floats:
    """Return numbers between 0 and 1, which do not depend on how the rows are partitioned."""
    draws = RandomRows(rng, len(blank), rank)
    return view_rows(lambda span, _: draws[span], span_of(blank), blank)


def given_start(init: Any, tensor: Tensor, rank: int) -> CPModel:
    """Check a list of factor matrices, or a pair of weights and such a list."""
    if not isinstance(init, Iterable):
        raise ValueError(
            f"init must be factor matrices or (weights, factors), not a {type(init).__name__}. For a pyttb "
            "ktensor, use swiftdask.from_pyttb."
        )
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
