"""The rows of `benchmarks.release` that run on one core.

Each takes the data folder, and yields what it measured and the figure. A row also runs on other releases, so
it uses only the public interface.
"""

import resource
import time
from functools import partial
from pathlib import Path

import numpy as np

import swiftdask as sd
from benchmarks.goals import GOALS, fit_to_goal, paper_setting
from benchmarks.synthetic import RANK, embeddings, product_names, purchases, uniform_tensor, write_claims
from benchmarks.timing import best_time, fit_time, iteration_time
from benchmarks.workloads import load


def whole_fit(tensor, rank):
    """Time a default fit and `transform`, and Poisson CP's fit beside them."""
    for estimator in (sd.CPAPR, sd.SWIFT):  # This compiles the kernels.
        estimator(rank, max_iter=2, n_jobs=1).fit(tensor[: len(tensor) // 20]).transform(tensor[:2])
    seconds, model = fit_time(sd.SWIFT(rank, n_jobs=1), tensor)
    yield "fit, s", seconds
    yield "iterations", model.n_iter_
    yield "transform, s", best_time(partial(model.transform, tensor))[0]
    yield "CPAPR's fit, s", fit_time(sd.CPAPR(rank, n_jobs=1), tensor)[0]


def claims(_):
    write_claims(Path(), 100_000)
    yield from whole_fit(sd.read("part-*.parquet", modes=["patient", "diagnosis", "drug"]), RANK)


def default_iteration(tensor):
    for estimator in (sd.SWIFT, sd.CPAPR):
        yield f"{estimator.__name__}'s iteration, s", iteration_time(estimator(10, n_jobs=1), tensor, 8)


def outside_iteration(tensor, cost):
    """Time an iteration with a cost on the long mode alone, and all that comes before the first."""
    marks = [time.perf_counter()]
    estimator = sd.SWIFT(10, costs=[None, cost, None], n_jobs=1)
    yield "iteration, s", iteration_time(estimator, tensor, 5, [lambda _: marks.append(time.perf_counter())])
    yield "before the first iteration, s", marks[1] - marks[0]


def hierarchy(_):
    return outside_iteration(purchases(22_000, 5_600), sd.costs.Hierarchy(separator="|"))


def features(_):
    return outside_iteration(purchases(20_000, 5_600), sd.costs.Features(embeddings(20_000)))


def vocabulary(kind, labels, _):
    """Time a whole fit with five purchases for each label."""
    if kind == "names":
        tensor, cost = purchases(labels, 5 * labels // 19, product_names(labels)), sd.costs.Names()
    else:
        tensor, cost = purchases(labels, 5 * labels // 19), sd.costs.Features(embeddings(labels))
    seconds, model = fit_time(sd.SWIFT(16, costs={1: cost}, n_jobs=1), tensor)
    yield "fit, s", seconds
    yield "iterations", model.n_iter_
    yield "peak, GB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def line(points, folder):
    spectra = np.load(folder / "spectra/wine_nmr.npz")["X"][:, :points].astype(float).clip(0)
    yield "iteration, s", iteration_time(sd.SWIFT(5, costs={1: "line"}, n_jobs=1), spectra, 5)


def tiny(_):
    tensor = uniform_tensor((20, 15, 10), 300)
    yield "iteration, ms", 1e3 * min(iteration_time(paper_setting(tensor, 20), tensor) for _ in range(10))


def goals(folder):
    for name, rank, rho, goal in GOALS:
        yield f"{name} at ρ = {rho}, s", fit_to_goal(load(name, folder), rank, rho, goal)[0]


ROWS = {
    "claims": claims,
    "flights4": lambda folder: whole_fit(load("flights4", folder), 20),
    "catalogue": lambda _: default_iteration(purchases(22_000, 5_600)),
    "movielens": lambda folder: default_iteration(load("movielens", folder)),
    "hierarchy": hierarchy,
    "features": features,
    "names-200k": partial(vocabulary, "names", 200_000),
    "features-200k": partial(vocabulary, "features", 200_000),
    "names-1m": partial(vocabulary, "names", 1_000_000),
    "features-1m": partial(vocabulary, "features", 1_000_000),
    "line-2000": partial(line, 2000),
    "line-8712": partial(line, 8712),
    "tiny": tiny,
    "goals": goals,
}
