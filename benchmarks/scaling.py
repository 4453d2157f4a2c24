"""The rows of `benchmarks.release` that run on two one-thread workers, from Parquet to a saved model."""

import multiprocessing
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import swiftdask as sd
from benchmarks.machines import Meter, loopback_client
from benchmarks.synthetic import RANK, write_claims, write_planted

CLAIMS = {"modes": ["patient", "diagnosis", "drug"]}
PLANTED = {"modes": ["sample", "item", "context"], "value": "count"}
WORKER_MEMORY = "4GB"


@contextmanager
def cluster_with(write):
    """Yield a client, and a folder that `write` has filled."""
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder = Path(name).resolve()
        # Another process makes the data, so that they do not count as the driver's memory.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write, [folder])
        with loopback_client(2, WORKER_MEMORY) as client:
            yield client, folder


def whole_run(write, reading, settings, _):
    """Ingest, fit, report and, if the samples have no cost, transform."""
    with cluster_with(write) as (client, folder):
        meter, clocks, output = Meter(client), [], folder / "model.zarr"
        tensor = sd.ingest(folder / "part-*.parquet", folder / "tensor.zarr", client=client, **reading)
        yield "ingest, s", meter.lap()
        model = sd.SWIFT(RANK, **settings)
        plan = model.plan(tensor, client=client, output=output)
        meter.lap()
        began = meter.clocks()[0]
        model.fit(tensor, client=client, output=output, observers=[lambda _: clocks.append(meter.clocks())])
        yield "fit, s", meter.lap()
        yield "of which before the first iteration, s", clocks[0][0] - began
        yield "iterations", model.n_iter_
        wall, driver = np.diff(clocks[1:], axis=0).T  # The first iteration also descends the Poisson loss.
        yield "a later iteration, s", wall.mean()
        yield "the same as planned, s", plan.seconds
        yield "the driver's share of it, %", 100 * driver.sum() / wall.sum()
        sd.report(sd.load_model(output), folder / "report.html")
        yield "report, s", meter.lap()
        if model.costs_[0] is None:
            model.transform(tensor, client=client, output=folder / "rows.parquet")
            yield "transform, s", meter.lap()
        yield from zip(["the driver's peak, GB", "a worker's peak, GB"], meter.peaks / 1e9, strict=True)
        yield "match with the planted factors", match_score(model, dict(np.load(folder / "truth.npz")))


def driver_peak(_):
    """Fit two million samples of five nonzeros, whose factor alone takes 0.5 GB."""
    with cluster_with(partial(write_claims, patients=2_000_000, codes=(1, 5))) as (client, folder):
        tensor = sd.ingest(folder / "part-*.parquet", folder / "tensor.zarr", client=client, **CLAIMS)
        meter = Meter(client)
        # The peak is reached before the first iteration or in saving, and iterations would take minutes.
        sd.SWIFT(32, max_iter=0).fit(tensor, client=client, output=folder / "model.zarr")
        yield "start and saving, s", meter.lap()
        yield "the driver's peak, GB", meter.peaks[0] / 1e9


def match_score(model, truth):
    """Score the modes whose factors are known. A label is its row in the true factor."""
    found = [model.factor(mode).reindex(range(len(truth[mode])), fill_value=0).to_numpy() for mode in truth]
    return sd.factor_match_score(found, list(truth.values()))


ROWS = {
    "driver-peak": driver_peak,
    "claims-500k": partial(whole_run, partial(write_claims, patients=500_000), CLAIMS, {}),
    "claims-5m": partial(whole_run, partial(write_claims, patients=5_000_000), CLAIMS, {}),
    "planted": partial(
        whole_run,
        partial(write_planted, size=200_000),
        PLANTED,
        {"costs": {"sample": "neighbours", "item": "neighbours"}},
    ),
}
