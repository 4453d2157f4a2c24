"""What is kept of a job, in a folder of its own on the scheduler's machine."""

import contextlib
import dataclasses
import json
import shutil
import struct
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from swiftdask.io.locations import locate

Status: TypeAlias = Literal["queued", "running", "finished", "failed", "cancelled"]

FORMAT_VERSION = 1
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
