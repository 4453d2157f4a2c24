"""Costs learned from the tensor itself."""

import logging
import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs import marginals
from swiftdask.costs.base import Cost, DenseCost, NeighbourCost, cheapest
from swiftdask.costs.distances import CosineCost
from swiftdask.costs.marginals import Sparse
from swiftdask.costs.neighbours import nearest_rows
from swiftdask.costs.recipe import LONGEST_DENSE, NEIGHBOURS, Recipe, TensorMode, check_count
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock

logger = logging.getLogger(__name__)

_VECTORS = {"presence": "presence vectors", "tfidf": "TF-IDF vectors", "fibres": "rows of the unfolding"}
# Vectors with more entries than this are gathered on a sample of their coordinates, to bound the memory.
MOST_GATHERED = 20_000_000
# At this cost a move has a ten-thousandth of the weight of staying in place.
_CHANCE_COST = 10.0
# Moves may cost at most this share of that. They then weigh at least 1% as much as staying in place.
_MOST_RATIO = 0.5
_STANDARD_ERRORS = 3


class _Learned(Recipe):
    """A cost from the data: whole on a short mode, and a graph of the nearest indices on a long one."""

    is_outside = False

    @abstractmethod
    def _whole(self, mode: TensorMode) -> Cost:
        """Return the cost of every move."""

    def form(self, mode: TensorMode) -> Form:
        if mode.size > LONGEST_DENSE:
            return Form("graph", NEIGHBOURS, is_searched=True)
        return Form("matrix", mode.size, is_searched=True)

    def build(self, mode: TensorMode) -> Cost:
        return self.graph(mode, NEIGHBOURS) if mode.size > LONGEST_DENSE else self._whole(mode)


@dataclass(frozen=True)
class Cosine(_Learned):
    """Cosine distances between vectors taken from the data: dense up to 4,096 indices, 16 neighbours above.

    Parameters
    ----------
    vectors
        ``"presence"``: for an index, the 0/1 vector of the samples that hold it; for a sample, that of the
        indices it holds in every other mode. ``"tfidf"``: the same with TF-IDF weights of the counts.
        ``"fibres"``: the rows of the mode's unfolding.
    """

    vectors: Literal["presence", "tfidf", "fibres"] = "presence"

    def __post_init__(self) -> None:
        if self.vectors not in _VECTORS:
            raise ValueError(f"vectors must be one of {', '.join(_VECTORS)}, not {self.vectors!r}.")

    def _whole(self, mode: TensorMode) -> DenseCost:
        return DenseCost(_cosine_distances(self._gram(mode)), self._description)

    def graph(self, mode: TensorMode, k: int) -> NeighbourCost:
        vectors = _index_vectors(mode, self.vectors)
        return NeighbourCost.of(*nearest_rows(vectors, k - 1, mode.runner), self._description)

    @property
    def _description(self) -> str:
        return f"cosine distance between {_VECTORS[self.vectors]}"

    def _gram(self, mode: TensorMode) -> Floats:
        tensor, number, runner = _nonempty_tensor(mode), mode.number, mode.runner
        if self.vectors == "fibres":
            function = partial(_fibre_gram, mode.size, tensor.sum() / tensor.nnz)
            return marginals.as_dense(runner.fold(function, tensor.blocks(number), operator.add))
        if number == 0:
            return marginals.as_dense(marginals.gram(_index_vectors(mode, self.vectors).T))
        return marginals.sample_gram(tensor, number, runner, _weighing(mode, number, self.vectors))


@dataclass(frozen=True)
class Embedding(_Learned):
    """Cosine distances in a latent semantic embedding: the leading singular vectors of the TF-IDF marginal.

    Indices that never meet in a sample are near if they occur with the same others. Above 4,096 indices the
    cost is a graph of 16 neighbours. For an embedding of your own, use `Features`.

    Parameters
    ----------
    dimensions
        The number of singular vectors.
    """

    dimensions: int = 32

    def __post_init__(self) -> None:
        check_count("dimensions", self.dimensions)

    def graph(self, mode: TensorMode, k: int) -> NeighbourCost:
        return self._whole(mode).nearest(k, mode.runner)

    def form(self, mode: TensorMode) -> Form:
        return super().form(mode) if mode.size > LONGEST_DENSE else Form("formula", mode.size, True)

    def _whole(self, mode: TensorMode) -> CosineCost:
        from sklearn.utils.extmath import randomized_svd

        vectors = _index_vectors(mode, "tfidf")
        dimensions = min(int(self.dimensions), *vectors.shape)
        basis = randomized_svd(vectors, dimensions, random_state=0)[2]
        return CosineCost.of(vectors @ basis.T, f"cosine distance in a {dimensions}-dimensional embedding")


@dataclass(frozen=True)
class BeyondChance(Recipe):
    """The automatic cost: moves only between indices that occur together far more often than by chance.

    Two independent indices, held by shares p and q of the samples, are at a cosine distance of 1 − √(pq). A
    move costs ten times the ratio of its own distance to that one. It is allowed if the ratio is at most a
    half, if the samples that hold both exceed their expected number by three standard errors, and if it is
    among an index's 15 nearest. So neither two common indices nor two rare ones exchange mass by accident.
    """

    is_outside = False
    is_automatic = True

    def form(self, mode: TensorMode) -> Form:
        return Form("graph", 1, is_searched=mode.size > LONGEST_DENSE)  # Few indices have any move.

    def build(self, mode: TensorMode) -> Cost:
        return self.graph(mode, NEIGHBOURS)

    def graph(self, mode: TensorMode, k: int) -> NeighbourCost:
        indices, holders, n_samples, others, cosines = _nearest_by_presence(mode, k - 1)
        lengths = np.sqrt(holders[:, None] * holders[others])
        shared, expected = cosines * lengths, lengths**2 / n_samples
        errors = np.sqrt(shared * np.maximum(1 - shared / n_samples, 0))
        # With one sample's worth added to both distances, indices that every sample holds are unrelated.
        ratios = (1 - cosines + 1 / n_samples) / (1 - lengths / n_samples + 1 / n_samples)
        is_significant = (ratios <= _MOST_RATIO) & (shared - expected > _STANDARD_ERRORS * errors)
        costs = np.where(is_significant, _CHANCE_COST * ratios, np.inf)
        best = cheapest(costs, int(is_significant.sum(axis=1).max(initial=0)))
        neighbours = np.zeros((mode.size, best.shape[1]), np.int32)
        prices = np.full(neighbours.shape, np.inf)
        neighbours[indices] = indices[np.take_along_axis(others, best, axis=1)]
        prices[indices] = np.take_along_axis(costs, best, axis=1)
        moves = int(is_significant.sum())
        found = f"{moves:,} moves" if moves else "no move is"
        description = f"shared samples: {found} clearly nearer than chance"
        return replace(NeighbourCost.of(neighbours, prices, ""), description=description)


def _nearest_by_presence(mode: TensorMode, k: int) -> tuple[Array, Floats, float, Array, Floats]:
    """Find neighbours among the indices that are common enough for any move of theirs to be significant.

    Returns
    -------
    indices, holders, n_samples
        Those indices, how many samples hold each, and the number of samples. Large data are subsampled.
    others, cosines
        (indices, up to k). Each one's nearest, as positions among `indices`, and its cosines to them.
    """
    tensor = _nonempty_tensor(mode)
    # Samples with no entry in this mode, such as those that a part's table lacks, are not counted.
    totals = marginals.fold_samples(tensor, mode.number, mode.runner, _holders_and_samples, operator.iadd)
    counts, n_samples = totals[:-1], float(totals[-1])
    # Unless enough samples hold an index and enough lack it, even an exact twin is not significant.
    indices = np.flatnonzero(counts * (1 - counts / n_samples) > _STANDARD_ERRORS**2)
    select = partial(_presence_at, indices)
    if len(indices) > LONGEST_DENSE:
        share = _kept_share(mode, int(counts[indices].sum()))
        gather = partial(_subsample_rows, select, share)
        parts = marginals.fold_samples(tensor, mode.number, mode.runner, gather, operator.iadd)
        vectors = scipy.sparse.vstack(parts, format="csr").T.tocsr()
        others, distances = nearest_rows(vectors, k, mode.runner)
        holders = np.maximum(np.diff(vectors.indptr), 1.0)
        return indices, holders, n_samples * min(share, 1), others, np.maximum(1 - distances, 0)
    # The Gram matrix is summed where the blocks are, so nothing as large as the data is gathered.
    gram = np.empty((0, 0))
    if len(indices):
        gram = marginals.sample_gram(tensor, mode.number, mode.runner, select)
    holders = counts[indices].astype(np.float64)
    distances = _cosine_distances(gram)
    # Chance puts no two indices more than 1 apart, so only these can have an allowed move.
    kept = np.flatnonzero((distances <= _MOST_RATIO).sum(axis=1) > 1)
    if len(kept) < 2:
        return kept[:0], holders[:0], n_samples, np.empty((0, 0), np.int32), np.empty((0, 0))
    graph = DenseCost(distances[np.ix_(kept, kept)]).nearest(min(k + 1, len(kept)), mode.runner)
    return indices[kept], holders[kept], n_samples, graph.neighbours[:, 1:], 1 - graph.costs[:, 1:]


def _holders_and_samples(samples: Indices, rows: Sparse) -> Array:
    return np.append(np.bincount(rows.indices, minlength=rows.shape[1]), len(samples))


def _presence_at(indices: Array, rows: Sparse) -> Sparse:
    return marginals.presence(rows if len(indices) == rows.shape[1] else rows[:, indices])


def _nonempty_tensor(mode: TensorMode) -> Tensor:
    if mode.tensor.nnz == 0:
        raise ValueError("it cannot be learned from data with no positive entries. Give a matrix.")
    return mode.tensor


def _cosine_distances(gram: Floats) -> Floats:
    """Turn a Gram matrix into cosine distances, in place. A zero vector is at distance 1 from the others."""
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1
    gram /= np.outer(lengths, -lengths)
    gram += 1
    np.fill_diagonal(gram, 0)
    return np.maximum(gram, 0, out=gram)


def _weighing(mode: TensorMode, number: int, vectors: str) -> Callable[[Sparse], Sparse]:
    """Return the function that weighs rows of the marginal of mode `number`."""
    if vectors == "presence":
        return marginals.presence
    holders = marginals.holder_counts(mode.tensor, number, mode.runner)
    return partial(marginals.tfidf, holders=holders, n_samples=mode.tensor.shape[0])


def _index_vectors(mode: TensorMode, vectors: str) -> Sparse:
    """Return a vector for each index of the mode, as the rows of a matrix of bounded size."""
    tensor, runner = _nonempty_tensor(mode), mode.runner
    if vectors == "fibres":
        function = partial(_subsample_fibres, mode.size, _kept_share(mode, tensor.nnz))
        parts = runner.fold(function, tensor.blocks(mode.number), operator.iadd)
        return scipy.sparse.vstack(parts, format="csr").T.tocsr()

    sources = [mode.number] if mode.number else range(1, tensor.ndim)
    entries = tensor.nnz * len(sources)
    if entries > MOST_GATHERED:
        entries = sum(int(marginals.holder_counts(tensor, source, runner).sum()) for source in sources)
    share = _kept_share(mode, entries)
    if mode.number:
        function = partial(_subsample_rows, _weighing(mode, mode.number, vectors), share)
        parts = marginals.fold_samples(tensor, mode.number, runner, function, operator.iadd)
        return scipy.sparse.vstack(parts, format="csr").T.tocsr()
    parts = []
    for source in sources:
        select = partial(_subsample_columns, _weighing(mode, source, vectors), share)
        parts.append(marginals.sample_marginal(tensor, source, runner, select))
    return scipy.sparse.hstack(parts, format="csr")


def _kept_share(mode: TensorMode, entries: int) -> float:
    share = MOST_GATHERED / entries
    if share < 1:
        logger.info("The cost of %s is estimated from %.2g%% of the data", mode.name, 100 * share)
    return share


def _is_drawn(indices: Indices, share: float) -> Array:
    """Select a share of the indices by their hash, so that every process selects the same ones."""
    return pd.util.hash_array(indices) < share * 2.0**64


def _subsample_rows(
    weigh: Callable[[Sparse], Sparse], share: float, samples: Indices, rows: Sparse
) -> list[Sparse]:
    return [weigh(rows[_is_drawn(samples, share)])]


def _subsample_columns(
    weigh: Callable[[Sparse], Sparse], share: float, samples: Indices, rows: Sparse
) -> Sparse:
    rows = weigh(rows).copy()
    rows.data *= _is_drawn(rows.indices, share)
    rows.eliminate_zeros()
    return rows


def _fibre_gram(size: int, unit: float, block: FibreBlock) -> Floats | Sparse:
    return marginals.gram(marginals.fibre_rows(block, size) / unit)


def _subsample_fibres(size: int, share: float, block: FibreBlock) -> list[Sparse]:
    kept = np.random.default_rng(block.nnz).random(block.n_fibres) < share
    return [marginals.fibre_rows(block, size)[kept]]
