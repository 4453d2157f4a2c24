import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import swiftdask as sd
from swiftdask.costs import Cycle, Features, Graph, Haversine, Hierarchy, Neighbours, Sets
from swiftdask.transport import gibbs

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(0.15, (9, 20, 4))
CODES = [f"{group}{number:02}" for group in (1, 2) for number in range(0, 50, 5)]
X = sd.SparseTensor(np.argwhere(COUNTS), COUNTS[COUNTS > 0], COUNTS.shape, labels={"mode1": CODES})

FULL = {
    "cosine": Features(pd.DataFrame(RNG.normal(size=(20, 4)), CODES)),
    "euclidean": Features(RNG.normal(size=(20, 2)), "euclidean"),
    "haversine": Haversine(RNG.uniform(-60, 60, (20, 2))),
    "line": "line",
    "cycle": Cycle(period=24),
    "sets": Sets(pd.Series(["|".join(RNG.choice(list("abcde"), 2)) for _ in CODES], CODES)),
    "hierarchy": Hierarchy(prefixes=(1, 2)),
    "names": sd.costs.Names([f"{a}{b}ol" for a in ("meto", "ate", "biso", "nado") for b in "abcde"]),
    "scaled": sd.costs.Scaled(Hierarchy(prefixes=(1, 2)), 2),
    "uniform": "uniform",
    "embedding": sd.costs.Embedding(3),
}
GRAPHS = {
    "data": Neighbours(k=4),
    "features": Neighbours(FULL["euclidean"], k=3),
    "edges": Graph(pd.DataFrame({"from": CODES[1:], "to": CODES[:-1], "cost": RNG.random(19)})),
    "sparse": scipy.sparse.random_array((20, 20), density=0.2, rng=0),
    "identity": "identity",
}


def fit(cost, max_iter=3, rho="auto"):
    return clone(sd.SWIFT(2, rho=rho, costs=[None, cost, None], init="random", max_iter=max_iter, tol=0)).fit(
        X
    )


@pytest.mark.filterwarnings("ignore:.*no mass moves")
@pytest.mark.parametrize("name", FULL | GRAPHS)
def test_a_structured_cost_fits_as_its_matrix_does(monkeypatch, name):
    monkeypatch.setattr(gibbs, "MOST_TABLE_ENTRIES", 399)  # Columns are made on demand, as on a long mode.
    monkeypatch.setattr(gibbs, "SHORT_LENGTH", 10)
    structured = fit((FULL | GRAPHS)[name])
    matrix = structured.costs_[1].to_dense()
    dense = fit(np.where(np.isfinite(matrix), matrix, 1000), rho=structured.rho_)
    assert structured.objective_ == pytest.approx(dense.objective_, rel=1e-4)
    for found, expected in zip(structured.factors_, dense.factors_, strict=True):
        by_weight = found[:, np.argsort(structured.weights_)], expected[:, np.argsort(dense.weights_)]
        np.testing.assert_allclose(*by_weight, atol=2e-3)


@pytest.mark.parametrize("name", FULL | GRAPHS)
def test_a_saved_model_keeps_its_recipe_and_its_cost(tmp_path, name):
    model = fit((FULL | GRAPHS)[name], max_iter=0)
    model.save(tmp_path / "model.zarr")
    loaded = sd.load_model(tmp_path / "model.zarr")
    for cost in (loaded.costs_[1], clone(loaded).fit(X).costs_[1]):
        np.testing.assert_array_equal(cost.to_dense(), model.costs_[1].to_dense())


@pytest.mark.parametrize("name", ["line", "data"])
def test_the_relaxed_distance_is_the_objective_of_a_fit(name):
    model = fit((FULL | GRAPHS)[name])
    estimate = np.einsum("r,ir,jr,kr->ijk", model.weights_, *model.factors_)
    distance = sd.wasserstein_distance(estimate, X, model.costs_, model.rho_, model.lam_)
    assert distance == pytest.approx(model.objective_, rel=1e-6)
