"""How well a model predicts data that it has not seen.

The score depends on the predictions alone, so it compares any ranks, settings and estimators.

Data is held out in pieces. If they were smaller than the noise, both sides of a split would share that noise,
and a larger model would always win. If they were always whole entries, the holes would drown the weaker
components of a dense tensor. So a piece is an entry, unless the entry is far larger than the noise.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from swiftdask.cp.model import CPModel
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.projection import project_poisson
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.views import edited

# An entry has at most one piece for each bit of a hash.
_MOST_PIECES = 64
# A model may give an entry next to no chance, so it is mixed with the overall shares: in the best of these
# proportions, the last of which is the overall shares alone.
_BLENDS = np.append(expit(np.arange(-8, 4, 0.5)), 1)


def split(tensor: Tensor, seed: int, runner: Runner, piece: float = np.inf) -> tuple[Tensor, Tensor]:
    """Return the data to fit, and a random quarter to hold out, in pieces of at least the given size."""
    edits = (partial(_part, seed, piece, is_held_out) for is_held_out in (False, True))
    kept, held_out = (edited(tensor, edit, tensor.labels, runner) for edit in edits)
    if not (kept.nnz and held_out.nnz):
        raise ValueError(f"The tensor has {tensor.nnz} nonzeros, which are too few to hold some out.")
    return kept, held_out


def dispersion(model: CPModel, tensor: Tensor, runner: Runner) -> float:
    """Return ‖X − X̂‖² / ΣX, which is 1 for Poisson counts about their means."""
    stored = bind(_ErrorWork(), tensor, runner)(model.weighted_factors(), None).totals
    gram = np.prod([factor.T @ factor for factor in model.factors], axis=0)
    return max(float(stored + model.weights @ gram @ model.weights), 0) / tensor.sum()


def information_gain(model: CPModel, held_out: Tensor, runner: Runner) -> float:
    """Return the bits a unit of `held_out` by which a calibrated model predicts it better than its totals do.

    The totals alone predict that every sample divides among the labels in the overall proportions.
    """
    shares = model.weights / model.weights.sum()
    return _gain(_lift(model.factors[0], shares) * shares, model, held_out, runner)


def gain_on_new_samples(model: CPModel, tensor: Tensor, runner: Runner) -> float:
    """Return the information gain on a quarter of each sample's entries, given the rest."""
    kept, held_out = split(tensor, 0, runner)
    shares = model.weights / model.weights.sum()
    rows = project_poisson(model, kept, 0, runner)
    sizes = rows.sum(axis=1, keepdims=True)
    mixtures = np.divide(rows, sizes, out=np.tile(shares, (len(rows), 1)), where=sizes > 0)
    return _gain(mixtures, model, held_out, runner)


def _gain(mixtures: Floats, model: CPModel, held_out: Tensor, runner: Runner) -> float:
    lifts = [_lift(factor, model.weights / model.weights.sum()) for factor in model.factors[1:]]
    gains = bind(_GainWork(), held_out, runner)([mixtures, *lifts], None).totals
    return float(gains.max() / held_out.sum())


def _lift(factor: Floats, shares: Floats) -> Floats:
    """Return each loading over its label's overall share. A label without data gets 1."""
    overall = (factor @ shares)[:, None]
    return np.divide(factor, overall, out=np.ones(factor.shape), where=overall > 0)


def _part(
    seed: int, piece: float, is_held_out: bool, columns: Indices, values: Floats
) -> tuple[Indices, Floats]:
    """Choose pieces by a hash of their entry's indices, so that the blocks of every mode choose alike."""
    hashes = np.full(len(values), np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    for column in columns:
        hashes = _scrambled(hashes + column.astype(np.uint64))
    pieces = np.maximum(values // np.maximum(piece, values / _MOST_PIECES), 1).astype(np.uint64)
    # Two hashes both have a bit set one time in four.
    held_out = np.bitwise_count((hashes & _scrambled(hashes)) >> (_MOST_PIECES - pieces))
    shares = (held_out if is_held_out else pieces - held_out) / pieces
    return columns[:, shares > 0], (values * shares)[shares > 0]


def _scrambled(numbers: Array) -> Array:
    """Apply the finaliser of SplitMix64."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    scrambled: Array = numbers ^ (numbers >> 31)
    return scrambled


class _ErrorWork(NonzeroWork):
    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        return Contribution({}, block.values @ (block.values - 2 * Products(block, factors).model_values()))


class _GainWork(NonzeroWork):
    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        lifts = Products(block, factors).model_values()
        gains = [block.values @ np.log2((1 - blend) * lifts + blend) for blend in _BLENDS]
        return Contribution({}, np.array(gains))
