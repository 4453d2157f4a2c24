"""Progress of a long step: a bar on a terminal, and otherwise a line in the log from time to time."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm.auto import tqdm

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

_SECONDS_BEFORE_BAR, _SECONDS_BETWEEN_LINES = 1, 5


def with_progress(items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    """Yield `items`, and show how many are done, unless the package's log was set to be quiet."""
    is_quiet = logging.getLogger("swiftdask").level > logging.INFO
    bar = tqdm(
        items, unit.capitalize(), total, leave=False, delay=_SECONDS_BEFORE_BAR, disable=is_quiet or None
    )
    last_logged = time.monotonic()
    for done, item in enumerate(bar, 1):
        yield item
        if bar.disable and time.monotonic() > last_logged + _SECONDS_BETWEEN_LINES:
            logger.info("Finished %d of %d %s", done, total, unit)
            last_logged = time.monotonic()
