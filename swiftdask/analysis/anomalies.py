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

from swiftdask.analysis.residuals import FEWEST_PEERS, Norms, Samples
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

# This share of a sample may lie on any cell at all, which bounds the surprise of one stray entry.
_STRAY = 1e-3
_GROUP_SIZE, _MOST_GROUPS = 40, 32
# The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_DEVIATION = 0.6745
# In nats. Peers that are all alike must not make a trifle look like an anomaly.
_LEAST_SPREAD = 0.01
# A lack is in standard deviations already, but the largest of many has a heavier tail than a normal one.
_LEAST_LACK_SPREAD = 1.5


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
        norms = Norms(peers)
        ours = _Misfits.of(samples, norms, runner)
        theirs = ours if peers is samples else _Misfits.of(peers, norms, runner)

    among_peers = partial(_among_peers, ours.log_sizes, theirs.log_sizes)
    # A lack allows for sampling noise already. To allow again would hide a sample by how much it has lost.
    lack = among_peers(ours.lack, theirs.lack, least=_LEAST_LACK_SPREAD, growth=0)
    measures = [
        among_peers(ours.excess, theirs.excess),
        among_peers(ours.deviance, theirs.deviance, slope=1),
        np.where(lack > 1, lack, -np.inf),  # A small sample can lack nothing, so a little must not count.
    ]
    usual = np.median(theirs.log_rates)
    volumes = (ours.log_rates - usual) / _spread(np.abs(theirs.log_rates - usual))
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
    robust standard deviations, and negative for a lack. ``component`` is the one that supplies most of the
    label. Each further column is one of the sample's components, largest first, and holds its part of
    ``observed``. ``attrs["shares"]`` gives the sample's share in each, by number.
    """
    with open_runner(client, model.n_jobs) as runner:
        samples, peers = _with_peers(model, X, mode, reference, runner)
    name = samples.tensor.modes[samples.mode]
    [position] = positions_of(pd.Series([sample]), samples.tensor.labels, name)
    if not samples.has_data[position]:
        raise ValueError(f"That {name} holds no label that the model knows, so there is nothing to explain.")
    norms, mixture = Norms(peers), samples.mixtures[position]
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
) -> tuple[Samples, Samples]:
    number = mode_number(model.modes_, mode)
    logger.info("Fitting each %s with a mixture of the components", model.modes_[number])
    samples = Samples.of(model, X, number, runner)
    return samples, samples if reference is None else Samples.of(model, reference, number, runner)


def _labelled(surprises: pd.DataFrame, samples: Samples, mode: int) -> pd.DataFrame:
    name = samples.tensor.modes[mode]
    surprises.insert(1, "mode", name)
    return surprises.assign(label=samples.tensor.labels[name][surprises["label"]].astype(object))


class _Misfits(NamedTuple):
    """For each sample that has data: its size, its sum for a unit of exposure, and its misfit.

    `excess` is the surprise of its entries, in nats for each unit, less the surprise that its components lead
    one to expect. It shows data in the wrong place. `deviance` takes off the sample's own entropy instead,
    and shows piles too. `lack` is the largest shortfall at a label, and `worst` the most surprising label.
    """

    log_sizes: Floats
    log_rates: Floats
    excess: Floats
    deviance: Floats
    lack: Floats
    worst: pd.DataFrame

    @classmethod
    def of(cls, samples: Samples, norms: Norms, runner: Runner) -> "_Misfits":
        mode, has_data = samples.mode, samples.has_data
        factors = [samples.mixtures if m == mode else factor for m, factor in enumerate(samples.factors)]
        least = _STRAY / np.prod([float(samples.lengths[other]) for other in samples.marginals])
        sums = bind(_SurpriseWork(samples.tensor.exposure), samples.tensor, runner)(
            factors, (mode, least)
        ).sums

        sizes = samples.sizes[has_data]
        logs, own_logs = sums.get(mode, np.zeros((len(has_data), 2)))[has_data].T / sizes
        rates = sizes / samples.exposures[has_data]
        # A component that is spread over many cells makes all of them surprising.
        expected = samples.entropies()[has_data]

        lack, worst = np.zeros(len(has_data)), []
        for other in samples.marginals:
            table = norms.surprises(samples, other)
            due = table[table["expected"] >= 2 * norms.unit]
            np.maximum.at(lack, due["sample"], -due["surprise"].to_numpy())
            worst.append(_labelled(_most_surprising(table), samples, other))
        found = _most_surprising(pd.concat(worst, ignore_index=True)).set_index("sample")
        # Data without any usable label are as surprising as any can be.
        held = samples.coverage[has_data]
        surprise = -held * logs - (1 - held) * np.log(least)
        excess, deviance = surprise - expected, surprise + own_logs - np.log(rates)
        return cls(np.log(sizes), np.log(rates / held), excess, deviance, lack[has_data], found)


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

    Sizes are logarithms. Below the smallest peers, the spread's logarithm rises by `growth`, by default as
    that of sampling noise does. The usual value rises by `slope`, the most that smallness alone can add.
    """
    count = np.clip(len(peer_sizes) // _GROUP_SIZE, 1, _MOST_GROUPS)
    groups = np.array_split(np.argsort((peer_sizes - peer_sizes.min()).round(9), kind="stable"), count)
    middles = [np.median(peer_sizes[group]) for group in groups]
    usual = [np.median(peer_values[group]) for group in groups]
    deviations = np.abs(peer_values - np.interp(peer_sizes, middles, usual))
    spreads = [max(_spread(deviations[group]), least) for group in groups]
    below = np.maximum(middles[0] - sizes, 0)
    above_usual = values - np.interp(sizes, middles, usual) - slope * below
    scores: Floats = above_usual / (np.interp(sizes, middles, spreads) * np.exp(growth * below))
    return scores


def _spread(deviations: Floats) -> float:
    return max(float(np.median(deviations)) / _NORMAL_DEVIATION, _LEAST_SPREAD)


class _SurpriseWork(NonzeroWork):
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
