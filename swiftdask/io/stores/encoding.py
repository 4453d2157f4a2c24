"""Python values as JSON and arrays, so that nothing stored is ever a pickle.

JSON's own scalars and lists stand for themselves. Any other value is an object whose ``type`` names an
entry of `_CODECS`, or a dataclass of `swiftdask.costs`. Those names and their parts are in stored files:
add to them, but never change one.
"""

import base64
import dataclasses
import datetime
import decimal
import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse

import swiftdask.costs
from swiftdask.io.errors import StoreError
from swiftdask.io.stores import pandas_parts
from swiftdask.io.stores.arrays import raw_bytes
from swiftdask.native.arrays import Array

Json: TypeAlias = Any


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


def _split_sparse(matrix: Any) -> dict[str, Any]:
    coo = matrix.tocoo()
    return {"values": coo.data, "coords": coo.coords, "shape": coo.shape, "layout": matrix.format}


def _join_sparse(values: Array, coords: tuple[Array, ...], shape: tuple[int, ...], layout: str) -> Any:
    return scipy.sparse.coo_array((values, coords), shape).asformat(layout)


# The first match is used, so a subclass comes before its base.
_CODECS = {
    "float": _as_text(float, float),
    "tuple": _Codec(tuple, lambda items: {"items": list(items)}, lambda items: tuple(items)),
    "range": _Codec(range, lambda r: {"bounds": [r.start, r.stop, r.step]}, lambda bounds: range(*bounds)),
    "dict": _Codec(Mapping, lambda d: {"items": list(map(list, d.items()))}, lambda items: dict(items)),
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
    "index": _Codec(pd.Index, pandas_parts.split_index, pandas_parts.join_index),
    "series": _Codec(pd.Series, pandas_parts.split_series, pandas_parts.join_series),
    "frame": _Codec(pd.DataFrame, pandas_parts.split_frame, pandas_parts.join_frame),
}


def _embed(name: str, array: Array) -> Json:
    return {"base64": base64.b64encode(raw_bytes(array)).decode()}


def _extract(record: Json) -> Array:
    return np.frombuffer(base64.b64decode(record["base64"]), np.uint8).copy()


def encode(value: Any, name: str, put: Callable[[str, Array], Json] = _embed) -> Json:
    """Return `value` as JSON.

    Parameters
    ----------
    value, name
        The value, and what to call it in messages and in the names of arrays.
    put
        Stores a named numeric array and returns a JSON record of it. By default the record holds it.

    Examples
    --------
    >>> encode((np.int64(3), [None]), "example")
    {'type': 'tuple', 'items': [3, [None]]}
    """
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list):
        return [encode(item, name, put) for item in value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        data = put(name, np.asarray(value)) if value.size else None
        return {"type": "array", "dtype": value.dtype.name, "shape": list(value.shape), "data": data}
    kind, parts = split(value, name)
    return {"type": kind} | {key: encode(part, name, put) for key, part in parts.items()}


def decode(encoded: Json, get: Callable[[Json], Array] = _extract) -> Any:
    """Return the value that was encoded. `get` returns an array, or its bytes, given its record."""
    if isinstance(encoded, list):
        return [decode(item, get) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    kind = encoded["type"]
    if kind == "array":
        content = np.empty(0, np.uint8) if encoded["data"] is None else get(encoded["data"])
        return content.view(np.dtype(encoded["dtype"]).newbyteorder("<")).reshape(encoded["shape"])
    join = _CODECS[kind].join if kind in _CODECS else _cost_types().get(kind)
    if join is None:
        raise StoreError(f"A stored value has the type {kind!r}, which this swiftdask lacks. Upgrade it.")
    return join(**{key: decode(part, get) for key, part in encoded.items() if key != "type"})


def split(value: Any, name: str) -> tuple[str, dict[str, Any]]:
    """Return the stored name of a value's type, and its parts."""
    for kind, codec in _CODECS.items():
        if isinstance(value, codec.types):
            return kind, codec.split(value)
    kind = type(value).__name__
    if (cost_type := _cost_types().get(kind)) is type(value):
        fields = [field.name for field in dataclasses.fields(cost_type) if field.init]
        return kind, {field: getattr(value, field) for field in fields}
    raise ValueError(
        f"{name} holds a {kind}, which cannot be stored. "
        "Use numbers, text, lists, dicts, arrays, pandas objects, or the costs of swiftdask.costs."
    )


@functools.cache
def _cost_types() -> dict[str, Any]:
    """Return the only classes that stored data may name, whichever module they are in by now."""
    names = [found.name for found in pkgutil.iter_modules(swiftdask.costs.__path__, "swiftdask.costs.")]
    return {
        member.__name__: member
        for name in names
        if not name.endswith("_kernels")
        for member in vars(importlib.import_module(name)).values()
        if isinstance(member, type) and dataclasses.is_dataclass(member) and member.__module__ == name
    }
