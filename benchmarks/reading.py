"""How long `read` and `ingest` take on one file, and on the same rows in many small ones.

python -m benchmarks.reading [--files 2000] [--rows 1000000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import swiftdask as sd

OPTIONS = {"modes": ["patient", "code", "day:month"], "value": "quantity"}


def claims(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "patient": np.char.add("p", np.sort(rng.integers(rows // 20, size=rows)).astype(str)),
            "code": np.char.add("c", rng.zipf(1.3, rows).clip(max=5000).astype(str)),
            "day": np.datetime64("2023-01-01") + rng.integers(730, size=rows),
            "quantity": rng.integers(1, 9, rows),
        }
    )


def save(table: pd.DataFrame, folder: Path, suffix: str, files: int) -> str:
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(table)), files)):
        write = pd.DataFrame.to_csv if suffix == "csv" else pd.DataFrame.to_parquet
        write(table.iloc[rows], folder / f"{number:05}.{suffix}", index=False)
    return f"{folder}/*.{suffix}"


def seconds(function, *arguments, **options) -> float:
    """Return the least processor time of three calls."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    given = parser.parse_args()
    table = claims(given.rows)
    print(f"| {given.rows:,} rows | One file | {given.files:,} files | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "parquet"):
            sources = [save(table, Path(folder, f"{suffix}{n}"), suffix, n) for n in (1, given.files)]
            calls = {
                "read": lambda source: sd.read(source, **OPTIONS),
                "ingest": lambda source: sd.ingest(source, f"{folder}/x.zarr", overwrite=True, **OPTIONS),
            }
            for name, call in calls.items():
                one, many = (seconds(call, source) for source in sources)
                print(f"| `{name}`, {suffix} | {one:.2f} s | {many:.2f} s | {many / one:.1f} |")


if __name__ == "__main__":
    main()
