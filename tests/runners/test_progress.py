import logging
import threading
import time

import pytest

from swiftdask.runners import progress
from swiftdask.runners.progress import showing_progress


@pytest.fixture(autouse=True)
def impatient(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_BAR", 0.02)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.02)
    caplog.set_level(logging.INFO, "swiftdask")


def test_long_work_is_logged_by_its_latest_description_until_it_ends_or_fails(caplog):
    with pytest.raises(KeyError), showing_progress("Reading") as activity:  # noqa: PT012
        activity.description = "Sorting"
        deadline = time.monotonic() + 10
        while not caplog.messages and time.monotonic() < deadline:
            time.sleep(0.01)
        raise KeyError
    assert caplog.messages[-1].startswith("Sorting (")
    caplog.clear()
    time.sleep(0.1)
    assert not caplog.messages


def test_another_threads_work_is_not_shown(caplog):
    thread = threading.Thread(target=showing_progress("Sleeping")(time.sleep), args=[0.2])
    thread.start()
    thread.join()
    assert not caplog.messages
