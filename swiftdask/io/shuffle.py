"""The shuffle of an ingest, and the workspace through which its tasks hand on their rows.

Rows are dealt out by ranges of samples. Each range orders its own samples, and then writes their labels and
the blocks of every mode. So no process holds all the samples, and all modes are cut at the same ones.
"""

import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from swiftdask.io.errors import StoreError
from swiftdask.io.locations import Location
from swiftdask.io.stores.archive import Draft
from swiftdask.io.stores.arrays import narrowed, raw_bytes
from swiftdask.io.stores.blocks import BlockRecord
from swiftdask.io.stores.encoding import Json, decode, encode
from swiftdask.io.stores.tensor_store import write_entries
from swiftdask.io.tables.labels import Coded, alike, gap_words, natural_order, sort_keys
from swiftdask.io.tables.ledger import Ledger
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.reader import Labelling, Rows, numbered, warn_of_spellings
from swiftdask.io.tables.sources import Batch, in_groups
from swiftdask.native.arrays import Array
from swiftdask.tensor.blocks import BLOCKS_A_MODE
from swiftdask.tensor.ordering import lexical_order
from swiftdask.tensor.shards import Sharded
from swiftdask.tensor.sparse_tensor import canonical_entries

logger = logging.getLogger(__name__)

# Ranges that are cut from this many labels of each batch differ in size by a few percent.
_SAMPLED_LABELS = 1024
_LENGTH_BYTES = 8
_STAGED_CLASSES = {kind.__name__: kind for kind in (Batch, Coded, Rows)}


class UnseenStoreError(StoreError):
    """A task does not see the store that the caller has begun."""


class StagedValue(NamedTuple):
    """A staged value: some bytes of a file."""

    file: Location
    start: int
    stop: int

    def load(self) -> Any:
        content = self.file.read((self.start, self.stop))
        encoded = content[-_LENGTH_BYTES - int.from_bytes(content[-_LENGTH_BYTES:]) : -_LENGTH_BYTES]

        def unpacked(record: Json) -> Array:
            start, stop, narrow, dtype = record
            return np.frombuffer(content[start:stop], narrow).astype(dtype)

        return decode(json.loads(bytes(encoded)), unpacked, classes=_STAGED_CLASSES)


def _packed(value: Any) -> list[Any]:
    """Return a staged value's buffers: its arrays, narrowed, the rest as JSON, and that JSON's length."""
    buffers: list[Any] = []

    def pack(_: str, array: Array) -> Json:
        start, narrow = sum(map(len, buffers)), narrowed(array)
        buffers.append(raw_bytes(narrow))
        return [start, start + narrow.nbytes, *(a.dtype.newbyteorder("<").str for a in (narrow, array))]

    encoded = json.dumps(encode(value, "The table", pack, classes=_STAGED_CLASSES)).encode()
    return [*buffers, encoded, len(encoded).to_bytes(_LENGTH_BYTES)]


@dataclass(frozen=True)
class Workspace:
    """An unfinished store, in which tasks of about `rows` rows stage their work. It goes if they fail."""

    draft: Draft
    rows: int

    @property
    def folder(self) -> Location:
        """Where the work is staged."""
        return self.draft.root / self.draft.generation / "staged"

    def stage(self, name: str, value: Any) -> StagedValue:
        """Write a value under a name of its own. It may be repeated."""
        return StagedValue(self.folder / name, *self.stage_all(name, [value]))

    def stage_all(self, name: str, values: Iterable[Any]) -> list[int]:
        """Write values to one file, and return the offsets between them. None takes no room."""
        self.require_open()
        offsets = [0]
        with (self.folder / name).writing() as stream:
            for value in values:
                stream.writelines([] if value is None else _packed(value))
                offsets.append(stream.tell())
        if not self.draft.is_open():  # The ingest has failed meanwhile, and has tidied up already.
            (self.draft.root / self.draft.generation).remove()
        return offsets

    def require_open(self) -> None:
        """Raise unless this process sees the store. This also stops the tasks of a failed ingest."""
        with suppress(OSError):
            if self.draft.is_open():
                return
        raise UnseenStoreError(
            f"The cluster's workers cannot see the unfinished store {self.draft.root}, or it is gone. "
            "Give a store on a shared file system, or in an object store for which they have credentials."
        )


def sampled_counts(column: Coded) -> pd.Series:
    """Return some of a column's labels, each with the number of rows that it stands for."""
    if len(column.labels) <= _SAMPLED_LABELS:
        return column.counts()
    rows = np.random.default_rng(0).integers(len(column.codes), size=_SAMPLED_LABELS)
    return column.take(rows).counts() * (len(column.codes) / _SAMPLED_LABELS)


@dataclass(frozen=True)
class _Ranges:
    """Ranges of samples in their order. Each but the first starts at one of `splitters`."""

    splitters: pd.Index
    spelt: str

    @classmethod
    def through(cls, counts: pd.Series, spelt: str, rows: int) -> "_Ranges":
        """Cut ranges of about `rows` rows, given `sampled_counts`."""
        labels = natural_order(counts.index, spelt)
        weights = counts.to_numpy()[Coded.each(labels).positions(counts.index)]
        return cls(labels[np.flatnonzero(np.diff((np.cumsum(weights) - weights) // rows)) + 1], spelt)

    def __len__(self) -> int:
        return len(self.splitters) + 1

    def of(self, labels: pd.Index) -> Array:
        """Return the range of each label."""
        keys, bounds = sort_keys(labels, self.spelt), sort_keys(self.splitters, self.spelt)
        ranges, is_plain = np.searchsorted(bounds, keys, "right").astype(np.int32), np.isnan(keys)
        plain = self.splitters[np.isnan(bounds)].to_numpy(object)
        ranges[is_plain] -= len(plain) - np.searchsorted(plain, labels[is_plain].to_numpy(object), "right")
        return ranges

    def members(self, ranges: Array) -> list[Array]:
        """Return the positions at which each range occurs."""
        return np.split(lexical_order([ranges]), np.cumsum(np.bincount(ranges, minlength=len(self)))[:-1])

    def split(self, labels: pd.Index) -> list[pd.Index]:
        """Return each range's part of some labels."""
        if isinstance(labels, pd.RangeIndex):
            return [labels[slice(*ends)] for ends in pairwise([0, *(self.splitters - labels.start), None])]
        return [labels[held] for held in self.members(self.of(labels))]


@dataclass(frozen=True)
class _Range:
    """One range of samples.

    Attributes
    ----------
    offsets
        (parts, 3). In each part's file, the ends of the range's counted labels and of its rows.
    """

    space: Workspace
    number: int
    offsets: Array

    def pieces(self, values: int = 2) -> Iterator[list[Any]]:
        """Yield the items of the first `values` of each of its pieces."""
        self.space.require_open()
        for part in np.flatnonzero(self.offsets[:, -1] > self.offsets[:, 0]):
            file, ends = self.space.folder / f"pieces/{part}", self.offsets[part, : values + 1].tolist()
            yield [item for start, stop in pairwise(ends) for item in StagedValue(file, start, stop).load()]


def shuffle(
    space: Workspace,
    run: Callable[..., list[Any]],
    parts: Sequence[StagedValue],
    sample: pd.Series,
    labelling: Labelling,
    labels: Sequence[pd.Index],
    options: ReadOptions,
) -> tuple[list[BlockRecord], Sharded, Ledger]:
    """Write the blocks and the samples' labels, and return those and the ledger of the rows kept and rare.

    Parameters
    ----------
    space, run, parts
        The workspace, a parallel ``map``, and the staged `Rows`.
    sample, labelling
        The parts' `sampled_counts` of the first mode, and how that mode gets its labels.
    labels
        Those of the other modes.
    """
    cuts = _Ranges.through(sample, labelling.spelt, space.rows)
    logger.info("Sorting the rows by sample.")
    offsets = np.array(run(partial(_deal, space, cuts, labels, options), range(len(parts)), parts))
    (space.folder / "rows").remove()
    ranges = [_Range(space, at, offsets[:, 2 * at : 2 * at + 3]) for at in range(len(cuts))]
    own = [replace(labelling, listed=listed) for listed in cuts.split(labelling.listed)]
    shards, doubts = zip(*run(_write_labels, ranges, own), strict=True)
    warn_of_spellings(labelling.name, sample.index.append([*filter(len, doubts)]).unique())

    *starts, samples = np.cumsum([0, *map(len, shards)]).tolist()
    shape, most_blocks = (samples, *map(len, labels)), math.ceil(BLOCKS_A_MODE / len(ranges))
    logger.info("Writing a tensor of shape %s.", " x ".join(f"{size:,}" for size in shape))
    write = partial(_write_blocks, shape, options.aggregate == "binary", most_blocks)
    records, ledgers = zip(*run(write, ranges, shards, starts), strict=True)
    space.folder.remove()
    return list(chain(*records)), Sharded([*filter(len, shards)] or shards[:1]), Ledger.total(ledgers)


def _deal(
    space: Workspace,
    cuts: _Ranges,
    labels: Sequence[pd.Index],
    options: ReadOptions,
    number: int,
    part: StagedValue,
) -> list[int]:
    """Stage each range's piece of a part, with the other modes numbered."""
    space.require_open()
    rows = part.load()
    samples, counts = rows.columns[0], rows.counts(0, options).to_numpy()
    others = np.array(list(map(Coded.positions, rows.columns[1:], labels)))
    ranges, codes = cuts.of(samples.labels), np.empty(len(counts), np.int32)

    def pieces() -> Iterator[Any]:
        for held, chosen in zip(cuts.members(ranges), cuts.members(ranges[samples.codes]), strict=True):
            codes[held] = np.arange(len(held))
            own = codes[samples.codes[chosen]], others[:, chosen], rows.values[chosen]
            yield from [(samples.labels[held], counts[held]), own] if len(held) else [None, None]

    return space.stage_all(f"pieces/{number}", pieces())


def _write_labels(samples: _Range, labelling: Labelling) -> tuple[Any, pd.Index]:
    """Return the shard of a range's labels, and any of them that deserve a warning."""
    labels = labelling([pd.Series(counts, held) for held, counts in samples.pieces(1)])
    doubts = alike(labels).append(gap_words(labels))
    return samples.space.draft.write_shard(f"samples-{samples.number}", labels), doubts


@np.errstate(over="ignore")  # The ledger reports a sum that is infinite.
def _write_blocks(
    shape: tuple[int, ...], is_binary: bool, most_blocks: int, samples: _Range, shard: Any, start: int
) -> tuple[list[BlockRecord], Ledger]:
    labels, ledger, draft = shard.load(), Ledger(), samples.space.draft
    columns, values = np.empty((len(shape), 0), np.int32), np.empty(0)
    # Repeats are added up as they come, for one sample may have more rows than fit in memory.
    for group in in_groups(samples.pieces(), lambda piece: len(piece[-1]), 2 * samples.space.rows):
        held, _, codes, others, own = zip(*group, strict=True)
        first = Coded.joined(list(map(Coded, codes, held))).positions(labels)
        indices, kept = numbered([first, *np.hstack(others)], np.concatenate(own), ledger)
        ledger.enter("kept", kept)
        indices[0] += start
        columns, values = canonical_entries(np.hstack([columns, indices]), np.concatenate([values, kept]))
    values = np.ones(len(values)) if is_binary else values
    return write_entries(draft, f"range-{samples.number}", columns, values, shape, most_blocks), ledger
