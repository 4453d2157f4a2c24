"""Arrays with a row for each sample, kept in partitions wherever those samples' blocks are.

The functions here take such an array or a NumPy array alike, so the arithmetic on the samples' rows is
written once. Work on rows is only recorded. It is done in the next round that returns something to the
caller, and rows that are lost with a worker are computed again from the record, their *lineage*.
"""

import functools
import itertools
import operator
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from swiftdask.native.arrays import Array
from swiftdask.tensor.shards import Sharded

Result = TypeVar("Result")

new_key = itertools.count().__next__
"""Returns increasing keys, so that sorting nodes by key puts each after its inputs."""


class Ref(NamedTuple):
    """An argument that stands for a partition's value under `key`, or for its slice of the samples."""

    key: int | None = None


@dataclass(eq=False)
class Node:
    """One link of a lineage: a function of other nodes and small values, or else a `source` to be sliced.

    A node that is not kept is a view, and is computed whenever it is used.
    """

    function: Callable[..., Any] | None = None
    args: Sequence[Any] = ()
    source: Any = None
    is_kept: bool = True
    key: int = field(default_factory=new_key)

    @property
    def inputs(self) -> list["Node"]:
        return [arg for arg in self.args if isinstance(arg, Node)]

    @property
    def values(self) -> list[Any]:
        """The arguments that are not nodes."""
        return [arg for arg in self.args if not isinstance(arg, Node)]

    def cut(self, source: Any) -> None:
        """Forget how the node was computed, and read its rows from `source` if they are lost."""
        self.function, self.args, self.source, self.is_kept = None, (), source, True


@dataclass(frozen=True)
class Program:
    """What every partition does in one round. Unlike a lineage, it is flat, and holds no source.

    Attributes
    ----------
    calls
        By key and in order, a function and its arguments.
    target, kept
        The key of the result, and the keys that stay for later rounds.
    """

    calls: dict[int, tuple[Callable[..., Any], list[Any]]]
    target: int
    kept: frozenset[int]

    def run(self, span: range, held: MutableMapping[int, Any], supplied: Callable[[int], Any]) -> Any:
        """Compute what a partition's `held` values lack, drop what is not kept, and return the result."""
        needed, uses = {self.target, *self.kept}, Counter([self.target])
        for key in reversed(self.calls):
            if key in needed and key not in held:
                needed.update(self._inputs[key])
                uses.update(self._inputs[key])
        values: dict[int | None, Any] = {None: slice(span.start, span.stop)}
        for key in sorted(needed):
            if key in held:
                values[key] = held[key] if uses[key] else None
                continue
            if key in self.calls:
                function, args = self.calls[key]
                values[key] = function(*(values[arg.key] if isinstance(arg, Ref) else arg for arg in args))
                for used in self._inputs[key]:  # A long lineage must not be in memory all at once.
                    uses[used] -= 1
                    if not uses[used]:
                        del values[used]
            else:
                values[key] = supplied(key)
            if key in self.kept:
                held[key] = values[key]
        for key in set(held) - self.kept:
            del held[key]
        return values[self.target]

    @functools.cached_property
    def _inputs(self) -> dict[int, list[int]]:
        """For each call, the keys of the values that it reads."""
        return {
            key: [arg.key for arg in args if isinstance(arg, Ref) and arg.key is not None]
            for key, (_, args) in self.calls.items()
        }


class Partitioning(ABC):
    """Consecutive ranges of the samples, and the way to run a program on them.

    Attributes
    ----------
    batch
        How many partitions' rows are fetched at once.
    held
        The keys that every partition is known to hold.
    sliced
        What `sliced_like` has made, which is kept so that it travels only once.
    """

    batch = 1

    def __init__(self, spans: Sequence[range]) -> None:
        self.spans = spans
        self.held: frozenset[int] = frozenset()
        self.arrays: weakref.WeakValueDictionary[int, Partitioned] = weakref.WeakValueDictionary()
        self.sliced: dict[Hashable, Partitioned] = {}

    @abstractmethod
    def fold(self, target: Node, combine: Callable[[Any, Any], Any], spans: Sequence[range]) -> Any:
        """Compute `target` on some of the partitions, in one round, and combine the results in order."""

    def close(self) -> None:
        """Drop the references that would keep the rows in memory until the next garbage collection."""
        self.sliced.clear()

    def kept_nodes(self) -> list[Node]:
        """Return the nodes that arrays in use need: their own, or those that they are views of."""
        nodes = ancestry([array.node for array in self.arrays.values()], lambda node: node.is_kept)
        return [node for node in nodes if node.is_kept]

    def program(self, target: Node, kept: Collection[Node]) -> tuple[Program, list[Node]]:
        """Return the program for a round, and the nodes whose sources it may read."""
        nodes = [n for n in ancestry([target, *kept], lambda n: n.key in self.held) if n.key not in self.held]
        calls = {
            node.key: (node.function, [Ref(arg.key) if isinstance(arg, Node) else arg for arg in node.args])
            for node in nodes
            if node.function is not None
        }
        sources = [node for node in nodes if node.function is None]
        return Program(calls, target.key, frozenset(node.key for node in kept)), sources


class Partitioned(NDArrayOperatorsMixin):
    """A read-only array with a row for each sample, in partitions. It lasts as long as its runner.

    A ufunc of it, other such arrays and small values is a lazy view. ``numpy.asarray`` gathers it.
    """

    def __init__(self, partitioning: Partitioning, node: Node) -> None:
        self.partitioning, self.node = partitioning, node
        partitioning.arrays[id(self)] = self

    def __len__(self) -> int:
        return self.partitioning.spans[-1].stop

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        whole = np.empty(0)
        for span, rows in parts(self):
            if span.start == 0:
                whole = np.empty((len(self), *rows.shape[1:]), dtype or rows.dtype)
            whole[span] = rows
        return whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method != "__call__" or "out" in options:
            return NotImplemented
        return view_rows(functools.partial(ufunc, **options), *args)

    def sum(self, axis: int | None = None) -> Any:
        """Return the sums along an axis, or of everything."""
        summed = functools.partial(np.sum, axis=axis)
        return view_rows(summed, self) if axis else sum_rows(summed, self)

    def saved_as(self, source: Array | Sharded) -> None:
        """Note that `source` holds these rows, so that lost ones are read and not computed again."""
        self.node.cut(source)


Matrix: TypeAlias = Array | Partitioned


def map_rows(function: Callable[..., Any], *args: Any) -> Any:
    """Return ``function(*args)``, for a pure function that treats each row of its arrays by itself."""
    if Partitioned not in map(type, args):
        return function(*args)
    return Partitioned(*_record(function, args, is_kept=True))


def view_rows(function: Callable[..., Any], *args: Any) -> Any:
    """Do as `map_rows` does, but compute the rows again whenever they are used, so as to save memory."""
    if Partitioned not in map(type, args):
        return function(*args)
    return Partitioned(*_record(function, args, is_kept=False))


def fold_rows(
    function: Callable[..., Result], combine: Callable[[Result, Result], Result], *args: Any
) -> Result:
    """Call `function` on each partition's rows, and combine the small results in order. It takes a round."""
    if Partitioned not in map(type, args):
        return function(*args)
    partitioning, node = _record(function, args, is_kept=False)
    return partitioning.fold(node, combine, partitioning.spans)


def sum_rows(function: Callable[..., Result], *args: Any) -> Result:
    """Call `function` on each partition's rows, and add up the small results. It takes a round."""
    return fold_rows(function, operator.add, *args)


def span_of(matrix: Matrix) -> Any:
    """Return an argument that reaches a function of `matrix` as the slice of the samples that it is given."""
    return Ref() if isinstance(matrix, Partitioned) else slice(0, len(matrix))


def sliced_like(matrix: Partitioned, source: Any) -> Partitioned:
    """Return ``source[span]`` beside each of the partitions of `matrix`, for a source that can be hashed."""
    partitioning = matrix.partitioning
    if source not in partitioning.sliced:
        partitioning.sliced[source] = Partitioned(partitioning, Node(source=source))
    return partitioning.sliced[source]


def parts(matrix: Matrix) -> Iterator[tuple[slice, Array]]:
    """Yield each partition's slice of the samples and its rows, fetching only a few at a time."""
    if not isinstance(matrix, Partitioned):
        yield span_of(matrix), matrix
        return
    partitioning, target = matrix.partitioning, Node(_listed, [_pair, Ref(), matrix.node], is_kept=False)
    for first in range(0, len(partitioning.spans), partitioning.batch):
        yield from partitioning.fold(
            target, operator.iadd, partitioning.spans[first : first + partitioning.batch]
        )


def save_rows(write: Callable[[slice, Array], Result], matrix: Matrix) -> list[Result]:
    """Return ``write(span, rows)`` for each partition: from where its rows are or, failing that, here."""
    tried = functools.partial(_tried, write)
    results: list[Result] = fold_rows(_listed, operator.iadd, tried, span_of(matrix), matrix)
    if any(isinstance(result, Exception) for result in results):
        return list(itertools.starmap(write, parts(matrix)))
    return results


def loaded(part: Any) -> Any:
    """Return a slice of a source, having read it if it is stored."""
    return part.load() if isinstance(part, Sharded) else part


def _record(function: Callable[..., Any], args: Sequence[Any], is_kept: bool) -> tuple[Partitioning, Node]:
    partitionings = {arg.partitioning for arg in args if isinstance(arg, Partitioned)}
    if len(partitionings) > 1:
        raise ValueError("These rows belong to different runners or tensors. Gather one with numpy.asarray.")
    inputs = [arg.node if isinstance(arg, Partitioned) else arg for arg in args]
    return partitionings.pop(), Node(function, inputs, is_kept=is_kept)


def ancestry(starts: Iterable[Node], is_end: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """Return, in order, some nodes and their ancestors as far back as the ends."""
    found: dict[int, Node] = {}
    waiting = list(starts)
    while waiting:
        if (node := waiting.pop()).key not in found:
            found[node.key] = node
            waiting += [] if is_end(node) else node.inputs
    return [found[key] for key in sorted(found)]


def _listed(function: Callable[..., Result], *args: Any) -> list[Result]:
    return [function(*args)]


def _pair(span: slice, rows: Array) -> tuple[slice, Array]:
    return span, rows


def _tried(write: Callable[[slice, Array], Any], span: slice, rows: Array) -> Any:
    try:
        return write(span, rows)
    except (OSError, ValueError) as error:
        return OSError(str(error))
