"""A cluster of one-thread workers on loopback, and a meter of its memory."""

import contextlib
import logging
import os
import threading
import time

import numpy as np
import psutil
from distributed import Client, SubprocessCluster

SAMPLING_SECONDS = 0.05


@contextlib.contextmanager
def loopback_client(workers, memory_limit):
    """Yield a client whose scheduler and workers are other processes, so that this one is just the driver."""
    cluster = SubprocessCluster(
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        n_workers=workers,
        threads_per_worker=1,
        worker_kwargs={"memory_limit": memory_limit, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )
    with cluster, Client(cluster) as client:
        client.wait_for_workers(workers)
        yield client


class Meter:
    """Times steps, and keeps in `peaks` the most resident bytes of the driver and of any worker."""

    def __init__(self, client):
        self.workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        self.began, self.peaks = time.perf_counter(), np.zeros(2)
        self.own_seconds = 0.0
        threading.Thread(target=self.keep_sampling, daemon=True).start()

    def keep_sampling(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            while True:
                driver, *workers = (each.memory_info().rss for each in (psutil.Process(), *self.workers))
                np.maximum(self.peaks, (driver, max(workers)), out=self.peaks)
                self.own_seconds = time.thread_time()
                time.sleep(SAMPLING_SECONDS)

    def clocks(self):
        """Return the wall time, and the CPU time of all the driver's threads but the meter's."""
        return time.perf_counter(), time.process_time() - self.own_seconds

    def lap(self):
        """Return the seconds since the last lap."""
        began, self.began = self.began, time.perf_counter()
        return self.began - began
