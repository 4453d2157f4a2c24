"""Costs on long modes, on one thread.

    python -m benchmarks.neighbours [searches] [fits]

`searches` gives the time and the recall of the neighbour searches, beside a comparison of every pair. `fits`
times a default fit in which one sample holds every label, and fits with full costs on long modes.
"""

import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse

import swiftdask as sd
from swiftdask.costs.resolve import resolve_costs
from swiftdask.runners.threads import ThreadRunner

SIZES = (20_000, 200_000)
EVENTS_AN_INDEX = 50
GROUPS = 16
QUERIES = 200


def zipf_tensor(size, rng):
    """Draw events from groups that each follow a Zipf law over their own order of every mode."""
    shape, draws = (size, size, 100), EVENTS_AN_INDEX * size // GROUPS
    coords = np.empty((GROUPS, draws, 3), dtype=np.int32)
    for mode, length in enumerate(shape):
        law = np.arange(5.0, length + 5) ** -1.3
        for group in coords:
            group[:, mode] = rng.permutation(length)[rng.choice(length, draws, p=law / law.sum())]
    return sd.SparseTensor(coords.reshape(-1, 3), np.ones(GROUPS * draws), shape)


def presence_vectors(tensor, mode):
    def held(other):
        cells = (tensor.coords[:, 0], tensor.coords[:, other])
        return scipy.sparse.csr_array((tensor.values, cells), (len(tensor), tensor.shape[other])).sign()

    return (held(mode).T if mode else scipy.sparse.hstack([held(1), held(2)])).tocsr()


def measure(tensor, mode, recipe, vectors, rng):
    """Time the search, and check it on a sample of indices, from which the time for every pair is scaled."""
    with ThreadRunner(1) as runner:
        start = time.perf_counter()
        graph = resolve_costs({0: None, 1: None, 2: None} | {mode: recipe}, tensor, runner, shaped=False)[
            mode
        ].graph
        seconds = time.perf_counter() - start

        lengths = np.sqrt((vectors * vectors).sum(axis=1))
        units = scipy.sparse.diags_array(1 / np.maximum(lengths, 1e-300)) @ vectors
        columns = units.T.tocsr() if scipy.sparse.issparse(units) else units.T
        queries = rng.choice(np.flatnonzero(lengths), QUERIES, replace=False)
        start = time.perf_counter()
        cosines = units[queries] @ columns
        cosines = cosines.toarray() if scipy.sparse.issparse(cosines) else cosines
        cosines[np.arange(QUERIES), queries] = 0
        best = np.partition(cosines, -15, axis=1)[:, -15:]
        exact_seconds = (time.perf_counter() - start) * np.count_nonzero(lengths) / QUERIES

    found = np.take_along_axis(cosines, graph.neighbours[queries, 1:], axis=1)
    hits = (found > 0) & (found >= best.min(axis=1, keepdims=True) - 1e-6)
    return {
        "seconds": seconds,
        "speed-up": exact_seconds / seconds,
        "recall": hits.sum() / np.count_nonzero(best),
        "similarity": found.sum() / best.sum(),
    }


def searches():
    rng, results = np.random.default_rng(0), {}
    measure(small := zipf_tensor(1000, rng), 1, "neighbours", presence_vectors(small, 1), rng)  # Compiles.
    for size in SIZES:
        tensor = zipf_tensor(size, rng)
        tensor.blocks(1), tensor.blocks(2)  # A fit cuts these anyway.
        for name, mode in (("indices", 1), ("samples", 0)):
            results[name, size] = measure(tensor, mode, "neighbours", presence_vectors(tensor, mode), rng)
        points = rng.normal(size=(500, 32))[rng.integers(500, size=size)] + rng.normal(size=(size, 32)) / 2
        results["features", size] = measure(
            tensor, 1, sd.costs.Neighbours(sd.costs.Features(points)), points, rng
        )
    print(pd.DataFrame(results).T.round(2))


def fit_seconds(labels, samples, cost):
    """Time a fit of three iterations to samples of ten labels, and one more sample that holds them all."""
    size, rng = len(labels), np.random.default_rng(0)
    rows = np.append(np.repeat(np.arange(samples), 10), np.full(size, samples))
    coords = np.column_stack([rows, np.append(rng.integers(size, size=10 * samples), np.arange(size))])
    if cost != "auto":  # One fibre of every label would cost the square of the length.
        coords[10 * samples :, 0] = rng.integers(samples, size=size)
    tensor = sd.SparseTensor(coords, np.ones(len(coords)), (samples + 1, size), labels={"mode1": labels})
    start = time.process_time()
    sd.SWIFT(10, costs={1: cost}, max_iter=3, tol=0, n_jobs=1).fit(tensor)
    return time.process_time() - start


def fits():
    rng = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bcdfglmnprstvz" for vowel in "aeiou"]
    names = [f"{''.join(word)} {n} mg tablet" for n, word in enumerate(rng.choice(syllables, (20_000, 4)))]
    cases = {
        "One sample holds 20,000 labels": (range(20_000), "auto"),
        "One sample holds 200,000 labels": (range(200_000), "auto"),
        "A hierarchy of 70,000 codes": (
            [f"{code:06}" for code in rng.permutation(10**6)[:70_000]],
            "hierarchy",
        ),
        "20,000 names": (names, "names"),
        "20,000 vectors": (range(20_000), sd.costs.Features(rng.normal(size=(20_000, 384)))),
    }
    for labels, cost in [(range(5000), "auto"), (range(600), "hierarchy"), (names[:600], "names")]:
        fit_seconds(pd.Index(labels), 100, cost)  # Compiles.
    for title, (labels, cost) in cases.items():
        print(f"{title}: {fit_seconds(pd.Index(labels), 2000, cost):.1f} s", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["searches", "fits"]:
        {"searches": searches, "fits": fits}[name]()
