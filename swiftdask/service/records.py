"""The scheduler's state folder: what is kept of each job, and the lease that gives it one owner."""

import contextlib
import dataclasses
import json
import os
import shutil
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from swiftdask.io.locations import locate

Status: TypeAlias = Literal["queued", "running", "finished", "failed", "cancelled"]

FORMAT_VERSION = 1
_BEATS_IN_A_TIMEOUT = 10
LOG_TIME = "%Y-%m-%d %H:%M:%S"

HISTORY_ROW = struct.Struct("<dd")
"""The objective and the elapsed seconds. Row k of the history file is after k iterations."""


@dataclass(frozen=True)
class Record:
    """Where a job stands. Only the scheduler writes it.

    Attributes
    ----------
    description, max_iter
        What is fitted to what, and for how long at most, to show in lists.
    output, overwrite
        Where else the model goes, and whether it may replace one.
    submitted, ended
        Seconds since the epoch.
    furthest, stalls
        How long the history has ever been, and how many drivers have started since it last grew.
    error, warnings
        Why the job failed; and each warning of a finished fit, as its class's name and its text.
    """

    id: str
    description: str
    max_iter: int
    output: str | None
    overwrite: bool
    submitted: float
    status: Status = "queued"
    ended: float | None = None
    furthest: int = 0
    stalls: int = 0
    error: str | None = None
    warnings: tuple[tuple[str, str], ...] = ()
    version: int = FORMAT_VERSION


class JobFolder:
    """The files of one job."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "job.json"
        self.request = path / "request.zip"
        self.history = path / "history.f64"
        self.log = path / "driver.log"
        self.model = path / "model.zip"
        self.scratch = path / "scratch"

    def read_record(self) -> Record:
        """Return the record. Raise `ValueError` if it is damaged, or from a later swiftdask."""
        try:
            fields = json.loads(self.record.read_bytes())
            if fields["version"] > FORMAT_VERSION:
                raise ValueError("it was written by a later swiftdask")
            return Record(**fields | {"id": self.path.name})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{self.record} cannot be read: {error}") from None

    def write_record(self, record: Record) -> None:
        """Replace the record, durably and all at once."""
        locate(self.record).write(json.dumps(dataclasses.asdict(record), indent=1).encode())

    def latest(self) -> tuple[int, float | None]:
        """Return the number of rows in the history, and the objective in the last one."""
        try:
            with self.history.open("rb") as file:
                rows = file.seek(0, 2) // HISTORY_ROW.size
                file.seek(max(rows - 1, 0) * HISTORY_ROW.size)
                return rows, HISTORY_ROW.unpack(file.read(HISTORY_ROW.size))[0] if rows else None
        except FileNotFoundError:
            return 0, None

    def last_activity(self) -> float | None:
        """Return when the job last finished an iteration or logged a line."""
        return max((file.stat().st_mtime for file in (self.history, self.log) if file.exists()), default=None)

    def note(self, line: str) -> None:
        """Add a line of the scheduler's to the job's log, if the disk has space for it."""
        with contextlib.suppress(OSError), self.log.open("a") as log:
            log.write(f"{time.strftime(LOG_TIME)} {line}\n")

    def drop_inputs(self) -> None:
        """Delete the data and the checkpoint of a job that will not run again."""
        self.request.unlink(missing_ok=True)
        shutil.rmtree(self.scratch, ignore_errors=True)


class Lease:
    """Takes the lease that is kept in `folder`, or raises `ValueError` if a live scheduler has it.

    Some cluster file systems lack ``flock``, or honour it only within a node. So owners are numbered, and a
    scheduler becomes owner n + 1 by creating the file of that name, which only one can do. An owner keeps
    touching its file, which needs no free space. The next takes over once that file's time is zero, or has
    stayed the same for a while by the newcomer's own clock, so machines need not agree on the time. An owner
    that was only frozen sees the later file when it wakes, as do its drivers, and they stop.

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
