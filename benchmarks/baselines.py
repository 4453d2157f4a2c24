"""How much sooner the baselines reach a loss than pyttb and GenTen do, on one core and from the same start.

    python -m benchmarks.baselines DATA_FOLDER [--workloads bbc eicu flights] [--losses squared ...]

Each peer runs for a fixed budget. The loss of the model that it returns, computed here over every cell, is
the goal for a swiftdask fit. Times are of whole calls, once the tensor is in each library's own type.
"""

import argparse
import math
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import swiftdask as sd
from benchmarks.peers import genten_run, pyttb_run
from benchmarks.timing import best_time
from benchmarks.workloads import load, random_start

RANK = 20
EPSILON = 1e-10
MOST_ITERATIONS = 200
# The first iterations of ALS are the same in every library, but for rounding.
SAME_LOSS = 1e-9

ESTIMATORS = {
    "squared": sd.CPALS,
    "poisson": sd.CPAPR,
    "bernoulli": partial(sd.GCP, loss="bernoulli"),
    "gamma": partial(sd.GCP, loss="gamma"),
}


def exact_loss(loss, tensor, weights, factors):
    values = tensor.values
    model = (
        math.prod(factor[column] for factor, column in zip(factors, tensor.coords.T, strict=True)) @ weights
    )
    if loss == "squared":
        return values @ (values - 2 * model) + weights @ math.prod(f.T @ f for f in factors) @ weights
    if loss == "poisson":
        mass = weights @ math.prod(factor.sum(axis=0) for factor in factors)
        return values @ np.log(values / (model + EPSILON)) - values.sum() + mass
    offset = 1.0 if loss == "bernoulli" else EPSILON
    everywhere = sum(
        np.log((factors[1] * (row * weights)) @ factors[2].T + offset).sum() for row in factors[0]
    )
    model += EPSILON
    return everywhere + (-np.log(model) if loss == "bernoulli" else values / model).sum()


def iterations_to(goal, estimator, loss, tensor):
    """Return the first iteration whose exact loss is at most `goal`, or None."""

    def stop_at_goal(progress):
        if exact_loss(loss, tensor, *progress.iterate.model) <= goal + SAME_LOSS * abs(goal):
            raise StopIteration(progress.iteration)

    try:
        estimator.set_params(max_iter=MOST_ITERATIONS).fit(tensor, observers=[stop_at_goal])
    except StopIteration as stop:
        return stop.value
    return None


def compare(workload, loss, tensor):
    if loss == "bernoulli":
        tensor = tensor.with_values(np.ones(tensor.nnz))
    start = random_start(tensor, RANK)
    estimator = ESTIMATORS[loss](RANK, init=start, tol=0, n_jobs=1)
    for peer, prepare in (("GenTen", genten_run), ("pyttb", pyttb_run)):
        peer_seconds, model = best_time(prepare(loss, tensor, start))
        goal = exact_loss(loss, tensor, *model)
        iterations, ours = iterations_to(goal, estimator, loss, tensor), "not reached | "
        if iterations is not None:
            seconds, _ = best_time(partial(estimator.set_params(max_iter=iterations).fit, tensor))
            ours = f"{seconds:.3f} | {peer_seconds / seconds:.1f}x"
        yield f"| {workload} | {loss} | {peer} | {goal:.5g} | {peer_seconds:.3f} | {ours} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--workloads", nargs="+", default=["bbc", "eicu", "flights"])
    parser.add_argument("--losses", nargs="+", choices=ESTIMATORS, default=list(ESTIMATORS))
    arguments = parser.parse_args()
    threadpool_limits(1)
    table = ["| workload | loss | peer | goal | peer, s | swiftdask, s | faster |", "|---" * 7 + "|"]
    for workload in arguments.workloads:
        tensor = load(workload, arguments.data_folder)
        for loss in arguments.losses:
            table += compare(workload, loss, tensor)
    print("\n".join(table))  # At the end, as GenTen cannot be kept from printing.


if __name__ == "__main__":
    main()
