"""Cases that run alike on this checkout and on release 0.2.0, each in a process of its own.

`benchmarks.speed` runs this file with either checkout on the path, so it uses only what both have. The
release goes first, and leaves in the working folder whatever the other side must share with it.
"""

import inspect
import json
import resource
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import swiftdask as sd
from benchmarks.timing import best_time
from benchmarks.workloads import cosine_costs, load, random_start

# The objective that 50 published iterations reach from `random_start` with `cosine_costs`, at λ = 1.
# Finding them again takes 40 minutes. Each row is a workload, a rank, ρ and that objective.
GOALS = [
    ("bbc", 40, 10, 37852.5),
    ("bbc", 40, 50, 48859.1),
    ("eicu", 20, 10, 113040.7),
    ("flights", 20, 10, 553883.1),
]
EXPLICIT = {"rho": 10, "lam": (1, 10), "cap": None, "smoothing": 0, "n_jobs": 1, "random_state": 0}


def paper_setting(tensor, rank, **settings):
    """Return SWIFT with the published loss: a cost on every mode, and one λ."""
    given = {"lam": 1, "costs": cosine_costs(tensor), "init": random_start(tensor, rank)}
    return sd.SWIFT(rank, **EXPLICIT | given | settings)


def fresh_fit(estimator, tensor):
    """Fit a copy of the tensor, so that cutting its blocks is timed too."""
    return estimator.fit(tensor.with_values(tensor.values))


def refit_until(goal, fitted, tensor):
    """Return the seconds of a whole fit that stops where `fitted` first reached `goal`, and that fit."""
    needed = int(np.flatnonzero(fitted.history_["objective"] <= goal)[0])
    return best_time(partial(fresh_fit, fitted.set_params(max_iter=needed), tensor))


def fit_to_goal(tensor, rank, rho, goal):
    """Return the seconds of a whole fit with just enough iterations to reach an objective, and that fit."""
    estimator = paper_setting(tensor, rank, rho=rho, tol=0, max_iter=0)
    while estimator.set_params(max_iter=estimator.max_iter + 10).fit(tensor).objective_ > goal:
        if estimator.max_iter > 100:
            raise RuntimeError(f"The fit stays at {estimator.objective_}, above the goal of {goal}.")
    return refit_until(goal, estimator, tensor)


def early_iteration(estimator, tensor, iterations):
    """Return the mean seconds of the iterations after the first, which compiles, and skip the fit's end."""

    def stop(progress):
        if len(progress.seconds) == iterations + 2:
            raise StopIteration((progress.seconds[-1] - progress.seconds[1]) / iterations)

    try:
        estimator.set_params(max_iter=iterations + 2, tol=0).fit(tensor, observers=[stop])
    except StopIteration as stopped:
        return stopped.value
    raise RuntimeError("The fit ended early.")


def purchases(products, baskets, seed=0):
    """Return households x products x weeks, 19 entries a basket. A product's label is its path in a tree."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(products // 9, size=products)
    paths = [f"{kind // 80}|{kind // 8}|{kind}|{product}" for product, kind in enumerate(kinds)]
    popularity = np.arange(5, products + 5) ** -1.3
    repeats = rng.choice(products, 19 * baskets - products, p=popularity / popularity.sum())
    household, week = np.divmod(np.repeat(rng.choice(2 * baskets, baskets, replace=False), 19), 53)
    coords = np.column_stack([household, rng.permutation(np.r_[:products, repeats]), week])
    return sd.SparseTensor(coords, np.ones(len(coords)), coords.max(axis=0) + 1, labels={"mode1": paths})


def plain(recipe):
    """Return a recipe that gives its plain distances, which are all that the release has."""
    return partial(recipe, shaped=False) if "shaped" in inspect.signature(recipe).parameters else recipe


def long_mode_iteration(tensor, recipe, is_plain, **options):
    """Time an iteration with a cost on the long mode alone."""
    cost = (plain(recipe) if is_plain else recipe)(**options)
    estimator = sd.SWIFT(10, costs=[None, cost, None], init=random_start(tensor, 10), **EXPLICIT)
    return early_iteration(estimator, tensor, 2), ""


def sets(folder, is_plain=False):
    genres = pd.read_csv(folder / "movielens/movies.csv", index_col="movie")["genres"]
    return long_mode_iteration(load("movielens", folder), sd.costs.Sets, is_plain, table=genres)


def hierarchy(_, is_plain=False):
    return long_mode_iteration(purchases(22_000, 5_600), sd.costs.Hierarchy, is_plain, separator="|")


def whole_fit(name, folder):
    """Time the release's fit to its end, and this checkout's until it has reached the release's objective."""
    tensor = load(name, folder)
    estimator = sd.SWIFT(20, costs=[None, *cosine_costs(tensor)[1:]], **EXPLICIT)
    sd.SWIFT(**estimator.get_params() | {"max_iter": 2}).fit(tensor[:20])  # Compiles.
    seconds, model = best_time(partial(fresh_fit, estimator, tensor))
    if not Path(f"{name}.zarr").exists():
        model.save(f"{name}.zarr")
        return seconds, f"objective {model.objective_:.0f}"
    end = f"ends at {model.objective_:.0f} after {seconds:.3g} s"
    return refit_until(sd.load_model(f"{name}.zarr").objective_, model, tensor)[0], end


def transform(name, folder):
    if not Path(f"{name}.zarr").exists():
        whole_fit(name, folder)
    tensor, model = load(name, folder), sd.load_model(f"{name}.zarr")
    model.transform(tensor[:2])  # Compiles.
    return best_time(partial(model.transform, tensor))[0], ""


def to_goal(name, rank, rho, goal, folder):
    seconds, model = fit_to_goal(load(name, folder), rank, rho, goal)
    return seconds, f"{model.n_iter_} iterations"


def sharp(folder):
    tensor = load("flights", folder)
    usual, seconds = (early_iteration(paper_setting(tensor, 20, rho=rho), tensor, 10) for rho in (10, 1000))
    return seconds, f"{seconds / usual:.1f} times ρ = 10"


def transfers(_):
    coords = np.random.default_rng(0).integers(0, (500, 2000, 10), (10_000, 3))
    tensor = sd.SparseTensor(coords, np.ones(len(coords)), (500, 2000, 10))
    cost = plain(sd.costs.Features)(np.random.default_rng(1).random((2000, 8)))
    model = sd.SWIFT(5, costs=[None, cost, None], max_iter=3, tol=0, **EXPLICIT).fit(tensor)
    sd.transfers(model, tensor[:2], "mode1")  # Compiles.
    seconds, moves = best_time(partial(sd.transfers, model, tensor, "mode1"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return seconds, f"{len(moves):,} moves, peak {peak:.1f} GB"


def wide_sample(_):
    def fit(labels):
        coords = np.random.default_rng(0).integers(0, (100, labels, 4), (2 * labels, 3))
        coords[:labels, 0], coords[:labels, 1] = 0, np.arange(labels)
        tensor, began = sd.SparseTensor(coords, np.ones(len(coords)), (100, labels, 4)), time.perf_counter()
        sd.SWIFT(5, max_iter=3, tol=0, n_jobs=1).fit(tensor)
        return time.perf_counter() - began

    _, tenth, seconds = map(fit, (20_000, 20_000, 200_000))
    return seconds, f"{seconds / tenth:.0f} times a tenth of it"


FLIGHTS = "flights", "flights4"
CASES = {
    "sets": sets,
    "sets-plain": partial(sets, is_plain=True),
    "hierarchy": hierarchy,
    "hierarchy-plain": partial(hierarchy, is_plain=True),
    **{f"fit-{name}": partial(whole_fit, name) for name in FLIGHTS},
    **{f"transform-{name}": partial(transform, name) for name in FLIGHTS},
    **{f"goal-{goal[0]}": partial(to_goal, *goal) for goal in GOALS if goal[2] == 10},
    "sharp": sharp,
    "transfers": transfers,
    "wide-sample": wide_sample,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    print(json.dumps(CASES[sys.argv[1]](Path(sys.argv[2]))))
