"""How often `select` recovers a planted rank, and how well `anomaly_scores` finds planted anomalies."""

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import swiftdask as sd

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


if __name__ == "__main__":
    rank_recovery()
    anomaly_detection()
