"""Large tables with planted components, written as Parquet files beside their true factors.

python -m benchmarks.synthetic claims FOLDER --parts 100
python -m benchmarks.synthetic planted FOLDER --events 10000000
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

RANK = 16
PATIENTS_A_PART = 10_000
CODES_A_PATIENT = 10


def zipf_factor(size, rng):
    """Return columns that each follow a Zipf law over their own order of the indices."""
    law = np.arange(5.0, size + 5) ** -1.3
    return rng.permuted(np.tile(law / law.sum(), (RANK, 1)), axis=1).T


def write_claims(folder, parts, seed=0):
    """Write a million rows a part. A patient draws ten diagnoses and ten drugs from one of the profiles."""
    rng = np.random.default_rng(seed)
    profiles = {"diagnosis": zipf_factor(1000, rng), "drug": zipf_factor(500, rng)}
    np.savez(folder / "truth.npz", **profiles)
    for part in range(parts):
        kinds = rng.integers(RANK, size=PATIENTS_A_PART)
        # The largest of Gumbel-perturbed logarithms are a draw without replacement.
        scores = [np.log(p.T)[kinds] + rng.gumbel(size=(len(kinds), len(p))) for p in profiles.values()]
        diagnoses, drugs = (np.argsort(-score)[:, :CODES_A_PATIENT] for score in scores)
        patients = part * PATIENTS_A_PART + np.arange(PATIENTS_A_PART)
        cells = np.broadcast_arrays(patients[:, None, None], diagnoses[:, :, None], drugs[:, None, :])
        table = pd.DataFrame(np.reshape(cells, (3, -1)).T, columns=["patient", *profiles])
        table.to_parquet(folder / f"part-{part:03}.parquet", index=False)


def write_planted(folder, events, seed=0):
    """Write events that are drawn from a CP model with equal weights and two long modes."""
    rng, size = np.random.default_rng(seed), events // 50
    factors = {
        "sample": zipf_factor(size, rng),
        "item": zipf_factor(size, rng),
        "context": zipf_factor(100, rng),
    }
    np.savez(folder / "truth.npz", **factors)
    columns = {
        mode: np.concatenate([rng.choice(len(law), events // RANK, p=law) for law in factor.T])
        for mode, factor in factors.items()
    }
    cells = pd.DataFrame(columns).value_counts(sort=False).reset_index()
    cells.to_parquet(folder / "part-000.parquet", index=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=["claims", "planted"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", type=int, default=100)
    parser.add_argument("--events", type=int, default=10_000_000)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.workload == "claims":
        write_claims(given.folder, given.parts)
    else:
        write_planted(given.folder, given.events)


if __name__ == "__main__":
    main()
