"""Exposure and updates: ``python -m benchmarks.longitudinal DATA_FOLDER [PART ...]``.

The parts are censored, hidden, spans and update. A last one, hidden_everywhere, runs only if it is named, as
TensorLy takes some minutes over it. Times are of the processor, on one thread.
"""

import argparse
import copy
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from scipy.special import kl_div
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import swiftdask as sd
from benchmarks import workloads
from swiftdask.tensor.exposure import Exposure

ESTIMATORS = sd.SWIFT, sd.CPAPR


def timed(run, *arguments, **options):
    """Return the seconds that a call takes, and its result."""
    began = time.process_time()
    result = run(*arguments, **options)
    return time.process_time() - began, result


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
    for kind in ESTIMATORS:
        models = (kind(6, n_jobs=1).fit(each) for each in (tensor, tensor.with_exposure(None)))
        known, blind = (sd.factor_match_score(model.factors_[1:], truth) for model in models)
        yield {"estimator": kind.__name__, "match with spans": known, "without": blind}


def hidden(data_folder, rank=10, airports=60):
    """Fill in a fifth of the origin-days of the busiest airports' flights, beside TensorLy's masked fit."""
    from tensorly import cp_to_tensor
    from tensorly.decomposition import non_negative_parafac

    flights = workloads.load("flights", data_folder)
    departures = pd.Series(np.bincount(flights.coords[:, 0], flights.values), flights.labels["origin"])
    if airports:
        busiest = departures.nlargest(airports).index
        flights = flights.sel(origin=busiest, destination=busiest)
    is_hidden = np.random.default_rng(0).random(flights.shape[::2]) < 0.2
    missing = Exposure.of(flights.shape, (0, 2), np.nonzero(is_hidden), weights=0, fill=1)
    tensor = flights.with_values(flights.values * missing.at(flights.coords.T)).with_exposure(missing)
    mask = np.broadcast_to(is_hidden[:, None], flights.shape)
    counts = flights.to_dense()[mask]

    def row(name, seconds, filled):
        # The floor spares a fit that gives a flight no chance at all.
        deviance = 2 * kl_div(counts, np.maximum(filled, 1e-6)).sum() / counts.sum()
        return {"fit": name, "seconds": seconds, "deviance a flight": deviance}

    for kind in ESTIMATORS:
        kind(rank, n_jobs=1, max_iter=1).fit(tensor)  # Compiles.
        seconds, model = timed(kind(rank, n_jobs=1).fit, tensor)
        yield row(kind.__name__, seconds, model.reconstruct(np.argwhere(mask)))
    options = {"mask": (~mask).astype(float), "init": "random", "random_state": 0}
    seconds, model = timed(non_negative_parafac, tensor.with_exposure(None).to_dense(), rank, **options)
    yield row("TensorLy's non_negative_parafac", seconds, cp_to_tensor(model)[mask])


def hidden_everywhere(data_folder):
    """Do the same for all the airports."""
    return hidden(data_folder, airports=None)


def spans(_, rank=10, iterations=4):
    """Compare an iteration's time, and a fit's peak memory, with spans and without."""
    for members, events_a_month in (20_000, 4), (1_000_000, 0.25):
        tensor, _ = panel(members, events_a_month=events_a_month)
        for kind in ESTIMATORS:
            row = {"estimator": kind.__name__, "members": members, "nonzeros": tensor.nnz}
            for name, each in {"spans": tensor, "none": tensor.with_exposure(None)}.items():
                model, times = kind(rank, init="random", max_iter=iterations, tol=0, n_jobs=1), []
                tracemalloc.start()
                model.fit(each, observers=[lambda _, times=times: times.append(time.process_time())])
                row[f"seconds, {name}"] = np.median(np.diff(times))
                row[f"MB, {name}"] = tracemalloc.get_traced_memory()[1] / 1e6
                tracemalloc.stop()
            yield row | {"time ratio": row["seconds, spans"] / row["seconds, none"]}


def update(data_folder, rank=10):
    """Update a model that lacks the last eleventh of one mode, beside a fresh fit."""
    tensors = {name: workloads.load(name, data_folder) for name in ("eicu", "flights", "movielens")}
    tensors["panel"], _ = panel(5000)
    cases = [("panel", 0), ("panel", 2), ("eicu", 0), ("flights", 2), ("movielens", 0), ("movielens", 2)]
    for name, number in cases:
        grown = tensors[name]
        mode = grown.modes[number]
        earlier = grown.sel(**{mode: grown.labels[mode][: grown.shape[number] * 10 // 11]})
        for kind in ESTIMATORS:
            model = kind(rank if name != "panel" else 6, n_jobs=1).fit(earlier)
            copy.copy(model).set_params(max_iter=1).update(grown)  # Compiles, and cuts the blocks for both.
            (whole, fresh), (part, _) = timed(clone(model).fit, grown), timed(model.update, grown)
            yield {
                "data": f"{name}, more of {mode}",
                "estimator": kind.__name__,
                "iterations": f"{model.n_iter_} of {fresh.n_iter_}",
                "seconds": part,
                "time ratio": part / whole,
                "objective, % above": 100 * (model.objective_ - fresh.objective_) / abs(fresh.objective_),
            }


def main():
    """Print a table for each part."""
    parts = {part.__name__: part for part in (censored, hidden, spans, update, hidden_everywhere)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_folder")
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for name in arguments.parts:
        table = pd.DataFrame(parts[name](arguments.data_folder))
        print(f"\n{name}\n{table.to_string(index=False, float_format='{:.3f}'.format)}", flush=True)


if __name__ == "__main__":
    main()
