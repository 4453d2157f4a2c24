"""How well, and how fast, the analyses do what docs/analysis.md says."""

import argparse
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

import swiftdask as sd
from swiftdask.analysis.scores import paired

SEEDS = range(8)
ANOMALIES = ["shuffled", "piled", "blended"]


def profiles(size, rank, rng):
    return rng.dirichlet(np.full(size, 0.3), rank).T


def planted(kind, rank, rng):
    shape, events = ((40, 20, 15), 500_000) if kind.startswith("dense") else ((150, 30, 20), 2000 * rank)
    means = np.einsum("ir,jr,kr->ijk", *(profiles(size, rank, rng) for size in shape)) * events / rank
    counts = rng.poisson(means)
    if kind == "binary":
        return counts > 0
    return counts * rng.lognormal(0, 0.7, shape) if kind.endswith("real") else counts


def rank_recovery():
    for kind in ["sparse counts", "binary", "sparse real", "dense counts", "dense real"]:
        misses = []
        for seed in SEEDS:
            rank = 3 + seed % 4
            found = sd.select(planted(kind, rank, np.random.default_rng(seed)), range(rank - 1, rank + 3))
            misses.append(found.best_params["rank"] - rank)
        print(f"{kind:<14} right in {misses.count(0)} of {len(misses)}; errors {misses}", flush=True)


def with_anomalies(rng):
    """Return 600 samples of 10 to 5,000 events, and each one's kind of anomaly, or -1."""
    rows, columns = profiles(40, 4, rng), profiles(30, 4, rng)
    chances = np.einsum("ir,jr,kr->ijk", rng.dirichlet(np.full(4, 0.3), 600), rows, columns).reshape(600, -1)
    kinds = np.repeat([0, 1, 2, -1], [10, 10, 10, 570])
    chances[kinds == 0] = rng.permuted(chances[kinds == 0], axis=1)
    chances[kinds == 1] = [0.3 * row + 0.7 * rng.multinomial(1, row) for row in chances[kinds == 1]]
    chances[kinds == 2] = 0.6 * chances[kinds == 2] + 0.4 * np.outer(rows[:, 0], columns[:, 1]).ravel()
    sizes = np.exp(rng.uniform(np.log(10), np.log(5000), 600)).astype(int)
    return rng.multinomial(sizes, chances).reshape(600, 40, 30), kinds


def anomaly_detection():
    results = {"anomaly_scores": [], "squared error": []}
    for seed in SEEDS:
        counts, kinds = with_anomalies(np.random.default_rng(seed))
        model = sd.SWIFT(4).fit(counts)
        expected = model.reconstruct(np.argwhere(np.ones(counts.shape))).reshape(counts.shape)
        both = sd.anomaly_scores(model, counts).to_numpy(), ((counts - expected) ** 2).sum(axis=(1, 2))
        for name, scores in zip(results, both, strict=True):
            groups = [np.isin(kinds, [kind, -1]) for kind in range(len(ANOMALIES))]
            areas = [roc_auc_score(kinds[group] >= 0, scores[group]) for group in groups]
            results[name].append([*areas, spearmanr(scores, counts.sum(axis=(1, 2))).statistic])
    print("AUC for", ", ".join(ANOMALIES), "and the rank correlation with size:")
    for name, rows in results.items():
        print(f"{name:<14}", np.mean(rows, axis=0).round(2))


def resampling():
    """Bootstrap four planted components at the right rank, and with two to spare."""
    for events in 15, 150:
        covered, right, spare = [], [], []
        for seed in SEEDS[:5]:
            rng = np.random.default_rng(seed)
            truth = [profiles(40, 4, rng), profiles(30, 4, rng)]
            counts = rng.poisson(
                events * np.einsum("ir,jr,kr->ijk", rng.dirichlet(np.full(4, 0.4), 300), *truth)
            )
            model = sd.SWIFT(4).fit(counts)
            found = sd.bootstrap(model, counts)
            true = np.vstack(truth)[:, paired(model.calibrated().factors[1:], truth)[1]].T.ravel()
            is_inside = (found.intervals["low"] <= true) & (true <= found.intervals["high"])
            covered.append([is_inside.mean(), is_inside[true > 0.02].mean()])
            right.append(found.stability.min())
            spare.append(np.sort(sd.bootstrap(sd.SWIFT(6).fit(counts), counts, 5).stability)[:2])
        every, large = np.mean(covered, axis=0)
        print(
            f"{events} events a sample: 95% intervals cover {every:.1%} of the loadings, and {large:.1%} of "
            f"those over 2%. Stability is at least {min(right):.2f}; that of the two weakest of six is "
            f"{np.min(spare):.2f} to {np.max(spare):.2f}.",
            flush=True,
        )


def storms(data):
    """Score the days of flights, of which one ordinary day has lost its flights from 10:00 on."""
    flights = pd.read_parquet(data / "flights_us/flights.parquet")
    cut = flights[(flights["date"].astype(str) != "2001-05-16") | (flights["hour"] < 10)]
    for modes, table in (["origin", "destination", "date"], flights), (["date", "origin", "hour"], cut):
        model = sd.SWIFT(10).fit(sd.read(flights, modes, value="count"))
        found = sd.anomalies(model, sd.read(table, modes, value="count"), mode="date").query("score > 4")
        print(f"{' x '.join(modes)}: {len(found)} of 182 days score over 4")
        print(found.sort_values("score", ascending=False).round(1).to_string(), flush=True)


def waits(data):
    """Time each analysis on eICU, and measure the memory of transfers."""

    def timed(name, function, *args, **options):
        start = time.perf_counter()
        result = function(*args, **options)
        print(f"{name:<32} {time.perf_counter() - start:6.2f} s", flush=True)
        return result

    X = sd.read(data / "eicu/events.csv.gz", ["patient", "diagnosis", "medication"])
    sd.SWIFT(2, max_iter=2).fit(X).transform(X)
    model = timed("fit at rank 10", sd.SWIFT(10).fit, X)
    timed("select, ranks 5 and 10", sd.select, X, [5, 10])
    found = timed("bootstrap, 20 refits", sd.bootstrap, model, X)
    timed("anomalies", sd.anomalies, model, X)
    timed("report", sd.report, model, bootstrap=found)
    for nonzeros in 10_000, 100_000:
        shape = nonzeros // 20, 2000
        X = sd.SparseTensor(
            np.random.default_rng(0).integers(shape, size=(nonzeros, 2)), np.ones(nonzeros), shape
        )
        model = sd.SWIFT(5, costs={1: "cosine"}, max_iter=2).fit(X)
        tracemalloc.start()
        moves = timed(f"transfers, {nonzeros:,} nonzeros", sd.transfers, model, X, 1)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"    {len(moves):,} moves in {moves.memory_usage().sum() / 1e6:.0f} MB; peak {peak / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    planted_parts = {"select": rank_recovery, "anomalies": anomaly_detection, "bootstrap": resampling}
    real_parts = {"storms": storms, "waits": waits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", choices=[*planted_parts, *real_parts], help="by default, all that can run"
    )
    parser.add_argument("--data", type=Path, help="the folder of eicu/ and flights_us/, for storms and waits")
    options = parser.parse_args()
    if options.part in real_parts and options.data is None:
        parser.error(f"{options.part} needs --data")
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name, part in planted_parts.items():
        if options.part in (None, name):
            part()
    for name, part in real_parts.items():
        if options.data and options.part in (None, name):
            part(options.data)
