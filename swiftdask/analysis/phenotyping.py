"""Phenotypes: a model's components, with how each bears on an outcome."""

import logging
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import scale

from swiftdask.analysis.associations import Regression, count_groups
from swiftdask.analysis.classifiers import root_shares
from swiftdask.analysis.findings import AMOUNT_COLUMNS, CLASS_COLUMNS
from swiftdask.analysis.outcomes import (
    amounts_of,
    classes_of,
    covariates_by_sample,
    design_matrix,
    group_name,
    group_numbers,
    outcomes_by_sample,
)
from swiftdask.analysis.presentation import Tables, presented
from swiftdask.analysis.refitting import concentrations, with_observed_rows
from swiftdask.analysis.residuals import without_unseen
from swiftdask.cluster.choice import open_runner
from swiftdask.estimators.base import CPEstimator
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor

logger = logging.getLogger(__name__)


def phenotypes(
    model: CPEstimator,
    X: Any,
    y: Any,
    *,
    adjust: Any = None,
    groups: Any = None,
    kind: str = "auto",
    top: int = 5,
    names: Tables | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """List the components by how strongly they go with an outcome, with their leading labels.

    A sample is a member of the component that holds most of its observed data. Each component's members are
    compared with all the other samples, by logistic regression for a class and by least squares for an
    amount. This describes the samples given, and is no evidence of cause. `compare` measures how well the
    components predict for new samples.

    Parameters
    ----------
    model, X
        A fitted estimator, and the samples to describe.
    y
        Each sample's class or amount. A Series is joined by the samples' labels, and anything else is taken
        in order. Samples without an outcome are left out. A Series with pandas' default row numbers is
        refused, unless the samples have no labels or those very numbers.
    adjust
        Covariates to adjust for: a table with a row for each sample, which is named in the index or in a
        column called as the first mode. Numbers enter linearly, and text and categories as classes, even
        if the text is digits. Only numbers in text that differ for most samples enter linearly. Samples with
        a gap are left out.
    groups
        Each sample's group, such as the person of a hospital stay, given as `y` is. The intervals then allow
        for samples of one group being alike.
    kind
        Whether `y` holds ``"classes"`` or ``"amounts"``. By default numbers are amounts, unless they take two
        values, or at most ten whole ones, or are categorical, or have leading zeros.
    top, names
        The number of labels to list from each mode but the samples', and display names as for `report`.
    client
        The Dask client on which to transform `X`.

    Returns
    -------
    DataFrame
        A row for each ``outcome`` and ``component``, the largest effect first. Of two classes, only the rarer
        is listed. A figure that cannot be estimated, such as the odds ratio of a component without cases, is
        NaN. Intervals are of 95%.

        ``variable``, ``outcome``, ``adjusted_for``, ``grouped_by``
            The name of `y`, the class or else that name again, the covariates with how each was taken, and
            the name of the groups.
        ``component``, ``title``, ``share``
            As in the model's overview.
        ``samples``, ``groups``
            The number of members, and of their groups.
        ``overall_samples``, ``left_out``
            The number of samples on which the table rests, and of those that lack the outcome or a covariate.
        ``rate``, ``rate_low``, ``rate_high``, ``overall_rate``
            The share of the members that are of the class, its interval, and that share among all samples.
            For amounts they are ``mean``, ``mean_low``, ``mean_high`` and ``overall_mean``. None is adjusted.
        ``odds_ratio``, ``low``, ``high``
            The members' adjusted odds over the others', and its interval. For amounts, the ``difference``.
        ``support``, ``other_support``, ``overall_support``
            The number of groups behind the figure of the members, of the others and of all samples. For a
            class it is those with the class or those without, whichever are fewer but not none. `report`
            withholds figures that have little support.
        ``concentration``, ``overall_concentration``
            The share of the component's data that its largest group holds, and that group's share of the
            samples, if `X` is the fitted tensor.
        ``coefficient``
            The adjusted change in the log odds, or in the amount, for one standard deviation of the square
            root of a sample's share in this component.

        A last column for each mode lists labels. It is empty for a part of which the component holds next to
        nothing.
    """
    summary, _ = presented(model, names, (), show_samples=False)
    overview = summary.overview()[["title", "share"]].reset_index()
    leading = {
        mode.mode: ["; ".join(each.name for each in mode.leaders(number, top)) for number in overview.index]
        for mode in summary.modes[1:]
    }
    tensor = as_tensor(X)
    rows = model.embed(tensor, client=client)
    covariates = covariates_by_sample(adjust, rows.index)
    outcomes = outcomes_by_sample(y, rows.index, covariates)
    samples = outcomes.index.to_numpy()
    numbers = np.arange(len(samples)) if groups is None else group_numbers(groups, rows.index, samples)
    if numbers.max() == 0:
        raise ValueError("All samples are of one group, which gives no interval. Leave out groups (--group).")

    variable = "outcome" if outcomes.name is None else str(outcomes.name)
    if (amounts := amounts_of(outcomes, kind)) is None:
        classes, labels = classes_of(outcomes)
        described = [(name, classes == n) for n, name in enumerate(labels) if n or len(labels) > 2]
    else:
        described = [(variable, amounts)]
    logger.info("Taking %s as %s", variable, "classes" if amounts is None else "amounts")
    columns = CLASS_COLUMNS if amounts is None else AMOUNT_COLUMNS

    design, taken = design_matrix(covariates.loc[samples])
    if taken:
        logger.info("Adjusting for %s", ", ".join(taken))
    observed = _observed_amounts(model, tensor, rows.to_numpy(), client)
    roots = root_shares(observed)[samples]
    largest, standardised = np.where(roots.any(axis=1), roots.argmax(axis=1), -1), scale(roots)
    concentration = _concentrations(model, tensor, observed, samples, numbers)
    tables = []
    for name, outcome in described:
        regression = Regression(outcome, design, numbers)
        figures = [_figures(regression, largest == n, columns) for n in overview.index]
        table = overview.join(pd.DataFrame(figures))
        table.insert(0, "variable", variable)
        table.insert(1, "outcome", name)
        table.insert(2, "adjusted_for", ", ".join(taken))
        table.insert(3, "grouped_by", group_name(groups))
        table["overall_samples"], table["left_out"] = len(samples), len(rows) - len(samples)
        table["concentration"], table["overall_concentration"] = concentration
        table["coefficient"] = [regression.slope(column) for column in standardised.T]
        for mode, listed in leading.items():
            table[f"{mode} labels" if mode in table else mode] = listed
        tables.append(_ranked(table, columns))
    return pd.concat(tables, ignore_index=True)


def _observed_amounts(model: CPEstimator, tensor: Tensor, rows: Floats, client: Any) -> Floats:
    """Return how much of each component lies in each sample's observed cells.

    Under an exposure the `rows` are rates, and that of a component which a sample hardly saw may be huge. A
    part that the data lack is unobserved too.
    """
    if tensor.exposure is None and tensor.parts.keys() == model.fitted_.parts.keys():
        return rows
    with open_runner(client, model.n_jobs) as runner:
        matched = model.match(tensor, runner, capped=False)
    factors = without_unseen(matched.model.factors, matched.sizes)
    return with_observed_rows([rows, *factors[1:]], matched.tensor.exposure)[0]


def _concentrations(
    model: CPEstimator, tensor: Tensor, amounts: Floats, samples: Array, groups: Array
) -> tuple[Floats, Floats]:
    """Return the components' `concentrations` in the `groups` of some samples. Any other is its own group."""
    if (tensor.modes, tensor.shape, tensor.nnz) != (model.modes_, model.shape_, model.nnz_):
        return np.full(amounts.shape[1], np.nan), np.full(amounts.shape[1], np.nan)
    numbers = len(amounts) + np.arange(len(amounts))
    numbers[samples] = groups
    return concentrations(amounts, numbers)


def _ranked(table: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    """Sort by falling effect. One that is not estimable is first if the members' rate is high, else last."""
    own, _, _, overall, effect, *_ = columns
    ends = np.where(table[own] > table[overall], np.inf, -np.inf)
    return table.iloc[np.argsort(-np.where(table[effect].isna(), ends, table[effect]), kind="stable")]


def _figures(regression: Regression, members: Array, columns: tuple[str, ...]) -> dict[str, float]:
    contrast = regression.contrast(members)
    effect = np.exp(contrast) if regression.is_logistic else contrast
    figures = *regression.mean(members), regression.outcome.mean(), *effect
    return {
        "samples": members.sum(),
        "groups": count_groups(regression.groups[members]),
        **dict(zip(columns, figures, strict=True)),
        "support": _support(regression, members),
        "other_support": _support(regression, ~members),
        "overall_support": _support(regression, np.ones_like(members)),
    }


def _support(regression: Regression, chosen: Array) -> int:
    """Return the number of groups among some samples, or for a class the fewest on either side of it."""
    outcome = regression.outcome
    cells = [chosen & outcome, chosen & ~outcome] if regression.is_logistic else [chosen]
    return min((count_groups(regression.groups[cell]) for cell in cells if cell.any()), default=0)
