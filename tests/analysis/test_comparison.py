import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.base import clone

import swiftdask as sd
from swiftdask.analysis import classifiers
from swiftdask.analysis.comparison import MODELS, tabulated
from swiftdask.analysis.outcomes import Outcomes, time_ranks
from tests.fixtures.exposures import random_exposure

QUICK = {"ranks": [3], "folds": 3, "n_jobs": 1}


def test_every_model_predicts_a_planted_outcome(cohort):
    models = {
        name: name if name in classifiers.ON_DATA else clone(model).set_params(max_iter=3)
        for name, model in MODELS.items()
    }
    found = sd.compare(cohort.tensor, cohort.kinds, models=models, **QUICK)
    assert list(found.table["model"]) == list(MODELS)
    assert found.metric == "accuracy"
    assert (found.table["score"] > 0.7).all()
    assert len(found.scores) == 3 * len(MODELS)
    assert len(found.plot().legends[0].texts) == len(MODELS)


def test_no_model_predicts_a_shuffled_outcome(cohort):
    shuffled = np.random.default_rng(0).permutation(list(cohort.kinds))
    models = ["swift", sd.SupervisedCP(omega=1e5, max_iter=20), "lasso"]
    assert (sd.compare(cohort.tensor, shuffled, models=models, **QUICK).table["score"] < 0.48).all()


def test_a_fit_sees_only_its_training_samples_and_whole_groups(cohort, monkeypatch):
    fitted, splits = [], []
    fit, score = sd.CPAPR.fit, classifiers.tested_score
    monkeypatch.setattr(sd.CPAPR, "fit", lambda model, X, y: fitted.append((X, y)) or fit(model, X))
    monkeypatch.setattr(classifiers, "tested_score", lambda *given: splits.append(given[3]) or score(*given))
    groups = np.arange(90) // 2
    sd.compare(cohort.tensor, cohort.kinds, [3], models=["cp-apr"], groups=groups, n_jobs=1)

    assert sorted(np.concatenate([split.test for split in splits])) == list(range(90))
    for (X, y), split in zip(fitted, splits, strict=True):
        assert list(X.labels["patient"]) == list(cohort.kinds.index[split.train])
        assert len(y) == pytest.approx(54, abs=6)
        assert sorted(np.concatenate([np.unique(groups[part]) for part in split])) == list(range(45))


def test_the_strength_is_chosen_on_validation_and_not_on_test():
    classes = np.tile([0, 1], 30)
    features = np.where(np.arange(60) < 40, classes, 1 - classes)[:, None] * 2.0 - 1
    split = classifiers.Split(*np.arange(60).reshape(3, 20))
    blind_and_keen = [classifiers.lasso(1e-6), classifiers.lasso(10)]
    assert classifiers.tested_score(blind_and_keen, features, classes, split, "accuracy") == 0


def test_intervals_are_paired_by_fold_rank_and_noise():
    base, gain = np.array([0.5, 0.9, 0.6, 0.8, 0.7]), np.array([0.01, 0.02, 0.01, 0.02, 0.04])
    scores = {("a", 2): base, ("a", 5): base + 0.05, ("b", 2): base + gain, ("raw", None): base}
    rows = [
        (*key, noise, fold, values[fold] - noise)
        for noise in (0, 0.2)
        for key, values in scores.items()
        for fold in range(5)
    ]
    table = tabulated(
        pd.DataFrame(rows, columns=["model", "rank", "noise", "fold", "score"]).astype({"rank": "Int64"})
    )
    np.testing.assert_allclose(table["difference"], [0, 0, 0.02, -0.05] * 2, atol=1e-12)
    plain = scipy.stats.ttest_rel(base + gain, base).confidence_interval()
    assert table["difference_margin"][2] == pytest.approx((plain.high - 0.02) * np.sqrt(1 + 5 / 3))


def test_threads_a_store_and_a_cluster_give_one_table(cohort, client, tmp_path):
    options = {"ranks": [2], "models": ["cp-apr", "marginals"], "noise": [0, 1], "folds": 3}
    y = (cohort.kinds == "renal").map({True: "case", False: "control"})
    found = sd.compare(cohort.tensor, y, n_jobs=1, **options)
    stored = sd.write_tensor(cohort.tensor, tmp_path / "X.zarr")
    for other in (
        sd.compare(cohort.tensor, y[::-1], n_jobs=3, **options),
        sd.compare(stored, y, client=client, **options),
    ):
        pd.testing.assert_frame_equal(other.table, found.table)
    assert found.metric == "pr-auc of case"
    assert found.plot().axes[0].get_xlabel() == "Noise"
    assert "against cp-apr" in repr(found)


def test_outcomes_are_joined_by_label_whatever_their_type(caplog):
    y = pd.Series([1, 0, 1, 1, 0, None], ["30", "10", "30", "99", "40", "20"], dtype="Int64")
    outcomes = Outcomes.of(y, pd.Series(list("baa"), [40, 30, 10]), pd.Index([10, 20, 30, 40, 50]))
    assert [list(part) for part in outcomes] == [[0, 2, 3], [0, 1, 0], [0, 1], [0, 0, 1]]
    assert "Left out 2 of 5 samples" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 1]}, "one for each of 90 samples"),
        ({"y": pd.Series([0, 1], ["x", "y"])}, "Put those in the table's index"),
        ({"y": pd.Series([0, 1], ["p01", "p01"])}, "'p01' more than once, and disagree"),
        ({"y": np.zeros(90)}, "at least two classes"),
        ({"y": np.linspace(0, 1, 90)}, "bin a numeric outcome"),
        ({"groups": np.arange(90) % 2}, "need as many groups"),
        ({"groups": np.arange(90) % 3}, "Too few groups hold"),
        ({"groups": pd.Series([1], ["p01"])}, "No group is given for 'p00'"),
        ({"models": ["swfit"]}, "one of swift, cp-als"),
        ({"models": []}, "models is empty"),
        ({"models": [sd.SWIFT(), sd.SWIFT(rho=1)]}, "in a dict"),
        ({"models": [sd.SWIFT(init=[np.ones((90, 3))])]}, "may have seen the test samples"),
        ({"ranks": [0]}, "'rank' parameter"),
        ({"noise": [1.5]}, "chance from 0 to 1"),
        ({"folds": 2}, "at least 3"),
        ({"metric": "pr-auc"}, "For 3 classes"),
    ],
)
def test_bad_input_is_refused(cohort, change, message):
    with pytest.raises(ValueError, match=message):
        sd.compare(cohort.tensor, **{"y": cohort.kinds} | QUICK | change)


def test_raw_features_match_the_dense_tensor(cohort):
    dense = cohort.tensor.to_dense()
    flat, totals = dense.reshape(90, -1), np.hstack([dense.sum(axis=2), dense.sum(axis=1)])
    np.testing.assert_array_equal(classifiers.unfolded(cohort.tensor).toarray(), flat[:, flat.any(axis=0)])
    shares = classifiers.marginal_shares(cohort.tensor).toarray() ** 2
    np.testing.assert_allclose(shares, totals / totals.sum(axis=1, keepdims=True))


def test_noise_fills_empty_cells_evenly_with_uniform_counts(cohort):
    clean = cohort.tensor.to_dense()
    added = sd.with_noise(cohort.tensor, 0.5).to_dense() - clean
    assert not added[clean > 0].any()
    assert np.count_nonzero(added) == pytest.approx(cohort.tensor.nnz / 2, rel=0.1)
    assert set(added[added > 0]) == set(range(1, int(clean.max()) + 1))
    assert np.count_nonzero(added[:45]) == pytest.approx(np.count_nonzero(added[45:]), rel=0.2)
    vast = sd.SparseTensor([[0, 0, 0, 0], [5, 5, 5, 5]], [1, 1], [10**6] * 4)
    assert sd.with_noise(vast, 1).nnz == 4


def test_a_split_by_time_trains_only_on_the_past_and_tests_no_group_that_it_has_seen():
    rng, labels = np.random.default_rng(0), pd.RangeIndex(300)
    dates = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(90, size=300), "D"))
    outcomes = Outcomes.of(np.arange(300) % 2, rng.integers(1000, size=300), labels)
    splits = outcomes.splits_in_time(3, time_ranks(dates.astype("str"), labels, outcomes.samples))
    assert len(splits) == 3
    for train, validation, test in splits:
        assert dates[train].max() < dates[validation].min() <= dates[validation].max() < dates[test].min()
        assert not set(outcomes.groups[test]) & set(outcomes.groups[np.r_[train, validation]])
    with pytest.raises(ValueError, match="period 1 has no new sample"):
        outcomes.splits_in_time(3, np.arange(300) % 2)


def test_a_relation_that_turns_over_time_fails_only_a_split_by_time():
    times, kinds = np.arange(200), np.arange(200) % 2
    counts, y = np.eye(2)[kinds], kinds ^ (times >= 160)
    options = {"models": ["marginals"], "folds": 3, "metric": "accuracy", "n_jobs": 1}
    assert sd.compare(counts, y, times=times, **options).scores["score"].tolist() == [1, 1, 0]
    assert sd.compare(counts, y, **options).scores["score"].min() > 0.7


def test_noise_in_a_store_spares_unobserved_cells(tmp_path):
    exposure, dense = random_exposure("spans", (20, 6, 8), np.random.default_rng(0))
    counts = np.random.default_rng(1).poisson(0.3 * dense)
    X = sd.SparseTensor(np.argwhere(counts), counts[counts > 0], counts.shape, exposure=exposure)
    noisy = sd.with_noise(sd.write_tensor(X, tmp_path / "X.zarr"), 1)
    assert noisy.nnz > X.nnz
    assert noisy.exposure.at(noisy.coords.T).all()
