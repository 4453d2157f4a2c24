import operator
import time
from unittest import mock

import numpy as np
import pytest

import swiftdask as sd
from swiftdask.runners.base import Contribution
from swiftdask.runners.threads import ThreadRunner


@pytest.fixture(scope="module")
def tensor():
    rng = np.random.default_rng(0)
    return sd.SparseTensor(rng.integers(0, (5000, 3000), (30000, 2)), rng.random(30000), (5000, 3000))


class Product:
    """The matrix times its second factor. Its state counts the sweeps."""

    def rows(self, block):
        return block.rows

    def __call__(self, block, rows, factors, settings, state):
        sums = np.zeros_like(factors[0])
        np.add.at(sums, block.local_column(0), block.values[:, None] * factors[1][block.local_column(1)])
        sweeps = np.ones(1) if state is None else state + 1
        return Contribution({0: settings * sums}, sweeps, sweeps)


def test_a_sweep_merges_rows_and_carries_state(tensor):
    factors = [np.random.default_rng(1).random((size, 2)) for size in tensor.shape]
    with ThreadRunner(3) as runner:
        sweep = runner.sweep(Product(), tensor.blocks(0))
        sweep(factors, 1.0)
        gathered = sweep(factors, 2.0)
    np.testing.assert_allclose(gathered.sums[0], 2 * tensor.to_sparse().to_scipy_sparse() @ factors[1])
    assert gathered.totals == [2 * len(tensor.blocks(0))]


def test_results_combine_in_order_whichever_finishes_first(tensor):
    blocks = tensor.blocks(1)

    def listed(block):
        time.sleep(0.05 if block is blocks[0] else 0)
        return [block]

    with ThreadRunner(4) as runner:
        assert runner.fold(listed, blocks, operator.add) == blocks


def test_an_error_in_a_thread_reaches_the_caller():
    with ThreadRunner(2) as runner, pytest.raises(ZeroDivisionError):
        runner.map(lambda number: 1 / number, [1, 0, 2])


@pytest.mark.parametrize(("limit", "loads"), [(10**12, 1), (10**9, 2)])
def test_stored_blocks_are_kept_only_within_the_memory_limit(limit, loads):
    sources = [mock.Mock(**{"load.return_value.nnz": 10**7}) for _ in range(3)]
    with ThreadRunner(1, lambda: limit) as runner:
        for _ in range(2):
            runner.fold(id, sources, max)
    assert [source.load.call_count for source in sources] == [1, loads, loads]
