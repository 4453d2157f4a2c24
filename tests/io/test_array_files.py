"""NumPy's files, Matrix Market, and single-cell counts."""

import gzip
import io
import pickle
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import sparse

import swiftdask as sd
from swiftdask.io.locations import locate
from tests.fixtures.tables import cells

COUNTS = np.array([[1.0, 0, 4], [0, 3, 0]])
SYMBOLS, IDS, BARCODES = ["NA", "TBCE", "TBCE"], ["E0", "E1", "E2"], ["AAAC-1", "AAAG-1"]
CELLS = {("AAAC-1", "NA"): 1, ("AAAC-1", "TBCE (E2)"): 4, ("AAAG-1", "TBCE (E1)"): 3}
SAVERS = {
    "x.npy": lambda path: np.save(path, np.asfortranarray(COUNTS).astype(">i2")),
    "x.npz": lambda path: np.savez_compressed(path, X=COUNTS, y=[1, 2], notes=np.array([{}, {}])),
    "csr.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_matrix(COUNTS)),
    "coo.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.coo_array(COUNTS)),
    "pydata.npz": lambda path: sparse.save_npz(path, sparse.COO(COUNTS)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_numpy_files_are_read(tmp_path, either, name):
    SAVERS[name](tmp_path / name)
    tensor = either(tmp_path / name, "p,d")
    assert (tensor.modes, tensor.to_dense().tolist()) == (("p", "d"), COUNTS.tolist())


def test_one_of_several_arrays_must_be_chosen(tmp_path):
    np.savez(tmp_path / "x.npz", X=COUNTS, Y=2 * COUNTS)
    with pytest.raises(ValueError, match=r"'X', 'Y'\. Choose one with variable"):
        sd.read(tmp_path / "x.npz")
    assert sd.read(tmp_path / "x.npz", variable="Y").sum() == 16


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_pickles_and_damaged_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trap = np.array([[Trap()]])
    Path("plain.npy").write_bytes(pickle.dumps(trap))
    np.save("object.npy", trap)
    np.savez("object.npz", X=trap)
    np.savez("scipy.npz", format="csr", data=trap, indices=[0], indptr=[0, 1], shape=[1, 1])
    np.savez("pydata.npz", fill_value=0, data=trap, coords=[[0], [0]], shape=[1, 1])
    np.savez("indices.npz", format="csr", data=[1, 1], indices=[0, 1], indptr=[0, 10**9, 2], shape=[2, 2])
    np.save("short.npy", COUNTS)
    Path("short.npy").write_bytes(Path("short.npy").read_bytes()[:-8])
    for path in sorted(Path().iterdir()):
        with pytest.raises(ValueError, match=path.name):
            sd.read(path)
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
@pytest.mark.parametrize(
    ("kind", "field"),
    [(np.array, "real"), (scipy.sparse.coo_array, "integer"), (scipy.sparse.coo_array, "pattern")],
)
def test_matrix_market_files_are_read_as_scipy_reads_them(tmp_path, symmetry, kind, field):
    matrix = COUNTS.T @ COUNTS if symmetry == "symmetric" else COUNTS
    scipy.io.mmwrite(tmp_path / "m.mtx", kind(matrix), "A note", field, symmetry=symmetry)
    expected = scipy.sparse.coo_array(scipy.io.mmread(tmp_path / "m.mtx", spmatrix=False)).toarray()
    np.testing.assert_array_equal(sd.read(tmp_path / "m.mtx").to_dense(), expected)


@pytest.mark.parametrize(
    ("field", "entry", "value"),
    [("integer", "1 1 1e+05", 1e5), ("real", "1 1 1.5D+02", 150), ("integer", "1e+00 1 2.5", 2.5)],
)
def test_a_matrix_market_number_is_read_whole(saved, field, entry, value):
    text = f"%%MatrixMarket matrix coordinate {field} general\r\n\r\n1 2 1\r\n{entry}\r\n"
    assert sd.read(saved(text, "m.mtx")).to_dense().tolist() == [[value, 0]]


@pytest.mark.parametrize("entries", ["1 1 1,5", "1 1 0x10", "1 1 2 7", "1.5 1 2", "3 1 2", "2 1 1\n1 2 1"])
def test_a_doubtful_matrix_market_entry_is_refused(saved, entries):
    text = f"%%MatrixMarket matrix coordinate real symmetric\n2 2 {len(entries.splitlines())}\n{entries}\n"
    with pytest.raises(ValueError, match="as a Matrix Market file"):
        sd.read(saved(text, "m.mtx"))


@pytest.mark.parametrize(("prefix", "genes", "packing"), [("", "features", ".gz"), ("GSM1_", "genes", "")])
def test_a_10x_folder_gives_cells_by_genes(folder_url, prefix, genes, packing):
    scipy.io.mmwrite(matrix := io.BytesIO(), scipy.sparse.coo_array(COUNTS.T))
    contents = {
        "matrix.mtx": matrix.getvalue(),
        "barcodes.tsv": "\n".join(BARCODES).encode(),
        f"{genes}.tsv": "".join(map("{}\t{}\tGene Expression\n".format, IDS, SYMBOLS)).encode(),
    }
    files = [locate(folder_url) / f"{prefix}{name}{packing}" for name in contents]
    for file, content in zip(files, contents.values(), strict=True):
        file.write(gzip.compress(content) if packing else content)
    tensor = sd.read(folder_url)
    assert (tensor.modes, cells(tensor)) == (("cell", "gene"), CELLS)
    files[1].remove()
    with pytest.raises(ValueError, match="Name that file"):
        sd.read(folder_url)
    assert sd.read(files[0].url).shape == (3, 2)


def test_10x_hdf5_gives_cells_by_genes(tmp_path):
    counts = scipy.sparse.csc_array(COUNTS.T)
    with h5py.File(tmp_path / "x.h5", "w") as root:
        for name in ("data", "indices", "indptr", "shape"):
            root[f"matrix/{name}"] = getattr(counts, name)
        for name, texts in [("barcodes", BARCODES), ("features/id", IDS), ("features/name", SYMBOLS)]:
            root[f"matrix/{name}"] = np.array(texts, "S")
    assert cells(sd.read(tmp_path / "x.h5")) == CELLS


@pytest.mark.parametrize("dtype", [object, pd.StringDtype("python")], ids=["pandas 2", "pandas 3"])
def test_an_h5ad_file_gives_its_matrix_or_a_layer(tmp_path, folder_url, monkeypatch, dtype):
    obs, var = (pd.DataFrame(index=pd.Index(names, dtype, name="index")) for names in (BARCODES, IDS))
    elements = {
        "X": COUNTS - 1,
        "obs": obs,
        "var": var,
        "layers": {"counts": scipy.sparse.csr_matrix(COUNTS)},
    }
    with (
        h5py.File(tmp_path / "written", "w") as root,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        for name, element in elements.items():
            anndata.io.write_elem(root, name, element)
    locate(url := f"{folder_url}/x.h5ad").write((tmp_path / "written").read_bytes())
    tensor = sd.read(url, variable="counts")
    assert (tensor.modes, tensor.to_dense().tolist()) == (("obs", "var"), COUNTS.tolist())
    assert [labels.tolist() for labels in tensor.labels.values()] == [BARCODES, IDS]
    with pytest.raises(ValueError, match=r"negative.* X, counts, of which variable"):
        sd.read(url)
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(ValueError, match=r"swiftdask\[anndata\]"):
        sd.read(url)
