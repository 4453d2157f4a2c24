"""The files that paths, globs and folders stand for."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from os.path import splitext
from typing import Any

from swiftdask.io.locations import Location, Url, locate
from swiftdask.io.tables import lakehouse
from swiftdask.io.tables.files import PARQUET_SUFFIXES, TEXT_SUFFIXES, File, TenxMatrix
from swiftdask.io.tables.workbook import split_sheet

logger = logging.getLogger(__name__)

_WILDCARD = re.compile(r"[*?[]")


def find_files(source: Url | Sequence[Url]) -> list[File]:
    """Return the files that paths, URLs, globs and folders stand for, each once.

    A folder stands for its Parquet files, whether it is named or a glob matches it. Of the files of a Delta
    table, however they were found, only the live ones are returned.
    """
    patterns: Any = source if isinstance(source, list | tuple) else [source]
    files: dict[tuple[str, str | None], File] = {}
    for path, sheet in (split_sheet(locate(pattern).url) for pattern in patterns):
        files |= {(file.url, sheet): replace(file, sheet=sheet) for file in _matches(locate(path))}
    return lakehouse.live_files(list(files.values()))


def _matches(location: Location) -> list[File]:
    entries = location.entries()
    if [entry.location for entry in entries] == [location]:
        return [File(entries[0], location.parent.url)]
    if not entries and location.names():
        if files := _in_folder(location, location.url):
            return files
        if location.name == lakehouse.DELTA_LOG:  # A shell lists it for table/*.
            return []
        raise ValueError(f"{location} is a folder that holds no table. Name the files to read.")
    root = locate(_WILDCARD.split(location.url)[0] + "_").parent.url
    pattern = location.url[len(root) :]
    files = [File(entry, root) for entry in entries]
    files = [file for file in files if not _is_hidden(file.url[len(root) :], pattern, _is_table(file))]
    files = _without_empty(files)
    # A pattern that ends in **/* matches the files in its folders already.
    for folder in () if re.search(r"\*\*(/\*)?$", pattern) else location.folders():
        if not _is_hidden(folder.url[len(root) :], pattern):
            files += _in_folder(folder, root)
    if not files:
        fault = "matches no file" if _WILDCARD.search(location.url) else "is not a file that exists"
        raise ValueError(f"{location} {fault}. Check the path.")
    return sorted(files, key=lambda file: file.url)


def _in_folder(folder: Location, root: str) -> list[File]:
    """Return the parts of the table that a folder holds, or the matrix of one that 10x Genomics wrote."""
    entries = [entry for entry in folder.files() if not _is_hidden(entry.location.url[len(folder.url) :])]
    files = _without_empty([File(entry, root) for entry in entries])
    matrices = [file for file in files if re.search(r"matrix\.mtx(\.gz)?$", file.url)]
    if len(matrices) == 1:
        return [TenxMatrix(matrices[0].entry, root)]
    # Spark writes a table in text as a folder with the format's suffix, such as events.csv/part-0.csv.
    suffix = splitext(folder.name.lower())[1]  # noqa: PTH122
    parts = [file for file in files if file.is_parquet() or file.suffix == suffix in TEXT_SUFFIXES]
    parts_found = {file.url for file in parts}
    others = [file for file in files if file.url not in parts_found and not lakehouse.is_deletions(file)]
    if not parts and (tables := [file for file in others if file.suffix in TEXT_SUFFIXES]):
        depth = "/**" if tables[0].entry.location.parent != folder else ""
        ending = tables[0].url[tables[0].url.lower().rindex(tables[0].suffix) :]
        raise ValueError(f"{folder} is a folder. Name its tables, as in '{folder}{depth}/*{ending}'.")
    if others:
        logger.warning("Skipped %d files that are not Parquet, such as %s.", len(others), others[0].url)
    return parts


def _is_hidden(path: str, pattern: str = "", is_table: bool = False) -> bool:
    """Say whether a path below a folder or a glob's root has a hidden name that `pattern` does not spell.

    Spark and Hive hide their markers and unfinished parts under such names, and Excel its locks.
    A glob always matches a table such as ``_old.csv``.
    """
    return any(
        f"/{mark}" not in pattern and not (mark == "_" and is_table and not below)
        for mark, below in re.findall(r"/(\.|_|~\$)[^/=]*(?=(/|$))", path)
    )


def _is_table(file: File) -> bool:
    return file.suffix in PARQUET_SUFFIXES + TEXT_SUFFIXES


def _without_empty(files: list[File]) -> list[File]:
    for file in files:
        if _is_table(file) and not file.entry.size:
            logger.warning("Skipped %s, which is empty.", file.url)
    return [file for file in files if file.entry.size]
