"""Progress of long work: a line on a terminal, and otherwise a line in the log from time to time.

Quick work shows nothing, and neither does any work if the package's log was set to be quiet.
"""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

_SECONDS_BEFORE_BAR, _SECONDS_BETWEEN_LINES = 1, 5


@dataclass
class Activity:
    """What is being done. Assign to `description` as the work goes on."""

    description: str


@contextmanager
def showing_progress(description: str) -> Iterator[Activity]:
    """Show what is being done and for how long, while a block or a decorated function runs.

    A thread keeps the time, so the work need not come in pieces. Only the main thread's work is shown, as
    that of any other is one piece of some larger work.

    Examples
    --------
    >>> with showing_progress("Reading") as activity:
    ...     activity.description = "Reading the second file"
    """
    activity, ended = Activity(description), threading.Event()
    if _is_quiet() or threading.current_thread() is not threading.main_thread():
        yield activity
        return
    clock = threading.Thread(target=_show_until, args=(activity, ended), daemon=True)
    clock.start()
    try:
        yield activity
    finally:
        ended.set()
        clock.join()


def with_progress(items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    """Yield `items`, and show how many of the `total` are done."""
    bar = tqdm(
        items, unit.capitalize(), total, leave=False, delay=_SECONDS_BEFORE_BAR, disable=_is_quiet() or None
    )
    last_logged = time.monotonic()
    for done, item in enumerate(bar, 1):
        yield item
        if bar.disable and time.monotonic() > last_logged + _SECONDS_BETWEEN_LINES:
            logger.info("Finished %d of %d %s", done, total, unit)
            last_logged = time.monotonic()


def _show_until(activity: Activity, ended: threading.Event) -> None:
    began = time.monotonic()
    if ended.wait(_SECONDS_BEFORE_BAR):
        return
    with tqdm(bar_format="{desc}", leave=False, disable=None) as bar:
        show, interval = (
            (logger.info, _SECONDS_BETWEEN_LINES) if bar.disable else (bar.set_description_str, 0.5)
        )
        while not ended.wait(interval):
            show(f"{activity.description} ({time.monotonic() - began:.0f} s)")


def _is_quiet() -> bool:
    return logging.getLogger("swiftdask").level > logging.INFO
