"""A file's content as bytes or as text, however it is compressed and encoded."""

import codecs
import io
import logging
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from os.path import splitext
from typing import Any

import pyarrow as pa

from swiftdask.io.locations import Entry, is_remote
from swiftdask.io.tables.options import LIMITS, check_limit

logger = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab")
BLOCK_BYTES = 2**22
FORMAT_ADVICE = (
    "A workbook, an array or a compressed file needs its suffix, such as .xlsx, .npy or .gz. "
    "Save a table in any other format as Parquet or CSV, or give it as a data frame."
)

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)
# What Excel writes on Western systems. A few short labels cannot tell other code pages from these.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BYTES_SEARCHED = 2**26


@dataclass(frozen=True)
class File:
    """A file as it was listed. It is small when pickled, and can be read any number of times.

    `root` is the folder that the user named, or in which the glob begins. `sheet` is the one
    that a workbook's path names, as in ``book.xlsx#costs``.
    """

    entry: Entry
    root: str = ""
    sheet: str | None = None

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

    def content(self) -> bytes:
        """Return all the uncompressed content, if it is within the limit for memory."""
        with self.open() as stream:
            content = bytearray()
            while len(content) <= LIMITS["bytes"] and (block := stream.read(BLOCK_BYTES)):
                content += block
        check_limit(len(content), "bytes", self.url, "Save its nonzeros as a table, and ingest that.")
        return bytes(content)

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
                    f"{self.url} is not text in {encoding}. If it is text, give its encoding (--encoding). "
                    f"{FORMAT_ADVICE}"
                ) from None

    def _encoding_of(self, head: bytes) -> str:
        if head.isascii() and b"\0" not in head:  # This spares most commands the loading of chardet's models.
            return "utf-8"
        import chardet

        found = chardet.detect(
            head, max_bytes=_BYTES_SEARCHED, include_encodings=_ENCODINGS, compat_names=False
        )
        if found["encoding"] == "cp1252":
            advice = "If labels look wrong, give encoding (--encoding)."
            logger.warning("%s is not UTF-8, so it is read as cp1252. %s", self.url, advice)
        return "utf-8" if found["encoding"] in ("ascii", None) else str(found["encoding"])


class TenxMatrix(File):
    """The Matrix Market file of a folder that 10x Genomics' software wrote. Its labels lie beside it."""
