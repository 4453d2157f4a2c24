"""The files that a path, a glob or a folder stands for, and their content, however it is compressed."""

import codecs
import io
import json
import logging
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from os.path import splitext
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from swiftdask.io.locations import Entry, Location, Url, is_remote, locate

logger = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab")
BLOCK_BYTES = 2**22

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)
# What Excel writes on Western systems. A few short labels cannot tell other code pages from these.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BYTES_SEARCHED = 2**26


@dataclass(frozen=True)
class File:
    """A file as it was listed. It is small when pickled, and can be read any number of times.

    `root` is the folder that the user named, or in which the glob begins.
    """

    entry: Entry
    root: str = ""

    @property
    def url(self) -> str:
        """Its absolute path, or its URL."""
        return self.entry.location.url

    @cached_property
    def suffix(self) -> str:
        """The suffix that tells the format: ``.csv`` for ``events.CSV.gz``."""
        stem, suffix = splitext(self.url.lower())  # noqa: PTH122
        return splitext(stem)[1] if suffix in (*_ARROW_CODECS, ".xz", ".zip") else suffix  # noqa: PTH122

    def is_parquet(self) -> bool:
        """Say whether it is a Parquet file. Hive and Athena give theirs no suffix."""
        if self.suffix in PARQUET_SUFFIXES + TEXT_SUFFIXES or not self.entry.size:
            return self.suffix in PARQUET_SUFFIXES
        return bytes(self.entry.location.read((0, 4))) == b"PAR1"

    @contextmanager
    def open(self, *, as_stored: bool = False) -> Iterator[Any]:
        """Yield a binary stream of the uncompressed content. Damage met while reading is a ValueError."""
        packing = "" if as_stored else "." + self.url.lower().rpartition(".")[2]
        try:
            with ExitStack() as stack:
                stored = self.entry.location.open(self.entry) if is_remote(self.url) else pa.OSFile(self.url)
                stream: Any = stack.enter_context(stored)
                if packing in _ARROW_CODECS:
                    stream = pa.CompressedInputStream(stream, _ARROW_CODECS[packing])
                elif packing == ".xz":
                    stream = stack.enter_context(lzma.open(stream))
                elif packing == ".zip":
                    archive = zipfile.ZipFile(stream)
                    names = [name for name in archive.namelist() if not re.search("/$|__MACOSX", name)]
                    if len(names) != 1:
                        raise ValueError(f"{self.url} holds {len(names)} files, not one. Unpack it first.")
                    stream = stack.enter_context(archive.open(names[0]))
                yield stream
        except _DAMAGE as error:
            raise ValueError(f"Cannot read {self.url}: {error}") from error

    def text(self, encoding: str | None) -> Iterator[str]:
        """Yield the content as text, in blocks that end anywhere. Its beginning tells the encoding."""
        with self.open() as stream:
            head = stream.read(0 if encoding else _BYTES_SEARCHED)
            encoding = encoding or self._encoding_of(head)
            blocks = (iter(partial(part.read, BLOCK_BYTES), b"") for part in (io.BytesIO(head), stream))
            try:
                for block in codecs.iterdecode(chain.from_iterable(blocks), encoding):
                    yield block.replace("\ufeff", "")
            except LookupError:
                raise ValueError(f"There is no encoding {encoding!r}. Give one such as cp1251.") from None
            except UnicodeError:
                raise ValueError(
                    f"{self.url} is not text in {encoding}. Give its encoding (--encoding), or else give it "
                    "its format's suffix, such as .xlsx or .gz."
                ) from None

    def _encoding_of(self, head: bytes) -> str:
        import chardet

        found = chardet.detect(
            head, max_bytes=_BYTES_SEARCHED, include_encodings=_ENCODINGS, compat_names=False
        )
        if found["encoding"] == "cp1252":
            advice = "If labels look wrong, give encoding (--encoding)."
            logger.warning("%s is not UTF-8, so it is read as cp1252. %s", self.url, advice)
        return "utf-8" if found["encoding"] in ("ascii", None) else str(found["encoding"])


def find_files(source: Url | Sequence[Url]) -> list[File]:
    """Return the files that paths, URLs, globs and folders of Parquet files stand for, each once."""
    patterns: Any = source if isinstance(source, list | tuple) else [source]
    return list({file.url: file for pattern in patterns for file in _matches(locate(pattern))}.values())


def _matches(location: Location) -> list[File]:
    entries = location.entries()
    if [entry.location for entry in entries] == [location]:
        return [File(entries[0], location.url.rpartition("/")[0])]
    is_folder = not entries and bool(location.names())
    root = location.url if is_folder else re.split(r"[*?[]", location.url)[0].rpartition("/")[0]
    files = [File(entry, root) for entry in (location.files() if is_folder else entries)]
    files = [file for file in files if _is_data(file, "" if is_folder else location.url[len(root) :])]
    if is_folder:
        files, others = ([file for file in files if file.is_parquet() == wanted] for wanted in (True, False))
        if not files:
            raise ValueError(f"{location} is a folder. Name its tables, as in '{location}/*.csv'.")
        if others:
            logger.warning("Skipped %d files that are not Parquet, such as %s.", len(others), others[0].url)
    if not files:
        fault = "matches no file" if re.search(r"[*?[]", location.url) else "is not a file that exists"
        raise ValueError(f"{location} {fault}. Check the path.")
    return _live(files, locate(re.sub(r"(/[^/=]+=[^/]*)+$", "", root) or "/"))


def _is_data(file: File, pattern: str) -> bool:
    """Say whether a file that a folder or a glob's `pattern` holds is data, and no marker or hidden file."""
    is_table = file.suffix in PARQUET_SUFFIXES + TEXT_SUFFIXES
    # Spark and Hive hide their markers and unfinished parts under such names, and Excel its locks.
    for mark, rest in re.findall(r"/(\.|_|~\$)[^/=]*(?=(/|$))", file.url[len(file.root) :]):
        if f"/{mark}" not in pattern and not (mark == "_" and pattern and is_table and not rest):
            return False
    if is_table and not file.entry.size:
        logger.warning("Skipped %s, which is empty.", file.url)
    return file.entry.size > 0


def _live(files: list[File], table: Location) -> list[File]:
    """Leave out the files that a Delta table has replaced. Refuse a table whose log cannot be followed."""
    if names := (table / "_delta_log").names():
        commits = [name for name in names if re.fullmatch(r"\d+\.json", name)]
        log = b"\n".join((table / "_delta_log" / name).read() for name in commits)
        is_whole = commits and commits[-1] == f"{len(commits) - 1:020}.json"
        if is_whole and not re.search(rb'"deletionVector": ?\{|columnMapping\.physicalName', log):
            is_live = {
                f"{table}/{unquote(action[kind]['path'])}": kind == "add"
                for action in map(json.loads, filter(None, log.splitlines()))
                for kind in ("remove", "add")
                if action.get(kind)
            }
            if live := [file for file in files if is_live.get(file.url)]:
                return live
    elif not ((table / ".hoodie").names() or (table / "metadata/*.metadata.json").entries()):
        return files
    raise ValueError(
        f"{table} is a Delta, Hudi or Iceberg table whose live rows its files alone do not show. "
        "Read it with that format's own library, and give the DataFrame."
    )
