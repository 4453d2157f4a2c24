"""What the command line prints: components and tables, and on standard error messages and progress."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    import pandas as pd

    from swiftdask.cp.summary import Summary

logger = logging.getLogger("swiftdask")

SECONDS_BETWEEN_LINES = 5


def show(text: str) -> None:
    """Print a result."""
    click.echo(printable(text))


def show_table(table: "pd.DataFrame", most: int | None = None) -> None:
    """Print a table's first rows, with its index if that has a name."""
    shown = table[:most].reset_index(drop=table.index.name is None, allow_duplicates=True)
    numbers: dict[str, Any] = {"float_format": "{:,.3f}".format, "na_rep": ""}
    show(shown.to_string(index=False, **numbers) if len(shown) else "  ".join(map(str, shown.columns)))
    if len(shown) < len(table):
        logger.info("These are the first %d of %s rows. -o writes them all.", len(shown), f"{len(table):,}")


def show_components(summary: "Summary", top: int = 5, by: str = "loading") -> None:
    """Print each component's share, size and title, and its top labels in each mode that has rows."""
    from swiftdask.cp.titles import shortened

    modes = [mode for mode in summary.modes if len(mode.loadings)]
    width = max(len(mode.mode) for mode in modes)
    for component, (size, share) in enumerate(zip(summary.sizes, summary.shares, strict=True)):
        title = " ".join(summary.title(component).split())
        amount = f"{size:,.0f}" if abs(size) >= 100 else f"{size:.3g}"
        show(f"Component {component}: {share:.1%} of the data ({amount}). {title}")
        for mode in modes:
            leaders = (
                f"{shortened(leader.name, 48)} ({leader.loading:.1%}, {leader.lift:.1f}x)"
                for leader in mode.leaders(component, top, by)
            )
            show(f"  {mode.mode:<{width}}  {mode.with_share(component, ', '.join(leaders))}")


class _Handler(logging.Handler):
    """Writes above the progress bar, if there is one."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + printable(self.format(record)), file=sys.stderr)
        sys.stderr.flush()


@contextmanager
def messages_on_stderr(level: str) -> Iterator[None]:
    """Show the library's log records, and each Python warning as one line."""
    handler, earlier_level = _Handler(), logger.level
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
def quietened() -> Iterator[None]:
    """Show only the warnings of the fits, for a command that runs many and would repeat their messages."""
    names = [f"swiftdask.{package}" for package in ("estimators", "costs", "solver")]
    loggers = [logging.getLogger(name) for name in names if not logger.isEnabledFor(logging.DEBUG)]
    for quiet in loggers:
        quiet.setLevel(logging.WARNING)
    try:
        yield
    finally:
        for quiet in loggers:
            quiet.setLevel(logging.NOTSET)


def printable(text: str) -> str:
    r"""Return text with its control characters spelled out, so that a label cannot drive the terminal.

    >>> print(printable("a\x1b[31mb"))
    a\x1b[31mb
    """
    return text.translate(_ESCAPES)


_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) != "\n"}
