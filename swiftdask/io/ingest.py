"""Out-of-core ingest: tables and tensor files of any size as a tensor store.

The reader's steps run as tasks, which stage their batches in the unfinished store. One shuffle then deals the
rows out by ranges of samples. Each range orders its own samples and writes their labels and blocks, so no
process holds all the samples.
"""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from swiftdask.io import tns, toolbox
from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Location, is_remote
from swiftdask.io.reading import Request
from swiftdask.io.stores.archive import Draft
from swiftdask.io.stores.arrays import raw_bytes
from swiftdask.io.stores.encoding import Json, decode, encode
from swiftdask.io.stores.tensor_store import (
    BlockRecord,
    StoredTensor,
    commit_tensor,
    write_blocks,
    write_entries,
)
from swiftdask.io.tables import reader
from swiftdask.io.tables.files import BLOCK_BYTES, File
from swiftdask.io.tables.labels import Coded, added_counts, alike, natural_order, sort_keys
from swiftdask.io.tables.ledger import Ledger, refuse_totals
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.reader import Labelling, Rows, Scanned
from swiftdask.io.tables.sources import Batch, Table, in_groups
from swiftdask.native.arrays import Array
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.blocks import BLOCKS_A_MODE
from swiftdask.tensor.ordering import lexical_order
from swiftdask.tensor.shards import Sharded
from swiftdask.tensor.sparse_tensor import SparseTensor, canonical_entries

logger = logging.getLogger(__name__)

# Ranges that are cut from this many labels of each batch differ in size by a few percent.
_SAMPLED_LABELS = 1024
_STAGED_CLASSES = {kind.__name__: kind for kind in (Batch, Coded, Rows)}


class UnseenError(StoreError):
    """A task does not see the store or the input that the caller does."""


class _Span(NamedTuple):
    """A staged value: some bytes of a file."""

    file: Location
    start: int
    stop: int

    def load(self) -> Any:
        content = pa.input_stream(self.file.read((self.start, self.stop)), "lz4").read()
        arrays, _, layout = content.rpartition(b"\n")
        return decode(
            json.loads(layout),
            lambda span: np.frombuffer(arrays, np.uint8)[slice(*span)],
            classes=_STAGED_CLASSES,
        )


@dataclass(frozen=True)
class _Workspace:
    """An unfinished store, in which tasks of about `rows` rows stage their work."""

    draft: Draft
    rows: int

    @property
    def folder(self) -> Location:
        return self.draft.root / self.draft.generation / "staged"

    def stage(self, name: str, value: Any) -> _Span:
        return _Span(self.folder / name, *self.stage_all(name, [value]))

    def stage_all(self, name: str, values: Iterable[Any]) -> list[int]:
        """Write values to one file, and return the offsets between them. It may be repeated."""
        packed = [b"" if value is None else _packed(value) for value in values]
        self.require_open()
        (self.folder / name).write(b"".join(packed))
        if not self.draft.is_open():  # The ingest has failed meanwhile, and has tidied up already.
            (self.draft.root / self.draft.generation).remove()
        return [0, *np.cumsum([len(part) for part in packed]).tolist()]

    def dealt(self, offsets: Array) -> Iterator[list[Any]]:
        """Yield the items of each piece of a range, given their offsets in each part's file."""
        for part in np.flatnonzero(offsets[:, -1] > offsets[:, 0]):
            file, ends = self.folder / f"pieces/{part}", pairwise(offsets[part].tolist())
            yield [item for start, stop in ends for item in _Span(file, start, stop).load()]

    def require_open(self) -> None:
        try:
            is_open = self.draft.is_open()
        except OSError:
            is_open = False
        if not is_open:
            raise UnseenError(
                f"The cluster's workers cannot see the unfinished store {self.draft.root}, or it is gone. "
                "Give a store on a shared file system, or in an object store for which they have credentials."
            )


def _packed(value: Any) -> bytes:
    content = bytearray()

    def append(_: str, array: Array) -> Json:
        content.extend(bytes(-len(content) % 8))
        start = len(content)
        content.extend(raw_bytes(array))
        return [start, len(content)]

    layout = json.dumps(encode(value, "The table", append, classes=_STAGED_CLASSES))
    content.extend(f"\n{layout}".encode())
    packed: bytes = pa.compress(content, "lz4", asbytes=True)
    return packed


@dataclass(frozen=True)
class _Ranges:
    """Ranges of samples in their order. Each but the first starts at one of `splitters`."""

    splitters: pd.Index
    spelt: str

    @classmethod
    def through(cls, counts: pd.Series, spelt: str, rows: int) -> "_Ranges":
        """Cut ranges of about `rows` rows, given the rows that each of some labels stands for."""
        labels = natural_order(counts.index, spelt)
        weights = counts.to_numpy()[Coded(np.arange(len(labels)), labels).positions(counts.index)]
        return cls(labels[np.flatnonzero(np.diff((np.cumsum(weights) - weights) // rows)) + 1], spelt)

    def __len__(self) -> int:
        return len(self.splitters) + 1

    def of(self, labels: pd.Index) -> Array:
        """Return the range of each label."""
        keys, bounds = sort_keys(labels, self.spelt), sort_keys(self.splitters, self.spelt)
        ranges, is_plain = np.searchsorted(bounds, keys, "right"), np.isnan(keys)
        plain = self.splitters[np.isnan(bounds)].to_numpy(object)
        ranges[is_plain] -= len(plain) - np.searchsorted(plain, labels[is_plain].to_numpy(object), "right")
        return ranges

    def split(self, labels: pd.Index) -> list[pd.Index]:
        """Return each range's part of some labels."""
        if isinstance(labels, pd.RangeIndex):
            return [labels[slice(*ends)] for ends in pairwise([0, *(self.splitters - labels.start), None])]
        ranges = self.of(labels)
        return [labels[ranges == number] for number in range(len(self))]


@dataclass
class Ingest:
    """One ingest into `draft`, in tasks of about `rows` rows.

    Attributes
    ----------
    runner, local
        Where tasks run, and where those run whose input or store the runner's workers cannot see.
    compute
        Returns the results of a function on each partition of a Dask DataFrame, and its number.
    """

    draft: Draft
    rows: int
    runner: Runner
    local: Runner
    compute: Callable[[Callable[..., Any], Any], list[Any]]

    def __call__(self, request: Request) -> StoredTensor:
        self._space = _Workspace(self.draft, self.rows)
        source, is_file = request.source, isinstance(request.source, File)
        if (
            is_file
            and not request.side_tables
            and toolbox.reader_of(source, request.options) is tns.read_sparse
        ):
            return self._tensor_file(request)
        if is_file or request.joined or isinstance(source, Tensor):
            tensor = request.read()
            records = write_blocks(self.draft, "blocks", chain(*map(tensor.blocks, range(1, tensor.ndim))))
            return commit_tensor(
                self.draft, records, tensor.labels, attrs=tensor.attrs, exposure=tensor.exposure
            )
        scanned = self._scan(request)
        interpreter = reader.settle(scanned, request.options, request.side_tables)
        options, observation = interpreter.options, interpreter.observation
        logger.info("Read %s rows. Counting their labels.", f"{sum(part.rows for part in scanned):,}")
        tasks = [(part.name, part.batch) for part in scanned]
        parts, counts, ledgers, marked = zip(
            *self._map(partial(_interpret, self._space, interpreter), tasks), strict=True
        )
        (self._space.folder / "scanned").remove()
        refuse_totals(Ledger.total(marked), options)
        sample, *others = map(added_counts, zip(*counts, strict=True))
        labels = reader.ordered_labels(dict(zip(options.table_modes[1:], others, strict=True)), observation)
        labelling = Labelling.of(options.table_modes[0], sample.index, observation)
        records, samples, ledger = self._shuffle(parts, sample, labelling, labels, options)

        ledger = Ledger.total([*ledgers, ledger])
        attrs = reader.table_attrs(observation, ledger)
        exposure = None if observation.fill is None else observation.exposure([samples.load(), *labels])
        named = dict(zip(options.names, [samples, *labels], strict=True))
        return commit_tensor(self.draft, records, named, attrs=attrs, exposure=exposure)

    def _scan(self, request: Request) -> list[Scanned]:
        source = request.source
        table = source if isinstance(source, Table) else Table(frames=[source._meta])
        scanner = replace(request.scanners(table)[0], stage=self._space.stage, rows=self.rows)
        scan = partial(_scan, scanner)
        if not isinstance(source, Table):
            # Dask then reads only these columns from the frame's own files.
            names = next(
                table.chunks(replace(scanner.selection, rest=True), request.options)
            ).cells.column_names
            unused = {*names[len(scanner.selection.columns) :]} if not scanner.selection.rest else set()
            needed = source[[name for name in source.columns if str(name) not in unused]]
            return [
                *chain(*self.compute(lambda frame, number: scan((number, Table(frames=[frame]))), needed))
            ]
        groups = [*in_groups(table.files, lambda file: file.entry.size, BLOCK_BYTES)]
        tasks = [*enumerate([*map(Table, groups), *(Table(frames=[frame]) for frame in table.frames)])]
        return [
            *chain(
                *self._map(scan, tasks[: len(groups)], is_input=True),
                *self.local.map(scan, tasks[len(groups) :]),
            )
        ]

    def _tensor_file(self, request: Request) -> StoredTensor:
        file, header = request.source, tns.read_header(request.source, request.options)
        modes = request.checked(
            SparseTensor([], [], (0,) * header.order, modes=request.options.modes or None)
        ).modes
        ((parts, counts, extent),) = self._map(
            partial(_stage_entries, self._space, header), [file], is_input=True
        )
        bases, shape = tns.resolve(file, header, extent, request.options)
        first, *labels = (pd.RangeIndex(base, base + size) for base, size in zip(bases, shape, strict=True))
        records, _, ledger = self._shuffle(
            parts, added_counts(counts), Labelling("", first), labels, ReadOptions()
        )
        ledger.add("read", extent.entries, ledger.sums["kept"])
        ledger.check(request.options)
        numbered = {mode: pd.RangeIndex(size) for mode, size in zip(modes, shape, strict=True)}
        return commit_tensor(
            self.draft, records, numbered, attrs={"dialect": header.dialect, "index_base": bases.tolist()}
        )

    def _shuffle(
        self,
        parts: Sequence[_Span],
        sample: pd.Series,
        labelling: Labelling,
        labels: Sequence[pd.Index],
        options: ReadOptions,
    ) -> tuple[list[BlockRecord], Sharded, Ledger]:
        """Return the blocks' records, the samples' labels, and the ledger of the rows kept and rare."""
        space, ranges = self._space, _Ranges.through(sample, labelling.spelt, self.rows)
        logger.info("Dealing the rows out to %d ranges of samples.", len(ranges))
        offsets = np.array(self._map(partial(_deal, space, ranges, labels, options), [*enumerate(parts)]))
        (space.folder / "rows").remove()
        # Each range has two values in each file: its labels' counts, and its rows.
        pieces = [offsets[:, 2 * number : 2 * number + 3] for number in range(len(ranges))]
        orders = [replace(labelling, listed=listed) for listed in ranges.split(labelling.listed)]
        shards, doubts = zip(
            *self._map(partial(_order_samples, space), [*enumerate(zip(pieces, orders, strict=True))]),
            strict=True,
        )
        reader.warn_of_spellings(
            labelling.name, max(doubts, key=len) if any(map(len, doubts)) else sample.index
        )
        starts = np.cumsum([0, *map(len, shards)]).tolist()
        shape = (starts[-1], *map(len, labels))
        logger.info("Writing the blocks of a tensor of shape %s.", " x ".join(f"{size:,}" for size in shape))
        write = partial(
            _write_range, space, shape, options.aggregate == "binary", math.ceil(BLOCKS_A_MODE / len(ranges))
        )
        records, ledgers = zip(
            *self._map(write, [*enumerate(zip(pieces, shards, starts, strict=False))]), strict=True
        )
        space.folder.remove()
        return (
            [*chain(*records)],
            Sharded([shard for shard in shards if len(shard)] or shards[:1]),
            Ledger.total(ledgers),
        )

    def _map(
        self, function: Callable[[Any], Any], items: Sequence[Any], *, is_input: bool = False
    ) -> list[Any]:
        try:
            return self.runner.map(function, items)
        except UnseenError as error:
            if self.runner is self.local:
                raise
            is_store = "unfinished store" in str(error) or not is_input
            logger.warning(
                "%s This process %s.", error, "does the whole ingest" if is_store else "reads it for them"
            )
            self.runner = self.local if is_store else self.runner
            return self.local.map(function, items)


def _require_same(files: Sequence[File]) -> None:
    """Raise unless this process sees the files that the caller listed. One object speaks for its bucket."""
    for file in (file for file in files if file is files[0] or not is_remote(file.url)):
        try:
            is_same = file.entry.location.entries() == [file.entry]
        except OSError:
            is_same = False
        if not is_same:
            raise UnseenError(f"The cluster's workers cannot see the input {file.url}, or it has changed.")


def _scan(scanner: reader.Scanner, task: tuple[int, Table]) -> list[Scanned]:
    _require_same(task[1].files)
    return list(scanner(task[1], str(task[0])))


def _interpret(
    space: _Workspace, interpreter: reader.Interpreter, task: tuple[str, _Span]
) -> tuple[_Span, list[pd.Series], Ledger, Ledger]:
    space.require_open()
    options, (rows, ledger, marked) = interpreter.options, interpreter(task[1].load())
    counts, first = [rows.counts(at, options) for at in range(len(rows.columns))], options.table_modes[0]
    if not (first.date_bin or interpreter.observation.is_time(first)):  # Periods must all be known.
        counts[0] = _sampled(rows.columns[0])
    return space.stage(f"rows/{task[0]}", rows), counts, ledger, marked


def _sampled(column: Coded) -> pd.Series:
    """Return some of a column's labels, each with the number of rows that it stands for."""
    if len(column.labels) <= _SAMPLED_LABELS:
        return column.counts()
    rows = np.random.default_rng(0).integers(len(column.codes), size=_SAMPLED_LABELS)
    return column.take(rows).counts() * (len(column.codes) / _SAMPLED_LABELS)


def _stage_entries(
    space: _Workspace, header: tns.Header, file: File
) -> tuple[list[_Span], list[pd.Series], tns.Extent]:
    _require_same([file])
    parts, counts, extent = [], [], tns.Extent.of(np.empty((header.order, 0), np.int32))
    for group in in_groups(tns.entry_batches(file, header), lambda batch: len(batch[1]), space.rows):
        columns, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*group, strict=True))
        coded = [
            Coded(codes.astype(np.int32), pd.Index(found, np.int64))
            for codes, found in map(pd.factorize, columns)
        ]
        parts.append(space.stage(f"rows/{len(parts)}", Rows(coded, values)))
        counts.append(_sampled(coded[0]))
        extent += tns.Extent.of(columns)
    return parts, counts, extent


def _deal(
    space: _Workspace,
    ranges: _Ranges,
    labels: Sequence[pd.Index],
    options: ReadOptions,
    task: tuple[int, _Span],
) -> list[int]:
    """Stage each range's piece of a part, with the other modes numbered."""
    space.require_open()
    rows = task[1].load()
    samples, counts = rows.columns[0], rows.counts(0, options).to_numpy()
    others = np.array(list(map(Coded.positions, rows.columns[1:], labels)))
    of_label = ranges.of(samples.labels).astype(np.int32)
    by_label, by_row = (
        np.split(lexical_order([own]), np.cumsum(np.bincount(own, minlength=len(ranges)))[:-1])
        for own in (of_label, of_label[samples.codes])
    )
    codes = np.empty(len(of_label), np.int32)

    def pieces() -> Iterable[Any]:
        for held, chosen in zip(by_label, by_row, strict=True):
            codes[held] = np.arange(len(held))
            own = codes[samples.codes[chosen]], others[:, chosen], rows.values[chosen]
            yield from [(samples.labels[held], counts[held]), own] if len(held) else [None, None]

    return space.stage_all(f"pieces/{task[0]}", pieces())


def _order_samples(space: _Workspace, task: tuple[int, tuple[Array, Labelling]]) -> tuple[Any, pd.Index]:
    """Write a range's labels. Return their shard, and any that are alike."""
    space.require_open()
    number, (pieces, labelling) = task
    labels = labelling([pd.Series(counts, held) for held, counts in space.dealt(pieces[:, :2])])
    return space.draft.write_shard(f"samples-{number}", labels), alike(labels)


def _write_range(
    space: _Workspace,
    shape: tuple[int, ...],
    is_binary: bool,
    most_blocks: int,
    task: tuple[int, tuple[Array, Any, int]],
) -> tuple[list[BlockRecord], Ledger]:
    space.require_open()
    number, (pieces, shard, start) = task
    labels, ledger = shard.load(), Ledger()
    columns, values = np.empty((len(shape), 0), np.int32), np.empty(0)
    # The repeats are added up as they come, for one sample may have more rows than fit in memory.
    for group in in_groups(space.dealt(pieces), lambda piece: len(piece[-1]), 2 * space.rows):
        held, _, codes, others, own = zip(*group, strict=True)
        samples = Coded.joined(list(map(Coded, codes, held))).positions(labels)
        indices, kept = reader.numbered([samples, *np.hstack(others)], np.concatenate(own), ledger)
        ledger.enter("kept", kept)
        indices[0] += start
        with np.errstate(over="ignore"):  # The ledger reports a sum that is infinite.
            columns, values = canonical_entries(np.hstack([columns, indices]), np.concatenate([values, kept]))
    values = np.ones(len(values)) if is_binary else values
    return write_entries(space.draft, f"range-{number}", columns, values, shape, most_blocks), ledger
