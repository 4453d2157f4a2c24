"""How badly a mixture of the components fits each sample, and how that compares with its peers.

Any measure of misfit depends on a sample's size: a small one is noisy, and a large one shows every flaw of
the model. It also depends on the sample's kind, as some components are more diffuse or less exact than
others. So each sample is judged against peers of about its own size, and then against those of its own kind
too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from swiftdask.analysis.margins import Margin
from swiftdask.analysis.residuals import FEWEST_PEERS, FittedSlices, PeerNorms
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure

# This share of every sample is expected to be spread evenly over all cells, so no entry is impossible.
_UNIFORM_SHARE = 1e-3
# Peers are divided by size into strata, each with a median and a spread of its own.
_PEERS_PER_STRATUM, _MOST_STRATA = 40, 32
# A sample's kind is the component that it holds most in excess of the peers' mean. A kind is a peer group of
# its own if it has this share of the peers. A rarer one may be a batch of anomalies, which would then make
# each other look ordinary.
_LEAST_KIND_SHARE = 0.05
# Logarithms of sizes that differ by less than this are ties, since the data's values have single precision.
_TIE = 1e-6
# The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_MAD = 0.6745
# The least spread, in nats. Without it, any tiny difference from identical peers would be an anomaly.
_LEAST_SPREAD = 0.01
# Shortfalls are in standard deviations already, but a sample's largest has a heavier tail than a normal.
_LEAST_SHORTFALL_SPREAD = 1.5


def volumes(samples: FittedSlices, peers: FittedSlices) -> Floats:
    """Return how many robust standard deviations the logarithm of each sample's rate is above the peers'."""
    logs = np.log(peers.given_sums[peers.has_data] / peers.exposures[peers.has_data])
    usual = np.median(logs)
    is_empty = (samples.given_sums == 0) & (samples.exposures > 0)
    exposures = np.where(samples.has_data | is_empty, samples.exposures, np.nan)
    # Zero has no logarithm, so an empty sample counts as half of one event: the peers' least sum at any
    # label.
    event = min(margin.sums.data.min(initial=np.inf) for margin in peers.margins)
    above = np.log(np.where(is_empty, event / 2, samples.given_sums) / exposures) - usual
    # The rate of a sample that was observed less than its peers has more Poisson noise than theirs.
    usual_exposure = np.median(peers.exposures[peers.has_data])
    noise = event / np.exp(usual) * np.maximum(1 / exposures - 1 / usual_exposure, 0)
    spread = np.sqrt(_robust_deviation(np.abs(logs - usual)) ** 2 + noise)
    return np.where(is_empty, np.minimum(above, 0), above) / spread


def labelled(surprises: pd.DataFrame, margin: Margin) -> pd.DataFrame:
    """Name the mode and the labels of a margin's surprises."""
    surprises.insert(1, "mode", margin.name)
    return surprises.assign(label=margin.labels[surprises["label"]].astype(object))


class Misfits(NamedTuple):
    """For each sample that has data: its size, its mixture, and how badly that fits it.

    Attributes
    ----------
    excess
        The cross-entropy of its entries under the components that they are credited to, less the entropy of
        those components, in nats. It is about zero for any mixture that is right, and high for data in the
        wrong place.
    deviance
        Its Poisson deviance for each unit of data. It is also high for data piled on a few cells.
    shortfall
        Its largest shortfall at one label, in robust standard deviations.
    worst
        The row of its most surprising label.
    """

    log_sizes: Floats
    mixtures: Floats
    excess: Floats
    deviance: Floats
    shortfall: Floats
    worst: pd.DataFrame

    @classmethod
    def of(cls, norms: list[PeerNorms], cells: int, runner: Runner, samples: FittedSlices) -> "Misfits":
        """Measure samples of so many `cells` each, given the norms of each of their margins."""
        mode, has_data, least = samples.mode, samples.has_data, _UNIFORM_SHARE / cells
        factors = [f / samples.rates[:, None] if m == mode else f for m, f in enumerate(samples.factors)]
        work = _CrossEntropyWork(samples.tensor.exposure, mode, least)
        sums = bind(work, samples.tensor, runner)(factors, None).sums.get(mode, np.zeros((len(has_data), 3)))
        sizes = samples.sizes[has_data]
        by_component, by_mixture, own = sums[has_data].T / sizes
        # Data without any usable label get the least chance that any cell has.
        usable = np.minimum(sizes / samples.given_sums[has_data], 1)
        by_component, by_mixture = usable * [by_component, by_mixture] - (1 - usable) * np.log(least)
        excess = by_component - samples.entropies()[has_data]
        deviance = by_mixture - own - np.log(samples.rates[has_data])

        shortfall, worst = np.zeros(len(has_data)), []
        for norm, margin in zip(norms, samples.margins, strict=True):
            table = norm.surprises(samples, margin)
            due = table[table["expected"] >= 2 * norm.mean_nonzero]
            np.maximum.at(shortfall, due["sample"], -due["surprise"].to_numpy())
            worst.append(labelled(_most_surprising(table), margin))
        found = _most_surprising(pd.concat(worst, ignore_index=True)).set_index("sample")
        return cls(np.log(sizes), samples.mixtures[has_data], excess, deviance, shortfall[has_data], found)

    def of_some(self, chosen: Array) -> "Misfits":
        """Return the misfits of the `chosen` samples."""
        return self._replace(**{name: field[chosen] for name, field in self._asdict().items()})


def scores_among(ours: Misfits, theirs: Misfits) -> Floats:
    """Return each sample's worst misfit, in robust standard deviations among its peers."""
    scores = _pattern_scores(ours, theirs)
    kinds, peer_kinds = (
        np.argmax(each.mixtures - theirs.mixtures.mean(axis=0), axis=1) for each in (ours, theirs)
    )
    fewest = max(FEWEST_PEERS, _LEAST_KIND_SHARE * len(peer_kinds))
    for kind in np.flatnonzero(np.bincount(peer_kinds) >= fewest):
        within = _pattern_scores(ours.of_some(kinds == kind), theirs.of_some(peer_kinds == kind))
        scores[kinds == kind] = np.minimum(scores[kinds == kind], within)
    # A shortfall is already divided by the sampling noise of the sample's size. Widening its spread for small
    # samples again would hide a sample that is small just because it has lost much of its data.
    shortfalls = _among_peers(
        ours.log_sizes,
        theirs.log_sizes,
        ours.shortfall,
        theirs.shortfall,
        least=_LEAST_SHORTFALL_SPREAD,
        growth=0,
    )
    # A small sample is expected to hold too little at any label to fall short. So shortfalls of under one
    # standard deviation are ignored, or scores would rise with size.
    return np.maximum(scores, np.where(shortfalls > 1, shortfalls, -np.inf))


def _pattern_scores(ours: Misfits, theirs: Misfits) -> Floats:
    among_peers = partial(_among_peers, ours.log_sizes, theirs.log_sizes)
    excess = among_peers(ours.excess, theirs.excess)
    return np.maximum(excess, among_peers(ours.deviance, theirs.deviance, slope=1))


def _most_surprising(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[table["surprise"].abs().groupby(table["sample"]).idxmax()]


def _among_peers(
    sizes: Floats,
    peer_sizes: Floats,
    values: Floats,
    peer_values: Floats,
    slope: float = 0,
    least: float = 0,
    growth: float = 0.5,
) -> Floats:
    """Return how many robust standard deviations each value is above those of peers of its size.

    Sizes are logarithms, and the spread is at least `least`. Below the smallest peers both are extrapolated:
    for each unit by which the size falls, the usual value rises by `slope`, and the logarithm of the spread
    by `growth`. The default is that of sampling noise, which goes as one over the square root of the size.
    """
    count = np.clip(len(peer_sizes) // _PEERS_PER_STRATUM, 1, _MOST_STRATA)
    # A stratum takes in all the ties at both its ends, so that the peers' order plays no part.
    ends = np.quantile(peer_sizes, np.linspace(0, 1, count + 1), method="nearest")
    strata = [(peer_sizes > low - _TIE) & (peer_sizes < high + _TIE) for low, high in pairwise(ends)]
    middles = np.array([np.median(peer_sizes[stratum]) for stratum in strata])
    is_distinct = np.diff(middles, prepend=-np.inf) > _TIE
    strata, middles = list(compress(strata, is_distinct)), middles[is_distinct]
    usual = [np.median(peer_values[stratum]) for stratum in strata]
    deviations = np.abs(peer_values - np.interp(peer_sizes, middles, usual))
    spreads = [max(_robust_deviation(deviations[stratum]), least) for stratum in strata]
    below = np.maximum(middles[0] - sizes, 0)
    above_usual = values - np.interp(sizes, middles, usual) - slope * below
    return above_usual / (np.interp(sizes, middles, spreads) * np.exp(growth * below))


def _robust_deviation(deviations: Floats) -> float:
    return max(float(np.median(deviations)) / _NORMAL_MAD, _LEAST_SPREAD)


@dataclass(frozen=True)
class _CrossEntropyWork(NonzeroWork):
    """Sums three terms of the entries x at each index of `mode`. The model's share m has `least` added.

    They are −x log(loadings), averaged over the components by their parts of m; −x log m; and −x log(x / E).
    """

    exposure: Exposure | None
    mode: int
    least: float

    def __call__(
        self, block: FibreBlock, rows: Rows, factors: Sequence[Floats], settings: None, state: Array | None
    ) -> Contribution:
        shares = Products(block, factors).model_values() + self.least
        entropies = entr(self.least) + sum(
            Products(block, [entr(f) if m == other else f for m, f in enumerate(factors)]).model_values()
            for other in range(len(factors))
            if other != self.mode
        )
        rates = block.values if self.exposure is None else block.values / self.exposure.at(block.columns())
        samples, size = block.local_column(self.mode), len(rows[self.mode])
        terms = entropies / shares, -np.log(shares), -np.log(rates)
        sums = [np.bincount(samples, block.values * term, size) for term in terms]
        return Contribution({self.mode: np.column_stack(sums).astype(np.float64)}, np.zeros(()))
