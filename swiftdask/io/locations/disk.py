"""Local files that are replaced all at once and durably, and that keep their permissions.

obstore's local store does not flush, and a manifest must never reach the disk before its arrays.
"""

import contextlib
import errno
import functools
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import tenacity


@contextlib.contextmanager
def writing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream that becomes the file at `path`, unless the block raises."""
    with _staged(path) as stream:
        yield stream
        _flush(stream)
        _publish(stream, path)


class _OvertakenError(OSError):
    """A rival deleted the file that this writer had staged."""


@tenacity.retry(
    retry=tenacity.retry_if_exception_type(_OvertakenError),
    wait=tenacity.wait_random_exponential(0.002, 1),
    stop=tenacity.stop_after_delay(60),
    reraise=True,
)
def write_if(path: Path, content: bytes, is_unchanged: Callable[[], bool]) -> bool:
    """Write a file provided that `is_unchanged()`, with no other such writing in between. Say whether it did.

    File locks are missing or local to a node on some cluster file systems, so none is taken. A writer stages
    its file, and deletes its rivals' staged files before it looks. Each rival has then either renamed its
    file already, which the look shows, or no longer can, and tries again.
    """
    with _staged(path) as stream:
        stream.write(content)
        _flush(stream)
        for rival in path.parent.iterdir():
            if rival != Path(stream.name) and is_staged(rival.name, path.name):
                rival.unlink(missing_ok=True)
        if not is_unchanged():
            return False
        try:
            _publish(stream, path)
        except FileNotFoundError:
            raise _OvertakenError(f"Other processes keep writing to {path}. Try again later.") from None
    return True


@contextlib.contextmanager
def _staged(path: Path) -> Iterator[IO[bytes]]:
    """Yield a new hidden file beside `path`, with its permissions. It is deleted unless it is published."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    try:
        # Whoever opens a file while it is still empty may read it later, so it starts private.
        with open(partial, "xb+", opener=functools.partial(os.open, mode=0o600 if old else 0o666)) as stream:
            if old is not None:
                _copy_permissions(path, old, stream.fileno())
            yield stream
    finally:
        partial.unlink(missing_ok=True)


def _publish(staged: IO[bytes], path: Path) -> None:
    Path(staged.name).replace(path)
    _sync_folder(path.parent)


def _flush(stream: IO[bytes]) -> None:
    """Put a file on the disk and close it."""
    stream.flush()
    os.fsync(stream.fileno())
    stream.close()


def is_staged(name: str, target: str) -> bool:
    """Say whether a file is one that a writer of the file `target` has staged, or left when it was killed."""
    return bool(re.fullmatch(rf"\.{re.escape(target)}\.[0-9a-f]{{32}}\.partial", name))


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Create a folder, and those above it, durably."""
    if not folder.is_dir():
        if folder.parent != folder:  # A drive that does not exist is its own parent.
            make_folder(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """Put a folder's names on the disk, where the system allows it: Windows and some mounts do not."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP):
            raise


def _copy_permissions(source: Path, status: os.stat_result, target: int) -> None:
    mode = stat.S_IMODE(status.st_mode)
    if os.fstat(target).st_gid != status.st_gid:
        try:
            os.chown(target, -1, status.st_gid)
        except PermissionError:  # What the old group could do must not pass to another.
            mode &= ~stat.S_IRWXG
    # Each of these needs a privilege, a system or a file system that may be lacking.
    with contextlib.suppress(OSError, AttributeError):
        os.chown(target, status.st_uid, -1)
    with contextlib.suppress(OSError, AttributeError):
        os.setxattr(target, "system.posix_acl_access", os.getxattr(source, "system.posix_acl_access"))
    with contextlib.suppress(OSError, AttributeError):
        os.fchmod(target, mode)
