"""Chooses where work runs."""

from contextlib import AbstractContextManager
from typing import Any

from swiftdask.runners.base import Runner
from swiftdask.runners.threads import ThreadRunner


def open_runner(client: Any, n_jobs: int | None) -> AbstractContextManager[Runner]:
    """Return a runner on `n_jobs` threads."""
    return ThreadRunner(n_jobs)
