"""The time that a fit takes to reach the objective at which the published algorithm ends."""

import numpy as np

import swiftdask as sd
from benchmarks.timing import fit_time
from benchmarks.workloads import cosine_costs, random_start

# The objective that 50 published iterations reach from `random_start` with `cosine_costs`, at λ = 1.
# Finding them again takes 40 minutes. Each row is a workload, a rank, ρ and that objective.
GOALS = [
    ("bbc", 40, 10, 37852.5),
    ("bbc", 40, 50, 48859.1),
    ("eicu", 20, 10, 113040.7),
    ("flights", 20, 10, 553883.1),
]


def paper_setting(tensor, rank, rho=10, **settings):
    """Return SWIFT with the published loss, which has a cost on every mode and one λ, on one core."""
    given = {"costs": cosine_costs(tensor), "init": random_start(tensor, rank)}
    return sd.SWIFT(rank, rho=rho, lam=1, n_jobs=1, **given | settings)


def fit_to_goal(tensor, rank, rho, goal):
    """Return the seconds of a whole fit with just enough iterations to reach an objective, and that fit."""
    estimator = paper_setting(tensor, rank, rho, tol=0, max_iter=2)
    while estimator.fit(tensor).objective_ > goal:
        if estimator.max_iter > 100:
            raise RuntimeError(f"The fit stays at {estimator.objective_}, above the goal of {goal}.")
        estimator.set_params(max_iter=3 * estimator.max_iter)
    needed = int(np.flatnonzero(estimator.history_["objective"] <= goal)[0])
    return fit_time(estimator.set_params(max_iter=needed), tensor)
