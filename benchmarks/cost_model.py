"""The cost model against real fits and real rounds, and what it says of 1,000 cores.

python -m benchmarks.cost_model fits [KIND ...]
python -m benchmarks.cost_model rounds [--workers 2 8 32]
"""

import argparse
import multiprocessing
import os
import resource
import time
import warnings

import numpy as np
import pandas as pd
import psutil

import swiftdask as sd
from benchmarks.machines import loopback_client
from benchmarks.synthetic import embeddings, product_names, purchases
from benchmarks.timing import markdown_lines
from swiftdask.cluster.cost_model import CostModel, Machines, ModeWork, core_slowness
from swiftdask.cluster.runner import DaskRunner
from swiftdask.costs.structure import Form
from swiftdask.runners.base import Contribution
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.choice import estimate_demand

RANK = 16
ROUNDS = 20
BASKETS = 5000


def on_products(products, cost, names=None, **options):
    return purchases(products, BASKETS, names), {"costs": {1: cost}, **options}


def tags(products, distinct):
    rng = np.random.default_rng(0)
    sets = np.array(["|".join(map(str, drawn)) for drawn in rng.integers(200, size=(distinct, 3))])
    names = [f"product {number}" for number in range(products)]
    return sd.costs.Sets(pd.Series(sets[np.arange(products) % distinct], names)), names


def spectra(points):
    """Return 40 mixtures of three sets of peaks, each shifted a little."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0, points, (1, 3, points // 100, 1)) + rng.normal(0, 4, (40, 3, 1, 1))
    peaks = np.exp(-(((np.arange(points) - centres) / 5) ** 2) / 2).sum(axis=2)
    return np.einsum("sc,scp->sp", rng.random((40, 3)), peaks) + 0.02 * rng.random((40, points))


def stacked():
    parts = {"product": purchases(4000, BASKETS), "service": purchases(600, BASKETS, seed=1)}
    return sd.stack(parts), {"costs": {"product": TREE, "service": "auto"}, "resolution": None}


TREE = sd.costs.Hierarchy(separator="|")
KINDS = {
    "automatic": lambda: on_products(1000, "auto"),
    "automatic, long": lambda: on_products(50_000, "auto"),
    "neighbours": lambda: on_products(10_000, sd.costs.Neighbours(sd.costs.Features(embeddings(10_000)))),
    "matrix": lambda: on_products(2000, "cosine"),
    "uniform": lambda: on_products(10_000, "uniform"),
    "hierarchy": lambda: on_products(20_000, TREE, resolution=None),
    "few sets": lambda: on_products(6000, *tags(6000, 500), resolution=None),
    "many sets": lambda: on_products(6000, *tags(6000, 6000), resolution=None),
    "features": lambda: on_products(6000, sd.costs.Features(embeddings(6000)), resolution=None),
    "names": lambda: on_products(6000, "names", product_names(6000), resolution=None),
    "pooled hierarchy": lambda: on_products(50_000, TREE),
    "pooled sets": lambda: on_products(20_000, *tags(20_000, 20_000)),
    "pooled features": lambda: on_products(20_000, sd.costs.Features(embeddings(20_000))),
    "pooled names": lambda: on_products(20_000, "names", product_names(20_000)),
    "short line": lambda: (purchases(1000, BASKETS), {"costs": {2: "line"}}),
    "long line": lambda: (spectra(4000), {"costs": {1: "line"}}),
    "parts": stacked,
}


def compare_fit(kind):
    """Return the planned and measured seconds of an iteration on one thread, and gigabytes at the peak."""
    warnings.simplefilter("ignore")
    (tensor, options), marks = KINDS[kind](), []
    model = sd.SWIFT(RANK, max_iter=10, tol=0, n_jobs=1, **options)
    plan = model.plan(tensor)
    model.fit(tensor, observers=[lambda _: marks.append(time.process_time())])
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = (
        plan.seconds,
        np.mean(np.diff(marks[-5:])),
    )  # The first iterations also descend the Poisson loss.
    return (
        kind,
        *(f"{time:.3f}" for time in seconds),
        *(f"{size / 1e9:.2f}" for size in (sum(plan.driver_bytes.values()), peak)),
    )


def fits(kinds):
    """Yield a table of fits, each in a new process. Compiling takes memory, so a first run reads high."""
    yield "cost", "planned s", "measured s", "planned GB", "measured GB"
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        yield from pool.imap(compare_fit, kinds)


class Echo:
    """Work that takes no time, and returns as many rows as it is sent."""

    def rows(self, block):
        return block.rows

    def __call__(self, block, rows, factors, settings, state):
        return Contribution({1: factors[1]}, np.zeros(1))


def time_rounds(client, labels):
    """Return the wall time of a round, and the CPU time of the driver, scheduler and workers in it."""
    scheduler = psutil.Process(client.run_on_scheduler(os.getpid))
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
    blocks = [
        sd.SparseTensor(
            np.c_[np.full(labels, n), np.arange(labels)], np.ones(labels), (len(workers), labels)
        ).blocks(1)[0]
        for n in range(len(workers))
    ]

    def clocks():
        others = [sum(process.cpu_times()[:2]) for process in (scheduler, *workers)]
        return np.array([time.perf_counter(), time.process_time(), others[0], sum(others[1:])])

    factors = [np.ones((len(workers), RANK)), np.ones((labels, RANK))]
    with DaskRunner(client) as runner:
        sweep = runner.sweep(Echo(), blocks)
        sweep(factors, None)
        before = clocks()
        for _ in range(ROUNDS):
            sweep(factors, None)
        return (clocks() - before) / ROUNDS


def planned_round(workers, labels):
    modes = {1: ModeWork(Demand(0, labels), blocks=workers, fibres=0, nnz=0)}
    seconds = CostModel(
        (workers, labels), RANK, modes, Machines(workers, workers, 10**12, slowness=core_slowness())
    ).seconds()
    return seconds["scheduling"] + seconds["the network"]


def print_large_fit():
    """Print the plan for patients who each have every pair of 10 diagnoses and 10 drugs."""
    patients, shape = 10**8, (10**8, 1000, 500)
    nnz = 100 * patients
    modes = {}
    for mode in 1, 2:
        demand = estimate_demand(
            Form("matrix", shape[mode]),
            Workload(shape[mode], shape[mode], nnz // 2**19, nnz // 10, nnz, RANK),
        )
        modes[mode] = ModeWork(demand, nnz // 2**19, nnz // 10, nnz)
    machines = Machines(threads=1000, workers=125, memory_limit=16 * 10**9, bandwidth=1.25e9)
    for is_partitioned in (True, False):
        fit = CostModel(shape, RANK, modes, machines, is_partitioned, returns_samples=False)
        print(f"\n100 million patients, with their rows on the {'workers' if is_partitioned else 'driver'}:")
        for purpose, seconds in {**fit.seconds(), "an iteration": sum(fit.seconds().values())}.items():
            print(f"{seconds:8.2f} s  {purpose}")
        for process, needs in {"the driver": fit.driver_bytes(), "each worker": fit.worker_bytes()}.items():
            print(f"{sum(needs.values()) / 1e9:8.1f} GB {process}")


def print_rounds(counts):
    print("Milliseconds a round, and the CPU time in it")
    print("workers  MB each way  planned     wall   driver  scheduler  all workers")
    rounds, serial = [], []
    for workers in counts:
        with loopback_client(workers, "1GB") as client:
            for labels in (100, 1500, 15_000):
                times = 1000 * np.array([planned_round(workers, labels), *time_rounds(client, labels)])
                sent = 8 * RANK * labels * workers / 1e6
                print("{:7} {:12.1f} {:8.0f} {:8.0f} {:8.1f} {:10.1f} {:12.1f}".format(workers, sent, *times))
                rounds.append([1, workers, 2 * sent])
                serial.append(times[2] + times[3])
    if rounds:
        terms = np.linalg.lstsq(rounds, serial)[0]
        print("Driver and scheduler: {:.1f} ms a round, {:.1f} ms a worker, {:.1f} ns a byte".format(*terms))
    print_large_fit()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("fits").add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    commands.add_parser("rounds").add_argument("--workers", type=int, nargs="*", default=[2, 8, 32])
    arguments = parser.parse_args()
    if arguments.command == "rounds":
        print_rounds(arguments.workers)
    else:
        for line in markdown_lines(fits(arguments.kinds)):
            print(line, flush=True)


if __name__ == "__main__":
    main()
