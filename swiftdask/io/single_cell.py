"""Single-cell counts, as cells by genes: AnnData's ``.h5ad``, and 10x Genomics' folders and ``.h5``."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from swiftdask.io.array_files import chosen_variable, read_matrix_market, with_checked_indices
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import ReadOptions
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.conversion import as_tensor
from swiftdask.tensor.sparse_tensor import SparseTensor


def read_h5ad(file: File, options: ReadOptions) -> Tensor:
    """Read an AnnData file's ``X``, or the layer or the ``raw`` that the option ``variable`` names."""
    anndata = _imported("anndata", file)
    with _hdf5(file, "an AnnData file") as root:
        # Each matrix has the path of its values, and that of its variables' table.
        paths = {"X": ("X", "var"), "raw": ("raw/X", "raw/var")}
        paths |= {name: (f"layers/{name}", "var") for name in root.get("layers", ()) if name not in paths}
        found = {name: pair for name, pair in paths.items() if pair[0] in root}
        is_default = options.variable is None and "X" in found
        values, variables = found["X"] if is_default else chosen_variable(found, file, options)
        matrix = with_checked_indices(anndata.io.read_elem(root[values]))
        obs, var = (anndata.io.read_elem(root[path])[[]] for path in ("obs", variables))
    try:
        return as_tensor(anndata.AnnData(matrix, obs, var))
    except ValueError as error:
        advice = f" It holds the matrices {', '.join(found)}, of which variable (--variable) chooses one."
        raise ValueError(f"{file.url}: {error}{advice * (len(found) > 1)}") from error


def read_10x_folder(file: File, options: ReadOptions) -> Tensor:
    """Read a matrix of genes by cells, with the tables of barcodes and of genes that lie beside it."""
    matrix = read_matrix_market(file, options)
    barcodes, genes = _table_beside(file, "barcodes"), _table_beside(file, "features", "genes")
    if matrix.shape != (len(genes), len(barcodes)):
        raise ValueError(
            f"{file.url} has the shape {matrix.shape}, but {len(genes):,} genes and {len(barcodes):,} "
            "barcodes lie beside it. Name that file, rather than its folder, to read it without labels."
        )
    counts = scipy.sparse.coo_array((matrix.values, matrix.coords.T), matrix.shape)
    return _cells_by_genes(
        counts, [row[0] for row in barcodes], [row[0] for row in genes], [row[:2][-1] for row in genes]
    )


def read_10x_hdf5(file: File, options: ReadOptions) -> Tensor:
    """Read the feature-barcode matrix that Cell Ranger writes as HDF5."""
    with _hdf5(file, "10x Genomics' feature-barcode matrix") as root:
        # Before Cell Ranger 3, there was a group for each genome.
        is_current = "matrix" in root
        group = root["matrix"] if is_current else chosen_variable(dict(root), file, options)
        names = ("features/id", "features/name") if is_current else ("genes", "gene_names")
        arrays = tuple(group[name][:] for name in ("data", "indices", "indptr"))
        counts = with_checked_indices(scipy.sparse.csc_array(arrays, tuple(group["shape"])))
        return _cells_by_genes(counts, *(group[name].asstr("utf-8")[:] for name in ("barcodes", *names)))


def _cells_by_genes(counts: Any, barcodes: list[str], ids: list[str], symbols: list[str]) -> Tensor:
    """Transpose 10x's matrix. A gene's label is its symbol, and its ID too if the symbol is not unique."""
    coo, genes = counts.T.tocoo(), pd.Index(symbols, dtype="str")
    genes = genes.where(~genes.duplicated(keep=False), genes + " (" + pd.Index(ids, dtype="str") + ")")
    labels = {"cell": pd.Index(barcodes, dtype="str"), "gene": genes}
    return SparseTensor(np.column_stack(coo.coords), coo.data, coo.shape, modes=[*labels], labels=labels)


def _table_beside(matrix: File, *names: str) -> list[list[str]]:
    """Return the rows of the first table with one of the `names`. GEO gives a sample's files one prefix."""
    prefix, location = re.sub(r"matrix\.mtx(\.gz)?$", "", matrix.entry.location.name), matrix.entry.location
    candidates = [
        location.parent / f"{prefix}{name}.tsv{packing}" for name in names for packing in (".gz", "")
    ]
    for candidate in filter(lambda candidate: candidate.is_file(), candidates):
        text = "".join(File(candidate.entries()[0]).text("utf-8"))
        return [line.split("\t") for line in text.splitlines() if line]
    raise ValueError(
        f"{matrix.url} has no {candidates[1].name} beside it. Name that file, rather than its folder, to "
        "read it without labels."
    )


@contextmanager
def _hdf5(file: File, expected: str) -> Iterator[Any]:
    h5py = _imported("h5py", file)
    with file.open() as stream:
        try:
            with h5py.File(stream) as root:
                yield root
        except Exception as error:  # These libraries report damage with whatever they run into.
            raise ValueError(f"Cannot read {file.url} as {expected}: {error}") from error


def _imported(module: str, file: File) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(f"Reading {file.url} needs {module}: pip install 'swiftdask[anndata]'.") from None
