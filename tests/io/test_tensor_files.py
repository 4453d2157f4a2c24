import gzip

import numpy as np
import pytest
import pyttb
import scipy.io
from scipy.io.matlab import MatlabObject

import swiftdask as sd

DENSE = np.zeros((2, 3, 4))
DENSE[0, 0, 0], DENSE[1, 2, 3], DENSE[0, 1, 2] = 1.5, 2, 30
ONE_BASED = "1 1 1 1.5\n2 3 4 2\n1 2 3 3e+001\n"
ZERO_BASED = "0 0 0 1.5\n1 2 3 2\n0 1 2 30\n"

DIALECTS = {
    "frostt": ONE_BASED,
    "comments and loose spacing": "# made today\n\n" + ONE_BASED.replace(" ", " \t ") + "\n# the end\n",
    "windows": "\ufeff" + ONE_BASED.replace("\n", "\r\n"),
    "zero-based": ZERO_BASED,
    "one mode zero-based": "1 1 0 1.5\n2 3 3 2\n1 2 2 30\n",
    "indices as floats": "1.0 1.0 1.0 1.5\n2e0 3e0 4e0 2\n1 2 3 30\n",
    "repeats": ONE_BASED.replace("1.5", "1\n1 1 1 0.5"),
    "shape": "2 3 4\n" + ONE_BASED,
    "parti": "3\n2 3 4\n" + ONE_BASED,
    "mlir": "# rank and nnz\n3 3\n2 3 4\n" + ONE_BASED,
    "tensor toolbox": "sptensor\n3 \n2 3 4 \n3 \n" + ONE_BASED,
    "genten": "// made today\nsptensor\n3\n2 3 4\n3\n" + ZERO_BASED,
    "dense": "tensor\n3\n2 3 4\n" + "\n".join(map(str, DENSE.ravel(order="F"))),
}


@pytest.mark.parametrize("name", ["x.tns", "x.txt"])
@pytest.mark.parametrize("text", DIALECTS.values(), ids=DIALECTS)
def test_every_dialect_gives_the_same_tensor(saved, text, name):
    np.testing.assert_array_equal(sd.read(saved(text, name)).to_dense(), DENSE)


def test_a_tensor_file_may_be_compressed_and_have_its_modes_named(saved):
    tensor = sd.read(saved(gzip.compress(ONE_BASED.encode()), "x.tns.gz"), modes=["a", "b", "c"])
    assert (tensor.modes, tensor.sum()) == (("a", "b", "c"), 33.5)


def test_modes_with_different_bases_are_reported(saved, caplog):
    path = saved("0 1 5\n1 2 6\n", "x.tns")
    assert sd.read(path).shape == (2, 2)
    assert "index_base=0" in caplog.text
    assert sd.read(path, index_base=0).shape == (2, 3)


def test_a_doubtful_base_must_be_given(saved):
    path = saved("sptensor\n2\n5 5\n1\n2 3 1.0\n", "x.tns")
    with pytest.raises(ValueError, match=r"may start at 0 or at 1.*index_base"):
        sd.read(path)
    assert sd.read(path, index_base=1).coords.tolist() == [[1, 2]]
    assert sd.read(path, index_base=0).coords.tolist() == [[2, 3]]
    marked = saved("sptensor indices-start-at-zero\n2\n5 5\n1\n2 3 1.0\n", "x.tns")
    assert sd.read(marked).coords.tolist() == [[2, 3]]


def test_a_doubtful_header_must_be_settled(saved):
    path = saved("2 3 4 3\n" + ONE_BASED, "x.tns")
    with pytest.raises(ValueError, match="may be an entry, or the shape"):
        sd.read(path)
    assert sd.read(path, header=True).sum() == 33.5
    assert sd.read(path, header=False).sum() == 36.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "is empty"),
        (ONE_BASED + "\n1 1 1 1 1\n" + ONE_BASED, "line 5, is not 3 indices and a value"),
        (ONE_BASED + "1 1 1 1,5\n", "line 4, is not 3 indices and a value"),
        (ONE_BASED + "1 -1 1 1\n", "line 4, has an index that is not a whole number"),
        (ONE_BASED + "1 1.5 1 1\n", "line 4, has an index that is not a whole number"),
        (ONE_BASED + "1 4294967297 1 1\n", "line 4, has an index that is not a whole number"),
        ("3\n2 3 4\n1 1 1 nan\n", "line 3, has a value that is NaN or infinite"),
        (ONE_BASED + "1 1 1 -1\n", "line 4, has a negative value"),
        ("3\n2 3 3\n" + ONE_BASED, "index 4 in mode 2, which is out of range"),
        ("3 4\n2 3 4\n" + ONE_BASED, "has 3 entries, but its header says 4"),
        ("3\n2 3\n" + ONE_BASED, "line 2, should give 3 sizes"),
        ("1,1,1,5\n", "line 1, should give a header, or an entry"),
        ("sptensor\n2\n5 5\n100000001\n", "more than 100,000,000 rows"),
        ("tensor\n3\n9999 9999 9999\n", "which is the limit"),
        ("tensor\n2\n2 2\n1 2 3\n", "does not give the values as 4 numbers"),
        ("ktensor\n2\n2 2\n1\n1\nmatrix\n2\n3 1\n1 2 3\n", r"factor of shape \(3, 1\)"),
    ],
)
def test_a_faulty_tensor_file_is_refused_with_the_cause(saved, text, message):
    with pytest.raises(ValueError, match=message):
        sd.read(saved(text, "x.tns"))


def test_files_from_pyttb_are_read(tmp_path):
    rng = np.random.default_rng(0)
    model = pyttb.ktensor([rng.random((size, 2)) for size in DENSE.shape], np.array([3.0, 2.0]))
    for written in (model, pyttb.tensor(DENSE), pyttb.tensor(DENSE).to_sptensor()):
        pyttb.export_data(written, str(tmp_path / "x.tns"))
        np.testing.assert_allclose(sd.read(tmp_path / "x.tns").to_dense(), written.full().data, rtol=1e-14)


def matlab_object(kind, **fields):
    record = np.empty((1, 1), [(name, object) for name in fields])
    record[0, 0] = tuple(fields.values())
    return MatlabObject(record, kind)


def test_matlab_files_give_the_tensor_that_is_chosen(tmp_path):
    subs, size = np.argwhere(DENSE).astype(np.uint8) + 1, np.array([DENSE.shape], np.uint8)
    variables = {
        "X": matlab_object("sptensor", subs=subs, vals=DENSE[DENSE > 0][:, None], size=size),
        "note": "made today",
        "rank": 5,
    }
    scipy.io.savemat(tmp_path / "x.mat", variables)
    np.testing.assert_array_equal(sd.read(tmp_path / "x.mat").to_dense(), DENSE)

    scipy.io.savemat(
        tmp_path / "x.mat", variables | {"Y": matlab_object("tensor", data=DENSE, size=size), "Z": DENSE}
    )
    with pytest.raises(ValueError, match=r"'X', 'Y', 'Z'\. Choose one"):
        sd.read(tmp_path / "x.mat")
    for name in "XYZ":
        np.testing.assert_array_equal(sd.read(tmp_path / "x.mat", variable=name).to_dense(), DENSE)


def test_a_damaged_matlab_file_is_refused(saved):
    with pytest.raises(ValueError, match="as a MATLAB file"):
        sd.read(saved("nonsense" * 40, "x.mat"))


def test_a_symmetric_matrix_market_file_gives_both_triangles(saved):
    text = "%%MatrixMarket matrix coordinate real symmetric\n% A note\n3 3 1\n2 1 0.5\n"
    tensor = sd.read(saved(gzip.compress(text.encode()), "graph.mtx.gz"), "from,to")
    assert tensor.to_dense().tolist() == [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match="as a Matrix Market file"):
        sd.read(saved(text[:-8], "short.txt"))
