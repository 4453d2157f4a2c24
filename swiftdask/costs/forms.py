"""The form that each mode's cost will take, told from the ``costs`` argument without computing any."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import scipy.sparse

from swiftdask.costs.base import Cost, DenseCost, Form, NeighbourCost
from swiftdask.costs.given import Graph, Identity, Matrix
from swiftdask.costs.learned import Cosine, Embedding
from swiftdask.costs.recipe import LONGEST_DENSE, NEIGHBOURS, Recipe
from swiftdask.costs.resolve import NAMED, Neighbours, entries_by_mode


def cost_forms(costs: Any, modes: Sequence[str], shape: Sequence[int]) -> list[Form | None]:
    """Return each mode's form, or None for no cost. What `resolve_costs` will refuse also counts as none."""
    entries = entries_by_mode(costs, modes)
    if isinstance(entries[0], str) and entries[0] == "auto":
        entries[0] = None
    return [_form(entry, size) for entry, size in zip(entries, shape, strict=True)]


def _form(entry: Any, size: int) -> Form | None:
    if isinstance(entry, str):
        entry = Cosine() if entry == "auto" else NAMED[entry]() if entry in NAMED else None
    if isinstance(entry, Neighbours):
        whole = _form(entry.of, size)
        if whole is None or size <= entry.above:
            return whole
        is_learned = whole.is_searched or (whole.kind == "matrix" and isinstance(entry.of, str | Cosine))
        return Form("graph", min(int(entry.k), size), is_learned)
    if isinstance(entry, Cosine | Embedding):
        return Form("graph", NEIGHBOURS, True) if size > LONGEST_DENSE else Form("matrix", size)
    if reach := _graph_reach(entry, size):
        return Form("graph", reach)
    if isinstance(entry, Cost | Recipe) and not isinstance(entry, DenseCost | Matrix):
        return Form("formula", size)
    matrix = getattr(entry, "matrix", entry)
    return Form("matrix", size) if hasattr(matrix, "__len__") and _is_wide_enough(matrix, size) else None


def _graph_reach(entry: Any, size: int) -> int:
    """Return about how many neighbours an index has in a given graph, or zero if it is not one."""
    if isinstance(entry, NeighbourCost):
        return int(entry.neighbours.shape[1])
    if isinstance(entry, Identity):
        return 1
    edges = entry.edges if isinstance(entry, Graph) else entry
    if scipy.sparse.issparse(edges):
        return min(1 + int(edges.nnz) // size, size)
    return (
        min(1 + 2 * len(edges) // size, size)
        if isinstance(entry, Graph) and isinstance(edges, pd.DataFrame)
        else 0
    )


def _is_wide_enough(matrix: Any, size: int) -> bool:
    return bool(min(getattr(matrix, "shape", None) or [len(matrix)]) >= size)
