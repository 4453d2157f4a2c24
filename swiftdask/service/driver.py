"""The process that runs one job: ``python -m swiftdask.service.driver FOLDER``.

It may be killed at any moment, and another then goes on from the job's checkpoint. `queue.DriverProcess`
describes its pipes to the scheduler.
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
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import dask.config
from distributed import Client, Security

from swiftdask.estimators.base import CPEstimator
from swiftdask.estimators.persistence import load_model
from swiftdask.io.errors import StoreError, UnfinishedStoreError
from swiftdask.io.locations import locate
from swiftdask.service import submission, versions
from swiftdask.service.privacy import WITHHELD, PrivateFormatter
from swiftdask.service.queue import HEARTBEAT_SECONDS
from swiftdask.service.records import HISTORY_ROW, JobFolder, Record, is_superseded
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
    formatter.public = {type(model).__name__, *model.get_params(), *tensor.modes, *tensor.parts}
    checkpoint, saved = folder.scratch / "checkpoint", folder.scratch / "model"
    history = _History(folder.history)
    fit = partial(
        model.fit, client=client, observers=[history], checkpoint=checkpoint, resume=checkpoint.exists()
    )
    fit(tensor, y, output=saved, overwrite=True)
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
        is_ours = marker.exists() and _holds_this_fit(record.output, model)
        marker.touch()
        model.save(record.output, overwrite=record.overwrite or is_ours)
        logger.info("Saved %s", locate(record.output))


def _holds_this_fit(url: str, model: CPEstimator) -> bool:
    """Say whether `url` is unfinished or has this fit's model. No two fits take exactly as long to start."""
    try:
        return bool(load_model(url).history_["seconds"].iloc[0] == model.history_["seconds"].iloc[0])
    except StoreError as error:
        return isinstance(error, UnfinishedStoreError)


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
        if WITHHELD in cause:
            advice = "A job's records hold no data. To see the whole message, call fit on the same data."
            cause = f"{cause.removesuffix('.')}. {advice}"
        return {"error": cause}
    for_users = [warning for warning in caught if issubclass(warning.category, UserWarning)]
    return {"warnings": [(each.category.__name__, formatter.warning(each)) for each in for_users]}


def _stay_with_scheduler(pipe: int, lease: Path) -> NoReturn:
    """Send heartbeats, and end the process once its scheduler has died or has lost the job to another."""
    with contextlib.suppress(OSError):
        while not (select.select([sys.stdin], [], [], HEARTBEAT_SECONDS)[0] or is_superseded(lease)):
            os.write(pipe, b"\n")
    os._exit(1)


def _log_only_through(formatter: PrivateFormatter) -> None:
    """Keep the job's log, which is the standard error, for `formatter`. What libraries print is dropped."""
    log = os.fdopen(os.dup(2), "w", buffering=1, encoding="utf-8")
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    faulthandler.enable(log)  # After a crash it writes the threads' frames, and none of their values.
    handler = logging.StreamHandler(log)
    handler.setFormatter(formatter)
    logging.getLogger().addHandler(handler)
    for name in list(logging.root.manager.loggerDict):  # Dask's loggers write to the standard error alone.
        logging.getLogger(name).propagate = True
    logging.getLogger("swiftdask").setLevel(logging.INFO)


def main() -> NoReturn:
    """Run the job in the folder that the first argument names, and write the outcome."""
    pipe, formatter = os.dup(1), PrivateFormatter()
    _log_only_through(formatter)
    settings = json.loads(sys.stdin.buffer.readline())
    threading.Thread(target=_stay_with_scheduler, args=(pipe, Path(settings["lease"])), daemon=True).start()
    outcome = _outcome(JobFolder(Path(sys.argv[1])), settings, formatter)
    with os.fdopen(pipe, "w", closefd=False) as report:
        json.dump(outcome, report)
    os._exit(0)  # All is on disk, and a tidy exit would keep the job from being seen to end.


if __name__ == "__main__":
    main()
