"""Time an iteration on one thread, on one Dask worker process and on two.

Run it as ``python -m benchmarks.workers DATA_FOLDER``.
"""

import argparse

import numpy as np
from distributed import Client, LocalCluster

import swiftdask as sd
from benchmarks import workloads


def seconds_an_iteration(model: sd.SWIFT, tensor: sd.SparseTensor, client: Client | None) -> float:
    return float(np.median(np.diff(model.fit(tensor, client=client).history_["seconds"])))


def on_workers(count: int, model: sd.SWIFT, tensor: sd.SparseTensor) -> float:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        return seconds_an_iteration(model, tensor, client)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_folder")
    parser.add_argument("--workload", default="flights4")
    parser.add_argument("--iterations", type=int, default=12)
    arguments = parser.parse_args()

    tensor = workloads.load(arguments.workload, arguments.data_folder)
    costs, start = workloads.cosine_costs(tensor), workloads.random_start(tensor, 20)
    model = sd.SWIFT(20, lam=1.0, costs=costs, init=start, max_iter=arguments.iterations, tol=0, n_jobs=1)
    thread = seconds_an_iteration(model, tensor, None)
    one, two = (on_workers(count, model, tensor) for count in (1, 2))
    print(f"one thread   {thread:.3f} s an iteration")
    print(f"one worker   {one:.3f} s")
    print(f"two workers  {two:.3f} s: {one / two:.2f} times one worker, {thread / two:.2f} times one thread")


if __name__ == "__main__":
    main()
