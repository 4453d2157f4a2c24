"""How much sooner the baselines reach a loss than pyttb and GenTen do, on one core and from the same start.

    python -m benchmarks.baselines DATA_FOLDER [--workloads bbc eicu flights] [--losses squared ...]

Each peer runs for a fixed budget. The loss of the model that it returns, computed here over every cell, is
the goal for a swiftdask fit. Times are of whole calls, once the tensor is in each library's own type.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_PROC_BIND="false")

import argparse
import logging
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pygenten
import pyttb
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import Adam

import swiftdask as sd
from benchmarks.workloads import load, random_start

RANK = 20
EPSILON = 1e-10
MOST_ITERATIONS = 200
# The first iterations of ALS are the same in every library, but for rounding.
SAME_LOSS = 1e-9
# A run is repeated, and its best time kept, until this many seconds are spent.
REPEAT_SECONDS = 1.0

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


def genten_run(loss, tensor, start):
    data = pygenten.Sptensor(tensor.shape, np.array(tensor.coords, np.int64, order="C"), tensor.values.copy())
    if loss == "squared":
        solve = partial(pygenten.cp_als, maxiters=25, tol=1e-15)
    else:
        # GenTen has no CP-APR: its Poisson fit is GCP. The fused sampler is its fastest.
        solve = partial(
            pygenten.gcp_sgd,
            loss_function_type=loss,
            maxiters=10,
            sampling_type=pygenten.SemiStratified,
            fuse=True,
            num_samples_nonzeros_grad=1000,
            num_samples_zeros_grad=1000,
            gcp_seed=1,
        )

    def run():
        init = pygenten.Ktensor(np.ones(RANK), [factor.copy() for factor in start])
        model = solve(data, init=init, rank=RANK, printitn=0, scale_guess_by_norm_x=False)[0]
        return np.array(model.weights), [np.array(model[mode]) for mode in range(tensor.ndim)]

    return run


def pyttb_run(loss, tensor, start):
    data = pyttb.sptensor(tensor.coords.astype(np.int64), tensor.values[:, None].copy(), tensor.shape)
    # About the same seconds on every workload.
    iterations = max(min(1_000_000 // tensor.nnz, 25), 1)
    if loss == "squared":
        solve = partial(pyttb.cp_als, maxiters=iterations, stoptol=0)
    elif loss == "poisson":
        solve = partial(pyttb.cp_apr, maxiters=max(iterations // 3, 1))
    else:
        objective = Objectives.BERNOULLI_ODDS if loss == "bernoulli" else Objectives.GAMMA
        optimizer = Adam(max_iters=3, epoch_iters=100, max_fails=3, printitn=0)
        solve = partial(pyttb.gcp_opt, objective=objective, optimizer=optimizer)

    def run():
        np.random.seed(0)  # noqa: NPY002  pyttb samples from the global generator.
        model = solve(data, RANK, init=pyttb.ktensor(start), printitn=0)[0]
        return model.weights, model.factor_matrices

    return run


def best_time(run: Callable):
    """Return the least seconds that `run` takes, and its result."""
    times = []
    while sum(times) < REPEAT_SECONDS and len(times) < 20:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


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
    logging.disable(logging.WARNING)  # pyttb warns of every copy that it makes.
    table = ["| workload | loss | peer | goal | peer, s | swiftdask, s | faster |", "|---" * 7 + "|"]
    for workload in arguments.workloads:
        tensor = load(workload, arguments.data_folder)
        for loss in arguments.losses:
            table += compare(workload, loss, tensor)
    print("\n".join(table))  # At the end, as GenTen cannot be kept from printing.


if __name__ == "__main__":
    main()
