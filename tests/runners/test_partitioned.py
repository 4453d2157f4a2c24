"""Rows in partitions, on threads, against the same arithmetic on whole arrays."""

import operator
import tracemalloc

import numpy as np
import pytest

from swiftdask.runners.partitioned import Partitioned, fold_rows, map_rows, parts, save_rows, span_of
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver.updates import MultiplicativeUpdate
from swiftdask.tensor.shards import Sharded
from tests.fixtures.exposures import KINDS, random_exposure
from tests.fixtures.toy_work import FinelyCut, Shares, counts, fit_rows, random_factors

pytestmark = pytest.mark.usefixtures("few_samples_are_partitioned")

TENSOR = counts()
FACTORS = random_factors(TENSOR.shape)


@pytest.fixture
def runner():
    with ThreadRunner(2) as threads:
        yield threads


def test_arithmetic_gives_what_numpy_does(runner):
    whole, stored = FACTORS[0], Sharded.of(FACTORS[0], length=70)
    rows = runner.partition(TENSOR, stored)
    assert len(list(parts(rows))) > 2

    def arithmetic(rows):
        numbered = map_rows(lambda span, own: own + np.c_[span], span_of(rows), rows)
        mixed = np.maximum(numbered / rows.sum(axis=0), 0.5) @ FACTORS[1].T
        return [mixed, mixed.sum(axis=1), mixed.sum(axis=0), (2 - rows).sum()]

    for found, expected in zip(arithmetic(rows), arithmetic(whole), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert fold_rows(np.ndarray.tolist, operator.add, rows) == whole.tolist()


def test_rows_cannot_be_changed_in_place(runner):
    rows = runner.partition(TENSOR, FACTORS[0])
    with pytest.raises(TypeError):
        rows /= 2


def test_rows_of_different_runners_do_not_mix(runner):
    with ThreadRunner(1) as other, pytest.raises(ValueError, match="different runners"):
        runner.partition(TENSOR, FACTORS[0]) * other.partition(TENSOR, FACTORS[0])


def test_rows_are_computed_once_and_go_with_their_handle(runner):
    calls = []
    rows = map_rows(
        lambda own: calls.append(1) or np.ones((len(own), 1000)), runner.partition(TENSOR, FACTORS[0])
    )
    tracemalloc.start()
    try:
        for _ in range(20):
            rows = map_rows(np.add, rows, 1)
            total = rows.sum()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert (total, len(calls)) == (21 * 300_000, len(TENSOR.partitions()))
    assert held < 1.2 * 8 * 300_000


def test_saving_tries_again_here_if_a_writer_fails(runner):
    failures = [FileNotFoundError()]

    def write(span, rows):
        if span.start and failures:
            raise failures.pop()
        return rows

    saved = save_rows(write, runner.partition(TENSOR, FACTORS[0]))
    np.testing.assert_array_equal(np.concatenate(saved), FACTORS[0])


def test_a_sweep_leaves_the_samples_sums_in_partitions(runner):
    sweep = runner.sweep(Shares(), [*TENSOR.blocks(1), *TENSOR.blocks(2)])
    expected, found = sweep(FACTORS, None), sweep([runner.partition(TENSOR, FACTORS[0]), *FACTORS[1:]], None)
    assert isinstance(found.sums[0], Partitioned)
    assert found.totals[0] == expected.totals[0]
    for mode, sums in expected.sums.items():
        np.testing.assert_allclose(found.sums[mode], sums, rtol=1e-12)
    with pytest.raises(ValueError, match="past its partition"):
        runner.sweep(Shares(), TENSOR.blocks(0))([found.sums[0], *FACTORS[1:]], None)


def assert_same_path(found, expected):
    assert isinstance(expected.iterate.model.factors[0], np.ndarray)
    np.testing.assert_allclose(found.objectives, expected.objectives, rtol=1e-5)
    for ours, theirs in zip(found.iterate.model.factors, expected.iterate.model.factors, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * theirs.max())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"init": "random", "is_poisson": True},
        {"update": MultiplicativeUpdate(sparsity={0: 0.1, 2: 0.2})},
        {"init": FACTORS, "update": MultiplicativeUpdate(fixed_modes={0})},
    ],
)
def test_a_fit_takes_the_same_path_as_with_whole_rows(runner, options):
    assert_same_path(
        fit_rows(TENSOR, runner, **options), fit_rows(TENSOR, runner, partitioned=False, **options)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_so_it_does_under_an_exposure(runner, kind):
    exposure, dense = random_exposure(kind, TENSOR.shape, np.random.default_rng(0))
    seen = dense[tuple(TENSOR.coords.T)] > 0
    tensor = FinelyCut(TENSOR.coords[seen], TENSOR.values[seen], TENSOR.shape, exposure=exposure)
    assert len(tensor.partitions()) > 2
    found, expected = (fit_rows(tensor, runner, partitioned=p, is_poisson=True) for p in (True, False))
    assert_same_path(found, expected)


def test_any_number_of_threads_gives_the_same_bits():
    models = []
    for threads in (1, 3):
        with ThreadRunner(threads) as runner:
            models.append(fit_rows(TENSOR, runner).iterate.model)
    np.testing.assert_equal(*models)
