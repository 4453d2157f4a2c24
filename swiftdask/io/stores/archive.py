"""The container of every tensor store, checkpoint and model: a Zarr group that changes all at once.

Each writing puts its arrays in a fresh subgroup, its *generation*, and then replaces the manifest in the
root's attributes. Until then readers see the old contents, and only afterwards are those deleted.
"""

import contextlib
import json
import re
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from swiftdask.io.errors import MissingStoreError, OutputExistsError, StoreError, UnfinishedStoreError
from swiftdask.io.locations import LocalLocation, Location, Url, locate
from swiftdask.io.stores import arrays
from swiftdask.io.stores.encoding import Json, decode, encode
from swiftdask.native.arrays import Array

Kind: TypeAlias = Literal["tensor store", "checkpoint", "model"]

FORMAT_VERSION = 2

# Only names like these are ever deleted: generations, and what a killed writer of the manifest leaves.
_OURS = re.compile(r"data-[0-9a-f]{12}|\.zarr\.json\.[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class Archive:
    """A finished archive, open for reading. `contents` is the JSON that its writer committed."""

    root: Location
    contents: Json

    def decode(self, encoded: Json) -> Any:
        """Return a value that `Draft.encode` wrote."""
        return decode(encoded, self._read_array)

    def _read_array(self, record: Json) -> Array:
        return arrays.read_array(self.root, record["path"], record["sha256"])


@dataclass(frozen=True)
class Draft:
    """An archive that is being written. It is small when pickled, and any process may add arrays to it.

    As a context manager, it deletes what it wrote unless that was committed.
    """

    root: Location
    kind: Kind
    generation: str
    _paths: dict[tuple[Any, ...], str] = field(default_factory=dict, compare=False, repr=False)

    def write_array(self, name: str, array: Array) -> str:
        """Write an array under a name of its own, and return the path of its chunk."""
        return arrays.write_array(self.root, f"{self.generation}/{name}", array)

    def encode(self, value: Any, name: str) -> Json:
        """Return `value` as JSON for the manifest, having written its arrays under names made of `name`."""
        return encode(value, name, self._write_once)

    def commit(self, contents: Json, *, keep: Collection[str] = ()) -> None:
        """Publish the archive, then delete every earlier generation but those to `keep`."""
        if not (self.root / self.generation / arrays.METADATA).is_file():
            raise StoreError(f"Another process has replaced or deleted {self.root} while it was written.")
        finished = {"generation": self.generation, "contents": contents, "sha256": _json_digest(contents)}
        _write_manifest(self.root, self.kind, finished)
        with contextlib.suppress(OSError):  # The archive is whole, and the next commit tidies again.
            _remove_generations(self.root, keep={self.generation, *keep})

    def discard(self) -> None:
        """Delete what was written, unless it has been committed."""
        manifest = _read_manifest(self.root)
        if manifest is None or manifest["generation"] != self.generation:
            (self.root / self.generation).remove()
        elif "contents" not in manifest:
            remove_archive(self.root, self.kind)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError, StoreError):  # Failing to tidy must not hide why writing failed.
            self.discard()

    def _write_once(self, name: str, array: Array) -> Json:
        """Write an array unless an equal one is there: a given cost is also among the fitted costs."""
        sha256 = arrays.digest(arrays.raw_bytes(array))
        key = (sha256, array.dtype, array.shape)
        if key not in self._paths:
            path = f"{self.generation}/{name}-{len(self._paths)}"
            arrays.write_array(self.root, path, array)
            self._paths[key] = path
        return {"path": self._paths[key], "sha256": sha256}


def stored_kind(url: Url) -> Kind | None:
    """Return the kind of archive at `url`, finished or not, or None if there is none."""
    manifest = _read_manifest(locate(url))
    return None if manifest is None else manifest["kind"]


def check_output(url: Url, kind: Kind, *, overwrite: bool) -> None:
    """Raise `StoreError` unless an archive of this kind may be written at `url`."""
    root = locate(url)
    manifest = _read_manifest(root)
    if manifest is None:
        if root.is_file() or not all(map(_OURS.fullmatch, root.names())):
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


def begin_archive(url: Url, kind: Kind, *, overwrite: bool) -> Draft:
    """Start to write an archive. One that is at `url` already stays whole until the draft is committed."""
    root = locate(url)
    check_output(root, kind, overwrite=overwrite)
    draft = Draft(root, kind, f"data-{uuid.uuid4().hex[:12]}")
    with contextlib.ExitStack() as on_failure:
        on_failure.enter_context(draft)
        if _read_manifest(root) is None:
            _write_manifest(root, kind, {"generation": draft.generation})
        arrays.write_group(root / draft.generation, {})
        on_failure.pop_all()
    return draft


def open_archive(url: Url, kind: Kind) -> Archive:
    """Open a finished archive of the given kind."""
    root = locate(url)
    manifest = _read_manifest(root)
    if manifest is None:
        names = root.names()
        if any(map(_OURS.fullmatch, names)):
            raise UnfinishedStoreError(
                f"{root} is damaged or unfinished: its manifest, {arrays.METADATA}, is missing. "
                "Write it again."
            )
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
    return Archive(root, manifest["contents"])


def remove_archive(url: Url, kind: Kind) -> None:
    """Delete the archive at `url`, if there is one of this kind. Other files in its folder stay."""
    root = locate(url)
    if stored_kind(root) == kind:
        with contextlib.suppress(OSError):  # If this is cut short, what is left is unfinished, not damaged.
            _write_manifest(root, kind, {"generation": None})
        _remove_generations(root, keep=())
        (root / arrays.METADATA).remove()
        if isinstance(root, LocalLocation):
            with contextlib.suppress(OSError):
                root.path.rmdir()


def _remove_generations(root: Location, keep: Collection[str]) -> None:
    for name in filter(_OURS.fullmatch, root.names()):
        if name not in keep:
            (root / name).remove()


def _json_digest(contents: Json) -> str:
    return arrays.digest(json.dumps(contents, sort_keys=True).encode())


def _write_manifest(root: Location, kind: Kind, entries: dict[str, Json]) -> None:
    arrays.write_group(root, {"swiftdask": {"kind": kind, "version": FORMAT_VERSION, **entries}})


def _read_manifest(root: Location) -> Json:
    """Return the manifest, or None if `root` has none."""
    try:
        manifest = json.loads(bytes((root / arrays.METADATA).read())).get("attributes", {}).get("swiftdask")
        if manifest is None:
            return None
        is_newer = manifest["version"] > FORMAT_VERSION
        is_sound = {"kind", "generation"} <= manifest.keys()
    except (FileNotFoundError, NotADirectoryError):
        return None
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
