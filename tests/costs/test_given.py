import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from swiftdask.costs import Graph, Neighbours, Uniform

INF = np.inf
ASYMMETRIC = np.array([[0, 1, 2], [3, 0, 4], [5, 6, 0.5]])


def test_a_matrix_is_taken_as_it_is_and_copied(cost_for):
    matrix = ASYMMETRIC.copy()
    cost = cost_for(matrix, 3)
    matrix[:] = 9
    np.testing.assert_array_equal(cost.to_dense(), ASYMMETRIC)
    np.testing.assert_array_equal(cost.columns(np.array([2])), [[2, 4, 0.5]])


@pytest.mark.parametrize("labels", [list("abc"), [2, 10, 33], pd.date_range("2024-01-01", periods=3), 3])
def test_a_frame_is_matched_by_label_in_any_order_and_after_a_trip_through_csv(cost_for, labels):
    index = range(3) if isinstance(labels, int) else labels
    shuffled = pd.DataFrame(ASYMMETRIC, index, index).iloc[[2, 0, 1], [1, 2, 0]]
    saved = pd.read_csv(io.StringIO(shuffled.assign(unused=np.nan).to_csv()), index_col=0)
    for frame in (shuffled, saved):
        np.testing.assert_array_equal(cost_for(frame, labels).to_dense(), ASYMMETRIC)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (np.zeros((2, 2)), r"shape \(2, 2\), but the mode has size 3"),
        (np.zeros((3, 5)), "Features"),
        (-ASYMMETRIC, r"\('a', 'b'\) is negative"),
        (np.where(ASYMMETRIC == 4, np.nan, 1), r"\('b', 'c'\) is NaN"),
        (np.where(ASYMMETRIC == 4, INF, 1), "infinite.*Graph"),
        (1.0, "expected a matrix"),
        (pd.DataFrame(ASYMMETRIC), "lack 3 of.*hold '0', '1', '2'.*array"),
        (pd.DataFrame(ASYMMETRIC, list("abc"), list("aed")), "columns lack 2 of the mode's 3 labels: 'b'"),
        (pd.DataFrame(1, list("abca"), list("abc")), "'a' more than once"),
        (pd.DataFrame("far", list("abc"), list("abc")), "row 'a', column 'a' holds far"),
        (scipy.sparse.eye_array(4), r"shape \(4, 4\)"),
        (Graph(pd.DataFrame([["a", "b"]])), "three columns"),
        (Graph(pd.DataFrame([["x", "y", 1]])), "no edge joins"),
        (Graph(pd.DataFrame([["a", "b", -1]])), "negative"),
        (Graph(pd.DataFrame([["a", "b", 1], ["a", "b", 2]])), "different costs"),
    ],
)
def test_a_bad_cost_is_named(cost_for, entry, message):
    with pytest.raises(ValueError, match=f"cost of mode 'item'.*{message}"):
        cost_for(entry, list("abc"))


def test_edges_go_both_ways_unless_their_reverse_is_listed(cost_for):
    edges = pd.DataFrame([["a", "b", 1], ["b", "a", 2], ["c", "b", 0], ["d", "d", 7], ["a", "z", 1]])
    cost = cost_for(Graph(edges), list("abcd"))
    expected = [[0, 1, INF, INF], [2, 0, 0, INF], [INF, 0, 0, INF], [INF, INF, INF, 7]]
    np.testing.assert_array_equal(cost.to_dense(), expected)
    np.testing.assert_array_equal(cost.neighbours[:, 0], range(4))


def test_a_sparse_matrix_allows_its_stored_entries(cost_for):
    matrix = scipy.sparse.coo_array(([3.0, 0.0], ([0, 2], [1, 1])), shape=(3, 3))
    np.testing.assert_array_equal(cost_for(matrix, 3).to_dense(), [[0, 3, INF], [INF, 0, INF], [INF, 0, 0]])


def test_a_hub_is_refused_unless_trimmed(cost_for):
    star = Graph(pd.DataFrame({"from": 0, "to": range(1, 9000), "cost": np.arange(8999, 0, -1)}))
    with pytest.raises(ValueError, match=r"'0' has 9,000 neighbours.*Neighbours"):
        cost_for(star, 9000)
    np.testing.assert_array_equal(cost_for(Neighbours(star, 3), 9000).neighbours[0], [0, 8999, 8998])


def test_uniform_and_identity(cost_for):
    np.testing.assert_array_equal(cost_for(Uniform(2), 2).to_dense(), [[0, 2], [2, 0]])
    np.testing.assert_array_equal(cost_for("identity", 2).to_dense(), [[0, INF], [INF, 0]])


def test_a_matrix_and_a_graph_may_be_arrow_tables(cost_for):
    matrix = pa.table({"item": ["b", "a"], "a": [2, 0], "b": [0, 1]})
    np.testing.assert_array_equal(cost_for(matrix, ["a", "b"]).to_dense(), [[0, 1], [2, 0]])
    edges = Graph(pa.table({"from": ["a"], "to": ["b"], "cost": [3]}))
    np.testing.assert_array_equal(cost_for(edges, ["a", "b"]).to_dense(), [[0, 3], [3, 0]])
