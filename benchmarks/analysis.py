"""How well `select`, `bootstrap` and `anomalies` find what was planted, or is known."""

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import swiftdask as sd
from swiftdask.analysis.scores import paired

SEEDS = range(8)
ANOMALIES = ["Cells shuffled", "70% piled on one cell", "40% from two crossed components"]


def profiles(size, rank, rng):
    return rng.dirichlet(np.full(size, 0.3), rank).T


def planted(kind, rank, rng):
    shape, events = ((40, 20, 15), 500_000) if kind.startswith("dense") else ((150, 30, 20), 2000 * rank)
    means = np.einsum("ir,jr,kr->ijk", *(profiles(size, rank, rng) for size in shape)) * events / rank
    counts = rng.poisson(means)
    if kind == "binary":
        return counts > 0
    return counts * rng.lognormal(0, 0.7, shape) if kind.endswith("real") else counts


def rank_recovery(_):
    """Plant ranks 3 to 6, and try the rank below each and the two above."""
    for kind in ["sparse counts", "binary", "sparse real", "dense counts", "dense real"]:
        hits = 0
        for seed in SEEDS:
            rank = 3 + seed % 4
            found = sd.select(planted(kind, rank, np.random.default_rng(seed)), range(rank - 1, rank + 3))
            hits += found.best_params["rank"] == rank
        yield "The planted rank is recommended", kind.capitalize(), f"{hits} of {len(SEEDS)}"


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


def anomaly_detection(_):
    results = {"`anomalies`": [], "Squared error": []}
    for seed in SEEDS:
        counts, kinds = with_anomalies(np.random.default_rng(seed))
        model = sd.SWIFT(4).fit(counts)
        expected = model.reconstruct(np.argwhere(np.ones(counts.shape))).reshape(counts.shape)
        both = sd.anomaly_scores(model, counts).to_numpy(), ((counts - expected) ** 2).sum(axis=(1, 2))
        for name, scores in zip(results, both, strict=True):
            groups = [np.isin(kinds, [kind, -1]) for kind in range(len(ANOMALIES))]
            areas = [roc_auc_score(kinds[group] >= 0, scores[group]) for group in groups]
            results[name].append([*areas, spearmanr(scores, counts.sum(axis=(1, 2))).statistic])
    for name, rows in results.items():
        for column, mean in zip([*ANOMALIES, "Rank correlation with size"], np.mean(rows, 0), strict=True):
            yield name, column, mean


def resampling(_):
    """Bootstrap four planted components at the right rank, and with two to spare."""
    for events in 15, 150:
        covered, right, spare = [], [], []
        for seed in SEEDS:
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
        row, (every, large) = f"{events} events a sample", np.mean(covered, axis=0)
        yield row, "Loadings covered", f"{every:.0%}"
        yield row, "Of those over 2%", f"{large:.0%}"
        yield row, "Least stability at rank 4", min(right)
        yield row, "Greatest of the two weakest at rank 6", np.max(spare)


def storms(folder):
    """Score the days of flights, and show the label that deviates most on each of the worst."""
    tensor = sd.read(folder / "flights_us/flights.parquet", ["origin", "destination", "date"], value="count")
    found = sd.anomalies(sd.SWIFT(10).fit(tensor), tensor, mode="date").query("score > 4")
    for day, row in found.nlargest(3, "score").iterrows():
        name = str(pd.Timestamp(day).date())
        yield name, "Score", f"{row.score:.1f}"
        yield name, "Most out of line", f"{row.label} as {row['mode']}"
        yield name, "Flights", f"{row.observed:.0f}, where {row.expected:.0f} are expected"
    yield "Days that score over 4", "Score", f"{len(found)} of {tensor.shape[2]}"


SECTIONS = {
    "select": rank_recovery,
    "bootstrap": resampling,
    "anomalies": anomaly_detection,
    "storms": storms,
}
