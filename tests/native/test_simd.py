import numba
import numpy as np
import pytest
import threadpoolctl

from swiftdask.native.arrays import aligned_zeros
from swiftdask.native.blas import single_threaded_blas
from swiftdask.native.elementary import exp, log
from swiftdask.native.gemm import gemm
from swiftdask.native.simd import (
    LANES,
    first,
    flush_subnormals,
    if_positive,
    largest,
    load,
    restore_subnormals,
    smallest,
    store,
    store_totals,
    total,
)


@numba.njit
def log_and_exp(numbers):
    logs, exps = np.empty_like(numbers), np.empty_like(numbers)
    for i in range(0, len(numbers), LANES):
        store(logs, i, log(load(numbers, i)))
        store(exps, i, exp(load(numbers, i)))
    return logs, exps


@pytest.mark.parametrize("precision", [np.float32, np.float64])
def test_log_and_exp_match_numpy_over_their_range(precision):
    info, rng = np.finfo(precision), np.random.default_rng(0)
    powers = np.append(rng.uniform(-0.97, 0.97, 1600) * np.log(info.max), rng.normal(size=1600)).astype(
        precision
    )
    exact = np.exp(powers.astype(np.longdouble))
    assert (abs(log_and_exp(powers)[1] / exact - 1) < 16 * info.eps * (1 + abs(powers))).all()
    numbers = exact.astype(precision)
    np.testing.assert_allclose(
        log_and_exp(numbers)[0], np.log(numbers.astype(np.longdouble)), rtol=32 * info.eps
    )

    logs, exps = log_and_exp(np.resize(np.array([0, 1, np.inf, -np.inf], precision), LANES))
    assert np.isfinite([*logs[:3], *exps]).all()
    assert (logs[1], exps[0], exps[3]) == (0, 1, 0)


def test_lanes_are_chosen_and_reduced():
    @numba.njit
    def reductions(numbers):
        vector = load(numbers, 1)
        return total(first(5, vector, 0)), largest(vector), smallest(if_positive(vector, 2.0 * vector, 99))

    numbers = np.random.default_rng(0).normal(size=LANES + 1)
    lanes = numbers[1:]
    assert reductions(numbers) == pytest.approx((lanes[:5].sum(), lanes.max(), 2 * lanes[lanes > 0].min()))


def test_totals_are_stored_side_by_side():
    @numba.njit
    def four_totals(rows, out):
        store_totals(out, 1, (load(rows, 0), load(rows, LANES), load(rows, 2 * LANES), load(rows, 3 * LANES)))

    rows, out = np.random.default_rng(0).normal(size=(4, LANES)), np.zeros(6)
    four_totals(rows, out)
    np.testing.assert_allclose(out, [0, *rows.sum(axis=1), 0])


def test_gemm_adds_the_product_of_parts_of_matrices():
    @numba.njit
    def products(left, right, out):
        gemm((2, 3, 4), (left, 1), (right, 2), (out, 0), False, False)
        gemm((2, 3, 4), (left, 0), (right, 0), (out, 0), True, True)

    (left, right), out = np.random.default_rng(0).normal(size=(2, 5, 6)), np.ones((2, 4))
    products(left, right, out)
    np.testing.assert_allclose(out[:, :3], left[:2, 1:5] @ right[:4, 2:5] + left[:4, :2].T @ right[:4, :3])
    assert (out[:, 3] == 1).all()


def test_subnormals_come_back_after_a_kernel():
    numba.njit(lambda: restore_subnormals(flush_subnormals()))()
    assert np.array([np.finfo(float).tiny])[0] / 4 > 0


def test_aligned_zeros_start_on_a_cache_line():
    assert {aligned_zeros((n, 3), np.float32).ctypes.data % 64 for n in range(1, 20)} == {0}


def test_blas_threads_are_restored_by_the_last_holder():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    early, late = single_threaded_blas(), single_threaded_blas()
    import scipy.linalg  # noqa: F401

    with threadpoolctl.threadpool_limits(2):
        early.__enter__()
        with late:
            early.__exit__(None, None, None)
            assert threads() == {1}
        assert threads() == {2}
