import logging
import warnings

import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import swiftdask as sd
from swiftdask.service.privacy import PrivateFormatter
from swiftdask.tensor.labels import listing

LABELS = [
    216951,
    "O'Brien",
    'say "when"',
    "a'b\"c",
    "two\nlines",
    "end\\",
    "month",
    pd.Timestamp("1970-03-04"),
]
PATIENTS = pd.Index(["Quimby", "Zwicky", "Xiang"])


@pytest.fixture
def formatter():
    formatter = PrivateFormatter()
    formatter.public = {"patient", "drug"}
    return formatter


def failure(formatter, action):
    """Return the log's entry for an action that fails."""
    with pytest.raises((ValueError, LookupError, OSError)) as raised:
        action()
    record = {
        "name": "swiftdask.job",
        "msg": "The job failed.",
        "exc_info": (raised.type, raised.value, raised.tb),
    }
    return formatter.format(logging.makeLogRecord(record))


def test_a_count_is_kept_and_a_number_that_may_be_a_label_is_not(formatter):
    message = "it needs a row for each of 1,234 indices, but has shape {}."
    assert formatter.text(message.format(77)) == message.format("<withheld>")
    assert "Quimby" not in formatter.text(message.replace("1,234", "Quimby"))


@pytest.mark.parametrize("label", LABELS, ids=repr)
def test_a_label_is_withheld_and_the_wording_is_kept(formatter, label):
    message = "There is no patient {}. Give labels that the data has."
    assert formatter.text(message.format(listing(pd.Index([label])))) == message.format("<withheld>")


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        (pd.Series("oncology", PATIENTS), "cost of mode 'patient'"),
        (sd.costs.Line(pd.Series(["oncology", "7731", "7731"], PATIENTS)), "must be numbers"),
        (sd.costs.Haversine(pd.DataFrame({"lat": 7731.0, "lon": 1.0}, PATIENTS)), "latitude"),
        (pd.DataFrame(-7731.0, PATIENTS, PATIENTS), "negative"),
    ],
)
def test_a_fit_s_error_gives_its_cause_and_nothing_of_a_sample(formatter, cost, cause):
    X = sd.read(pd.DataFrame({"patient": PATIENTS, "drug": list("abc")}), ["patient", "drug"])
    entry = failure(formatter, lambda: sd.SWIFT(1, costs={"patient": cost}).fit(X))
    assert cause in entry.rpartition("ValueError")[2]
    assert not [secret for secret in (*PATIENTS, "oncology", "7731") if secret in entry]


def test_another_library_s_error_keeps_its_class_and_frames(formatter, tmp_path):
    entry = failure(formatter, lambda: pd.Series([1]).loc[PATIENTS[0]])
    assert "in __getitem__" in entry
    assert entry.endswith("KeyError: <withheld>")
    entry = failure(formatter, (tmp_path / PATIENTS[0]).read_text)
    assert entry.endswith("FileNotFoundError: No such file or directory")


def test_what_never_sees_data_is_kept_whole(formatter, tmp_path):
    entry = failure(formatter, lambda: sd.load_model(tmp_path))
    assert entry.endswith(f"There is no model at {tmp_path}: it does not exist, or is empty.")
    said = [
        formatter.warning(warnings.WarningMessage("After 7731", category, "", 0))
        for category in (ConvergenceWarning, UserWarning)
    ]
    assert said == ["After 7731", "<withheld>"]
