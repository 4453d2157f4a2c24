"""Tasks on which a cost from outside the data can help, each with three controls. results.py runs them.

A method takes the training tensor, its costs and a rank. It returns a fitted model, and a function that gives
the rows of any tensor.
"""

from dataclasses import replace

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
from swiftdask.analysis.classifiers import root_shares
from swiftdask.costs.derived import DerivedCost
from swiftdask.costs.resolve import resolve_costs
from swiftdask.costs.structure import Whole
from swiftdask.cp.calibration import Calibration
from swiftdask.cp.marginals import label_totals
from swiftdask.runners.threads import ThreadRunner

# Groups of hospitals that spell alike, held out together.
HELD_OUT_SYSTEMS = ([0, 1, 6], [2, 5], [3, 7], [4])


class Shuffled(DerivedCost):
    """A cost in which every label has taken the place of another. It keeps its ρ."""

    def _places(self, indices):
        order = np.append(
            np.random.default_rng(0).permutation(self.size), np.arange(self.size, self.n_columns)
        )
        return order[indices].astype(np.int32)

    def columns(self, indices):
        return self.inner.columns(self._places(indices))[:, self._places(np.arange(self.size))]

    def between(self, model, data):
        return self.inner.between(self._places(model), self._places(data))

    @property
    def structure(self):
        return Whole(self.shape)


def built(costs, tensor):
    with ThreadRunner(1) as runner:
        return resolve_costs(costs, tensor, runner)


def swift(tensor, costs, rank):
    model = sd.SWIFT(rank, costs=costs, n_jobs=1).fit(tensor)
    return model, model.transform


def poisson(tensor, costs, rank):
    model = sd.CPAPR(rank, n_jobs=1).fit(tensor)
    return model, model.transform


def shuffled(tensor, costs, rank):
    return swift(tensor, [cost and Shuffled(cost, "shuffled") for cost in built(costs, tensor)], rank)


def blurred_poisson(tensor, costs, rank):
    """Spread each entry, unseen labels too, by SWIFT's kernel, and fit Poisson CP to the result."""
    costs = built(costs, tensor)

    def blurred(given):
        array, labels = given.to_dense(), dict(given.labels)
        for number, (mode, cost) in enumerate(zip(tensor.modes, costs, strict=True)):
            if cost is not None:
                columns = tensor.labels[mode].get_indexer(labels[mode])
                extended, is_priced = cost.knowledge.extended(labels[mode][columns < 0])
                columns[columns < 0] = np.where(is_priced, cost.size + np.cumsum(is_priced) - 1, -1)
                kernel = np.exp(-extended.columns(columns) / (1 + 1 / cost.proposed_rho))
                kernel *= (columns >= 0)[:, None] / kernel.sum(axis=1, keepdims=True)
                array = np.moveaxis(np.tensordot(array, kernel, (number, 0)), -1, number)
                labels[mode] = tensor.labels[mode]
        return sd.SparseTensor(
            np.argwhere(array), array[array > 0], array.shape, modes=given.modes, labels=labels
        )

    model = sd.CPAPR(rank, n_jobs=1).fit(blurred(tensor))
    # Like SWIFT's, its predictions are then calibrated to the totals of the data as they were given.
    with ThreadRunner(1) as runner:
        totals, fitted = label_totals(tensor, runner), model.fitted_
    model.fitted_ = replace(
        fitted,
        samples=replace(fitted.samples, totals=totals[0]),
        others=tuple(replace(mode, totals=own) for mode, own in zip(fitted.others, totals[1:], strict=True)),
        calibration=Calibration.of(fitted.cp, totals, None),
    )
    return model, lambda given: model.transform(blurred(given))


METHODS = {
    "SWIFT": swift,
    "Poisson CP": poisson,
    "Poisson CP, blurred data": blurred_poisson,
    "SWIFT, shuffled cost": shuffled,
}


def split_rows(method, events, cost, rank, train, test):
    """Fit on the events of the `train` samples, and return the roots of both parts' shares."""
    modes = list(events)
    parts = [sd.read(events[events[modes[0]].isin(samples)], modes=modes) for samples in (train, test)]
    rows_of = method(parts[0], {modes[1]: cost}, rank)[1]
    rows = [pd.DataFrame(np.asarray(rows_of(part)), part.labels[modes[0]]) for part in parts]
    return [
        root_shares(found.reindex(samples, fill_value=0))
        for found, samples in zip(rows, (train, test), strict=True)
    ]


def classifier(strength):
    return make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=2000))


def hospitals(folder, method):
    orders = pd.read_csv(folder / "eicu_sites/orders.csv.gz")[["stay", "drug"]]
    diagnoses = pd.read_csv(folder / "eicu_sites/stays.csv", index_col="stay")
    systems, areas, leaks = diagnoses.pop("system"), [], []
    for held_out in HELD_OUT_SYSTEMS:
        train, test = systems.index[~systems.isin(held_out)], systems.index[systems.isin(held_out)]
        old, new = split_rows(method, orders, "names", 30, train, test)
        leaks.append(normalized_mutual_info_score(systems[train], old.argmax(axis=1)))
        for _, outcome in diagnoses.loc[:, diagnoses.loc[test].any()].items():
            areas.append(
                roc_auc_score(outcome[test], classifier(0.03).fit(old, outcome[train]).decision_function(new))
            )
    return {"New hospitals: AUC": np.mean(areas), "New hospitals: site in the components": np.mean(leaks)}


def headlines(folder, method):
    articles = pd.read_json(folder / "bbc/articles.jsonl.gz", lines=True)
    sections = articles.groupby(articles["text"].str.partition("\n")[0], sort=False)["category"].first()
    counter = CountVectorizer(stop_words="english", token_pattern="[a-z]{3,}")
    texts, words, _ = scipy.sparse.find(counter.fit_transform(sections.index))
    events = pd.DataFrame({"text": texts, "word": counter.get_feature_names_out()[words]})
    stored, truth = np.load(folder / "bbc/headline_vectors.npz"), sections.to_numpy(str)
    cost, hits = sd.costs.Features(pd.DataFrame(stored["vectors"].astype(float), stored["words"])), []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(truth, truth):
        old, new = split_rows(method, events, cost, 20, train, test)
        hits.append(classifier(0.1).fit(old, truth[train]).score(new, truth[test]))
    return {"Headlines: accuracy": np.mean(hits)}


def thin_flights(folder, method):
    modes = ["origin", "destination", "hour"]
    every = (
        pd.read_parquet(folder / "flights_us/flights.parquet").groupby(modes, observed=True)["count"].sum()
    )
    places = sd.costs.Haversine(pd.read_csv(folder / "flights_us/airports.csv", index_col="iata"))

    def gain(count, seed):
        drawn = pd.Series(
            np.random.default_rng(seed).multinomial(count, every / every.sum()), every.index, name="count"
        )
        tensor = sd.read(drawn[drawn > 0].reset_index(), modes=modes, value="count")
        model = method(tensor, [places, places, sd.costs.Cycle(period=24)], 8)[0]
        independent = np.prod([drawn.groupby(mode).transform("sum") / count for mode in modes], axis=0)
        known = every[independent > 0]
        ratios = model.reconstruct(known.index.to_frame(index=False)).to_numpy() / (
            count * independent[independent > 0]
        )
        # A share of the independent model keeps one impossible flight from deciding the score.
        return max(
            np.average(np.log2(1 + trust * (ratios - 1)), weights=known)
            for trust in np.linspace(0.1, 0.99, 10)
        )

    return {
        f"{count:,} flights: bits": np.mean([gain(count, seed) for seed in range(5)])
        for count in (2_000, 20_000)
    }


def shifted_peaks(folder, method):
    def bumps(centres):
        heights = 1e-12 + np.exp(-(((np.arange(48) - centres[..., None]) / 1.5) ** 2) / 2)
        return heights / heights.sum(axis=-1, keepdims=True)

    def match(shift, events, seed):
        rng = np.random.default_rng(seed)
        moving, fixed = rng.permuted([np.linspace(8, 40, 4)] * 2, axis=1)
        shares = rng.dirichlet([0.4] * 4, 200)
        means = np.einsum(
            "nr,nri,rj->nij", events * shares, bumps(rng.normal(moving, shift, (200, 4))), bumps(fixed)
        )
        counts = rng.poisson(means)
        model = method(
            sd.SparseTensor(np.argwhere(counts), counts[counts > 0], counts.shape), {1: "line"}, 4
        )[0]
        return sd.factor_match_score(model.factors_, [shares, bumps(moving).T, bumps(fixed).T])

    draws = list(enumerate([20, 20, 300, 300]))
    return {
        f"Peaks shifted by {shift}: match": np.mean([match(shift, events, seed) for seed, events in draws])
        for shift in (0, 3, 5)
    }


def scores(folder, name):
    found = {}
    for task in (hospitals, headlines, thin_flights, shifted_peaks):
        found |= task(folder, METHODS[name])
    return pd.DataFrame({"model": name, "task": found.keys(), "score": found.values()})
