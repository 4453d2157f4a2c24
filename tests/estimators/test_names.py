import copy

import pytest

import swiftdask as sd


@pytest.fixture
def model(clinic_model):
    return copy.copy(clinic_model)


def test_names_head_every_table_and_are_saved(model, clinic, tmp_path):
    model.rename({2: "sepsis <b>"}).save(tmp_path, samples=False)
    expected = ["component_0", "component_1", "sepsis <b>"]
    for named in model, sd.load_model(tmp_path):
        assert named.names_ == {2: "sepsis <b>"}
        assert list(named.transform(clinic[:2])) == list(named.factor(1)) == expected
        assert list(named.get_feature_names_out()) == expected
        assert set(named.components().query("component == 2")["name"]) == {"sepsis <b>"}
        assert "sepsis &lt;b&gt;" in named._repr_html_()


def test_names_are_given_by_list_number_or_name_and_taken_away(model):
    assert model.rename(["a", "b", None]).names_ == {0: "a", 1: "b"}
    assert model.rename({"a": "b", "b": "a", 2: "c"}).names_ == {0: "b", 1: "a", 2: "c"}
    assert list(model.rename([None] * 3).factor(1)) == [0, 1, 2]


def test_a_new_fit_forgets_the_names(model, clinic):
    assert model.rename({0: "a"}).set_params(max_iter=0).fit(clinic).names_ == {}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a"], "list of 3 names"),
        ("abc", "list of 3 names"),
        ({3: "a"}, "no component 3"),
        ({0: 5}, "must be some text"),
        ({0: "a", 1: "a"}, "'a' is taken"),
        ({0: "component_1"}, "taken"),
    ],
)
def test_bad_names_are_refused_and_change_nothing(model, names, message):
    with pytest.raises(ValueError, match=message):
        model.rename(names)
    assert model.names_ == {}
