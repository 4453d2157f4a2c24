"""Models and tensors to and from other programs: files, xarray, pyttb and TensorLy."""

import itertools
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd

from swiftdask.cp.model import CPModel
from swiftdask.io import tns, toolbox, writing
from swiftdask.io.companions import companion_tables
from swiftdask.io.locations import Location, Url, locate
from swiftdask.io.tables.finding import find_files
from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Array
from swiftdask.tensor.base import Tensor, warn_of_lost_exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.labels import locate as locate_labels
from swiftdask.tensor.shards import sharded
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)

_Writer: TypeAlias = Callable[[IO[bytes]], Any]

TABLE_SUFFIXES = tuple(writing.TABLE_WRITERS)
MODEL_SUFFIXES = (*TABLE_SUFFIXES, ".nc", ".tns", "")


def export(source: Any, path: Url, *, overwrite: bool = False) -> list[str]:
    """Write a fitted model, a tensor or a table in the format that the path's suffix names.

    Parameters
    ----------
    source
        A fitted estimator goes to one table (``.csv``, ``.tsv``, ``.parquet`` or ``.xlsx``), to NetCDF
        (``.nc``), to a Tensor Toolbox ktensor (``.tns``) or, without a suffix, to a folder of CSV files.
        A tensor goes to ``.tns``, with its labels and its exposure in CSV files beside it.
        A DataFrame, a Series or a matrix, such as ``transform`` returns, goes to a table, and so does an
        iterator over the parts of one. Stored rows and blocks are read one shard at a time, but for ``.nc``.
    path
        A local path or an object-store URL.
    overwrite
        Whether to replace files that exist.

    Returns
    -------
    list of str
        The files written.
    """
    files = _files(source, locate(path))
    for file in files:
        if not overwrite and file.is_file():
            raise ValueError(
                f"{file} exists. Give another path, or replace it with overwrite=True (--force)."
            )
    if isinstance(source, Tensor):
        warn_of_lost_exposure(source, "A .tns file")
    for file, write in files.items():
        with file.writing() as stream:
            write(stream)
    return list(map(str, files))


def export_paths(source: Any, path: Url) -> list[Location]:
    """Return all the files that `export` would write. Nothing is read or written."""
    return list(_files(source, locate(path)))


def checked_suffix(path: Url, allowed: tuple[str, ...]) -> str:
    """Return a path's suffix, if it is one of those allowed."""
    suffix = PurePath(str(path).lower()).suffix
    if suffix not in allowed:
        choices = ", ".join(choice or "or none for a folder" for choice in allowed)
        raise ValueError(f"Cannot write {path} in that format. Give it one of the suffixes {choices}.")
    return suffix


def to_frame(model: Any) -> pd.DataFrame:
    """Return a whole model as one table: mode, label, and a column for each component.

    The first row holds the weights, under an empty mode and the label ``weight``.
    """
    return pd.concat(_model_parts(model), ignore_index=True)


def to_xarray(model: Any) -> Any:
    """Return a model as an ``xarray.Dataset``: ``weights``, and ``MODE_factor`` for each mode."""
    import xarray

    weights, factors = as_cp_model(model)
    taken = set(model.modes_)
    component, weights_name = (_unused(name, taken) for name in ("component", "weights"))
    variables = {
        _unused(f"{mode}_factor", taken): ((mode, component), factor)
        for mode, factor in zip(model.modes_, factors, strict=True)
    }
    coords = {mode: model.labels_[mode].to_numpy() for mode in model.modes_}
    return xarray.Dataset(
        {weights_name: (component, weights), **variables},
        coords | {component: model.component_index().to_numpy()},
    )


def to_pyttb(source: Any) -> Any:
    """Return a fitted model as a ``pyttb.ktensor``, or a tensor as a ``pyttb.sptensor``."""
    import pyttb

    if isinstance(source, Tensor):
        warn_of_lost_exposure(source, "A pyttb sptensor")
        return pyttb.sptensor(source.coords.astype(np.int64), source.values[:, None].copy(), source.shape)
    weights, factors = as_cp_model(source)
    return pyttb.ktensor(list(factors), weights)


def to_tensorly(model: Any) -> Any:
    """Return a fitted model as a ``tensorly.cp_tensor.CPTensor``, in TensorLy's current backend."""
    import tensorly

    weights, factors = as_cp_model(model)
    return tensorly.cp_tensor.CPTensor((tensorly.tensor(weights), list(map(tensorly.tensor, factors))))


def from_pyttb(source: Any) -> CPModel | SparseTensor:
    """Return a ``ktensor`` as ``(weights, factors)`` for ``init``, or an ``sptensor`` as a tensor."""
    if hasattr(source, "subs"):
        return SparseTensor(source.subs, source.vals.ravel(), source.shape)
    if not hasattr(source, "factor_matrices"):
        raise ValueError(f"Expected a pyttb ktensor or sptensor, not a {type(source).__name__}.")
    return CPModel.from_factors(
        [np.array(f, np.float64, order="C") for f in source.factor_matrices], source.weights
    )


def from_tensorly(source: Any) -> CPModel:
    """Return a ``CPTensor`` as ``(weights, factors)``, which ``init`` takes."""
    import tensorly

    weights, factors = tensorly.cp_tensor.CPTensor(source)
    arrays = [tensorly.to_numpy(factor).astype(np.float64) for factor in factors]
    return CPModel.from_factors(arrays, tensorly.to_numpy(weights))


def read_ktensor(path: Url) -> CPModel:
    """Read a Tensor Toolbox or GenTen ktensor file as ``(weights, factors)``, which ``init`` takes."""
    file, *others = find_files(path)
    if others or tns.keyword(file, ReadOptions()) != "ktensor":
        raise ValueError(f"{path} is not a ktensor file.")
    weights, factors = toolbox.read_ktensor(file, ReadOptions())
    return CPModel.from_factors(factors, weights)


def start_from(model: Any, tensor: Tensor) -> CPModel:
    """Return a fitted model as an ``init`` for another tensor with the same modes, matched by label.

    A label that the model has not seen starts with each component's mean loading in its mode.
    """
    weights, factors = as_cp_model(model)
    if model.modes_ != tensor.modes:
        raise ValueError(
            f"The start's modes are {', '.join(model.modes_)}, but the data's are {', '.join(tensor.modes)}."
        )
    matched = []
    for mode, factor in zip(tensor.modes, factors, strict=True):
        positions = locate_labels(tensor.labels[mode], model.labels_[mode])
        if mode != tensor.modes[0] and (positions < 0).all():
            logger.warning("The start has none of the data's labels of %s, so it starts flat there.", mode)
        unseen = np.full(len(weights), 1 / (len(factor) or len(positions)))
        matched.append(np.vstack([factor, unseen])[positions])
    return CPModel.from_factors(matched, weights)


def as_cp_model(model: Any) -> CPModel:
    """Return a fitted estimator's weights and factors."""
    if not hasattr(model, "factors_"):
        raise ValueError(f"Expected a fitted model, not {type(model).__name__}. Call fit first.")
    return CPModel(model.weights_, model.factors_)


def _unused(name: str, taken: set[str]) -> str:
    """Return a name with as many underscores as set it apart from those `taken`, in any case, and take it."""
    while name.lower() in map(str.lower, taken):
        name += "_"
    taken.add(name)
    return name


def _with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Move the index into the columns, and name the columns that number components."""
    named = table.rename(columns=lambda name: f"component_{name}" if isinstance(name, int) else name)
    return named.rename_axis(columns=None).reset_index(allow_duplicates=True)


def _files(source: Any, location: Location) -> dict[Location, _Writer]:
    """Return the files of an export, each with a function that writes it."""
    if isinstance(source, Tensor):
        return _tensor_files(source, location)
    if isinstance(source, pd.DataFrame | pd.Series | np.ndarray):
        source = iter([source])
    if not isinstance(source, Iterator):
        return _model_files(source, location)
    write = writing.TABLE_WRITERS[checked_suffix(location, TABLE_SUFFIXES)]
    return {location: partial(write, _tables(source))}


def _tables(parts: Iterator[Any]) -> Iterator[pd.DataFrame]:
    """Yield one or more tables whose index, if it says anything, is among their columns."""
    if (first := next(parts, None)) is None:
        raise ValueError("There is nothing to export: the iterator has no parts. Give at least one table.")
    index = pd.DataFrame(first).index
    for table in map(pd.DataFrame, itertools.chain([first], parts)):
        yield _with_labels(table) if index.name is not None or is_labelled(index) else table


def _tensor_files(tensor: Tensor, location: Location) -> dict[Location, _Writer]:
    checked_suffix(location, (".tns",))
    beside = {
        file: partial(writing.write_csv, table) for file, table in companion_tables(tensor, location).items()
    }
    return {location: partial(writing.write_tns, tensor), **beside}


def _factor_parts(model: Any, mode: str) -> Iterator[pd.DataFrame]:
    """Yield the rows of ``model.factor(mode)``, shard by shard."""
    factor = sharded(model.factors_, model.modes_.index(mode))
    for rows, labels in zip(factor.parts(), sharded(model.labels_, mode).parts(factor.lengths), strict=True):
        yield pd.DataFrame(rows, labels, model.component_index())


def _model_parts(model: Any) -> Iterator[pd.DataFrame]:
    weights = pd.DataFrame(as_cp_model(model).weights[None], pd.Index(["weight"]), model.component_index())
    for mode, parts in [("", [weights]), *((mode, _factor_parts(model, mode)) for mode in model.modes_)]:
        for part in parts:
            table = _with_labels(part.set_axis(part.index.astype("str").rename("label")))
            table.insert(0, "mode", pd.Series(mode, table.index, "str"), allow_duplicates=True)
            yield table


def _model_files(model: Any, location: Location) -> dict[Location, _Writer]:
    suffix, cp_model = checked_suffix(location, MODEL_SUFFIXES), as_cp_model(model)
    if suffix == ".tns":
        return {location: partial(writing.write_ktensor, cp_model)}
    if suffix == ".nc":
        return {location: partial(_write_netcdf, model)}
    if suffix:
        return {location: partial(writing.TABLE_WRITERS[suffix], _model_parts(model))}
    weights = pd.DataFrame({"component": model.component_index(), "weight": cp_model.weights})
    tables = {"weights": iter([weights])}
    taken = set(tables)
    for mode in model.modes_:
        tables[_unused(writing.file_stem(mode), taken)] = map(_with_labels, _factor_parts(model, mode))
    return {location / f"{stem}.csv": partial(writing.write_csv, table) for stem, table in tables.items()}


def _write_netcdf(model: Any, stream: IO[bytes]) -> None:
    dataset = to_xarray(model)
    # The NetCDF that SciPy writes has no 64-bit integers, zones or intervals, and few characters for names.
    foreign = [m for m in model.modes_ if not _fits_netcdf(dataset[m].to_numpy())]
    dataset = dataset.assign_coords({mode: model.labels_[mode].astype("str").to_numpy() for mode in foreign})
    taken: set[str] = set()
    plain = {name: writing.file_stem(name.encode("ascii", "replace").decode()) for name in dataset.variables}
    dataset = dataset.rename({name: _unused(stem, taken) for name, stem in plain.items()})
    stream.write(dataset.to_netcdf(engine="scipy"))


def _fits_netcdf(labels: Array) -> bool:
    return bool((abs(labels) < 2**31).all()) if labels.dtype.kind in "iu" else labels.dtype.kind in "bfM"
