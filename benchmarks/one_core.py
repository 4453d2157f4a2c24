"""The rows of `benchmarks.release` that run in one process. Fits use one core.

Each takes the data folder, and yields what it measured and the figure. A row also runs on other releases, so
it keeps to the interface that they share.
"""

import resource
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import swiftdask as sd
from benchmarks.goals import GOALS, fit_to_goal, paper_setting
from benchmarks.longitudinal import panel
from benchmarks.synthetic import RANK, embeddings, product_names, purchases, uniform_tensor, write_claims
from benchmarks.timing import best_time, fit_time, iteration_time
from benchmarks.workloads import load


def whole_fit(tensor, rank):
    """Time a default fit and `transform`, and Poisson CP's fit beside them."""
    # This compiles the kernels. A slice might get another cost, and so need other kernels.
    for estimator in (sd.CPAPR, sd.SWIFT):
        _, warmed = fit_time(estimator(rank, max_iter=2, n_jobs=1), tensor)
        warmed.transform(tensor[:2])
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


def stacked(_):
    """Time an iteration on two tables, each with its own kind of cost, alone and stacked."""
    parts = {"product": purchases(22_000, 5_600), "service": purchases(600, 5_600)}
    costs = {"product": sd.costs.Hierarchy(separator="|"), "service": sd.costs.Features(embeddings(600))}

    def seconds(tensor, costs):
        return iteration_time(sd.SWIFT(10, costs={2: None} | costs, n_jobs=1), tensor, 8)

    yield "the sum of the parts' iterations, s", sum(seconds(parts[name], {1: costs[name]}) for name in parts)
    yield "iteration, s", seconds(sd.stack(parts), costs)


def spans(_):
    tensor, _ = panel(20_000)
    for name, each in {"with spans": tensor, "without": tensor.with_exposure(None)}.items():
        yield f"iteration {name}, s", iteration_time(sd.SWIFT(10, n_jobs=1), each, 8)


def unseen_names(_):
    """Time the `transform` of one sample whose twenty names are all new, and later ones like it."""
    names = product_names(5_400)
    model = sd.SWIFT(10, costs={1: "names"}, max_iter=2, n_jobs=1).fit(purchases(5_000, 1_000, names[:5_000]))
    times = []
    for new in np.reshape(names[5_000:], (-1, 20)):
        tensor = sd.read(pd.DataFrame({"mode0": 0, "mode1": new, "mode2": 0}), modes=model.modes_)
        began = time.perf_counter()
        model.transform(tensor)
        times.append(time.perf_counter() - began)
    yield "the first transform, s", times[0]
    yield "a later one, s", np.median(times[1:])


def reading(_, patients=50_000, files=1_000):
    """Time `read` and `ingest` on a million rows in one file, and in many."""
    write_claims(Path(), patients)
    table, modes = pd.read_parquet("part-000.parquet"), ["patient", "diagnosis", "drug"]
    for count in 1, files:
        for number, rows in enumerate(np.array_split(table.index, count)):
            table.loc[rows].to_csv(f"{count}-{number}.csv", index=False)
            table.loc[rows].to_parquet(f"{count}-{number}.parquet", index=False)
        for suffix in "csv", "parquet":
            source, what = f"{count}-*.{suffix}", f"{count:,} x {suffix}, s"
            yield f"read {what}", best_time(partial(sd.read, source, modes=modes))[0]
            ingest = partial(sd.ingest, source, "tensor.zarr", modes=modes, overwrite=True)
            yield f"ingest {what}", best_time(ingest)[0]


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
    "stacked": stacked,
    "spans": spans,
    "unseen-names": unseen_names,
    "reading": reading,
    "tiny": tiny,
    "goals": goals,
}
