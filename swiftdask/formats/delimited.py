"""CSV and its relatives, as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv

from swiftdask.formats.columns import ROWS_SEARCHED, column_positions, header_row
from swiftdask.formats.files import File
from swiftdask.formats.options import ReadOptions
from swiftdask.formats.text import read_head

# Where several split the rows equally well, the one that is rarest inside a cell comes first.
_SEPARATORS = "\t;,|"
_BLOCK_BYTES = 2**22
_CODED = pa.dictionary(pa.int32(), pa.string())


@dataclass(frozen=True)
class DelimitedFile:
    """A table in a text file.

    Attributes
    ----------
    header, lines_above
        The columns' names, and the number of lines above the first row of data.
    """

    file: File
    encoding: str
    separator: str
    header: list[str]
    lines_above: int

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
        lines_above, header = rows[header_row([cells for _, cells in rows], options.columns)]
        return cls(file, encoding, separator, [name.strip() for name in header], lines_above)

    def batches(self, columns: Sequence[str], value: str | None) -> Iterator[pa.RecordBatch]:
        """Yield the named columns, or else all. Those that hold labels are dictionary-encoded."""
        everything = [str(position) for position in range(len(self.header))]
        kept = list(map(str, column_positions(self.header, columns, self.file.name))) or everything
        coded = {position for position, name in zip(kept, columns, strict=False) if name != value}
        types = {position: _CODED if position in coded else pa.string() for position in kept}
        # An unclosed quote in the last column swallows the rest of the file without upsetting the parser.
        types.setdefault(everything[-1], pa.binary())
        last_cell: Any = ""
        for batch in self._parsed(everything, types):
            if batch.num_rows:
                last_cell = batch[everything[-1]][-1].as_py()
                yield batch.select(kept).rename_columns(columns or self.header)
        swallowed = pa.scalar(last_cell).cast(pa.binary()).as_py().splitlines()[1:2]
        if swallowed and swallowed[0].count(self.separator.encode()) == len(self.header) - 1:
            raise ValueError(f"{self.file.name} has a quote that is never closed, at {last_cell[:60]!r}.")

    def _parsed(self, names: list[str], types: dict[str, Any]) -> Iterator[pa.RecordBatch]:
        ragged = []

        def on_ragged_row(row: Any) -> str:
            if not row.text.replace(self.separator, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        reading = pyarrow.csv.ReadOptions(
            column_names=names, skip_rows=self.lines_above, encoding=self.encoding, block_size=_BLOCK_BYTES
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, invalid_row_handler=on_ragged_row
        )
        converting = pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types))
        with self.file.open() as stream:
            try:
                yield from pyarrow.csv.open_csv(stream, reading, parsing, converting)
            except (pa.ArrowInvalid, UnicodeError) as error:
                if ragged:
                    raise ValueError(self._ragged_message(ragged[0])) from None
                if isinstance(error, UnicodeError) or "UTF8" in str(error):
                    message = f"{self.file.name} is not all {self.encoding} text. Give its encoding."
                    raise ValueError(message) from None
                if "straddl" in str(error):
                    message = f"{self.file.name} has a row of over 4 MiB, or a quote that is never closed."
                    raise ValueError(message) from None
                if not re.search("Empty CSV|Could not skip", str(error)):  # These mean a header alone.
                    raise

    def _ragged_message(self, row: Any) -> str:
        line = f", line {row.number}," if row.number else ""
        return (
            f"{self.file.name}{line} has a row of {row.actual_columns} fields under a header of "
            f"{row.expected_columns}: {row.text[:100]!r}. Correct the row, and put in quotes any cell "
            f"that holds {self.separator!r}."
        )


def _first_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """Return the first rows that hold anything, each after the number of its last line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    with suppress(csv.Error):  # An overlong cell ends the sample. The parser proper judges it.
        for cells in islice(reader, ROWS_SEARCHED):
            if any(map(str.strip, cells)):
                rows.append((reader.line_num, cells))
    return rows


def _evenness(rows: list[tuple[int, list[str]]]) -> int:
    """Return the most rows that have the same number of cells, and more than one."""
    return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)
