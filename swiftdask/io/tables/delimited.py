"""CSV and its relatives, as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.csv

from swiftdask.io.tables.columns import ROWS_SEARCHED, column_positions, header_row
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import ReadOptions
from swiftdask.io.tables.text import read_head

# Where several split the rows equally well, the one that is rarest inside a cell comes first.
_SEPARATORS = "\t;,|"
_BLOCK_CHARACTERS = 2**22
_CODED = pa.dictionary(pa.int32(), pa.string())
# Database shells draw a rule under the header and count the rows, and DOS ends a file with a mark.
_DECORATION = re.compile(r"[-+=|,;\s]*--[-+=|,;\s]*|\(\d+ rows?( affected)?\)|\x1a")


@dataclass(frozen=True)
class DelimitedFile:
    """A table in a text file.

    Attributes
    ----------
    header, lines_above
        The columns' names, and the number of lines above the first row of data.
    pads_quotes
        Whether spaces come between a separator and a quoted cell.
    """

    file: File
    encoding: str
    separator: str
    header: list[str]
    lines_above: int
    pads_quotes: bool

    @classmethod
    def inspect(cls, file: File, options: ReadOptions) -> "DelimitedFile":
        """Find how a file is laid out, from its first lines."""
        text, encoding = read_head(file, options.encoding)
        stated = re.match(r'"?sep=(.)"?\s', text)
        separator = options.separator or (stated[1] if stated else None)
        separator = separator or max(_SEPARATORS, key=lambda mark: _evenness(_first_rows(text, mark)))
        rows = _first_rows(text, separator)
        if not rows:
            raise ValueError(f"{file.name} is empty.")
        position = header_row([cells for _, cells in rows], options.columns)
        (lines_above, header), *below = rows[position:]
        rule = "".join(below[0][1]) if below else ""
        if _DECORATION.fullmatch(rule) and len(rule) >= sum(len(name.strip()) for name in header):
            (lines_above, _), *below = below
        # Some programs end only the header with a separator, and some only the rows.
        if (
            len(widths := {len(cells) for _, cells in below}) == 1
            and abs((width := widths.pop()) - len(header)) == 1
        ):
            longer = [header] if len(header) > width else [cells for _, cells in below]
            if not any(cells[-1].strip() for cells in longer):
                header = [*header, ""][:width]
        pads_quotes = bool(re.search(rf'{re.escape(separator)} +"', text)) and any(
            cell.lstrip().startswith('"') and cell[0] == " "
            for _, cells in _first_rows(text, separator, skips_spaces=False)
            for cell in cells
        )
        return cls(file, encoding, separator, [name.strip() for name in header], lines_above, pads_quotes)

    def batches(self, columns: Sequence[str], value: str | None) -> Iterator[pa.RecordBatch]:
        """Yield the named columns, or else all. Those that hold labels are dictionary-encoded."""
        everything = range(len(self.header))
        kept = column_positions(self.header, columns, self.file.name) or everything
        names = columns or self.header
        types = {
            str(position): _CODED if columns and name != value else pa.string()
            for position, name in zip(kept, names, strict=True)
        }
        # Arrow's own streaming reads ahead on threads, which hang or abort an exiting interpreter when the
        # stream is Python's. So it is given one block at a time.
        with self.file.open() as stream:
            line, unfinished = self.lines_above + 1, ""
            for block in chain(self._blocks(stream), ["\n"]):
                text = self._unpadded(unfinished + block) if self.pads_quotes else unfinished + block
                table, unfinished = self._parse(text, line, types)
                lines = _line_breaks(text) - _line_breaks(unfinished)
                if lines > len(table) and '"' in text:
                    self._check_quotes(text, line)
                yield from table.rename_columns(names).to_batches()
                line += lines
                if len(unfinished) > _BLOCK_CHARACTERS:
                    break
        if unfinished:
            raise ValueError(
                f"{self.file.name}, line {line}, has a quote that is never closed, or a row of over "
                f"{_BLOCK_CHARACTERS:,} characters: {unfinished[:60]!r}."
            )

    def _blocks(self, stream: Any) -> Iterator[str]:
        text = io.TextIOWrapper(stream, self.encoding, newline="")
        try:
            for _ in range(self.lines_above):
                text.readline()
            while block := text.read(_BLOCK_CHARACTERS):
                yield block + text.read(block.endswith("\r"))
        except UnicodeError:
            raise ValueError(
                f"{self.file.name} is not all {self.encoding} text. Give its encoding."
            ) from None

    def _unpadded(self, text: str) -> str:
        mark = re.escape(self.separator)
        return re.sub(rf'(?<![^{mark}\r\n]) *+("(?:[^"]++|"")*+"?)', r"\1", text)

    def _check_quotes(self, text: str, line: int) -> None:
        """Refuse a cell of several lines that goes on after its closing quote: it has swallowed rows."""
        mark = re.escape(self.separator)
        opening, rest = rf'"(?<![^{mark}\r\n]")', rf'(?:[^"]++|"")*+(?:" *+(?![^{mark}\r\n])|\Z)'
        sound = re.match(rf'(?:[^"]++|{opening}(?:(?:[^"\r\n]++|"")*+"|{rest})|(?<=[^{mark}\r\n])")*+', text)
        if sound and (start := sound.end()) < len(text):
            raise ValueError(
                f"{self.file.name}, line {line + _line_breaks(text[:start])}, has a quote that runs on into "
                f"the rows below: {text[start : start + 60]!r}. Close it or take it out."
            )

    def _parse(self, text: str, line: int, types: dict[str, Any]) -> tuple[pa.Table, str]:
        """Return the whole rows in text that begins on `line`, and the unfinished row after them."""
        # This makes the last row too wide, even if it stops inside quotes, so the parser hands it back.
        ending = '\x1e"' + self.separator * len(self.header) + "\x1e"
        ragged = []

        def on_ragged_row(row: Any) -> str:
            if row.text.replace(self.separator, "").strip() and not _DECORATION.fullmatch(row.text):
                ragged.append(row)
            return "error" if len(ragged) > 1 else "skip"

        content = pa.BufferOutputStream()
        content.write((text + ending).encode())
        names = list(map(str, range(len(self.header))))
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content.getvalue()),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
                ),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
            )
            return table, ragged[0].text.removesuffix(ending)
        raise ValueError(self._ragged_message(ragged[0], text, line))

    def _ragged_message(self, row: Any, text: str, line: int) -> str:
        found = re.search(
            rf"(?<![^\r\n]){re.escape(row.text[:1000])}" + "[\r\n]" * (len(row.text) < 1000), text
        )
        return (
            f"{self.file.name}, line {line + _line_breaks(text[: found.start() if found else 0])}, has "
            f"{row.actual_columns} fields under a header of {row.expected_columns}: {row.text[:100]!r}. "
            f"Correct the row, and put in quotes any cell that holds {self.separator!r}."
        )


def _line_breaks(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _first_rows(text: str, separator: str, *, skips_spaces: bool = True) -> list[tuple[int, list[str]]]:
    """Return the first rows that hold anything, each after the number of its last line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=skips_spaces)
    rows = []
    with suppress(csv.Error):  # An overlong cell ends the sample. The parser proper judges it.
        for cells in islice(reader, ROWS_SEARCHED):
            if any(map(str.strip, cells)):
                rows.append((reader.line_num, cells))
    return rows


def _evenness(rows: list[tuple[int, list[str]]]) -> int:
    """Return the most rows that have the same number of cells, and more than one."""
    return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)
