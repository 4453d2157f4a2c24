"""The jobs of one scheduler: their records, their turns, and the supervision of their drivers.

Every method may wait for a disk or a process, so none is called on the scheduler's event loop.
"""

import contextlib
import json
import logging
import os
import selectors
import shutil
import subprocess
import sys
import threading
import time
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import psutil

from swiftdask.service.records import JobFolder, Lease, Record, is_superseded

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
_MOST_STALLS = 4
_ABANDONED_UPLOAD_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Limits:
    """The queue's Dask settings, each under ``swiftdask.`` and with dashes.

    Attributes
    ----------
    max_running_jobs
        How many drivers run at once.
    driver_timeout, lease_timeout
        The seconds without a sign of life after which a driver is replaced, and after which another
        scheduler may take over the state folder.
    """

    max_running_jobs: int = 4
    driver_timeout: float = 30
    lease_timeout: float = 10


class JobQueue:
    """Runs jobs in the order of their submission, and takes up those that `state_dir` holds unfinished.

    Parameters
    ----------
    state_dir
        The folder of the records. Only one queue at a time can use it.
    settings
        What each driver needs in order to reach the scheduler.
    """

    def __init__(self, state_dir: Path, limits: Limits, settings: dict[str, Any]) -> None:
        self._jobs, self._uploads = state_dir / "jobs", state_dir / "uploads"
        self._limits = limits
        self._records: dict[str, Record] = {}
        self._receiving: set[str] = set()
        self._drivers: dict[str, DriverProcess] = {}
        self._lock = threading.RLock()
        self._is_closed = False
        for folder in (state_dir, state_dir / "owners", self._jobs, self._uploads):
            folder.mkdir(0o700, parents=True, exist_ok=True)  # Jobs hold users' data.
        self._lease = Lease(state_dir / "owners", limits.lease_timeout)
        self._settings = settings | {"lease": str(self._lease.path)}
        try:
            with self._lock:
                self._lease.keep(on_loss=self.close)
                self._load()
                self._fill()
        except BaseException:
            self.close()
            raise

    def check_lease(self) -> None:
        """Raise `ValueError` if this scheduler was silent for so long that another took its jobs."""
        if is_superseded(self._lease.path):
            raise ValueError(
                f"Another scheduler has taken over the jobs in {self._jobs.parent}, as this one had stopped "
                "answering. Connect to the other, or restart this one with a state folder of its own."
            )

    def close(self) -> None:
        """Stop the drivers, and leave their jobs to the next queue on this folder."""
        with self._lock:
            self._is_closed = True
            for job_id in list(self._drivers):
                self._drivers.pop(job_id).kill()
                self._update(job_id, status="queued", stalls=0)
            for job_id in list(self._receiving):
                self.discard_upload(job_id)
            self._lease.release()

    def begin_upload(self) -> str:
        """Return the id of a new job, whose request is yet to come."""
        with self._lock:
            for path in self._uploads.iterdir():
                if time.time() - path.stat().st_mtime > _ABANDONED_UPLOAD_SECONDS:
                    self._receiving.discard(path.name)
                    path.unlink()
            job_id = uuid.uuid4().hex[:12]
            (self._uploads / job_id).touch()
            self._receiving.add(job_id)
            return job_id

    def write_upload(self, job_id: str, offset: int, content: bytes) -> None:
        """Write a part of a request."""
        with self._upload(job_id).open("r+b") as file:
            file.seek(offset)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def discard_upload(self, job_id: str) -> None:
        """Delete a request that will not be submitted."""
        with self._lock:
            self._upload(job_id).unlink(missing_ok=True)
            self._receiving.remove(job_id)

    def submit(self, job_id: str, **fields: Any) -> None:
        """Queue the job whose request has arrived. Repeating the call does nothing."""
        with self._lock:
            if job_id in self._records:
                return
            upload, folder = self._upload(job_id), JobFolder(self._jobs / job_id)
            record = Record(job_id, submitted=time.time(), **fields)
            self._check_output_is_free(record)
            folder.path.mkdir(exist_ok=True)
            upload.rename(folder.request)
            self._receiving.remove(job_id)
            folder.write_record(record)
            self._records[job_id] = record
            self._fill()

    def describe(self, job_id: str) -> dict[str, Any]:
        """Return a job's record, with its ``iteration``, ``objective`` and when it was last ``active``."""
        with self._lock:
            folder = self._folder(job_id)
            rows, objective = folder.latest()
            progress = {"iteration": rows - 1 if rows else None, "objective": objective}
            return asdict(self._records[job_id]) | progress | {"active": folder.last_activity()}

    def describe_all(self) -> list[dict[str, Any]]:
        """Describe every job, oldest first."""
        with self._lock:
            return [self.describe(job_id) for job_id in self._records]

    def read(self, job_id: str, part: Literal["history", "log", "model"], offset: int, size: int) -> bytes:
        """Return up to `size` bytes of one of a job's files. One that is yet to be written is empty."""
        folder = self._folder(job_id)
        try:
            with {"history": folder.history, "log": folder.log, "model": folder.model}[part].open("rb") as f:
                f.seek(offset)
                return f.read(size)
        except FileNotFoundError:
            return b""

    def cancel(self, job_id: str) -> bool:
        """Stop a job, and say whether it was still to end."""
        with self._lock:
            folder = self._folder(job_id)
            if self._records[job_id].ended is not None:
                return False
            if driver := self._drivers.pop(job_id, None):
                driver.kill()
            try:  # On a full disk the record cannot be written, and `_load` infers the end from these files.
                folder.model.unlink(missing_ok=True)
                folder.request.unlink(missing_ok=True)
            finally:
                self._update(job_id, status="cancelled", ended=time.time())
                self._fill()
        folder.drop_inputs()
        return True

    def retry(self, job_id: str) -> None:
        """Queue a failed job again."""
        with self._lock:
            self._folder(job_id)
            if (record := self._records[job_id]).status != "failed":
                raise ValueError(f"Job {job_id} is {record.status}, and only a failed job can be retried.")
            self._check_output_is_free(record)
            self._update(job_id, status="queued", ended=None, error=None, stalls=0)
            self._fill()

    def delete(self, job_id: str) -> None:
        """Delete all that is kept here of a job that has ended."""
        with self._lock:
            folder = self._folder(job_id)
            if (record := self._records[job_id]).ended is None:
                raise ValueError(f"Job {job_id} is {record.status}. Cancel it first.")
            folder.record.unlink(missing_ok=True)
            del self._records[job_id]
        shutil.rmtree(folder.path)

    def _folder(self, job_id: str) -> JobFolder:
        """Clients' text becomes a path only here and in `_upload`, and only if it is an id of our making."""
        if job_id not in self._records:
            raise ValueError(f"This scheduler has no job {job_id!r}. List its jobs to find the id.")
        return JobFolder(self._jobs / job_id)

    def _upload(self, job_id: str) -> Path:
        if job_id not in self._receiving:
            raise ValueError("The scheduler was restarted while the job was being sent. Submit it again.")
        return self._uploads / job_id

    def _check_output_is_free(self, record: Record) -> None:
        for other in self._records.values():
            if record.output is not None and other.output == record.output and other.ended is None:
                raise ValueError(f"Job {other.id} is to write {record.output}. Choose another output.")

    def _load(self) -> None:
        for upload in self._uploads.iterdir():
            upload.unlink()
        records = []
        for path in self._jobs.iterdir():
            try:
                records.append(JobFolder(path).read_record())
            except ValueError as error:
                logger.warning("Leaving out a job. %s", error)
        for record in sorted(records, key=lambda record: record.submitted):
            self._records[record.id] = record if record.ended else replace(record, status="queued")
            folder = self._folder(record.id)
            if not (record.ended or folder.request.exists()):  # Its end was not recorded: the disk was full.
                status = "finished" if folder.model.exists() else "cancelled"
                self._update(record.id, status=status, ended=time.time())
            if self._records[record.id].status in ("finished", "cancelled"):
                folder.drop_inputs()

    def _update(self, job_id: str, **changes: Any) -> None:
        record = self._records[job_id] = replace(self._records[job_id], **changes)
        try:
            self.check_lease()
            self._folder(job_id).write_record(record)
        except (OSError, ValueError) as error:  # On a full disk, clients must still cancel and delete.
            logger.error("The record of job %s was not written: %s", job_id, error)

    def _fill(self) -> None:
        for record in list(self._records.values()):
            if (
                record.status == "queued"
                and len(self._drivers) < self._limits.max_running_jobs
                and not self._is_closed
            ):
                self._start(record)

    def _start(self, record: Record, crash: str = "died along with its scheduler") -> None:
        folder = self._folder(record.id)
        rows, _ = folder.latest()
        stalls = 0 if rows > record.furthest else record.stalls
        if stalls >= _MOST_STALLS:
            self._fail(
                record.id,
                f"{stalls} drivers in a row got no further, and the last {crash}. "
                "See the job's log. If it is silent, the scheduler's machine may lack memory.",
            )
            return
        self._update(record.id, status="running", furthest=max(rows, record.furthest), stalls=stalls + 1)
        try:
            driver = self._drivers[record.id] = DriverProcess(folder)
        except OSError as error:
            self._fail(record.id, f"The driver could not be started: {error}")
            return
        name = f"swiftdask-job-{record.id}"
        threading.Thread(target=self._supervise, args=(record.id, driver), name=name, daemon=True).start()

    def _fail(self, job_id: str, error: str) -> None:
        self._update(job_id, status="failed", ended=time.time(), error=error)

    def _supervise(self, job_id: str, driver: "DriverProcess") -> None:
        outcome = driver.run(self._settings, self._limits.driver_timeout)
        with self._lock:
            if self._drivers.get(job_id) is not driver or is_superseded(self._lease.path):
                return  # It was cancelled, or the queue was closed or taken over.
            del self._drivers[job_id]
            if outcome is None:
                logger.warning("The driver of job %s %s.", job_id, driver.ending)
                self._folder(job_id).note(f"The driver {driver.ending}.")
                self._start(self._records[job_id], driver.ending)
            elif "error" in outcome:
                self._fail(job_id, outcome["error"])
            else:
                self._update(job_id, status="finished", ended=time.time(), warnings=outcome["warnings"])
                self._folder(job_id).drop_inputs()
            self._fill()


class DriverProcess:
    """A running `swiftdask.service.driver`, as a child process of the scheduler.

    The child reads its settings from its standard input, so that no key shows among its arguments or in a
    file. That pipe then stays open: it closes however the scheduler dies, and the child exits. The child's
    standard output carries a blank line every second as a heartbeat, and at last the outcome.

    Attributes
    ----------
    ending
        How a driver that gave no outcome ended, in words.
    """

    def __init__(self, folder: JobFolder) -> None:
        self.ending = ""
        with folder.log.open("ab") as log:
            self._process: Any = subprocess.Popen(
                [sys.executable, "-P", "-m", "swiftdask.service.driver", folder.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"},
                start_new_session=True,  # Ctrl-C in the scheduler's terminal is not the job's failure.
            )

    def run(self, settings: dict[str, Any], timeout: float) -> dict[str, Any] | None:
        """Give the driver its settings and wait for it. Return its outcome, or None if it crashed or froze.

        It is frozen, and is killed, after `timeout` seconds in which it neither speaks nor computes.
        """
        try:
            self._process.stdin.write(json.dumps(settings, default=str).encode() + b"\n")
            self._process.stdin.flush()
            return dict(json.loads(self._listen(timeout)))
        except TimeoutError:
            self.ending = f"froze for {timeout:g} seconds"
        except (OSError, ValueError, psutil.Error):
            code = self._process.wait()
            self.ending = f"died with signal {-code}" if code < 0 else f"died with status {code}"
        finally:
            self.kill()
            for pipe in (self._process.stdin, self._process.stdout):
                with contextlib.suppress(OSError):
                    pipe.close()
        return None

    def kill(self) -> None:
        """End the process. Dask then releases all that it held on the workers."""
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in a dead mount.
            self._process.wait(timeout=10)

    def _listen(self, timeout: float) -> bytes:
        # Counting silent waits, and not the clock, spares a driver whose whole machine was asleep.
        said, silence, worked = b"", 0.0, None
        with selectors.DefaultSelector() as pipes:
            pipes.register(self._process.stdout, selectors.EVENT_READ)
            while silence < timeout:
                if pipes.select(HEARTBEAT_SECONDS):
                    if not (piece := self._process.stdout.read1()):
                        return said
                    said, silence = said + piece.replace(b"\n", b""), 0.0
                else:  # A long call that holds Python's lock stops the heartbeat, but not the processor.
                    before, worked = worked, psutil.Process(self._process.pid).cpu_times()[:2]
                    silence = silence + HEARTBEAT_SECONDS if worked == before else 0.0
        raise TimeoutError
