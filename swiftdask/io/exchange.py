"""Models and tensors to and from other programs: files, xarray, pyttb and TensorLy."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import IO, Any, TypeAlias

import numpy as np
import pandas as pd

from swiftdask.cp.model import CPModel, carried_rows
from swiftdask.io import tns, toolbox, writing
from swiftdask.io.companions import companion_tables
from swiftdask.io.locations import Location, Url, locate
from swiftdask.io.tables.finding import find_files
from swiftdask.io.tables.options import ReadOptions
from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.base import Tensor, warn_of_lost_exposure
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.labels import locate as locate_labels
from swiftdask.tensor.shards import sharded
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)

_Writer: TypeAlias = Callable[[IO[bytes]], Any]

TABLE_SUFFIXES = tuple(writing.TABLE_WRITERS)
MODEL_SUFFIXES = (*TABLE_SUFFIXES, ".nc", ".tns", "")


def export(
    source: Any, path: Url, *, overwrite: bool = False, raw: bool = False, samples: bool = True
) -> list[str]:
    """Write a fitted model, a tensor or a table in the format that the path's suffix names.

    Parameters
    ----------
    source
        A fitted estimator goes to one table (``.csv``, ``.tsv``, ``.parquet`` or ``.xlsx``), to NetCDF
        (``.nc``), to a Tensor Toolbox ktensor (``.tns``) or, without a suffix, to a folder of CSV files.
        A tensor goes to ``.tns``, with its labels and its exposure in CSV files beside it, from which
        `swiftdask.read` restores them.
        A DataFrame, a Series or a matrix, such as ``transform`` returns, goes to a table, and so does an
        iterator over the pieces of one. Stored rows and blocks are read one shard at a time, but for ``.nc``.
    path
        A local path or an object-store URL.
    overwrite
        Whether to replace files that exist.
    raw
        Whether to write a model's ``weights_`` and ``factors_``, which solve the fit's own problem. By
        default it has the loadings of ``components`` and the report, and weights in the data's units.
        The parts of a stacked mode differ in scale, so that the factors multiply out to the model: a part's
        rows sum to its share of the component, and dividing by that sum gives the report's loadings.
    samples
        Whether to write a model's first mode, which has every sample's label and loadings.

    Returns
    -------
    list of str
        The files written.
    """
    files = _files(source if samples else _without_samples(source), locate(path), raw=raw)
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
    return list(_files(source, locate(path), raw=True))


def checked_suffix(path: Url, allowed: tuple[str, ...]) -> str:
    """Return a path's suffix, if it is one of those allowed."""
    suffix = PurePath(str(path).lower()).suffix
    if suffix not in allowed:
        choices = ", ".join(choice or "or none for a folder" for choice in allowed)
        raise ValueError(f"Cannot write {path} in that format. Give it one of the suffixes {choices}.")
    return suffix


def to_frame(model: Any, *, raw: bool = False, samples: bool = True) -> pd.DataFrame:
    """Return a whole model as one table: mode, label, and a column for each component.

    The first row holds the weights, under an empty mode and the label ``weight``. Each part of a
    stacked mode is listed as a mode. `raw` and `samples` are as for `export`.
    """
    model = model if samples else _without_samples(model)
    return pd.concat(_model_rows(model, as_cp_model(model, raw=raw)), ignore_index=True)


def to_xarray(model: Any, *, raw: bool = False, samples: bool = True) -> Any:
    """Return a model as an ``xarray.Dataset``: ``weights``, and ``MODE_factor`` for each mode or part.

    `raw` and `samples` are as for `export`.
    """
    import xarray

    model = model if samples else _without_samples(model)
    weights, factors = as_cp_model(model, raw=raw)
    modes = model.fitted_.named_modes
    taken = set(modes)
    component, weights_name = (_unused(name, taken) for name in ("component", "weights"))
    variables = {
        _unused(f"{name}_factor", taken): ((name, component), factors[mode.axis][mode.span].copy())
        for name, mode in modes.items()
    }
    coords = {name: model.fitted_.labels_of(name).to_numpy() for name in modes}
    return xarray.Dataset(
        {weights_name: (component, weights.copy()), **variables},
        coords | {component: model.component_index().to_numpy()},
    )


def to_pyttb(source: Any, *, raw: bool = False) -> Any:
    """Return a fitted model as a ``pyttb.ktensor``, or a tensor as a ``pyttb.sptensor``.

    `raw` is as for `export`.
    """
    import pyttb

    if isinstance(source, Tensor):
        warn_of_lost_exposure(source, "A pyttb sptensor")
        return pyttb.sptensor(source.coords.astype(np.int64), source.values[:, None].copy(), source.shape)
    weights, factors = as_cp_model(source, raw=raw)
    return pyttb.ktensor(list(factors), weights)


def to_tensorly(model: Any, *, raw: bool = False) -> Any:
    """Return a fitted model as a ``tensorly.cp_tensor.CPTensor``, in TensorLy's current backend.

    `raw` is as for `export`.
    """
    import tensorly

    weights, factors = as_cp_model(model, raw=raw)
    return tensorly.cp_tensor.CPTensor((tensorly.tensor(weights), list(map(tensorly.tensor, factors))))


def from_pyttb(source: Any) -> CPModel | SparseTensor:
    """Return a ``ktensor`` as ``(weights, factors)`` for ``init``, or an ``sptensor`` as a tensor."""
    if hasattr(source, "subs"):
        return SparseTensor(source.subs, source.vals.ravel(), source.shape)
    if not hasattr(source, "factor_matrices"):
        raise ValueError(f"Expected a pyttb ktensor or sptensor, not a {type(source).__name__}.")
    return _normalised(source.weights, [np.array(f, np.float64, order="C") for f in source.factor_matrices])


def from_tensorly(source: Any) -> CPModel:
    """Return a ``CPTensor`` as ``(weights, factors)``, which ``init`` takes."""
    import tensorly

    weights, factors = tensorly.cp_tensor.CPTensor(source)
    arrays = [tensorly.to_numpy(factor).astype(np.float64) for factor in factors]
    return _normalised(tensorly.to_numpy(weights), arrays)


def read_ktensor(path: Url) -> CPModel:
    """Read a Tensor Toolbox or GenTen ktensor file as ``(weights, factors)``, which ``init`` takes."""
    file, *others = find_files(path)
    if others or tns.keyword(file, ReadOptions()) != "ktensor":
        raise ValueError(f"{path} is not a ktensor file.")
    weights, factors = toolbox.read_ktensor(file, ReadOptions())
    return _normalised(weights, factors)


def start_from(model: Any, tensor: Tensor) -> CPModel:
    """Return a fitted model as an ``init`` for another tensor with the same modes, matched by label.

    A label that the model has not seen starts with each component's mean loading in its mode.
    """
    weights, factors = as_cp_model(model, raw=True)
    if model.modes_ != tensor.modes:
        raise ValueError(
            f"The start's modes are {', '.join(model.modes_)}, but the data's are {', '.join(tensor.modes)}."
        )
    matched = []
    for mode, factor in zip(tensor.modes, factors, strict=True):
        positions = locate_labels(tensor.labels[mode], model.labels_[mode])
        if mode != tensor.modes[0] and (positions < 0).all():
            logger.warning("The start has none of the data's labels of %s, so it starts flat there.", mode)
        matched.append(carried_rows(factor, positions))
    return CPModel.from_factors(matched, weights)


def as_cp_model(model: Any, *, raw: bool) -> CPModel:
    """Return a fitted estimator's weights and factors: the `raw` ones, or else as they are read."""
    if not hasattr(model, "factors_"):
        raise ValueError(f"Expected a fitted model, not {type(model).__name__}. Call fit first.")
    return model.cp_ if raw else model.as_read()


def _without_samples(model: Any) -> Any:
    if not hasattr(model, "factors_"):
        raise ValueError("Only a fitted model can be written without its samples (--no-samples).")
    return model.without_samples()


def _normalised(weights: Floats, factors: Sequence[Floats]) -> CPModel:
    """Move the factors' scale into the weights. A model that was saved without samples has no first rows."""
    if len(factors[0]):
        return CPModel.from_factors(factors, weights)
    weights, others = CPModel.from_factors(factors[1:], weights)
    return CPModel(weights, [factors[0], *others])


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


def _files(source: Any, location: Location, *, raw: bool) -> dict[Location, _Writer]:
    """Return the files of an export, each with a function that writes it."""
    if isinstance(source, Tensor):
        return _tensor_files(source, location)
    if isinstance(source, pd.DataFrame | pd.Series | np.ndarray):
        source = iter([source])
    if not isinstance(source, Iterator):
        return _model_files(source, location, raw=raw)
    write = writing.TABLE_WRITERS[checked_suffix(location, TABLE_SUFFIXES)]
    return {location: partial(write, _tables(source))}


def _tables(pieces: Iterator[Any]) -> Iterator[pd.DataFrame]:
    """Yield one or more tables whose index, if it says anything, is among their columns."""
    if (first := next(pieces, None)) is None:
        raise ValueError("There is nothing to export: the iterator is empty. Give at least one table.")
    index = pd.DataFrame(first).index
    for table in map(pd.DataFrame, itertools.chain([first], pieces)):
        yield _with_labels(table) if index.name is not None or is_labelled(index) else table


def _tensor_files(tensor: Tensor, location: Location) -> dict[Location, _Writer]:
    checked_suffix(location, (".tns",))
    beside = {
        file: partial(writing.write_csv, table) for file, table in companion_tables(tensor, location).items()
    }
    return {location: partial(writing.write_tns, tensor), **beside}


def _factor_rows(model: Any, cp_model: CPModel, name: str) -> Iterator[pd.DataFrame]:
    """Yield the loadings of a mode or a part by label. The samples' come a shard at a time."""
    mode, components = model.fitted_.named_modes[name], model.component_index()
    if mode.axis:
        labels = model.fitted_.labels_of(name).rename(name)
        yield pd.DataFrame(cp_model.factors[mode.axis][mode.span], labels, components)
        return
    factor = sharded(cp_model.factors, 0)
    for rows, labels in zip(factor.parts(), sharded(model.labels_, name).parts(factor.lengths), strict=True):
        yield pd.DataFrame(rows, labels, components)


def _model_rows(model: Any, cp_model: CPModel) -> Iterator[pd.DataFrame]:
    """Yield the table of `to_frame` in pieces."""
    weights = pd.DataFrame(cp_model.weights[None], pd.Index(["weight"]), model.component_index())
    factors = ((name, _factor_rows(model, cp_model, name)) for name in model.fitted_.named_modes)
    for name, pieces in [("", [weights]), *factors]:
        for piece in pieces:
            table = _with_labels(piece.set_axis(piece.index.astype("str").rename("label")))
            table.insert(0, "mode", pd.Series(name, table.index, "str"), allow_duplicates=True)
            yield table


def _model_files(model: Any, location: Location, *, raw: bool) -> dict[Location, _Writer]:
    suffix, cp_model = checked_suffix(location, MODEL_SUFFIXES), as_cp_model(model, raw=raw)
    if suffix == ".tns":
        return {location: partial(writing.write_ktensor, cp_model)}
    if suffix == ".nc":
        return {location: partial(_write_netcdf, model, raw)}
    if suffix:
        return {location: partial(writing.TABLE_WRITERS[suffix], _model_rows(model, cp_model))}
    weights = pd.DataFrame({"component": model.component_index(), "weight": cp_model.weights})
    tables = {"weights": iter([weights])}
    taken = set(tables)
    for name in model.fitted_.named_modes:
        tables[_unused(writing.file_stem(name), taken)] = map(
            _with_labels, _factor_rows(model, cp_model, name)
        )
    return {location / f"{stem}.csv": partial(writing.write_csv, table) for stem, table in tables.items()}


def _write_netcdf(model: Any, raw: bool, stream: IO[bytes]) -> None:
    dataset, fitted = to_xarray(model, raw=raw), model.fitted_
    # The NetCDF that SciPy writes has no 64-bit integers, zones or intervals, and few characters for names.
    foreign = [m for m in fitted.named_modes if not _fits_netcdf(dataset[m].to_numpy())]
    dataset = dataset.assign_coords(
        {mode: fitted.labels_of(mode).astype("str").to_numpy() for mode in foreign}
    )
    taken: set[str] = set()
    plain = {name: writing.file_stem(name.encode("ascii", "replace").decode()) for name in dataset.variables}
    dataset = dataset.rename({name: _unused(stem, taken) for name, stem in plain.items()})
    stream.write(dataset.to_netcdf(engine="scipy"))


def _fits_netcdf(labels: Array) -> bool:
    return bool((abs(labels) < 2**31).all()) if labels.dtype.kind in "iu" else labels.dtype.kind in "bfM"
