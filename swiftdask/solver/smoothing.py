"""A prior for each sample's shares, from the labels that it holds.

The loss takes each nonzero as separate evidence. Where a sample holds every pair of a few labels, as of its
diagnoses and its drugs, the nonzeros repeat the same few facts, and the best fit puts the whole row on one or
two components. The labels themselves, each counted about once, then give a less noisy estimate.

The map from labels to shares is a latent semantic analysis of the samples' totals by label, rotated to match
the fitted components. A regression on every label would reproduce the fit's rows more closely, and their
noise with them.
"""

import operator
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from swiftdask.costs.marginals import Sparse, add_by_sample, unit_rows
from swiftdask.cp.marginals import marginal
from swiftdask.cp.model import CPModel
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.runners.base import Runner
from swiftdask.runners.partitioned import fold_rows, span_of
from swiftdask.runners.progress import showing_progress
from swiftdask.solver.projection import Prior
from swiftdask.solver.sketch import topic_sketch
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

# A feature is total^_TOTAL_POWER (share + _SHARE_OFFSET)^_SHARE_POWER, where the share is that of the samples
# that hold the label. The offset keeps the rarest labels from outweighing the rest.
_TOTAL_POWER, _SHARE_POWER, _SHARE_OFFSET = 0.4, -0.7, 0.05
# The encoder clips negative roots to zero, which loses information. So its intercept is raised until only
# this share of them is negative. Shrinking them towards their means would assign rare groups to large
# components.
_CLIPPED_SHARE = 0.05
_SVD_OVERSAMPLING = 10


class Weighing(TypedDict):
    """How one mode's totals become features.

    Attributes
    ----------
    rarities
        The weight of each label. It is zero if the label was not seen.
    typical_count
        The number of labels in the median sample.
    """

    rarities: Floats
    typical_count: float


class Encoder(TypedDict):
    """An affine map from features to the roots of a sample's shares. A model stores it as it is.

    Attributes
    ----------
    weighings, slopes
        For each mode but the samples', its features, and the (size, rank) matrix that multiplies them.
    intercept
        What is added to those products.
    """

    weighings: list[Weighing]
    slopes: list[Floats]
    intercept: Floats


class SemanticSpace(NamedTuple):
    """The directions in which the samples' features vary most.

    Attributes
    ----------
    weighings, axes
        For each mode but the samples', its features, and each label's coefficient in each direction.
    samples, points
        The samples from which the space was learnt, and their coordinates in it.
    """

    weighings: list[Weighing]
    axes: list[Floats]
    samples: Indices
    points: Floats

    @classmethod
    @showing_progress("Learning the smoothing")
    def of(cls, tensor: Tensor, dimensions: int, runner: Runner) -> "SemanticSpace | None":
        """Learn the space from a sketch, if that holds anything. It depends on no seed or unit."""
        drawn = topic_sketch(tensor, 0, runner, np.random.default_rng(0))
        if len(drawn.values) == 0:
            return None
        samples, *seen = drawn.indices
        part, weighings, features = drawn.as_tensor(None), [], []
        for mode, labels in enumerate(seen, start=1):
            totals, rarities = marginal(part, 0, mode), np.zeros(tensor.shape[mode])
            rarities[labels] = (np.bincount(totals.indices) / len(samples) + _SHARE_OFFSET) ** _SHARE_POWER
            typical_count = float(np.median(np.diff(totals.indptr)))
            weighings.append(Weighing(rarities=rarities, typical_count=typical_count))
            features.append(_features(totals, rarities[labels], typical_count))
        stacked = scipy.sparse.hstack(features, format="csr")
        directions = _principal_directions(stacked, dimensions)

        axes = [np.zeros((size, directions.shape[1])) for size in tensor.shape[1:]]
        parts = np.split(directions, np.cumsum([len(labels) for labels in seen[:-1]]))
        for whole, labels, own in zip(axes, seen, parts, strict=True):
            whole[labels] = own
        return cls(weighings, axes, samples, stacked @ directions)

    def encoder(self, model: CPModel) -> Encoder:
        """Rotate, scale and shift the space so that its samples lie nearest the roots of their shares."""
        factor = model.factors[0]
        rows = np.vstack(fold_rows(_chosen_rows, operator.add, self.samples, span_of(factor), factor))
        rows *= model.weights
        roots = np.sqrt(rows / rows.sum(axis=1, keepdims=True))
        centre, mean_roots = self.points.mean(axis=0), roots.mean(axis=0)
        points, roots = self.points - centre, roots - mean_roots
        left, _, right = np.linalg.svd(points.T @ roots, full_matrices=False)
        # Features of about unit length that differ by less than this are alike but for rounding.
        extent = max(float(np.linalg.norm(points)), 1e-6 * np.sqrt(len(points)))
        rotation = left @ right * (np.linalg.norm(roots) / extent)
        offset = max(-np.quantile(points @ rotation + mean_roots, _CLIPPED_SHARE), 0)
        slopes = [axes @ rotation for axes in self.axes]
        intercept = mean_roots + offset - centre @ rotation
        return Encoder(weighings=self.weighings, slopes=slopes, intercept=intercept)


def prior_towards(rows: Floats, strength: float, tensor: Tensor, runner: Runner) -> Prior:
    """Return a prior, worth `strength` nonzeros, that draws each sample towards the shares of its row."""
    nonzeros = np.zeros((len(rows), 1))
    for samples, counts in runner.fold(_nonzero_counts, tensor.blocks(tensor.ndim - 1), operator.iadd):
        nonzeros[samples, 0] += counts
    sums = rows.sum(axis=1, keepdims=True)
    return Prior(rows / np.where(sums > 0, sums, 1), (sums > 0) * strength / (strength + nonzeros))


def blind_to(encoder: Encoder, mode: int, size: int) -> Encoder:
    """Return an encoder that ignores one mode, for data in which that mode has `size` labels."""
    weighings, slopes = [*encoder["weighings"]], [*encoder["slopes"]]
    weighings[mode - 1] = Weighing(rarities=np.zeros(size), typical_count=1.0)
    slopes[mode - 1] = np.zeros((size, len(encoder["intercept"])))
    return Encoder(weighings=weighings, slopes=slopes, intercept=encoder["intercept"])


def encoded_rows(encoder: Encoder, tensor: Tensor, runner: Runner) -> Floats:
    """Return each sample's shares, up to a scale. One that holds no label of the encoder's gets zeros."""
    roots = np.zeros((tensor.shape[0], len(encoder["intercept"])))
    for mode, parts in enumerate(zip(encoder["weighings"], encoder["slopes"], strict=True), start=1):
        add_by_sample(tensor, mode, runner, partial(_products, *parts), roots)
    roots[roots.any(axis=1)] += encoder["intercept"]
    return np.square(np.maximum(roots, 0, out=roots), out=roots)


def _chosen_rows(samples: Indices, span: slice, rows: Floats) -> list[Floats]:
    return [rows[samples[(span.start <= samples) & (samples < span.stop)] - span.start]]


def _features(totals: Sparse, rarities: Floats, typical_count: float) -> Sparse:
    """Weigh and normalise each sample's totals, and shrink those of a sample that holds few labels."""
    weighted = totals.power(_TOTAL_POWER)
    weighted.data *= rarities[weighted.indices]
    weighted.eliminate_zeros()
    features, counts = unit_rows(weighted), np.diff(weighted.indptr)
    features.data *= np.repeat(np.sqrt(counts / (counts + typical_count)), counts)
    return features


def _principal_directions(rows: Sparse, count: int) -> Floats:
    """Return the principal directions, each scaled by the square root of its standard deviation.

    The lengths favour the leading directions, which are the least noisy. Centring would make `rows` dense, so
    it is done in a subspace.
    """
    span = randomized_svd(rows, min(count + _SVD_OVERSAMPLING, *rows.shape), n_iter=4, random_state=0)[2].T
    points = rows @ span
    points -= points.mean(axis=0)
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    return span @ (axes * np.abs(variances) ** 0.25)[:, -count:]


def _products(weighing: Weighing, slopes: Floats, totals: Sparse) -> Floats:
    return _features(totals[:, : len(slopes)], **weighing) @ slopes


def _nonzero_counts(block: FibreBlock) -> list[tuple[Indices, Array]]:
    return [(block.rows[0], np.bincount(block.keys[:, 0], np.diff(block.offsets), len(block.rows[0])))]
