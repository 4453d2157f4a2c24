"""Costs that the user states outright: a matrix, a graph, or one number for every move."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.costs.base import Cost, DenseCost, NeighbourCost, identity
from swiftdask.costs.distances import UniformCost
from swiftdask.costs.recipe import Recipe, TensorMode, check_positive, warn_of_missing
from swiftdask.costs.structure import Form
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.keying import in_pandas, keyed
from swiftdask.tensor.labels import finite_numbers, listing, locate, plain, positions_in

_MOST_GRAPH_SLOTS = 2**26


@dataclass(frozen=True, eq=False)
class Matrix(Recipe):
    """A square matrix, taken as it is: an array in the mode's order, or a DataFrame matched by label."""

    matrix: Any

    def form(self, mode: TensorMode) -> Form:
        # A matrix that is far too small gets a cheap form, so that its shape is refused and not its memory.
        shape = getattr(self.matrix, "shape", None)
        if not shape:
            shape = [len(self.matrix) if isinstance(self.matrix, Sized) else 1]
        return Form("matrix", mode.size) if 2 * min(shape) >= mode.size else Form("graph", 1)

    def build(self, mode: TensorMode) -> Cost:
        spare = None
        if isinstance(frame := in_pandas(self.matrix), pd.DataFrame):
            matrix, spare = _labelled_matrix(keyed(frame, mode.labels, mode.column), mode.labels)
        else:
            given = np.asarray(self.matrix)
            if given.dtype.kind not in "biuf" or given.ndim == 0:
                raise ValueError(f"expected a matrix of numbers, a recipe or None, not {self.matrix!r:.60}.")
            if given.shape != (mode.size, mode.size):
                raise ValueError(
                    f"the matrix has shape {given.shape}, but the mode has size {mode.size}, so it must be "
                    f"{(mode.size, mode.size)}. For features, use swiftdask.costs.Features."
                )
            matrix = given
        # Solvers read columns. The copy also keeps a fitted model safe from changes to the user's array.
        matrix = np.array(matrix, dtype=np.float64, order="F")
        if matrix.size and not 0 <= matrix.min() <= matrix.max() < np.inf:
            row, column = np.argwhere(~np.isfinite(matrix) | (matrix < 0))[0]
            raise _bad_move(mode.labels, row, column, matrix[row, column])
        return DenseCost(matrix, spare=spare)


@dataclass(frozen=True, eq=False)
class Graph(Recipe):
    """The moves that are allowed, with their costs. Staying in place is always allowed, and free by default.

    Parameters
    ----------
    edges
        A DataFrame with three columns: the model's label, the data's label and the cost. An edge goes both
        ways unless its reverse is listed too, and edges to labels that the mode lacks are left out. Or a
        SciPy sparse matrix, whose stored entries are the allowed ones of the cost matrix.
    """

    edges: Any

    def form(self, mode: TensorMode) -> Form:
        is_sparse = scipy.sparse.issparse(self.edges)
        moves = self.edges.nnz if is_sparse else 2 * np.size(in_pandas(self.edges)) // 3
        return Form("graph", min(1 + int(moves) // mode.size, mode.size))

    def build(self, mode: TensorMode) -> Cost:
        return self.graph(mode, mode.size)

    def graph(self, mode: TensorMode, k: int) -> NeighbourCost:
        listed = self._sparse_edges(mode) if scipy.sparse.issparse(self.edges) else self._table_edges(mode)
        stays = np.arange(mode.size)
        sources, targets, costs = map(np.concatenate, zip(listed, (stays, stays, 0.0 * stays), strict=True))
        if (wrong := np.flatnonzero(~np.isfinite(costs) | (costs < 0))).size:
            raise _bad_move(mode.labels, sources[wrong[0]], targets[wrong[0]], costs[wrong[0]])

        first = np.unique(sources * mode.size + targets, return_index=True)[1]
        order = first[np.lexsort((costs[first], sources[first] != targets[first], targets[first]))]
        sources, targets, costs = sources[order], targets[order], costs[order]
        slots = np.arange(len(targets)) - np.searchsorted(targets, targets)
        k = min(k, int(slots.max(initial=0)) + 1)
        if k * mode.size > _MOST_GRAPH_SLOTS:
            raise ValueError(
                f"{listing(mode.labels[[targets[slots.argmax()]]])} has {k:,} neighbours, and that many "
                f"for each of {mode.size:,} indices is too many. Keep the nearest with costs.Neighbours."
            )
        kept = slots < k
        cells: tuple[Array, Array] = (targets[kept], slots[kept])
        neighbours = np.repeat(stays.astype(np.int32)[:, None], k, axis=1)
        table = np.full((mode.size, k), np.inf)
        neighbours[cells], table[cells] = sources[kept], costs[kept]
        return NeighbourCost(neighbours, table, f"given graph of up to {k} neighbours")

    def _sparse_edges(self, mode: TensorMode) -> tuple[Array, Array, Floats]:
        if self.edges.shape != (mode.size, mode.size):
            raise ValueError(f"the graph has shape {self.edges.shape}, but the mode has size {mode.size}.")
        entries = self.edges.tocsr().tocoo()
        return entries.row, entries.col, entries.data

    def _table_edges(self, mode: TensorMode) -> tuple[Array, Array, Floats]:
        """Return the table's edges, and then their reverses, which count only where they are new."""
        edges = in_pandas(self.edges)
        if not isinstance(edges, pd.DataFrame) or edges.shape[1] != 3:
            raise ValueError(
                "a graph is a sparse matrix, or a table of three columns: label, label and cost."
            )
        edges = edges.drop_duplicates()
        sources, targets = (locate(pd.Index(edges.iloc[:, end]), mode.labels) for end in (0, 1))
        known = (sources >= 0) & (targets >= 0)
        if not known.any():
            raise ValueError(f"no edge joins two of the mode's labels, which are {listing(mode.labels)}.")
        sources, targets, costs = sources[known], targets[known], finite_numbers(edges.iloc[known, [2]])[:, 0]
        if (again := pd.Index(sources * mode.size + targets).duplicated()).any():
            pair = mode.labels[[sources[again][0], targets[again][0]]]
            raise ValueError(f"the edge {listing(pair)} is listed with different costs. Keep one.")
        return np.append(sources, targets), np.append(targets, sources), np.tile(costs, 2)


@dataclass(frozen=True)
class Uniform(Recipe):
    """The same `cost` for every move between two different indices."""

    cost: float = 1.0

    is_outside = False

    def __post_init__(self) -> None:
        check_positive("cost", self.cost)

    def form(self, mode: TensorMode) -> Form:
        return Form("groups", mode.size)

    def build(self, mode: TensorMode) -> UniformCost:
        return UniformCost(mode.size, float(self.cost), f"uniform, {self.cost:g} a move")


@dataclass(frozen=True)
class Identity(Recipe):
    """No transport: each cell is compared with itself alone. Unlike ``None``, the mode keeps its term."""

    is_outside = False

    def form(self, mode: TensorMode) -> Form:
        return Form("graph", 1)

    def build(self, mode: TensorMode) -> NeighbourCost:
        return identity(mode.size)


def _labelled_matrix(frame: pd.DataFrame, labels: pd.Index) -> tuple[Floats, pd.DataFrame | None]:
    """Return the matrix for `labels`, and other labels' columns. A missing label gets the highest cost."""
    is_listed = np.all([locate(labels, side.unique()) >= 0 for side in (frame.index, frame.columns)], axis=0)
    if 2 * is_listed.sum() < len(labels):
        is_listed[:] = True  # Then `positions_in` refuses the matrix, and names the missing labels.
    rows = positions_in(frame.index, labels[is_listed], "the matrix's rows")
    columns = positions_in(frame.columns, labels[is_listed], "the matrix's columns")
    listed = finite_numbers(frame.iloc[rows, columns])
    if not is_listed.all():
        warn_of_missing(labels[~is_listed], labels)
    matrix = listed.max() * (1 - np.eye(len(labels)))
    matrix[np.ix_(is_listed, is_listed)] = listed

    is_spare = (locate(frame.columns, labels) < 0) & ~frame.columns.duplicated(keep=False)
    if not is_spare.any():
        return matrix, None
    spare = frame.iloc[rows, is_spare].apply(pd.to_numeric, errors="coerce").astype(float)
    spare = spare.loc[:, ((spare >= 0) & (spare < np.inf)).all()].set_axis(np.flatnonzero(is_listed))
    spare = spare.reindex(range(len(labels)), fill_value=listed.max())
    return matrix, spare.set_axis(plain(spare.columns), axis=1)


def _bad_move(labels: pd.Index, source: int, target: int, cost: float) -> ValueError:
    fault = "NaN" if np.isnan(cost) else f"negative ({cost:g})" if cost < 0 else "infinite"
    return ValueError(
        f"the entry at ({listing(labels[[source, target]])}) is {fault}. Costs must be finite and "
        "nonnegative. To forbid a move, leave it out of a swiftdask.costs.Graph."
    )
