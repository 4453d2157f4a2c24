"""Phenotypes: a model's components, with how each bears on an outcome."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.preprocessing import scale

from swiftdask.analysis.classifiers import LASSO_STRENGTHS, lasso, root_shares
from swiftdask.analysis.outcomes import Outcomes
from swiftdask.estimators.base import CPEstimator

_FOLDS = 5


def phenotypes(
    model: CPEstimator, X: Any, y: Any, *, groups: Any = None, top: int = 5, client: Any = None
) -> pd.DataFrame:
    """List the components by their lasso coefficient for an outcome, with their leading labels.

    A coefficient is the change in log odds for one standard deviation of the square root of a sample's share
    in the component. Five-fold cross-validation chooses the lasso's strength. This describes the samples
    given: `compare` measures how well the components predict for new ones.

    Parameters
    ----------
    model, X
        A fitted estimator, and the samples to describe.
    y, groups
        As for `compare`.
    top
        The number of labels to list from each mode but the samples'.
    client
        The Dask client on which to transform `X`.

    Returns
    -------
    A row for each ``outcome`` and ``component``, the largest ``coefficient`` first, and a column for each
    mode. Of two classes, only the rarer is listed.
    """
    leading = model.components(top)
    loadings = pd.DataFrame(model.transform(X, client=client))
    outcomes = Outcomes.of(y, groups, loadings.index)
    search = GridSearchCV(
        lasso(1),
        {"estimator__C": LASSO_STRENGTHS},
        scoring="neg_log_loss",
        cv=PredefinedSplit(outcomes.folds(_FOLDS, 0)),
    ).fit(scale(root_shares(loadings)[outcomes.samples]), outcomes.classes)
    coefficients = np.vstack([each.coef_ for each in search.best_estimator_.estimators_])

    rows = [outcomes.names[-len(coefficients) :], loadings.columns]
    table = pd.DataFrame({"coefficient": coefficients.ravel()}, pd.MultiIndex.from_product(rows))
    table = table.rename_axis(["outcome", "component"]).reset_index()
    labels = leading["label"].astype("str").groupby([leading["component"], leading["mode"]]).agg("; ".join)
    listed = labels.unstack().loc[table["component"], list(model.modes_[1:])].reset_index(drop=True)
    listed = listed.rename(columns=lambda mode: f"{mode} labels" if mode in table else mode)
    table = pd.concat([table, listed], axis=1)
    order = np.lexsort([-coefficients.ravel(), np.repeat(range(len(coefficients)), coefficients.shape[1])])
    return table.iloc[order].reset_index(drop=True)
