"""Tensors that share their samples, side by side: the labels, the exposure and the entries of the whole."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from swiftdask.io.tables import modes
from swiftdask.io.tables.coverage import Coverage
from swiftdask.io.tables.labels import telling_labels
from swiftdask.io.tables.ledger import Ledger
from swiftdask.io.tables.options import check_limit
from swiftdask.io.tables.reader import warn_of_spellings
from swiftdask.native.arrays import Array, Indices
from swiftdask.tensor.base import Tensor
from swiftdask.tensor.exposure import Exposure, ExposureTable
from swiftdask.tensor.index_maps import IndexMap
from swiftdask.tensor.labels import is_labelled, listing, locate_exactly
from swiftdask.tensor.parts import SEPARATOR, STACKED_MODE, Part, stacked_labels
from swiftdask.tensor.shards import sharded, stored
from swiftdask.tensor.sparse_tensor import SparseTensor
from swiftdask.tensor.stacked_exposure import part_exposure, stacked_exposure, uniform_exposure
from swiftdask.tensor.views import TensorView

logger = logging.getLogger(__name__)

_STACKED_NAME = "feature"


@dataclass(frozen=True)
class Stack:
    """Tensors that can be stacked, and all that is known of the result before their samples are joined."""

    tensors: Mapping[str, Tensor]
    parts: Mapping[str, Part]

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor], unobserved: str | Collection[str] = ()) -> Self:
        """Check the tensors. In the parts named `unobserved`, a sample that is absent was not observed."""
        if not tensors:
            raise ValueError("There is nothing to stack. Give a dict of tensors, by the names of the parts.")
        unobserved = [unobserved] if isinstance(unobserved, str) else unobserved
        if unknown := {*unobserved} - tensors.keys():
            raise ValueError(f"unobserved names {min(unknown)!r}, but the parts are {', '.join(tensors)}.")
        parts, start = {}, 0
        for name, tensor in tensors.items():
            _check_part(name, tensor, *next(iter(tensors.items())))
            column = tensor.modes[STACKED_MODE]
            span = range(start, start := start + tensor.shape[STACKED_MODE])
            parts[name] = Part(
                name, span, tensor.labels[column], column, tensor.attrs, name not in unobserved
            )
        return cls(tensors, parts)

    @property
    def first(self) -> Tensor:
        """The tensor after which the shared modes are named."""
        return next(iter(self.tensors.values()))

    @cached_property
    def labels(self) -> dict[str, pd.Index]:
        """The labels of every mode but the samples', by its name."""
        name = _STACKED_NAME
        while name in {self.first.modes[0], *self.first.modes[2:], *self.parts}:
            name += "_"
        further = {mode: self.joined(at) for at, mode in enumerate(self.first.modes) if at > STACKED_MODE}
        return {name: _side_by_side(self.parts)} | further

    @property
    def attrs(self) -> dict[str, Any]:
        """The description of each part, and the ledger of all the tables' rows."""
        own = [tensor.attrs for tensor in self.tensors.values()]
        ledger = Ledger.total(list(map(Ledger.from_attrs, own))).as_attrs()
        described = {name: part.described() for name, part in self.parts.items()}
        return {"parts": described} | (ledger if all("ledger" in attrs for attrs in own) else {})

    def is_aligned(self, mode: int) -> bool:
        """Say whether all the tensors have the same labels along a mode, in the same order."""
        first, *others = (stored(tensor.labels, tensor.modes[mode]) for tensor in self.tensors.values())
        if not all(is_labelled(labels) == is_labelled(first) for labels in others) or (
            not is_labelled(first) and any(len(labels) != len(first) for labels in others)
        ):
            raise ValueError(
                f"Some parts have no labels for {self.first.modes[mode]}, so they are joined by position. "
                "Give every part labels, or give none any and all the same length."
            )
        first, *others = (sharded(tensor.labels, tensor.modes[mode]) for tensor in self.tensors.values())
        return all(
            len(labels) == len(first)
            and all(map(pd.Index.equals, first.parts(), labels.parts(first.lengths)))
            for labels in others
        )

    def joined(self, mode: int) -> pd.Index:
        """Return the labels that any of the tensors has along a mode that they share."""
        indexes = [tensor.labels[tensor.modes[mode]] for tensor in self.tensors.values()]
        if self.is_aligned(mode):
            return indexes[0]
        # Between the labels of samples nothing is filled in, even if they are periods.
        return modes.labels_of_all(indexes, self.first.modes[mode], self.first.attrs if mode else {})

    def moves(self, name: str) -> list[Array]:
        """Return, for each mode but the samples', the stack's index for each of a part's."""
        further = (
            self._positions(name, at, joined) for at, joined in enumerate(self.labels.values(), 1) if at > 1
        )
        return [np.array(self.parts[name].span, np.int32), *further]

    def examples(self, mode: int) -> list[pd.Index]:
        """Return a label of each tensor along a mode, from which their common type follows."""
        shards = (sharded(tensor.labels, tensor.modes[mode]) for tensor in self.tensors.values())
        return [telling_labels(next(own.parts())) for own in shards]

    def _positions(self, name: str, mode: int, joined: pd.Index) -> Indices:
        """Return where a part's labels lie among the `joined` ones of a shared mode."""
        own = self.tensors[name].labels[self.tensors[name].modes[mode]]
        if own.equals(joined):
            return np.arange(len(own), dtype=np.int32)
        return locate_exactly(modes.in_one_type([own, *self.examples(mode)])[0], joined)

    def exposure(self, samples: Any) -> Exposure | None:
        """Return the exposure of the stack, whose samples' labels are an index or are in shards."""
        tables = {}
        for name, tensor in self.tensors.items():
            shape = [len(samples), len(self.parts[name].span), *map(len, list(self.labels.values())[1:])]
            if tensor.exposure is None and not any(self._hides_absent(name, at) for at in range(tensor.ndim)):
                tables[name] = uniform_exposure(shape, 1)
            else:
                samples = samples if isinstance(samples, pd.Index) else samples.load()
                tables[name] = self._widened(name, [samples, *self.labels.values()])
        return stacked_exposure(tables)

    def _widened(self, name: str, labels: Sequence[pd.Index]) -> ExposureTable:
        """Return a part's exposure over the stack's `labels` of the shared modes."""
        tensor = self.tensors[name]
        ((_, table),) = (tensor.exposure or uniform_exposure(tensor.shape, 1)).tables
        sources = {mode: np.full(len(labels[mode]), -1) for mode in (0, *range(2, tensor.ndim))}
        for mode, old in sources.items():
            old[self._positions(name, mode, labels[mode])] = np.arange(tensor.shape[mode])
            table = table.take(mode, old)
        if tensor.ndim > 2 and (outages := _open_outages(tensor, labels)) is not None:
            table = outages.take(0, sources[0])
        for mode, old in sources.items():
            table = table.hiding(mode, np.flatnonzero(old < 0)) if self._hides_absent(name, mode) else table
        return table

    def _hides_absent(self, name: str, mode: int) -> bool:
        """Say whether the labels that a part lacks along a mode are unobserved, as beyond a window."""
        tensor = self.tensors[name]
        if mode == 0:
            return not self.parts[name].zero_if_absent
        return (
            mode > STACKED_MODE
            and has_window(tensor.attrs)
            and modes.is_time(tensor.modes[mode], tensor.attrs)
        )

    def report(self, n_samples: int) -> None:
        """Say how many samples each part lacks, and warn if none is in two parts."""
        for name, tensor in self.tensors.items():
            if lacking := n_samples - len(tensor):
                counts = f"{lacking:,} of {n_samples:,}"
                fate = "zeros" if self.parts[name].zero_if_absent else "unobserved"
                logger.info("The part %s lacks %s samples, which are %s there.", name, counts, fate)
        if n_samples == sum(sizes := list(map(len, self.tensors.values()))) > max(sizes):
            logger.warning(
                "No sample is in two of the parts. Check that the tables spell their labels alike."
            )

    def in_memory(self) -> SparseTensor:
        """Return the stacked tensor."""
        check_limit(sum(tensor.nnz for tensor in self.tensors.values()), "rows", "The stack", "Give output.")
        samples, columns = self.joined(0), []
        for name, tensor in self.tensors.items():
            moves = [self._positions(name, 0, samples), *self.moves(name)]
            columns.append(np.array(list(map(np.take, moves, tensor.coords.T))))
        self.report(len(samples))
        if len(samples) > len(self.first):
            warn_of_spellings(self.first.modes[0], samples)
        labels = {self.first.modes[0]: samples} | self.labels
        return SparseTensor(
            np.hstack(columns).T,
            np.concatenate([tensor.values for tensor in self.tensors.values()]),
            list(map(len, labels.values())),
            modes=list(labels),
            labels=labels,
            attrs=self.attrs,
            exposure=self.exposure(samples),
        )


def has_window(attrs: Mapping[str, Any]) -> bool:
    """Say whether a tensor's table was read with a window."""
    return bool(attrs.get("window") or attrs.get("read", {}).get("window"))


def with_parts_of(tensor: Tensor, parts: Mapping[str, Part]) -> Tensor:
    """Return a stacked tensor with a model's parts, in their order. One that it lacks is unobserved."""
    if list(tensor.parts) == list(parts):
        return tensor
    if not tensor.parts or tensor.parts.keys() - parts.keys():
        raise ValueError(
            f"The earlier data have the parts {', '.join(parts)}, but the new data have "
            f"{', '.join(tensor.parts) or 'none'}. Give the new data by part, as "
            "read({part: source}, like=model), or PART=PATH on the command line."
        )
    chosen = {name: tensor.parts.get(name, part) for name, part in parts.items()}
    labels, tables = _side_by_side(chosen), {}
    for name, part in chosen.items():
        own = part_exposure(tensor.exposure, part) if name in tensor.parts else None
        shape = len(tensor), len(part.span), *tensor.shape[2:]
        ((_, tables[name]),) = (own or uniform_exposure(shape, name in tensor.parts)).tables
    name = tensor.modes[STACKED_MODE]
    moved = IndexMap.of(locate_exactly(tensor.labels[name], labels))
    view = TensorView(tensor, {STACKED_MODE: moved}, {name: labels.rename(name)})
    view.attrs = tensor.attrs | {"parts": {name: part.described() for name, part in chosen.items()}}
    view.exposure = stacked_exposure(tables)
    return view.load() if isinstance(tensor, SparseTensor) else view


def _side_by_side(parts: Mapping[str, Part]) -> pd.Index:
    first, *others = (stacked_labels(name, part.labels) for name, part in parts.items())
    if not (labels := first.append(others)).is_unique:
        raise ValueError(
            f"Two labels are both written {listing(labels[labels.duplicated()][:1])}. Rename one."
        )
    return labels


def _open_outages(tensor: Tensor, labels: Sequence[pd.Index]) -> ExposureTable | None:
    """Return a part's exposure over the further modes of a stack, if its ``missing`` spans may reach them."""
    coverages: Sequence[Coverage] = tensor.coverages
    if has_window(tensor.attrs) or not any(coverage.fill == 1 and coverage.ends for coverage in coverages):
        return None
    own = list(tensor.labels.values())
    if any(ours.dtype != joined.dtype for ours, joined in zip(own[2:], labels[2:], strict=True)):
        raise ValueError("A part with missing spans needs the others' time in its own type. Save them alike.")
    tables = [coverage.exposure([*own[:2], *labels[2:]]) for coverage in coverages]  # One for each append.
    runs = map(
        np.hstack, zip(*((table.starts, table.lengths, table.weights) for table in tables), strict=True)
    )
    starts, lengths, weights = runs
    return Exposure.of(tables[0].shape, tables[0].modes, starts, lengths, weights, tables[0].fill)


def _check_part(name: Any, tensor: Tensor, first_name: str, first: Tensor) -> None:
    if (
        not (isinstance(name, str) and name)
        or SEPARATOR in name
        or name in (first.modes[0], *first.modes[2:])
    ):
        raise ValueError(
            f"A part cannot be named {name!r}. Its name must be text without {SEPARATOR!r}, and differ from "
            "those of the shared modes."
        )
    if tensor.parts:
        raise ValueError(f"The part {name} is stacked already. Give each of its own as tensor.part(name).")
    is_misplaced = any(
        mode in first.modes and first.modes.index(mode) != at for at, mode in enumerate(tensor.modes)
    )
    if tensor.ndim != first.ndim or is_misplaced:
        raise ValueError(
            f"The part {name} has the modes {', '.join(tensor.modes)}, but {first_name} has "
            f"{', '.join(first.modes)}. Parts share every mode but the second, in one order. To keep a "
            "window without a mode of time, name the column with along (--along)."
        )
    for own, other in zip(tensor.modes[2:], first.modes[2:], strict=True):
        if (
            (ours := _meaning(own, tensor.attrs)) != (theirs := _meaning(other, first.attrs))
            and ours
            and theirs
        ):
            raise ValueError(
                f"In the part {name}, {own} holds {ours}, but in {first_name}, {other} holds {theirs}. "
                "Read both with the same bins, and with an origin or without."
            )


def _meaning(name: str, attrs: Mapping[str, Any]) -> str:
    """Describe the labels of a mode of time. Different bins share labels, as a week and its Monday do."""
    date_bin = modes.mode_as_read(name, attrs).date_bin
    return f"bins of {date_bin}" + " from an origin" * modes.is_from_origin(name, attrs) if date_bin else ""
