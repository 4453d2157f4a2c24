"""The options that name a command's output, and the check made before any work."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from swiftdask.cli.groups import Command, Decorator

if TYPE_CHECKING:
    from swiftdask.io.stores.archive import Kind


def output_options(metavar: str, description: str) -> Decorator:
    """Return a decorator that adds ``-o`` and ``--force``, taken as ``output: str`` and ``force: bool``."""
    output = click.option("-o", "--output", metavar=metavar, required=True, help=description)
    force = click.option("--force", is_flag=True, help="Replace the output if it exists.")

    def decorate(command: Command) -> Command:
        return output(force(command))

    return decorate


def check_output(output: str, force: bool, inputs: Sequence[str] = (), kind: "Kind | None" = None) -> None:
    """Refuse an output that exists, that is or lies in one of the inputs, or that cannot be written.

    `kind` is that of a Zarr output, which only ever replaces one of its own kind.
    """
    from swiftdask.io.locations import is_remote, locate
    from swiftdask.io.stores import archive

    location = locate(output)
    read = [locate(source) for source in inputs]
    if location.is_file():  # Only then is it worth listing what the patterns match.
        read += [match for pattern in read for match in pattern.glob()]
    if any(f"{_real(location.url)}/".startswith(f"{_real(found.url)}/") for found in read):
        raise ValueError(f"{output} is also an input, or lies in one. Give another output.")
    if kind is not None:
        archive.check_output(location, kind, overwrite=force)
    elif not force and (location.is_file() or location.names()):
        raise ValueError(f"{output} exists. Give another output, or --force to replace it.")
    elif location.names() and (Path(output).suffix or archive.stored_kind(location)):
        raise ValueError(f"{output} is a folder or a store, which is never replaced. Give another output.")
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


def _real(url: str) -> str:
    return url if "://" in url else os.path.realpath(url)
