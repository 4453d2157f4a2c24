"""The queue's rules, with drivers that end when and how the test says."""

import json
import queue as channels
import stat

import pytest

from swiftdask.service import queue as queue_module
from swiftdask.service.queue import JobQueue
from swiftdask.service.records import HISTORY_ROW, JobFolder
from tests.fixtures.daemons import until

FINISHED = {"warnings": []}


@pytest.fixture
def drivers(monkeypatch):
    """Every driver started so far."""
    started = []

    class Driver:
        ending = "signal 9"

        def __init__(self, folder):
            self.folder, self.outcome = folder, channels.Queue()
            started.append(self)

        def run(self, settings):
            return self.outcome.get()

        def kill(self):
            self.outcome.put(None)

    monkeypatch.setattr(queue_module, "DriverProcess", Driver)
    return started


@pytest.fixture
def open_queue(tmp_path, drivers):
    opened = []

    def open_queue(most_running=1):
        while opened:
            opened.pop().close()
        opened.append(JobQueue(tmp_path / "state", most_running, {}))
        return opened[0]

    yield open_queue
    opened.pop().close()


def submit(queue, output=None):
    job_id = queue.begin_upload()
    queue.write_upload(job_id, 0, b"request")
    queue.submit(job_id, description="a fit", max_iter=5, output=output, overwrite=False)
    return job_id


def statuses(queue):
    return [record["status"] for record in queue.describe_all()]


def test_jobs_take_turns_and_a_failure_leaves_the_others_alone(open_queue, drivers):
    queue = open_queue(most_running=2)
    first, *_ = [submit(queue) for _ in range(4)]
    assert statuses(queue) == ["running", "running", "queued", "queued"]
    drivers[0].outcome.put({"error": "ValueError: no"})
    until(lambda: statuses(queue) == ["failed", "running", "running", "queued"])
    drivers[2].outcome.put(FINISHED)
    until(lambda: statuses(queue) == ["failed", "running", "finished", "running"])
    assert queue.describe(first)["error"] == "ValueError: no"


def test_a_driver_that_keeps_dying_fails_its_job_unless_it_gets_further(open_queue, drivers):
    queue = open_queue()
    job_id = submit(queue)
    for rows in [1, 2, 3, 4, 5, 5, 5, 5, 5]:
        assert statuses(queue) == ["running"]
        count = len(drivers)
        drivers[-1].folder.history.write_bytes(HISTORY_ROW.pack(1, 1) * rows)
        drivers[-1].kill()
        until(lambda count=count: len(drivers) > count or statuses(queue) == ["failed"])
    assert "died 4 times without getting further, last with signal 9" in queue.describe(job_id)["error"]


def test_the_next_queue_takes_up_the_unfinished_jobs_in_order(open_queue, drivers, tmp_path):
    queue = open_queue()
    ids = [submit(queue) for _ in range(3)]
    queue.cancel(ids[0])
    unsent = queue.begin_upload()
    for _ in range(6):  # An orderly stop is no crash.
        queue = open_queue()
    assert statuses(queue) == ["cancelled", "running", "queued"]
    assert [record["id"] for record in queue.describe_all()] == ids
    assert not list((tmp_path / "state/uploads").iterdir())
    with pytest.raises(ValueError, match="Submit it again"):
        queue.write_upload(unsent, 0, b"")


@pytest.mark.parametrize("content", ["", "[]", json.dumps({"version": 99})])
def test_an_unreadable_record_is_left_out_and_left_alone(open_queue, tmp_path, content):
    queue = open_queue()
    kept, damaged = submit(queue), JobFolder(tmp_path / "state/jobs" / submit(queue))
    damaged.record.write_text(content)
    assert [record["id"] for record in open_queue().describe_all()] == [kept]
    assert damaged.request.exists()


def test_the_folder_is_private_and_has_one_owner(open_queue, tmp_path, monkeypatch):
    open_queue()
    assert stat.S_IMODE((tmp_path / "state/jobs").stat().st_mode) == 0o700
    monkeypatch.setattr(queue_module, "_LOCK_SECONDS", 0)
    with pytest.raises(ValueError, match="Another scheduler"):
        JobQueue(tmp_path / "state", 1, {})


def test_two_live_jobs_cannot_have_one_output(open_queue):
    queue = open_queue()
    first = submit(queue, "/models/run.zarr")
    with pytest.raises(ValueError, match=f"Job {first} is to write"):
        submit(queue, "/models/run.zarr")
    queue.cancel(first)
    submit(queue, "/models/run.zarr")


@pytest.mark.parametrize("job_id", ["..", "../../mine", "{mine}", ""])
def test_an_id_never_becomes_a_path_elsewhere(open_queue, tmp_path, job_id):
    queue, mine = open_queue(), tmp_path / "mine"
    mine.write_text("mine")
    calls = [queue.describe, queue.cancel, queue.retry, queue.delete, queue.discard_upload, queue.submit]
    for call in [*calls, lambda i: queue.write_upload(i, 0, b"x"), lambda i: queue.read(i, "log", 0, 9)]:
        with pytest.raises(ValueError, match=r"no job|again"):
            call(job_id.format(mine=mine))
    assert mine.read_text() == "mine"
