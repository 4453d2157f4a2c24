"""A job's driver, as a child process of the scheduler.

The child reads its settings from its standard input, so that no key shows among its arguments or in a file.
That pipe then stays open: it closes however the scheduler dies, and the child exits. The child's standard
output carries a blank line every second as a heartbeat, and at last the outcome.
"""

import contextlib
import json
import os
import selectors
import subprocess
import sys
from typing import Any

import psutil

from swiftdask.service.records import JobFolder

HEARTBEAT_SECONDS = 1.0


class DriverProcess:
    """A running `swiftdask.service.driver`.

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
