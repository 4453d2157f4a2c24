import signal
import subprocess
import sys

import pytest

from swiftdask.io.termination import interrupt_on_termination

SCRIPT = """
import signal, sys
from swiftdask.io.termination import interrupt_on_termination
with interrupt_on_termination(), interrupt_on_termination():
    try:
        signal.raise_signal(int(sys.argv[1]))
    finally:
        signal.raise_signal(int(sys.argv[1]))
        print("tidied", flush=True)
print("went on")
"""


def test_a_terminated_process_tidies_up_and_still_ends_by_its_signal():
    command = [sys.executable, "-c", SCRIPT, str(signal.SIGTERM.value)]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (-signal.SIGTERM, "tidied\n", "")


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_the_program_s_own_handling_is_kept(handler):
    earlier = signal.signal(signal.SIGTERM, handler)
    try:
        with interrupt_on_termination():
            assert (signal.getsignal(signal.SIGTERM) == handler) == (handler != signal.SIG_DFL)
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, earlier)
