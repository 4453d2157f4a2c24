"""Out-of-core ingest: the reader's steps as tasks that stage their batches in the store, and one shuffle."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io import tns, toolbox
from swiftdask.io.locations import is_remote
from swiftdask.io.reading import Request
from swiftdask.io.shuffle import StagedValue, UnseenStoreError, Workspace, sampled_counts, shuffle
from swiftdask.io.stores.tensor_store import StoredTensor, commit_tensor, write_and_commit
from swiftdask.io.tables import reader
from swiftdask.io.tables.columns import matches
from swiftdask.io.tables.files import BLOCK_BYTES, File
from swiftdask.io.tables.labels import Coded, added_counts
from swiftdask.io.tables.ledger import Ledger, refuse_totals
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.sources import Table, in_groups
from swiftdask.runners.base import Runner
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)


class UnseenInputError(ValueError):
    """A task does not see the files that the caller has listed."""


@dataclass
class Ingest:
    """One ingest into a workspace.

    Attributes
    ----------
    runner, local
        Where tasks run, and where those run whose input or store the runner's workers cannot see.
    on_partitions
        Returns the results of a function on the number of each partition of a Dask DataFrame, and on it.
    """

    space: Workspace
    runner: Runner
    local: Runner
    on_partitions: Callable[[Callable[..., Any], Any], list[Any]]

    def __call__(self, request: Request) -> StoredTensor:
        source = request.source
        if not (isinstance(source, File | Tensor) or request.joined):
            return self._table(request)
        is_sparse = isinstance(source, File) and toolbox.reader_of(source, request.options) is tns.read_sparse
        if is_sparse and not request.side_tables:
            return self._tensor_file(request)
        return write_and_commit(self.space.draft, request.read())

    def _table(self, request: Request) -> StoredTensor:
        scanned = self._scan(request)
        interpreter = reader.settle(scanned, request.options, request.side_tables)
        options, observation = interpreter.options, interpreter.observation
        logger.info("Read %s rows.", f"{sum(part.rows for part in scanned):,}")
        batches = [part.batch for part in scanned]
        results = self.map(partial(_interpret, self.space, interpreter), range(len(batches)), batches)
        parts, counts, ledgers, marked = zip(*results, strict=True)
        (self.space.folder / "scanned").remove()
        refuse_totals(Ledger.total(marked), options)

        sample, *others = map(added_counts, zip(*counts, strict=True))
        labels = reader.ordered_labels(dict(zip(options.table_modes[1:], others, strict=True)), observation)
        labelling = reader.Labelling.of(options.table_modes[0], sample.index, observation)
        records, samples, kept = shuffle(self.space, self.map, parts, sample, labelling, labels, options)
        shape = [len(samples), *map(len, labels)]
        attrs = reader.table_attrs(observation, Ledger.total([*ledgers, kept]), shape)
        exposure = None if observation.coverage is None else observation.exposure([samples.load(), *labels])
        named = dict(zip(options.names, [samples, *labels], strict=True))
        coverages = list(filter(None, [observation.coverage]))
        return commit_tensor(
            self.space.draft, records, named, attrs=attrs, exposure=exposure, coverages=coverages
        )

    def _scan(self, request: Request) -> list[reader.Scanned]:
        source = request.source
        table = source if isinstance(source, Table) else Table(frames=[source._meta])
        scanner = replace(request.scanners(table)[0], stage=self.space.stage, rows=self.space.rows)
        scan, selection = partial(_scan, scanner), scanner.selection
        if table is source:
            # Small files go together, so that each task is worth its scheduling.
            groups = list(map(Table, in_groups(table.files, lambda file: file.entry.size, BLOCK_BYTES)))
            frames = [(len(groups) + at, Table(frames=[frame])) for at, frame in enumerate(table.frames)]
            found = self.map(scan, range(len(groups)), groups) + self.local.map(partial(_star, scan), frames)
        else:
            selection.within(table.header(scanner.options), "The DataFrame")
            if not selection.rest:  # Dask then reads only these columns from the frame's own files.
                names = list(map(str, source.columns))
                wanted = {at for column in selection.columns.values() for at in matches(names, column)}
                source = source[list(source.columns[sorted(wanted)])]
            found = self.on_partitions(lambda number, frame: scan(number, Table(frames=[frame])), source)
        return reader.with_absent_cells(list(chain(*found)), scanner)

    def _tensor_file(self, request: Request) -> StoredTensor:
        file, options = request.source, request.options
        header = tns.read_header(file, options)
        # An empty tensor of the same order refuses the same options, before any work is done.
        request.checked(SparseTensor([], [], (0,) * header.order, modes=options.modes or None))
        ((parts, counts, extent),) = self.map(partial(_stage_entries, self.space, header), [file])
        bases, shape = tns.resolve(file, header, extent, options)
        first, *labels = map(pd.RangeIndex, bases, bases + np.array(shape))
        sample, labelling = added_counts(counts), reader.Labelling("", first)
        records, _, ledger = shuffle(self.space, self.map, parts, sample, labelling, labels, ReadOptions())
        ledger.add("read", extent.entries, ledger.sums.get("kept", 0))
        ledger.check(options)
        empty = toolbox.renamed(
            SparseTensor([], [], shape, **tns.described(file, header, bases, options)), options
        )
        return commit_tensor(
            self.space.draft, records, empty.labels, attrs=empty.attrs, exposure=empty.exposure
        )

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """Return a function's result for each set of arguments: from the workers, if they see the data."""
        tasks = partial(_star, function), list(zip(*arguments, strict=True))
        try:
            return self.runner.map(*tasks)
        except (UnseenInputError, UnseenStoreError) as error:
            if not self.space.draft.is_open():
                raise self.space.draft.conflict() from None
            if self.runner is self.local:
                raise
            if isinstance(error, UnseenStoreError):
                self.runner = self.local
            work = "does the whole ingest" if self.runner is self.local else "reads it for them"
            logger.warning("%s This process %s.", error, work)
            return self.local.map(*tasks)


def _star(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    return function(*arguments)


def _require_same(files: Sequence[File]) -> None:
    """Raise unless this process sees the files that the caller listed. In a bucket, one is checked."""
    for file in files[:1] if files and is_remote(files[0].url) else files:
        with suppress(OSError):
            if file.entry.location.entries() == [file.entry]:
                continue
        raise UnseenInputError(f"The cluster's workers cannot see the input {file.url}, or it has changed.")


def _scan(scanner: reader.Scanner, number: int, table: Table) -> list[reader.Scanned]:
    _require_same(table.files)
    return list(scanner(table, str(number)))


def _interpret(
    space: Workspace, interpreter: reader.Interpreter, number: int, batch: StagedValue
) -> tuple[StagedValue, list[pd.Series], Ledger, Ledger]:
    space.require_open()
    options, (rows, ledger, marked) = interpreter.options, interpreter(batch.load())
    counts, first = [rows.counts(at, options) for at in range(len(rows.columns))], options.table_modes[0]
    # The samples are cut into ranges by a random part of their labels. Periods are all needed, to fill gaps.
    if not (first.date_bin or interpreter.observation.is_time(first)):
        counts[0] = sampled_counts(rows.columns[0])
    return space.stage(f"rows/{number}", rows), counts, ledger, marked


def _stage_entries(space: Workspace, header: tns.Header, file: File) -> tuple[Any, Any, tns.Extent]:
    _require_same([file])
    parts, counts, extent = [], [], tns.Extent.of(np.empty((header.order, 0), np.int32))
    groups = in_groups(tns.entry_batches(file, header), lambda batch: len(batch[1]), space.rows)
    for number, group in enumerate(groups):
        columns, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*group, strict=True))
        coded = [Coded.distinct(pd.Index(column.astype(np.int64))) for column in columns]
        parts.append(space.stage(f"rows/{number}", reader.Rows(coded, values)))
        counts.append(sampled_counts(coded[0]))
        extent += tns.Extent.of(columns)
    return parts, counts, extent
