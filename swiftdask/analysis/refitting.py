"""Many fits of one model: running them side by side, and how well their components agree."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from swiftdask.analysis.scores import congruences, paired
from swiftdask.cluster.choice import open_runner
from swiftdask.cp.observed import denominator
from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.updating import check_refit
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.progress import with_progress
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure

Result = TypeVar("Result")

STABLE = 0.7
"""The mean agreement with its partners in other fits from which a component counts as stable."""


def side_by_side(
    fit: Callable[[Any], Result], jobs: Sequence[Any], client: Any, n_jobs: int | None
) -> list[Result]:
    """Run whole fits in parallel, and return their results in order.

    The fits repeat each other's warnings, so those that agree up to their first colon are passed on once.
    """
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", ConvergenceWarning)
        with open_runner(client, n_jobs) as runner:
            finished = runner.stream(fit, [_LoadableJob(job) for job in jobs])
            results = list(with_progress(finished, len(jobs), "fits"))
    for found in {str(warning.message).partition(":")[0]: warning for warning in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
    return results


def check_template(estimator: CPEstimator, tensor: Tensor) -> None:
    """If an estimator was fitted, refuse data on which its parameters would mean something else."""
    if estimator.__sklearn_is_fitted__():
        check_refit(estimator, tensor)


def agreements(first: Sequence[Floats], second: Sequence[Floats]) -> tuple[Array, Floats]:
    """Return the partner of each component of one fit in another, and how well the two agree.

    The agreement is the lesser of their congruences in the labels and in the samples. When a fit splits one
    pattern in two by chance, both halves have the same labels, so only their samples tell them apart.
    """
    ours, theirs, _ = paired(first, second)
    in_samples, in_labels = congruences(first[:1], second[:1]), congruences(first[1:], second[1:])
    return theirs, np.minimum(in_samples, in_labels)[ours, theirs].clip(0, 1)


def with_observed_rows(factors: Sequence[Floats], exposure: Exposure | None) -> list[Floats]:
    """Return factors whose first holds the amounts of observed data that the samples' rates explain.

    Fits are compared by amounts, because the rates of a sample that was hardly observed are mostly noise.
    """
    return [factors[0] * denominator(exposure, factors, 0), *factors[1:]]


def concentrations(amounts: Floats, groups: Array) -> tuple[Floats, Floats]:
    """Return the share of each component that its largest group holds, and that group's share of samples.

    `amounts` are each sample's amount of each component.
    """
    by_group = np.array([np.bincount(groups, np.abs(column)) for column in amounts.T], float)
    by_group /= np.maximum(by_group.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return by_group.max(axis=1), np.bincount(groups)[by_group.argmax(axis=1)] / len(groups)


class _LoadableJob(NamedTuple):
    """A job in the form in which a runner streams its work."""

    job: Any

    def load(self) -> Any:
        return self.job
