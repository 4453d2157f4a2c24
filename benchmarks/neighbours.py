"""The time and the recall of the neighbour searches, beside a comparison of every pair, on one thread."""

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
        graph = resolve_costs({0: None, 1: None, 2: None} | {mode: recipe}, tensor, runner, rho=None)[mode]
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


def main():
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


if __name__ == "__main__":
    main()
