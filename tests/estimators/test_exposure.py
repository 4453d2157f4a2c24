"""Estimators on data that were observed only in part, or in periods that the model has not seen."""

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from benchmarks.longitudinal import panel
from swiftdask.estimators.names import ESTIMATORS, named_estimator
from tests.reference import match_score

TENSOR, TRUTH = panel(700, rank=3, codes=40)


@pytest.fixture(scope="module", params=[sd.SWIFT, sd.CPAPR])
def model(request):
    return request.param(3).fit(TENSOR)


def later(tensor):
    """Return the same entries, a hundred months on."""
    labels = {"mode2": pd.Index(np.arange(48) + 100)}
    return sd.SparseTensor(
        tensor.coords, tensor.values, tensor.shape, labels=labels, exposure=tensor.exposure
    )


def test_spans_reveal_the_seasons_that_zeros_would_hide(model):
    assert match_score(model.factors_[1:], TRUTH) > 0.97
    assert match_score(type(model)(3).fit(TENSOR.with_exposure(None)).factors_[1:], TRUTH) < 0.7


def test_sizes_add_up_to_the_data_and_unobserved_cells_are_filled_in(model):
    assert model.summary().sizes.sum() == pytest.approx(TENSOR.sum(), rel=1e-4)
    assert (np.diff(model.summary().sizes) < 0).all()
    by_month = model.reconstruct({"mode2": range(48)})
    assert by_month.mean() == pytest.approx(4 * len(TENSOR), rel=0.1)


def test_the_score_gives_no_credit_for_the_spans_and_prefers_the_true_rank(model):
    train, test = TENSOR[:500], TENSOR[500:]
    one, three = (type(model)(rank).fit(train).score(test) for rank in (1, 3))
    assert one == pytest.approx(0, abs=1e-3)
    assert three > 0.1


def test_a_model_without_samples_holds_no_span_and_gives_the_same_numbers(model, tmp_path):
    model.save(tmp_path, samples=False)
    bare = sd.load_model(tmp_path)
    assert bare.exposure_ is None
    assert bare.score(TENSOR) == pytest.approx(model.score(TENSOR))
    pd.testing.assert_frame_equal(bare.summary().table(), model.summary().table())
    np.testing.assert_allclose(bare.transform(TENSOR[:9]), model.transform(TENSOR[:9]))


def test_a_saved_model_keeps_its_exposure(model, tmp_path):
    model.save(tmp_path)
    np.testing.assert_allclose(sd.load_model(tmp_path).calibrated().weights, model.calibrated().weights)


def test_samples_are_scored_over_new_periods_as_rates(model):
    rows, expected = model.transform(later(TENSOR), over="mode2"), model.transform(TENSOR)
    assert np.mean(rows.argmax(axis=1) == expected.argmax(axis=1)) > 0.9
    assert np.median(rows.sum(axis=1) / np.maximum(expected.sum(axis=1), 1)) == pytest.approx(1, abs=0.1)
    assert model.coverage(later(TENSOR), over=[2]).median() == 1
    assert model.score(later(TENSOR), over=-1) > 0.1
    with pytest.raises(ValueError, match="whose rows are wanted"):
        model.transform(TENSOR, over=0)


def test_over_a_mode_the_poisson_rows_are_those_of_the_tensor_summed_along_it():
    dense = TENSOR[:50].to_dense()
    model = sd.CPAPR(3).fit(TENSOR)
    marginal = sd.CPAPR(3, init=[np.ones((50, 3)), model.factors_[1]], max_iter=0).fit(dense.sum(axis=2))
    order = (model.factors_[1].T @ marginal.factors_[1]).argmax(axis=1)
    expected = marginal.transform(dense[..., :30].sum(axis=2))[:, order]
    np.testing.assert_allclose(model.transform(dense[..., :30], over=2), expected, rtol=0.02, atol=0.1)


@pytest.mark.parametrize("estimator", [sd.SWIFT(3, smoothing=200), sd.CPNMU(3), sd.GCP(3)], ids=repr)
def test_over_a_mode_its_labels_and_their_order_do_not_matter(estimator):
    dense = TENSOR[:40].to_dense()
    model = estimator.set_params(max_iter=3, tol=0).fit(dense)
    rows = model.transform(dense[..., :30], over=2)
    assert rows.any()
    np.testing.assert_allclose(model.transform(dense[..., 29::-1], over=2), rows, rtol=1e-3, atol=1e-3)


def test_an_update_takes_in_new_members_and_months_with_their_spans(model):
    earlier = type(model)(3).fit(TENSOR[:630].sel(mode2=range(44)))
    with pytest.raises(ValueError, match="Read the data with observed"):
        earlier.without_samples().update(TENSOR.with_exposure(None))
    assert earlier.update(TENSOR).objective_ < model.objective_ + 0.005 * abs(model.objective_)


@pytest.mark.parametrize("name", sorted(set(ESTIMATORS) - {"swift", "cp-apr"}))
def test_the_other_estimators_refuse_an_exposure(name):
    estimator, few = named_estimator(name).set_params(rank=2, max_iter=0), TENSOR[:20]
    with pytest.raises(ValueError, match="unobserved cells for zeros"):
        estimator.fit(few, np.arange(20) % 2)
    estimator.fit(few.with_exposure(None), np.arange(20) % 2)
    for method in estimator.transform, estimator.update:
        with pytest.raises(ValueError, match="unobserved cells for zeros"):
            method(few)


def test_the_published_iteration_refuses_an_exposure():
    with pytest.raises(ValueError, match="unobserved cells for zeros"):
        sd.SWIFT(2, method="paper").fit(TENSOR)


@pytest.mark.parametrize("kind", [sd.SWIFT, sd.CPAPR])
def test_a_row_over_new_periods_is_a_rate_over_the_models_whatever_its_batch(kind):
    def read(months):
        events = [(member, code, month) for member, own in months.items() for code in "ab" for month in own]
        spans = [(member, own[0], own[-1]) for member, own in months.items()]
        return sd.read(
            pd.DataFrame(events, columns=["member", "code", "month"]),
            modes=["member", "code", "month"],
            observed=pd.DataFrame(spans, columns=["member", "start", "end"]),
        )

    model = kind(1).fit(read({"p": range(6), "q": range(2, 6)}))
    batches = {"r": range(10, 12)}, {"r": range(10, 12), "s": range(8, 30)}
    alone, together = (model.transform(read(batch), over="month").loc["r", 0] for batch in batches)
    assert alone == pytest.approx(together, rel=0.04)
    assert alone == pytest.approx(12, rel=0.1)  # Two events a month, over the model's six months.
