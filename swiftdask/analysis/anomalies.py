"""Which samples the components do not explain.

Any measure of misfit depends on a sample's size: a small one is noisy, and a large one shows every flaw of
the model. So each sample is judged against those of about its own size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from swiftdask.cluster.choice import open_runner
from swiftdask.cp.calibration import label_totals
from swiftdask.cp.model import CPModel
from swiftdask.cp.products import NonzeroWork, Products, bind
from swiftdask.estimators.alignment import aligned
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.base import Contribution, Rows, Runner
from swiftdask.solver.projection import project_poisson
from swiftdask.tensor.base import Tensor, mode_number
from swiftdask.tensor.blocks import FibreBlock
from swiftdask.tensor.conversion import as_tensor

# This share of a sample may lie on any cell at all, which bounds the surprise of one stray entry.
_STRAY = 1e-3
_FEWEST_REFERENCES = 10
_FEWEST_PEERS, _MOST_GROUPS = 40, 32
# The median absolute deviation of a normal distribution, in standard deviations.
_NORMAL_DEVIATION = 0.6745
# In nats. Peers that are all alike must not make a trifle look like an anomaly.
_LEAST_SPREAD = 0.01


def anomaly_scores(
    model: CPEstimator, X: Any, *, mode: str | int = 0, reference: Any = None, client: Any = None
) -> pd.Series:
    """Return how much worse the components explain each sample than others of its size.

    The score is in robust standard deviations. It is high if a sample's data lies where no mixture of the
    components puts any, or is piled on a few cells. A sample without data gets NaN.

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
    """
    calibrated, number = model.calibrated(), mode_number(model.modes_, mode)
    with open_runner(client, model.n_jobs) as runner:
        scored = _misfits(calibrated, model, as_tensor(X), number, runner)
        peers = scored
        if reference is not None:
            peers = _misfits(calibrated, model, as_tensor(reference), number, runner)
    if len(peers.log_sizes) < _FEWEST_REFERENCES:
        raise ValueError(
            f"A score compares with at least {_FEWEST_REFERENCES} others that hold data, but there are "
            f"{len(peers.log_sizes)}. Give reference=, such as the tensor that was fitted."
        )
    scores = np.full(len(scored.labels), np.nan)
    scores[scored.has_data] = np.maximum(
        _among_peers(scored.log_sizes, scored.excess, peers.log_sizes, peers.excess, slope=0),
        _among_peers(scored.log_sizes, scored.deviance, peers.log_sizes, peers.deviance, slope=1),
    )
    return pd.Series(scores, scored.labels, name="anomaly")


class _Misfits(NamedTuple):
    """For each slice that has data: its size, and two measures of misfit in nats for each unit of it.

    Both start from the surprise of its entries. `excess` takes off the surprise that its components lead one
    to expect, and shows data in the wrong place. `deviance` takes off its own entropy, and shows piles too.
    """

    labels: pd.Index
    has_data: Array
    log_sizes: Floats
    excess: Floats
    deviance: Floats


def _misfits(model: CPModel, estimator: CPEstimator, tensor: Tensor, mode: int, runner: Runner) -> _Misfits:
    seen = aligned(tensor, estimator, mode, runner)
    name, factors = seen.modes[mode], list(model.factors)
    sizes = label_totals(tensor, runner)[tensor.modes.index(name)]
    others = factors[:mode] + factors[mode + 1 :]
    least = _STRAY / np.prod([float(len(factor)) for factor in others])

    mixtures, sums = np.zeros((len(sizes), len(model.weights))), np.zeros((len(sizes), 3))
    if seen.nnz:
        rows = project_poisson(model, seen, mode, runner)
        mixtures = factors[mode] = rows / np.where(sizes > 0, sizes, 1)[:, None]
        sums = bind(_SurpriseWork(), seen, runner)(factors, (mode, least)).sums[mode]

    has_data = sizes > 0
    sizes, mixtures = sizes[has_data], mixtures[has_data]
    held, logs, own_logs = sums[has_data].T / sizes
    # Labels that the model has not seen are as surprising as any can be.
    surprise = -logs - (1 - held) * np.log(least)
    # A component that is spread over many cells makes all of them surprising.
    expected = mixtures @ sum(entr(factor).sum(axis=0) for factor in others)
    entropy = held * np.log(sizes) - own_logs
    return _Misfits(seen.labels[name], has_data, np.log(sizes), surprise - expected, surprise - entropy)


def _among_peers(
    sizes: Floats, values: Floats, peer_sizes: Floats, peer_values: Floats, slope: float
) -> Floats:
    """Return how many robust standard deviations each value is above those of peers of its size.

    Sizes are logarithms. Below the smallest peers, the spread grows as sampling noise does, and the usual
    value by `slope`, the most that smallness alone can add to it.
    """
    count = np.clip(len(peer_sizes) // _FEWEST_PEERS, 1, _MOST_GROUPS)
    groups = np.array_split(np.argsort(peer_sizes, kind="stable"), count)
    middles = [np.median(peer_sizes[group]) for group in groups]
    usual = [np.median(peer_values[group]) for group in groups]
    deviations = np.abs(peer_values - np.interp(peer_sizes, middles, usual))
    spreads = [max(np.median(deviations[group]) / _NORMAL_DEVIATION, _LEAST_SPREAD) for group in groups]
    below = np.maximum(middles[0] - sizes, 0)
    above_usual = values - np.interp(sizes, middles, usual) - slope * below
    scores: Floats = above_usual / (np.interp(sizes, middles, spreads) * np.exp(below / 2))
    return scores


class _SurpriseWork(NonzeroWork):
    """Sums x, x log(m + least) and x log x for each index of a mode. Its settings are (mode, least)."""

    def __call__(
        self,
        block: FibreBlock,
        rows: Rows,
        factors: Sequence[Floats],
        settings: tuple[int, float],
        state: Array | None,
    ) -> Contribution:
        mode, least = settings
        chances, column = Products(block, factors).model_values() + least, block.local_column(mode)
        terms = block.values, block.values * np.log(chances), -entr(block.values)
        sums = [np.bincount(column, term, len(rows[mode])) for term in terms]
        return Contribution({mode: np.column_stack(sums).astype(np.float64)}, np.zeros(()))
