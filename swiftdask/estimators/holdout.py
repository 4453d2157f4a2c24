"""How well a model predicts entries that it has not seen.

Whole entries are held out, not parts of counts. That suits binary and real values too, and a model cannot
gain by remembering a heavy cell. The score depends on the predictions alone, so it compares any settings.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.special import expit

from swiftdask.estimators.editing import edited
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.baselines.poisson import project_poisson
from swiftdask.solver.baselines.products import NonzeroWork, Products, bind
from swiftdask.solver.model import CPModel
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

# One entry in this many is held out.
_ONE_IN = 5
# A model may give an entry next to no chance, so it is mixed with the overall shares: in the best of these
# proportions, the last of which is the overall shares alone.
_BLENDS = np.append(expit(np.arange(-8, 4, 0.5)), 1)


def split(tensor: Tensor, seed: int, runner: Runner) -> tuple[Tensor, Tensor]:
    """Return the entries to fit, and a random fifth to hold out."""
    kept, held_out = (edited(tensor, partial(_part, seed, side), tensor.labels, runner) for side in (0, 1))
    if not (kept.nnz and held_out.nnz):
        raise ValueError(f"The tensor has {tensor.nnz} nonzeros, which are too few to hold some out.")
    return kept, held_out


def information_gain(model: CPModel, held_out: Tensor, runner: Runner) -> float:
    """Return the bits a unit of `held_out` by which a calibrated model predicts it better than its totals do.

    The totals alone predict that every sample divides among the labels in the overall proportions.
    """
    shares = model.weights / model.weights.sum()
    return _gain(_lift(model.factors[0], shares) * shares, model, held_out, runner)


def gain_on_new_samples(model: CPModel, tensor: Tensor, runner: Runner) -> float:
    """Return the information gain on a fifth of each sample's entries, given the rest."""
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


def _part(seed: int, side: int, columns: Indices, values: Floats) -> tuple[Indices, Floats]:
    """Choose entries by a hash of their indices, so that the blocks of every mode choose alike."""
    hashes = np.full(len(values), np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    for column in columns:  # Each round is the finaliser of SplitMix64.
        hashes += column.astype(np.uint64)
        hashes = (hashes ^ (hashes >> 30)) * 0xBF58476D1CE4E5B9
        hashes = (hashes ^ (hashes >> 27)) * 0x94D049BB133111EB
        hashes ^= hashes >> 31
    chosen = (hashes % _ONE_IN == 0) == side
    return columns[:, chosen], values[chosen]


class _GainWork(NonzeroWork):
    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        lifts = Products(block, factors).model_values()
        gains = [block.values @ np.log2((1 - blend) * lifts + blend) for blend in _BLENDS]
        return Contribution({}, np.array(gains))
