"""The compiled pass for a cost without structure."""

from numba import int64

from swiftdask.native.jit import kernel
from swiftdask.native.simd import flush_subnormals, restore_subnormals
from swiftdask.transport.column_kernels import GROUP, Columns
from swiftdask.transport.exposure_kernels import Runs
from swiftdask.transport.fibre_kernels import Cells, Problem, Scratch
from swiftdask.transport.tile_kernels import (
    Fibres,
    Operands,
    Tile,
    close_tile,
    expose,
    list_columns,
    multiply,
    open_tile,
    solve_slot,
)


@kernel
def dense_pass(
    problem: Problem,
    fibres: Fibres,
    runs: Runs,
    tile: Tile,
    scratch: Scratch,
    operands: Operands,
    columns: Columns,
) -> None:
    """Solve fibres whose plans reach every cell, a tile at a time, with three matrix products for each."""
    setting, fibre = flush_subnormals(), int64(0)
    while fibre < len(fibres.keys):
        fibre, count = open_tile(fibres, fibre, tile, operands)
        for slot in range(count):
            model, ratios = operands.rows[slot + 1], operands.rows[slot]
            is_uneven = expose(runs, fibres.keys, tile, slot, operands)
            entries = list_columns(fibres, tile.members[slot], columns.table.shape[1], columns.starts)
            for j in range(entries, entries + GROUP):  # The spare columns are then in the cache.
                columns.starts[j] = columns.starts[0]
            solve_slot(problem, fibres, scratch, columns, Cells(len(model), model, model, ratios), tile, slot)
            if is_uneven:
                multiply(ratios, operands.exposure, len(ratios))
        close_tile(problem, fibres, tile, count, operands)
    restore_subnormals(setting)
