import pickle

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.analysis.scores import paired
from tests.fixtures.clinic import labelled, planted_factors
from tests.reference import reconstruct

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def planted(seed):
    rng = np.random.default_rng(seed)
    factors = [rng.dirichlet(np.full(3, 0.4), 200), *planted_factors((25, 15), 3, rng)]
    return rng.poisson(40 * reconstruct(factors)), factors[1:]


def test_intervals_cover_planted_loadings_at_about_their_level():
    covered = []
    for seed in range(3):
        counts, truth = planted(seed)
        model = sd.CPAPR(3, n_jobs=1).fit(counts)
        intervals = sd.bootstrap(model, counts, 12, level=0.9).intervals
        order = paired(model.factors_[1:], truth)[1]
        true = np.vstack(truth)[:, order].T.ravel()
        covered += list(((intervals["low"] <= true) & (true <= intervals["high"]))[true > 0.01])
    assert np.mean(covered) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPAPR])
def test_spare_components_are_unstable(estimator):
    counts, _ = planted(0)
    right, spare = (sd.bootstrap(estimator(rank, n_jobs=1).fit(counts), counts, 6) for rank in (3, 6))
    assert right.stability.min() > 0.95
    assert spare.stability.min() < 0.7
    assert "3 of 3 components are stable" in repr(right)


def test_copies_of_a_sample_in_one_group_do_not_narrow_the_intervals():
    counts, copies = planted(0)[0][:60], np.tile(np.arange(60), 9)

    def width(X, groups=None):
        intervals = sd.bootstrap(sd.CPAPR(3, n_jobs=1).fit(X), X, 10, groups).intervals.query(
            "loading > 0.02"
        )
        return (intervals["high"] - intervals["low"]).median()

    assert width(counts[copies], copies) == pytest.approx(width(counts), rel=0.25)
    assert width(counts[copies]) < 0.5 * width(counts)


def test_the_consensus_is_a_model_with_the_same_components(clinic, tmp_path):
    model = sd.SWIFT(3, n_jobs=1).fit(clinic).rename({1: "second"})
    found = sd.bootstrap(model, clinic, 4)
    found.consensus.save(tmp_path / "consensus.zarr")
    consensus = sd.load_model(tmp_path / "consensus.zarr")
    _, order, scores = paired(model.factors_, consensus.factors_)
    assert order.tolist() == [0, 1, 2]
    assert 0.99 < scores.min() < 1
    assert consensus.names_ == {1: "second"}
    listed = model.components(99).merge(found.intervals, on=["component", "mode", "label"])
    assert len(listed) == len(found.intervals) == 3 * (14 + 20)
    assert listed["loading_x"].equals(listed["loading_y"])


def test_threads_a_store_and_a_cluster_give_one_table(clinic, clinic_store, client):
    model = sd.CPAPR(3, n_jobs=2).fit(clinic)
    expected = sd.bootstrap(model, clinic, 3).table
    found = sd.bootstrap(model.without_samples(), clinic_store, 3, client=client).table
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)


def test_outcomes_follow_their_samples_and_a_given_start_is_resampled(clinic, clinic_model):
    y = pd.Series(np.arange(80) % 2, clinic.labels["patient"])
    supervised = sd.SupervisedCP(3, max_iter=5, n_jobs=1).fit(clinic, y)
    ours, theirs = (sd.bootstrap(supervised, clinic, 2, y=each).stability for each in (y, y[::-1]))
    assert ours.equals(theirs)
    fixed = sd.SWIFT(3, init=clinic_model.factors_, fixed_modes=["drug"], n_jobs=1).fit(clinic)
    assert sd.bootstrap(fixed, clinic, 2).stability.min() > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 1}, "at least 2"),
        ({"level": 95}, "between 0 and 1"),
        ({"groups": np.zeros(80)}, "one group"),
        ({"groups": pd.Series({"secret-00": 1})}, "No group is given"),
        ({"X": labelled(np.ones((2, 1, 1)), patient=[1, 2], drug=["x"], week=[1])}, "tensor that was fitted"),
    ],
)
def test_bad_arguments_are_refused(clinic, clinic_model, options, message):
    with pytest.raises(ValueError, match=message):
        sd.bootstrap(clinic_model, **({"X": clinic} | options))


def test_a_cost_between_the_samples_is_kept_in_the_refits():
    """Each sample has one event, so only that cost says which labels go together."""
    kinds = np.arange(120) % 2
    counts = np.eye(12)[6 * kinds + np.random.default_rng(0).integers(6, size=120)]
    model = sd.SWIFT(2, costs={0: 5.0 * (kinds[:, None] != kinds), 1: None}, cap=1, n_jobs=1).fit(counts)
    assert sd.bootstrap(model, counts, 4).stability.min() > 0.85
    with pytest.raises(ValueError, match="needed to fit again"):
        sd.bootstrap(model.without_samples(), counts, 2)


def test_a_penalty_on_the_samples_alone_is_no_obstacle():
    counts = planted(0)[0][:40]
    model = sd.SimilarityCP(3, costs=["cosine", None, None], max_iter=20, n_jobs=1).fit(counts)
    assert sd.bootstrap(model, counts, 2).stability.max() > 0.7


def test_data_without_the_models_exposure_are_refused():
    counts = planted(0)[0][:40]
    mask = np.zeros(counts.shape, bool)
    mask[:5, :, :4] = True
    model = sd.CPAPR(2, n_jobs=1).fit(sd.read(np.ma.array(counts, mask=mask)))
    with pytest.raises(ValueError, match="which cells were observed"):
        sd.bootstrap(model, counts * ~mask, 2)


def test_the_consensus_of_a_model_without_samples_has_none(clinic, clinic_model_without_samples):
    assert b"secret" not in pickle.dumps(sd.bootstrap(clinic_model_without_samples, clinic, 2))
