"""Which samples the components do not explain, and why.

Any measure of misfit depends on a sample's size: a small one is noisy, and a large one shows every flaw of
the model. It also depends on the sample's kind, as some components are more diffuse or less exact than
others. So each sample is judged against peers of about its own size, and then against those of its own kind
too.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import eye_array, hstack
from scipy.special import entr

from swiftdask.analysis.margins import Margin
from swiftdask.analysis.presentation import Tables, at_level, presented
from swiftdask.analysis.residuals import FEWEST_PEERS, FittedSlices, PeerNorms
from swiftdask.cluster.choice import open_runner
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.cp.reconstruction import positions_of
from swiftdask.cp.summary import LevelChoice, ModeSummary
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.exposure import Exposure
from swiftdask.tensor.parts import mode_range

logger = logging.getLogger(__name__)

# This share of every sample is expected to be spread evenly over all cells, so no entry is impossible.
_UNIFORM_SHARE = 1e-3
# Peers are divided by size into strata, each with a median and a spread of its own.
_PEERS_PER_STRATUM, _MOST_STRATA = 40, 32
# A kind of sample has norms of its own if it holds this share of the peers. A rarer one may be a batch of
# anomalies, which must not vouch for each other.
_LEAST_KIND_SHARE = 0.05
# Logarithms of sizes that differ by less than this are ties, since the data's values have single precision.
_TIE = 1e-6
# The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_MAD = 0.6745
# The least spread, in nats. Without it, any tiny difference from identical peers would be an anomaly.
_LEAST_SPREAD = 0.01
# Shortfalls are in standard deviations already, but a sample's largest has a heavier tail than a normal.
_LEAST_SHORTFALL_SPREAD = 1.5


def anomalies(
    model: CPEstimator, X: Any, *, mode: str | int = 0, reference: Any = None, client: Any = None
) -> pd.DataFrame:
    """Return how badly the components explain each sample, and the label that is most out of line.

    Parameters
    ----------
    model
        A fitted estimator.
    X
        The samples to score: those that were fitted, or new ones.
    mode
        The mode or the part whose slices are scored: the samples by default, or dates, say.
    reference
        The samples to compare with, most of which must be ordinary. By default `X` itself. With a
        reference, a score does not depend on the rest of `X`.
    client
        The Dask client to run on. By default the current one, or else local threads.

    Returns
    -------
    A row for each sample. The ``score`` is high if its data lie where no mixture of the components puts any,
    are piled on a few cells, or are missing where they should be. ``volume`` is high or low if its sum is.
    Both are in robust standard deviations, and NaN for a sample that matches no label or was not observed. A
    sample that was observed and is empty has a volume, but no score. ``mode``, ``label``, ``observed`` and
    ``expected`` are the first row of `explain`.
    """
    with open_runner(client, model.n_jobs) as runner:
        samples, peers = _with_peers(model, X, mode, reference, runner)
        if (count := peers.has_data.sum()) < FEWEST_PEERS:
            raise ValueError(
                f"A score compares with at least {FEWEST_PEERS} others that hold labels the model knows, but "
                f"there are {count}. Give reference (--reference), such as the tensor that was fitted."
            )
        norms = [PeerNorms(peers, margin) for margin in peers.margins]
        measure = partial(_Misfits.of, norms, _even_share(model, peers), runner)
        ours = measure(samples)
        theirs = ours if peers is samples else measure(peers)

    scores = _pattern_scores(ours, theirs)
    kinds, peer_kinds = (
        np.argmax(each.mixtures - theirs.mixtures.mean(axis=0), axis=1) for each in (ours, theirs)
    )
    for kind in np.flatnonzero(np.bincount(peer_kinds) >= max(FEWEST_PEERS, _LEAST_KIND_SHARE * count)):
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
    table = ours.worst[["mode", "label", "observed", "expected"]]
    # Small samples have no shortfall. If one of under a standard deviation counted, scores would rise with
    # size.
    table.insert(0, "score", np.maximum(scores, np.where(shortfalls > 1, shortfalls, -np.inf)))
    table = table.reindex(range(len(samples.labels)))
    table.insert(1, "volume", _volumes(samples, peers))
    return table.set_axis(samples.labels)


def anomaly_scores(
    model: CPEstimator, X: Any, *, mode: str | int = 0, reference: Any = None, client: Any = None
) -> pd.Series:
    """Return the ``score`` column of `anomalies`, which takes the same arguments."""
    return anomalies(model, X, mode=mode, reference=reference, client=client)["score"].rename("anomaly")


def explain(
    model: CPEstimator,
    X: Any,
    sample: Any,
    *,
    mode: str | int = 0,
    reference: Any = None,
    level: LevelChoice | None = None,
    names: Tables | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """Return what one sample holds at each label against what it should hold, the most surprising first.

    Parameters
    ----------
    sample
        The label of a sample of `X`, or of a slice along `mode`.
    model, X, mode, reference, client
        As for `anomalies`. With fewer than ten samples to compare with, only the sample's own mixture counts.
    level, names
        A level of a hierarchy to list in place of the labels, and display names, as for `report`.

    Returns
    -------
    A row for each ``mode`` and ``label``, with the ``observed`` and ``expected`` sums. The ``surprise`` is in
    robust standard deviations, and negative for a shortfall. ``component`` is the one that supplies most of
    the label. Each further column is one of the sample's components, largest first, and holds its part of
    ``observed``. ``attrs["shares"]`` gives the sample's share in each, by number. If any label has a display
    name, a last column ``description`` holds them.
    """
    by_label, places = presented(model, names, (), show_samples=False)
    summary, _ = at_level(by_label, places, level)
    with open_runner(client, model.n_jobs) as runner:
        samples, peers = _with_peers(model, X, mode, reference, runner)
    name = samples.tensor.modes[samples.mode]
    [position] = positions_of(pd.Series([sample]), samples.tensor.labels, name)
    if not samples.has_data[position]:
        raise ValueError(f"That {name} holds no label that the model knows, so there is nothing to explain.")
    shares = samples.mixtures[position]
    shown = pd.Series(shares).sort_values(ascending=False)[lambda share: share >= 0.005]

    tables = []
    for ours, theirs in zip(samples.margins, peers.margins, strict=True):
        listed = summary.mode(ours.name if ours.mode else 0)
        ours, theirs = (_as_shown(each, by_label.mode(listed.mode), listed) for each in (ours, theirs))
        table = _labelled(PeerNorms(peers, theirs).surprises(samples, ours, position), ours)
        supplied = ours.loadings * shares
        totals = supplied.sum(axis=1)
        table["component"] = pd.Series(supplied.argmax(axis=1), dtype="Int64").where(totals > 0)
        parts = supplied * (table["observed"].to_numpy() / np.where(totals > 0, totals, np.inf))[:, None]
        columns = model.get_feature_names_out()[shown.index]
        tables.append(pd.concat([table, pd.DataFrame(parts[:, shown.index], columns=columns)], axis=1))
        if listed.names is not None:
            tables[-1]["description"] = listed.names.reset_index(drop=True)
    table = pd.concat(tables).iloc[:, 1:]
    table = table.iloc[np.argsort(-table["surprise"].abs().to_numpy(), kind="stable")].reset_index(drop=True)
    table.attrs["shares"] = shown.to_dict()
    return table


def _with_peers(
    model: CPEstimator, X: Any, mode: str | int, reference: Any, runner: Runner
) -> tuple[FittedSlices, FittedSlices]:
    number, _ = mode_range(mode, model.modes_, model.shape_, model.fitted_.parts)
    part = mode if isinstance(mode, str) and mode in model.fitted_.parts else None
    logger.info("Fitting each %s with a mixture of the components", part or model.modes_[number])

    def fitted(data: Any) -> FittedSlices:
        tensor = as_tensor(data)
        return FittedSlices.of(model, tensor.part(part) if part and tensor.parts else tensor, number, runner)

    samples = fitted(X)
    return samples, samples if reference is None else fitted(reference)


def _as_shown(margin: Margin, mode: ModeSummary, shown: ModeSummary) -> Margin:
    """Add a margin up as its `mode` is `shown`: by a level's nodes, then the labels that are in none."""
    if shown is mode:
        return margin
    nodes = next(level.members for level in mode.levels if level.title == shown.labels.name)
    alone = eye_array(margin.known, format="csr")[:, nodes.sum(axis=1) == 0]
    return margin.rolled_up(hstack([nodes, alone], "csr"), shown.labels)


def _labelled(surprises: pd.DataFrame, margin: Margin) -> pd.DataFrame:
    surprises.insert(1, "mode", margin.name)
    return surprises.assign(label=margin.labels[surprises["label"]].astype(object))


def _volumes(samples: FittedSlices, peers: FittedSlices) -> Floats:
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
    noise = (
        event / np.exp(usual) * np.maximum(1 / exposures - 1 / np.median(peers.exposures[peers.has_data]), 0)
    )
    spread = np.sqrt(_robust_deviation(np.abs(logs - usual)) ** 2 + noise)
    return np.where(is_empty, np.minimum(above, 0), above) / spread


def _even_share(model: CPEstimator, peers: FittedSlices) -> float:
    """Return the share of a sample that each cell would hold, if it were spread evenly."""
    return 1 / math.prod(model.shape_[mode] for mode in peers.other_modes)


class _Misfits(NamedTuple):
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
    def of(
        cls, norms: list[PeerNorms], even_share: float, runner: Runner, samples: FittedSlices
    ) -> "_Misfits":
        mode, has_data, least = samples.mode, samples.has_data, _UNIFORM_SHARE * even_share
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
            worst.append(_labelled(_most_surprising(table), margin))
        found = _most_surprising(pd.concat(worst, ignore_index=True)).set_index("sample")
        return cls(np.log(sizes), samples.mixtures[has_data], excess, deviance, shortfall[has_data], found)

    def of_some(self, chosen: Array) -> "_Misfits":
        return _Misfits(*(field[chosen] for field in self[:-1]), self.worst[chosen])


def _pattern_scores(ours: _Misfits, theirs: _Misfits) -> Floats:
    among_peers = partial(_among_peers, ours.log_sizes, theirs.log_sizes)
    return np.maximum(
        among_peers(ours.excess, theirs.excess), among_peers(ours.deviance, theirs.deviance, slope=1)
    )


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
