"""Tables whose log says which of their Parquet files and rows are live: Delta, Hudi and Iceberg.

The ``deltalake`` library reads a Delta table's log. Its live files are then read one by one like any other
Parquet files, so that an ingest spreads them over its workers. Hudi and Iceberg tables are refused.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from swiftdask.io.locations import Location, is_remote, locate
from swiftdask.io.tables.files import File

DELTA_LOG = "_delta_log"

# The protocol forbids reading a table that needs any other feature.
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[-0-9a-f]+)(\.gz)?\.metadata\.json(\.gz)?")
_LISTING_THREADS = 16


@dataclass(frozen=True)
class DeltaFile(File):
    """A live file of a Delta table, with what the table's log says of it.

    Attributes
    ----------
    schema
        The table's present columns. The file may lack some, or hold them under other names.
    partition
        The value that each partition column has in all its rows.
    is_live
        For each row, whether it has not been deleted, or None if no row has.
    """

    schema: Any = None
    partition: Mapping[str, Any] = field(default_factory=dict)
    is_live: Any = None

    def is_parquet(self) -> bool:
        return True

    def stored_names(self, stored: pa.Schema) -> dict[str, str]:
        """Return what the file, whose own schema is `stored`, calls the table's columns that it has."""
        by_id = {(column.metadata or {}).get(b"PARQUET:field_id"): column.name for column in stored}
        held, names = set(stored.names), {}
        for column in self.schema:
            mapping = column.metadata or {}
            physical = mapping.get(b"delta.columnMapping.physicalName", column.name.encode()).decode()
            number = mapping.get(b"delta.columnMapping.id", b"")
            if name := (physical if physical in held else by_id.get(number)):
                names[column.name] = name
        return names


def live_files(files: list[File]) -> list[File]:
    """Replace the files that lie in a Delta table by those of them that are live."""
    parents = {
        file.url: file.entry.location.parent for file in files if is_deletions(file) or file.is_parquet()
    }
    resolved = {parent: _resolved(parent) for parent in set(parents.values())}
    tables = _enclosing_tables(resolved.values())
    kept, found = [], defaultdict(set)
    for file in files:
        if file.url in parents and (folder := resolved[parents[file.url]]) in tables:
            found[tables[folder]].add((folder / file.entry.location.name).url)
        else:
            kept.append(file)
    for table, urls in found.items():
        # No glob can find the files that a shallow clone borrows from its source, so they are always taken.
        live = [
            file for file in _delta_files(table) if file.url in urls or not file.url.startswith(f"{table}/")
        ]
        if not live:
            raise ValueError(
                f"{min(urls)} lies in the Delta table {table}, but holds none of its present rows. "
                "Name the table's folder, or copy the file out of it."
            )
        kept += live
    return kept


def is_deletions(file: File) -> bool:
    """Say whether a file is one in which a Delta table marks its deleted rows."""
    return bool(re.fullmatch(r"deletion_vector_.*\.bin", file.entry.location.name))


def _resolved(folder: Location) -> Location:
    """Return a folder's location without links or ``..``, which may hide the table that it lies in."""
    return folder if is_remote(folder) else locate(os.path.realpath(folder.url))


def _enclosing_tables(folders: Iterable[Location]) -> dict[Location, Location]:
    """Return the nearest Delta table at or above each of the folders that has one."""
    paths = {folder: _up_to_root(folder) for folder in folders}
    candidates = list({above for path in paths.values() for above in path})
    with ThreadPoolExecutor(_LISTING_THREADS) as pool:
        tables = set(compress(candidates, pool.map(_is_delta, candidates)))
    return {folder: above for folder, path in paths.items() for above in reversed(path) if above in tables}


def _up_to_root(folder: Location) -> list[Location]:
    return [folder] if folder.parent == folder else [folder, *_up_to_root(folder.parent)]


def _is_delta(folder: Location) -> bool:
    """Say whether a folder is a Delta table, and refuse one of Hudi or Iceberg."""
    try:
        if (folder / DELTA_LOG).names():
            return True
        is_partition = "=" in folder.name  # These are many, and each look costs a request.
        if is_partition or not _is_hudi_or_iceberg(folder):
            return False
    except PermissionError:
        # Reading a file takes no right to list the folders above it. Every log has one of these two files.
        return any(_is_readable(folder / DELTA_LOG / name) for name in (f"{0:020}.json", "_last_checkpoint"))
    raise ValueError(
        f"{folder} is a Hudi or Iceberg table, whose files alone do not show its live rows. "
        "Read it with that format's own library, and give the data frame."
    )


def _is_hudi_or_iceberg(folder: Location) -> bool:
    is_iceberg = any(map(_ICEBERG_METADATA.fullmatch, (folder / "metadata").names()))
    return is_iceberg or bool((folder / ".hoodie").names())


def _is_readable(file: Location) -> bool:
    with suppress(PermissionError):  # S3 says this of a missing file, to a user who may not list.
        return file.is_file()
    return False


def _delta_files(table: Location) -> list[DeltaFile]:
    """Return all the live files of a Delta table's latest version."""
    try:
        import deltalake
    except ImportError:
        raise ValueError(
            f"{table} is a Delta table, whose files alone do not show its live rows. "
            "To read it, install deltalake: pip install 'swiftdask[delta]'."
        ) from None
    try:
        log = deltalake.DeltaTable(table.url, storage_options=table.library_options())
        features = set(log.protocol().reader_features or ())
        schema, actions = pa.schema(log.schema().to_arrow()), pa.table(log.get_add_actions())
        deletions = pa.table(log.deletion_vectors()) if "deletionVectors" in features else None
    except (deltalake.exceptions.DeltaError, OSError) as error:
        raise ValueError(f"Cannot read the Delta table {table}: {table.redacted(str(error))}") from None
    if unknown := features - _READER_FEATURES:
        raise ValueError(
            f"The Delta table {table} needs the reader feature {min(unknown)}, which is not supported. "
            "Export it as Parquet with the program that wrote it."
        )
    masks = {} if deletions is None else _masks(deletions, log.table_uri, table)
    listed, files = {entry.location: entry for entry in table.files()}, []
    for action in actions.select({"path", "partition"}.intersection(actions.column_names)).to_pylist():
        location = _location(action["path"], table)
        entry = listed.get(location) or next(iter(location.entries()), None)
        if entry is None:
            raise ValueError(f"The Delta table {table} has lost its live file {location}. Restore that.")
        files.append(
            DeltaFile(entry, table.url, None, schema, action.get("partition") or {}, masks.get(location))
        )
    if strays := masks.keys() - {file.entry.location for file in files}:
        raise ValueError(f"The Delta table {table} deletes rows of {strays.pop()}, which it does not list.")
    return sorted(files, key=lambda file: file.url)


def _masks(deletions: pa.Table, table_uri: str, table: Location) -> dict[Location, pa.Array]:
    """Return, for each file with deleted rows, which of its rows are live."""
    paths = (uri.removeprefix(table_uri).lstrip("/") for uri in deletions["filepath"].to_pylist())
    # Each mask is copied out of the table, so that a task is sent only its own.
    masks = (pa.concat_arrays([mask.values]) for mask in deletions["selection_vector"])
    return {_location(path, table): mask for path, mask in zip(paths, masks, strict=True)}


def _location(path: str, table: Location) -> Location:
    """Return the file for a path in the log, which is a URI, absolute or relative to the table."""
    if path.startswith("file:"):
        file = locate(path)
        return _resolved(file.parent) / file.name
    return locate(unquote(path)) if is_remote(path) or path.startswith("/") else table / unquote(path)
