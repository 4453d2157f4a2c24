"""Tensors in text files: FROSTT's ``.tns``, and the headers of ParTI, MLIR, Tensor Toolbox and GenTen."""

import io
import logging
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from swiftdask.io.companions import read_companions
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import ReadOptions, check_limit
from swiftdask.native.arrays import Floats, Indices
from swiftdask.tensor.checks import LONGEST_MODE
from swiftdask.tensor.sparse_tensor import SparseTensor

logger = logging.getLogger(__name__)

MATRIX_MARKET = "%%MatrixMarket"
KEYWORDS = ("sptensor", "ktensor", "tensor", MATRIX_MARKET)
SHAPE_COMMENT = "# 1-based, of shape"


@dataclass(frozen=True)
class Header:
    """What stands above a sparse tensor's entries. Whatever the file does not state is ``None``.

    Attributes
    ----------
    lines
        The number of lines above the first entry.
    first_row
        The first line's numbers, if they may be either an entry or the shape and the number of nonzeros.
    """

    dialect: str
    encoding: str | None
    lines: int
    order: int
    shape: tuple[int, ...] | None = None
    nnz: int | None = None
    base: int | None = None
    first_row: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Extent:
    """The number of entries in part of a file, and each mode's least and greatest index. Extents add up."""

    entries: int
    lowest: Indices
    highest: Indices

    @classmethod
    def of(cls, columns: Indices) -> "Extent":
        """Measure (modes, entries) indices."""
        return cls(
            columns.shape[1], columns.min(axis=1, initial=LONGEST_MODE), columns.max(axis=1, initial=0)
        )

    def __add__(self, other: "Extent") -> "Extent":
        lowest, highest = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Extent(self.entries + other.entries, lowest, highest)


def content_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the words of each line that is neither empty nor a comment."""
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if words := re.split("#|%|//", line, maxsplit=1)[0].split():
            yield number, words


def keyword(file: File, options: ReadOptions) -> str:
    """Return a text file's first word, with which Tensor Toolbox, GenTen and Matrix Market name a format."""
    text = next(file.text(options.encoding), "")
    if re.match(r"(?i)%+MatrixMarket", text):
        return MATRIX_MARKET
    return next(content_lines(text), (0, [""]))[1][0]


def looks_like_tensor(file: File, options: ReadOptions) -> bool:
    """Say whether a text file begins as a tensor does, and not with a table's header."""
    _, first = next(content_lines(next(file.text(options.encoding), "")), (0, [""]))
    return keyword(file, options) in KEYWORDS or all(re.fullmatch(r"\d[\d.eE+-]*", word) for word in first)


def read_header(file: File, options: ReadOptions) -> Header:
    """Tell a sparse tensor file's dialect from its first lines."""
    text, encoding = next(file.text(options.encoding), ""), options.encoding
    lines = list(islice(content_lines(text), 4))
    widths = [len(words) for _, words in lines]

    def integers(position: int, count: int, meaning: str) -> tuple[int, ...]:
        number, words = lines[position] if position < len(lines) else ("after the last", [])
        if len(words) != count or not all(map(str.isdecimal, words)):
            raise ValueError(
                f"{file.url}, line {number}, should give {meaning}, not {' '.join(words)[:80]!r}."
            )
        return tuple(map(int, words))

    if stated := re.match(rf"{SHAPE_COMMENT}((?: \d+)+)\s", text):
        shape = tuple(map(int, stated[1].split()))
        return Header("frostt", encoding, 1, len(shape), shape, base=1)
    if not lines:
        raise ValueError(f"{file.url} is empty.")
    if lines[0][1][0] == "sptensor":
        (order,) = integers(1, 1, "the number of modes")
        shape, (nnz,) = integers(2, order, f"{order} sizes"), integers(3, 1, "the number of nonzeros")
        base = {"indices-start-at-zero": 0, "indices-start-at-one": 1}.get(lines[0][1][-1])
        return Header("sptensor", encoding, lines[3][0], order, shape, nnz, base)
    if (widths[:2] == [widths[0], widths[0] + 1] and widths[0] > 2) or widths[:3] == [2, 3, 3]:
        return Header("frostt", encoding, lines[0][0], widths[0], integers(0, widths[0], "the shape"))
    if widths[0] <= 2:
        order, *count = integers(0, widths[0], "a header, or an entry's indices and value, between spaces")
        shape = integers(1, order, f"{order} sizes")
        return Header(
            "mlir" if count else "parti", encoding, lines[1][0], order, shape, count[0] if count else None
        )
    if options.header:
        *sizes, nnz = integers(0, widths[0], "the shape and the number of nonzeros")
        return Header("frostt", encoding, lines[0][0], len(sizes), tuple(sizes), nnz)
    doubtful = options.header is None and all(map(str.isdecimal, lines[0][1]))
    first_row = tuple(map(int, lines[0][1])) if doubtful else None
    return Header("frostt", encoding, lines[0][0] - 1, widths[0] - 1, first_row=first_row)


def entry_batches(file: File, header: Header) -> Iterator[tuple[Indices, Floats]]:
    """Yield (modes, entries) indices, as they are written, and values, from a block of text at a time."""
    passed, unfinished, newlines = 0, "", io.IncrementalNewlineDecoder(None, translate=True)
    for block in chain(file.text(header.encoding), ["\n"]):
        *lines, unfinished = (unfinished + newlines.decode(block)).split("\n")
        skipped = min(max(header.lines - passed, 0), len(lines))
        lines, passed = lines[skipped:], passed + skipped
        try:
            yield _entries(lines, header.order)
        except ValueError:
            position, fault = _first_fault(lines, header.order)
            raise ValueError(
                f"{file.url}, line {passed + position + 1}, {fault}: {lines[position][:80]!r}."
            ) from None
        passed += len(lines)


def _entries(lines: list[str], order: int) -> tuple[Indices, Floats]:
    malformed = ValueError(f"is not {order} indices and a value, between spaces")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Lines may all be comments.
        try:
            numbers = np.loadtxt(lines, ndmin=2)
        except ValueError:
            raise malformed from None
    if numbers.size and numbers.shape[1] != order + 1:
        raise malformed
    *indices, values = numbers.reshape(-1, order + 1).T
    with np.errstate(invalid="ignore"):
        columns = np.array(indices, dtype=np.int32)
    if not all(map(np.array_equal, columns, indices)) or columns.min(initial=0) < 0:
        raise ValueError(f"has an index that is not a whole number from 0 to {LONGEST_MODE:,}")
    if not np.isfinite(values).all():
        raise ValueError("has a value that is NaN or infinite")
    if values.min(initial=0) < 0:
        raise ValueError("has a negative value")
    return columns, values.copy()


def _first_fault(lines: list[str], order: int) -> tuple[int, str]:
    """Find, by halving, the first line that `_entries` refuses."""
    start, stop, fault = 0, len(lines), ""
    while not fault:
        middle = (start + stop + 1) // 2
        try:
            _entries(lines[start:middle], order)
            start = middle
        except ValueError as error:
            stop, fault = middle, str(error) if middle - start == 1 else ""
    return start, fault


def resolve(
    file: File, header: Header, extent: Extent, options: ReadOptions
) -> tuple[Indices, tuple[int, ...]]:
    """Return each mode's first index, and the shape, given the extent of all the entries."""
    if header.nnz not in (None, extent.entries):
        raise ValueError(
            f"{file.url} has {extent.entries:,} entries, but its header says {header.nnz:,}. "
            "It may have been cut short."
        )
    if header.first_row == (*extent.highest.tolist(), extent.entries - 1):
        raise ValueError(
            f"The first line of {file.url} may be an entry, or the shape and the number of nonzeros. "
            "Give header=False (--no-header) for an entry, or header=True (--header)."
        )
    base = header.base if options.index_base is None else options.index_base
    bases = np.broadcast_to(_bases(file, header, extent) if base is None else base, header.order).astype(
        np.int32
    )
    shape = header.shape or tuple((extent.highest - bases + 1).tolist())
    for mode, (first, size) in enumerate(zip(bases.tolist(), shape, strict=True)):
        for index in (extent.lowest[mode], extent.highest[mode]):
            if extent.entries and not first <= index < first + size:
                raise ValueError(
                    f"{file.url} has the index {index} in mode {mode}, which is out of range: "
                    f"the mode runs from {first} to {first + size - 1}. Check the header and index_base."
                )
    return bases, shape


def _bases(file: File, header: Header, extent: Extent) -> Indices | int:
    has_zero = extent.lowest == 0
    if header.shape is None:
        if has_zero.any() and not has_zero.all():
            logger.warning(
                "Only some modes of %s have an index 0, so the others are taken to start at 1, as SPLATT "
                "takes them. If they all start at 0, give index_base=0 (--index-base 0).",
                file.url,
            )
        return np.array(~has_zero, dtype=np.int32)
    if has_zero.any():
        return 0
    if header.dialect == "sptensor" and extent.entries and not (extent.highest >= header.shape).any():
        raise ValueError(
            f"The indices in {file.url} may start at 0 or at 1: none is 0, and none is its mode's size. "
            "Give index_base=1 (--index-base 1) for Tensor Toolbox, pyttb or SparTen, or 0 for GenTen."
        )
    return 1


def read_sparse(file: File, options: ReadOptions) -> SparseTensor:
    """Read a sparse tensor file into memory."""
    header = read_header(file, options)
    check_limit(header.nnz or 0, "rows", file.url)
    batches, extent = [], Extent.of(np.empty((header.order, 0), np.int32))
    for batch in entry_batches(file, header):
        batches.append(batch)
        extent += Extent.of(batch[0])
        check_limit(extent.entries, "rows", file.url)
    bases, shape = resolve(file, header, extent, options)
    columns, values = (np.concatenate(arrays, axis=-1) for arrays in zip(*batches, strict=True))
    return SparseTensor(columns.T - bases, values, shape, **described(file, header, bases, options))


def described(file: File, header: Header, bases: Indices, options: ReadOptions) -> dict[str, Any]:
    """Return the keywords of a file's `SparseTensor`. One that `export` wrote has labels and perhaps more."""
    keywords = read_companions(file, next(file.text(header.encoding), "")) or {"modes": options.modes or None}
    attrs = {"dialect": header.dialect, "index_base": bases.tolist()}
    return keywords | {"attrs": keywords.get("attrs", {}) | attrs}
