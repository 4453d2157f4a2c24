"""What kind of counts a tensor holds, judged from a pilot model of which cells of a sketch are occupied."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from swiftdask.native.arrays import Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.sketch import Sketch, sketch
from swiftdask.solver.starts import topic_start
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

# A tensor with fewer nonzeros gives too little evidence, and a denser one is not a table of rare events. It
# takes more evidence to cap or smooth, which put other values in the data's place.
_LEAST_NONZEROS, _LEAST_TO_ALTER = 500, 2_000
_MOST_DENSITY = 0.2
_SKETCHED = 200_000
_PILOT_RANKS = (16, 64)
# Values are counts of events if at least this share of them is the smallest value.
_SINGLES = 0.4
# A cell is unlikely if the pilot gives it less than this chance of being occupied.
_UNLIKELY = 0.2
_OUTLYING_MASS = 0.1
# Independent events give a clumping of one or just under, and documents and claims 1.4 to 6.
_CLUMPED = 1.1
_SCATTERED = 1.5


class Diagnosis(NamedTuple):
    """What stands out about a sparse tensor. The default says that nothing does.

    Attributes
    ----------
    cap
        The value of one event, if a tenth of the mass and most repeats lie in cells where one event is
        already unlikely. Such counts are noise or bursts, and say no more than one event would.
    is_clumped
        Whether a sample's nonzeros share labels far more than its components explain, as when a slice pairs
        each of a patient's diagnoses with each of their drugs.
    is_scattered
        Whether most nonzeros are alone in their fibres, along every mode but the samples'.
    is_independent
        Whether the values are counts with neither a cap nor clumps, as events are that fall independently
        given the components. The Poisson loss then makes the most of them, and transport only blurs.
    """

    cap: float | None = None
    is_clumped: bool = False
    is_scattered: bool = False
    is_independent: bool = False


def diagnose(tensor: Tensor, rank: int, runner: Runner) -> Diagnosis:
    """Judge a tensor that is to be fitted at `rank`. The result does not depend on a seed or on the scale."""
    if not _LEAST_NONZEROS <= tensor.nnz <= _MOST_DENSITY * np.prod(tensor.shape, dtype=float):
        return Diagnosis()
    rng = np.random.default_rng(0)
    indices, positions, values, _ = drawn = sketch(tensor, 0, _SKETCHED, runner, rng)
    if len(values) < _LEAST_NONZEROS:
        return Diagnosis()
    occupied = SparseTensor(np.column_stack(positions), np.ones(len(values)), [*map(len, indices)])
    with ThreadRunner(1) as local:
        pilot = topic_start(occupied, int(np.clip(rank, *_PILOT_RANKS)), local, rng).weighted_factors()

    clumping = max(
        _clumping(pilot[0], pilot[mode], positions[0], positions[mode]) for mode in range(1, tensor.ndim)
    )
    are_counts = bool(np.mean(values == values.min()) >= _SINGLES)
    cap, is_clumped = _cap(drawn, pilot) if are_counts else None, clumping > _CLUMPED
    is_independent = are_counts and cap is None and not is_clumped
    if len(values) < _LEAST_TO_ALTER:
        return Diagnosis(is_independent=is_independent)
    fibres = min(sum(block.n_fibres for block in tensor.blocks(mode)) for mode in range(1, tensor.ndim))
    return Diagnosis(cap, is_clumped, tensor.nnz < _SCATTERED * fibres, is_independent)


def _cap(drawn: Sketch, pilot: Sequence[Floats]) -> float | None:
    values, unit = drawn.values, float(drawn.values.min())
    repeated = np.flatnonzero(values > unit)
    repeats = values[repeated] - unit
    chances = _model_values(pilot, [column[repeated] for column in drawn.positions]) / drawn.completeness
    outlying = repeats[chances < _UNLIKELY].sum()
    return unit if outlying > max(_OUTLYING_MASS * values.sum(), repeats.sum() / 2) else None


def _clumping(sample_factor: Floats, factor: Floats, samples: Indices, labels: Indices) -> float:
    """Return how many distinct labels the samples would hold if events were independent, for each they do.

    With mean m, a label is held with chance 1 − exp(−m). A count over m has mean one, so weighing by it
    estimates the sum over all labels from the held ones alone.
    """
    held = scipy.sparse.csr_array((np.ones(len(samples)), (samples, labels))).tocoo()
    means = _model_values([sample_factor, factor], held.coords)
    return float(np.mean(held.data * -np.expm1(-means) / means))


def _model_values(factors: Sequence[Floats], columns: Sequence[Indices]) -> Floats:
    """Return a model's values at some cells, one component at a time to bound the memory."""
    values = np.zeros(len(columns[0]))
    for component in zip(*(factor.T.copy() for factor in factors), strict=True):
        values += np.prod([part.take(at) for part, at in zip(component, columns, strict=True)], axis=0)
    return values
