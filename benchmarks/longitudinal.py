"""Accuracy under an exposure, and after an update."""

import numpy as np
import pandas as pd
from scipy.special import kl_div
from sklearn.base import clone

import swiftdask as sd
from benchmarks import workloads
from swiftdask.tensor.exposure import Exposure

ESTIMATORS = {"SWIFT": sd.SWIFT, "Poisson CP": sd.CPAPR}


def panel(members, rank=6, codes=150, months=48, events_a_month=4.0):
    """Return the events of members who each stay 6 to 18 months, and the true code and month factors."""
    rng = np.random.default_rng(0)
    profiles = rng.dirichlet(np.full(codes, 0.2), rank).T
    seasons = 1 + 0.6 * np.sin(np.pi * np.arange(months)[:, None] / 6 + rng.uniform(0, 7, rank))
    joined = rng.integers(-5, months - 5, members)
    starts, stops = joined.clip(0), (joined + rng.integers(6, 19, members)).clip(max=months)
    mixtures, parts = rng.dirichlet(np.full(rank, 0.5), members), []
    for mixture, profile, season in zip(mixtures.T, profiles.T, seasons.T, strict=True):
        member = np.repeat(np.arange(members), rng.poisson(events_a_month * mixture * 1.6 * (stops - starts)))
        month = rng.integers(starts[member], stops[member])
        events = np.column_stack([member, rng.choice(codes, len(member), p=profile), month])
        parts.append(events[1.6 * rng.random(len(member)) < season[month]])
    coords, shape = np.vstack(parts), (members, codes, months)
    spans = Exposure.of(shape, (0, 2), [np.arange(members), starts], stops - starts)
    return sd.SparseTensor(coords, np.ones(len(coords)), shape, exposure=spans), [profiles, seasons]


def censored(_):
    """Recover planted codes and seasons, with the spans and without."""
    tensor, truth = panel(1500)
    for name, kind in ESTIMATORS.items():
        for column, each in {"With the spans": tensor, "Without": tensor.with_exposure(None)}.items():
            yield name, column, sd.factor_match_score(kind(6, n_jobs=1).fit(each).factors_[1:], truth)


def hidden(folder, rank=10, airports=60):
    """Fill in a fifth of the origin-days of the busiest airports' flights, beside TensorLy's masked fit."""
    from tensorly import cp_to_tensor
    from tensorly.decomposition import non_negative_parafac

    flights = workloads.load("flights", folder)
    departures = pd.Series(np.bincount(flights.coords[:, 0], flights.values), flights.labels["origin"])
    busiest = departures.nlargest(airports).index
    flights = flights.sel(origin=busiest, destination=busiest)
    is_hidden = np.random.default_rng(0).random(flights.shape[::2]) < 0.2
    missing = Exposure.of(flights.shape, (0, 2), np.nonzero(is_hidden), weights=0, fill=1)
    tensor = flights.with_values(flights.values * missing.at(flights.coords.T)).with_exposure(missing)
    mask = np.broadcast_to(is_hidden[:, None], flights.shape)
    counts, shown = flights.to_dense()[mask], tensor.with_exposure(None).to_dense()

    cells = np.argwhere(mask)
    fills = {name: kind(rank, n_jobs=1).fit(tensor).reconstruct(cells) for name, kind in ESTIMATORS.items()}
    masked = non_negative_parafac(shown, rank, mask=(~mask).astype(float), init="random", random_state=0)
    fills["TensorLy's masked `non_negative_parafac`"] = cp_to_tensor(masked)[mask]
    route_means = shown.sum(axis=2, keepdims=True) / (~mask).sum(axis=2, keepdims=True)
    fills["Each route's mean over its other days"] = np.broadcast_to(route_means, mask.shape)[mask]
    for name, filled in fills.items():
        # The floor spares a fit that gives a flight no chance at all.
        yield name, "Deviance a flight", 2 * kl_div(counts, np.maximum(filled, 1e-6)).sum() / counts.sum()


def update(folder):
    """Update a model that lacks the last eleventh of one mode, beside a fresh fit."""
    for name, number in ("eicu", 0), ("flights", 2), ("movielens", 0), ("movielens", 2):
        grown = workloads.load(name, folder)
        mode = grown.modes[number]
        earlier = grown.sel(**{mode: grown.labels[mode][: grown.shape[number] * 10 // 11]})
        model = sd.SWIFT(10, n_jobs=1).fit(earlier).update(grown)
        excess = model.objective_ / clone(model).fit(grown).objective_ - 1
        yield f"{name}, new {mode}s", "Above a fresh fit", f"{excess:z.1%}".replace("-", "−")


SECTIONS = {"censored": censored, "hidden": hidden, "update": update}
