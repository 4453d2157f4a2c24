"""The two compiled passes over a block's nonzeros that every baseline is made of.

Both read the factors from one `stack` of shape (rows, width): the block's own mode first, then the other
modes, padded with zeros to whole vectors. Column k of `keys` counts from row ``starts[k]``. That is a tuple,
so the loops over modes are unrolled, and unsigned entries spare the test for negative indices.
"""

from typing import Any, TypeAlias

import numpy as np

from swiftdask.native.arrays import Floats, Indices, Offsets
from swiftdask.native.jit import kernel, routine
from swiftdask.native.simd import LANES, like, load, store, total

Starts: TypeAlias = tuple[int, ...]


@kernel
def evaluate(
    keys: Indices,
    offsets: Offsets,
    positions: Indices,
    starts: Starts,
    stack: Floats,
    shared: Floats,
    out: Floats,
) -> None:
    """Write the model's value at each nonzero to `out`. `shared` is (width,) scratch."""
    width = stack.shape[1]
    for fibre in range(len(keys)):
        for lane in range(0, width, LANES):
            store(shared, lane, _multiply_rows(keys, fibre, starts, -1, stack, lane))
        for entry in range(np.uint64(offsets[fibre]), np.uint64(offsets[fibre + 1])):
            row = positions[entry] * width
            terms = load(shared, 0) * load(stack, row)
            for lane in range(LANES, width, LANES):
                terms += load(shared, lane) * load(stack, row + lane)
            out[entry] = total(terms)


@kernel
def contract(
    keys: Indices,
    offsets: Offsets,
    positions: Indices,
    starts: Starts,
    stack: Floats,
    values: Floats,
    wanted: tuple[bool, ...],
    out: Floats,
) -> None:
    """Add the MTTKRP of `values` to `out`, shaped like `stack`, for each of its modes that is `wanted`."""
    width, own, others = stack.shape[1], wanted[0], False
    for key in range(len(starts)):
        others |= wanted[key + 1]
    for fibre in range(len(keys)):
        for lane in range(0, width, LANES):
            shared, along = _multiply_rows(keys, fibre, starts, -1, stack, lane), like(stack, 0.0)
            for entry in range(np.uint64(offsets[fibre]), np.uint64(offsets[fibre + 1])):
                at, value = positions[entry] * width + lane, values[entry]
                if others:
                    along += value * load(stack, at)
                if own:
                    store(out, at, load(out, at) + value * shared)
            for key in range(len(starts)):
                if wanted[key + 1]:
                    at = (starts[key] + keys[fibre, key]) * width + lane
                    product = _multiply_rows(keys, fibre, starts, key, stack, lane)
                    store(out, at, load(out, at) + along * product)


@routine
def _multiply_rows(keys: Indices, fibre: int, starts: Starts, skipped: int, stack: Floats, lane: int) -> Any:
    product = like(stack, 1.0)
    for key in range(len(starts)):
        if key != skipped:
            product *= load(stack, (starts[key] + keys[fibre, key]) * stack.shape[1] + lane)
    return product
