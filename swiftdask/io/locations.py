"""Local paths and object-store URLs behind one small interface.

A location is only its URL. Credentials come from the environment of the process that uses it, so none
reaches a record or a task graph. Every failure is an ``OSError``.
"""

import contextlib
import fnmatch
import functools
import io
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple, Self, TypeAlias

import obstore

from swiftdask.io import disk

_SCHEMES = {"s3": "AWS", "s3a": "AWS", "gs": "GOOGLE", "az": "AZURE", "abfs": "AZURE", "abfss": "AZURE"}
_CLIENT_OPTIONS = (
    *(
        "allow_http",
        "allow_invalid_certificates",
        "user_agent",
        "default_content_type",
        "randomize_addresses",
    ),
    *("proxy_url", "proxy_ca_certificate", "proxy_excludes"),
    *("timeout", "connect_timeout", "read_timeout", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("http1_only", "http2_only", "http2_keep_alive_interval", "http2_keep_alive_timeout"),
    "http2_keep_alive_while_idle",
)
_WILDCARD = re.compile(r"[*?\[]")


class Entry(NamedTuple):
    """A file as a listing found it. Its `version` changes when it is written again."""

    location: "Location"
    size: int
    version: str


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder, which need not exist. `url` is a full URL or an absolute path."""

    url: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.url.rpartition("/")[2]

    @abstractmethod
    def read(self, span: tuple[int, int] | None = None) -> memoryview:
        """Return the file's bytes, or those of them that lie from ``span[0]`` up to ``span[1]``."""

    @abstractmethod
    def open(self, entry: Entry | None = None) -> BinaryIO:
        """Open the file for reading and seeking. Fail rather than read another version than `entry`'s."""

    @abstractmethod
    def writing(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        """Yield a stream that then becomes the file, durably and all at once: no reader sees a part of it."""

    @abstractmethod
    def swap(self, expected: bytes | None, content: bytes) -> bool:
        """Write the file only if it holds `expected`, or is absent if that is None. Say whether it did.

        Of the processes that swap from one content at once, on any machines, exactly one succeeds.
        """

    @abstractmethod
    def names(self) -> list[str]:
        """Return the sorted names of the files and folders in this folder. A missing folder has none."""

    @abstractmethod
    def remove(self) -> None:
        """Delete this file or folder, if there is one."""

    @abstractmethod
    def zarr_store(self) -> contextlib.AbstractContextManager[tuple[Any, str]]:
        """Yield a Zarr store from which to read, and this folder's path in it."""

    @abstractmethod
    def _entry(self) -> Entry | None:
        """Return the file's entry, or None if no file is here."""

    @abstractmethod
    def _children(self, *, deep: bool) -> tuple[list[Entry], list[Self]]:
        """Return this folder's files and its folders, or if `deep` the files at any depth below it."""

    def write(self, content: bytes | memoryview) -> None:
        """Create or replace the file, as `writing` does."""
        with self.writing() as stream:
            stream.write(content)

    def is_file(self) -> bool:
        """Say whether a file is here."""
        return self._entry() is not None

    def content(self) -> bytes | None:
        """Return the file's bytes, or None if there is no file."""
        try:
            return bytes(self.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def files(self) -> list[Entry]:
        """Return the files at any depth below this folder, hidden ones too, in sorted order."""
        return sorted(self._children(deep=True)[0], key=lambda entry: entry.location.url)

    def entries(self) -> list[Entry]:
        """Return the files that match this location as a pattern, hidden ones too, in sorted order.

        Only the folders that the pattern can match are listed. A file's own name is never a pattern.
        """
        wildcard = _WILDCARD.search(self.url)
        if (entry := self._entry()) or not wildcard:
            return [entry] if entry else []
        folder = self.url[: wildcard.start()].rpartition("/")[0]
        found = type(self)(folder)._matches(self.url[len(folder) + 1 :].split("/"))
        return sorted(found, key=lambda entry: entry.location.url)

    def glob(self) -> list["Location"]:
        """Return the files that match this location as a shell's pattern: wildcards skip hidden names."""
        dotted = [part for part in self.url.split("/") if part.startswith(".")]

        def is_shown(name: str) -> bool:
            return not name.startswith(".") or any(_is_match(name, part) for part in dotted)

        return [file for file, *_ in self.entries() if all(map(is_shown, file.url.split("/")))]

    def _matches(self, parts: Sequence[str]) -> list[Entry]:
        first, *rest = parts
        if first == "**":
            from fsspec.utils import glob_translate

            matches = re.compile(glob_translate("/".join(parts))).match
            files, _ = self._children(deep=True)
            return [file for file in files if matches(file.location.url[len(self.url) + 1 :])]
        if not _WILDCARD.search(first):
            return (self / first)._matches(rest) if rest else list(filter(None, [(self / first)._entry()]))
        files, folders = self._children(deep=False)
        if not rest:
            return [file for file in files if _is_match(file.location.name, first)]
        return [file for folder in folders if _is_match(folder.name, first) for file in folder._matches(rest)]


def _is_match(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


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

    def open(self, entry: Entry | None = None) -> BinaryIO:
        file = self.path.open("rb")
        if entry is not None and entry.version != self._described(os.fstat(file.fileno())).version:
            file.close()
            raise _changed(self)
        return file

    def writing(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return disk.writing(self.path)

    def swap(self, expected: bytes | None, content: bytes) -> bool:
        return disk.write_if(self.path, content, lambda: self.content() == expected)

    def names(self) -> list[str]:
        return sorted(child.name for child in self.path.iterdir()) if self.path.is_dir() else []

    def remove(self) -> None:
        if self.path.is_symlink() or not self.path.is_dir():
            self.path.unlink(missing_ok=True)
            return
        shutil.rmtree(self.path, ignore_errors=True)  # Another process may be deleting the same files.
        if self.path.exists():
            shutil.rmtree(self.path)

    @contextlib.contextmanager
    def zarr_store(self) -> Iterator[tuple[Any, str]]:
        from zarr.storage import LocalStore

        yield LocalStore(self.path, read_only=True), ""

    def _entry(self) -> Entry | None:
        return self._described(self.path.stat()) if self.path.is_file() else None

    def _described(self, status: os.stat_result) -> Entry:
        return Entry(self, status.st_size, f"{status.st_mtime_ns}-{status.st_size}")

    def _children(self, *, deep: bool) -> tuple[list[Entry], list[Self]]:
        if not (folder := Path(f"{self.url}/")).is_dir():
            return [], []
        with os.scandir(folder) as listing:
            children = [(self / child.name, child) for child in listing]
        files = [location._described(child.stat()) for location, child in children if child.is_file()]
        folders = [location for location, child in children if child.is_dir()]
        if deep:
            return files + [file for folder in folders for file in folder._children(deep=True)[0]], []
        return files, folders


def _changed(location: Location) -> OSError:
    return OSError(
        f"{location} was replaced while it was read. Wait until it has been written, and try again."
    )


class ObjectLocation(Location):
    """A key, or a prefix of keys, in an object store."""

    def read(self, span: tuple[int, int] | None = None, version: str | None = None) -> memoryview:
        options = {"range": span, "if_match": version}
        with self._connected() as (store, key):
            return memoryview(store.get(key, options={k: v for k, v in options.items() if v}).bytes())

    def open(self, entry: Entry | None = None) -> BinaryIO:
        if (entry := entry or self._entry()) is None:
            raise FileNotFoundError(f"{self} does not exist.")
        return io.BufferedReader(_ObjectFile(self, entry), 2**20)

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        with (
            tempfile.TemporaryFile() as stream
        ):  # Writers may seek, and what they write may not fit in memory.
            yield stream
            stream.seek(0)
            self.write(stream)

    def write(self, content: bytes | memoryview | IO[bytes]) -> None:
        with self._connected() as (store, key):
            store.put(key, content)

    def swap(self, expected: bytes | None, content: bytes) -> bool:
        refusals = obstore.exceptions.AlreadyExistsError, obstore.exceptions.PreconditionError
        with self._connected() as (store, key), contextlib.suppress(FileNotFoundError, *refusals):
            condition: Any = "create"
            if expected is not None:
                found = store.get(key)
                condition = {
                    name: tag for name, tag in found.meta.items() if name in ("e_tag", "version") and tag
                }
                if found.bytes() != expected:
                    return False
            store.put(key, content, mode=condition)
            return True
        # A request that succeeded, but whose answer was lost, is refused when it is tried again.
        return self.content() == content

    def names(self) -> list[str]:
        with self._connected() as (store, key):
            listed = store.list_with_delimiter(key)
        paths = [*listed["common_prefixes"], *(entry["path"] for entry in listed["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths if path != key)

    def remove(self) -> None:
        with self._connected() as (store, key):
            keys = [key] if self.is_file() else [entry["path"] for entry in store.list(key).collect()]
            store.delete(keys)

    @contextlib.contextmanager
    def zarr_store(self) -> Iterator[tuple[Any, str]]:
        from zarr.storage import ObjectStore

        with self._connected() as (store, key):
            yield ObjectStore(store, read_only=True), key

    def _entry(self) -> Entry | None:
        with contextlib.suppress(FileNotFoundError), self._connected() as (store, key):
            return self._described(store.head(key)) if key else None
        return None

    def _described(self, listed: Any) -> Entry:
        return Entry(self._in_bucket(listed["path"]), listed["size"], listed["e_tag"] or "")

    def _in_bucket(self, key: str) -> Self:
        return type(self)("/".join([*self.url.split("/")[:3], key]))

    def _children(self, *, deep: bool) -> tuple[list[Entry], list[Self]]:
        with self._connected() as (store, key):
            listed = {"objects": store.list(key).collect()} if deep else store.list_with_delimiter(key)
        # A directory marker is an empty object, and obstore lists it without the slash that ends its key.
        files = [e for e in map(self._described, listed["objects"]) if e.size or e.location.is_file()]
        return files, [self._in_bucket(prefix) for prefix in listed.get("common_prefixes", [])]

    @contextlib.contextmanager
    def _connected(self) -> Iterator[tuple[Any, str]]:
        """Yield the bucket's store and this location's key in it."""
        scheme, rest = self.url.split("://", 1)
        bucket, _, key = rest.partition("/")
        settings = frozenset(item for item in os.environ.items() if item[0].startswith(_SCHEMES[scheme]))
        connection = (scheme, bucket, settings)
        try:
            yield _bucket_store(*connection, has_answered=connection in _answered), key
            _answered.add(connection)
        except obstore.exceptions.PreconditionError:
            raise _changed(self) from None
        except (FileNotFoundError, obstore.exceptions.NotFoundError):
            raise FileNotFoundError(f"{self} does not exist.") from None
        except obstore.exceptions.BaseError as error:
            cause = str(error).split("\n\nDebug source")[0]
            for name, value in settings:  # A server's refusal may quote the key or the token.
                if value and re.search("KEY|SECRET|TOKEN|PROXY_URL", name):
                    cause = cause.replace(value, f"<{name}>")
            advice = "Check the bucket, and the endpoint and credentials in the environment."
            raise OSError(f"Could not use {self}. {advice} {cause}") from None


_answered: set[tuple[Any, ...]] = set()


@functools.lru_cache(maxsize=16)
def _bucket_store(
    scheme: str, bucket: str, settings: frozenset[tuple[str, str]], *, has_answered: bool
) -> Any:
    """Connect once for each bucket and state of the environment, from which obstore reads its settings."""
    plain = any("ENDPOINT" in name and value.startswith("http://") for name, value in settings)
    # Given any options for its HTTP client, obstore drops those in the environment, so they are passed on.
    named = {name.removeprefix(f"{_SCHEMES[scheme]}_").lower(): value for name, value in settings}
    options: Any = {name: value for name, value in named.items() if name in _CLIENT_OPTIONS}
    defaults = {"allow_http": plain, "timeout": "5m"}  # obstore's 30 s are too few for a large array.
    # An outage is waited out, but a bucket that has never answered is more likely a mistake in the settings.
    # Time alone ends the retries: obstore's ten are over in seconds if each is refused at once.
    backoff = {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=5), "base": 3}
    patience = timedelta(seconds=180 if has_answered else 15)
    retries: Any = {"backoff": backoff, "max_retries": 10_000, "retry_timeout": patience}
    return obstore.store.from_url(
        f"{scheme}://{bucket}", client_options=defaults | options, retry_config=retries
    )


class _ObjectFile(io.RawIOBase):
    """One version of an object as a Python file. obstore's own reader lacks parts that pyarrow needs."""

    def __init__(self, location: ObjectLocation, entry: Entry) -> None:
        self.name, self._location, self._position = location.url, location, 0
        self._size, self._version = entry.size, entry.version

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
            buffer[:count] = self._location.read((self._position, self._position + count), self._version)
        self._position += count
        return count

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""
