"""Files and folders on this machine."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO, Self
from urllib.request import url2pathname

from swiftdask.io.locations import disk
from swiftdask.io.locations.base import Entry, Location, replaced_error

_FILE_URL = re.compile(r"(?i)file:(?://(?P<host>[^/]*))?(?P<path>/.*)")


def local_path(text: str) -> Path:
    """Return the path that is given as such, or as a ``file:`` URL."""
    if not (url := _FILE_URL.fullmatch(text)):
        return Path(text.removeprefix("file://"))
    host, path = url["host"] or "", url2pathname(url["path"])
    if host.lower() in ("", "localhost"):
        return Path(path)
    # Windows takes a host for a share's server, unless it is a drive. Elsewhere it begins a relative path.
    return Path(f"//{host}{path}" if os.name == "nt" and not host.endswith(":") else host + path)


@dataclass(frozen=True)
class LocalLocation(Location):
    """A place on this machine's file system."""

    def __post_init__(self) -> None:
        # Only on Windows does an absolute path begin otherwise. Elsewhere a name may hold a backslash.
        if not self.url.startswith("/"):
            vars(self)["url"] = self.url.replace("\\", "/")

    @property
    def path(self) -> Path:
        """The location as a path."""
        return Path(self.url)

    @property
    def parent(self) -> Self:
        return type(self)(str(self.path.parent))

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
            raise replaced_error(self)
        return file

    def writing(self) -> contextlib.AbstractContextManager[IO[bytes]]:
        return disk.writing(self.path)

    def swap(self, expected: bytes | None, content: bytes) -> bool:
        return disk.write_if(self.path, content, lambda: self.content() == expected)

    def names(self) -> list[str]:
        return sorted(child.name for child in self.path.iterdir()) if self.path.is_dir() else []

    def exists(self) -> bool:
        return self.path.exists()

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
