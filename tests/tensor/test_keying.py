"""Keying a user's table by a mode's labels."""

import pandas as pd
import pytest

from swiftdask.tensor.keying import NULL_WORDS, by_position, keyed, matching, one_each, without_words

LABELS = pd.Index(["a", "b", "c"], name="drug")


@pytest.mark.parametrize(
    "key", [{"station_id": [2, 0, 1]}, {"station": ["2", "0", "1"]}, {"START": [2, 0, 1]}], ids=str
)
def test_row_numbers_are_not_taken_for_labels(key):
    labels = pd.Index([1, 2], name="start")
    rows = by_position(keyed(pd.DataFrame(key | {"x": [20, 0, 10]}), labels), labels)
    assert rows.to_dict() == {"x": {0: 10, 1: 20}}


def test_a_first_feature_is_not_taken_for_labels():
    table = pd.DataFrame({"x": [1, 0], "y": [5, 6]})
    assert keyed(table, pd.Index([0, 1])).equals(table)


@pytest.mark.parametrize("table", [{"c": 3, "a": 1, "b": 2}, [1, 2, 3], pd.Series([2, 3, 1], list("bca"))])
def test_every_form_gives_the_same_rows(table):
    assert by_position(keyed(table, LABELS), LABELS)[0].tolist() == [1, 2, 3]


def test_copies_count_once_and_disagreements_are_refused_or_left_out():
    rows = by_position(pd.Series([1, 2, 1, 3], list("abab")), LABELS)
    assert one_each(rows, LABELS, None).to_dict() == {0: 1}
    with pytest.raises(ValueError, match="The doses hold 'b' more than once"):
        one_each(rows, LABELS, "The doses")


def test_a_column_for_other_labels_is_refused():
    with pytest.raises(ValueError, match="The names are for 'x', but the labels of drug are 'a'"):
        matching(pd.Series({"x": "aspirin"}), LABELS, "The names")


def test_na_is_a_gap_except_among_names():
    cells = pd.Series(["NA", "NULL", "EU"])
    assert without_words(cells).isna().tolist() == [True, True, False]
    assert without_words(cells, NULL_WORDS).isna().tolist() == [False, True, False]
