from collections import Counter

import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.io.tables.options import LIMITS
from tests.fixtures.tables import cells

DOSES = pd.DataFrame({"patient": list("aaabc"), "drug": list("xxyxz"), "dose": [2, 3, 0, 4, 5]})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"ax": 2, "ay": 1, "bx": 1, "cz": 1}),
        ({"value": "dose"}, {"ax": 5, "bx": 4, "cz": 5}),
        ({"value": "dose", "aggregate": "count"}, {"ax": 2, "ay": 1, "bx": 1, "cz": 1}),
        ({"value": "dose", "aggregate": "binary"}, {"ax": 1, "bx": 1, "cz": 1}),
        ({"min_count": 2}, {"ax": 2, "bx": 1}),
        ({"min_count": {"patient": 2}}, {"ax": 2, "ay": 1}),
    ],
)
def test_rows_are_aggregated(options, expected):
    tensor = sd.read(DOSES, modes=["patient", "drug"], **options)
    assert {"".join(key): value for key, value in cells(tensor).items()} == expected


def test_dropping_rare_labels_keeps_every_sample():
    assert sd.read(DOSES, modes=["patient", "drug"], min_count=2).shape == (3, 1)


def test_rows_with_an_empty_key_or_value_are_counted_and_reported(saved, caplog):
    path = saved("patient,drug,dose\na,x,1\n,y,2\nb, ,oops\nc,x,\n")
    tensor = sd.read(path, modes=["patient", "drug"], value="dose", skip_empty_values=True)
    assert cells(tensor) == {("a", "x"): 1}
    assert tensor.shape == (1, 1)
    assert [tensor.attrs[name] for name in ("rows", "empty_keys", "empty_values")] == [4, 2, 1]
    assert "2 of 4 rows for an empty patient or drug" in caplog.text
    assert "1 of 4 rows for an empty dose" in caplog.text


def test_a_frame_is_left_alone_and_its_index_counts_as_columns():
    frame = DOSES.set_index(["patient", "drug"]).assign(dose=[1, 1, np.nan, 1, 1])
    before = frame.copy()
    with pytest.raises(ValueError, match="Row 2: dose is empty or NaN"):
        sd.read(frame, modes=["patient", "drug"], value="dose")
    assert sd.read(frame, modes=["patient", "drug"]).sum() == 5
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": None}, "needs modes.*'patient', 'drug', 'dose'"),
        ({"modes": ["drug", "drug"]}, "must be different columns"),
        ({"aggregate": "mean"}, "aggregate must be one of"),
        ({"min_count": {"dose": 2}}, "min_count names 'dose'"),
        ({"min_count": 0.5}, "min_count must be"),
        ({"on": "patient"}, "no table to join"),
        ({"observed": np.ones((3, 3))}, "a path or a data frame, not this ndarray"),
        ({"totals": True}, "totals must be a list"),
        ({"sep": ";"}, "no option 'sep'"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sd.read(DOSES, **({"modes": ["patient", "drug"]} | options))


def records(column, seed):
    rng = np.random.default_rng(seed)
    draws = {"patient": rng.integers(8, size=60), "visit": rng.integers(4, size=60)}
    return pd.DataFrame(
        draws | {column: rng.choice(list("pqrs"), 60), f"{column}_dose": rng.integers(1, 9, 60)}
    )


@pytest.mark.parametrize("on", [None, ["visit"], ["patient", "visit"]])
@pytest.mark.parametrize("value", [None, "drug_dose"])
def test_a_join_counts_each_meeting_once(tmp_path, on, value):
    diagnoses, drugs = records("diagnosis", 0), records("drug", 1)
    drugs.to_csv(tmp_path / "drugs.csv", index=False)  # Its keys become text, and must still match.
    modes = ["patient", "diagnosis", "drug"]
    tensor = sd.read(diagnoses, modes, value, join=tmp_path / "drugs.csv", on=on)

    if on is None:
        diagnoses, drugs = diagnoses.assign(visit=0), drugs.assign(visit=0)
    given = drugs.to_numpy().tolist() if value else {(*row[:3], 1) for row in drugs.to_numpy().tolist()}
    expected = Counter()
    for patient, visit, diagnosis in {tuple(row[:3]) for row in diagnoses.to_numpy().tolist()}:
        for *keys, drug, amount in given:
            if keys == [patient, visit]:
                expected[str(patient), diagnosis, drug] += amount
    assert cells(tensor) == expected


def test_a_join_reports_rows_without_a_match(caplog):
    diagnoses = pd.DataFrame({"patient": list("abd"), "diagnosis": list("uvw")})
    tensor = sd.read(diagnoses, ["patient", "diagnosis", "drug"], join=DOSES)
    assert tensor.shape == (2, 2, 2)
    assert "2 of 8 rows for no match" in caplog.text


def test_a_join_that_is_empty_or_too_large_is_refused(monkeypatch):
    modes = ["patient", "diagnosis", "drug"]
    with pytest.raises(ValueError, match="no patient in common"):
        sd.read(pd.DataFrame({"patient": ["A"], "diagnosis": ["u"]}), modes, join=DOSES)
    monkeypatch.setitem(LIMITS, "rows", 5)
    with pytest.raises(ValueError, match="The join on patient has more than 5 rows"):
        sd.read(pd.DataFrame({"patient": "a", "diagnosis": list("uvw")}), modes, join=DOSES)
