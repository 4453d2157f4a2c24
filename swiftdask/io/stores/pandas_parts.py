"""Indexes, series and frames taken apart into arrays and plain values, and put together with their dtypes."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from swiftdask.native.arrays import Array


def split_index(index: Any) -> dict[str, Any]:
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


def join_index(form: str, name: Any, **parts: Any) -> pd.Index:
    """Invert `split_index`."""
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
    index: pd.Index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    return index


def split_series(series: pd.Series) -> dict[str, Any]:
    """Return a series' values, as an index, and its own index."""
    return {"values": _as_index(series), "index": series.index}


def join_series(values: pd.Index, index: pd.Index) -> pd.Series:
    """Invert `split_series`."""
    return values.to_series(index)


def split_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Return a frame's labels and its values: a matrix if they are numbers of one dtype, or else columns."""
    dtypes = set(frame.dtypes)
    is_matrix = len(dtypes) <= 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    values = frame.to_numpy() if is_matrix else [_as_index(column) for _, column in frame.items()]
    return {"values": values, "index": frame.index, "columns": frame.columns}


def join_frame(values: Array | list[pd.Index], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Invert `split_frame`."""
    if isinstance(values, np.ndarray):
        return pd.DataFrame(values, index, columns, copy=False)
    return pd.concat([column.to_series(index) for column in values], axis=1).set_axis(columns, axis=1)


def _as_index(series: pd.Series) -> pd.Index:
    index: pd.Index = pd.Index(series, dtype=series.dtype, tupleize_cols=False)
    return index


def _to_arrow(index: pd.Index) -> Array:
    """Return an Arrow IPC stream of the values, which records their pandas dtype."""
    table = pa.Table.from_pandas(pd.DataFrame({"values": index.array}), preserve_index=False)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)
