"""Stacking out of core: each part's batches are staged as rows, and shuffled by sample as an ingest's are."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from swiftdask.io.ingest import Ingest
from swiftdask.io.shuffle import StagedValue, Workspace, sampled_counts, shuffle
from swiftdask.io.stacking import Stack
from swiftdask.io.stores.tensor_store import StoredTensor, commit_tensor
from swiftdask.io.tables.labels import Coded, added_counts, spelling
from swiftdask.io.tables.modes import in_one_type
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.reader import Labelling, Rows
from swiftdask.native.arrays import Array
from swiftdask.tensor.shards import Sharded, sharded, stored
from swiftdask.tensor.views import SampleBatch, batches


def write_stack(stack: Stack, ingest: Ingest) -> StoredTensor:
    """Write a stack to the ingest's store. No process holds all the entries.

    Nor does any hold all the samples' labels, unless the stack has an exposure.
    """
    name, is_aligned = stack.first.modes[0], stack.is_aligned(0)
    labels = {part: sharded(tensor.labels, tensor.modes[0]) for part, tensor in stack.tensors.items()}
    examples = stack.examples(0)
    if is_aligned:  # The samples keep their order, so they are shuffled by position.
        labels, examples = dict.fromkeys(labels, Sharded.of(pd.RangeIndex(len(stack.first)))), []
    tasks = []
    for part, tensor in stack.tensors.items():
        moves = stack.moves(part)
        for batch in batches(tensor):
            bare = replace(
                batch, labels=dict.fromkeys(tensor.modes, pd.RangeIndex(0)), attrs={}, exposure=None
            )
            tasks.append((bare, labels[part][batch.samples.start : batch.samples.stop], moves))

    numbered = [pd.RangeIndex(len(index)) for index in stack.labels.values()]
    stage = partial(_stage, ingest.space, examples, numbered)
    staged, counts = zip(*ingest.map(stage, range(len(tasks)), *zip(*tasks, strict=True)), strict=True)
    sample = added_counts(counts)
    listed = pd.RangeIndex(len(stack.first)) if is_aligned else pd.Index(sample.index.take([]))
    labelling = Labelling(name, listed, spelt=spelling(sample.index, None))
    records, joined, _ = shuffle(ingest.space, ingest.map, staged, sample, labelling, numbered, ReadOptions())

    samples: Any = stored(stack.first.labels, name) if is_aligned else joined
    stack.report(len(samples))
    whole, exposure = {name: samples} | stack.labels, stack.exposure(samples)
    return commit_tensor(ingest.space.draft, records, whole, attrs=stack.attrs, exposure=exposure)


def _stage(
    space: Workspace,
    examples: list[pd.Index],
    numbered: Sequence[pd.Index],
    number: int,
    batch: SampleBatch,
    labels: Sharded,
    moves: list[Array],
) -> tuple[StagedValue, pd.Series]:
    """Stage a batch's entries as rows, and return those and some of their samples.

    The samples' labels take the type that they share with the `examples` of every part's.
    """
    space.require_open()
    columns, values = batch.entries()
    columns[0] -= batch.samples.start
    columns[1:] = list(map(np.take, moves, columns[1:]))
    # A sample without entries gets a row of zero, so that it keeps its place.
    empty = np.setdiff1d(np.arange(len(labels), dtype=np.int32), columns[0])
    columns = np.hstack([columns, np.pad(empty[None], [(0, len(moves)), (0, 0)])])
    samples = in_one_type([labels.load(), *examples])[0]
    samples = pd.Index(samples.to_numpy()) if isinstance(samples, pd.RangeIndex) else samples
    rows = Rows(list(map(Coded, columns, [samples, *numbered])), np.pad(values, (0, len(empty))))
    return space.stage(f"rows/{number}", rows), sampled_counts(rows.columns[0])
