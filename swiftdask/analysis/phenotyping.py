"""Phenotypes: a model's components, with how each bears on an outcome."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri, stdtrit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from swiftdask.analysis.classifiers import root_shares
from swiftdask.analysis.outcomes import Outcomes
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats

_COLUMNS = ("samples", "rate", "rate_low", "rate_high", "overall_rate", "odds_ratio", "low", "high")


def phenotypes(
    model: CPEstimator, X: Any, y: Any, *, groups: Any = None, top: int = 5, client: Any = None
) -> pd.DataFrame:
    """List the components by how strongly they go with an outcome, with their leading labels.

    A sample belongs to its largest component. This describes the samples given: `compare` measures how well
    the components predict for new ones.

    Parameters
    ----------
    model, X
        A fitted estimator, and the samples to describe.
    y, groups
        As for `compare`. The intervals allow for samples of one group being alike.
    top
        The number of labels to list from each mode but the samples'.
    client
        The Dask client on which to transform `X`.

    Returns
    -------
    A row for each ``outcome`` and ``component``, the largest odds ratio first. Of two classes, only the rarer
    is listed. ``samples`` belong to the component, and ``rate`` of them have the outcome, against
    ``overall_rate``. ``odds_ratio`` compares them with all other samples. The 95% intervals run from
    ``rate_low`` to ``rate_high``, and from ``low`` to ``high``. ``coefficient`` is the change in log odds for
    one standard deviation of the square root of a sample's share in this component, taken alone. A column
    for each mode lists labels.
    """
    summary = model.summary()
    components = summary.overview()[["title"]].reset_index()
    labels = {
        mode.mode: ["; ".join(each.name for each in mode.leaders(number, top)) for number in components.index]
        for mode in summary.modes[1:]
    }
    loadings = pd.DataFrame(model.transform(X, client=client))
    outcomes = Outcomes.of(y, groups, loadings.index)
    roots = root_shares(loadings)[outcomes.samples]
    largest = np.where(roots.any(axis=1), roots.argmax(axis=1), -1)
    numbers = np.arange(len(roots)) if outcomes.groups is None else outcomes.groups
    if numbers.max() == 0:
        raise ValueError("All samples are of one group, which gives no interval. Leave out groups (--group).")

    tables = []
    for kind in [1] if len(outcomes.names) == 2 else range(len(outcomes.names)):
        has_outcome = outcomes.classes == kind
        rows = [_association(has_outcome, largest == number, numbers) for number in components.index]
        table = pd.concat([components, pd.DataFrame(rows)], axis=1)
        table.insert(0, "outcome", outcomes.names[kind])
        table["coefficient"] = [
            LogisticRegression().fit(column[:, None], has_outcome).coef_.item() for column in scale(roots).T
        ]
        for mode, listed in labels.items():
            table[f"{mode} labels" if mode in table else mode] = listed
        tables.append(table.sort_values("odds_ratio", ascending=False, kind="stable"))
    return pd.concat(tables, ignore_index=True)


def _association(has_outcome: Array, belongs: Array, groups: Array) -> dict[str, float]:
    """Return Wilson's interval for the members' rate and Woolf's for the odds ratio, widened for groups."""
    sides = np.array([belongs, ~belongs])
    sizes, cases = sides.sum(axis=1), (sides & has_outcome).sum(axis=1)
    found = dict.fromkeys(_COLUMNS, np.nan) | {"samples": sizes[0], "overall_rate": has_outcome.mean()}
    if sizes[0] == 0:
        return found
    # An empty cell of the table would give no finite odds ratio, so each then gets half a sample (Haldane).
    extra = 0.5 * ((cases == 0) | (cases == sizes)).any()
    rates = (cases + extra) / (sizes + 2 * extra)
    information = (sizes + 2 * extra) * rates * (1 - rates)
    influences = sides * (has_outcome - rates[:, None]) / information[:, None]
    quantile = ndtri(0.975)
    if groups.max() + 1 < len(groups):  # The design effect is estimated, from the members' groups.
        quantile = stdtrit(max(len(np.unique(groups[belongs])) - 1, 1), 0.975)

    rate, correction = cases[0] / sizes[0], quantile**2 * _design_effect(influences[0], groups) / sizes[0]
    margin = np.sqrt(correction * rate * (1 - rate) + correction**2 / 4)
    low, high = np.clip((rate + correction / 2 + np.array([-margin, margin])) / (1 + correction), 0, 1)
    found |= {"rate": rate, "rate_low": low, "rate_high": high}
    if sizes[1]:
        variance = (1 / information).sum() * _design_effect(influences[0] - influences[1], groups)
        ends = logit(rates[0]) - logit(rates[1]) + quantile * np.sqrt(variance) * np.array([0, -1, 1])
        found |= zip(["odds_ratio", "low", "high"], np.exp(ends), strict=True)
    return found


def _design_effect(influences: Floats, groups: Array) -> float:
    """Return how many times the sandwich variance over groups exceeds that over samples, and at least one."""
    return max(float(np.square(np.bincount(groups, influences)).sum() / np.square(influences).sum()), 1)
