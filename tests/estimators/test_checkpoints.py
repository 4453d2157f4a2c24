import contextlib
import resource
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import swiftdask as sd
from swiftdask.estimators import checkpoints
from swiftdask.estimators.checkpoints import remove_checkpoint
from swiftdask.io.errors import StoreError
from swiftdask.io.locations import locate
from swiftdask.io.stores.archive import open_archive
from swiftdask.io.stores.tensor_store import write_tensor
from tests.fixtures.toy_work import assert_same_model, counts

TENSOR = counts()


def swift(**options):
    return sd.SWIFT(**{"rank": 3, "max_iter": 25, "tol": 0, "n_jobs": 1} | options)


def interrupt_after(iteration):
    return lambda progress: progress.iteration == iteration and signal.raise_signal(signal.SIGINT)


def resumed(url, tensor=TENSOR, **options):
    """Return the model, and the iteration from which it went on."""
    seen = []
    return swift(**options).fit(tensor, checkpoint=url, resume=True, observers=[seen.append]), seen[
        0
    ].iteration


@contextlib.contextmanager
def files_limited_to(size):
    """The kernel then cuts longer writes short and fails them, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="module")
def undisturbed():
    return swift().fit(TENSOR)


def test_ctrl_c_leaves_a_usable_model_and_a_checkpoint(undisturbed, folder_url):
    url, model = f"{folder_url}/run", swift()
    with pytest.raises(KeyboardInterrupt):
        model.fit(TENSOR, checkpoint=url, observers=[interrupt_after(4)])
    assert model.n_iter_ == 4
    assert model.transform(TENSOR[:5]).shape == (5, 3)

    finished, first = resumed(url)
    assert first == 4
    assert_same_model(finished, undisturbed)
    pd.testing.assert_frame_equal(finished.history_[:5], model.history_)
    remove_checkpoint(url)
    assert locate(folder_url).names() == []


@pytest.mark.parametrize("name", ["CPALS", "CPNMU", "CPAPR", "GCP", "SupervisedCP", "SimilarityCP"])
def test_every_baseline_resumes_to_its_undisturbed_model(name, tmp_path):
    def fit(max_iter, **options):
        return getattr(sd, name)(rank=3, max_iter=max_iter, tol=0).fit(TENSOR, np.arange(300) % 2, **options)

    fit(3, checkpoint=tmp_path)
    assert_same_model(fit(6, checkpoint=tmp_path, resume=True), fit(6))


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    model = swift()
    with pytest.raises(ZeroDivisionError):
        model.fit(TENSOR, observers=[lambda progress: 1 / 0])
    assert not hasattr(model, "costs_")
    with pytest.raises(NotFittedError):
        model.components()


def test_stopping_rules_threads_spelling_and_the_place_of_the_data_may_change(tmp_path):
    swift(max_iter=2, rho=10.0, lam=(1.0, 10.0)).fit(TENSOR, checkpoint=tmp_path / "run")
    stored = write_tensor(TENSOR, tmp_path / "x")
    model, first = resumed(tmp_path / "run", stored, max_iter=4, n_jobs=2, rho=np.int64(10), lam=[1, 10])
    assert (first, model.n_iter_) == (2, 4)


@pytest.mark.parametrize(
    ("tensor", "options", "message"),
    [
        (counts(seed=1), {}, "other data, with different entries"),
        (counts(labels={"mode1": list("abcdefghijklmnopqrst")}), {}, "different labels"),
        (TENSOR, {"rank": 4}, "rank was 3 and is 4"),
        (TENSOR, {"lam": 1}, "lam was"),
        (TENSOR, {"random_state": 1}, "random_state"),
        (TENSOR, {"costs": [None, 2 - 2 * np.eye(20), None]}, "other settings: costs"),
    ],
)
def test_other_data_or_settings_are_refused_and_the_checkpoint_stays(tmp_path, tensor, options, message):
    costs = {"costs": [None, 1 - np.eye(20), None]}
    swift(max_iter=1, **costs).fit(TENSOR, checkpoint=tmp_path)
    with pytest.raises(StoreError, match=message):
        resumed(tmp_path, tensor, **costs | options)
    assert resumed(tmp_path, max_iter=1, **costs)[1] == 1


def test_a_checkpoint_is_never_replaced_unasked_nor_written_over_something_else(tmp_path):
    assert resumed(tmp_path / "run", max_iter=1)[1] == 0
    with pytest.raises(StoreError, match="resume=True"):
        swift().fit(TENSOR, checkpoint=tmp_path / "run")
    with pytest.raises(StoreError, match="not a swiftdask checkpoint"):
        swift().fit(TENSOR, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="needs checkpoint="):
        swift().fit(TENSOR, resume=True)


def test_checkpoints_are_written_by_time_and_two_are_kept(tmp_path, monkeypatch):
    def iterations(name):
        swift(max_iter=5).fit(TENSOR, checkpoint=tmp_path / name)
        states = open_archive(tmp_path / name, "checkpoint").contents["states"]
        assert len(list((tmp_path / name).iterdir())) == 1 + len(states)
        return [state["iteration"] for state in states]

    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoints, "_TIME_SHARE", 1e9)
    assert iterations("cheap") == [5, 4]
    monkeypatch.setattr(checkpoints, "_TIME_SHARE", 1e-9)
    assert iterations("dear") == [5, 0]


def test_the_last_start_is_written_though_an_earlier_one_took_as_many_iterations(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LEAST_SECONDS_BETWEEN", 0)
    model = swift(max_iter=0, n_init=3, init="random").fit(TENSOR, checkpoint=tmp_path)
    seen = []
    again = swift(max_iter=0, n_init=3, init="random")
    assert_same_model(again.fit(TENSOR, checkpoint=tmp_path, resume=True, observers=[seen.append]), model)
    assert len(seen) == 1


def test_a_damaged_state_falls_back_to_the_older_one_and_two_to_an_error(undisturbed, tmp_path):
    def damage(count):
        for state in open_archive(tmp_path, "checkpoint").contents["states"][:count]:
            next((tmp_path / state["generation"]).glob("factors-*/c.0.0")).write_bytes(b"")

    resumed(tmp_path, max_iter=2)
    resumed(tmp_path, max_iter=3)
    damage(1)
    model, first = resumed(tmp_path)
    assert first == 2
    assert_same_model(model, undisturbed)
    damage(2)
    with pytest.raises(StoreError, match="damaged"):
        resumed(tmp_path)


def test_a_full_disk_costs_neither_the_fit_nor_the_checkpoint_nor_a_saved_model(
    undisturbed, tmp_path, caplog
):
    early, _ = resumed(tmp_path / "run", max_iter=2)
    early.save(tmp_path / "model")
    with files_limited_to(5000):
        model, _ = resumed(tmp_path / "run")
        with pytest.raises(OSError, match="too large"):
            model.save(tmp_path / "model", overwrite=True)
    assert "was not written" in caplog.text
    assert_same_model(model, undisturbed)
    assert resumed(tmp_path / "run", max_iter=2)[1] == sd.load_model(tmp_path / "model").n_iter_ == 2
    assert len(list(tmp_path.glob("*/*"))) == 4


KILLED_AT_EVERY_STEP = """
import itertools, os, re, shutil, signal, sys
import swiftdask as sd
from tests.fixtures.toy_work import counts

def fit(url, max_iter, tensor=counts()):
    model = sd.SWIFT(rank=3, max_iter=max_iter, tol=0, n_jobs=1, init="random")
    model.fit(tensor, checkpoint=f"{sys.argv[1]}/{url}", resume=True)

def is_killed_at(step, url):
    if (child := os.fork()) == 0:
        steps = itertools.count()
        def audit(event, arguments):
            if event not in ("os.rename", "shutil.rmtree") or re.search("/(factors|memory)-", str(arguments)):
                return  # One array stands for all.
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(audit)
        fit(url, 3)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL

fit("earlier", 1)
fit("earlier", 2)
for step in itertools.count():
    shutil.copytree(f"{sys.argv[1]}/earlier", f"{sys.argv[1]}/third-{step}")
    if not any([is_killed_at(step, f"first-{step}"), is_killed_at(step, f"third-{step}")]):
        break
"""


def test_the_driver_is_killed_at_every_step_of_writing(tmp_path, pytestconfig):
    expected = swift(init="random", max_iter=6).fit(TENSOR)
    subprocess.run(
        [sys.executable, "-c", KILLED_AT_EVERY_STEP, tmp_path], check=True, cwd=pytestconfig.rootpath
    )
    for writing, survivors in [("first", {0, 3}), ("third", {2, 3})]:
        results = [resumed(folder, init="random", max_iter=6) for folder in tmp_path.glob(f"{writing}-*")]
        assert len(results) > 8
        assert {first for _, first in results} == survivors
        for model, _ in results:
            assert_same_model(model, expected)
