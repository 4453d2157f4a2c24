"""The process that runs one job: ``python -m swiftdask.service.driver FOLDER``.

It may be killed at any moment, and another then goes on from the job's checkpoint. `process` describes its
pipes to the scheduler.
"""

import contextlib
import faulthandler
import json
import logging
import os
import select
import sys
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import dask.config
from distributed import Client, Security

from swiftdask.estimators.base import CPEstimator
from swiftdask.io.locations import locate
from swiftdask.io.stores.archive import check_output
from swiftdask.service import submission, versions
from swiftdask.service.lease import is_superseded
from swiftdask.service.privacy import WITHHELD, PrivateFormatter
from swiftdask.service.process import HEARTBEAT_SECONDS
from swiftdask.service.records import HISTORY_ROW, LOG_TIME, JobFolder, Record
from swiftdask.solver.driver import Progress

logger = logging.getLogger("swiftdask.service.driver")

# Nobody waits at a keyboard, and a batch system may take days to grant workers.
_DEFAULTS = {"swiftdask": {"worker-timeout": "7 days"}}


class _History:
    """Observes a fit, and keeps the job's history file up to date."""

    def __init__(self, path: Path) -> None:
        self._path, self._last = path, -2

    def __call__(self, progress: Progress) -> None:
        if progress.iteration == self._last + 1:
            with self._path.open("ab") as file:
                file.write(HISTORY_ROW.pack(progress.objectives[-1], progress.seconds[-1]))
        else:  # A new start, or a checkpoint that an earlier driver had gone beyond.
            self.replace(zip(progress.objectives, progress.seconds, strict=True))
        self._last = progress.iteration

    def replace(self, rows: Iterable[Any]) -> None:
        locate(self._path).write(b"".join(HISTORY_ROW.pack(*row) for row in rows))


def run_job(folder: JobFolder, client: Client, formatter: PrivateFormatter) -> None:
    """Fit the job's estimator, from its checkpoint if it has one, and save the model."""
    versions.check_workers(client)
    model, tensor, y = submission.read_request(folder.request, folder.scratch)
    formatter.public = frozenset([*tensor.modes, *model.get_params()])
    history, saved = _History(folder.history), folder.scratch / "model"
    keeping: dict[str, Any] = {
        "checkpoint": folder.scratch / "checkpoint",
        "resume": True,
        "output": saved,
        "overwrite": True,
    }
    model.fit(tensor, y, client=client, observers=[history], **keeping)
    history.replace(model.history_[["objective", "seconds"]].to_numpy())

    with folder.model.open("wb") as file:
        submission.pack(saved, file)
        file.flush()
        os.fsync(file.fileno())
    _write_output(model, folder.read_record(), folder.scratch / "output-begun")
    logger.info("Finished after %d iterations, with objective %.7g", model.n_iter_, model.objective_)


def _write_output(model: CPEstimator, record: Record, marker: Path) -> None:
    """Save the model where the job says, over what an earlier driver of this job left there if need be."""
    if record.output is not None:
        check_output(record.output, "model", overwrite=record.overwrite or marker.exists())
        marker.touch()
        model.save(record.output, overwrite=True)
        logger.info("Saved %s", record.output)


def _outcome(folder: JobFolder, settings: dict[str, Any], formatter: PrivateFormatter) -> dict[str, Any]:
    dask.config.set(dask.config.merge(_DEFAULTS, settings["config"]))
    try:
        client = Client(
            settings["address"],
            security=Security(**settings["security"]),
            direct_to_workers=settings["direct_to_workers"],
            name=f"swiftdask-job-{folder.path.name}",
            set_as_default=False,
        )
        with warnings.catch_warnings(record=True) as caught:
            run_job(folder, client, formatter)
    except Exception as error:
        logger.exception("The job failed.")
        cause = formatter.error(error)
        advice = " A job's records hold no labels. To see the whole message, call fit on the same data."
        return {"error": cause + advice * (WITHHELD in cause)}
    for_users = [warning for warning in caught if issubclass(warning.category, UserWarning)]
    return {"warnings": [(each.category.__name__, formatter.text(str(each.message))) for each in for_users]}


def _stay_with_scheduler(pipe: int, lease: Path) -> NoReturn:
    """Send heartbeats, and end the process once its scheduler has died or has lost the job to another."""
    with contextlib.suppress(OSError):
        while not (select.select([sys.stdin], [], [], HEARTBEAT_SECONDS)[0] or is_superseded(lease)):
            os.write(pipe, b"\n")
    os._exit(1)


def main() -> NoReturn:
    """Run the job in the folder that the first argument names, and write the outcome."""
    pipe = os.dup(1)
    os.dup2(2, 1)  # Whatever a library prints goes to the log.
    faulthandler.enable()
    formatter = PrivateFormatter("%(asctime)s %(message)s", LOG_TIME)
    logging.basicConfig()
    for handler in (*logging.getLogger().handlers, *logging.getLogger("distributed").handlers):
        handler.setFormatter(formatter)
    logging.getLogger("swiftdask").setLevel(logging.INFO)

    settings = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_stay_with_scheduler, args=(pipe, Path(settings["lease"])), daemon=True).start()
    outcome = _outcome(JobFolder(Path(sys.argv[1])), settings, formatter)
    with os.fdopen(pipe, "w", closefd=False) as report:
        json.dump(outcome, report)
    os._exit(0)  # All is on disk, and a tidy exit would keep the job from being seen to end.


if __name__ == "__main__":
    main()
