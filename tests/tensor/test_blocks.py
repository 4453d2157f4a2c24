import numpy as np
import pytest

import swiftdask as sd
from swiftdask.tensor.blocks import MOST_BLOCK_NONZEROS, fibre_work


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4, 5), (2, 1, 3, 4, 5), (900, 70000, 300)])
def test_blocks_hold_every_entry_in_whole_sorted_fibres(shape):
    rng = np.random.default_rng(0)
    tensor = sd.SparseTensor(rng.integers(0, shape, (20000, len(shape))), rng.random(20000), shape)
    for mode in range(tensor.ndim):
        blocks = tensor.blocks(mode)
        coords = np.vstack(
            [np.column_stack([block.column(m) for m in range(tensor.ndim)]) for block in blocks]
        )
        keys = np.delete(tensor.coords, mode, axis=1)
        order = np.lexsort([tensor.coords[:, mode], *keys.T[::-1]])
        np.testing.assert_array_equal(coords, tensor.coords[order])
        np.testing.assert_array_equal(
            np.concatenate([block.values for block in blocks]), tensor.values[order]
        )
        assert sum(block.n_fibres for block in blocks) == len(np.unique(keys, axis=0))


def test_blocks_are_balanced_when_a_few_fibres_hold_most_nonzeros():
    rng = np.random.default_rng(0)
    widths = np.where(np.arange(30000) < 600, 3000, 1)
    columns = np.concatenate([rng.permutation(4000)[:width] if width > 1 else [0] for width in widths])
    coords = np.column_stack([np.repeat(np.arange(30000), widths), columns])
    blocks = sd.SparseTensor(coords, np.ones(len(coords)), (30000, 4000)).blocks(1)
    work = [fibre_work(4000, block.n_fibres, block.nnz) for block in blocks]
    assert len(blocks) > 8
    assert max(work) < 1.6 * np.mean(work)
    assert max(block.nnz for block in blocks) <= MOST_BLOCK_NONZEROS


@pytest.mark.parametrize(("samples", "partitions"), [(5000, 6), (2, 2)])
def test_the_modes_are_cut_at_the_same_samples_and_few_samples_still_give_many_blocks(samples, partitions):
    shape = (samples, 3000, 2000)
    tensor = sd.SparseTensor(
        np.random.default_rng(0).integers(0, shape, (200_000, 3)), np.ones(200_000), shape
    )
    assert len(tensor.partitions()) >= partitions
    for mode in (1, 2):
        assert [block for part in tensor.partitions() for block in part.blocks[mode]] == tensor.blocks(mode)
        assert len(tensor.blocks(mode)) >= 16
