"""Each baseline against an independent implementation, or against what its penalty is for."""

import logging

import numpy as np
import pandas as pd
import pytest
import pyttb
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import LBFGSB
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from swiftdask.estimators.baselines import CPALS, CPAPR, CPNMU, GCP, SimilarityCP, SupervisedCP
from tests.solver.baselines import dense

ARRAY = dense.counts((20, 9, 12), rank=2)
START = dense.random_factors(ARRAY.shape, 2)
COMMON = {"rank": 2, "init": START, "n_jobs": 1, "tol": 0}
PYTTB_TENSOR = pyttb.tensor(ARRAY).to_sptensor()


def rebuilt(model):
    return dense.full(model.factors_, model.weights_)


def pyttb_als(iterations):
    start = pyttb.ktensor(START)
    return (
        pyttb.cp_als(PYTTB_TENSOR, 2, init=start, maxiters=iterations, stoptol=0, printitn=0)[0].full().data
    )


@pytest.mark.parametrize(
    ("iterations", "error"), [(2, 1e-8), (100, 1e-5)], ids=["no momentum yet", "converged"]
)
def test_als_gives_the_model_of_pyttb(iterations, error):
    ours = CPALS(max_iter=iterations, **COMMON).fit(ARRAY)
    np.testing.assert_allclose(rebuilt(ours), pyttb_als(iterations), atol=error)


def test_momentum_saves_als_iterations():
    assert CPALS(max_iter=5, **COMMON).fit(ARRAY).objective_ < np.sum((ARRAY - pyttb_als(5)) ** 2)


def test_nmu_takes_the_dense_multiplicative_steps():
    factors = list(START)
    for mode in [0, 1, 2] * 5:
        ratios = dense.mttkrp(ARRAY, factors, mode) / dense.mttkrp(dense.full(factors), factors, mode)
        factors[mode] = factors[mode] * ratios
    np.testing.assert_allclose(
        rebuilt(CPNMU(max_iter=5, **COMMON).fit(ARRAY)), dense.full(factors), atol=1e-10
    )


def test_apr_finds_the_model_of_pyttb():
    theirs = pyttb.cp_apr(PYTTB_TENSOR, 2, init=pyttb.ktensor(START), stoptol=1e-6, printitn=0)[0]
    ours = CPAPR(max_iter=300, **COMMON).fit(ARRAY)
    assert ours.objective_ < dense.loss_of("poisson", ARRAY, theirs.factor_matrices, theirs.weights) + 1e-3
    np.testing.assert_allclose(rebuilt(ours), theirs.full().data, atol=0.02)


@pytest.mark.parametrize("loss", ["bernoulli", "gamma"])
def test_sampled_gcp_nears_the_loss_of_pyttb_on_the_dense_tensor(loss, caplog):
    counts = dense.counts((16, 50, 48), rank=2, mean=0.2)
    start = dense.random_factors(counts.shape, 2)
    # pyttb takes no zeros under the gamma loss.
    array, objective = (
        (counts + 0.2, Objectives.GAMMA) if loss == "gamma" else (np.sign(counts), Objectives.BERNOULLI_ODDS)
    )
    theirs = pyttb.gcp_opt(
        pyttb.tensor(array), 2, objective, LBFGSB(), init=pyttb.ktensor(start), printitn=0
    )[0]
    with caplog.at_level(logging.INFO, "swiftdask"):
        ours = GCP(loss=loss, rank=2, init=start, n_jobs=1).fit(array)
    best = dense.loss_of(loss, array, theirs.factor_matrices, theirs.weights)
    exact = dense.loss_of(loss, array, ours.factors_, ours.weights_)
    assert exact < best + 2e-3 * array.size
    assert ours.objective_ == pytest.approx(exact, abs=2e-3 * array.size)
    some = np.take(array, [3, 7], axis=0)
    fitted_rows = ours.factors_[0][[3, 7]] * ours.weights_
    projected, fitted = (
        dense.loss_of(loss, some, [rows, *ours.factors_[1:]]) for rows in (ours.transform(some), fitted_rows)
    )
    assert projected < fitted + 2e-3 * some.size
    assert "estimate" in caplog.text


def test_bernoulli_sees_only_presence():
    counted, present = (GCP(max_iter=1, **COMMON).fit(array) for array in (ARRAY, np.sign(ARRAY)))
    assert counted.objective_ == present.objective_


def test_supervision_makes_the_rows_predict_the_outcome():
    y = np.array(["well", "ill"] * 10)

    def regression_loss(omega):
        rows = SupervisedCP(omega=omega, max_iter=50, **COMMON).fit(ARRAY, y).factors_[0]
        rows = rows / rows.std(axis=0)
        return log_loss(y, LogisticRegression().fit(rows, y).predict_proba(rows))

    assert regression_loss(3000.0) < 0.5 * regression_loss(0.0)


def test_outcomes_are_joined_by_label_and_may_be_missing():
    patients = [f"p{number:02}" for number in range(20)]
    tensor = dense.sparse(ARRAY, modes=["patient", "a", "b"], labels={"patient": patients})
    y = pd.Series([0, 1, 1, np.nan] * 5, patients)
    estimator = SupervisedCP(omega=100.0, max_iter=5, **COMMON)
    in_order = estimator.fit(tensor, y.to_numpy()).objective_
    assert estimator.fit(tensor, y.iloc[::-1]).objective_ == pytest.approx(in_order)
    assert estimator.fit(tensor, y.fillna(0)).objective_ != pytest.approx(in_order)
    with pytest.raises(ValueError, match=r"lack 1 of .* 'p19'"):
        estimator.fit(tensor, y.iloc[:-1])


def test_similarity_draws_similar_indices_into_one_component():
    groups = np.arange(12) % 2
    costs = [None, None, (groups[:, None] != groups).astype(float)]
    factor = SimilarityCP(mu=1e4, costs=costs, max_iter=100, **COMMON).fit(ARRAY).factors_[2]
    assert sorted(factor[groups == 0].sum(axis=0).round(1)) == [0, 1]


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (GCP(loss="poisson"), None, "'loss' parameter"),
        (SimilarityCP(mu=-1), None, "'mu' parameter"),
        (SupervisedCP(omega=np.inf), None, "'omega' parameter"),
        (SupervisedCP(), None, r"fit\(X, y\)"),
        (SupervisedCP(), [0, 1], "each of 20 samples"),
        (SupervisedCP(), np.ones(20), "two classes"),
        (SupervisedCP(), np.linspace(0, 1, 20), "fractions"),
    ],
)
def test_bad_input_is_refused(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(ARRAY, y)
