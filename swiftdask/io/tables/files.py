"""A file to read, wherever it lies and however it is compressed."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, Self

import pyarrow as pa

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSIONS = {*_ARROW_CODECS, ".xz", ".zip"}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error, pa.ArrowException)


@dataclass(frozen=True)
class File:
    """A file that can be read any number of times. It is small when pickled.

    Attributes
    ----------
    name
        Its path or URL.
    size
        Its length in bytes, as stored.
    opener
        Returns a seekable binary stream, given the name.
    """

    name: str
    size: int
    opener: Callable[[str], Any] = pa.OSFile

    @classmethod
    def local(cls, path: str | PathLike[str]) -> Self:
        """Return the file at a path."""
        found = Path(path).expanduser()
        if not found.is_file():
            fault = "is not a regular file" if found.exists() else "does not exist"
            raise ValueError(f"{path} {fault}. Give the path of a saved file.")
        return cls(str(found), found.stat().st_size)

    @property
    def is_compressed(self) -> bool:
        """Whether the name ends in a compression's suffix."""
        return PurePath(self.name.lower()).suffix in _COMPRESSIONS

    @property
    def suffix(self) -> str:
        """The suffix that tells the format: ``.csv`` for ``events.CSV.gz``."""
        path = PurePath(self.name.lower())
        return PurePath(path.stem).suffix if self.is_compressed else path.suffix

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Yield a binary stream of the uncompressed content. Damage met while reading is a ValueError."""
        compression = PurePath(self.name.lower()).suffix
        try:
            with ExitStack() as stack:
                stream = stack.enter_context(self.opener(self.name))
                if compression in _ARROW_CODECS:
                    stream = pa.CompressedInputStream(stream, _ARROW_CODECS[compression])
                elif compression == ".xz":
                    stream = stack.enter_context(lzma.open(stream))
                elif compression == ".zip":
                    stream = stack.enter_context(self._only_member(zipfile.ZipFile(stream)))
                yield stream
        except _DAMAGE as error:
            raise ValueError(f"Cannot read {self.name}: {error}") from error

    def _only_member(self, archive: zipfile.ZipFile) -> io.BufferedIOBase:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise ValueError(f"{self.name} holds {len(names)} files, not one. Unpack it first.")
        member: Any = archive.open(names[0])
        return member  # type: ignore[no-any-return]
