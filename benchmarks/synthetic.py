"""Large tables with planted components, written as Parquet files beside their true factors."""

import numpy as np
import pandas as pd

RANK = 16
ROWS_A_FILE = 1_000_000


def zipf_factor(size, rng):
    """Return columns that each follow a Zipf law over their own order of the indices."""
    law = np.arange(5.0, size + 5) ** -1.3
    return rng.permuted(np.tile(law / law.sum(), (RANK, 1)), axis=1).T


def distinct_draws(profiles, kinds, count, rng):
    """Return `count` different labels for each patient, from the profile of that patient's kind."""
    ends = np.cumsum(profiles.T)  # Each profile sums to one, so that of kind k runs from k to k + 1.
    labels = np.zeros((len(kinds), count), np.int64)
    for column in range(count):
        repeated = np.arange(len(kinds))
        while len(repeated):
            drawn = np.searchsorted(ends, kinds[repeated] + rng.random(len(repeated))) % len(profiles)
            labels[repeated, column] = drawn
            repeated = repeated[(labels[repeated, :column] == drawn[:, None]).any(axis=1)]
    return labels


def write_claims(folder, patients, codes=(4, 5), seed=0):
    """Write a row for each pair of a patient's diagnoses and drugs, which come from one of the profiles."""
    rng = np.random.default_rng(seed)
    profiles = {"diagnosis": zipf_factor(1000, rng), "drug": zipf_factor(500, rng)}
    np.savez(folder / "truth.npz", **profiles)
    step = ROWS_A_FILE // (codes[0] * codes[1])
    for first in range(0, patients, step):
        numbers = np.arange(first, min(first + step, patients))
        kinds = rng.integers(RANK, size=len(numbers))
        laws = zip(profiles.values(), codes, strict=True)
        diagnoses, drugs = (distinct_draws(law, kinds, count, rng) for law, count in laws)
        cells = np.broadcast_arrays(numbers[:, None, None], diagnoses[:, :, None], drugs[:, None, :])
        table = pd.DataFrame(np.reshape(cells, (3, -1)).T, columns=["patient", *profiles])
        table.to_parquet(folder / f"part-{first // step:03}.parquet", index=False)


def write_planted(folder, size, seed=0):
    """Write 50 events a sample, drawn from a CP model with equal weights and two modes of this size."""
    rng, events = np.random.default_rng(seed), 50 * size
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
