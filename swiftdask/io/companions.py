"""What a ``.tns`` file cannot hold: the modes' names, their labels, the parts and the exposure.

The labels and the exposure go to CSV files beside it. A comment in the file names the modes, and says which
of those files belong to it, so that one that is left from an earlier export is never read.
"""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from swiftdask.io.locations import Location, locate
from swiftdask.io.tables.files import File
from swiftdask.io.tables.formulas import unguarded
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure, ExposureTable
from swiftdask.tensor.labels import is_labelled
from swiftdask.tensor.shards import Sharded, stored
from swiftdask.tensor.stacked_exposure import StackedExposure

logger = logging.getLogger(__name__)

_COMMENT = "# swiftdask "


def comment(tensor: Tensor) -> str:
    """Return the line that describes a tensor and its companions."""
    types = {
        mode: str(next(iter(Sharded.of(index).parts())).dtype) for mode, index in _labels(tensor).items()
    }
    description: dict[str, Any] = {"modes": tensor.modes, "labels": types}
    if (exposure := tensor.exposure) is not None:
        description["exposure"] = [
            {"modes": table.modes, "shape": table.shape} for table in _tables(exposure)
        ]
    if isinstance(exposure, StackedExposure):
        description["exposure_parts"] = exposure.names
    if "parts" in tensor.attrs:
        description["parts"] = tensor.attrs["parts"]
    return f"{_COMMENT}{json.dumps(description, default=int)}\n"


def companion_tables(tensor: Tensor, location: Location) -> dict[Location, Iterator[pd.DataFrame]]:
    """Return the files that go beside a tensor's, each with the pieces of its table."""
    files = {}
    if labels := _labels(tensor):
        files[_beside(location, "labels")] = _label_rows(labels)
    for number, table in enumerate(() if tensor.exposure is None else _tables(tensor.exposure)):
        files[_beside(location, "exposure", number)] = _exposure_rows(table, tensor.modes)
    return files


def read_companions(file: File, head: str) -> dict[str, Any]:
    """Return the keywords of `SparseTensor` that a file records, given the text with which it begins."""
    if not (found := re.match(f".*\n{_COMMENT}(.*)", head)):
        return {}
    location = file.entry.location
    try:
        description = json.loads(found[1])
        keywords = {"modes": description["modes"], "exposure": _read_exposure(location, description)}
        if description["labels"] and not _beside(location, "labels").is_file():
            logger.warning("%s is missing, so the labels are numbers.", _beside(location, "labels"))
        elif description["labels"]:
            keywords["labels"] = _read_labels(location, description["labels"])
            keywords["attrs"] = {name: description[name] for name in description.keys() & {"parts"}}
    except (ValueError, KeyError, TypeError, IndexError) as error:
        raise ValueError(
            f"Cannot read the labels or the exposure of {file.url}: {error}. To read its entries alone, "
            "delete its second line."
        ) from error
    return keywords


def _beside(location: Location, subject: str, number: int = 0) -> Location:
    stem = re.sub(r"(?i)\.tns(\.\w+)?$", "", location.url)
    return locate(f"{stem}.{subject}{f'-{number + 1}' if number else ''}.csv")


def _labels(tensor: Tensor) -> dict[str, Any]:
    """Return the labels, unread if they are stored, of the modes that are not just numbered."""
    indexes = {mode: stored(tensor.labels, mode) for mode in tensor.modes}
    return {mode: index for mode, index in indexes.items() if is_labelled(index) and len(index)}


def _tables(exposure: Any) -> Sequence[ExposureTable]:
    return exposure.by_part if isinstance(exposure, StackedExposure) else [exposure]


def _label_rows(labels: dict[str, Any]) -> Iterator[pd.DataFrame]:
    for mode, index in labels.items():
        start = 1
        for shard in Sharded.of(index).parts():
            indices = range(start, start + len(shard))
            start = indices.stop
            yield pd.DataFrame({"mode": mode, "index": indices, "label": shard.astype("str")})


def _exposure_rows(table: ExposureTable, modes: tuple[str, ...]) -> Iterator[pd.DataFrame]:
    """Yield a row without indices, for all other cells, and then each run's first cell, length and weight."""
    names = [*(modes[mode] for mode in table.modes), "length", "exposure"]
    yield pd.DataFrame([[*[np.nan] * (len(names) - 1), table.fill]], columns=names)
    columns = [*(table.starts + 1), table.lengths, table.weights]
    yield pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def _read_labels(location: Location, types: dict[str, str]) -> dict[str, pd.Index]:
    modes, indices, labels = _read_columns(
        _beside(location, "labels"), [pa.string(), pa.int64(), pa.string()]
    )
    rows = pa.table({"mode": unguarded(modes), "index": indices, "label": unguarded(labels)}).to_pandas()
    texts = rows.sort_values("index").set_index("mode")["label"]
    return {mode: _typed(pd.Index(texts.loc[[mode]].array), dtype) for mode, dtype in types.items()}


def _typed(texts: pd.Index, dtype: str) -> pd.Index:
    """Return labels in the type that they had, or as text if pandas cannot parse that type."""
    if dtype == "category":
        return pd.CategoricalIndex(texts, texts, ordered=True)
    if dtype == "bool":
        return pd.Index(texts == "True")
    with suppress(TypeError, ValueError, NotImplementedError):
        return texts.astype(dtype)
    return texts


def _read_exposure(location: Location, description: dict[str, Any]) -> Exposure | None:
    tables = []
    for number, table in enumerate(description.get("exposure", ())):
        types = [pa.float64()] * (len(table["modes"]) + 2)
        *starts, lengths, weights = map(np.array, _read_columns(_beside(location, "exposure", number), types))
        cells = np.array(starts)[:, 1:] - 1
        tables.append(
            Exposure.of(table["shape"], table["modes"], cells, lengths[1:], weights[1:], weights[0])
        )
    if "exposure_parts" in description:
        return StackedExposure(tuple(description["exposure_parts"]), tuple(tables))
    return tables[0] if tables else None


def _read_columns(location: Location, types: list[Any]) -> list[pa.ChunkedArray]:
    """Read a companion exactly as it was written. The reader for users' tables would tidy its labels."""
    if (content := location.content()) is None:
        raise ValueError(f"{location} is missing")
    names = list(map(str, range(len(types))))
    reading = pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, use_threads=False)
    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    converting = pyarrow.csv.ConvertOptions(column_types=dict(zip(names, types, strict=True)))
    return pyarrow.csv.read_csv(pa.py_buffer(content), reading, parsing, converting).columns
