"""A fibre block as bytes: its arrays one after another in NumPy's ``.npy`` format.

Each array takes the narrowest type that holds it exactly. On count data that saves about as much as
compression would, and undoing it is one copy.
"""

import io
from collections.abc import Sequence

import numpy as np
from numpy.lib import format as npy

from swiftdask.native.arrays import Array, Floats
from swiftdask.tensor.blocks import FibreBlock


def pack_block(block: FibreBlock) -> memoryview:
    """Return the values, positions, fibre lengths, keys and each mode's rows."""
    whole_numbers = (block.positions, np.diff(block.offsets), block.keys, *block.rows)
    packed = io.BytesIO()
    for array in (_narrow_values(block.values), *map(_narrow, whole_numbers)):
        npy.write_array(packed, array, version=(1, 0), allow_pickle=False)
    return packed.getbuffer()


def unpack_block(packed: memoryview, mode: int, ndim: int) -> FibreBlock:
    """Invert `pack_block` for a block along `mode` of a tensor with `ndim` modes."""
    stream = io.BytesIO(packed)
    values, positions, lengths, keys, *rows = (npy.read_array(stream) for _ in range(4 + ndim))
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return FibreBlock(
        mode,
        tuple(indices.astype(np.int32) for indices in rows),
        keys.astype(np.int32, order="C"),
        offsets,
        positions.astype(np.int32),
        values.astype(np.float64, copy=False),
    )


def is_within_bounds(block: FibreBlock, shape: Sequence[int]) -> bool:
    """Say whether every index in a block points where it may. Kernels take that on trust."""
    bounded = [
        *zip(block.rows, shape, strict=True),
        (block.positions, len(block.rows[block.mode])),
        *((key, len(block.rows[mode])) for key, mode in zip(block.keys.T, block.other_modes, strict=True)),
    ]
    return (
        all(indices.view(np.uint32).max(initial=0) < bound for indices, bound in bounded)
        and len(block.offsets) == block.n_fibres + 1
        and block.offsets[-1] == len(block.positions) == block.nnz
        and bool((block.offsets[1:] > block.offsets[:-1]).all())
    )


def _narrow(whole_numbers: Array) -> Array:
    return whole_numbers.astype(np.min_scalar_type(int(whole_numbers.max(initial=0))))


def _narrow_values(values: Floats) -> Array:
    if values.max(initial=0) < 2**32 and ((counts := _narrow(values)) == values).all():
        return counts
    return values
