"""Times beside the published algorithm and other libraries, each measured in the same run.

python -m benchmarks.speed DATA_FOLDER [--only headline poisson cores cliffs growth waits]
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import swiftdask as sd
from benchmarks.dense_swift import ITERATIONS, published_iteration
from benchmarks.goals import GOALS, fit_to_goal, paper_setting
from benchmarks.machines import loopback_client
from benchmarks.synthetic import uniform_tensor
from benchmarks.timing import best_time, iteration_time, markdown_lines
from benchmarks.waits import waits
from benchmarks.workloads import load, random_start
from swiftdask.transport import dense

RANKS = {"bbc": 40, "eicu": 20, "flights": 20}


def published_time(tensor, estimator, **options):
    run = partial(published_iteration, tensor.to_dense(), estimator.init, estimator.costs, estimator.rho, 1)
    return best_time(partial(run, **options))[0]


def products_time(tensor, rank):
    """Return the seconds of a pass's three float32 products alone, on tiles that stay in cache."""
    seconds, tile, repeats = 0, 32, 200
    for mode, size in enumerate(tensor.shape):
        shapes = (tile, rank), (size, rank), (rank, size), (tile, size)
        weights, factor, transposed, model = (np.ones(shape, np.float32) for shape in shapes)
        fibres = sum(block.n_fibres for block in tensor.blocks(mode))
        for left, right in (weights, transposed), (model, factor), (weights.T, model):
            many = np.broadcast_to(left, (repeats, *left.shape))
            out = np.lib.stride_tricks.as_strided(
                one := left @ right, (repeats, *one.shape), (0, *one.strides)
            )
            seconds += best_time(partial(np.matmul, many, right, out=out))[0] * fibres / (tile * repeats)
    return seconds


def headline(folder):
    yield "workload", "rank", "ρ", "published, s", "swiftdask, s", "iterations", "faster"
    for name, rank, rho, goal in GOALS:
        tensor = load(name, folder)
        ours, estimator = fit_to_goal(tensor, rank, rho, goal)
        theirs = ITERATIONS * published_time(tensor, estimator)
        yield name, rank, rho, f"{theirs:.0f}", f"{ours:.3f}", estimator.n_iter_, f"{theirs / ours:.0f}x"


def poisson(folder):
    from benchmarks.peers import pyttb_run

    yield "workload", "rank", "pyttb cp_apr, ms", "swiftdask, ms", "cheaper"
    for name, rank in RANKS.items():
        tensor = load(name, folder)
        theirs = best_time(pyttb_run("poisson", tensor, random_start(tensor, rank), iterations=2))[0] / 2
        ours = iteration_time(sd.SWIFT(rank, n_jobs=1), tensor)
        yield name, rank, f"{1e3 * theirs:.0f}", f"{1e3 * ours:.1f}", f"{theirs / ours:.0f}x"


def cores(folder):
    yield "flights4, rank 20", "iteration, ms", "speed-up", "outside the compiled pass"
    tensor = load("flights4", folder)
    estimator = paper_setting(tensor, 20)
    timed = partial(iteration_time, estimator, tensor, iterations=12)
    compiled_pass, calls, marks = dense.dense_pass, [], []

    def timed_pass(*arguments):
        began = time.perf_counter()
        compiled_pass(*arguments)
        calls.append(time.perf_counter() - began)

    with mock.patch.object(dense, "dense_pass", timed_pass):
        one = timed(observers=[lambda _: marks.append(sum(calls))])
    yield "one thread", f"{1e3 * one:.0f}", "", f"{1 - np.diff(marks[-13:]).mean() / one:.1%}"
    estimator.set_params(n_jobs=2)
    two = timed()
    yield "two threads", f"{1e3 * two:.0f}", f"{one / two:.2f}x", ""
    with loopback_client(2, "4GB") as client:
        two = timed(client=client)
    yield "two Dask workers", f"{1e3 * two:.0f}", f"{one / two:.2f}x", ""


def cliffs(folder):
    yield "tensor", "rank", "iteration, ms", "iteration / GEMMs", "ρ = 1000 against ρ = 10"
    cases = [(name, load(name, folder), rank) for name, rank in RANKS.items()]
    cases += [("bbc", cases[0][1], 2), ("bbc", cases[0][1], 200)]
    for shape, events in [
        ((20, 15, 10), 300),
        ((2000, 1000), 40_000),
        ((300, 200, 100), 10_000),
        ((300, 200, 100), 100_000),
        ((80, 70, 60), 1_000_000),
        ((60, 50, 40, 30), 50_000),
        ((30, 25, 20, 15, 10), 50_000),
    ]:
        tensor = uniform_tensor(shape, events)
        cases.append((f"{' x '.join(map(str, shape))}, {tensor.nnz:,} nonzeros", tensor, 20))
    for name, tensor, rank in cases:
        usual, sharp = (iteration_time(paper_setting(tensor, rank, rho=rho), tensor) for rho in (10, 1000))
        floor = usual / products_time(tensor, rank)
        yield name, rank, f"{1e3 * usual:.1f}", f"{floor:.1f}", f"{sharp / usual:.1f}x"


def growth(_):
    """Repeat the paper's scalability experiment. Each figure is the milliseconds of an iteration."""
    from benchmarks.peers import genten_run, pyttb_run

    yield (
        "samples",
        "published, all columns",
        "published",
        "swiftdask",
        "default costs",
        "pyttb APR",
        "GenTen GCP",
    )
    for samples in (100, 400, 1600, 6400):
        tensor = uniform_tensor((samples, 60, 60), 2 * samples)
        estimator = paper_setting(tensor, 20) if samples <= 1600 else None
        times = [None] * 3
        if estimator is not None:
            times = [published_time(tensor, estimator, drop_empty_columns=drop) for drop in (False, True)]
            times.append(iteration_time(estimator, tensor))
        start = random_start(tensor, 20)
        times.append(iteration_time(sd.SWIFT(20, n_jobs=1), tensor))
        times.append(best_time(pyttb_run("poisson", tensor, start, iterations=2))[0] / 2)
        times.append(best_time(genten_run("poisson", tensor, start, iterations=1))[0])
        yield samples, *("" if seconds is None else f"{1e3 * seconds:,.1f}" for seconds in times)


SECTIONS = {each.__name__: each for each in (headline, poisson, cores, cliffs, growth, waits)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sd.costs.CostWarning)
    threadpool_limits(1)
    tables = [
        "\n".join([name, "", *markdown_lines(SECTIONS[name](arguments.data_folder))])
        for name in arguments.only
    ]
    print("", *tables, sep="\n\n")  # At the end, as GenTen cannot be kept from printing.


if __name__ == "__main__":
    main()
