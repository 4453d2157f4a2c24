import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

import swiftdask as sd
from swiftdask.estimators.names import ESTIMATORS, named_estimator

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["labelled", "unlabelled"])
def tensor(request, clinic):
    return (
        clinic if request.param == "labelled" else sd.SparseTensor(clinic.coords, clinic.values, clinic.shape)
    )


@pytest.fixture
def outcomes(clinic_model):
    return clinic_model.factors_[0].argmax(axis=1)


def classifier(estimator):
    return make_pipeline(estimator.set_params(max_iter=10, n_jobs=1), Normalizer(), LogisticRegression())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learns_own_checks_pass(name):
    check_estimator(named_estimator(name).set_params(rank=2, max_iter=2, n_jobs=1))


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_seeds_each_fit_anew_and_is_saved_as_a_seed(clinic, generator, tmp_path):
    first, second = (sd.CPAPR(2, init="random", max_iter=0, random_state=generator(1)) for _ in range(2))
    start = first.fit(clinic).factors_[1]
    assert_allclose(second.fit(clinic).factors_[1], start)
    first.save(tmp_path)
    assert not np.allclose(first.fit(clinic).factors_[1], start)
    assert_allclose(sd.load_model(tmp_path).fit(clinic).factors_[1], first.factors_[1])


def test_a_clone_has_the_parameters_and_none_of_the_fit(clinic):
    costs = {"drug": 1 - np.eye(14), "week": sd.costs.Line(scale=14)}
    model = sd.SWIFT(2, costs=costs, lam=[1, 5], max_iter=3).fit(clinic)
    copy = clone(model)
    assert not hasattr(copy, "factors_")
    assert_allclose(copy.fit(clinic).weights_, model.weights_)


@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPAPR, sd.SupervisedCP])
def test_a_pipeline_is_cross_validated_by_sample(tensor, outcomes, estimator):
    scores = cross_val_score(classifier(estimator(3)), tensor, outcomes, cv=2, error_score="raise")
    assert scores.mean() > 0.75


def test_a_grid_search_over_a_pipeline_finds_enough_components(tensor, outcomes):
    search = GridSearchCV(classifier(sd.SWIFT()), {"swift__rank": [1, 3]}, cv=2, error_score="raise")
    assert search.fit(tensor, outcomes).best_params_ == {"swift__rank": 3}


@pytest.mark.parametrize("estimator", [sd.SWIFT, sd.CPALS])
def test_a_grid_search_needs_no_outcomes(tensor, estimator):
    search = GridSearchCV(estimator(max_iter=20, n_jobs=1), {"rank": [1, 2, 3]}, cv=2, error_score="raise")
    scores = search.fit(tensor).cv_results_["mean_test_score"]
    assert scores[0] == pytest.approx(0, abs=1e-6)
    assert search.best_params_ == {"rank": 3}


def test_a_model_scores_alike_from_a_store_and_without_its_samples(
    clinic, clinic_store, clinic_model, clinic_model_without_samples
):
    assert clinic_model_without_samples.score(clinic_store) == pytest.approx(
        clinic_model.score(clinic), rel=1e-3
    )


def test_data_that_the_model_cannot_use_get_no_score(clinic, clinic_model):
    coords = np.zeros((1, clinic.ndim), dtype=int)
    labels = {mode: ["never seen"] for mode in clinic.modes}
    strangers = sd.SparseTensor(coords, [1.0], (1,) * clinic.ndim, modes=clinic.modes, labels=labels)
    with pytest.raises(ValueError, match="Nothing can be scored"), pytest.warns(sd.UnseenLabelsWarning):
        clinic_model.score(strangers)


def test_fit_transform_is_fit_then_transform(tensor):
    model = sd.SWIFT(3, max_iter=5)
    assert_allclose(clone(model).fit_transform(tensor), model.fit(tensor).transform(tensor))


def test_features_are_named_through_a_pipeline(tensor, outcomes):
    train, test, known, _ = train_test_split(tensor, outcomes, random_state=0)
    steps = classifier(sd.SWIFT(2)).set_output(transform="pandas").fit(train, known)[:-1]
    features = steps.transform(test)
    assert (
        steps.get_feature_names_out().tolist() == features.columns.tolist() == ["component_0", "component_1"]
    )
    assert features.index.equals(test.labels[test.modes[0]])


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_set_output_chooses_the_container_and_leaves_a_file_alone(container, tmp_path):
    counts = np.arange(12.0).reshape(4, 3)
    model = sd.CPAPR(2).fit(counts).set_output(transform=container)
    assert type(model.transform(counts)).__module__.startswith(container)
    assert model.transform(counts, output=tmp_path / "rows.csv") is None
    assert len((tmp_path / "rows.csv").read_text().splitlines()) == 5
