"""The options that name a command's outputs, and the checks that are made on them before any work."""

import functools
import io
import logging
import os
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import swiftdask as sd
from swiftdask.cli.options import Command, Decorator, input_paths, option_group

if TYPE_CHECKING:
    from swiftdask.io.locations import Url
    from swiftdask.io.stores.archive import Kind

logger = logging.getLogger(__name__)

_PICTURES = (".png", ".svg", ".pdf")
TABLE_FORMATS = ".csv, .tsv, .parquet or .xlsx"
force_option = click.option("--force", is_flag=True, help="Replace an output that exists.")


def output_options(
    metavar: str,
    description: str,
    *,
    required: bool = True,
    check: Callable[[str, bool], None] | None = None,
) -> Decorator:
    """Return a decorator that adds ``-o`` and ``--force``, taken as ``output: str`` and ``force: bool``.

    `check` is called with both before the command runs.
    """

    def decorate(command: Command) -> Command:
        @click.option("-o", "--output", metavar=metavar, required=required, help=description)
        @force_option
        @functools.wraps(command)
        def checked(output: str, force: bool, **options: Any) -> Any:
            if check is not None:
                check(output, force)
            return command(output=output, force=force, **options)

        return checked

    return decorate


def check_table_output(output: str, force: bool) -> None:
    """Refuse an output as `check_output` does, or if its suffix is not a table's."""
    from swiftdask.io.exchange import TABLE_SUFFIXES, checked_suffix

    check_output(output, force)
    checked_suffix(output, TABLE_SUFFIXES)


def check_output(output: str, force: bool, kind: "Kind | None" = None) -> None:
    """Refuse an output that the command reads, that exists, or that cannot be written.

    `kind` is that of a Zarr output, which only ever replaces one of its own kind.
    """
    from swiftdask.io.locations import is_remote, locate
    from swiftdask.io.stores import archive

    check_not_read(output)
    location = locate(output)
    if kind is not None:
        archive.check_output(location, kind, overwrite=force)
    elif location.names() and (Path(output).suffix or archive.stored_kind(location)):
        raise ValueError(f"{output} is a folder or a store, which is never replaced. Give another output.")
    elif not force and (location.is_file() or location.names()):
        raise ValueError(f"{output} exists. Give another output, or --force to replace it.")
    if is_remote(output):
        probe = locate(f"{location.url}.{uuid.uuid4().hex}.probe")
        probe.write(b"")
        probe.remove()
        return
    path = Path(location.url)
    folder = next(
        parent for parent in (path, *path.parents) if parent.is_dir() or (parent != path and parent.exists())
    )
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"Cannot write {output}: {folder} is not a folder that you may write to.")


def check_not_read(output: "Url") -> None:
    """Refuse an output that is one of the running command's inputs, by any name, or that lies in one."""
    from swiftdask.io.locations import locate
    from swiftdask.io.tables.workbook import split_sheet

    location, read = locate(output), [locate(split_sheet(path)[0]) for path in input_paths()]
    if location.is_file():  # Only a file that exists can be among those in a glob or a folder.
        read += [match for given in read for pattern in (given, given / "**/*") for match in pattern.glob()]
    if not _identities(location.url, with_folders=True).isdisjoint(
        identity for found in read for identity in _identities(found.url)
    ):
        raise ValueError(f"{output} is also an input, or lies in one. Give another output.")


def _identities(url: str, *, with_folders: bool = False) -> set[Any]:
    """Return keys that are equal for all the names of one file: its inode, or its service and object key."""
    scheme, is_remote, key = url.partition("://")
    path = Path(key) if is_remote else Path(url).resolve()
    places = [path, *path.parents] if with_folders else [path]
    if is_remote:
        return {(scheme[0], place) for place in places}
    return {(status.st_dev, status.st_ino) for status in map(os.stat, filter(Path.exists, places))}


@dataclass(frozen=True)
class Results:
    """The files to which a command writes what it prints: each a table or a plot, by its suffix."""

    pictures: tuple[str, ...]
    files: Sequence[str] = ()
    force: bool = False

    def __post_init__(self) -> None:
        for file in self.files:
            self._suffix(file)
            check_output(file, self.force)

    def write(self, table: Any, plot: Callable[[], Any] | None = None) -> None:
        """Write `table`, or the figure that `plot` returns, to each file."""
        from swiftdask.io.locations import locate

        for file in self.files:
            if plot is not None and (suffix := self._suffix(file)) in self.pictures:
                picture = io.BytesIO()
                plot().savefig(picture, format=suffix[1:], dpi=150)
                locate(file).write(picture.getvalue())
            else:
                sd.export(table, file, overwrite=self.force)
            logger.info("Wrote %s", file)

    def _suffix(self, file: str) -> str:
        from swiftdask.io.exchange import TABLE_SUFFIXES, checked_suffix

        return checked_suffix(file, self.pictures + TABLE_SUFFIXES)


def result_options(table: str = "the table", *, plot: bool = False) -> Decorator:
    """Return a decorator that adds a repeatable ``-o`` and ``--force``, taken as ``results: Results``."""
    description = (
        f"Write {table} ({TABLE_FORMATS})" + f", or a plot ({', '.join(_PICTURES)}). Repeatable" * plot
    )
    files = click.option("-o", "--output", "files", metavar="FILE", multiple=True, help=f"{description}.")
    return option_group(
        "results", lambda given: Results(_PICTURES * plot, **given), {"files": files, "force": force_option}
    )
