"""Which samples the components do not explain, and why.

Any measure of misfit depends on a sample's size: a small one is noisy, and a large one shows every flaw of
the model. So each sample is judged against those of about its own size.
"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.analysis.residuals import FEWEST_PEERS, FittedSlices, PeerNorms
from swiftdask.cluster.choice import open_runner
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.cp.reconstruction import positions_of
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.tensor.base import mode_number
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.exposure import Exposure

logger = logging.getLogger(__name__)

# This share of every sample is expected to be spread evenly over all cells, so no entry is impossible.
_UNIFORM_SHARE = 1e-3
# Peers are divided by size into strata, each with a median and a spread of its own.
_PEERS_PER_STRATUM, _MOST_STRATA = 40, 32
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
        The mode whose slices are scored: the samples by default, or dates, say.
    reference
        The samples to compare with, most of which must be ordinary. By default `X` itself. With a
        reference, a score does not depend on the rest of `X`.
    client
        The Dask client to run on. By default the current one, or else local threads.

    Returns
    -------
    A row for each sample. The ``score`` is high if its data lie where no mixture of the components puts any,
    are piled on a few cells, or are missing where they should be. ``volume`` is high or low if its sum is.
    Both are in robust standard deviations, and NaN for a sample that matches no label. ``mode``, ``label``,
    ``observed`` and ``expected`` are the first row of `explain`.
    """
    with open_runner(client, model.n_jobs) as runner:
        samples, peers = _with_peers(model, X, mode, reference, runner)
        if (count := peers.has_data.sum()) < FEWEST_PEERS:
            raise ValueError(
                f"A score compares with at least {FEWEST_PEERS} others that hold labels the model knows, but "
                f"there are {count}. Give reference (--reference), such as the tensor that was fitted."
            )
        norms = PeerNorms(peers)
        ours = _Misfits.of(samples, norms, runner)
        theirs = ours if peers is samples else _Misfits.of(peers, norms, runner)

    among_peers = partial(_among_peers, ours.log_sizes, theirs.log_sizes)
    # A shortfall is already divided by the sampling noise of the sample's size. Widening its spread for small
    # samples again would hide a sample that is small just because it has lost much of its data.
    shortfall = among_peers(ours.shortfall, theirs.shortfall, least=_LEAST_SHORTFALL_SPREAD, growth=0)
    measures = [
        among_peers(ours.excess, theirs.excess),
        among_peers(ours.deviance, theirs.deviance, slope=1),
        # Small samples have no shortfall. If one of under a standard deviation counted, scores would rise
        # with size.
        np.where(shortfall > 1, shortfall, -np.inf),
    ]
    usual = np.median(theirs.log_rates)
    volumes = (ours.log_rates - usual) / _robust_deviation(np.abs(theirs.log_rates - usual))
    table = ours.worst[["mode", "label", "observed", "expected"]]
    table.insert(0, "score", np.max(measures, axis=0))
    table.insert(1, "volume", volumes)
    return table.reindex(range(len(samples.labels))).set_axis(samples.labels)


def anomaly_scores(
    model: CPEstimator, X: Any, *, mode: str | int = 0, reference: Any = None, client: Any = None
) -> pd.Series:
    """Return the ``score`` column of `anomalies`, which takes the same arguments."""
    return anomalies(model, X, mode=mode, reference=reference, client=client)["score"].rename("anomaly")


def explain(
    model: CPEstimator, X: Any, sample: Any, *, mode: str | int = 0, reference: Any = None, client: Any = None
) -> pd.DataFrame:
    """Return what one sample holds at each label against what it should hold, the most surprising first.

    Parameters
    ----------
    sample
        The label of a sample of `X`, or of a slice along `mode`.
    model, X, mode, reference, client
        As for `anomalies`. With fewer than ten samples to compare with, only the sample's own mixture counts.

    Returns
    -------
    A row for each ``mode`` and ``label``, with the ``observed`` and ``expected`` sums. The ``surprise`` is in
    robust standard deviations, and negative for a shortfall. ``component`` is the one that supplies most of
    the label. Each further column is one of the sample's components, largest first, and holds its part of
    ``observed``. ``attrs["shares"]`` gives the sample's share in each, by number.
    """
    with open_runner(client, model.n_jobs) as runner:
        samples, peers = _with_peers(model, X, mode, reference, runner)
    name = samples.tensor.modes[samples.mode]
    [position] = positions_of(pd.Series([sample]), samples.tensor.labels, name)
    if not samples.has_data[position]:
        raise ValueError(f"That {name} holds no label that the model knows, so there is nothing to explain.")
    norms, mixture = PeerNorms(peers), samples.mixtures[position]
    shares = mixture * np.broadcast_to(samples.observed_parts, samples.mixtures.shape)[position]
    shown = pd.Series(shares / shares.sum()).sort_values(ascending=False)[lambda share: share >= 0.005]

    tables = []
    for other in samples.marginals:
        table = _labelled(norms.surprises(samples, other, position), samples, other)
        supplied = samples.factors[other] * shares
        totals = supplied.sum(axis=1)
        table["component"] = pd.Series(supplied.argmax(axis=1), dtype="Int64").where(totals > 0)
        parts = supplied * (table["observed"].to_numpy() / np.where(totals > 0, totals, np.inf))[:, None]
        columns = model.get_feature_names_out()[shown.index]
        tables.append(pd.concat([table, pd.DataFrame(parts[:, shown.index], columns=columns)], axis=1))
    table = pd.concat(tables).iloc[:, 1:]
    table = table.iloc[np.argsort(-table["surprise"].abs().to_numpy(), kind="stable")].reset_index(drop=True)
    table.attrs["shares"] = shown.to_dict()
    return table


def _with_peers(
    model: CPEstimator, X: Any, mode: str | int, reference: Any, runner: Runner
) -> tuple[FittedSlices, FittedSlices]:
    number = mode_number(model.modes_, mode)
    logger.info("Fitting each %s with a mixture of the components", model.modes_[number])
    samples = FittedSlices.of(model, X, number, runner)
    return samples, samples if reference is None else FittedSlices.of(model, reference, number, runner)


def _labelled(surprises: pd.DataFrame, samples: FittedSlices, mode: int) -> pd.DataFrame:
    name = samples.tensor.modes[mode]
    surprises.insert(1, "mode", name)
    return surprises.assign(label=samples.tensor.labels[name][surprises["label"]].astype(object))


class _Misfits(NamedTuple):
    """For each sample that has data: its size, its sum for a unit of exposure, and its misfit.

    Attributes
    ----------
    excess
        The cross-entropy of its entries under its mixture, less the entropy of its components, in nats. It is
        high for data in the wrong place.
    deviance
        That cross-entropy less the sample's own entropy. It is also high for data piled on a few cells.
    shortfall
        Its largest shortfall at one label, in robust standard deviations.
    worst
        The row of its most surprising label.
    """

    log_sizes: Floats
    log_rates: Floats
    excess: Floats
    deviance: Floats
    shortfall: Floats
    worst: pd.DataFrame

    @classmethod
    def of(cls, samples: FittedSlices, norms: PeerNorms, runner: Runner) -> "_Misfits":
        mode, has_data = samples.mode, samples.has_data
        factors = [samples.mixtures if m == mode else factor for m, factor in enumerate(samples.factors)]
        least = _UNIFORM_SHARE / np.prod([float(samples.model_shape[other]) for other in samples.marginals])
        sums = bind(_CrossEntropyWork(samples.tensor.exposure), samples.tensor, runner)(
            factors, (mode, least)
        ).sums

        sizes = samples.sizes[has_data]
        logs, own_logs = sums.get(mode, np.zeros((len(has_data), 2)))[has_data].T / sizes
        rates = sizes / samples.exposures[has_data]
        # Every entry of a diffuse component is improbable, so the components' entropy is taken off.
        expected = samples.entropies()[has_data]

        shortfall, worst = np.zeros(len(has_data)), []
        for other in samples.marginals:
            table = norms.surprises(samples, other)
            due = table[table["expected"] >= 2 * norms.mean_nonzero]
            np.maximum.at(shortfall, due["sample"], -due["surprise"].to_numpy())
            worst.append(_labelled(_most_surprising(table), samples, other))
        found = _most_surprising(pd.concat(worst, ignore_index=True)).set_index("sample")
        # Data without any usable label get the least chance that any cell has.
        held = samples.coverage[has_data]
        surprise = -held * logs - (1 - held) * np.log(least)
        excess, deviance = surprise - expected, surprise + own_logs - np.log(rates)
        return cls(np.log(sizes), np.log(rates / held), excess, deviance, shortfall[has_data], found)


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
    strata = np.array_split(np.argsort((peer_sizes - peer_sizes.min()).round(9), kind="stable"), count)
    middles = [np.median(peer_sizes[stratum]) for stratum in strata]
    usual = [np.median(peer_values[stratum]) for stratum in strata]
    deviations = np.abs(peer_values - np.interp(peer_sizes, middles, usual))
    spreads = [max(_robust_deviation(deviations[stratum]), least) for stratum in strata]
    below = np.maximum(middles[0] - sizes, 0)
    above_usual = values - np.interp(sizes, middles, usual) - slope * below
    return above_usual / (np.interp(sizes, middles, spreads) * np.exp(growth * below))


def _robust_deviation(deviations: Floats) -> float:
    return max(float(np.median(deviations)) / _NORMAL_MAD, _LEAST_SPREAD)


class _CrossEntropyWork(NonzeroWork):
    """Sums x log(m + least) and x log(x / E) for each index of a mode. Its settings are (mode, least)."""

    def __init__(self, exposure: Exposure | None) -> None:
        self._exposure = exposure

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: tuple[int, float],
        state: Array | None,
    ) -> Contribution:
        mode, least = settings
        rates = block.values
        if self._exposure is not None:
            rates = rates / self._exposure.at(block.columns())
        logs = np.log(Products(block, factors).model_values() + least), np.log(rates)
        sums = [np.bincount(block.local_column(mode), block.values * log, len(rows[mode])) for log in logs]
        return Contribution({mode: np.column_stack(sums).astype(np.float64)}, np.zeros(()))
