"""Local paths and object-store URLs behind one small interface.

A location is only its URL. Credentials come from the environment of the process that uses it, so none
reaches a record or a task graph. Every failure is an ``OSError``.
"""

import contextlib
import functools
import glob
import io
import os
import re
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeAlias

import obstore

_SCHEMES = ("s3", "s3a", "gs", "az", "abfs", "abfss")
_SETTING_PREFIXES = ("AWS_", "GOOGLE_", "AZURE_")


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder, which need not exist. `url` is a full URL or an absolute path."""

    url: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @abstractmethod
    def read(self, span: tuple[int, int] | None = None) -> memoryview:
        """Return the file's bytes, or those of them that lie from ``span[0]`` up to ``span[1]``."""

    @abstractmethod
    def open(self) -> BinaryIO:
        """Open the file for reading and seeking."""

    @abstractmethod
    def write(self, content: bytes | memoryview) -> None:
        """Create or replace the file, durably and all at once: no reader sees a part of it."""

    @abstractmethod
    def is_file(self) -> bool:
        """Say whether a file is here."""

    @abstractmethod
    def names(self) -> list[str]:
        """Return the sorted names of the files and folders in this folder. A missing folder has none."""

    @abstractmethod
    def glob(self) -> list[Self]:
        """Return the files that match this location as a pattern, in sorted order."""

    @abstractmethod
    def remove(self) -> None:
        """Delete this file or folder, if there is one."""

    @abstractmethod
    def zarr_store(self) -> contextlib.AbstractContextManager[tuple[Any, str]]:
        """Yield a Zarr store from which to read, and this folder's path in it."""


Url: TypeAlias = str | os.PathLike[str] | Location


def is_remote(url: Any) -> bool:
    """Say whether `url` names a place that is not on this machine's file system."""
    return bool(re.match(r"(?!file://)[a-zA-Z][a-zA-Z0-9+]+://", str(url)))


def locate(url: Url) -> Location:
    """Return the location of a local path or of an object-store URL.

    Examples
    --------
    >>> print(locate("s3://bucket/runs/") / "first.zarr")
    s3://bucket/runs/first.zarr
    """
    if isinstance(url, Location):
        return url
    text = os.fspath(url)
    if not text:
        raise ValueError("The path is empty.")
    if not is_remote(text):
        return LocalLocation(str(Path(text.removeprefix("file://")).expanduser().absolute()))
    scheme, rest = text.split("://", 1)
    if re.search(r"^[^/]*:.*@|\?[\w-]+=", rest):
        raise ValueError(
            f"This {scheme} URL seems to hold credentials, which would be shown in logs and records. "
            "Leave them out, and set them in the environment of each process."
        )
    if scheme not in _SCHEMES:
        raise ValueError(f"{scheme}:// URLs are not supported. Give a path, or an s3://, gs:// or az:// URL.")
    return ObjectLocation(text.rstrip("/"))


class LocalLocation(Location):
    """A place on this machine's file system."""

    @property
    def path(self) -> Path:
        """The location as a path."""
        return Path(self.url)

    def read(self, span: tuple[int, int] | None = None) -> memoryview:
        with self.open() as file:
            if span is None:
                return memoryview(file.read())
            file.seek(span[0])
            return memoryview(file.read(span[1] - span[0]))

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def write(self, content: bytes | memoryview) -> None:
        # obstore's local store does not flush, and a manifest must never reach the disk before its arrays.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}.partial")
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def is_file(self) -> bool:
        return self.path.is_file()

    def names(self) -> list[str]:
        return sorted(child.name for child in self.path.iterdir()) if self.path.is_dir() else []

    def glob(self) -> list[Self]:
        matches = [self.url] if self.is_file() else glob.glob(self.url, recursive=True)  # noqa: PTH207
        return [type(self)(match) for match in sorted(matches) if Path(match).is_file()]

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def zarr_store(self) -> Iterator[tuple[Any, str]]:
        from zarr.storage import LocalStore

        yield LocalStore(self.path, read_only=True), ""


class ObjectLocation(Location):
    """A key, or a prefix of keys, in an object store."""

    def read(self, span: tuple[int, int] | None = None) -> memoryview:
        with self._connected() as (store, key):
            return memoryview(store.get(key, options={"range": span} if span else None).bytes())

    def open(self) -> BinaryIO:
        with self._connected() as (store, key):
            return io.BufferedReader(_ObjectFile(self, store.head(key)["size"]), 2**20)

    def write(self, content: bytes | memoryview) -> None:
        with self._connected() as (store, key):
            store.put(key, content)

    def is_file(self) -> bool:
        with contextlib.suppress(FileNotFoundError), self._connected() as (store, key):
            return bool(key and store.head(key))
        return False

    def names(self) -> list[str]:
        with self._connected() as (store, key):
            listed = store.list_with_delimiter(key)
        paths = [*listed["common_prefixes"], *(entry["path"] for entry in listed["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths if path != key)

    def glob(self) -> list[Self]:
        from fsspec.utils import glob_translate

        if self.is_file():
            return [self]
        with self._connected() as (store, pattern):
            folder = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
            keys = [entry["path"] for entry in store.list(folder).collect()]
        bucket, matches = self.url.removesuffix(pattern), re.compile(glob_translate(pattern)).match
        return [type(self)(bucket + key) for key in sorted(filter(matches, keys))]

    def remove(self) -> None:
        with self._connected() as (store, key):
            keys = [key] if self.is_file() else [entry["path"] for entry in store.list(key).collect()]
            store.delete(keys)

    @contextlib.contextmanager
    def zarr_store(self) -> Iterator[tuple[Any, str]]:
        from zarr.storage import ObjectStore

        with self._connected() as (store, key):
            yield ObjectStore(store, read_only=True), key

    @contextlib.contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        """Yield the bucket's store and this location's key in it."""
        scheme, rest = self.url.split("://", 1)
        bucket, _, key = rest.partition("/")
        settings = frozenset(item for item in os.environ.items() if item[0].startswith(_SETTING_PREFIXES))
        try:
            yield _bucket_store(f"{scheme}://{bucket}", settings), key
        except (FileNotFoundError, obstore.exceptions.NotFoundError):
            raise FileNotFoundError(f"{self} does not exist.") from None
        except obstore.exceptions.BaseError as error:
            cause = str(error).split("\n\nDebug source")[0]
            for name, value in settings:  # A server's refusal may quote the key or the token.
                if value and re.search("KEY|SECRET|TOKEN", name):
                    cause = cause.replace(value, f"<{name}>")
            advice = "Check the bucket, and the endpoint and credentials in the environment."
            raise OSError(f"Could not use {self}. {advice} {cause}") from None


@functools.lru_cache(maxsize=16)
def _bucket_store(bucket: str, settings: frozenset[tuple[str, str]]) -> Any:
    """Connect once for each bucket and state of the environment, from which obstore reads its settings."""
    plain = any("ENDPOINT" in name and value.startswith("http://") for name, value in settings)
    return obstore.store.from_url(
        bucket, client_options={"allow_http": plain, "timeout": "5m"}, retry_config={"max_retries": 6}
    )


class _ObjectFile(io.RawIOBase):
    """An object as a Python file. obstore's own reader lacks parts that pyarrow and gzip need."""

    def __init__(self, location: Location, size: int) -> None:
        self.name, self._location, self._size, self._position = location.url, location, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(min(len(buffer), self._size - self._position), 0)
        if count:
            buffer[:count] = self._location.read((self._position, self._position + count))
        self._position += count
        return count

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""
