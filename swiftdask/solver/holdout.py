"""How well a model predicts data that it has not seen.

The score depends on the predictions alone, so it compares any ranks, settings and estimators.

Each entry is cut into equal pieces, and each piece is held out at random. Pieces smaller than the noise would
put the same noise on both sides of the split, so that a larger model would always win. Holding out whole
entries of a dense tensor would leave gaps that swamp its weaker components. So an entry is one piece, unless
it is far larger than the noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from swiftdask.cp.calibration import overall_shares
from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import denominator, observed_parts
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.projection import project_poisson
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.views import revalued

# An entry has at most one piece for each bit of a hash.
_MAX_PIECES = 64
# A model may give an entry almost no probability, so its prediction is mixed with the overall shares. These
# are the mixing weights tried, and the best gives the score. The last is one, so no score is negative.
_MIXING_WEIGHTS = np.append(expit(np.arange(-8, 4, 0.5)), 1)


def split(tensor: Tensor, seed: int, runner: Runner, piece: float = np.inf) -> tuple[Tensor, Tensor]:
    """Return the data to fit, and a random quarter to hold out, in pieces of at least the given size."""
    edits = (partial(_split_values, seed, piece, is_held_out) for is_held_out in (False, True))
    kept, held_out = (revalued(tensor, edit, runner.fold) for edit in edits)
    if not (kept.nnz and held_out.nnz):
        raise ValueError(f"The tensor has {tensor.nnz} nonzeros, which are too few to hold some out.")
    return kept, held_out


def dispersion(model: CPModel, tensor: Tensor, runner: Runner) -> float:
    """Return ‖X − E ∗ X̂‖² / ΣX, where E is the exposure. It is 1 for Poisson counts about their means."""
    exposure = tensor.exposure
    stored = bind(_ErrorWork(exposure), tensor, runner)(model.weighted_factors(), None).totals
    if exposure is None:
        gram = np.prod([factor.T @ factor for factor in model.factors], axis=0)
    else:
        squared = exposure.squared()
        components = range(len(model.weights))
        gram = np.array([observed_parts(squared, [f * f[:, [r]] for f in model.factors]) for r in components])
    return max(float(stored + model.weights @ gram @ model.weights), 0) / tensor.sum()


def information_gain(model: CPModel, held_out: Tensor, runner: Runner) -> float:
    """Return a calibrated model's log-likelihood gain over its totals, in bits per unit of `held_out`.

    The totals alone predict that every sample divides among the labels in the overall proportions. Both
    predictions are of where a sample's data lie among its observed cells.
    """
    exposure, factors = held_out.exposure, model.factors
    totals = [
        (factor * denominator(exposure, factors, mode)) @ model.weights for mode, factor in enumerate(factors)
    ]
    rows = factors[0] * model.weights
    return _gain(rows, model, overall_shares(totals, exposure), held_out.shape, held_out, runner)


def gain_on_new_samples(
    model: CPModel, overall: Sequence[Floats], sizes: Sequence[int], tensor: Tensor, runner: Runner
) -> float:
    """Return the information gain on a quarter of each sample's entries, given the rest.

    Parameters
    ----------
    model, overall
        The calibrated model, and the `overall_shares` of its data.
    sizes
        The lengths of the model's own modes. Any further rows stand for unseen labels.
    """
    kept, held_out = split(tensor, 0, runner)
    rows = project_poisson(model, kept, 0, runner, sizes)
    return _gain(rows, model, overall, sizes, held_out, runner)


def _gain(
    rows: Floats,
    model: CPModel,
    overall: Sequence[Floats],
    sizes: Sequence[int],
    held_out: Tensor,
    runner: Runner,
) -> float:
    """Compare the predictions of the samples' `rows` with the overall shares'."""
    columns = [shares[:, None] for shares in overall]
    pairs = list(zip(model.factors[1:], columns, strict=True))
    # A lift is a label's loading over its overall share. A label without data has a lift of one.
    lifts = [
        np.divide(factor, shares, out=np.ones(factor.shape), where=shares > 0) for factor, shares in pairs
    ]
    own = [np.hstack(pair) for pair in pairs]
    for factor, size in zip(own, sizes[1:], strict=True):
        factor[size:] = 0
    observed = denominator(held_out.exposure, [np.empty((0, own[0].shape[1])), *own], 0)

    # A sample of which nothing is known is taken to be like all the data.
    rows = np.where(rows.any(axis=1, keepdims=True), rows, model.weights)
    expected = np.vecdot(rows, observed[:, :-1])[:, None]
    mixtures = rows * observed[:, -1:] / np.where(expected > 0, expected, 1)
    gains = bind(_GainWork(), held_out, runner)([mixtures, *lifts], None).totals
    return float(gains.max() / held_out.sum())


def _split_values(seed: int, piece: float, is_held_out: bool, columns: Indices, values: Floats) -> Floats:
    """Choose pieces by a hash of their entry's indices, so that the blocks of every mode choose alike."""
    hashes = np.full(len(values), np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    for column in columns:
        hashes = _scrambled(hashes + column.astype(np.uint64))
    pieces = np.maximum(values // np.maximum(piece, values / _MAX_PIECES), 1).astype(np.uint64)
    # Each piece has one bit, and is held out if both hashes have that bit set, with probability 1/4.
    held_out = np.bitwise_count((hashes & _scrambled(hashes)) >> (_MAX_PIECES - pieces))
    return values * ((held_out if is_held_out else pieces - held_out) / pieces)


def _scrambled(numbers: Array) -> Array:
    """Apply the finaliser of SplitMix64."""
    numbers = (numbers ^ (numbers >> 30)) * 0xBF58476D1CE4E5B9
    numbers = (numbers ^ (numbers >> 27)) * 0x94D049BB133111EB
    return numbers ^ (numbers >> 31)


@dataclass(frozen=True)
class _ErrorWork(NonzeroWork):
    exposure: Exposure | None

    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        means = Products(block, factors).model_values()
        if self.exposure is not None:
            means *= self.exposure.at(block.columns())
        return Contribution({}, block.values @ (block.values - 2 * means))


class _GainWork(NonzeroWork):
    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        lifts = Products(block, factors).model_values()
        gains = [block.values @ np.log2((1 - weight) * lifts + weight) for weight in _MIXING_WEIGHTS]
        return Contribution({}, np.array(gains))
