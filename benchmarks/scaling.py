"""Ingest, fit and transform on two one-thread workers of 2 GB, with each step's time and peak memory.

python -m benchmarks.scaling claims FOLDER [--parts 10]    FOLDER is from benchmarks.synthetic
python -m benchmarks.scaling planted FOLDER
python -m benchmarks.scaling movielens DATA_FOLDER
"""

import argparse
import contextlib
import logging
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, LocalCluster

import swiftdask as sd
from swiftdask.analysis.scores import factor_match_score

WORKLOADS = {
    "claims": ("part-*.parquet", {"modes": ["patient", "diagnosis", "drug"]}, {"rank": 16}),
    "planted": (
        "part-*.parquet",
        {"modes": ["sample", "item", "context"], "value": "count"},
        {"rank": 16, "costs": {"sample": "neighbours", "item": "neighbours"}},
    ),
    "movielens": ("movielens/ratings.csv.gz", {"modes": ["user", "movie", "year"], "value": "rating"}, {}),
}
SAMPLING_SECONDS = 0.02


class Meter(logging.Handler):
    """Prints each step's seconds, and the most resident memory that the driver or any one worker had in it.

    The driver's process also holds the scheduler. A fit's steps end at its own log messages.
    """

    def __init__(self, client):
        super().__init__()
        self.workers = [psutil.Process(worker.pid) for worker in client.cluster.workers.values()]
        self.began, self.peaks = time.perf_counter(), np.zeros(2)
        self.driver_seconds = []
        threading.Thread(target=self.keep_sampling, daemon=True).start()
        print(f"{'seconds':>8} {'driver MB':>10} {'worker MB':>10}")

    def keep_sampling(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            while True:
                self.sample()
                time.sleep(SAMPLING_SECONDS)

    def sample(self):
        driver, *workers = (process.memory_info().rss for process in (psutil.Process(), *self.workers))
        np.maximum(self.peaks, (driver, max(workers)), out=self.peaks)

    def lap(self, step):
        if not all(worker.is_running() for worker in self.workers):
            raise RuntimeError("A worker was restarted, as Dask does to one that passes its memory limit.")
        self.sample()
        seconds, (driver, worker) = time.perf_counter() - self.began, self.peaks / 1e6
        print(f"{seconds:8.1f} {driver:10.0f} {worker:10.0f}  {step}", flush=True)
        self.began, self.peaks = time.perf_counter(), np.zeros(2)

    def emit(self, record):
        if record.name.startswith(("swiftdask.costs.resolve", "swiftdask.estimators.plan")):
            self.lap(record.getMessage())

    def observe(self, progress):
        self.driver_seconds.append(time.thread_time())
        if progress.iteration == 0:
            self.lap("Start, and its evaluation")


def match_score(model, truth):
    """Score the modes whose factors are known. A label is its row in the true factor."""
    found = [model.factor(mode).reindex(range(len(truth[mode])), fill_value=0).to_numpy() for mode in truth]
    return factor_match_score(found, list(truth.values()))


def run(given, client, store):
    pattern, reading, settings = WORKLOADS[given.workload]
    files = sorted(given.folder.glob(pattern))[: given.parts]
    meter, logger = Meter(client), logging.getLogger("swiftdask")
    logger.addHandler(meter)
    logger.setLevel(logging.INFO)

    tensor = sd.ingest(files, store, client=client, **reading)
    stored = sum(file.stat().st_size for file in Path(store).rglob("*") if file.is_file())
    meter.lap(f"Ingest: {tensor}, {stored / 1e6:,.0f} MB stored")
    model = sd.SWIFT(**settings, max_iter=given.max_iter).fit(
        tensor, client=client, observers=[meter.observe]
    )
    steps = np.diff(model.history_["seconds"])
    meter.lap(f"{model.n_iter_} iterations, of {steps.mean():.2f} s on average, and the final objective")
    print("Seconds of each:", *steps.round(1))
    print(f"Of which the driver computed for {np.diff(meter.driver_seconds).mean():.2f} s on average")
    if (given.folder / "truth.npz").exists():
        print(f"Factor match score: {match_score(model, dict(np.load(given.folder / 'truth.npz'))):.4f}")
    if given.transform:
        model.transform(tensor, client=client)
        meter.lap("Transform of the whole store")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", type=int, help="use only the first files")
    parser.add_argument("--max-iter", type=int, default=sd.SWIFT().max_iter)
    parser.add_argument("--transform", action="store_true", help="also transform the fitted store")
    given = parser.parse_args()
    logging.getLogger("distributed.shuffle").setLevel(logging.ERROR)
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        tempfile.TemporaryDirectory() as store,
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **loopback) as cluster,
        Client(cluster) as client,
    ):
        run(given, client, store)


if __name__ == "__main__":
    main()
