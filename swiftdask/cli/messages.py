"""What the command line says on standard error: log records, warnings and progress."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swiftdask.solver.driver import Observer, Progress

logger = logging.getLogger("swiftdask")

_SECONDS_BETWEEN_LINES = 5


class _Handler(logging.Handler):
    """Writes above the progress bar, if there is one."""

    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__()
        self._reword = reword

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + self._reword(printable(self.format(record))), file=sys.stderr)


@contextmanager
def messages_on_stderr(level: str, reword: Callable[[str], str]) -> Iterator[None]:
    """Show the library's log records, and each Python warning as one line."""
    handler, earlier_level = _Handler(reword), logger.level
    logger.addHandler(handler)
    logger.setLevel(level)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("%s", message)
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(earlier_level)


@contextmanager
def quietened(*names: str) -> Iterator[None]:
    """Show only warnings from the named loggers, which would repeat themselves for each of many fits."""
    loggers = [logging.getLogger(name) for name in names if not logger.isEnabledFor(logging.DEBUG)]
    for quiet in loggers:
        quiet.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for quiet in loggers:
            quiet.setLevel(logging.NOTSET)


@contextmanager
def progress_bar(max_iter: int) -> Iterator["Observer"]:
    """Yield an observer that shows a bar on a terminal, and elsewhere logs a line every few seconds."""
    from tqdm import tqdm

    is_live = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    bar: Any = None
    next_line = 0.0

    def observe(progress: "Progress") -> None:
        nonlocal bar, next_line
        objective = f"objective {progress.objectives[-1]:.7g}"
        if is_live:
            if bar is None:  # Until now, the bar would have timed the set-up.
                bar = tqdm(desc="Fitting", total=max_iter, initial=progress.iteration, leave=False)
            bar.set_postfix_str(objective, refresh=False)
            bar.update(progress.iteration - bar.n)
        elif progress.seconds[-1] >= next_line:
            logger.info("Iteration %d of at most %d: %s", progress.iteration, max_iter, objective)
            next_line = progress.seconds[-1] + _SECONDS_BETWEEN_LINES

    try:
        yield observe
    finally:
        if bar is not None:
            bar.close()


def printable(text: str) -> str:
    r"""Return text with its control characters spelled out, so that a label cannot drive the terminal.

    >>> print(printable("a\x1b[31mb"))
    a\x1b[31mb
    """
    return text.translate(_ESCAPES)


_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}
