import pytest

from swiftdask.solver.driver import Iterate, Memory, drive


class Scripted:
    """A step whose model is its place in a list of objectives."""

    def __init__(self, objectives):
        self.objectives = objectives

    def begin(self, model):
        return Iterate(model, self.objectives[model], scale=100, memory=Memory())

    def advance(self, current):
        return self.begin(current.model + 1)

    def final_objective(self, current):
        return current.objective + 0.001


@pytest.mark.parametrize("offset", [0, -7, 1e9])
def test_stopping_ignores_constants_and_a_single_small_gain(offset):
    objectives = [offset + value for value in (20, 10, 9.9, 7.3, 7.2, 7.1, 7, 6.9, 6.8)]
    progress = drive(Scripted(objectives), 0, max_iter=8, tol=0.01)
    assert progress.objectives == (*objectives[:6], objectives[6] + 0.001)


def test_no_tolerance_runs_every_iteration():
    assert drive(Scripted([0.0] * 9), 0, max_iter=8, tol=0).iteration == 8


def test_a_resumed_fit_continues_its_history():
    step, seen = Scripted([9, 7, 5, 3, 1]), []
    whole = drive(step, 0, max_iter=4, tol=0, observers=[seen.append])
    resumed = drive(step, seen[2], max_iter=4, tol=0)
    assert resumed.objectives == whole.objectives
    assert list(resumed.seconds) == sorted(resumed.seconds)
