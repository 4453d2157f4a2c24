"""The cost model's terms for scheduling and the network against real rounds, and what it says of 1,000 cores.

python -m benchmarks.cost_model [--workers 2 8 32]
"""

import argparse
import os
import time

import numpy as np
import psutil

import swiftdask as sd
from benchmarks.machines import loopback_client
from swiftdask.cluster.cost_model import CostModel, Machines, ModeWork, core_slowness
from swiftdask.cluster.runner import DaskRunner
from swiftdask.costs.structure import Form
from swiftdask.runners.base import Contribution
from swiftdask.runners.demand import Demand, Workload
from swiftdask.transport.choice import estimate_demand

RANK = 16
ROUNDS = 20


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


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="*", default=[2, 8, 32])
    print("Milliseconds a round, and the CPU time in it")
    print("workers  MB each way  planned     wall   driver  scheduler  all workers")
    rounds, serial = [], []
    for workers in parser.parse_args().workers:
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


if __name__ == "__main__":
    main()
