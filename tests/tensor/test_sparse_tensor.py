import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sparse

import swiftdask as sd
from swiftdask.tensor.conversion import as_tensor


def test_repeats_add_up_and_zeros_go():
    rng = np.random.default_rng(0)
    coords, values = rng.integers(0, (3, 4, 5), (80, 3)), rng.integers(0, 3, 80)
    expected = np.zeros((3, 4, 5))
    np.add.at(expected, tuple(coords.T), values)
    tensor = sd.SparseTensor(coords, values, expected.shape)
    np.testing.assert_array_equal(tensor.coords, np.argwhere(expected))
    np.testing.assert_array_equal(tensor.to_sparse().todense(), expected)
    assert (tensor.nnz, tensor.sum()) == (np.count_nonzero(expected), expected.sum())


def test_a_shape_may_pass_2_to_the_63_cells():
    shape = (2**31 - 1,) * 4
    coords = np.random.default_rng(0).integers(0, shape, (50, 4))
    tensor = sd.SparseTensor(np.vstack([coords, coords]), np.ones(100), shape)
    np.testing.assert_array_equal(tensor.coords, np.unique(coords, axis=0))
    assert [sum(block.nnz for block in tensor.blocks(mode)) for mode in range(4)] == [50] * 4


def test_the_tensor_does_not_share_its_input():
    coords, values = np.array([[0, 1]], dtype=np.int32), np.array([2.0])
    tensor = sd.SparseTensor(coords, values, (2, 2))
    coords[0, 1] = values[0] = 7
    assert (tensor.coords.tolist(), tensor.values.tolist()) == ([[0, 1]], [2.0])


@pytest.mark.parametrize(
    ("coords", "values", "message"),
    [
        ([[0, 0, 0], [0, 2, 0]], [1, 1], "Entry 1 has index 2 in mode 'mode1'.*size 2"),
        ([[0, 0, -1]], [1], "Entry 0 has index -1 in mode 'mode2'"),
        ([[2**32, 0, 0]], [1], "index 4294967296"),
        ([[0, 0.5, 0]], [1], "index 0.5"),
        ([[0, np.nan, 0]], [1], "index nan"),
        ([[0, 0, 0], [0, 0, 0, 1]], [1, 1], "3 indices in it, but entry 1"),
        ([[0, 0, 0, 1]], [1], r"shape is \(1, 4\)"),
        ([["a", "b", "c"]], [1], "whole numbers"),
        ([[0, 0, 0]], [1, 2], "1 entries, but values"),
        ([[0, 0, 0], [0, 0, 0]], [5, -1], r"Entry 1, at \(0, 0, 0\), is negative"),
        ([[0, 0, 0]], [np.nan], "is NaN"),
        ([[0, 0, 0]], [np.inf], "is infinite"),
        ([[0, 0, 0]], [1j], "real numbers"),
        ([[0, 0, 0], [0, 0, 0]], [1e308, 1e308], "sum of the values is infinite"),
    ],
)
def test_bad_entries_are_named(coords, values, message):
    with pytest.raises(ValueError, match=message):
        sd.SparseTensor(coords, values, (2, 2, 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (3,)}, "at least two modes"),
        ({"shape": (3, 2.5)}, "whole numbers"),
        ({"shape": (3, 2**31)}, "from 0 to 2,147,483,647"),
        ({"modes": ["a", "a"]}, "2 different names"),
        ({"labels": {"drug": [1, 2]}}, "names the mode 'drug'"),
        ({"labels": {"mode0": [1]}}, "size 2 but 1 labels"),
        ({"labels": {"mode0": ["x", "x"]}}, "'x' more than once"),
    ],
)
def test_bad_shapes_and_labels_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sd.SparseTensor([], [], **{"shape": (2, 2)} | arguments)


@pytest.mark.parametrize("convert", [np.asarray, sparse.COO, sparse.GCXS.from_numpy, scipy.sparse.csr_matrix])
def test_other_arrays_convert(convert):
    dense = np.random.default_rng(0).poisson(0.7, (4, 6))
    np.testing.assert_array_equal(as_tensor(convert(dense)).to_dense(), dense)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (sparse.COO.from_numpy(np.ones((2, 2)), fill_value=1.0), "fill value"),
        (pd.DataFrame({"a": [1], "b": [2]}), "swiftdask.read"),
        (np.array([[1, np.nan]]), "NaN"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        as_tensor(data)


@pytest.mark.parametrize("key", [[3, 0], slice(1, 4), np.arange(5) % 2 == 0, [1, 1, -1], ([2], ...)])
def test_slicing_by_sample(key):
    dense = np.random.default_rng(0).poisson(0.7, (5, 3, 2))
    names = np.array(list("abcde"))
    tensor = sd.SparseTensor(np.argwhere(dense), dense[dense > 0], dense.shape, labels={"mode0": names})
    part = pickle.loads(pickle.dumps(tensor[key]))
    np.testing.assert_array_equal(part.to_dense(), dense[key])
    distinct = len(set(names[key])) == len(part)
    assert list(part.labels["mode0"]) == list(names[key] if distinct else range(len(part)))
