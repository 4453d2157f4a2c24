"""The second step: each staged part becomes a run, which holds distinct entries in lexical order."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import delayed

from swiftdask.io.ingest.parsing import Staged
from swiftdask.io.ingest.workspace import Bundle, Workspace, compute, thread_count
from swiftdask.io.stores.tensor_store import StoredBlock, write_blocks
from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.blocks import FibreBlock, single_block
from swiftdask.tensor.sparse_tensor import canonical_entries

# Ranges that are cut from a sample of this many entries each differ in size by about 5%.
_SAMPLED_A_PART = 512
# A task loads every label of the table, so there are few tasks.
_TASKS_A_THREAD = 2


class Run(NamedTuple):
    """A run, stored as one block of the last mode, and the (modes, entries) indices of a sample of it."""

    block: StoredBlock
    sample: Indices


def sort_into_runs(staged: Staged, shape: tuple[int, ...], space: Workspace, client: Any) -> list[Run]:
    """Return the run of each part that has any entries, in order."""
    parts = list(enumerate(staged.parts))
    step = 1 + (len(parts) - 1) // (_TASKS_A_THREAD * thread_count(client)) or 1
    sort = partial(_sort_parts, staged.locate, staged.key, shape, space)
    tasks = [delayed(partial(sort, parts[start : start + step]))() for start in range(0, len(parts), step)]
    return list(chain.from_iterable(compute(tasks, client)))


def as_block(columns: Indices, values: Floats) -> FibreBlock:
    """Hold distinct entries in lexical order as a block, which packs them into a few bytes each."""
    return single_block(list(columns), values, len(columns) - 1)


def as_entries(block: FibreBlock) -> tuple[Indices, Floats]:
    """Invert `as_block`."""
    return np.stack([block.column(mode) for mode in range(len(block.rows))]), block.values


@np.errstate(over="ignore")  # The caller reports a sum that is infinite.
def _sort_parts(
    locate: Callable[..., tuple[Indices, Floats]],
    key: Bundle,
    shape: tuple[int, ...],
    space: Workspace,
    parts: Sequence[tuple[int, Bundle]],
) -> list[Run]:
    runs, whole = [], key.load()
    for number, part in parts:
        columns, values = canonical_entries(*locate(whole, *part.load()))
        if len(values):
            (record,) = write_blocks(space.writable("runs"), str(number), [as_block(columns, values)])
            count = 1 + _SAMPLED_A_PART * len(values) // space.rows
            sample = columns[:, np.random.default_rng(number).integers(len(values), size=count)]
            runs.append(Run(StoredBlock(space.draft.root, shape, record), sample))
    return runs
