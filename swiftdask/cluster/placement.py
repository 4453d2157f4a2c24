"""Which worker gets which blocks."""

from collections.abc import Mapping, Sequence

import numpy as np

from swiftdask.tensor.blocks import BlockSource, fibre_work

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def place_blocks(blocks: Sequence[BlockSource], threads: Mapping[str, int]) -> list[str]:
    """Return a worker for each block, given each worker's number of threads.

    Every worker gets one stretch of each mode's blocks, with work in proportion to its threads. Blocks are
    in the order of their keys, so a stretch touches only its own part of a long first mode. The modes are
    placed independently, so a block stays put whichever other modes a fold or a sweep takes in.
    """
    workers = list(threads)
    ends = np.cumsum(list(threads.values())) / sum(threads.values())
    modes = np.array([block.mode for block in blocks])
    work = np.array([fibre_work(1, block.n_fibres, block.nnz) + 1 for block in blocks])
    chosen = np.zeros(len(blocks), dtype=int)
    for mode in np.unique(modes):
        own = work[modes == mode]
        # A block goes where one point of it falls. The point varies by mode, so that roundings cancel.
        point = (0.5 + mode * _GOLDEN_RATIO) % 1
        chosen[modes == mode] = np.searchsorted(ends, (np.cumsum(own) - point * own) / own.sum())
    return [workers[number] for number in chosen]
