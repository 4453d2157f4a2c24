"""Everything but the iterations that a user waits for, on flights4 and on all cores."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import swiftdask as sd
from benchmarks.timing import best_time

MODES = ["origin", "destination", "date", "hour"]


def command(*words, **environment):
    # The peers are held to one core through OMP_NUM_THREADS, which Arrow would obey too.
    settings = os.environ | {"OMP_NUM_THREADS": str(os.cpu_count())} | environment
    return partial(
        subprocess.run,
        [sys.executable, "-m", "swiftdask", *map(str, words)],
        check=True,
        capture_output=True,
        env=settings,
    )


def before_first_iteration(path):
    """Return the seconds that a fit takes to reach its first iteration, from a file that it has not read."""

    def stop(progress):
        raise StopIteration(time.perf_counter() - progress.seconds[0])

    began = time.perf_counter()
    try:
        sd.SWIFT(20).fit(sd.read(path, modes=MODES, value="count"), observers=[stop])
    except StopIteration as reached:
        return reached.value - began
    raise RuntimeError("The fit reported no progress.")


def waits(folder):
    yield "what", "seconds"
    path = Path(folder, "flights_us/flights.parquet")
    table = [path, "--modes", ",".join(MODES), "--value", "count"]
    tensor = sd.read(path, modes=MODES, value="count")
    model = sd.SWIFT(20).fit(tensor)
    others = tensor.with_values(tensor.values[::-1])

    def blocks():
        copy = tensor.with_values(tensor.values)
        return [copy.blocks(mode) for mode in range(copy.ndim)]

    yield "read, blocks, costs and start together", f"{before_first_iteration(path):.2f}"
    with tempfile.TemporaryDirectory() as scratch:
        saved, store, fitted = (Path(scratch, name) for name in ("model.zarr", "store.zarr", "fit.zarr"))
        small = Path(scratch, "small.csv")
        small.write_text("a,b,c\n" + "".join(f"{n % 7},{n % 5},{n % 3}\n" for n in range(60)))
        fit_small = ["fit", small, "--modes", "a,b,c", "--rank", 2, "-o", fitted, "--force"]
        for what, run in {
            "`read`": partial(sd.read, path, modes=MODES, value="count"),
            "blocks of every mode": blocks,
            "`transform`": partial(model.transform, tensor),
            "`wasserstein_distance`, relaxed": partial(
                sd.wasserstein_distance, others, tensor, model.costs_, lam=1
            ),
            "`anomalies`, by date": partial(sd.anomalies, model, tensor, mode="date"),
            "`report`": partial(sd.report, model),
            "`save`": partial(model.save, saved, overwrite=True),
            "`load_model`": partial(sd.load_model, saved),
            "`swiftdask --help`": command("--help"),
            "`swiftdask info`": command("info", *table),
            "`swiftdask ingest`": command("ingest", *table, "-o", store, "--force"),
            "`swiftdask fit --max-iter 0`: set-up, two sweeps and saving": command(
                "fit", *table, "--rank", 20, "--max-iter", 0, "-o", fitted, "--force"
            ),
            "`swiftdask fit` of 60 rows": command(*fit_small),
            "the same on first use, compiling": command(
                *fit_small, NUMBA_CACHE_DIR=str(Path(scratch, "cache"))
            ),
        }.items():
            yield what, f"{best_time(run)[0]:.2f}"
