import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import median_abs_deviation, spearmanr
from sklearn.metrics import roc_auc_score

import swiftdask as sd
from swiftdask.tensor.exposure import Exposure
from tests.fixtures.clinic import labelled, planted_factors
from tests.fixtures.exposures import KINDS, random_exposure
from tests.reference import reconstruct

SHUFFLED, PILED = slice(0, 10), slice(10, 20)


@pytest.fixture(scope="module")
def counts():
    """Samples of 15 to 5,000 events. Each kind of anomaly covers that whole range of sizes."""
    rng = np.random.default_rng(0)
    chances = reconstruct([rng.dirichlet(np.full(4, 0.3), 400), *planted_factors((30, 20), 4, rng)])
    chances = chances.reshape(400, -1)
    chances[SHUFFLED] = rng.permuted(chances[SHUFFLED], axis=1)
    chances[PILED] *= 0.2
    for row in chances[PILED]:
        row[rng.choice(600, p=row / row.sum())] += 0.8
    sizes = np.concatenate([np.geomspace(15, 5000, n) for n in (10, 10, 380)]).astype(int)
    return rng.multinomial(sizes, chances / chances.sum(axis=1, keepdims=True)).reshape(400, 30, 20)


@pytest.fixture(scope="module")
def model(counts):
    return sd.SWIFT(4, n_jobs=1).fit(counts)


def test_planted_anomalies_stand_out_at_every_size(counts, model):
    scores, sizes = sd.anomaly_scores(model, counts).to_numpy(), counts.sum(axis=(1, 2))
    is_planted = np.arange(400) < 20
    assert roc_auc_score(is_planted, sizes) == pytest.approx(0.5, abs=0.05)
    assert roc_auc_score(is_planted, scores) > 0.97
    for half in sizes < 250, sizes >= 250:
        assert roc_auc_score(is_planted[half], scores[half]) > 0.93
    assert abs(spearmanr(scores[~is_planted], sizes[~is_planted]).statistic) < 0.2


def test_an_ordinary_sample_far_outside_the_sizes_of_the_reference_is_no_anomaly(counts, model):
    large = counts[-100:]
    chances = (large[-20:].sum(axis=0) / large[-20:].sum()).ravel()
    new = np.random.default_rng(1).multinomial([3, 10, 10**7], chances).reshape(3, 30, 20)
    assert sd.anomaly_scores(model, new, reference=large).max() < 4


def test_with_a_reference_a_score_does_not_depend_on_the_batch(counts, model):
    alone = sd.anomaly_scores(model, counts[3:4], reference=counts)
    assert_allclose(alone, sd.anomaly_scores(model, counts)[3:4], rtol=1e-3)
    with pytest.raises(ValueError, match="Give reference"):
        sd.anomaly_scores(model, counts[:4])


def test_the_volume_is_a_robust_z_score_of_the_logarithm_of_the_sum(counts, model):
    logs = np.log(counts.sum(axis=(1, 2)))
    expected = (logs - np.median(logs)) / median_abs_deviation(logs, scale="normal")
    assert_allclose(sd.anomalies(model, counts)["volume"], expected, atol=1e-3)


def test_without_peers_the_surprise_of_poisson_counts_is_standard_normal():
    counts = np.random.default_rng(0).poisson(50, (40, 1000))
    model = sd.CPAPR(1, n_jobs=1).fit(counts[1:])
    table = sd.explain(model, counts[:1], 0, reference=np.eye(1, 1000))
    assert table["surprise"].std() == pytest.approx(1, abs=0.08)


def test_scores_do_not_depend_on_the_unit(counts, model):
    assert_allclose(sd.anomaly_scores(model, counts * 1e-3), sd.anomaly_scores(model, counts), atol=1e-3)


def test_unseen_labels_are_anomalous_and_an_empty_sample_has_no_score(clinic, clinic_model):
    array = np.zeros((2, 1, 20))
    array[0] = 5
    new = labelled(array, patient=["strange", "empty"], drug=["new"], week=clinic.labels["week"])
    with pytest.warns(sd.UnseenLabelsWarning):
        scores = sd.anomaly_scores(clinic_model, new, reference=clinic)
    assert scores["strange"] > 10
    assert np.isnan(scores["empty"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPALS])
def test_a_date_can_be_scored(clinic, estimator):
    array = clinic.to_dense()
    array[:, :, 6] = array[::-1, ::-1, 6]
    tensor = labelled(array, **clinic.labels)
    scores = sd.anomaly_scores(estimator(3, n_jobs=1).fit(tensor), tensor, mode="week")
    assert scores.idxmax() == clinic.labels["week"][6]


def test_a_store_on_a_cluster_scores_alike_without_the_samples(
    clinic, clinic_store, clinic_model, clinic_model_without_samples, client
):
    found = sd.anomaly_scores(clinic_model_without_samples, clinic_store, client=client)
    assert_allclose(found, sd.anomaly_scores(clinic_model, clinic), atol=0.01)
    with pytest.raises(ValueError, match="without its samples"):
        sd.anomaly_scores(clinic_model_without_samples, clinic, mode="week")


@pytest.fixture(scope="module")
def days():
    """Morning and evening traffic, with quiet weekends. Day 3 lacks an airport, and day 9 its evening."""
    rng = np.random.default_rng(0)
    hours = np.kron(np.eye(2), np.ones((4, 1))) / 4
    rows = rng.normal(3000, 100, (120, 2)) * np.where(np.arange(120) % 7 == 5, 0.8, 1)[:, None]
    means = reconstruct([rows, rng.dirichlet(np.full(20, 5), 2).T, hours])
    means[3, 7] *= 0.15
    means[9, :, 4:] = 0
    means[15] *= 3
    return labelled(
        rng.poisson(means), day=np.arange(120), airport=list("ABCDEFGHIJKLMNOPQRST"), hour=range(8)
    )


def test_what_is_missing_is_an_anomaly_and_a_large_volume_is_not(days):
    table = sd.anomalies(sd.CPAPR(2, n_jobs=1).fit(days), days)
    assert table.index[table["score"] > 4].tolist() == [3, 9]
    assert table.loc[3, ["mode", "label", "observed"]].tolist() == [
        "airport",
        "H",
        days[3].to_dense()[0, 7].sum(),
    ]
    assert table.loc[9, ["mode", "observed"]].tolist() == ["hour", 0]
    assert table.loc[15, "volume"] > 4 > -4 > table.loc[9, "volume"]


def test_a_sample_does_not_hide_what_it_lacks_by_being_small():
    """Both new days have a fifth of the usual traffic, and the first has none at all at its first airport."""
    rng = np.random.default_rng(0)
    means = np.full((100, 10, 40), 3)
    ordinary, new = rng.poisson(means), rng.poisson(means[:2] / 5)
    new[0, 0] = 0
    model = sd.CPAPR(1, n_jobs=1).fit(ordinary)
    closed, quiet = sd.anomaly_scores(model, new, reference=ordinary)
    assert closed > 4 > quiet


def test_a_sample_is_explained_by_label_and_by_component(days):
    model = sd.CPAPR(2, n_jobs=1).fit(days).rename({0: "first"})
    table, day = sd.explain(model, days, 3), days[3].to_dense()[0]
    assert table.loc[0, ["mode", "label"]].tolist() == ["airport", "H"]
    assert table["surprise"][0] < -4
    airports = table[table["mode"] == "airport"].sort_values("label")
    assert_allclose(airports["observed"], day.sum(axis=1))
    assert_allclose(
        airports["expected"], model.reconstruct({"day": 3, "airport": airports["label"]}), rtol=0.02
    )
    assert_allclose(airports["first"] + airports["component_1"], airports["observed"])
    morning = model.factors_[2][0].argmax()
    assert table.attrs["shares"][morning] == pytest.approx(day[:, :4].sum() / day.sum(), abs=0.04)
    assert set(table.query("mode == 'hour' and label in [0, 1, 2, 3]")["component"]) == {morning}
    assert sd.explain(model, days[3], 3)["label"][0] == "H"
    with pytest.raises(ValueError, match="no day"):
        sd.explain(model, days, 999)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_expected_of_unobserved_cells(kind):
    rng, shape = np.random.default_rng(0), (60, 9, 8)
    exposure, dense = random_exposure(kind, shape, rng)
    counts = rng.poisson(dense * reconstruct(planted_factors(shape, 2, rng), 30_000))
    X = sd.SparseTensor(np.argwhere(counts), counts[counts > 0], shape, exposure=exposure)
    model, sample = sd.CPAPR(2, tol=1e-8, n_jobs=1).fit(X), counts.sum(axis=(1, 2)).argmax()
    assert sd.anomaly_scores(model, X).max() < 4.5
    means = (dense * reconstruct(model.factors_, model.weights_))[sample]
    table = sd.explain(model, X[sample], 0).sort_values(["mode", "label"])
    assert_allclose(table["expected"], [*means.sum(axis=1), *means.sum(axis=0)], rtol=0.02, atol=0.05)


@pytest.mark.filterwarnings("ignore::swiftdask.UnseenLabelsWarning")
@pytest.mark.parametrize("order", [2, 3])
def test_an_unseen_sibling_is_ordinary_and_a_sample_that_matches_nothing_has_no_score(order):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 30)
    codes = [
        f"{'heart' if patient % 2 else 'lung'}|{rng.choice(4, p=[0.25, 0.4, 0.25, 0.1])}"
        for patient in patients
    ]
    events = pd.DataFrame({"patient": patients, "code": codes, "ward": rng.integers(3, size=1800)}).iloc[
        :, :order
    ]
    X = sd.read(events, list(events))
    model = sd.SWIFT(2, costs={"code": sd.costs.Hierarchy(separator="|")}, n_jobs=1).fit(X)
    one = events[events["patient"] == 1]
    new = pd.concat(
        [
            one.replace("heart|0", "heart|new"),
            one.replace("heart|0", "skin|new").assign(patient=2),
            one.assign(patient=3, code="skin|new", ward=9),
        ]
    )
    new = sd.read(new, list(events))
    sibling, stranger, nothing = sd.anomaly_scores(model, new, reference=X)
    assert sibling < 4 < stranger
    assert np.isnan(nothing)
    explained = sd.explain(model, new, 1).set_index("label")
    assert explained.loc["heart|new", "component"] == explained.loc["heart|1", "component"]
    with pytest.raises(ValueError, match="nothing to explain"):
        sd.explain(model, new, 3)
    moves = sd.transfers(model, new, "code", sample=1).query("target == 'heart|new'")
    assert moves.loc[moves["source"].str.startswith("heart"), "share"].sum() > 0.95


def two_assays(rng, size, with_first, first, second):
    """Every sample holds the second assay's means, and some hold the first's too."""
    return rng.poisson(np.hstack([np.outer(np.arange(size) < with_first, first), np.tile(second, (size, 1))]))


@pytest.mark.parametrize(("first", "second"), [([12] * 6, [6] * 8), ([200] * 3, [1] * 80)])
@pytest.mark.parametrize("with_first", [150, 300])
def test_a_sample_in_which_an_assay_was_not_observed_is_ordinary(first, second, with_first):
    counts = two_assays(np.random.default_rng(0), 300, with_first, first, second)
    mask = np.outer(np.arange(300) < 12, np.arange(counts.shape[1]) < len(first))
    X = sd.read(np.ma.array(counts, mask=mask))
    table = sd.anomalies(sd.CPAPR(2, n_jobs=1).fit(X), X)[:12]
    assert table["score"].max() < 4
    assert table["volume"].abs().max() < 4


@pytest.mark.parametrize(
    "first", [[15] * 8, [1] * 100, np.geomspace(0.1, 200, 30)], ids=["narrow", "broad", "skewed"]
)
@pytest.mark.parametrize(("size", "count"), [(66, 22), (300, 24)])
def test_a_larger_kind_of_sample_is_ordinary(first, size, count):
    counts = two_assays(np.random.default_rng(0), size, count, first, [6] * 10)
    assert sd.anomaly_scores(sd.CPAPR(2, n_jobs=1).fit(counts), counts)[:count].max() < 4


def test_a_batch_of_anomalies_is_not_taken_for_a_kind():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(4, 0.3), 300) @ rng.dirichlet(np.full(60, 0.3), 4)
    chances[:30] = rng.permuted(chances[:30], axis=1)
    counts = rng.poisson(100 * chances)
    scores = sd.anomaly_scores(sd.CPAPR(4, n_jobs=1).fit(counts), counts)
    assert (scores[:30] > 4).mean() > 0.9
    assert scores[30:].max() < 4


def test_the_order_of_samples_with_tied_sizes_changes_nothing():
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(3, 8), 500) @ rng.dirichlet(np.ones(12), 3)
    counts, order = rng.multinomial(rng.choice([40, 41, 90], 500), chances), rng.permutation(500)
    model = sd.CPAPR(3, n_jobs=1).fit(counts)
    ours, theirs = (sd.anomalies(model, X)[["score", "volume", "expected"]] for X in (counts, counts[order]))
    assert_allclose(ours.iloc[order], theirs, atol=1e-3)


def test_an_empty_day_has_the_lowest_volume_unless_it_was_not_observed():
    counts = np.random.default_rng(0).poisson(30, (40, 10))
    counts[[5, 6]] = 0
    X = sd.read(np.ma.array(counts, mask=np.outer(np.arange(40) == 6, np.ones(10))))
    volumes = sd.anomalies(sd.CPAPR(1, n_jobs=1).fit(X), X)["volume"]
    assert -np.inf < volumes[5] < -50
    assert volumes.isna().tolist() == [day == 6 for day in range(40)]


def test_memory_follows_the_spans_and_not_their_days():
    rng, shape = np.random.default_rng(0), (2000, 10, 5000)
    exposure = Exposure.of(shape, (0, 2), [np.arange(2000), np.zeros(2000)], 4000)
    X = sd.SparseTensor(
        rng.integers([2000, 10, 4000], size=(9000, 3)), np.ones(9000), shape, exposure=exposure
    )
    model = sd.CPAPR(2, max_iter=1, tol=0, n_jobs=1).fit(X)
    sd.explain(model, X[:20], 3)
    tracemalloc.start()
    sd.explain(model, X, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000 * 4000 / 2
