"""The compiled corrections to the cosine distances between spellings."""

from swiftdask.native.arrays import Array, Floats, Indices
from swiftdask.native.jit import kernel

# What is left of the cosine between two names if only one is numbered, and if their numbers differ.
_SHARE_IF_ONE_NUMBERED = 0.8
_SHARE_IF_NUMBERS_DIFFER = 0.3


@kernel
def shorten_by_bridges(
    bridges: Indices, cosines: Array, data: Indices, columns: Indices, distances: Floats
) -> None:
    """Lower cosine distances, in place, to 1 − the product of the two cosines by way of a bridge.

    Parameters
    ----------
    bridges, cosines
        (labels, k). Each label's nearest others, and its cosines to them.
    data
        The label of each row of `distances`.
    columns
        For each label, its column of `distances`, or -1.
    """
    for row in range(len(data)):
        for first in range(bridges.shape[1]):
            middle, cosine = bridges[data[row], first], cosines[data[row], first]
            for second in range(bridges.shape[1]):
                column = columns[bridges[middle, second]]
                if column >= 0:
                    distances[row, column] = min(distances[row, column], 1 - cosine * cosines[middle, second])


@kernel
def set_apart(of_rows: Array, of_columns: Array, distances: Floats) -> None:
    """Raise cosine distances, in place, between names whose numberings differ. Zero stands for none.

    `of_columns` is (1, columns), or has the shape of `distances` if each row has columns of its own.
    """
    for row in range(len(distances)):
        own, others = of_rows[row], of_columns[row % len(of_columns)]
        for column in range(len(others)):
            if others[column] != own and distances[row, column] < 1:
                are_both = own != 0 and others[column] != 0
                share = _SHARE_IF_NUMBERS_DIFFER if are_both else _SHARE_IF_ONE_NUMBERED
                distances[row, column] = 1 - share * (1 - distances[row, column])
