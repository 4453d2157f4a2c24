"""Costs learned from the tensor itself."""

import logging
import operator
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs import marginals
from swiftdask.costs.base import Cost, DenseCost, NeighbourCost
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


class _Learned(Recipe):
    """A cost from the data: whole on a short mode, and a graph of the nearest indices on a long one."""

    is_outside = False
    longest_whole: ClassVar[int] = LONGEST_DENSE

    @abstractmethod
    def _whole(self, mode: TensorMode) -> Cost:
        """Return the cost of every move."""

    def form(self, size: int) -> Form:
        return Form("graph", NEIGHBOURS, True) if size > self.longest_whole else Form("matrix", size, True)

    def build(self, mode: TensorMode) -> Cost:
        return self.graph(mode, NEIGHBOURS) if mode.size > self.longest_whole else self._whole(mode)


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
        return NeighbourCost.of(
            *nearest_rows(_index_vectors(mode, self.vectors), k - 1, mode.runner), self._description
        )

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

    Indices that never meet in a sample are near if they keep the same company. Above 4,096 indices the cost
    is a graph of 16 neighbours. For an embedding of your own, use `Features`.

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

    def form(self, size: int) -> Form:
        return super().form(size) if size > self.longest_whole else Form("formula", size, True)

    def _whole(self, mode: TensorMode) -> CosineCost:
        from sklearn.utils.extmath import randomized_svd

        vectors = _index_vectors(mode, "tfidf")
        dimensions = min(int(self.dimensions), *vectors.shape)
        basis = randomized_svd(vectors, dimensions, random_state=0)[2]
        return CosineCost.of(vectors @ basis.T, f"cosine distance in a {dimensions}-dimensional embedding")


@dataclass(frozen=True)
class BeyondChance(_Learned):
    """The automatic cost: `Cosine`, with each move priced against the distance that chance would give it.

    Two common indices are near whether or not they are related, and at the plain distance they would absorb
    each other's mass. Here only indices that largely the same samples hold exchange any.
    """

    longest_whole: ClassVar[int] = 512

    def form(self, size: int) -> Form:
        return super().form(size)._replace(is_searched=size > LONGEST_DENSE)

    def graph(self, mode: TensorMode, k: int) -> NeighbourCost:
        if mode.size > LONGEST_DENSE:
            graph = Cosine().graph(mode, k)
            costs = self._priced(mode, graph.costs, graph.neighbours)
            graph = replace(graph, costs=costs, description=f"{graph.description}, priced against chance")
        else:  # The matrix is summed where the blocks are, so nothing as large as the data is gathered.
            graph = self._whole(mode).nearest(k, mode.runner)
        # Moves that are no nearer than chance carry next to nothing, and would take as long as the others.
        is_kept = graph.costs < _CHANCE_COST
        neighbours = np.where(is_kept, graph.neighbours, graph.neighbours[:, :1])
        graph = replace(graph, neighbours=neighbours, costs=np.where(is_kept, graph.costs, np.inf))
        return graph.nearest(int(is_kept.sum(axis=1).max(initial=2)), mode.runner)

    def _whole(self, mode: TensorMode) -> DenseCost:
        whole = Cosine()._whole(mode)
        costs = self._priced(mode, whole.matrix, np.arange(mode.size))
        return DenseCost(costs, f"{whole.description}, priced against chance")

    def _priced(self, mode: TensorMode, distances: Floats, others: Array) -> Floats:
        """Return the costs of moves at `distances`, between each index and some `others`."""
        n_samples = mode.tensor.shape[0]
        lengths = np.sqrt(marginals.holder_counts(mode.tensor, mode.number, mode.runner) / n_samples)
        by_chance = 1 - lengths[:, None] * lengths[others]
        # With one sample's worth added to both distances, two indices that every sample holds are unrelated.
        ratios = np.minimum((distances + 1 / n_samples) / (by_chance + 1 / n_samples), 1)
        return np.where(others == np.arange(mode.size)[:, None], 0, _CHANCE_COST * ratios)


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
        function = partial(_sampled_fibres, mode.size, _kept_share(mode, tensor.nnz))
        parts = runner.fold(function, tensor.blocks(mode.number), operator.iadd)
        return scipy.sparse.vstack(parts, format="csr").T.tocsr()

    sources = [mode.number] if mode.number else range(1, tensor.ndim)
    entries = tensor.nnz * len(sources)
    if entries > MOST_GATHERED:
        entries = sum(int(marginals.holder_counts(tensor, source, runner).sum()) for source in sources)
    share = _kept_share(mode, entries)
    if mode.number:
        function = partial(_sampled_samples, _weighing(mode, mode.number, vectors), share)
        parts = marginals.fold_samples(tensor, mode.number, runner, function, operator.iadd)
        return scipy.sparse.vstack(parts, format="csr").T.tocsr()
    parts = []
    for source in sources:
        select = partial(_sampled_labels, _weighing(mode, source, vectors), share)
        parts.append(marginals.sample_marginal(tensor, source, runner, select))
    return scipy.sparse.hstack(parts, format="csr")


def _kept_share(mode: TensorMode, entries: int) -> float:
    share = MOST_GATHERED / entries
    if share < 1:
        logger.info("The cost of %s is estimated from %.2g%% of the data", mode.name, 100 * share)
    return share


def _is_drawn(indices: Indices, share: float) -> Array:
    """Draw a share of any indices, the same in every process, without a table of them."""
    return pd.util.hash_array(indices) < share * 2.0**64


def _sampled_samples(
    weigh: Callable[[Sparse], Sparse], share: float, samples: Indices, rows: Sparse
) -> list[Sparse]:
    return [weigh(rows[_is_drawn(samples, share)])]


def _sampled_labels(
    weigh: Callable[[Sparse], Sparse], share: float, samples: Indices, rows: Sparse
) -> Sparse:
    rows = weigh(rows).copy()
    rows.data *= _is_drawn(rows.indices, share)
    rows.eliminate_zeros()
    return rows


def _fibre_gram(size: int, unit: float, block: FibreBlock) -> Floats | Sparse:
    return marginals.gram(marginals.fibre_rows(block, size) / unit)


def _sampled_fibres(size: int, share: float, block: FibreBlock) -> list[Sparse]:
    kept = np.random.default_rng(block.nnz).random(block.n_fibres) < share
    return [marginals.fibre_rows(block, size)[kept]]
