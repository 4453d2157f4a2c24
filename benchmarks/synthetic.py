"""Generated inputs: tensors, labels, and large Parquet tables beside their true factors."""

import numpy as np
import pandas as pd

import swiftdask as sd

RANK = 16
ROWS_PER_FILE = 1_000_000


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
    step = ROWS_PER_FILE // (codes[0] * codes[1])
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


def uniform_tensor(shape, events):
    coords = np.random.default_rng(0).integers(0, shape, (events, len(shape)))
    return sd.SparseTensor(coords, np.ones(events), shape)


def purchases(products, baskets, names=None, seed=0):
    """Return households x products x weeks, 19 entries a basket. By default a label is a path in a tree."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(products // 9, size=products)
    labels = names or [f"{kind // 80}|{kind // 8}|{kind}|{product}" for product, kind in enumerate(kinds)]
    popularity = np.arange(5, products + 5) ** -1.3
    repeats = rng.choice(products, 19 * baskets - products, p=popularity / popularity.sum())
    household, week = np.divmod(np.repeat(rng.choice(2 * baskets, baskets, replace=False), 19), 53)
    coords = np.column_stack([household, rng.permutation(np.r_[:products, repeats]), week])
    return sd.SparseTensor(coords, np.ones(len(coords)), coords.max(axis=0) + 1, labels={"mode1": labels})


def product_names(count, seed=0):
    """Return distinct names that share words as a shop's do: a brand, two words and a size."""
    rng = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in "bcdfghklmnprstvz" for vowel in "aeiou"]
    words = ["".join(drawn) for drawn in rng.choice(syllables, (5000, 3))]
    popularity = 1 / np.arange(5, len(words) + 5)
    names = {}
    while len(names) < count:
        drawn = rng.choice(words, (count, 3), p=popularity / popularity.sum()).tolist()
        sizes = 50 * rng.integers(1, 21, count)
        names |= {f"{' '.join(three)} {size} g": None for three, size in zip(drawn, sizes, strict=True)}
    return list(names)[:count]


def embeddings(count, seed=0):
    """Return vectors of 300 dimensions that vary in eight."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((count, 8), np.float32) @ rng.standard_normal((8, 300), np.float32)
