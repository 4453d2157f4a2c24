"""The queue's rules, with drivers that end when and how the test says."""

import errno
import json
import queue as channels
import stat

import pytest

from swiftdask.service import queue as queue_module
from swiftdask.service.queue import JobQueue, Limits
from swiftdask.service.records import HISTORY_ROW, JobFolder, Lease
from tests.fixtures.daemons import until

FINISHED = {"warnings": []}


@pytest.fixture
def drivers(monkeypatch):
    """Every driver started so far."""
    started = []

    class Driver:
        ending, is_killed = "died with signal 9", False

        def __init__(self, folder):
            self.folder, self.outcome = folder, channels.Queue()
            started.append(self)

        def run(self, settings, timeout):
            return self.outcome.get()

        def kill(self):
            self.is_killed = True
            self.outcome.put(None)

    monkeypatch.setattr(queue_module, "DriverProcess", Driver)
    return started


@pytest.fixture
def open_queue(tmp_path, drivers):
    opened = []

    def open_queue(most_running=1):
        while opened:
            opened.pop().close()
        opened.append(JobQueue(tmp_path / "state", Limits(most_running, lease_timeout=1), {}))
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
    assert (
        "4 drivers in a row got no further, and the last died with signal 9"
        in queue.describe(job_id)["error"]
    )


def test_the_next_queue_takes_up_the_unfinished_jobs_in_order(open_queue, drivers, tmp_path):
    queue = open_queue()
    ids = [submit(queue) for _ in range(3)]
    queue.cancel(ids[0])
    unsent = queue.begin_upload()
    queue.close()
    assert not list((tmp_path / "state/uploads").iterdir())
    for _ in range(6):  # An orderly stop is no crash.
        queue = open_queue()
    assert statuses(queue) == ["cancelled", "running", "queued"]
    assert [record["id"] for record in queue.describe_all()] == ids
    with pytest.raises(ValueError, match="Submit it again"):
        queue.write_upload(unsent, 0, b"")


@pytest.mark.parametrize("content", ["", "[]", json.dumps({"version": 99})])
def test_an_unreadable_record_is_left_out_and_left_alone(open_queue, tmp_path, content):
    queue = open_queue()
    kept, damaged = submit(queue), JobFolder(tmp_path / "state/jobs" / submit(queue))
    damaged.record.write_text(content)
    assert [record["id"] for record in open_queue().describe_all()] == [kept]
    assert damaged.request.exists()


def test_the_folder_is_private_and_has_one_owner_without_flock(open_queue, tmp_path, monkeypatch):
    monkeypatch.delattr("fcntl.flock")
    open_queue()
    assert stat.S_IMODE((tmp_path / "state/jobs").stat().st_mode) == 0o700
    with pytest.raises(ValueError, match="Another scheduler"):
        JobQueue(tmp_path / "state", Limits(), {})


def test_a_scheduler_that_wakes_to_find_its_folder_taken_stops_and_writes_nothing(
    drivers, tmp_path, monkeypatch
):
    limits, waking = Limits(lease_timeout=0.1), []
    with monkeypatch.context() as frozen:
        frozen.setattr(Lease, "keep", lambda lease, on_loss: waking.append(lambda: lease.keep(on_loss)))
        first = JobQueue(tmp_path, limits, {})
    job_id = submit(first)
    second = JobQueue(tmp_path, limits, {})
    drivers[1].outcome.put(FINISHED)
    until(lambda: statuses(second) == ["finished"])
    second.close()

    waking[0]()
    until(lambda: drivers[0].is_killed and statuses(first) == ["queued"])
    assert JobFolder(tmp_path / "jobs" / job_id).read_record().status == "finished"
    assert len(drivers) == 2
    with pytest.raises(ValueError, match="has taken over"):
        first.check_lease()


def test_jobs_that_end_on_a_full_disk_stay_ended(open_queue, drivers, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    queue = open_queue(most_running=2)
    ids = [submit(queue) for _ in range(3)]
    for driver in drivers:
        driver.folder.model.write_bytes(b"model")
    with monkeypatch.context() as full:
        full.setattr(JobFolder, "write_record", refuse)
        assert queue.cancel(ids[2])
        assert queue.cancel(ids[0])
        drivers[1].outcome.put(FINISHED)
        until(lambda: statuses(queue)[1] == "finished")
        queue = open_queue()
    assert statuses(queue) == ["cancelled", "finished", "cancelled"]
    assert len(drivers) == 2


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
