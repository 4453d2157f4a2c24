"""Residuals: each sample's observed sum at each label, against the sum that a model expects there.

A sweep over the nonzeros cannot see a label that a sample lacks, and these sums can. Any mode can be scored,
so "sample" here means a slice along the scored mode. "Peers" are the samples that define what is ordinary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import entr, ndtri

from swiftdask.cp.marginals import marginal
from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import denominator
from swiftdask.cp.reconstruction import values_at
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.projection import project_poisson
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import expand_ranges

FEWEST_PEERS = 10
"""The fewest peers whose medians and spreads can be trusted."""


@dataclass(frozen=True, eq=False)
class FittedSlices:
    """Samples, each fitted by the mixture of the calibrated components that is likeliest for it.

    Attributes
    ----------
    tensor, mode
        The data in the model's indices, followed by those of unseen labels, and the samples' mode.
    factors
        The calibrated factors, with the samples' rows at `mode`. A label that no cost can price has zeros.
    model_shape
        The number of labels that the model was fitted on, in each mode.
    rows_with_mass
        The number of each factor's rows that hold the model's mass. Later rows only stand for unseen labels.
    coverage
        The share of each sample's data that `tensor` holds. The rest had no usable label.
    marginals
        For each other mode, the (samples, labels) sums of the data.
    """

    tensor: Tensor
    mode: int
    factors: list[Floats]
    model_shape: Sequence[int]
    rows_with_mass: Sequence[int]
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
        marginals = {m: marginal(tensor, mode, m, runner) for m in range(tensor.ndim) if m != mode}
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
        return rows / np.where(self.has_data, rows.sum(axis=1), np.inf)[:, None]

    @cached_property
    def observed_parts(self) -> Floats:
        """How much of each component lies in each sample's observed cells."""
        return denominator(self.tensor.exposure, self._own_factors, self.mode)

    @cached_property
    def exposures(self) -> Floats:
        """The mean exposure of each sample's cells, weighted by its mixture."""
        return (self.mixtures * self.observed_parts).sum(axis=1)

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
        return np.maximum(everywhere + _values_of(by_pair, samples, labels), 0)

    @cached_property
    def _own_factors(self) -> list[Floats]:
        """The factors without the rows of unseen labels, which repeat the model's mass and add none."""
        return [
            factor * (np.arange(len(factor)) < length)[:, None]
            for factor, length in zip(self.factors, self.rows_with_mass, strict=True)
        ]


class PeerNorms:
    """What is ordinary among some peers: a lower fence on each label's share, and its usual residual.

    A sample that lacks a whole component is fitted by a mixture without it, and then seems to lack nothing.
    So the share expected of it at a label is raised to a fence that nearly all the peers' mixtures exceed.
    Where mixtures vary widely, the fence is zero.

    Attributes
    ----------
    mean_nonzero
        The peers' mean entry. A label of which less is expected is usually absent, so its residual says
        nothing of how much it varies.
    """

    def __init__(self, peers: FittedSlices) -> None:
        self.mean_nonzero = peers.tensor.sum() / max(peers.tensor.nnz, 1)
        self._fences = {mode: _lower_fences(peers, mode) for mode in peers.marginals}
        self._usual_by_mode = {mode: self._usual_residuals(peers, mode) for mode in peers.marginals}

    def surprises(self, samples: FittedSlices, mode: int, only: int | None = None) -> pd.DataFrame:
        """Return the ``observed``, the ``expected`` and the ``surprise``, by ``sample`` and ``label``.

        The surprise is in robust standard deviations, and negative for a lack. Labels that a sample neither
        holds nor should hold are left out, unless `only` one sample is asked for.
        """
        table = self._residuals(samples, mode, only)
        # Unseen labels are numbered anew in each tensor, and have no usual residual.
        known = np.where(table["label"] < samples.model_shape[mode], table["label"], -1)
        by_label, dispersion = self._usual_by_mode[mode]
        centre, spread = by_label.reindex(known, fill_value=0).to_numpy().T
        noise = dispersion / (4 * samples.sizes[table["sample"]])
        return table.assign(surprise=(table.pop("residual") - centre) / np.sqrt(spread**2 + noise))

    def _residuals(self, samples: FittedSlices, mode: int, only: int | None = None) -> pd.DataFrame:
        """Subtract the square roots of expected shares from those of observed ones, to stabilise variance."""
        rows, observed = samples.factors[samples.mode], samples.marginals[mode]
        factor, fences = samples.factors[mode], np.zeros(observed.shape[1])
        fences[: samples.model_shape[mode]] = self._fences[mode]
        if only is None:
            amounts = np.column_stack([rows * samples.observed_parts, samples.sizes])
            due = _pairs_above(amounts, np.column_stack([factor, fences]), self.mean_nonzero / 2)
            numbers, labels = (observed + due).nonzero()
            numbers, labels = numbers[samples.has_data[numbers]], labels[samples.has_data[numbers]]
        else:
            numbers, labels = np.full(observed.shape[1], only), np.arange(observed.shape[1])
        found, expected = _values_of(observed, numbers, labels), samples.expected(mode, numbers, labels)
        by_label = CPModel(np.ones(rows.shape[1]), [samples.mixtures, factor])
        shares = values_at(by_label, {0: numbers, 1: labels})
        expected *= np.maximum(fences[labels] / np.where(shares > 0, shares, 1), 1)
        # An unseen label that the cost prices may be another spelling of one that seems to be missing, so
        # the sample's data at such labels count against every shortfall.
        unseen = slice(samples.model_shape[mode], None)
        respelt = observed[:, unseen] @ factor[unseen].any(axis=1)
        credited = np.clip(expected, found, found + respelt[numbers])
        residuals = (np.sqrt(credited) - np.sqrt(expected)) / np.sqrt(samples.sizes[numbers])
        columns = {"sample": numbers, "label": labels, "observed": found, "expected": expected}
        return pd.DataFrame(columns | {"residual": residuals})

    def _usual_residuals(self, peers: FittedSlices, mode: int) -> tuple[pd.DataFrame, float]:
        """Return the centre and the spread of each label's residuals, among the peers that should hold it.

        Also return the dispersion: a sum's variance over its mean, which is 1 for Poisson counts.
        """
        table = self._residuals(peers, mode)
        table = table[table["expected"] >= self.mean_nonzero]
        by_label = table["residual"].groupby(table["label"])
        deviations = (table["residual"] - by_label.transform("median")).abs()
        # The spread comes from the 90th percentile. The median deviation would ignore a pattern that recurs
        # in a minority of the peers, such as Saturdays, and all of those would then be anomalies.
        spreads = deviations.groupby(table["label"]).quantile(0.9) / ndtri(0.95)
        usual = pd.DataFrame({"centre": by_label.median(), "spread": spreads})
        usual = usual[by_label.size() >= FEWEST_PEERS]
        if usual.empty:
            return usual, self.mean_nonzero
        noise = (deviations * np.sqrt(peers.sizes[table["sample"]]))[table["label"].isin(usual.index)]
        return usual, max(
            4 * (noise.quantile(0.9) / ndtri(0.95)) ** 2, finest_step(peers.marginals[mode].data)
        )


def finest_step(values: Floats) -> float:
    """Return the least gap between distinct values and zero: 1 for counts, and tiny for measurements."""
    return float(np.diff(np.unique(values.astype(np.float32)), prepend=0).min())


def _lower_fences(peers: FittedSlices, mode: int) -> Floats:
    """Return a lower fence on each label's share: twice as far below the median as the 10th percentile is."""
    mixtures, factor = peers.mixtures[peers.has_data], peers.factors[mode][: peers.model_shape[mode]]
    if len(mixtures) < FEWEST_PEERS:
        return np.zeros(len(factor))
    roots = np.sqrt(factor @ mixtures[:: 1 + len(mixtures) // 200].T)
    low, middle = np.quantile(roots, [0.1, 0.5], axis=1)
    return np.maximum(2 * low - middle, 0) ** 2


def _pairs_above(rows: Floats, factor: Floats, least: float) -> csr_array:
    """Mark the samples and labels at which one component alone supplies `least`, and visit no others."""
    marked = csr_array((len(rows), len(factor)))
    for amounts, loadings in zip(rows.T, factor.T, strict=True):
        order = np.argsort(-loadings)
        counts = np.searchsorted(-loadings[order], -least / np.maximum(amounts, least))
        samples, places = expand_ranges(np.zeros_like(counts), counts)
        marked += csr_array((np.ones(len(samples)), (samples, order[places])), marked.shape)
    return marked


def _values_of(matrix: csr_array, rows: Array, columns: Array) -> Floats:
    return np.asarray(matrix[rows, columns]) if len(rows) else np.empty(0)
