"""Python values as JSON and arrays, so that nothing stored is ever a pickle.

JSON's own scalars and lists stand for themselves. Any other value is an object whose ``type`` names an
entry of `_CODECS`, or a dataclass that the caller lists. Those names and their parts are in stored files:
add to them, but never change one.
"""

import base64
import dataclasses
import datetime
import decimal
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from swiftdask.io.errors import StoreError
from swiftdask.io.stores.arrays import raw_bytes
from swiftdask.native.arrays import Array
from swiftdask.tensor.exposure import ExposureTable
from swiftdask.tensor.shards import LazyDict, LazyList, Sharded, lazy_list, stored
from swiftdask.tensor.stacked_exposure import StackedExposure

Json: TypeAlias = Any

Classes: TypeAlias = Mapping[str, Any]
"""The dataclasses that stored data may name, by those names. One's `from_stored`, if any, rebuilds it."""


class _Codec(NamedTuple):
    """How to split a type into simpler parts by name, and to join those again."""

    types: Any
    split: Callable[[Any], dict[str, Any]]
    join: Callable[..., Any]


def _as_text(types: Any, parse: Callable[[str], Any]) -> _Codec:
    return _Codec(types, lambda value: {"text": str(value)}, lambda text: parse(text))


def _split_array(array: Array) -> dict[str, Any]:
    """Split an array of a type that Zarr's core lacks."""
    elements = array.view(np.int64) if array.dtype.kind in "mM" else array.ravel().tolist()
    return {"elements": elements, "dtype": array.dtype.str, "shape": list(array.shape)}


def _join_array(elements: Any, dtype: str, shape: list[int]) -> Array:
    if isinstance(elements, np.ndarray):
        return elements.view(dtype)
    return np.fromiter(elements, object, len(elements)).astype(dtype).reshape(shape)


def _join_dict(items: list[Any]) -> Mapping[Any, Any]:
    joined = {stored(pair, 0): stored(pair, 1) for pair in items}
    return LazyDict(joined) if any(isinstance(value, Sharded) for value in joined.values()) else joined


def _split_sparse(matrix: Any) -> dict[str, Any]:
    coo = matrix.tocoo()
    return {"values": coo.data, "coords": coo.coords, "shape": coo.shape, "layout": matrix.format}


def _join_sparse(values: Array, coords: tuple[Array, ...], shape: tuple[int, ...], layout: str) -> Any:
    return scipy.sparse.coo_array((values, coords), shape).asformat(layout)


def _split_index(index: Any) -> dict[str, Any]:
    """Return the `form` of an index, its `name`, and the parts that this form has."""
    parts: dict[str, Any]
    if isinstance(index, pd.MultiIndex):
        form, parts = "levels", {"levels": [index.get_level_values(n) for n in range(index.nlevels)]}
    elif isinstance(index, pd.RangeIndex):
        form, parts = "range", {"values": range(index.start, index.stop, index.step)}
    elif isinstance(index, pd.CategoricalIndex):
        coded: Any = index.array
        form, parts = (
            "codes",
            {"codes": coded.codes, "categories": coded.categories, "ordered": coded.ordered},
        )
    elif isinstance(index, pd.PeriodIndex):
        form, parts = "periods", {"ordinals": np.asarray(index.astype("int64")), "freq": index.freqstr}
    elif isinstance(index, pd.IntervalIndex):
        form, parts = "intervals", {"left": index.left, "right": index.right, "closed": index.closed}
    elif isinstance(index.dtype, np.dtype):
        form, parts = "array", {"values": index.to_numpy()}
    else:
        form, parts = "arrow", {"stream": _to_arrow(index)}
    return {"form": form, "name": index.name, **parts}


def _join_index(form: str, name: Any, **parts: Any) -> pd.Index:
    """Invert `_split_index`."""
    values: Any
    match form:
        case "levels":
            return pd.MultiIndex.from_arrays(parts["levels"])
        case "range":
            return pd.RangeIndex.from_range(parts["values"], name=name)
        case "codes":
            values = pd.Categorical.from_codes(**parts)
        case "periods":
            values = pd.PeriodIndex.from_ordinals(**parts)
        case "intervals":
            values = pd.IntervalIndex.from_arrays(**parts)
        case "arrow":
            values = pa.ipc.open_stream(pa.py_buffer(parts["stream"])).read_pandas()["values"].array
        case _:
            values = parts["values"]
    return pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)


def _split_series(series: pd.Series) -> dict[str, Any]:
    """Return a series' values, as an index, and its own index."""
    return {"values": _as_index(series), "index": series.index}


def _join_series(values: pd.Index, index: pd.Index) -> pd.Series:
    """Invert `_split_series`."""
    return values.to_series(index)


def _split_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Return a frame's labels and its values: a matrix if they are numbers of one dtype, or else columns."""
    dtypes = set(frame.dtypes)
    is_matrix = len(dtypes) <= 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    values = frame.to_numpy() if is_matrix else [_as_index(column) for _, column in frame.items()]
    return {"values": values, "index": frame.index, "columns": frame.columns}


def _join_frame(values: Array | list[pd.Index], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Invert `_split_frame`."""
    if isinstance(values, np.ndarray):
        return pd.DataFrame(values, index, columns, copy=False)
    return pd.concat([column.to_series(index) for column in values], axis=1).set_axis(columns, axis=1)


def _as_index(series: pd.Series) -> pd.Index:
    return pd.Index(series, dtype=series.dtype, tupleize_cols=False)


def _to_arrow(index: pd.Index) -> Array:
    """Return an Arrow IPC stream of the values, which records their pandas dtype."""
    table = pa.Table.from_pandas(pd.DataFrame({"values": index.array}), preserve_index=False)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        # Arrow pads a slice with the bytes that follow it, which are labels that were to be left out.
        writer.write_table(table.take(np.arange(len(table))))
    return np.frombuffer(sink.getvalue(), np.uint8)


# The first match is used, so a subclass comes before its base.
_CODECS = {
    "float": _as_text(float, float),
    "tuple": _Codec(tuple, lambda items: {"items": list(items)}, lambda items: tuple(items)),
    "range": _Codec(range, lambda r: {"bounds": [r.start, r.stop, r.step]}, lambda bounds: range(*bounds)),
    "dict": _Codec(Mapping, lambda d: {"items": [[key, stored(d, key)] for key in d]}, _join_dict),
    "bytes": _Codec(bytes, lambda value: {"text": value.hex()}, lambda text: bytes.fromhex(text)),
    "decimal": _as_text(decimal.Decimal, decimal.Decimal),
    "missing": _Codec(type(pd.NA), lambda _: {}, lambda: pd.NA),
    "timestamp": _as_text((pd.Timestamp, type(pd.NaT), np.datetime64), pd.Timestamp),
    "datetime": _as_text(datetime.datetime, datetime.datetime.fromisoformat),
    "date": _as_text(datetime.date, datetime.date.fromisoformat),
    "time": _as_text(datetime.time, datetime.time.fromisoformat),
    "timedelta": _as_text((datetime.timedelta, np.timedelta64), pd.Timedelta),
    "period": _Codec(pd.Period, lambda p: {"ordinal": p.ordinal, "freq": p.freqstr}, pd.Period),
    "other array": _Codec(np.ndarray, _split_array, _join_array),
    "sparse array": _Codec((scipy.sparse.sparray, scipy.sparse.spmatrix), _split_sparse, _join_sparse),
    "index": _Codec(pd.Index, _split_index, _join_index),
    "series": _Codec(pd.Series, _split_series, _join_series),
    "frame": _Codec(pd.DataFrame, _split_frame, _join_frame),
}


def _embed(name: str, array: Array) -> Json:
    return {"base64": base64.b64encode(raw_bytes(array)).decode()}


def _extract(record: Json) -> Array:
    return np.frombuffer(base64.b64decode(record["base64"]), np.uint8).copy()


def encode(
    value: Any,
    name: str,
    put: Callable[[str, Array], Json] = _embed,
    *,
    classes: Classes | None = None,
    put_shards: Callable[[str, Sharded], Json] | None = None,
) -> Json:
    """Return `value` as JSON.

    Parameters
    ----------
    value, name
        The value, and what to call it in messages and in the names of arrays.
    put
        Stores a named numeric array and returns a JSON record of it. By default the record holds it.
    classes
        The dataclasses that the value may hold.
    put_shards
        Does for a `Sharded` what `put` does for an array. By default its shards are joined.

    Examples
    --------
    >>> encode((np.int64(3), [None]), "example")
    {'type': 'tuple', 'items': [3, [None]]}
    """
    encode_part = functools.partial(encode, name=name, put=put, classes=classes, put_shards=put_shards)
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | LazyList):
        return [encode_part(stored(value, position)) for position in range(len(value))]
    if isinstance(value, Sharded):
        return (
            {"type": "shards", "shards": put_shards(name, value)} if put_shards else encode_part(value.load())
        )
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        data = put(name, np.asarray(value)) if value.size else None
        return {"type": "array", "dtype": value.dtype.name, "shape": list(value.shape), "data": data}
    kind, parts = split(value, name, classes=classes)
    return {"type": kind} | {key: encode_part(part) for key, part in parts.items()}


def decode(
    encoded: Json,
    get: Callable[[Json], Array] = _extract,
    *,
    classes: Classes | None = None,
    get_shards: Callable[[Json], Sharded] | None = None,
) -> Any:
    """Return the value that was encoded. `get` returns an array, or its bytes, given its record."""
    decode_part = functools.partial(decode, get=get, classes=classes, get_shards=get_shards)
    if isinstance(encoded, list):
        return lazy_list(list(map(decode_part, encoded)))
    if not isinstance(encoded, dict):
        return encoded
    kind = encoded["type"]
    if kind == "array":
        content = np.empty(0, np.uint8) if encoded["data"] is None else get(encoded["data"])
        return content.view(np.dtype(encoded["dtype"]).newbyteorder("<")).reshape(encoded["shape"])
    if kind == "shards" and get_shards:
        return get_shards(encoded["shards"])
    known = _known(classes)
    join: Any
    if kind in _CODECS:
        join = _CODECS[kind].join
    elif kind in known:
        join = getattr(known[kind], "from_stored", known[kind])
    else:
        raise StoreError(f"A stored value has the type {kind!r}, which this swiftdask lacks. Upgrade it.")
    return join(**{key: decode_part(part) for key, part in encoded.items() if key != "type"})


def split(value: Any, name: str, *, classes: Classes | None = None) -> tuple[str, dict[str, Any]]:
    """Return the stored name of a value's type, and its parts."""
    for kind, codec in _CODECS.items():
        if isinstance(value, codec.types):
            return kind, codec.split(value)
    for kind, known in _known(classes).items():
        if known is type(value):
            fields = [field.name for field in dataclasses.fields(known) if field.init]
            return kind, {field: getattr(value, field) for field in fields}
    raise ValueError(
        f"{name} holds a {type(value).__name__}, which cannot be stored. "
        "Use numbers, text, lists, dicts, arrays, pandas objects, or the costs of swiftdask.costs."
    )


def _known(classes: Classes | None) -> Classes:
    return {"Exposure": ExposureTable, "StackedExposure": StackedExposure, **(classes or {})}
