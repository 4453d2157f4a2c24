"""Which worker gets which blocks and partitions."""

from collections.abc import Mapping, Sequence

import numpy as np

from swiftdask.tensor.blocks import BlockSource, fibre_work

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def block_work(block: BlockSource) -> int:
    """Estimate the work on a block, for comparison with others of its mode."""
    return int(fibre_work(1, block.n_fibres, block.nnz))


def place_blocks(blocks: Sequence[BlockSource], threads: Mapping[str, int]) -> list[str]:
    """Return a worker for each block, given each worker's number of threads.

    Every worker gets one stretch of each mode's blocks, with work in proportion to its threads. Blocks are
    in the order of their keys, so a stretch touches only its own part of a long first mode. The modes are
    placed independently, so a block stays put whichever other modes a fold or a sweep takes in.
    """
    workers = list(threads)
    ends = np.cumsum(list(threads.values())) / sum(threads.values())
    modes = np.array([block.mode for block in blocks])
    work = np.array([block_work(block) + 1 for block in blocks])
    chosen = np.zeros(len(blocks), dtype=int)
    for mode in np.unique(modes):
        own = work[modes == mode]
        # A block that straddles two workers' stretches goes to the one that holds this point of it. The point
        # varies by mode, so that the same worker does not get the extra block of every mode.
        point = (0.5 + mode * _GOLDEN_RATIO) % 1
        chosen[modes == mode] = np.searchsorted(ends, (np.cumsum(own) - point * own) / own.sum())
    return [workers[number] for number in chosen]


def place_partitions(
    work: Sequence[float], owners: Sequence[str | None], threads: Mapping[str, int]
) -> list[str]:
    """Return a worker for each partition, given its work and its owner so far, if any.

    Moving a partition moves its samples' rows, so a worker keeps its own up to its share of the work. The
    others are dealt out in stretches, to the workers that have less than their share.
    """
    due = {worker: sum(work) * count / sum(threads.values()) for worker, count in threads.items()}
    placed: dict[int, str] = {}
    for number, owner in enumerate(owners):
        if owner in due and due[owner] >= work[number] / 2:
            placed[number] = owner
            due[owner] -= work[number]
    if free := [number for number in range(len(work)) if number not in placed]:
        sizes, ends = np.take(work, free), np.cumsum(np.maximum(list(due.values()), 0))
        chosen = np.searchsorted(ends / ends[-1], (np.cumsum(sizes) - sizes / 2) / sizes.sum())
        placed.update(zip(free, np.take(list(due), chosen).tolist(), strict=True))
    return [placed[number] for number in range(len(work))]
