"""Regressions of an outcome on one variable at a time, by statsmodels. What cannot be estimated is NaN."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from swiftdask.native.arrays import Array, Floats

_UPPER_QUANTILE = 0.975
# The sandwich estimate of a variance is unreliable on fewer groups than this.
_FEWEST_GROUPS = 5
# No two-by-two table without an empty cell gives a log odds ratio a standard error above 2. An error above
# this bound shows that the likelihood has no maximum, as happens when a variable separates the classes.
_LARGEST_LOG_ODDS_ERROR = 5


class Estimate(NamedTuple):
    """A value, and the ends of its 95% interval."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


@dataclass(frozen=True, eq=False)
class Regression:
    """One outcome of some samples, with the covariates and the clusters of its regressions.

    Attributes
    ----------
    outcome
        Amounts, which take least squares, or truth values, which take a logistic regression.
    covariates
        (samples, columns) numbers to adjust for. The columns are independent, and span the constant.
    groups
        Each sample's group as a number. Samples of one group may be alike.
    """

    outcome: Array
    covariates: Floats
    groups: Array

    @property
    def is_logistic(self) -> bool:
        """Whether the outcome is a class, and not an amount."""
        return bool(self.outcome.dtype == bool)

    def mean(self, members: Array) -> Estimate:
        """Return the members' own mean, unadjusted. For a rate, the interval is Wilson's."""
        from statsmodels.stats.proportion import proportion_confint

        outcome, groups = self.outcome[members], self.groups[members]
        if len(outcome) == 0:
            return Estimate()
        mean, count, size = float(outcome.mean()), count_groups(groups), len(outcome)
        alone = Regression(outcome.astype(float), np.ones((size, 1)), groups)
        if not self.is_logistic:
            return alone._estimate(alone._fit(), count)
        effective_size = float(count)
        if count < size and 0 < mean < 1:
            # Korn and Graubard's effective size: that of independent samples which give the same margin.
            margin = alone._estimate(alone._fit(), count).high - mean
            effective_size = np.minimum(mean * (1 - mean) * (ndtri(_UPPER_QUANTILE) / margin) ** 2, size)
        if np.isnan(effective_size):
            return Estimate(mean)
        return Estimate(mean, *proportion_confint(mean * effective_size, effective_size, method="wilson"))

    def contrast(self, members: Array) -> Estimate:
        """Return the members' adjusted log odds ratio, or difference in amount, against all the others."""
        count = min(count_groups(self.groups[members]), count_groups(self.groups[~members]))
        fitted = self._fit_with(members.astype(float))
        return Estimate() if fitted is None else self._estimate(fitted, count)

    def slope(self, variable: Floats) -> float:
        """Return the adjusted change in the log odds, or in the amount, for one unit of a variable."""
        fitted = self._fit_with(variable)
        return np.nan if fitted is None else float(fitted.params[-1])

    def _fit_with(self, variable: Floats) -> Any:
        """Fit with `variable` as a last column. Return None if its coefficient cannot be estimated."""
        design = np.column_stack([self.covariates, variable])
        if not np.linalg.matrix_rank(design) == design.shape[1] < len(design):
            return None
        fitted = replace(self, covariates=design)._fit()
        return None if self.is_logistic and not fitted.bse[-1] < _LARGEST_LOG_ODDS_ERROR else fitted

    def _fit(self) -> Any:
        from statsmodels.genmod.families import Binomial
        from statsmodels.genmod.generalized_linear_model import GLM
        from statsmodels.regression.linear_model import OLS

        # statsmodels warns when any column separates the classes, but only the last one matters here.
        with warnings.catch_warnings(action="ignore"):
            if self.is_logistic:
                return GLM(self.outcome.astype(float), self.covariates, Binomial()).fit()
            return OLS(self.outcome, self.covariates).fit()

    def _estimate(self, fitted: Any, count: int) -> Estimate:
        """Return the last coefficient, which rests on `count` groups, with its interval.

        Samples in groups need the sandwich variance, and so do amounts, whose spread may differ between
        members and others. It is often too small by chance, so it only ever widens the model's own interval.
        """
        from statsmodels.stats.sandwich_covariance import cov_cluster

        value = float(fitted.params[-1])
        if self.is_logistic and count_groups(self.groups) == len(self.groups):
            margin = ndtri(_UPPER_QUANTILE) * fitted.bse[-1]
        elif count >= _FEWEST_GROUPS:
            variance = max(fitted.bse[-1] ** 2, cov_cluster(fitted, self.groups)[-1, -1])
            margin = stdtrit(count - 1, _UPPER_QUANTILE) * np.sqrt(variance)
        else:
            return Estimate(value)
        return Estimate(value, value - margin, value + margin)


def count_groups(groups: Array) -> int:
    """Return the number of different groups among some samples' group numbers."""
    return int(np.count_nonzero(np.bincount(groups)))
