"""Margins: the data and a model, summed over all modes but two.

One of the two is the mode whose slices are being scored, and "sample" here means a slice along it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.sparse import block_diag, csr_array, eye_array

from swiftdask.cp.marginals import marginal
from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import denominator
from swiftdask.cp.reconstruction import values_at
from swiftdask.estimators.fitted_model import FittedModel
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure, ExposureTable, expand_ranges
from swiftdask.tensor.parts import SEPARATOR, STACKED_MODE, Part, part_numbers

_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Margin:
    """The samples' sums at each label of a mode or of a part, or at each node of a level of its hierarchy.

    Attributes
    ----------
    name, labels
        The name of the mode or the part, and the labels of the margin's columns.
    mode, members
        The tensor's mode, and the (indices, columns) matrix that marks which of its indices each column sums.
    known
        The number of columns that the model was fitted on. Any later ones are unseen labels.
    sums
        The (samples, columns) sums of the data.
    loadings
        The (columns, rank) sums of the model's factor.
    """

    name: str
    labels: pd.Index
    mode: int
    members: csr_array
    known: int
    sums: csr_array
    loadings: Floats

    def rolled_up(self, nodes: csr_array, labels: pd.Index) -> "Margin":
        """Return the margin of some nodes, given the (known columns, nodes) matrix of their members.

        Unseen labels keep their own columns.
        """
        members = block_diag([nodes, eye_array(len(self.labels) - self.known)], "csr")
        return replace(
            self,
            labels=labels.append(self.labels[self.known :]),
            members=self.members @ members,
            known=len(labels),
            sums=self.sums @ members,
            loadings=members.T @ self.loadings,
        )

    def observed(self, samples: Array, columns: Array) -> Floats:
        """Return the data's sum for each pair of a sample and a column."""
        return np.asarray(self.sums[samples, columns]) if len(samples) else np.empty(0)

    def expected(
        self,
        factors: Sequence[Floats],
        exposure: Exposure | None,
        scored: int,
        samples: Array,
        columns: Array,
    ) -> Floats:
        """Return a model's sum over the observed cells of each pair. The samples lie along mode `scored`."""
        if exposure is None:
            return _dot_products(factors[scored], self.loadings, samples, columns)
        sums = np.zeros(len(samples))
        for span, table in exposure.tables:
            rows = slice(span.start, span.stop)
            is_in_span = (samples >= span.start) & (samples < span.stop)
            inside = is_in_span if scored == STACKED_MODE else slice(None)
            sums[inside] += _observed_sums(
                table,
                [factors[0], factors[1][rows], *factors[2:]],
                (scored, self.mode),
                self.members[rows] if self.mode == STACKED_MODE else self.members,
                samples[inside] - (span.start if scored == STACKED_MODE else 0),
                columns[inside],
            )
        return sums


def margins_of(
    tensor: Tensor, model: FittedModel, factors: Sequence[Floats], scored: int, runner: Runner
) -> list[Margin]:
    """Return the margins of mode `scored` with each other mode or part, for data that match the model."""
    margins = []
    for mode in sorted(set(range(tensor.ndim)) - {scored}):
        name, sums = tensor.modes[mode], marginal(tensor, scored, mode, runner)
        labels, identity = tensor.labels[name], eye_array(tensor.shape[mode], format="csr")
        if mode != STACKED_MODE or not model.parts:
            margins.append(Margin(name, labels, mode, identity, model.shape[mode], sums, factors[mode]))
            continue
        owners = part_numbers(labels, list(model.parts))
        for number, part in enumerate(model.parts.values()):
            own, known = np.flatnonzero(owners == number), len(part.labels)
            shown = labels_in_part(part, labels[own])
            margins.append(
                Margin(part.name, shown, mode, identity[:, own], known, sums[:, own], factors[mode][own])
            )
    return margins


def labels_in_part(part: Part, stacked: pd.Index) -> pd.Index:
    """Return a part's own labels, given its `stacked` ones in matched data, where unseen ones are last."""
    unseen = stacked[len(part.labels) :].astype("str").str.removeprefix(part.name + SEPARATOR)
    return part.labels.astype(object).append(unseen) if len(unseen) else part.labels


def _observed_sums(
    table: ExposureTable,
    factors: list[Floats],
    modes: tuple[int, int],
    members: csr_array,
    samples: Array,
    columns: Array,
) -> Floats:
    """Return `Margin.expected` under one table of weights."""
    scored, mode = modes
    for varying, constant in modes, modes[::-1]:
        if constant not in table.modes:
            # Every index of one mode is observed alike, so the weights can be folded into the other's factor.
            others = [np.ones_like(f[:1]) if m == constant else f for m, f in enumerate(factors)]
            factors[varying] = factors[varying] * denominator(table, others, varying)
            return _dot_products(factors[scored], members.T @ factors[mode], samples, columns)

    by_column, sums = members.tocsc(), np.zeros(len(samples))
    starts, stops = by_column.indptr[columns], by_column.indptr[columns + 1]
    cuts = np.flatnonzero(np.diff(np.cumsum(stops - starts) // _CELLS_AT_ONCE, prepend=-1))
    for first, last in pairwise([*cuts, len(samples)]):
        pairs, places = expand_ranges(starts[first:last], stops[first:last])
        cells = {scored: samples[first:last][pairs], mode: by_column.indices[places]}
        sums[first:last] = np.bincount(pairs, _sums_over_runs(table, factors, cells), last - first)
    return sums


def _sums_over_runs(table: ExposureTable, factors: list[Floats], cells: dict[int, Array]) -> Floats:
    """Return a model's observed sum at pairs of indices in two of a table's modes.

    A run is only matched with the pairs that it covers, and never expanded into its cells.
    """
    *_, along = table.modes
    outer, inner = sorted(cells, key=table.modes.index)
    starts, size = dict(zip(table.modes, table.starts, strict=True)), table.shape[inner]
    places = cells[outer].astype(np.int64) * size + cells[inner]
    order = np.argsort(places)
    begins = starts[outer].astype(np.int64) * size + starts[inner]
    ends = begins + (table.lengths if inner == along else 1)
    runs, covered = expand_ranges(*np.searchsorted(places[order], [begins, ends]))
    pairs = order[covered]

    ones = np.ones(factors[0].shape[1])
    everywhere = table.fill * values_at(CPModel(ones, factors), cells)
    in_runs = {m: start[runs] for m, start in starts.items()}
    in_runs |= {m: index[pairs] for m, index in cells.items()}
    if inner != along:
        # A run's sum along its own mode is a difference of running sums, and takes the place of a row.
        running = np.vstack([0 * ones, np.cumsum(factors[along], axis=0)])
        distinct, in_runs[along] = np.unique(runs, return_inverse=True)
        run_sums = running[table.stops[distinct]] - running[starts[along][distinct]]
        factors = [run_sums if m == along else factor for m, factor in enumerate(factors)]
    excess = (table.weights[runs] - table.fill) * values_at(CPModel(ones, factors), in_runs)
    return np.maximum(everywhere + np.bincount(pairs, excess, len(places)), 0)


def _dot_products(rows: Floats, loadings: Floats, samples: Array, columns: Array) -> Floats:
    return values_at(CPModel(np.ones(rows.shape[1]), [rows, loadings]), {0: samples, 1: columns})
