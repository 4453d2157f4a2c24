"""Observed against expected, for each sample and label. Unlike the nonzeros, this shows what is missing.

"Sample" stands for a slice of whichever mode is being judged.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csr_array
from scipy.special import entr, ndtri

from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import denominator
from swiftdask.cp.reconstruction import values_at
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.projection import project_poisson
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import expand_ranges

FEWEST_PEERS = 10
"""The number of samples from which their medians and spreads say what is ordinary."""


@dataclass(frozen=True, eq=False)
class Samples:
    """Samples, each fitted by the mixture of the calibrated components that is likeliest for it.

    Attributes
    ----------
    tensor, mode
        The data in the model's indices, followed by those of unseen labels, and the samples' mode.
    factors
        The calibrated factors, with the samples' rows at `mode`. A label that no cost can price has zeros.
    lengths, with_mass
        In each mode, the number of the model's own labels, and of the rows that hold the model's mass.
    coverage
        The share of each sample's data that `tensor` holds. The rest had no usable label.
    marginals
        For each other mode, the (samples, labels) sums of the data.
    """

    tensor: Tensor
    mode: int
    factors: list[Floats]
    lengths: Sequence[int]
    with_mass: Sequence[int]
    coverage: Floats
    marginals: dict[int, csr_array]

    @classmethod
    def of(cls, model: CPEstimator, X: Any, mode: int, runner: Runner) -> Self:
        """Match `X` to the model by label, and fit each of its slices along `mode`."""
        matched = model.match(X, runner, mode, capped=False)
        weights, own = model.calibrated(samples=mode != 0)
        tensor, factors = matched.tensor, [factor.copy() for factor in matched.extend(own)]
        rows = np.zeros((tensor.shape[mode], len(weights)))
        if tensor.nnz:
            rows = project_poisson(CPModel(weights, factors), tensor, mode, runner, matched.sizes)
        factors[mode] = rows
        for other, index in matched.unknown.items():
            factors[other][index] = 0
        marginals = {m: _marginal(tensor, mode, m, runner) for m in range(tensor.ndim) if m != mode}
        return cls(tensor, mode, factors, model.shape_, matched.sizes, matched.coverage(runner), marginals)

    @property
    def labels(self) -> pd.Index:
        """The samples' labels."""
        return self.tensor.labels[self.tensor.modes[self.mode]]

    @cached_property
    def sizes(self) -> Floats:
        """Each sample's sum in `tensor`."""
        return np.asarray(next(iter(self.marginals.values())).sum(axis=1))

    @cached_property
    def has_data(self) -> Array:
        """Whether each sample has any data at a label that the model knows, or can price."""
        return np.asarray(self.factors[self.mode].any(axis=1))

    @cached_property
    def mixtures(self) -> Floats:
        """Each sample's shares in the components, or zeros."""
        rows = self.factors[self.mode]
        shares: Floats = rows / np.where(self.has_data, rows.sum(axis=1), np.inf)[:, None]
        return shares

    @cached_property
    def observed_parts(self) -> Floats:
        """How much of each component lies in each sample's observed cells."""
        return denominator(self.tensor.exposure, self._own_factors, self.mode)

    @cached_property
    def exposures(self) -> Floats:
        """The mean exposure of each sample's cells, weighted by its mixture."""
        exposures: Floats = (self.mixtures * self.observed_parts).sum(axis=1)
        return exposures

    def entropies(self) -> Floats:
        """Return the mean of −log(loadings) that each sample's components give its observed cells."""
        exposure, factors, entropies = self.tensor.exposure, self._own_factors, np.zeros(())
        for mode in self.marginals:
            weighed = [entr(factor) if m == mode else factor for m, factor in enumerate(factors)]
            if exposure is None:
                by_sample = weighed[mode].sum(axis=0)
            else:
                by_sample = denominator(exposure, weighed, self.mode)
            entropies = entropies + (self.mixtures * by_sample).sum(axis=1)
        return entropies / np.where(self.has_data, self.exposures, 1)

    def expected(self, mode: int, samples: Array, labels: Array) -> Floats:
        """Return the sum that each of some samples should have at a label of `mode`."""
        exposure, factors = self.tensor.exposure, list(self._own_factors)
        rows, factors[mode] = factors[self.mode], self.factors[mode]
        ones, pairs = np.ones(rows.shape[1]), {self.mode: samples, mode: labels}
        if exposure is None or mode not in exposure.modes:
            factors[self.mode] = rows * self.observed_parts
            return values_at(CPModel(ones, factors), pairs)
        if self.mode not in exposure.modes:
            one_sample = [ones[None] if m == self.mode else factor for m, factor in enumerate(factors)]
            factors[mode] = factors[mode] * denominator(exposure, one_sample, mode)
            return values_at(CPModel(ones, factors), pairs)
        runs, along = expand_ranges(exposure.starts[-1], exposure.stops)
        cells = dict(zip(exposure.modes, [*exposure.starts[:-1, runs], along], strict=True))
        excess = (exposure.weights[runs] - exposure.fill) * values_at(CPModel(ones, factors), cells)
        by_pair = csr_array((excess, (cells[self.mode], cells[mode])), self.marginals[mode].shape)
        everywhere = exposure.fill * values_at(CPModel(ones, factors), pairs)
        return np.maximum(everywhere + _entries(by_pair, samples, labels), 0)

    @cached_property
    def _own_factors(self) -> list[Floats]:
        """The factors without the rows of unseen labels, which repeat the model's mass and add none."""
        return [
            factor * (np.arange(len(factor)) < length)[:, None]
            for factor, length in zip(self.factors, self.with_mass, strict=True)
        ]


class Norms:
    """What is ordinary among some peers: the least share of each label, and its usual residual.

    A sample's own mixture would explain away a whole component that it lacks, so it is expected to have no
    less of a label than nearly all peers should. Where mixtures vary widely, that changes nothing.

    Attributes
    ----------
    unit
        The peers' mean nonzero. Where less is expected of a label, nothing is learnt of how much it varies.
    """

    def __init__(self, peers: Samples) -> None:
        self.unit = peers.tensor.sum() / max(peers.tensor.nnz, 1)
        self._least = {mode: _least_shares(peers, mode) for mode in peers.marginals}
        self._usual = {mode: self._usual_residuals(peers, mode) for mode in peers.marginals}

    def surprises(self, samples: Samples, mode: int, only: int | None = None) -> pd.DataFrame:
        """Return the ``observed``, the ``expected`` and the ``surprise``, by ``sample`` and ``label``.

        The surprise is in robust standard deviations, and negative for a lack. Labels that a sample neither
        holds nor should hold are left out, unless `only` one sample is asked for.
        """
        table = self._residuals(samples, mode, only)
        # Unseen labels are numbered anew in each tensor, and have no usual residual.
        known = np.where(table["label"] < samples.lengths[mode], table["label"], -1)
        by_label, dispersion = self._usual[mode]
        centre, spread = by_label.reindex(known, fill_value=0).to_numpy().T
        noise = dispersion / (4 * samples.sizes[table["sample"]])
        return table.assign(surprise=(table.pop("residual") - centre) / np.sqrt(spread**2 + noise))

    def _residuals(self, samples: Samples, mode: int, only: int | None = None) -> pd.DataFrame:
        """Compare the roots of observed and expected shares, whose noise does not depend on the share."""
        rows, observed = samples.factors[samples.mode], samples.marginals[mode]
        factor, least = samples.factors[mode], np.zeros(observed.shape[1])
        least[: samples.lengths[mode]] = self._least[mode]
        if only is None:
            amounts = np.column_stack([rows * samples.observed_parts, samples.sizes])
            due = _pairs_above(amounts, np.column_stack([factor, least]), self.unit / 2)
            numbers, labels = (observed + due).nonzero()
            numbers, labels = numbers[samples.has_data[numbers]], labels[samples.has_data[numbers]]
        else:
            numbers, labels = np.full(observed.shape[1], only), np.arange(observed.shape[1])
        found, expected = _entries(observed, numbers, labels), samples.expected(mode, numbers, labels)
        by_label = CPModel(np.ones(rows.shape[1]), [samples.mixtures, factor])
        shares = values_at(by_label, {0: numbers, 1: labels})
        expected *= np.maximum(least[labels] / np.where(shares > 0, shares, 1), 1)
        # A label that the cost prices may be another spelling of any that seems to be missing.
        unseen = slice(samples.lengths[mode], None)
        spare = observed[:, unseen] @ factor[unseen].any(axis=1)
        credited = np.clip(expected, found, found + spare[numbers])
        residuals = (np.sqrt(credited) - np.sqrt(expected)) / np.sqrt(samples.sizes[numbers])
        columns = {"sample": numbers, "label": labels, "observed": found, "expected": expected}
        return pd.DataFrame(columns | {"residual": residuals})

    def _usual_residuals(self, peers: Samples, mode: int) -> tuple[pd.DataFrame, float]:
        """Return the centre and the spread of each label's residuals, among the peers that should hold it.

        Also return the variance of a sum over its mean, which is 1 for counts of independent events.
        """
        table = self._residuals(peers, mode)
        table = table[table["expected"] >= self.unit]
        by_label = table["residual"].groupby(table["label"])
        deviations = (table["residual"] - by_label.transform("median")).abs()
        # A median would take what recurs in a minority of the peers, such as Saturdays, for an anomaly.
        spreads = deviations.groupby(table["label"]).quantile(0.9) / ndtri(0.95)
        usual = pd.DataFrame({"centre": by_label.median(), "spread": spreads})
        usual = usual[by_label.size() >= FEWEST_PEERS]
        if usual.empty:
            return usual, self.unit
        noise = (deviations * np.sqrt(peers.sizes[table["sample"]]))[table["label"].isin(usual.index)]
        return usual, max(4 * (noise.quantile(0.9) / ndtri(0.95)) ** 2, quantum(peers.marginals[mode].data))


def quantum(values: Floats) -> float:
    """Return the finest step among some values and zero: one for counts, and next to nothing for measures."""
    return float(np.diff(np.unique(values.astype(np.float32)), prepend=0).min())


def _least_shares(peers: Samples, mode: int) -> Floats:
    """Return a fence under the share that the peers' mixtures give each label."""
    mixtures, factor = peers.mixtures[peers.has_data], peers.factors[mode][: peers.lengths[mode]]
    if len(mixtures) < FEWEST_PEERS:
        return np.zeros(len(factor))
    roots = np.sqrt(factor @ mixtures[:: 1 + len(mixtures) // 200].T)
    low, middle = np.quantile(roots, [0.1, 0.5], axis=1)
    fence: Floats = np.maximum(2 * low - middle, 0) ** 2
    return fence


def _pairs_above(rows: Floats, factor: Floats, least: float) -> csr_array:
    """Mark the samples and labels at which one component alone supplies `least`, and visit no others."""
    marked = csr_array((len(rows), len(factor)))
    for amounts, loadings in zip(rows.T, factor.T, strict=True):
        order = np.argsort(-loadings)
        counts = np.searchsorted(-loadings[order], -least / np.maximum(amounts, least))
        samples, places = expand_ranges(np.zeros_like(counts), counts)
        marked += csr_array((np.ones(len(samples)), (samples, order[places])), marked.shape)
    return marked


def _entries(matrix: csr_array, rows: Array, columns: Array) -> Floats:
    return np.asarray(matrix[rows, columns]) if len(rows) else np.empty(0)


def _marginal(tensor: Tensor, first: int, second: int, runner: Runner) -> csr_array:
    """Return the tensor summed over all modes but two."""
    shape, blocks = (tensor.shape[first], tensor.shape[second]), tensor.blocks(tensor.ndim - 1)
    if not blocks:
        return csr_array(shape)
    parts = runner.fold(partial(_block_marginal, first, second), blocks, operator.iadd)
    values, *cells = map(np.concatenate, zip(*parts, strict=True))
    return csr_array((values, cells), shape)


def _block_marginal(first: int, second: int, block: FibreBlock) -> list[tuple[Floats, Array, Array]]:
    rows, columns = block.rows[first], block.rows[second]
    cells = block.local_column(first), block.local_column(second)
    sums = coo_array(csr_array((block.values, cells), (len(rows), len(columns))))
    return [(sums.data, rows[sums.row], columns[sums.col])]
