"""Topics of a tensor's marginals: a nonnegative factorization of their TF-IDF weights."""

import numpy as np
import scipy.sparse
from sklearn.utils.extmath import randomized_svd

from swiftdask.costs.marginals import Sparse, tfidf
from swiftdask.cp.marginals import marginal
from swiftdask.native.arrays import Floats
from swiftdask.tensor.sparse_tensor import SparseTensor

_ROTATIONS = 20
_SWEEPS = 12


def marginal_topics(tensor: SparseTensor, anchor: int, rank: int, rng: np.random.Generator) -> list[Floats]:
    """Factorize the marginals of `anchor` with each of the other modes, side by side."""
    others = [mode for mode in range(tensor.ndim) if mode != anchor]
    marginals = [marginal(tensor, anchor, mode) for mode in others]
    loadings, topics = find_topics(scipy.sparse.hstack(marginals, format="csr"), rank, rng)
    parts = np.split(topics, np.cumsum([tensor.shape[mode] for mode in others[:-1]]))
    factors = [part / np.maximum(part.sum(axis=0), np.finfo(float).tiny) for part in parts]
    factors.insert(anchor, loadings * topics.sum(axis=0))
    return factors


def find_topics(counts: Sparse, rank: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the (rows, rank) loadings and the (columns, rank) topics, up to a scale for each row and column.

    Square roots and TF-IDF keep large counts, common columns and long rows from taking the topics over. A
    matrix has no more topics than rows or columns, so the last topics may be empty.
    """
    document_counts = np.bincount(counts.indices, minlength=counts.shape[1])
    weights = tfidf(counts.sqrt(), document_counts, counts.shape[0])
    topics = np.zeros((rank, counts.shape[1]))
    found = min(rank, *counts.shape)
    topics[:found] = _rotated_axes(weights, found, rng)
    loadings = np.zeros((rank, counts.shape[0]))
    for _ in range(_SWEEPS):
        descend(loadings, topics @ topics.T, (weights @ topics.T).T)
        descend(topics, loadings @ loadings.T, (weights.T @ loadings.T).T)
    return loadings.T, topics.T


def _rotated_axes(weights: Sparse, rank: int, rng: np.random.Generator) -> Floats:
    """Return the positive parts of the leading singular vectors, rotated to be sparse.

    Topics of similar weight have similar singular values, which leaves the vectors themselves arbitrary
    mixtures. A rotation that raises the sum of the cubes unmixes them. It starts at random, so that seeds
    give different topics where the data leave them undetermined.
    """
    axes = randomized_svd(weights, rank, n_iter=3, random_state=rng.integers(2**32))[2]
    rotation = np.linalg.qr(rng.standard_normal((rank, rank)))[0]
    for _ in range(_ROTATIONS):
        turned = rotation @ axes
        left, _, right = np.linalg.svd(np.square(turned) @ axes.T)
        rotation = left @ right
    return np.maximum(rotation @ axes, 0)


def descend(factor: Floats, gram: Floats, targets: Floats) -> None:
    """Move `factor` towards the nonnegative least squares solution of ``gram @ factor = targets``.

    Those are the normal equations. This is one sweep of coordinate descent, by one row at a time.
    """
    for topic in np.flatnonzero(gram.diagonal() > 0):
        factor[topic] += (targets[topic] - gram[topic] @ factor) / gram[topic, topic]
        np.maximum(factor[topic], 0, out=factor[topic])
