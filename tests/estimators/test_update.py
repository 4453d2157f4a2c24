"""A model takes in new samples, labels and periods."""

import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import swiftdask as sd
from benchmarks.planted import planted

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

MODES = ["member", "code", "month"]
_tensor, _ = planted((300, 50, 20), 20_000, 4)
EVENTS = pd.DataFrame(_tensor.coords, columns=MODES).assign(n=_tensor.values)
# Every tenth member and code is new, so the earlier ones change their positions.
EARLIER = EVENTS.query("member % 10 > 0 and code % 10 > 0 and month < 18")
BEFORE, GROWN = (sd.read(table, MODES, value="n") for table in (EARLIER, EVENTS))


@pytest.fixture(scope="module")
def fitted():
    return sd.SWIFT(4).fit(BEFORE).rename({1: "asthma"})


@pytest.mark.parametrize(
    "estimator",
    [sd.SWIFT(4), sd.SWIFT(4, costs={"month": "line"}, cap=2), sd.CPAPR(4), sd.CPALS(4), sd.CPNMU(4)],
    ids=repr,
)
def test_an_update_ends_where_a_fresh_fit_does(estimator):
    fresh, before = clone(estimator).fit(GROWN), clone(estimator).fit(BEFORE)
    updated = copy.copy(before).update(GROWN)
    assert updated.shape_ == GROWN.shape
    assert updated.objective_ < fresh.objective_ + 0.005 * abs(fresh.objective_)
    pairs = sd.align(before, updated)
    assert list(pairs["a"]) == list(pairs["b"]) == [0, 1, 2, 3]
    assert pairs["score"].min() > 0.95


def test_a_component_that_overtakes_the_others_keeps_its_number_and_name(fitted):
    leading = fitted.factor("member").idxmax(axis=1)
    boosted = EVENTS["member"].map(leading) == "component_3"
    grown = sd.read(EVENTS.assign(n=EVENTS["n"] * (1 + 20 * boosted)), MODES, value="n")
    updated = copy.copy(fitted).update(grown)
    assert updated.weights_.argmax() == 3
    assert list(sd.align(fitted, updated)["b"]) == [0, 1, 2, 3]
    assert updated.names_ == {1: "asthma"}


@pytest.mark.parametrize("samples", [True, False])
def test_a_saved_model_is_updated_from_a_store(fitted, samples, tmp_path):
    fitted.save(tmp_path / "model", samples=samples)
    updated = sd.load_model(tmp_path / "model").update(sd.write_tensor(GROWN, tmp_path / "X"))
    assert updated.objective_ == pytest.approx(copy.copy(fitted).update(GROWN).objective_, rel=2e-3)
    assert updated.calibrated().weights.sum() == pytest.approx(GROWN.sum())


def test_an_interrupted_update_resumes(fitted, tmp_path):
    whole = copy.copy(fitted).set_params(max_iter=4, tol=0).update(GROWN)
    copy.copy(fitted).set_params(max_iter=2, tol=0).update(GROWN, checkpoint=tmp_path)
    resumed = copy.copy(fitted).set_params(max_iter=4, tol=0).update(GROWN, checkpoint=tmp_path, resume=True)
    assert resumed.objective_ == pytest.approx(whole.objective_, rel=1e-5)
    with pytest.raises(sd.StoreError, match="other settings: init"):
        clone(fitted).fit(GROWN, checkpoint=tmp_path, resume=True)


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_the_model_that_ctrl_c_leaves_resumes_its_update(fitted, is_reloaded, tmp_path):
    def interrupt(progress):
        if progress.iteration == 2:
            raise KeyboardInterrupt

    model, whole = (copy.copy(fitted).set_params(max_iter=4, tol=0) for _ in range(2))
    with pytest.raises(KeyboardInterrupt):
        model.update(GROWN, checkpoint=tmp_path / "state", output=tmp_path / "model", observers=[interrupt])
    model = sd.load_model(tmp_path / "model") if is_reloaded else model
    model.update(GROWN, checkpoint=tmp_path / "state", resume=True)
    assert (model.n_iter_, model.objective_) == (4, pytest.approx(whole.update(GROWN).objective_, rel=1e-5))


def visits(codes_by_kind, members=30):
    rng = np.random.default_rng(0)
    rows = [
        (f"{kind}{number}", code)
        for kind, codes in codes_by_kind.items()
        for number in range(members)
        for code in rng.choice(list(codes), 6)
    ]
    return sd.read(pd.DataFrame(rows, columns=MODES[:2]), MODES[:2])


@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPAPR, sd.CPNMU])
def test_components_that_lose_their_labels_are_empty_until_those_return(estimator):
    kinds = {"a": "abc", "d": "def", "g": "ghi"}
    model = estimator(3).fit(visits(kinds))
    kept = model.factor("code").loc["a"].argmax()
    model.update(visits({"new": "abc"}, members=10))
    assert model.summary().shares[kept] > 0.999
    assert (model.transform(visits({"new": "abc"})).sum() > 0).tolist() == [n == kept for n in range(3)]
    model.update(everything := visits(kinds | {"new": "abc"}))
    assert model.factor("code").loc["a"].argmax() == kept
    assert sd.align(model, estimator(3).fit(everything))["score"].min() > 0.98


def test_a_component_that_keeps_a_few_labels_of_its_own_stays():
    model = sd.CPAPR(2).fit(earlier := visits({"a": "abc", "d": "defghijklmnopqrstuvwxyz"}, members=200))
    data = earlier.sel(code=list("abcd"))
    assert model.update(data).summary().sizes.min() == pytest.approx(data.sel(code=["d"]).sum(), rel=0.01)


@pytest.mark.parametrize(
    "cost",
    [1 - np.eye(4), sd.costs.Features(np.eye(4)), sd.costs.Scaled(sd.costs.Line([0, 1, 2, 5]), 2)],
    ids=["matrix", "features", "positions"],
)
def test_a_cost_by_position_is_not_laid_over_other_labels(cost):
    model = sd.SWIFT(2, costs={"code": cost}).fit(visits({"a": "ab", "c": "cd"}))
    model.update(visits({"a": "ab", "c": "cd"}, members=40))
    with pytest.raises(ValueError, match="labels of code have changed"):
        model.update(visits({"b": "bc", "d": "de"}))
    model.set_params(costs={"code": 1 - np.eye(5)}).update(visits({"a": "ab", "c": "cde"}))
    assert model.costs_[1].size == 5


def test_a_cost_that_was_left_out_with_the_samples_must_be_given_again(tmp_path):
    tensor = visits({"a": "ab", "c": "cd"})
    costs = {"member": sd.costs.Features(np.random.default_rng(0).normal(size=(60, 3)))}
    sd.SWIFT(2, costs=costs).fit(tensor).save(tmp_path, samples=False)
    model = sd.load_model(tmp_path)
    for refit in model.update, model.fit:
        with pytest.raises(ValueError, match="left out with the model's samples"):
            refit(tensor)
    assert model.set_params(costs=costs).update(tensor).costs_[0].size == 60


def test_a_fixed_factor_stays_and_takes_no_new_label(fitted):
    model = sd.SWIFT(4, init=fitted.cp_, fixed_modes=["code"]).fit(BEFORE).without_samples()
    with pytest.raises(ValueError, match="factor of code is fixed"):
        model.update(GROWN)
    codes = model.factors_[1]
    np.testing.assert_allclose(
        model.update(GROWN.sel(code=BEFORE.labels["code"])).factors_[1], codes, atol=1e-12
    )


def test_an_array_grows_at_its_ends():
    dense = _tensor.to_dense()
    updated = sd.CPAPR(4).fit(dense[:270, :, :18]).update(dense)
    assert updated.objective_ == pytest.approx(sd.CPAPR(4).fit(dense).objective_, rel=5e-3)


def test_labels_that_the_data_lack_are_dropped_with_a_warning(fitted, caplog):
    updated = copy.copy(fitted).update(sd.read(EVENTS.query("month >= 2"), MODES, value="n"))
    assert list(updated.labels_["month"]) == list(range(2, 20))
    assert "lack 2 of the model's labels of month" in caplog.text


def test_what_cannot_be_updated_is_refused_and_the_model_stays(fitted):
    strangers = sd.read(EVENTS + np.array([0, 100, 100, 0]), MODES, value="n")
    for changes, tensor, message in [
        ({}, strangers, "share no label"),
        ({}, sd.read(EVENTS, MODES[:2]), "model's modes are"),
        ({"rank": 5}, GROWN, "call fit"),
        ({"costs": fitted.costs_}, GROWN, "labels of code have changed"),
    ]:
        model = copy.copy(fitted).set_params(**changes)
        with pytest.raises(ValueError, match=message):
            model.update(tensor)
        assert model.factors_ is fitted.factors_
    with pytest.raises(NotFittedError):
        sd.SWIFT(4).update(GROWN)


def test_other_factors_do_not_bring_back_the_samples(fitted):
    assert fitted.without_samples().with_factors(fitted.factors_[1:], BEFORE).fitted_.samples is None


def test_align_pairs_components_by_label_across_ranks_and_estimators(fitted):
    turned = fitted.with_factors([factor[:, [2, 0, 3, 1]] for factor in fitted.factors_[1:]], BEFORE)
    assert turned.objective_ == pytest.approx(fitted.objective_, rel=1e-3)
    pairs = sd.align(fitted, turned)
    assert list(pairs["b"]) == [1, 3, 0, 2]
    np.testing.assert_allclose(pairs["score"], 1, atol=1e-3)

    later = sd.CPAPR(5).fit(sd.read(EVENTS + np.array([1000, 0, 100, 0]), MODES, value="n"))
    pairs = sd.align(fitted, later)
    assert len(pairs) == 4
    assert pairs["score"].median() > 0.95
    with pytest.raises(ValueError, match="share no label of month"):
        sd.align(fitted, later, modes=["month"])
