"""The two compiled passes over a block's nonzeros that every baseline is made of.

Both read the factors from one `stack` of shape (rows, rank): the block's own mode first, then the other
modes. Column k of `keys` counts from row ``starts[k]``, so one compilation serves tensors of every order.
"""

from swiftdask.native.arrays import Floats, Indices, Offsets
from swiftdask.native.jit import kernel, routine


@kernel
def evaluate(
    keys: Indices,
    offsets: Offsets,
    positions: Indices,
    starts: Offsets,
    stack: Floats,
    shared: Floats,
    out: Floats,
) -> None:
    """Write the model's value at each nonzero to `out`. `shared` is (rank,) scratch."""
    for fibre in range(len(keys)):
        _multiply_rows(keys, fibre, starts, -1, stack, shared)
        for entry in range(offsets[fibre], offsets[fibre + 1]):
            row, value = stack[positions[entry]], 0.0
            for r in range(len(shared)):
                value += shared[r] * row[r]
            out[entry] = value


@kernel
def contract(
    keys: Indices,
    offsets: Offsets,
    positions: Indices,
    starts: Offsets,
    stack: Floats,
    values: Floats,
    shared: Floats,
    along: Floats,
    out: Floats,
) -> None:
    """Add the MTTKRP of `values` for every mode to `out`, which is shaped like `stack`."""
    for fibre in range(len(keys)):
        _multiply_rows(keys, fibre, starts, -1, stack, shared)
        for r in range(len(along)):
            along[r] = 0.0
        for entry in range(offsets[fibre], offsets[fibre + 1]):
            row, sums, value = stack[positions[entry]], out[positions[entry]], values[entry]
            for r in range(len(shared)):
                along[r] += value * row[r]
                sums[r] += value * shared[r]
        for key in range(len(starts)):
            _multiply_rows(keys, fibre, starts, key, stack, shared)
            sums = out[starts[key] + keys[fibre, key]]
            for r in range(len(shared)):
                sums[r] += shared[r] * along[r]


@routine
def _multiply_rows(
    keys: Indices, fibre: int, starts: Offsets, skipped: int, stack: Floats, out: Floats
) -> None:
    for r in range(len(out)):
        out[r] = 1.0
    for key in range(len(starts)):
        if key != skipped:
            row = stack[starts[key] + keys[fibre, key]]
            for r in range(len(out)):
                out[r] *= row[r]
