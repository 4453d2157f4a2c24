"""Residuals: each sample's observed sum at each label, against the sum that a model expects there.

A sweep over the nonzeros cannot see a label that a sample lacks, and these sums can. Any mode can be scored,
so "sample" here means a slice along the scored mode. "Peers" are the samples that define what is ordinary.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import entr, ndtri
from sklearn.preprocessing import normalize

from swiftdask.analysis.margins import Margin, margins_of
from swiftdask.cp.marginals import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.cp.observed import denominator
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Runner
from swiftdask.solver.projection import project_poisson
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import expand_ranges

FEWEST_PEERS = 10
"""The fewest peers whose medians and spreads can be trusted."""

# The lower fences of `PeerNorms` are estimated from about this many peers.
_PEERS_PER_FENCE = 200


@dataclass(frozen=True, eq=False)
class FittedSlices:
    """Samples, each fitted by the mixture of the calibrated components that is likeliest for it.

    Attributes
    ----------
    tensor, mode
        The data in the model's indices, followed by those of unseen labels, and the samples' mode.
    weights, factors
        The calibrated model, with the samples' rows at `mode`. A label that no cost can price has zeros.
    rows_with_mass
        The number of each factor's rows that hold the model's mass. Later rows only stand for unseen labels.
    sizes, given_sums
        Each sample's sum in `tensor`, and its sum with the entries that were left out for having no usable
        label.
    margins
        The data's margin with every other mode or part.
    """

    tensor: Tensor
    mode: int
    weights: Floats
    factors: list[Floats]
    rows_with_mass: Sequence[int]
    sizes: Floats
    given_sums: Floats
    margins: list[Margin]

    @classmethod
    def of(cls, model: CPEstimator, given: Tensor, mode: int, runner: Runner) -> Self:
        """Match data to the model by label, and fit each of its slices along `mode`."""
        matched = model.match(given, runner, mode, capped=False)
        weights, own = model.calibrated(samples=mode != 0)
        tensor, factors = matched.tensor, [factor.copy() for factor in matched.extend(own)]
        factors[mode] = project_poisson(CPModel(weights, factors), tensor, mode, runner, matched.sizes)
        for other, index in matched.unknown.items():
            factors[other][index] = 0
        given_sums = label_totals(given, runner)[given.modes.index(tensor.modes[mode])]
        sizes = label_totals(tensor, runner)[mode]
        margins = margins_of(tensor, model.fitted_, factors, mode, runner)
        return cls(tensor, mode, weights, factors, matched.sizes, sizes, given_sums, margins)

    @property
    def labels(self) -> pd.Index:
        """The samples' labels."""
        return self.tensor.labels[self.tensor.modes[self.mode]]

    @property
    def rows(self) -> Floats:
        """How much of each component each sample would hold, had all its cells been observed."""
        return self.factors[self.mode]

    @cached_property
    def other_modes(self) -> list[int]:
        """The modes of a sample's cells."""
        return [mode for mode in range(self.tensor.ndim) if mode != self.mode]

    @cached_property
    def has_data(self) -> Array:
        """Whether each sample has any data at a label that the model knows, or can price."""
        return np.asarray(self.rows.any(axis=1))

    @cached_property
    def observed_parts(self) -> Floats:
        """How much of each component lies in each sample's observed cells."""
        parts = denominator(self.tensor.exposure, self._own_factors, self.mode)
        return np.broadcast_to(parts, self.rows.shape)

    @cached_property
    def mixtures(self) -> Floats:
        """Each component's share of each sample's observed data, or zeros."""
        return normalize(self.rows * self.observed_parts, "l1")

    @cached_property
    def exposures(self) -> Floats:
        """How much of an average sample would lie in each sample's observed cells.

        A sample's own row would not do, as it says nothing of a component that the sample did not observe.
        """
        return self.observed_parts @ self.weights / self.weights.sum()

    @cached_property
    def rates(self) -> Floats:
        """Each sample's size for one unit of exposure, or 1 if it has no data."""
        return np.divide(self.sizes, self.exposures, out=np.ones(len(self.sizes)), where=self.has_data)

    def entropies(self) -> Floats:
        """Return the mean of −log(loadings) that each sample's components give its observed cells."""
        exposure, factors, sums = self.tensor.exposure, self._own_factors, np.zeros(len(self.rows))
        for mode in self.other_modes:
            weighed = [entr(factor) if m == mode else factor for m, factor in enumerate(factors)]
            if exposure is None:
                sums += self.rows @ weighed[mode].sum(axis=0)
            else:
                sums += np.vecdot(self.rows, denominator(exposure, weighed, self.mode))
        return sums / np.where(self.has_data, np.vecdot(self.rows, self.observed_parts), 1)

    def expected(self, margin: Margin, samples: Array, columns: Array) -> Floats:
        """Return the sum that each of some samples should have in a column of a margin."""
        factors = list(self._own_factors)
        factors[margin.mode] = self.factors[margin.mode]
        return margin.expected(factors, self.tensor.exposure, self.mode, samples, columns)

    @cached_property
    def _own_factors(self) -> list[Floats]:
        return without_unseen(self.factors, self.rows_with_mass)


def without_unseen(factors: Sequence[Floats], rows_with_mass: Sequence[int]) -> list[Floats]:
    """Return factors with zeros in the rows of unseen labels, which repeat the model's mass and add none."""
    return [
        factor * (np.arange(len(factor)) < length)[:, None]
        for factor, length in zip(factors, rows_with_mass, strict=True)
    ]


class PeerNorms:
    """What is ordinary in one margin of some peers: a lower fence on each label, and its usual residual.

    A sample that lacks a whole component is fitted by a mixture without it, and then seems to lack nothing.
    So the share expected of it at a label is raised to a fence that nearly all the peers' mixtures exceed.
    Where mixtures vary widely, the fence is zero.

    Attributes
    ----------
    mean_nonzero
        The peers' mean entry. A label of which less is expected is usually absent, so its residual says
        nothing of how much it varies.
    """

    def __init__(self, peers: FittedSlices, margin: Margin) -> None:
        self.mean_nonzero = peers.tensor.sum() / max(peers.tensor.nnz, 1)
        self._fences = _lower_fences(peers, margin)
        # Fences scale with a sample's rate only up to the peers' 90th percentile. Otherwise a great excess of
        # one component would look like a shortfall of all the others.
        self._largest_rate = np.quantile(peers.rates[peers.has_data], 0.9) if self._fences.any() else 0
        self._usual, self._dispersion = self._usual_residuals(peers, margin)

    def surprises(self, samples: FittedSlices, margin: Margin, only: int | None = None) -> pd.DataFrame:
        """Return the ``observed``, the ``expected`` and the ``surprise``, by ``sample`` and ``label``.

        The surprise is in robust standard deviations, and negative for a shortfall. Labels that a sample
        neither holds nor should hold are left out, unless `only` one sample is asked for.
        """
        table = self._residuals(samples, margin, only)
        # Unseen labels are numbered anew in each tensor, and have no usual residual.
        known = np.where(table["label"] < margin.known, table["label"], -1)
        centre, spread = self._usual.reindex(known, fill_value=0).to_numpy().T
        noise = self._dispersion / (4 * samples.sizes[table["sample"]])
        return table.assign(surprise=(table.pop("residual") - centre) / np.sqrt(spread**2 + noise))

    def _residuals(self, samples: FittedSlices, margin: Margin, only: int | None = None) -> pd.DataFrame:
        """Return √observed − √expected for shares of a sample. The roots stabilise the variance."""
        size, rates = len(margin.labels), np.minimum(samples.rates, self._largest_rate)
        fences = np.pad(self._fences, (0, size - margin.known))
        if only is None:
            amounts = np.column_stack([samples.rows * samples.observed_parts, rates * samples.exposures])
            due = _pairs_above(amounts, np.column_stack([margin.loadings, fences]), self.mean_nonzero / 2)
            numbers, labels = (margin.sums + due).nonzero()
            numbers, labels = numbers[samples.has_data[numbers]], labels[samples.has_data[numbers]]
        else:
            numbers, labels = np.full(size, only), np.arange(size)
        found, expected = margin.observed(numbers, labels), samples.expected(margin, numbers, labels)
        own_rates = margin.expected(samples.factors, None, samples.mode, numbers, labels)
        expected *= np.maximum(fences[labels] * rates[numbers] / np.where(own_rates > 0, own_rates, 1), 1)
        # An unseen label that the cost prices may be another spelling of one that seems to be missing, so
        # the sample's data at such labels count against every shortfall.
        respelt = margin.sums[:, margin.known :] @ margin.loadings[margin.known :].any(axis=1)
        credited = np.clip(expected, found, found + respelt[numbers])
        residuals = (np.sqrt(credited) - np.sqrt(expected)) / np.sqrt(samples.sizes[numbers])
        columns = {"sample": numbers, "label": labels, "observed": found, "expected": expected}
        return pd.DataFrame(columns | {"residual": residuals})

    def _usual_residuals(self, peers: FittedSlices, margin: Margin) -> tuple[pd.DataFrame, float]:
        """Return the centre and the spread of each label's residuals, among the peers that should hold it.

        Also return the dispersion: a sum's variance over its mean, which is 1 for Poisson counts.
        """
        table = self._residuals(peers, margin)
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
        return usual, max(4 * (noise.quantile(0.9) / ndtri(0.95)) ** 2, finest_step(margin.sums.data))


def finest_step(values: Floats) -> float:
    """Return the least gap between distinct values and zero: 1 for counts, and tiny for measurements."""
    return float(np.diff(np.unique(values.astype(np.float32)), prepend=0).min())


def _lower_fences(peers: FittedSlices, margin: Margin) -> Floats:
    """Return a lower fence on each label's share: twice as far below the median as the 10th percentile is."""
    # A peer's loading on a component that it hardly observed is arbitrary, and must not raise a fence.
    shares = np.minimum(peers.rows / peers.rates[:, None], peers.mixtures)[peers.has_data]
    if len(shares) < FEWEST_PEERS:
        return np.zeros(margin.known)
    # The peers are sorted by their mixtures before they are thinned, so that their given order plays no part.
    order = np.argsort(shares @ np.sqrt(np.arange(shares.shape[1])))
    roots = np.sqrt(margin.loadings[: margin.known] @ shares[order[:: 1 + len(order) // _PEERS_PER_FENCE]].T)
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
