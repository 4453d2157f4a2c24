"""What a sweep along one mode asks of a machine. The arithmetic estimates it, and the cost model adds up."""

from typing import NamedTuple


class Workload(NamedTuple):
    """The sizes of a sweep along one mode.

    Attributes
    ----------
    size, n_columns
        The numbers of the model's indices and of the data's. They differ where labels are pooled.
    blocks, fibres, nnz, rank
        The numbers of blocks, of nonzero fibres, of nonzeros and of components.
    """

    size: int
    n_columns: int
    blocks: int
    fibres: float
    nnz: float
    rank: int

    @property
    def entries(self) -> float:
        """The mean number of nonzeros in a fibre."""
        return self.nnz / self.fibres if self.fibres else 0.0


class Demand(NamedTuple):
    """The time and the memory of a sweep along one mode.

    Attributes
    ----------
    nanoseconds
        The time to solve every fibre from a warm start, on the reference core of the cost model.
    block_rows
        The number of rows of the mode's factor that one block reads.
    cost_bytes, table_bytes
        The size of the cost, and of what each process that solves fibres makes of it.
    scratch_bytes
        The working arrays of one thread.
    """

    nanoseconds: float
    block_rows: float
    cost_bytes: float = 0
    table_bytes: float = 0
    scratch_bytes: float = 0
