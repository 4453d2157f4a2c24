"""Tasks on which a cost from outside the data can help. Each is given a method of `controls`."""

import math
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import swiftdask as sd
from benchmarks.controls import METHODS
from benchmarks.planted import planted
from swiftdask.analysis.classifiers import root_shares

# Groups of hospitals that spell alike, held out together.
HELD_OUT_SYSTEMS = ([0, 1, 6], [2, 5], [3, 7], [4])
# Each acid's name among the wines' reference values, and the window in ppm that holds its peaks.
ACIDS = {
    "Lactic": ("lacticAcid", 1.28, 1.45),
    "Volatile": ("VolatileAcid", 1.92, 2.15),
    "Malic": ("malicAcid", 2.58, 2.98),
}


def split_rows(fit, events, train, test, read=lambda table: sd.read(table, modes=list(table))):
    """Fit on the events of the `train` samples, and return the roots of the shares of those and of `test`."""
    tensors = [read(events[events.iloc[:, 0].isin(samples)]) for samples in (train, test)]
    transform = fit(tensors[0]).transform
    rows = [pd.DataFrame(np.asarray(transform(each)), each.labels[each.modes[0]]) for each in tensors]
    return [
        root_shares(found.reindex(samples, fill_value=0))
        for found, samples in zip(rows, (train, test), strict=True)
    ]


def classifier(strength):
    return make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=2000))


def bits_gained(fit, tensor, counts):
    """Return the bits an event that a fit gains over independent modes, on `counts` by the cells' labels."""
    cells = [tensor.labels[mode].get_indexer(counts.index.get_level_values(mode)) for mode in tensor.modes]
    is_known = np.min(cells, axis=0) >= 0
    ratios = math.prod(
        (factor / (np.bincount(own, tensor.values) / tensor.sum())[:, None])[rows[is_known]]
        for factor, own, rows in zip(fit.calibrated.factors, tensor.coords.T, cells, strict=True)
    ) @ (fit.calibrated.weights / tensor.sum())
    # A share of the independent model keeps one impossible event from deciding the score.
    return max(
        np.average(np.log2(1 + trust * (ratios - 1)), weights=counts[is_known])
        for trust in np.linspace(0.1, 0.99, 10)
    )


def films(folder, method):
    ratings = pd.read_csv(folder / "movielens/ratings.csv.gz")[["user", "movie"]]
    genres = pd.read_csv(folder / "movielens/movies.csv", index_col="movie")["genres"]
    tree = sd.costs.Hierarchy(pd.DataFrame({"first": genres.str.partition("|")[0], "all": genres}))
    is_shown = np.random.default_rng(0).random(len(ratings)) >= 0.25
    tensor = sd.read(ratings[is_shown], modes=list(ratings))
    fit = method(tensor, {"movie": tree}, 10)
    yield "Films, bits", bits_gained(fit, tensor, ratings[~is_shown].value_counts())


def hospitals(folder, method):
    orders = pd.read_csv(folder / "eicu_sites/orders.csv.gz")[["stay", "drug"]]
    diagnoses = pd.read_csv(folder / "eicu_sites/stays.csv", index_col="stay")
    systems, areas, leaks = diagnoses.pop("system"), [], []
    for held_out in HELD_OUT_SYSTEMS:
        train, test = systems.index[~systems.isin(held_out)], systems.index[systems.isin(held_out)]
        old, new = split_rows(partial(method, costs={"drug": "names"}, rank=30), orders, train, test)
        leaks.append(normalized_mutual_info_score(systems[train], old.argmax(axis=1)))
        for _, outcome in diagnoses.loc[:, diagnoses.loc[test].any()].items():
            scores = classifier(0.03).fit(old, outcome[train]).decision_function(new)
            areas.append(roc_auc_score(outcome[test], scores))
    yield "Hospitals, AUC", np.mean(areas)
    yield "Hospitals, leak", np.mean(leaks)


def headlines(folder, method):
    articles = pd.read_json(folder / "bbc/articles.jsonl.gz", lines=True)
    sections = articles.groupby(articles["text"].str.partition("\n")[0], sort=False)["category"].first()
    counter = CountVectorizer(stop_words="english", token_pattern="[a-z]{3,}")
    texts, words, _ = scipy.sparse.find(counter.fit_transform(sections.index))
    events = pd.DataFrame({"text": texts, "word": counter.get_feature_names_out()[words]})
    stored, truth = np.load(folder / "bbc/headline_vectors.npz"), sections.to_numpy(str)
    cost, hits = sd.costs.Features(pd.DataFrame(stored["vectors"].astype(float), stored["words"])), []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(truth, truth):
        old, new = split_rows(partial(method, costs={"word": cost}, rank=20), events, train, test)
        hits.append(classifier(0.1).fit(old, truth[train]).score(new, truth[test]))
    yield "Headlines, accuracy", np.mean(hits)


def idle_tree(_, method):
    """Recover planted components under a tree that was drawn without regard to them."""

    def matches(shape, seed):
        tensor, truth = planted(shape, 600_000, 8, seed=seed, law="dirichlet")
        leaves = np.random.default_rng(seed).integers(200, size=shape[1])
        fit = method(tensor, {1: sd.costs.Hierarchy(pd.DataFrame({"top": leaves // 10, "leaf": leaves}))}, 8)
        return [sd.factor_match_score(factors, truth) for factors in (fit.factors, fit.calibrated.factors)]

    for name, shape in {"Matrix": (2000, 4000), "Three modes": (2000, 4000, 20)}.items():
        raw, read = np.mean([matches(shape, seed) for seed in range(4)], axis=0)
        yield f"{name}, raw", raw
        yield f"{name}, as read", read


def thin_flights(folder, method):
    modes = ["origin", "destination", "hour"]
    flights = pd.read_parquet(folder / "flights_us/flights.parquet")
    every = flights.groupby(modes, observed=True)["count"].sum()
    places = sd.costs.Haversine(pd.read_csv(folder / "flights_us/airports.csv", index_col="iata"))

    def gain(count, seed):
        drawn = np.random.default_rng(seed).multinomial(count, every / every.sum())
        tensor = sd.read(every.reset_index().assign(count=drawn)[drawn > 0], modes=modes, value="count")
        return bits_gained(method(tensor, [places, places, sd.costs.Cycle(period=24)], 8), tensor, every)

    for count in 2_000, 20_000:
        yield f"From {count:,} flights", np.mean([gain(count, seed) for seed in range(5)])


def shifted_peaks(_, method):
    def bumps(centres):
        heights = 1e-12 + np.exp(-(((np.arange(48) - centres[..., None]) / 1.5) ** 2) / 2)
        return heights / heights.sum(axis=-1, keepdims=True)

    def match(shift, events, seed):
        rng = np.random.default_rng(seed)
        moving, fixed = rng.permuted([np.linspace(8, 40, 4)] * 2, axis=1)
        shares = rng.dirichlet([0.4] * 4, 200)
        shifted = bumps(rng.normal(moving, shift, (200, 4)))
        counts = rng.poisson(np.einsum("nr,nri,rj->nij", events * shares, shifted, bumps(fixed)))
        fit = method(sparse(counts), {1: "line"}, 4)
        return sd.factor_match_score(fit.factors, [shares, bumps(moving).T, bumps(fixed).T])

    draws = list(enumerate([20, 20, 300, 300]))
    for shift in 0, 3, 5:
        yield f"Shifted by {shift}", np.mean([match(shift, events, seed) for seed, events in draws])


def wines(folder, method):
    stored, fits = np.load(folder / "spectra/wine_nmr.npz"), {}
    references = pd.DataFrame(stored["Y"], columns=stored["names"])
    for acid, (name, low, high) in ACIDS.items():
        window = sparse(stored["X"][:, pd.Series(stored["ppm"]).between(low, high, "neither")].astype(float))
        rows = pd.DataFrame(method(window, {1: "line"}, 2).factors[0])
        fits[acid] = rows.corrwith(references[name]).max() ** 2
    yield from (fits | {"Mean": np.mean(list(fits.values()))}).items()


def sparse(array):
    """Return the positive part of an array."""
    return sd.SparseTensor(np.argwhere(array > 0), array[array > 0], array.shape)


def scores(tasks, methods, folder):
    for task in tasks:
        for name in methods:
            for column, score in task(folder, METHODS[name]):
                yield name, column, score


POOLING = [name for name in METHODS if name != "SWIFT, shuffled cost"]
MOVING = ["SWIFT", "Poisson CP", "Poisson CP, blurred data", "SWIFT, shuffled cost"]
SECTIONS = {
    "vocabularies": partial(scores, [films, hospitals, headlines], POOLING),
    "idle-tree": partial(scores, [idle_tree], ["SWIFT", "SWIFT, `resolution=None`", "Poisson CP"]),
    "flights": partial(scores, [thin_flights], MOVING),
    "peaks": partial(scores, [shifted_peaks], MOVING),
    "wines": partial(scores, [wines], MOVING[:3]),
}
