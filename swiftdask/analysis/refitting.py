"""Many fits of one model: running them side by side, and how well their components agree."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from swiftdask.analysis.scores import congruences, paired
from swiftdask.cluster.choice import open_runner
from swiftdask.cp.observed import denominator
from swiftdask.native.arrays import Array, Floats
from swiftdask.runners.progress import with_progress
from swiftdask.tensor.exposure import Exposure

Result = TypeVar("Result")

STABLE = 0.7
"""The mean agreement with its partners in other fits from which a component counts as stable."""


def side_by_side(
    fit: Callable[[Any], Result], jobs: Sequence[Any], client: Any, n_jobs: int | None
) -> list[Result]:
    """Run whole fits in parallel. Give each kind of their warnings once: they differ only after a colon."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("ignore", ConvergenceWarning)
        with open_runner(client, n_jobs) as runner:
            finished = runner.stream(fit, [_Loaded(job) for job in jobs])
            results = list(with_progress(finished, len(jobs), "fits"))
    for found in {str(warning.message).partition(":")[0]: warning for warning in caught}.values():
        warnings.warn_explicit(found.message, found.category, found.filename, found.lineno)
    return results


def agreements(first: Sequence[Floats], second: Sequence[Floats]) -> tuple[Array, Floats]:
    """Return the partner of each component of one fit in another, and how well the two agree.

    That is the lesser of their congruences in the labels and in the samples. The halves of a component that
    was split by chance have the same labels, so only the samples show it.
    """
    ours, theirs, _ = paired(first, second)
    in_samples, in_labels = congruences(first[:1], second[:1]), congruences(first[1:], second[1:])
    return theirs, np.minimum(in_samples, in_labels)[ours, theirs].clip(0, 1)


def with_observed_rows(factors: Sequence[Floats], exposure: Exposure | None) -> list[Floats]:
    """Turn the samples' rates into amounts of data. The rates of one that was hardly observed are noise."""
    return [factors[0] * denominator(exposure, factors, 0), *factors[1:]]


class _Loaded(NamedTuple):
    """A job in the form in which a runner streams its work."""

    job: Any

    def load(self) -> Any:
        return self.job
