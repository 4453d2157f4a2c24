"""The figures of docs/performance.md, with every peer measured in the same run.

python -m benchmarks.speed DATA_FOLDER [--only headline poisson cores cliffs long_modes growth waits]
python -m benchmarks.speed DATA_FOLDER --release CHECKOUT [--only sets fit-flights ...]

The second form compares with a checkout of release 0.2.0, row by row.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import swiftdask as sd
from benchmarks import release
from benchmarks.dense_swift import ITERATIONS, published_iteration
from benchmarks.release import GOALS, fit_to_goal, paper_setting, purchases
from benchmarks.timing import best_time, iteration_time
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
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        two = timed(client=client)
    yield "two Dask workers", f"{1e3 * two:.0f}", f"{one / two:.2f}x", ""


def uniform_tensor(shape, events):
    coords = np.random.default_rng(0).integers(0, shape, (events, len(shape)))
    return sd.SparseTensor(coords, np.ones(events), shape)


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


def long_modes(_):
    yield "cost, at rank 10", "labels", "nonzeros", "before the first iteration, s", "iteration, s"
    rng, marks = np.random.default_rng(0), []
    vectors = rng.normal(size=(20_000, 8)) @ rng.normal(size=(8, 300))
    for name, labels, cost in [
        ("hierarchy", 70_000, sd.costs.Hierarchy(separator="|")),
        ("vectors", 20_000, sd.costs.Features(vectors)),
    ]:
        tensor = purchases(labels, 5_600)
        settings = {"costs": [None, cost, None], "init": random_start(tensor, 10), "n_jobs": 1}
        marks[:] = [time.perf_counter()]
        estimator = sd.SWIFT(10, max_iter=4, tol=0, **settings)
        estimator.fit(tensor, observers=[lambda _: marks.append(time.perf_counter())])
        before, _, *iterations = np.diff(marks)
        yield name, f"{labels:,}", f"{tensor.nnz:,}", f"{before:.1f}", f"{np.mean(iterations):.2f}"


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


SECTIONS = {each.__name__: each for each in (headline, poisson, cores, cliffs, long_modes, growth, waits)}


def against_release(folder, checkout, cases):
    yield "case", "0.2.0, s", "now, s", "faster", "0.2.0", "now"
    with tempfile.TemporaryDirectory() as shared:
        for case in cases:
            results = []
            for root in (checkout.resolve(), Path(release.__file__).parents[1]):
                words = [sys.executable, "-P", release.__file__, case, folder.resolve()]
                environment = os.environ | {"PYTHONPATH": str(root)}
                results.append(json.loads(subprocess.check_output(words, cwd=shared, env=environment)))
            (old, old_note), (new, new_note) = results
            yield case, f"{old:.3g}", f"{new:.3g}", f"{old / new:.1f}x", old_note, new_note


def lines_of(table):
    for number, row in enumerate(table):
        yield f"| {' | '.join(map(str, row))} |"
        if number == 0:
            yield "|---" * len(row) + "|"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("--release", type=Path, help="a checkout of release 0.2.0 to compare with")
    parser.add_argument("--only", nargs="+", choices=[*SECTIONS, *release.CASES])
    arguments = parser.parse_args()
    known = release.CASES if arguments.release else SECTIONS
    chosen = arguments.only or list(known)
    if not set(chosen) <= set(known):
        parser.error(f"In this form, --only takes {', '.join(known)}.")
    if arguments.release:
        for line in lines_of(against_release(arguments.data_folder, arguments.release, chosen)):
            print(line, flush=True)
        return
    warnings.simplefilter("ignore", sd.costs.CostWarning)
    threadpool_limits(1)
    tables = ["\n".join([name, "", *lines_of(SECTIONS[name](arguments.data_folder))]) for name in chosen]
    print("", *tables, sep="\n\n")  # At the end, as GenTen cannot be kept from printing.


if __name__ == "__main__":
    main()
