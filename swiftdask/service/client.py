"""Submitting fits to a scheduler, and following them from any client."""

import contextlib
import datetime
import math
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swiftdask.io.termination import interrupt_on_termination
from swiftdask.service.connection import Connection
from swiftdask.service.records import HISTORY_ROW, Status

# Listing or cancelling jobs needs no numerical library, so those are imported where they are used.
if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.estimators.base import CPEstimator
    from swiftdask.io.locations import Url

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.02, 0.25
_LEAST_ANSWER_SECONDS = 5


class JobError(RuntimeError):
    """A job has no model, because it failed or was cancelled. The message gives the cause."""


class Job:
    """A fit that runs beside a Dask scheduler. In a notebook it shows its progress, live.

    Parameters
    ----------
    job_id
        The `id` of a job that any client submitted.
    client
        A Dask client of that scheduler. By default, the current one.
    """

    _seen: dict[str, Any]

    def __init__(self, job_id: str, client: Any = None) -> None:
        self.id = str(job_id)
        self._connection = Connection(client)
        self._describe()

    def status(self) -> Status:
        """Return "queued", "running", "finished", "failed" or "cancelled"."""
        return self._describe()["status"]

    def info(self) -> dict[str, Any]:
        """Return the job's facts.

        They are its id, status, description, iteration, max_iter, objective, output and error, and the
        times at which it was submitted, was last active, and ended.
        """
        return _facts(self._describe())

    def history(self) -> "pd.DataFrame":
        """Return the ``objective`` and the ``seconds`` so far, as in a model's ``history_``."""
        import pandas as pd

        content = b"".join(self._connection.download(self.id, "history"))
        rows = HISTORY_ROW.iter_unpack(content[: len(content) - len(content) % HISTORY_ROW.size])
        return pd.DataFrame(rows, columns=["objective", "seconds"], dtype=float).rename_axis("iteration")

    def log(self) -> str:
        """Return what the job's driver has said, with the traceback of a failure, but nothing of the data."""
        return b"".join(self._connection.download(self.id, "log")).decode(errors="replace")

    def follow(self, timeout: float | None = None) -> Iterator[dict[str, Any]]:
        """Yield `info` a few times a second, the last time once the job has ended.

        Raises
        ------
        TimeoutError
            If the job has not ended after `timeout` seconds. It goes on.
        """
        deadline, pause = time.monotonic() + (math.inf if timeout is None else timeout), _FIRST_POLL_SECONDS
        while True:
            left = deadline - time.monotonic()
            facts = _facts(self._describe(None if timeout is None else max(left, _LEAST_ANSWER_SECONDS)))
            yield facts
            if facts["ended"] is not None:
                return
            if left <= 0:
                raise TimeoutError(f"Job {self.id} is still {facts['status']} after {timeout:g} seconds.")
            time.sleep(min(pause, left))
            pause = min(2 * pause, _LAST_POLL_SECONDS)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the job to finish, and give the fit's warnings again here.

        Raises
        ------
        JobError
            If the job failed or was cancelled.
        TimeoutError
            If it has not ended after `timeout` seconds. It goes on, as it does after Ctrl-C.
        """
        self._await_finish(timeout)

    def result(self, timeout: float | None = None) -> "CPEstimator":
        """Wait as `wait` does, and return the fitted model, which comes through the scheduler into memory."""
        self._await_finish(timeout)
        with self._model() as model:
            model.fitted_ = model.fitted_.gathered()
            return model

    def save(self, url: "Url", *, overwrite: bool = False, timeout: float | None = None) -> None:
        """Wait as `wait` does, and save the model. The samples' rows need not fit in memory."""
        self._await_finish(timeout)
        with self._model() as model:
            model.save(url, overwrite=overwrite)

    def cancel(self) -> bool:
        """Stop the job and free its workers. Return False, and change nothing, if it had ended."""
        return bool(self._connection.call("cancel", job_id=self.id))

    def retry(self) -> None:
        """Queue a failed job again, once its cause is put right. It goes on from its checkpoint."""
        self._connection.call("retry", job_id=self.id)

    def delete(self) -> None:
        """Delete the record of a job that has ended, with the scheduler's copy of its model."""
        self._connection.call("delete", job_id=self.id)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self._seen['description']}, {self._seen['status']} when last asked>"

    def _ipython_display_(self) -> None:
        from swiftdask.service.display import show_live

        show_live(self)

    def _await_finish(self, timeout: float | None) -> None:
        for _ in self.follow(timeout):
            pass
        record = self._seen
        if record["status"] == "cancelled":
            raise JobError(f"Job {self.id} was cancelled.")
        if record["status"] != "finished":
            raise JobError(f"Job {self.id} failed. {record['error']}")
        categories = {category.__name__: category for category in UserWarning.__subclasses__()}
        for name, message in record["warnings"]:
            warnings.warn(message, categories.get(name, UserWarning), stacklevel=3)

    @contextlib.contextmanager
    def _model(self) -> Iterator["CPEstimator"]:
        """Yield the finished job's model, whose samples are read on demand from a temporary folder."""
        from swiftdask.estimators.persistence import load_model
        from swiftdask.service.submission import unpack

        with interrupt_on_termination(), tempfile.TemporaryDirectory(prefix="swiftdask-") as folder:
            with tempfile.TemporaryFile() as bundle:
                bundle.writelines(self._connection.download(self.id, "model"))
                unpack(bundle, Path(folder))
            yield load_model(folder)

    def _describe(self, timeout: float | None = None) -> dict[str, Any]:
        self._seen = dict(self._connection.call("describe", timeout, job_id=self.id))
        return self._seen


class Jobs(list[Job]):
    """A list of jobs, oldest first, which a notebook shows as a table."""

    def facts(self) -> list[dict[str, Any]]:
        """Return each job's `Job.info`, as of when it was last asked."""
        return [_facts(job._seen) for job in self]

    def _repr_html_(self) -> str:
        import pandas as pd

        return pd.DataFrame(self.facts()).to_html(index=False, na_rep="")


def submit(
    estimator: "CPEstimator",
    X: Any,
    y: Any = None,
    *,
    output: "Url | None" = None,
    overwrite: bool = False,
    client: Any = None,
) -> Job:
    """Start a fit beside a Dask scheduler. Once this returns, the client may go away.

    Parameters
    ----------
    estimator
        Any of swiftdask's estimators. It is left as it is.
    X
        The URL or path of a store, or a tensor or array. What the scheduler cannot read is sent to it.
    y
        One outcome for each sample. Only supervised estimators use it.
    output
        Where to save the model as well: an object-store URL, or a path on the scheduler's machine.
    overwrite
        Whether to replace a model that is at `output`.
    client
        A Dask client of the scheduler. By default, the current one.
    """
    from swiftdask.cluster.choice import is_client
    from swiftdask.service.submission import send

    if client is None and is_client(y):
        client, y = y, None
    connection = Connection(client)
    return Job(send(connection, estimator, X, y, output, overwrite), connection.client)


def jobs(client: Any = None) -> Jobs:
    """Return the jobs of the scheduler of `client`, or else of the current Dask client, oldest first."""
    connection, listed = Connection(client), Jobs()
    for record in connection.call("describe_all"):
        job = Job.__new__(Job)  # The constructor would ask the scheduler about each again.
        job.id, job._connection, job._seen = record["id"], connection, record
        listed.append(job)
    return listed


def _facts(record: dict[str, Any]) -> dict[str, Any]:
    names = ("id", "status", "description", "iteration", "max_iter", "objective", "output", "error")
    return {name: record[name] for name in names} | {
        name: record[name] and datetime.datetime.fromtimestamp(int(record[name])).astimezone()
        for name in ("submitted", "active", "ended")
    }
