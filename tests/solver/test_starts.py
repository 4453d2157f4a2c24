import numpy as np
import pandas as pd
import pytest

import swiftdask as sd
from benchmarks.planted import planted
from swiftdask.runners.threads import ThreadRunner
from swiftdask.solver import sketch, starts
from swiftdask.solver.starts import make_start
from tests.reference import match_score


def start(tensor, rank, seed=0, threads=1):
    with ThreadRunner(threads) as runner:
        return make_start("auto", tensor, rank, runner, np.random.default_rng(seed))


def sketched(tensor):
    with ThreadRunner(1) as runner:
        indices, positions, values = sketch.sketch(tensor, 0, 8000, runner, np.random.default_rng(0))
    return np.array([held[at] for held, at in zip(indices, positions, strict=True)]), values


@pytest.fixture
def small_sketches(monkeypatch):
    monkeypatch.setattr(sketch, "_TOPIC_NONZEROS", (8000, 8000))
    monkeypatch.setattr(sketch, "_MIN_SLICES", 100)


@pytest.mark.parametrize("seed", range(10))
def test_the_start_alone_finds_planted_components(seed):
    tensor, truth = planted((2000, 300, 200), 30_000, 8, seed=seed)
    assert match_score(start(tensor, 8, seed).factors, truth) > 0.95


def test_few_samples_do_not_limit_the_components():
    tensor, truth = planted((3, 300, 200), 30_000, 6)
    assert match_score(start(tensor, 6).factors, truth) > 0.9


def test_a_sketch_is_enough_for_a_start(small_sketches):
    tensor, truth = planted((2000, 300, 200), 30_000, 4)
    assert match_score(start(tensor, 4).factors, truth) > 0.95


def test_a_sketch_keeps_whole_slices_of_a_long_mode(small_sketches):
    tensor, _ = planted((2000, 300, 200), 30_000, 4, law="flat")
    columns, values = sketched(tensor)
    kept = np.isin(tensor.coords[:, 0], columns[0])
    assert 7000 < len(values) < 9000
    np.testing.assert_array_equal(columns.T, tensor.coords[kept])
    np.testing.assert_array_equal(values, tensor.values[kept])


def test_a_sketch_thins_the_slices_of_a_short_mode(small_sketches):
    tensor, _ = planted((4, 300, 200), 60_000, 4)
    columns, values = sketched(tensor)
    assert 7000 < len(values) < 9000
    assert set(columns[0]) == {0, 1, 2, 3}


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (30, 4), (2, 1, 3, 4, 5), (9, 8, 7)])
@pytest.mark.parametrize("rank", [1, 3, 12])
@pytest.mark.parametrize("scale", [1e-100, 1.0, 1e100])
def test_any_shape_rank_and_scale_gives_distinct_components_with_the_tensors_mass(shape, rank, scale):
    dense = np.ones(shape)
    dense[1::2] = 0
    tensor = sd.SparseTensor(np.argwhere(dense), scale * dense[dense > 0], shape)
    weights, factors = start(tensor, rank)
    assert weights.sum() == pytest.approx(tensor.sum())
    assert weights.min() > 1e-9 * weights.max()
    assert len(np.unique(weights)) == rank or np.prod(shape) == 1
    for factor in factors:
        np.testing.assert_allclose(factor.sum(axis=0), 1)


def test_the_seed_alone_decides_the_start(small_sketches):
    tensor, _ = planted((500, 300, 200), 100_000, 3)
    assert len(tensor.blocks(2)) > 1
    first, again, other = start(tensor, 8), start(tensor, 8, threads=3), start(tensor, 8, seed=1)
    for ours, theirs in zip(first.factors, again.factors, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert match_score(first.factors, other.factors) < 0.95


def test_a_cluster_starts_a_store_where_threads_start_its_tensor(client, tmp_path):
    tensor, _ = planted((500, 60, 40), 20_000, 4)
    sd.write_tensor(tensor, tmp_path / "X.zarr")
    local = sd.CPAPR(4, max_iter=0).fit(tensor)
    remote = sd.CPAPR(4, max_iter=0).fit(sd.read(tmp_path / "X.zarr"), client=client)
    for ours, theirs in zip(local.factors_, remote.factors_, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-12)


def test_a_given_factor_is_matched_by_label():
    tensor = sd.SparseTensor([[0, 0], [1, 2]], [1, 2], (2, 3), labels={"mode1": ["a", "b", "c"]})
    factors = [np.ones((2, 1)), pd.DataFrame([5.0, 3, 2], ["c", "b", "a"])]
    np.testing.assert_allclose(starts.given_start(factors, tensor, 1).factors[1], [[0.2], [0.3], [0.5]])
    with pytest.raises(ValueError, match="from_pyttb"):
        starts.given_start(object(), tensor, 1)


def test_components_that_differ_in_one_mode_are_merged_first():
    # The first two are large and differ only in their samples. The small ones differ in every mode.
    sizes, labels = np.array([100, 100, 1, 1]), np.eye(3)[:, [0, 0, 1, 2]]
    groups = starts._merged([np.eye(4) * sizes, labels * sizes, labels * sizes], 3)
    assert groups.T.tolist() == [[1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_the_start_finds_small_components_beside_large_ones():
    rng = np.random.default_rng(0)
    truth = [rng.dirichlet(np.full(size, 0.1), 8).T for size in (100, 60, 40)]
    counts = rng.poisson(np.einsum("ir,jr,kr,r->ijk", *truth, np.geomspace(100_000, 1000, 8)))
    assert min(match_score(start(sd.read(counts), 8, seed).factors, truth) for seed in range(3)) > 0.95
