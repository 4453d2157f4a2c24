"""Ingest, fit, report and transform on two one-thread workers, with each step's time and peak memory.

python -m benchmarks.scaling claims --samples 5000000
python -m benchmarks.scaling planted --samples 200000
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.dataset

import swiftdask as sd
from benchmarks.machines import Meter, loopback_client
from benchmarks.synthetic import RANK, write_claims, write_planted
from swiftdask.analysis.scores import factor_match_score

WORKLOADS = {
    "claims": (write_claims, {"modes": ["patient", "diagnosis", "drug"]}, {}),
    "planted": (
        write_planted,
        {"modes": ["sample", "item", "context"], "value": "count"},
        {"costs": {"sample": "neighbours", "item": "neighbours"}},
    ),
}


def match_score(model, truth):
    """Score the modes whose factors are known. A label is its row in the true factor."""
    found = [model.factor(mode).reindex(range(len(truth[mode])), fill_value=0).to_numpy() for mode in truth]
    return factor_match_score(found, list(truth.values()))


def run(given, client, folder):
    _, reading, settings = WORKLOADS[given.workload]
    meter, clocks = Meter(client), []

    def observe(progress):
        clocks.append(meter.clocks())
        if progress.iteration == 0:
            meter.lap("The costs, the start and its evaluation")

    tensor = sd.ingest(folder / "part-*.parquet", folder / "tensor.zarr", client=client, **reading)
    meter.lap(f"Ingest: {tensor}")
    model, output = sd.SWIFT(RANK, max_iter=given.max_iter, **settings), folder / "model.zarr"
    plan = model.plan(tensor, client=client, output=output)
    model.fit(tensor, client=client, output=output, observers=[observe])
    meter.lap(f"{model.n_iter_} iterations, the final objective, calibration, and writing the model")
    sd.report(sd.load_model(output), folder / "report.html")
    meter.lap("Report")
    if given.transform:
        model.transform(tensor, client=client, output=folder / "rows.parquet")
        meter.lap(f"Transform: {pyarrow.dataset.dataset(folder / 'rows.parquet').count_rows():,} rows")

    print("Seconds of each iteration:", *np.diff(clocks, axis=0)[:, 0].round(1))
    wall, driver, worker = np.diff(clocks[1:], axis=0).T  # The first also descends the Poisson loss.
    print(f"A later iteration: {wall.mean():.2f} s, and {plan.seconds:.2f} s planned")
    print(f"CPU time in it: {worker.mean():.2f} s on a worker, and {driver.mean():.3f} s on the driver")
    print(f"The driver's share: {driver.sum() / wall.sum():.2%}")
    print(f"Factor match score: {match_score(model, dict(np.load(folder / 'truth.npz'))):.4f}")
    print(plan, {purpose: round(seconds, 2) for purpose, seconds in plan.seconds_by_purpose.items()})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--samples", type=int, default=500_000)
    parser.add_argument("--max-iter", type=int, default=sd.SWIFT().max_iter)
    parser.add_argument("--memory-limit", default="4GB", help="for each worker")
    parser.add_argument("--transform", action=argparse.BooleanOptionalAction, default=True)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # Another process makes the data, so that they do not count as the driver's memory.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(WORKLOADS[given.workload][0], [Path(folder), given.samples])
        with loopback_client(2, given.memory_limit) as client:
            run(given, client, Path(folder))


if __name__ == "__main__":
    main()
