"""A job's driver, as a child process of the scheduler.

The child reads its settings from its standard input, so that no key shows among its arguments or in a file.
That pipe then stays open as its lifeline: it closes however the scheduler dies, and the child exits. The
child's standard output carries the outcome, so one that has lost its scheduler can report nothing.
"""

import contextlib
import json
import os
import subprocess
import sys
from typing import Any

from swiftdask.service.records import JobFolder


class DriverProcess:
    """A running `swiftdask.service.driver`."""

    def __init__(self, folder: JobFolder) -> None:
        with folder.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "swiftdask.service.driver", folder.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"},
                start_new_session=True,  # Ctrl-C in the scheduler's terminal is not the job's failure.
            )

    def run(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        """Give the driver its settings and wait for it. Return its outcome, or None if it crashed."""
        process: Any = self._process
        with contextlib.suppress(OSError, ValueError), process:
            process.stdin.write(json.dumps(settings, default=str).encode() + b"\n")
            process.stdin.flush()
            return dict(json.loads(process.stdout.read()))
        return None

    @property
    def ending(self) -> str:
        """How the process ended, in words."""
        code = self._process.wait()
        return f"signal {-code}" if code < 0 else f"status {code}"

    def kill(self) -> None:
        """End the process and wait for it. Dask then releases all that it held on the workers."""
        self._process.kill()
        self._process.wait()
