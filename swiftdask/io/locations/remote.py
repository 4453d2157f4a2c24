"""Objects, and prefixes of their keys, in S3, Google Cloud Storage and Azure."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, Self

import tenacity
from obstore.exceptions import AlreadyExistsError, PreconditionError

from swiftdask.io.locations.base import Entry, Location, replaced_error
from swiftdask.io.locations.buckets import Bucket, zarr_store_class


class ObjectLocation(Location):
    """A key, or a prefix of keys, in an object store."""

    @property
    def parent(self) -> Self:
        parts = self.url.split("/")
        return type(self)("/".join(parts[: max(len(parts) - 1, 3)]))

    def read(self, span: tuple[int, int] | None = None, version: str = "") -> memoryview:
        with self._connected() as (store, key):
            found = store.get(key, options={"range": span} if span else {})
            # Stores disagree on how an ETag is written in a condition, so the answer's own is compared.
            if version and _version(found.meta) != version:
                raise replaced_error(self)
            return memoryview(found.bytes())

    def open(self, entry: Entry | None = None) -> BinaryIO:
        if (entry := entry or self._entry()) is None:
            raise FileNotFoundError(f"{self} does not exist.")
        return io.BufferedReader(_ObjectFile(self, entry), 2**20)

    @contextlib.contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        # Writers may seek, and what they write may not fit in memory.
        with tempfile.TemporaryFile() as stream:
            yield stream
            stream.seek(0)
            self.write(stream)

    def write(self, content: bytes | memoryview | IO[bytes]) -> None:
        with self._connected() as (store, key):
            store.put(key, content)

    def swap(self, expected: bytes | None, content: bytes) -> bool:
        held, meta = self._versioned_content()
        if held != expected:
            return False
        # Ceph refuses an ETag in its quotes, so a refusal that no change explains is tried without them.
        for condition in _conditions(meta):
            if self._put_if(condition, content):
                return True
            held, latest = self._versioned_content()
            if held != expected:  # A put that landed, but whose answer was lost, is refused when repeated.
                return held == content
            if _conditions(latest) != _conditions(meta):  # The same content has been written again.
                return self.swap(expected, content)
        raise OSError(
            f"The object store refuses conditional writes to {self}, without which writers could undo each "
            "other's work. Write to a disk and copy the result, or use a store that supports them."
        )

    @tenacity.retry(
        retry=tenacity.retry_if_exception(lambda error: type(error) is OSError),
        wait=tenacity.wait_exponential(0.05, exp_base=4),
        stop=tenacity.stop_after_attempt(4),
        reraise=True,
    )
    def _put_if(self, condition: Any, content: bytes) -> bool:
        """Write the file, and say whether the condition held.

        obstore does not repeat such a put after a reset or a timeout, although it may yet land. Repeating it
        settles the outcome, for the condition lets only one of the two land.
        """
        refusals = FileNotFoundError, AlreadyExistsError, PreconditionError
        with self._connected() as (store, key), contextlib.suppress(*refusals):
            store.put(key, content, mode=condition)
            return True
        return False

    def _versioned_content(self) -> tuple[bytes | None, Any]:
        with contextlib.suppress(FileNotFoundError), self._connected() as (store, key):
            found = store.get(key)
            meta = found.meta
            return bytes(found.bytes()), meta
        return None, None

    def names(self) -> list[str]:
        with self._connected() as (store, key):
            listed = store.list_with_delimiter(key)
        paths = [*listed["common_prefixes"], *(entry["path"] for entry in listed["objects"])]
        return sorted(path.rpartition("/")[2] for path in paths if path != key)

    def exists(self) -> bool:
        return self.is_file() or bool(self.files())

    def remove(self) -> None:
        with self._connected() as (store, key):
            keys = [key] if self.is_file() else [entry["path"] for entry in store.list(key).collect()]
            with contextlib.suppress(FileNotFoundError):  # Another process may be deleting the same files.
                store.delete(keys)
        # SeaweedFS and Azure Data Lake keep a folder that has been emptied, until it is deleted by name.
        for name in (left := self.names()):
            (self / name).remove()
        if left or not keys:
            with contextlib.suppress(OSError), self._connected() as (store, key):
                store.delete(key)

    @contextlib.contextmanager
    def zarr_store(self) -> Iterator[tuple[Any, str]]:
        with self._connected() as (store, key):
            yield zarr_store_class()(store, read_only=True), key

    def library_options(self) -> dict[str, str]:
        return Bucket.of(self.url).client_options()

    def redacted(self, text: str) -> str:
        return Bucket.of(self.url).redacted(text)

    def _entry(self) -> Entry | None:
        with contextlib.suppress(FileNotFoundError), self._connected() as (store, key):
            found = key and store.get(key, options={"head": True})
            if found and found.attributes.get("hdi_isfolder") != "true":  # Azure Data Lake marks folders so.
                return self._described(found.meta)
        return None

    def _described(self, meta: Any) -> Entry:
        return Entry(self._in_bucket(meta["path"]), meta["size"], _version(meta))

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
        with Bucket.of(self.url).connected(self.url) as store:
            yield store, "/".join(self.url.split("/")[3:])


def _version(meta: Any) -> str:
    """Return an object's ETag without the quotes that Azure gives it in answers, but not in listings."""
    return (meta["e_tag"] or "").removeprefix("W/").strip('"')


def _conditions(meta: Any) -> list[Any]:
    """Return the ways to say that an object is still as `meta` describes it, or is still absent."""
    if meta is None:
        return ["create"]
    version = {"version": meta["version"]} if meta["version"] else {}
    return [{"e_tag": tag, **version} for tag in dict.fromkeys([meta["e_tag"] or "", _version(meta)])]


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
