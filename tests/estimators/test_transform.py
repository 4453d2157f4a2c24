import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import swiftdask as sd
from tests import reference

DATA, COSTS, FACTORS = reference.random_problem((8, 5, 4))
LABELS = {"patient": list("abcdefgh"), "code": ["1", "2", "3", "4", "5"], "drug": list("wxyz")}


def labelled(data, **labels):
    labels = labels or LABELS
    return sd.SparseTensor(np.argwhere(data), data[data > 0], data.shape, modes=list(labels), labels=labels)


@pytest.fixture(scope="module")
def model():
    return sd.SWIFT(3, lam=1, costs=COSTS, init=FACTORS).fit(labelled(DATA))


@pytest.mark.parametrize("mode", [0, 2])
def test_a_row_minimises_the_loss_of_the_other_modes(model, mode):
    costs = [None if other == mode else cost for other, cost in enumerate(COSTS)]

    def loss(row):
        factors = [row[None] if other == mode else factor for other, factor in enumerate(model.factors_)]
        return reference.objective(DATA.take([1], mode), reference.reconstruct(factors), costs, 10, 1)

    row = model.transform(DATA, mode=mode)[1]
    best = scipy.optimize.minimize(loss, row + 0.1, bounds=[(1e-9, None)] * 3, options={"maxiter": 12})
    assert loss(row) < best.fun + 1e-3


def test_a_row_does_not_depend_on_its_batch(model):
    data = np.concatenate([DATA, np.zeros((1, 5, 4)), 1000 * DATA[:1]])
    together = model.transform(data)
    np.testing.assert_allclose(np.vstack([model.transform(one[None]) for one in data]), together, atol=1e-9)
    assert not together[8].any()


def test_labels_are_matched_whatever_their_order_and_type(model):
    shuffled = labelled(
        DATA[:, ::-1].swapaxes(1, 2), patient=LABELS["patient"], drug=list("wxyz"), code=[5, 4, 3, 2, 1]
    )
    pd.testing.assert_frame_equal(model.transform(shuffled), model.transform(labelled(DATA)))


@pytest.mark.parametrize("stored", [False, True])
def test_least_squares_leaves_unseen_labels_out_and_reports_their_mass(stored, tmp_path):
    model = sd.CPNMU(3, init=FACTORS).fit(labelled(DATA))
    new = labelled(DATA[:, :, [3, 0, 1]], **LABELS | {"drug": ["z", "new", "x"]})
    if stored:
        sd.write_tensor(new, tmp_path / "new.zarr")
        new = sd.read(tmp_path / "new.zarr")
    with pytest.warns(sd.UnseenLabelsWarning, match=rf"mass of {DATA[:, :, 0].sum():.0f} .*1 of drug.*'new'"):
        loadings = model.transform(new)
    pd.testing.assert_frame_equal(loadings, model.transform(labelled(DATA * [0, 1, 0, 1])))
    with pytest.warns(sd.UnseenLabelsWarning):
        np.testing.assert_allclose(
            model.coverage(new), DATA[..., 1::2].sum((1, 2)) / DATA[..., [3, 0, 1]].sum((1, 2))
        )


@pytest.mark.filterwarnings("ignore::swiftdask.UnseenLabelsWarning")
@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPAPR])
@pytest.mark.parametrize("smoothing", [0, 200])
def test_an_entry_with_an_unknown_label_counts_through_its_others(estimator, smoothing, tmp_path):
    model = estimator(3, smoothing=smoothing, max_iter=10, tol=0).fit(labelled(DATA))
    data = DATA.copy()
    data[4:, 1:], data[4:, :, 1:] = 0, 0  # These samples have no label that the model has seen.
    new = labelled(data, **LABELS | {"code": ["new", *LABELS["code"][1:]], "drug": ["new", *"xyz"]})
    used = 1 - data[:4, 0, 0] / data[:4].sum((1, 2))
    np.testing.assert_allclose(model.coverage(new), [*used, 0, 0, 0, 0])
    rows = model.transform(new)
    assert list(rows.any(axis=1)) == [True] * 4 + [False] * 4
    np.testing.assert_allclose(model.transform(sd.write_tensor(new, tmp_path)), rows, atol=1e-9)
    assert np.isfinite(model.score(new))


def test_data_that_cannot_be_matched_is_refused(model):
    with pytest.raises(ValueError, match="'drug' has size 3 in the data but 4 in the model"):
        model.transform(DATA[:, :, :3])
    with pytest.raises(ValueError, match="model's modes are patient, code, drug"):
        model.transform(DATA[0])


def test_a_model_with_transport_on_its_samples_alone_still_transforms():
    model = sd.SWIFT(2, costs=[1 - np.eye(6), None]).fit(np.kron(np.diag([2.0, 1.0]), np.ones((3, 2))))
    assert list(model.transform(np.array([[0, 0, 1, 1], [1, 1, 0, 0]])).argmax(axis=1)) == [1, 0]


def test_fit_transform_is_fit_then_transform(model):
    loadings = sd.SWIFT(**model.get_params()).fit_transform(labelled(DATA))
    pd.testing.assert_frame_equal(loadings, model.transform(labelled(DATA)), check_exact=True)


def test_a_model_without_samples_refuses_another_mode(model, tmp_path):
    model.save(tmp_path / "bare.zarr", samples=False)
    with pytest.raises(ValueError, match="saved without its samples"):
        sd.load_model(tmp_path / "bare.zarr").transform(labelled(DATA), mode="drug")


def test_dates_in_other_bins_are_refused_unless_they_are_the_new_slices():
    events = pd.DataFrame(
        {"patient": list("abab"), "time": pd.date_range("2024-01-01", periods=4, freq="5D")}
    )
    weekly, daily = (
        sd.CPNMU(1, tol=0).fit(sd.read(events, "patient,time:week")),
        sd.read(events, "patient,time:day"),
    )
    with pytest.raises(ValueError, match="binned by week, but the data's by day"):
        weekly.transform(daily)
    with pytest.raises(ValueError, match="binned by week"):
        weekly.update(daily)
    assert len(weekly.transform(daily, mode="time")) == 16
