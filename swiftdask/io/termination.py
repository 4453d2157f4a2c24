"""Lets work that stages data tidy up when its process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C within the block, and then end the process by that signal.

    By default they end Python at once, with no ``finally`` run. A program that handles or ignores them
    keeps its own way, so blocks may be nested.
    """
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # A batch system signals each step and each process, so some hear it twice.
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    taken = [
        number
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP") and is_main and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in taken:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])
