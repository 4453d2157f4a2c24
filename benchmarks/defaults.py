"""Accuracy without a cost from outside: planted components, stacked tables, and the paper's experiments."""

import itertools
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import FunctionTransformer

import swiftdask as sd
from benchmarks import published, workloads
from benchmarks.outside import classifier, split_rows
from benchmarks.planted import LAWS, planted

ESTIMATORS = {"SWIFT": sd.SWIFT, "Poisson CP": sd.CPAPR}
RANKS = [5, 40]
# Shape and events, by the events for each cell.
PLANTED = {
    "10⁻²": ((100, 100, 100), 10_000),
    "10⁻³": ((500, 200, 100), 10_000),
    "10⁻⁴": ((2000, 300, 200), 12_000),
    "10⁻⁵": ((5000, 5000, 400), 100_000),
}
MODELS = {
    "SWIFT": "swift",
    "SWIFT, cosine costs": sd.SWIFT(costs={1: "cosine", 2: "cosine"}, lam=(1, 10)),
    "SWIFT, cap and smoothing": sd.SWIFT(cap=1, smoothing=200),
    "Poisson CP, cap and smoothing": sd.CPAPR(cap=1, smoothing=200),
    "Poisson CP": "cp-apr",
    "GCP, Bernoulli": "gcp-bernoulli",
    "GCP, gamma": "gcp-gamma",
    "CP-ALS": "cp-als",
    "CP-NMU": "cp-nmu",
    "Supervised CP": "supervised-cp",
    "Similarity-based CP": "similarity-cp",
    "Lasso": "lasso",
    "Random forest": "forest",
    "Perceptron": "perceptron",
    "Nearest neighbours": "neighbours",
    "Lasso on the marginals": "marginals",
}
UNDER_NOISE = ["SWIFT", "Poisson CP", "SWIFT, cap and smoothing", "Poisson CP, cap and smoothing"]


def recovery(_):
    for law, (density, (shape, events)) in itertools.product(LAWS, PLANTED.items()):
        cases = [planted(shape, events, 8, seed=seed, law=law) for seed in range(3)]
        for name, kind in ESTIMATORS.items():
            matches = [sd.factor_match_score(kind(8, n_jobs=1).fit(X).factors_, truth) for X, truth in cases]
            yield f"{law.title()}, {name}", density, np.mean(matches)


def stacked(events):
    tables = {name: events[["patient", name]].drop_duplicates() for name in ("diagnosis", "medication")}
    return sd.stack({name: sd.read(table, modes=list(table)) for name, table in tables.items()})


def joined(events):
    return sd.read(events, modes=list(events))


def plain_counts(training):
    """Stand in for a model whose components are the training tensor's labels."""

    def counts(tensor):
        table = pd.DataFrame(tensor.to_dense(), columns=tensor.labels["feature"])
        return table.reindex(columns=training.labels["feature"], fill_value=0)

    return FunctionTransformer(counts)


def heart_failure(folder):
    events = pd.read_csv(folder / "eicu/events.csv.gz")
    outcomes = pd.read_csv(folder / "eicu/labels.csv", index_col="patient")["heart_failure"]

    def score(fit, read):
        areas = []
        for fold in StratifiedKFold(5, shuffle=True, random_state=0).split(outcomes, outcomes):
            train, test = (outcomes.iloc[positions] for positions in fold)
            old, new = split_rows(fit, events, train.index, test.index, read)
            areas.append(
                average_precision_score(test, classifier(0.03).fit(old, train).decision_function(new))
            )
        return np.mean(areas)

    for read, (name, kind), rank in itertools.product([stacked, joined], ESTIMATORS.items(), RANKS):
        scores = [score(kind(rank, random_state=seed, n_jobs=1).fit, read) for seed in range(4)]
        yield f"{name}, {read.__name__}", f"Rank {rank}", np.mean(scores)
    yield "The stacked counts, with no factorization", f"Rank {RANKS[-1]}", score(plain_counts, stacked)


def bbc(folder):
    articles = workloads.bbc_articles(folder)
    return partial(sd.compare, sd.from_documents(articles["text"]), articles["category"], n_jobs=1)


def eicu(folder):
    outcomes = pd.read_csv(folder / "eicu/labels.csv", index_col="patient")["heart_failure"]
    people = pd.read_csv(folder / "eicu/stays.csv", index_col="patient")["person"]
    tensor = workloads.load("eicu", folder)
    return partial(sd.compare, tensor, outcomes[tensor.labels["patient"]], groups=people, n_jobs=1)


def paper(folder):
    """Give each score with the published one in brackets, and star those that differ from SWIFT's."""
    for data, compare, papers in ("BBC", bbc, published.BBC), ("eICU", eicu, published.SUTTER):
        for row in compare(folder)(models=MODELS, ranks=RANKS).table.itertuples():
            rank = RANKS[-1] if pd.isna(row.rank) else row.rank
            star = "\\*" * bool(abs(row.difference) > row.difference_margin)
            theirs = papers.get(row.model, {}).get(rank)
            text = f"{row.score:.3f}{star}" + (f" ({theirs:.3f})" if theirs else "")
            yield row.model, f"{data}, rank {rank}", text.replace("0.", ".")


def noise(folder):
    models = {name: MODELS[name] for name in UNDER_NOISE}
    for row in bbc(folder)(models=models, ranks=[5], noise=list(published.NOISE)).table.itertuples():
        yield row.model, f"p = {row.noise}", row.score
    for chance, score in published.NOISE.items():
        yield "SWIFT, published", f"p = {chance}", f"{score:.2f}".removeprefix("0")


SECTIONS = {"recovery": recovery, "heart-failure": heart_failure, "paper": paper, "noise": noise}
