"""The third step: the pieces of each range of fibres are brought together, and its blocks are written."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.delayed import delayed

from swiftdask.io.ingest.parsing import joined
from swiftdask.io.ingest.routes import Route, choose_routes
from swiftdask.io.ingest.runs import Run, as_entries
from swiftdask.io.ingest.workspace import Workspace, compute
from swiftdask.io.stores.tensor_store import BlockRecord, StoredBlock, write_blocks
from swiftdask.tensor.blocks import BlockSource, FibreBlock, cut_blocks
from swiftdask.tensor.packing import pack_block, unpack_block
from swiftdask.tensor.sparse_tensor import canonical_entries

logger = logging.getLogger(__name__)

# So many blocks of a mode keep a machine busy. A large tensor gets more, for a block holds only so much.
_BLOCKS_WANTED = 32
_PACKED = pd.ArrowDtype(pa.large_binary())


def write_fibre_blocks(
    runs: Sequence[Run], space: Workspace, client: Any, *, binary: bool
) -> list[BlockRecord]:
    """Add up the runs, and write the blocks of every mode. Each mode's are in the order of their keys."""
    routes, blocks = choose_routes(runs, space.rows) if runs else [], [run.block for run in runs]
    records: list[BlockRecord] = []
    for number, route in enumerate(routes, start=1):
        logger.info("Sorting the entries into fibres: pass %d of %d.", number, len(routes))
        write = partial(_write_range, route, space, binary)
        if len(route) == 1:
            tasks = [delayed(partial(write, 0, blocks))()]
        elif client is None:
            tasks = _through_the_store(blocks, route, space, write)
        else:
            tasks = _between_workers(blocks, route, write)
        records += chain.from_iterable(compute(tasks, client))
        space.remove("pieces")
    return records


def _write_range(
    route: Route, space: Workspace, binary: bool, number: int, pieces: Iterable[BlockSource]
) -> list[BlockRecord]:
    columns, values = canonical_entries(*joined(as_entries(piece.load()) for piece in pieces))
    values = np.ones(len(values)) if binary else values
    records, most = [], math.ceil(_BLOCKS_WANTED / len(route))
    for mode in route.modes:
        blocks = cut_blocks(list(columns), values, mode, route.shape[mode], most_blocks=most)
        records += write_blocks(space.writable(), f"mode{mode}-{number}", blocks)
    return records


def _between_workers(runs: Sequence[StoredBlock], route: Route, write: Callable[..., Any]) -> list[Any]:
    """Return a task for each range, fed by Dask's shuffle. A row of it is a packed piece, not an entry."""
    import dask.dataframe as dd

    pieces = dd.from_map(partial(_packed, route), range(len(runs)), runs, meta=_frame(0, {}), label="split")
    ranges = pieces.set_index("range", divisions=list(range(len(route) + 1)), shuffle_method="p2p")
    write_frame = delayed(partial(_write_frame, write, len(route.shape)))
    return [write_frame(number, frame) for number, frame in enumerate(ranges.to_delayed())]


def _packed(route: Route, origin: int, run: StoredBlock) -> pd.DataFrame:
    return _frame(origin, route.split(run.load()))


def _frame(origin: int, pieces: dict[int, FibreBlock]) -> pd.DataFrame:
    packed = pd.Series([bytes(pack_block(piece)) for piece in pieces.values()], dtype=_PACKED)
    return pd.DataFrame({"range": np.array(list(pieces), np.int64), "origin": origin, "packed": packed})


def _write_frame(write: Callable[..., Any], ndim: int, number: int, frame: pd.DataFrame) -> Any:
    # Pieces arrive in any order, and a sum's last digit depends on it.
    packed = frame.sort_values("origin")["packed"]
    return write(number, (unpack_block(memoryview(piece), ndim - 1, ndim) for piece in packed))


def _through_the_store(
    runs: Sequence[StoredBlock], route: Route, space: Workspace, write: Callable[..., Any]
) -> list[Any]:
    """Stage the pieces, and return a task for each range.

    Without workers, Dask's own shuffle would keep a gigabyte in memory, or need a cluster to be started.
    """
    stage = partial(_stage_pieces, route, space)
    staged = compute([delayed(partial(stage, origin, run))() for origin, run in enumerate(runs)], None)
    ranges = ([pieces[number] for pieces in staged if number in pieces] for number in range(len(route)))
    return [delayed(partial(write, number, pieces))() for number, pieces in enumerate(ranges)]


def _stage_pieces(route: Route, space: Workspace, origin: int, run: StoredBlock) -> dict[int, StoredBlock]:
    pieces = route.split(run.load())
    records = write_blocks(space.writable("pieces"), str(origin), pieces.values())
    return {number: replace(run, record=record) for number, record in zip(pieces, records, strict=True)}
