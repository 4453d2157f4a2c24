"""The container of every tensor store, checkpoint and model: a Zarr group that changes all at once.

Each writing puts its arrays in a fresh subgroup, its *generation*, and then swaps the manifest in the root's
attributes for its own. The swap succeeds only if the manifest is the one from which the writing began, so
of writers that overlap, the first to finish wins. Only the winner deletes, and only generations that were
there before its swap: those began from an older manifest, and so can never be published.
"""

import contextlib
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Self, TypeAlias

from swiftdask.io.errors import MissingStoreError, OutputExistsError, StoreError, UnfinishedStoreError
from swiftdask.io.locations import LocalLocation, Location, Url, locate
from swiftdask.io.locations.disk import is_staged, make_folder
from swiftdask.io.stores import arrays
from swiftdask.io.stores.encoding import Classes, Json, decode, encode
from swiftdask.native.arrays import Array
from swiftdask.tensor.shards import Shard, Sharded

Kind: TypeAlias = Literal["tensor store", "checkpoint", "model"]

FORMAT_VERSION = 4

# Only folders with such names are ever deleted.
_GENERATION = re.compile(r"data-[0-9a-f]{12}")

_OUTCOMES = {
    "in doubt": (
        "The object store did not confirm the writing of {}, which is whole whether or not it has changed. "
        "See what it holds before you write or append again."
    ),
    "committed": "{} was written, so do not write or append again. But it could not be read back.",
}


@dataclass(frozen=True, eq=False)
class StoredShard:
    """A shard in the archive at `root`: its length, and the JSON of its array or its labels."""

    root: Location
    length: int
    value: Json

    def __len__(self) -> int:
        return self.length

    def load(self) -> Any:
        """Read the shard. Raise `StoreError` unless it is the one that was written."""
        return decode(self.value, partial(arrays.read_array, self.root))


@dataclass(frozen=True)
class Archive:
    """A finished archive, open for reading.

    Attributes
    ----------
    contents, sha256
        The JSON that its writer committed, and a digest of that. It covers every array, through theirs.
    version
        The version of the format in which it was written.
    """

    root: Location
    contents: Json
    sha256: str
    version: int

    def decode(self, encoded: Json, *, classes: Classes | None = None) -> Any:
        """Return a value that `Draft.encode` wrote. What was in shards is not read until it is used."""
        read = partial(arrays.read_array, self.root)
        return decode(encoded, read, classes=classes, get_shards=self._sharded)

    def _sharded(self, records: Json) -> Sharded:
        return Sharded(StoredShard(self.root, **record) for record in records)


@dataclass(eq=False)
class Draft:
    """An archive that is being written. It is small when pickled, and any process may add arrays to it.

    As a context manager, it deletes what it wrote, unless that was committed or may yet be.

    Attributes
    ----------
    base
        A digest of the manifest from which the writing began.
    appends
        Whether the writing adds to the archive, rather than replacing it.
    """

    root: Location
    kind: Kind
    generation: str
    base: str
    appends: bool = False
    _paths: dict[tuple[Any, ...], str] = field(default_factory=dict, repr=False)
    _state: Literal["open", "in doubt", "committed"] = "open"

    def is_open(self) -> bool:
        """Say whether this process sees the draft: it shares the storage, and nobody has deleted it."""
        return (self.root / self.generation / arrays.METADATA).is_file()

    def write_array(self, name: str, array: Array) -> str:
        """Write an array under a name of its own, and return the path of its chunk."""
        if not self.is_open():
            raise StoreError(
                f"The unfinished {self.kind} at {self.root} is not there. Either another process replaced or "
                "deleted it, or the writers do not share this file system: then give an object-store URL."
            )
        return arrays.write_array(self.root, f"{self.generation}/{name}", array)

    def write_shard(self, name: str, value: Any) -> StoredShard:
        """Write some rows of an array, or some labels, under a name of their own. It may be repeated."""
        return StoredShard(self.root, len(value), encode(value, name, partial(self._write_once, {})))

    def encode(self, value: Any, name: str, *, classes: Classes | None = None) -> Json:
        """Return `value` as JSON for the manifest, having written its arrays under names made of `name`.

        Shards that are in this archive stay where they are. Others are copied, one at a time.
        """
        write = partial(self._write_once, self._paths)
        return encode(value, name, write, classes=classes, put_shards=self._write_shards)

    def commit(self, contents: Json) -> None:
        """Publish the archive, then delete the earlier arrays that `contents` do not use."""
        finished = {"generation": self.generation, "contents": contents, "sha256": _json_digest(contents)}
        manifest, earlier = self.root / arrays.METADATA, _generations(self.root)
        current, written = manifest.content(), _manifest_bytes(self.kind, finished)
        if not (self._began_from(current) and self.is_open()):
            raise self.conflict()
        if not isinstance(manifest, LocalLocation):  # A request that fails or is interrupted may yet land.
            self._state = "in doubt"
        # If the swap's answer was lost, a rival may since have appended to what this writer published.
        if not (manifest.swap(current, written) or self._is_published(_read_manifest(self.root))):
            self._state = "open"
            raise self.conflict()
        self._state = "committed"
        with contextlib.suppress(OSError):  # The archive is whole, and the next commit tidies again.
            # Some object stores ignore a swap's condition. A writer that lost in one must still not delete.
            if manifest.content() == written:
                used = set(_array_paths(contents))
                if self.appends:  # Another process may be opening the store as it was a moment ago.
                    used.update(_array_paths(_parsed(self.root, current)["contents"]))
                self._remove_unused(earlier - {self.generation}, used)

    def discard(self) -> None:
        """Delete what was written, unless it has been committed."""
        current = (self.root / arrays.METADATA).content()
        manifest = _parsed(self.root, current) or {}
        if "contents" not in manifest:
            (self.root / self.generation).remove()
            if self._began_from(current) and not _has_generations(self.root):
                _remove(self.root, self.kind, current)
        elif not self._is_published(manifest):
            (self.root / self.generation).remove()

    def conflict(self) -> StoreError:
        """Return the error of a writer that has lost a race."""
        return StoreError(
            f"Another process replaced or deleted {self.root} while this one wrote to it, so nothing of this "
            "writing was kept. Write again, or choose another location."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._state != "open":
            if isinstance(error, OSError):
                raise OSError(f"{_OUTCOMES[self._state].format(self.root)} {error}") from error
            return
        is_overtaken = False
        with contextlib.suppress(OSError, StoreError):  # Failing to tidy must not hide why writing failed.
            if isinstance(error, OSError | StoreError):  # The winner of a race deletes its rivals' files.
                current = (self.root / arrays.METADATA).content()
                is_overtaken = not (
                    self._began_from(current) or self._is_published(_parsed(self.root, current))
                )
            self.discard()
        if is_overtaken:
            raise self.conflict() from error

    def _remove_unused(self, generations: set[str], used: set[str]) -> None:
        kept = set(map(_generation_of, used))
        for generation in generations - kept:
            with contextlib.suppress(OSError):  # A rival may still be writing there, and then tidies it.
                (self.root / generation).remove()
        for generation in generations & kept:
            for name in (self.root / generation).names():
                if name != arrays.METADATA and f"{generation}/{name}" not in used:
                    (self.root / generation / name).remove()

    def _began_from(self, manifest: bytes | None) -> bool:
        return manifest is not None and arrays.digest(manifest) == self.base

    def _is_published(self, manifest: Json) -> bool:
        if "contents" not in (manifest or {}):
            return False
        return self.generation in {manifest["generation"], *_used_generations(manifest["contents"])}

    def _write_once(self, paths: dict[tuple[Any, ...], str], name: str, array: Array) -> Json:
        """Write an array unless an equal one is in `paths`: a given cost is also among the fitted costs."""
        sha256 = arrays.digest(arrays.raw_bytes(array))
        key = (sha256, array.dtype, array.shape)
        if key not in paths:
            paths[key] = self.write_array(f"{name}-{len(paths)}", array).rpartition("/")[0]
        return {"path": paths[key], "sha256": sha256}

    def _write_shards(self, name: str, sharded: Sharded) -> Json:
        # Published shards need no copy. A rival deletes them only after it has changed the manifest, and
        # this draft can then no longer be committed.
        published = set(_array_paths((_read_manifest(self.root) or {}).get("contents")))

        def record(shard: Shard) -> Json:
            if isinstance(shard, StoredShard) and shard.root == self.root:
                unpublished = set(_array_paths(shard.value)) - published
                if all(_generation_of(path) == self.generation for path in unpublished):
                    return shard.value
            return self.encode(shard.load(), name)

        return [{"length": len(shard), "value": record(shard)} for shard in sharded.shards]


def stored_kind(url: Url) -> Kind | None:
    """Return the kind of archive at `url`, finished or not, or None if there is none."""
    manifest = _read_manifest(locate(url))
    return None if manifest is None else manifest["kind"]


def is_archive(url: Url) -> bool:
    """Say whether `url` holds an archive, whole or not. A file is told without listing its bucket."""
    root = locate(url)
    names = [] if root.is_file() else root.names()
    return any(name == arrays.METADATA or _GENERATION.fullmatch(name) for name in names)


def check_output(url: Url, kind: Kind, *, overwrite: bool) -> None:
    """Raise `StoreError` unless an archive of this kind may be written at `url`."""
    root = locate(url)
    _check_replaceable(root, _read_manifest(root), kind, overwrite=overwrite)


def _check_replaceable(root: Location, manifest: Json, kind: Kind, *, overwrite: bool) -> None:
    if manifest is None:
        foreign = {name for name in root.names() if not _is_archive_name(name)}
        if _read_manifest(root) is not None:  # A rival has written it since it was looked for.
            foreign = set()
        if foreign or root.is_file():
            raise StoreError(
                f"{root} exists and is not a swiftdask {kind}, so it is never replaced. "
                "Choose another location, or delete it yourself."
            )
    elif manifest["kind"] != kind:
        raise StoreError(f"{root} holds a {manifest['kind']}, which a {kind} never replaces. Choose another.")
    elif not overwrite:
        state = "a" if "contents" in manifest else "an unfinished"
        raise OutputExistsError(
            f"{root} already exists and holds {state} {kind}. "
            "Choose another location, or replace it with overwrite=True (--force on the command line)."
        )


def begin_archive(url: Url, kind: Kind, *, overwrite: bool, append: bool = False) -> Draft:
    """Start to write an archive. One that is at `url` already stays whole until the draft is committed."""
    root, generation = locate(url), f"data-{uuid.uuid4().hex[:12]}"
    file, claim = root / arrays.METADATA, _manifest_bytes(kind, {"generation": generation})
    while True:
        manifest = _parsed(root, base := file.content())
        is_finished = manifest is not None and "contents" in manifest
        # A first append that was killed has left an unfinished archive, which the next takes over.
        _check_replaceable(root, manifest, kind, overwrite=overwrite or append)
        if append and manifest is None and _has_generations(root) and file.content() is None:
            raise _lost_manifest(root)
        if base is not None and manifest is not None and manifest["generation"] is not None:
            break
        if file.swap(base, claim):  # An unfinished manifest tells later writers that the place is taken.
            base = claim
            break
    draft = Draft(root, kind, generation, arrays.digest(base), append and is_finished)
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(draft)
        if isinstance(file, LocalLocation):  # Only those who may read the manifest may read the arrays.
            read_and_write = file.path.stat().st_mode & 0o666
            search = (read_and_write & 0o444) >> 2
            make_folder(file.path.with_name(generation), 0o700 | read_and_write | search)
        (root / generation / arrays.METADATA).write(arrays.group_metadata({}))
        on_failure.pop_all()
    return draft


def open_archive(url: Url, kind: Kind) -> Archive:
    """Open a finished archive of the given kind."""
    root = locate(url)
    manifest = _read_manifest(root)
    if manifest is None:
        names = [name for name in root.names() if not _GENERATION.fullmatch(name) or (root / name).exists()]
        if any(map(_is_archive_name, names)):
            raise _lost_manifest(root)
        if names or root.is_file():
            raise StoreError(f"{root} is not a swiftdask {kind}.")
        raise MissingStoreError(f"There is no {kind} at {root}: it does not exist, or is empty.")
    if manifest["kind"] != kind:
        raise StoreError(f"{root} holds a {manifest['kind']}, not a {kind}.")
    if "contents" not in manifest:
        raise UnfinishedStoreError(
            f"{root} is unfinished: its writing was interrupted or is still going on. "
            "Wait for it, or write it again."
        )
    if manifest.get("sha256") != _json_digest(manifest["contents"]):
        raise StoreError(f"{root} is damaged: its manifest does not match its checksum. Write it again.")
    return Archive(root, manifest["contents"], manifest["sha256"], manifest["version"])


def archive_files(url: Url, kind: Kind) -> list[str]:
    """Return the paths, from the root, of the files that make up an archive, and of no others there."""
    archive = open_archive(url, kind)
    folders = {*_used_generations(archive.contents), *_array_paths(archive.contents)}
    files = [arrays.METADATA]
    for entry in archive.root.files():
        path = entry.location.url.removeprefix(f"{archive.root}/")
        folder, _, name = path.rpartition("/")
        if folder in folders and arrays.is_zarr_file(name):
            files.append(path)
    return files


def remove_archive(url: Url, kind: Kind) -> None:
    """Delete the archive at `url`, if there is one of this kind. Other files in its folder stay."""
    root = locate(url)
    current = (root / arrays.METADATA).content()
    if (manifest := _parsed(root, current)) is not None and manifest["kind"] == kind:
        _remove(root, kind, current)


def _remove(root: Location, kind: Kind, current: bytes | None) -> None:
    """Delete an archive, unless another process has replaced its `current` manifest."""
    file, generations = root / arrays.METADATA, _generations(root)
    # Marking the archive as unfinished first means that an interrupted deletion is not taken for damage.
    # The mark cannot be written on a full disk, where deleting must work all the same.
    withdrawn = _manifest_bytes(kind, {"generation": None})
    with contextlib.suppress(OSError):
        if not file.swap(current, withdrawn):
            return
    for name in generations:
        (root / name).remove()
    if file.content() in (current, withdrawn):
        file.remove()
    if isinstance(root, LocalLocation):
        with contextlib.suppress(OSError):
            root.path.rmdir()


def _lost_manifest(root: Location) -> StoreError:
    return UnfinishedStoreError(
        f"{root} is damaged or unfinished: its manifest, {arrays.METADATA}, is missing. Write it again."
    )


def _is_archive_name(name: str) -> bool:
    return bool(_GENERATION.fullmatch(name)) or is_staged(name, arrays.METADATA)


def _generations(root: Location) -> set[str]:
    return set(filter(_GENERATION.fullmatch, root.names()))


def _has_generations(root: Location) -> bool:
    """Say whether any generation is there. Some object stores go on listing a folder that was emptied."""
    return any((root / name).exists() for name in _generations(root))


def _array_paths(contents: Json) -> Iterator[str]:
    """Yield the path of every array that some JSON of a manifest names, whole or by a span of its chunk."""
    if isinstance(contents, dict) and "sha256" in contents:
        if "path" in contents or "chunk" in contents:
            yield contents.get("path") or contents["chunk"].rpartition("/")[0]
    elif isinstance(contents, dict | list):
        for part in contents.values() if isinstance(contents, dict) else contents:
            yield from _array_paths(part)


def _generation_of(path: str) -> str:
    return path.partition("/")[0]


def _used_generations(contents: Json) -> set[str]:
    return set(map(_generation_of, _array_paths(contents)))


def _json_digest(contents: Json) -> str:
    return arrays.digest(json.dumps(contents, sort_keys=True).encode())


def _manifest_bytes(kind: Kind, entries: dict[str, Json]) -> bytes:
    return arrays.group_metadata({"swiftdask": {"kind": kind, "version": FORMAT_VERSION, **entries}})


def _read_manifest(root: Location) -> Json:
    """Return the manifest, or None if `root` has none."""
    return _parsed(root, (root / arrays.METADATA).content())


def _parsed(root: Location, metadata: bytes | None) -> Json:
    try:
        manifest = json.loads(b"{}" if metadata is None else metadata).get("attributes", {}).get("swiftdask")
        if manifest is None:
            return None
        is_newer = manifest["version"] > FORMAT_VERSION
        is_sound = {"kind", "generation"} <= manifest.keys()
    except (ValueError, AttributeError, KeyError, TypeError):
        is_newer = is_sound = False
    if is_newer:
        raise StoreError(
            f"{root} has format version {manifest['version']}, and this swiftdask reads up to version "
            f"{FORMAT_VERSION}. Upgrade swiftdask."
        )
    if not is_sound:
        raise StoreError(
            f"{root} is damaged: its manifest, {arrays.METADATA}, cannot be read. "
            "Restore it from a copy, or delete the folder and write it again."
        )
    return manifest
