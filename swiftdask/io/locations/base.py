"""What every location can do, and the matching of patterns, which is alike for all."""

import contextlib
import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO, NamedTuple, Self

_WILDCARD = re.compile(r"[*?\[]")


class Entry(NamedTuple):
    """A file as a listing found it. Its `version` changes when it is written again."""

    location: "Location"
    size: int
    version: str


@dataclass(frozen=True)
class Location(ABC):
    """A file or a folder, which need not exist. `url` is a URL or an absolute path, with ``/`` in both."""

    url: str

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url.removesuffix('/')}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.url.rpartition("/")[2]

    @property
    @abstractmethod
    def parent(self) -> Self:
        """The folder that holds this one. The root, or a bucket, is its own."""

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
        If this raises, the file may have been written, and in an object store it may yet be.
        """

    @abstractmethod
    def names(self) -> list[str]:
        """Return the sorted names of the files and folders in this folder. A missing folder has none."""

    @abstractmethod
    def exists(self) -> bool:
        """Say whether a file or a folder is here. In an object store, a folder counts if it holds a file."""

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

    def library_options(self) -> dict[str, str]:
        """Return what a library that is built on Rust's ``object_store`` needs beside the environment."""
        return {}

    def redacted(self, text: str) -> str:
        """Return another library's message about this location without any key or token."""
        return text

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
        if entry := self._entry():
            return [entry]
        top, parts = self._as_pattern()
        return sorted(top._matching_files(parts), key=lambda entry: entry.location.url) if parts else []

    def folders(self) -> list[Self]:
        """Return the folders that match this location's wildcards, hidden ones too, in sorted order."""
        top, parts = self._as_pattern()
        return sorted(set(top._matching_folders(parts)), key=str) if parts else []

    def glob(self) -> list["Location"]:
        """Return the files that match this location as a shell's pattern: wildcards skip hidden names."""
        dotted = [part for part in self.url.split("/") if part.startswith(".")]

        def is_shown(name: str) -> bool:
            return not name.startswith(".") or any(_is_match(name, part) for part in dotted)

        return [file for file, *_ in self.entries() if all(map(is_shown, file.url.split("/")))]

    def _as_pattern(self) -> tuple[Self, list[str]]:
        """Return the deepest folder that has no wildcard, and the parts of the path below it, if any."""
        if not (wildcard := _WILDCARD.search(self.url)):
            return self, []
        top = self.url[: wildcard.start()].rpartition("/")[0]
        return type(self)(top), self.url[len(top) + 1 :].split("/")

    def _matching_files(self, parts: Sequence[str]) -> list[Entry]:
        first, *rest = parts
        if first == "**":
            files, matches = self._children(deep=True)[0], _path_matcher(parts)
            return [file for file in files if matches(file.location.url[len(self.url) + 1 :])]
        if rest:
            return [file for folder in self._folders_named(first) for file in folder._matching_files(rest)]
        if not _WILDCARD.search(first):
            return list(filter(None, [(self / first)._entry()]))
        return [file for file in self._children(deep=False)[0] if _is_match(file.location.name, first)]

    def _matching_folders(self, parts: Sequence[str]) -> list[Self]:
        first, *rest = parts
        if first == "**":  # One deep listing shows every folder that holds a file.
            paths = (PurePosixPath(file.location.url[len(self.url) + 1 :]) for file in self.files())
            above, matches = {str(folder) for path in paths for folder in path.parents}, _path_matcher(parts)
            return [self / path for path in above - {"."} if matches(path)]
        if rest:
            return [
                found for folder in self._folders_named(first) for found in folder._matching_folders(rest)
            ]
        return [folder for folder in self._children(deep=False)[1] if _is_match(folder.name, first)]

    def _folders_named(self, pattern: str) -> list[Self]:
        """Return the folders in this one that match. A plain name is taken on trust, to spare a listing."""
        return self._matching_folders([pattern]) if _WILDCARD.search(pattern) else [self / pattern]


def _path_matcher(parts: Sequence[str]) -> Callable[[str], Any]:
    from fsspec.utils import glob_translate

    return re.compile(glob_translate("/".join(parts))).match


def _is_match(name: str, pattern: str) -> bool:
    return name == pattern or fnmatch.fnmatchcase(name, pattern)


def replaced_error(location: Location) -> OSError:
    """Return the error of a reader whose file is no longer the version that was listed."""
    return OSError(
        f"{location} was replaced while it was read. Wait until it has been written, and try again."
    )
