"""Which samples the components do not explain, and why."""

import logging
import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import eye_array, hstack

from swiftdask.analysis.margins import Margin
from swiftdask.analysis.misfits import Misfits, labelled, scores_among, volumes
from swiftdask.analysis.presentation import Tables, at_level, presented
from swiftdask.analysis.residuals import FEWEST_PEERS, FittedSlices, PeerNorms
from swiftdask.cluster.choice import open_runner
from swiftdask.cp.mode_summary import ModeSummary
from swiftdask.cp.reconstruction import positions_of
from swiftdask.cp.summary import LevelChoice
from swiftdask.estimators.base import CPEstimator
from swiftdask.runners.base import Runner
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.parts import mode_range

logger = logging.getLogger(__name__)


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
    DataFrame
        A row for each sample. The ``score`` is high if its data lie where no mixture of the components puts
        any, are piled on a few cells, or are missing where they should be. ``volume`` is high or low if its
        sum is. Both are in robust standard deviations, and NaN for a sample that matches no label or was not
        observed. A sample that was observed and is empty has a volume, but no score. ``mode``, ``label``,
        ``observed`` and ``expected`` are the first row of `explain`.
    """
    with open_runner(client, model.n_jobs) as runner:
        samples, peers = _with_peers(model, X, mode, reference, runner)
        if (count := peers.has_data.sum()) < FEWEST_PEERS:
            raise ValueError(
                f"A score compares with at least {FEWEST_PEERS} others that hold labels the model knows, but "
                f"there are {count}. Give reference (--reference), such as the tensor that was fitted."
            )
        norms = [PeerNorms(peers, margin) for margin in peers.margins]
        cells = math.prod(model.shape_[other] for other in peers.other_modes)
        measure = partial(Misfits.of, norms, cells, runner)
        ours = measure(samples)
        theirs = ours if peers is samples else measure(peers)

    table = ours.worst[["mode", "label", "observed", "expected"]]
    table.insert(0, "score", scores_among(ours, theirs))
    table = table.reindex(range(len(samples.labels)))
    table.insert(1, "volume", volumes(samples, peers))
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
    DataFrame
        A row for each ``mode`` and ``label``, with the ``observed`` and ``expected`` sums. The ``surprise``
        is in robust standard deviations, and negative for a shortfall. ``component`` is the one that supplies
        most of the label. Each further column is one of the sample's components, largest first, and holds its
        part of ``observed``. ``attrs["shares"]`` gives the sample's share in each, by number. If any label
        has a display name, a last column ``description`` holds them.

    Notes
    -----
    The shares are the mixture under which the sample's own data are likeliest. ``transform`` also uses the
    costs and a prior, so for a sample between two components it may put the other one first.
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
        table = labelled(PeerNorms(peers, theirs).surprises(samples, ours, position), ours)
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
