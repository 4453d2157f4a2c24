import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from swiftdask.costs.base import NeighbourCost
from swiftdask.io.errors import StoreError
from swiftdask.io.stores.encoding import decode, encode

CLASSES = {"NeighbourCost": NeighbourCost}
DAYS = pd.to_datetime(["2024-03-30", "2024-03-31", "2024-04-09"])

INDEXES = {
    "text": pd.Index(["007", "NA", "é\n", "", "=1+1"]),
    "text with a gap": pd.Index(["a", None]),
    "nullable text": pd.Index(["a", None], dtype="string"),
    "text as objects": pd.Index(["a", "b"], dtype=object),
    "empty": pd.Index([]),
    "empty text": pd.Index([], dtype="str"),
    "range": pd.RangeIndex(3, 30, 4),
    "consecutive": pd.Index([0, 1, 2]),
    "large": pd.Index([2**64 - 1, 2**53 + 1], dtype="uint64"),
    "narrow": pd.Index([1, -2], dtype="int8"),
    "nullable": pd.Index([2**53 + 1, None], dtype="Int64"),
    "arrow": pd.Index([1, 2], dtype="int32[pyarrow]"),
    "floats": pd.Index([0.1, np.inf, np.nan]),
    "booleans": pd.Index([False, True]),
    "seconds": DAYS.as_unit("s"),
    "nanoseconds": DAYS.as_unit("ns") + pd.Timedelta(1),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "durations": DAYS - DAYS[0],
    "dates": pd.Index(DAYS.date),
    "weeks": DAYS[1:].to_period("W-WED"),
    "periods as objects": DAYS[1:].to_period("M").astype(object),
    "categories": pd.CategoricalIndex(["low", "high"], ["low", "unused", "high"], ordered=True),
    "bins": pd.CategoricalIndex(pd.cut([1, 15], [0, 10, 20])),
    "mixed": pd.Index(
        [1, "1", 2.5, None, (1, "a"), b"\xff", decimal.Decimal("1.10"), datetime.time(3), DAYS[0]]
    ),
}


def round_trip(value):
    return decode(
        json.loads(json.dumps(encode(value, "value", classes=CLASSES), allow_nan=False)), classes=CLASSES
    )


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_labels_come_back_exactly(index):
    index = index.rename("drug")
    found = round_trip(index)
    pd.testing.assert_index_equal(found, index, exact=True)
    assert list(map(type, found)) == list(map(type, index))


def test_frames_and_series_keep_their_labels_and_dtypes():
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["x", None])
    columns = {"code": ["I10", None], 3: [1.5, 2], "any": pd.array(["a", "b"], object), "day": DAYS[:2]}
    table = pd.DataFrame(columns, index)
    for frame in (table, pd.DataFrame(np.eye(2), ["a", "b"], ["b", "a"]), table[[]]):
        pd.testing.assert_frame_equal(round_trip(frame), frame)
    for _, series in table.items():
        pd.testing.assert_series_equal(round_trip(series), series)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.array(3, np.int8),
        np.zeros((0, 4)),
        np.array([["a", "bc"]]),
        np.array([1, "a", None], object),
        np.array(["2020-01"], "datetime64[M]"),
    ],
)
def test_arrays_come_back_exactly_and_writable(array):
    found = round_trip(array)
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable


def test_big_endian_numbers_keep_their_values():
    assert round_trip(np.array([1, 2], ">i4")).tolist() == [1, 2]


def test_plain_values_keep_their_types_and_numpy_scalars_become_plain():
    value = {"type": (1, [2.0, True]), 0: -np.inf, "rank": np.int64(3), "rho": np.float32(0.5)}
    assert repr(round_trip(value)) == "{'type': (1, [2.0, True]), 0: -inf, 'rank': 3, 'rho': 0.5}"


def test_costs_and_sparse_graphs_come_back():
    cost = NeighbourCost(np.array([[0, 1], [1, 1]], np.int32), np.array([[0, 1], [0, np.inf]]), "two")
    graph = scipy.sparse.csr_array(([0.0, 2.0], ([0, 1], [1, 0])), (2, 2))
    found_cost, found_graph = round_trip([cost, graph])
    assert (type(found_cost), found_cost.description) == (NeighbourCost, "two")
    np.testing.assert_array_equal(found_cost.to_dense(), cost.to_dense())
    assert (found_graph.format, found_graph.data.tolist()) == ("csr", [0, 2])


def test_what_would_need_a_pickle_is_refused_by_name():
    with pytest.raises(ValueError, match="costs holds a function"):
        encode([lambda: 0], "costs")


def test_stored_data_cannot_name_an_arbitrary_class():
    with pytest.raises(StoreError, match="'Path'"):
        decode({"type": "Path"}, classes=CLASSES)
    with pytest.raises(StoreError, match="'NeighbourCost'"):
        decode({"type": "NeighbourCost"})


def test_a_slice_of_labels_is_written_without_its_neighbours():
    written = []
    labels = pd.Index(["before", "kept", "secret", "x" * 100], dtype="str")
    encode(labels[1:2], "labels", lambda _, array: written.append(array.tobytes()))
    assert [word in written[0] for word in (b"before", b"kept", b"secret")] == [False, True, False]
