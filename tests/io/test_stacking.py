"""Stacking tensors, and reading new data by part."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.parts import mode_range, mode_ranges, stacked_labels
from swiftdask.tensor.views import renumbered
from tests.fixtures.tables import weights

DIAGNOSES = pd.DataFrame({"stay": list("aabd"), "icd": [7, 401, 401, 7], "day": [0, 1, 1, 3]})
DRUGS = pd.DataFrame({"stay": list("bbc"), "name": ["7", "x", "x"], "day": [1, 2, 2]})
SPANS = pd.DataFrame({"stay": list("bc"), "start": [1, 2], "end": [2, 2]})
DENSE = [[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 1], [1, 0, 0, 0]]


def tables(*further, **drug_options):
    return {
        "diagnosis": sd.read(DIAGNOSES, ["stay", "icd", *further]),
        "drug": sd.read(DRUGS, ["stay", "name", *further], **drug_options),
    }


def assert_same(tensor, expected):
    assert (tensor.modes, tensor.attrs) == (expected.modes, expected.attrs)
    for mode in tensor.modes:
        assert tensor.labels[mode].tolist() == expected.labels[mode].tolist()
    assert tensor.load().fingerprint() == expected.fingerprint()


def test_tables_lie_side_by_side_and_no_sample_is_lost():
    X = sd.stack(tables())
    assert X.labels["stay"].tolist() == list("abcd")
    assert X.labels["feature"].tolist() == ["diagnosis:7", "diagnosis:401", "drug:7", "drug:x"]
    assert X.to_dense().tolist() == DENSE
    assert (X.exposure, X.attrs["ledger"]["kept"]) == (None, {"rows": 7, "sum": 7})
    assert mode_ranges(X.modes, X.shape, X.parts) == {
        "stay": (0, range(4)),
        "diagnosis": (1, range(2)),
        "drug": (1, range(2, 4)),
    }
    with pytest.raises(ValueError, match=r"modes and parts are .*, diagnosis, drug"):
        mode_range("icd", X.modes, X.shape, X.parts)
    assert tables()["drug"].parts == {}


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([3, 10]),
        pd.Index([0.5, 2.0]),
        pd.Index(["a:b", "007"]),
        pd.RangeIndex(2),
        pd.DatetimeIndex(["2024-01-01", "2024-01-01 12:30"]),
        pd.period_range("2024-01", periods=2, freq="M"),
        pd.CategoricalIndex(["low", "high"], ["low", "high"], ordered=True),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_a_part_keeps_the_type_of_its_labels(labels, tmp_path):
    own = sd.SparseTensor([[0, 1]], [2], (1, 2), modes=["s", "k"], labels={"k": labels})
    stored = sd.stack({"first": np.ones((1, 3)), "second": own}, output=tmp_path / "x")
    pd.testing.assert_index_equal(stored.parts["second"].labels, labels.rename("second"), exact=True)
    assert stored.part("second").to_dense().tolist() == [[0, 2]]


@pytest.mark.parametrize("is_stored", [False, True])
def test_parts_survive_selections(is_stored, tmp_path):
    X = sd.stack(tables("day", observed=SPANS), output=tmp_path / "x" if is_stored else None)
    chosen = pickle.loads(pickle.dumps(X[1:3].sel(diagnosis=401))).load()
    assert chosen.labels["feature"].tolist() == ["diagnosis:401", "drug:7", "drug:x"]
    assert chosen.parts["diagnosis"].labels.tolist() == [401]
    assert weights(chosen.part("drug"))[:, 0].tolist() == [[0, 1, 1, 0], [0, 0, 1, 0]]
    assert X.part("diagnosis").exposure is None
    assert X.part("drug").attrs["read"]["modes"] == ["stay", "name", "day"]
    mixed = X.sel(feature=["drug:x", "diagnosis:7", "drug:7"])
    assert mixed.parts["drug"].labels.tolist() == ["x", "7"]


def test_each_part_keeps_its_exposure_without_growing():
    X = sd.stack(tables("day", observed=SPANS))
    expected = np.ones((4, 4, 4))
    expected[:, 2:] = np.array([[0, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]])[:, None]
    np.testing.assert_array_equal(weights(X), expected)
    assert X.exposure.mean() == expected.mean()
    assert [len(table.weights) for _, table in X.exposure.tables] == [0, 2]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"missing": pd.DataFrame({"day": [3]})},
        {"missing": pd.DataFrame({"stay": ["c"], "name": "7", "day": 1})},
        {"observed": pd.DataFrame({"day": [1, 2], "exposure": [0.5, 2]})},
    ],
)
def test_a_table_that_a_sample_lacks_may_be_unobserved(options):
    parts = tables("day", **options)
    zeros, hidden = sd.stack(parts), sd.stack(parts, unobserved="drug")
    expected = weights(zeros) if zeros.exposure else np.ones(zeros.shape)
    assert expected[0, 2:].any()
    expected[[0, 3], 2:] = 0
    np.testing.assert_array_equal(weights(hidden), expected)


def test_periods_outside_a_parts_window_are_unobserved():
    assert weights(sd.stack(tables("day", window=(1, 3))))[0].tolist() == [[1] * 4] * 2 + [[0, 1, 1, 0]] * 2


def test_an_outage_reaches_into_the_periods_of_other_parts():
    left = pd.DataFrame({"stay": ["b"], "start": 2, "end": None})
    assert weights(sd.stack(tables("day", missing=left)))[:, 2].tolist() == [
        [1] * 4,
        [1, 1, 0, 0],
        [1] * 4,
        [1] * 4,
    ]


def test_the_periods_between_those_of_the_parts_are_kept():
    months = {
        name: pd.DataFrame({"s": ["a"], "k": "x", "t": day})
        for name, day in [("p", "2024-01-09"), ("q", "2024-04-02")]
    }
    assert sd.read(months, "s,k,t:month").labels["t"].month.tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="bins of week, but in p, t holds bins of month"):
        sd.read(months, {"p": "s,k,t:month", "q": "s,k,t:week"})


def test_a_label_that_the_data_lack_gets_the_exposure_of_its_part():
    X = sd.stack(tables(), unobserved=["drug"])
    labels = X.labels["feature"].insert(2, stacked_labels("drug", pd.Index(["new"]))[0])
    grown = renumbered(X, {1: np.array([0, 1, 3, 4])}, {"feature": labels}, None)
    assert weights(grown)[:2].tolist() == [[1, 1, 0, 0, 0], [1, 1, 1, 1, 1]]


def test_merged_labels_weigh_their_exposures_by_their_shares():
    X = sd.stack(tables(observed=pd.DataFrame({"name": ["7", "x"], "exposure": [1, 3]})))
    merged = X.exposure.renumbered(
        1, IndexMap.of(np.array([0, 1, 2, 2])), 3, shares=np.array([1, 1, 0.75, 0.25])
    )
    assert merged.at(np.array([[0, 0, 0], [0, 1, 2]])).tolist() == [1, 1, 1.5]


def test_samples_keep_an_order_that_all_parts_share():
    X = tables()["diagnosis"][[2, 0, 1]]
    assert sd.stack({"p": X, "q": X}).labels["stay"].tolist() == list("dab")


def test_samples_are_joined_across_types():
    ids = {"p": [10, 9], "q": ["9", "100"], "r": ["9.0", "10.00"]}
    X = sd.read({name: pd.DataFrame({"s": own, "k": "x"}) for name, own in ids.items()}, "s,k")
    assert X.labels["s"].tolist() == ["9", "10", "100"]
    assert X.to_dense().tolist() == [[1, 1, 1], [1, 0, 1], [0, 1, 0]]


def test_new_data_are_read_by_part_and_a_part_left_out_is_unobserved():
    origin = dict.fromkeys("abcd", 1)
    parts = tables("day", origin=origin, window=(0, 1))
    X = sd.stack(parts, unobserved="diagnosis")
    assert_same(sd.read({"drug": DRUGS, "diagnosis": DIAGNOSES}, like=X, origin=origin), X)
    new = sd.read({"drug": DRUGS[:2]}, like=X, origin={"b": 2})
    assert new.labels["feature"].tolist() == ["diagnosis:7", "diagnosis:401", "drug:x"]
    assert (new.to_dense().ravel().tolist(), weights(new).ravel().tolist()) == ([0, 0, 1], [0, 0, 1])
    with pytest.raises(ValueError, match=r"The part drug: .*origin"):
        sd.read({"drug": DRUGS}, like=X)
    with pytest.raises(ValueError, match="no part 'lab'"):
        sd.read({"lab": DRUGS}, like=X)
    with pytest.raises(ValueError, match="by part"):
        sd.read(DRUGS, like=X)


@pytest.mark.parametrize("kind", ["joined", "aligned", "numbered", "on a cluster"])
def test_stores_stack_as_tensors_in_memory_do(kind, tmp_path, request):
    rng, parts = np.random.default_rng(0), {}
    for name, ids in [("p", rng.permutation(300)[:200]), ("q", rng.permutation(300)[:150].astype(str))]:
        dense = rng.poisson(0.08, (len(ids), 5, 3))
        labels = {"t": rng.permutation(4)[:3]} | ({} if kind == "numbered" else {"s": ids})
        parts[name] = sd.SparseTensor(
            np.argwhere(dense), dense[dense > 0], dense.shape, modes="skt", labels=labels
        )
    if kind in ("aligned", "numbered"):
        parts["q"] = parts["p"].sel(k=[1, 2])
    client = request.getfixturevalue("client") if kind == "on a cluster" else None
    with dask.config.set({"swiftdask.ingest-rows": 100}):
        stores = {name: sd.write_tensor(part, tmp_path / name) for name, part in parts.items()}
        stored = sd.stack(
            stores | {"p": tmp_path / "p"}, unobserved="q", output=tmp_path / "x", client=client
        )
    assert_same(stored, sd.stack(parts, unobserved="q"))


def test_a_stacked_store_takes_no_append(tmp_path):
    X = sd.stack(tables())
    sd.write_tensor(X[:2], tmp_path / "x")
    with pytest.raises(ValueError, match="stack"):
        sd.write_tensor(X[2:], tmp_path / "x", append=True)
    with pytest.raises(ValueError, match="stack"):
        sd.ingest(DRUGS, tmp_path / "x", append=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stay": tables()["drug"]}, "cannot be named 'stay'"),
        ({"a:b": tables()["drug"]}, "cannot be named"),
        ({"drug": tables("day")["drug"]}, "share every mode but the second"),
        ({"drug": sd.read(DRUGS, "name,stay")}, "share every mode but the second"),
        ({"drug": np.ones((3, 2))}, "joined by position"),
        ({"drug": sd.stack(tables())}, "stacked already"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        sd.stack(tables() | change)
