"""Gives a state folder to one scheduler at a time, without ``flock``, which cluster file systems may lack.

Owners are numbered, and a scheduler becomes owner n + 1 by creating the file of that name, which only one
can do. An owner keeps touching its file, which needs no free space. The next takes over once that file's time
is zero, or has stayed the same for a while by the newcomer's own clock, so machines need not agree on the
time. An owner that was only frozen sees the later file when it wakes, as do its drivers, and they stop.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

_BEATS_IN_A_TIMEOUT = 10


class Lease:
    """Takes the lease that is kept in `folder`, or raises `ValueError` if a live scheduler has it.

    Parameters
    ----------
    timeout
        The seconds of silence after which an owner counts as dead.
    """

    def __init__(self, folder: Path, timeout: float) -> None:
        self._pause = timeout / _BEATS_IN_A_TIMEOUT
        self._released, self._touching = threading.Event(), threading.Lock()
        last = max((int(path.name) for path in folder.iterdir() if path.name.isdecimal()), default=0)
        self.path = folder / str(last + 1)
        try:
            if last and self._is_renewed(folder / str(last)):
                raise FileExistsError
            self.path.touch(exist_ok=False)
        except FileExistsError:
            raise ValueError("Another scheduler is using it.") from None

    def keep(self, on_loss: Callable[[], None]) -> None:
        """Renew the lease from a thread until it is released. Call `on_loss` if another takes it."""
        threading.Thread(target=self._renew, args=[on_loss], name="swiftdask-lease", daemon=True).start()

    def release(self) -> None:
        """Let the next scheduler take over at once."""
        with self._touching, contextlib.suppress(OSError):
            self._released.set()
            os.utime(self.path, (0, 0))

    def _renew(self, on_loss: Callable[[], None]) -> None:
        while not self._released.wait(self._pause):
            if is_superseded(self.path):
                on_loss()
            with self._touching, contextlib.suppress(OSError):
                if not self._released.is_set():
                    os.utime(self.path)

    def _is_renewed(self, path: Path) -> bool:
        first = _touched(path)
        for _ in range(_BEATS_IN_A_TIMEOUT if first else 0):
            time.sleep(self._pause)
            if (latest := _touched(path)) != first:
                return bool(latest)
        return False


def is_superseded(path: Path) -> bool:
    """Say whether the lease at `path` has passed to a later scheduler."""
    return os.access(path.with_name(str(int(path.name) + 1)), os.F_OK)


def _touched(path: Path) -> int:
    with path.open("rb") as file:  # Opening makes a network file system ask its server, and not its cache.
        return os.fstat(file.fileno()).st_mtime_ns
