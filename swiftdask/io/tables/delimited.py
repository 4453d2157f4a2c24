"""CSV and its relatives. The first lines settle a file's layout, and Arrow parses its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from swiftdask.io.tables import files
from swiftdask.io.tables.columns import ROWS_SEARCHED, Chunk, ColumnSelection, can_repeat, matches
from swiftdask.io.tables.formulas import unguarded
from swiftdask.io.tables.options import ReadOptions

# Lines that are not data: a database shell's rule under the header and count of rows, and DOS's Ctrl-Z.
_DECORATION = re.compile(r"[-+=|,;\s]*--[-+=|,;\s]*|\(\d+ rows?( affected)?\)|\x1a")
_QUOTED = {"double": r'"[^"]*(?:""[^"]*)*"', "backslash": r'"[^"\\]*(?:\\[\s\S][^"\\]*)*"'}
_QUOTING_ADVICE = (
    "Put the cell in quotes, with its own quotes doubled. Or for the main table give quoting (--quoting): "
    "'double', 'backslash', or 'none' if quotes are text."
)
_ROW_NAMES_ADVICE = "If the rows begin with R's row names, begin the header with a name for those."
_SHORT_HEADER_ADVICE = f"{_ROW_NAMES_ADVICE} Otherwise end the header with a separator."


@dataclass(frozen=True)
class TextLayout:
    """How a text file holds a table.

    Attributes
    ----------
    preamble, header_line
        All the text above the first row of data, and the part of it that names the columns.
    trusts_quotes
        Whether quotes are known to enclose cells. Only then may a quoted cell hold lines that look like rows.
    is_fitted
        Whether `header` has gained or lost an empty name, in order to be as wide as this file's rows.
    """

    separator: str
    quoting: str
    header: list[str]
    preamble: str
    header_line: str
    selected: dict[int, str]
    trusts_quotes: bool
    is_fitted: bool

    @classmethod
    def of(cls, text: str, name: str, selection: ColumnSelection, options: ReadOptions) -> Self:
        """Settle the layout of the file that begins with `text`."""
        if text.count("\0") > 8:
            raise ValueError(f"{name} is not text. {files.FORMAT_ADVICE}")
        lines = list(islice(io.StringIO(text, newline=""), ROWS_SEARCHED))
        stated = re.match(r'"?sep=([^"])"?[ ,;]*[\r\n]', text)
        # Of separators that split the rows equally well, the first wins, as it is the rarest inside cells.
        marks = options.separator or (stated[1] if stated else "\t;,|")
        evenness = {mark: _rows_of_equal_width(_first_rows(lines, mark, options.quoting)) for mark in marks}
        separator = max(marks, key=evenness.__getitem__)
        quoting = options.quoting or _quoting_of(text, separator)
        if not (rows := _first_rows(lines, separator, quoting)):
            raise ValueError(f"{name} is empty.")
        (above, header), *below = rows[selection.header_row([cells for _, cells in rows]) :]
        named = unguarded([cell.strip() for cell in header]).to_pylist()
        header_line = lines[above - 1].rstrip("\r\n")
        rule = "".join(below[0][1]) if below else ""
        if _DECORATION.fullmatch(rule) and len(rule) >= sum(map(len, named)):
            (above, _), *below = below
        is_quoted = header_line.startswith('"')
        is_like_r = is_quoted or separator == "\t"
        header = _fitted_header(named, [cells for _, cells in below], selection, name, is_like_r)
        selected, preamble = selection.within(header, name), "".join(lines[:above])
        trusts_quotes = bool(options.quoting) or is_quoted or _needs_quotes("".join(lines), separator)
        return cls(
            separator, quoting, header, preamble, header_line, selected, trusts_quotes, header != named
        )

    def fits(self, text: str) -> bool:
        """Say whether another file, which begins with `text`, has this layout too."""
        has_escapes = '\\"' in text
        is_quoted_alike = has_escapes == (self.quoting == "backslash")
        is_headed_alike = self.preamble.endswith(("\r", "\n")) and text.startswith(self.preamble)
        return is_quoted_alike and is_headed_alike and not self.is_fitted

    def chunks(self, blocks: Iterator[str], name: str) -> Iterator[Chunk]:
        """Yield the rows of a file, given its text below the preamble."""
        # Arrow's own streaming reads ahead on threads, which hang or abort an exiting interpreter when the
        # stream is Python's. So it is given whole rows, a block at a time.
        line, row, unfinished = _line_breaks(self.preamble) + 1, 1, ""
        for block in chain(blocks, ["\n"]):
            text = unfinished + block
            end = _end_of_rows(text, self.separator, self.quoting)
            text, unfinished = text[:end], text[end:]
            if (text and not text.isspace()) or (row == 1 and block == "\n"):
                cells, headers = self._parse(text, f"{name}, line", line)
                yield Chunk(name, range(row, row + len(cells)), cells, self.separator, headers)
                row += len(cells)
            line += _line_breaks(text)
            if len(unfinished) > files.BLOCK_BYTES:
                break
        if unfinished:
            raise ValueError(
                f"{name}, line {line}, has a quote that is never closed or ends within its cell, or over "
                f"{files.BLOCK_BYTES:,} characters: {unfinished[:60]!r}. {_QUOTING_ADVICE}"
            )

    def _parse(self, text: str, where: str, line: int) -> tuple[pa.Table, int]:
        """Return the rows in text that begins on `line`, and the number of headers among them."""

        def place(part: str) -> str:
            found = re.search(rf"(?<![^\r\n]){re.escape(part)}[\r\n]", text)
            return f"{where} {line + _line_breaks(text[: found.start() if found else 0])},"

        mark, headers, ragged = re.escape(self.separator), 0, []
        if self.header_line in text and can_repeat(self.header):
            text, headers = re.subn(rf"(?<![^\r\n]){re.escape(self.header_line)}(?=[\r\n])", "", text)
        if '"' in text and (self.quoting == "backslash" or (self.quoting == "double" and ' "' in text)):
            text = re.sub(rf"(?<![^{mark}\r\n]) *({_QUOTED[self.quoting]})", self._as_arrow_quotes, text)

        if not text or text.isspace():
            return pa.table([pa.array([], "string")] * len(self.selected), [*self.selected.values()]), headers

        def on_ragged_row(row: Any) -> str:
            if row.text.replace(self.separator, "").strip() and not _DECORATION.fullmatch(row.text):
                ragged.append(row)
            return "error" if ragged else "skip"

        quote = self.quoting != "none" and '"'
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.separator, quote_char=quote, newlines_in_values=True
        )
        parsing.invalid_row_handler = on_ragged_row
        reading, converting = self._arrow_options
        content = pa.BufferOutputStream()
        content.write(text.encode())
        try:
            cells = pyarrow.csv.read_csv(content.getvalue(), reading, parsing, converting)
        except pa.ArrowInvalid:
            has_one_more = ragged[0].actual_columns == len(self.header) + 1
            raise ValueError(
                f"{place(ragged[0].text)} has {ragged[0].actual_columns} fields under a header of "
                f"{len(self.header)}: {ragged[0].text[:100]!r}. Correct the row, and put in quotes any cell "
                f"that holds {self.separator!r}." + f" {_ROW_NAMES_ADVICE}" * has_one_more
            ) from None
        if not self.trusts_quotes and '"' in text and _line_breaks(text) > len(cells):
            for whole_row in re.findall(_row_pattern(self.separator, "double"), text):
                lines = [*filter(None, re.split("[\r\n]", whole_row))]
                if lines[1:] and {part.count(self.separator) + 1 for part in lines} == {len(self.header)}:
                    raise ValueError(
                        f"{place(lines[0])} has a quote that runs on into what look like rows: "
                        f"{whole_row[:60]!r}. {_QUOTING_ADVICE}"
                    )
        return self._selected(cells, where, has_apostrophes="'" in text), headers

    def _selected(self, cells: pa.Table, where: str, *, has_apostrophes: bool) -> pa.Table:
        """Return the selected columns by name, once sure that no value lies beyond the header."""
        if self._surplus and pc.any(pc.match_substring_regex(cells[self._surplus[0]], r"\S")).as_py():
            raise ValueError(
                f"{where.removesuffix(', line')} has rows with a field too many. {_SHORT_HEADER_ADVICE}"
            )
        columns = [cells[str(at)] for at in self.selected]
        return pa.table(
            list(map(unguarded, columns)) if has_apostrophes else columns, [*self.selected.values()]
        )

    @property
    def _surplus(self) -> list[str]:
        """Arrow's name for any empty field that a separator at the end of each row makes."""
        return [str(len(self.header) - 1)] if self.is_fitted and not self.header[-1] else []

    def _as_arrow_quotes(self, cell: re.Match[str]) -> str:
        if self.quoting == "double" or "\\" not in cell[1]:
            return cell[1]
        return '"' + re.sub(r'\\(["\\])', r"\1", cell[1][1:-1]).replace('"', '""') + '"'

    @cached_property
    def _arrow_options(self) -> tuple[Any, Any]:
        names, kept = (
            list(map(str, range(len(self.header)))),
            list({*map(str, self.selected), *self._surplus}),
        )
        reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**30)
        types = dict.fromkeys(kept, pa.string())
        return reading, pyarrow.csv.ConvertOptions(column_types=types, include_columns=kept, check_utf8=False)


def _quoting_of(text: str, separator: str) -> str:
    """Return the way of escaping quotes under which more of a text is whole rows."""
    if '\\"' not in text:
        return "double"
    return max(("double", "backslash"), key=lambda quoting: _end_of_rows(text, separator, quoting))


def _needs_quotes(text: str, separator: str) -> bool:
    """Say whether some quoted cell holds a separator or a doubled quote."""
    mark = re.escape(separator)
    return bool(re.search(rf'{mark}"[^"\r\n{mark}]+(""|{mark})([^"\r\n]|"")*"[{mark}\r\n]', text))


def _fitted_header(
    header: list[str], rows: list[list[str]], selection: ColumnSelection, name: str, is_like_r: bool
) -> list[str]:
    """Return a header as wide as the rows, if it differs from them all by one field.

    Some programs end only the header with a separator, or only the rows. R leaves its row names, which never
    repeat, out of the header. They are assumed only in a file that `is_like_r`, with a quoted header or with
    tabs, since elsewhere a decimal comma is as likely a cause.
    """
    surplus = {len(cells) - len(header) for cells in rows}
    if surplus == {-1} and not header[-1]:
        return header[:-1]
    if surplus != {1}:
        return header
    firsts = [cells[0] for cells in rows]
    may_be_row_names = len(set(firsts)) == len(firsts)
    if any(cells[-1].strip() for cells in rows):
        has_row_names = selection.lacks_corner(header) or (may_be_row_names and is_like_r)
        return ["", *header] if has_row_names else header
    # Either the rows end in a separator, or they have names and their last column is empty.
    if selection.rest:
        is_in_doubt = not selection.columns and firsts == [str(row + 1) for row in range(len(rows))]
    else:  # Nobody asks for a column that is empty.
        is_last_wanted = any(matches(header[-1:], column) for column in selection.columns.values())
        is_in_doubt = may_be_row_names and not is_last_wanted
    if is_in_doubt:
        raise ValueError(f"{name} has rows that end in an empty field too many. {_SHORT_HEADER_ADVICE}")
    return [*header, ""]


def _row_pattern(separator: str, quoting: str) -> str:
    """Return a pattern for a row in which every quote that opens a cell also closes it."""
    mark = rf"\x{ord(separator):02x}"
    spaces = " *" * (separator != " ")
    cell = rf'{spaces}(?:{_QUOTED[quoting]}{spaces}|[^" {mark}\r\n][^{mark}\r\n]*)?'
    return rf"{cell}(?:{mark}{cell})*[\r\n]"


def _end_of_rows(text: str, separator: str, quoting: str) -> int:
    """Return the length of the whole, well-quoted rows with which a text begins."""
    end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
    if quoting == "none" or '"' not in text:
        return end
    rows = f"(?:{_row_pattern(separator, quoting)})*"
    # Arrow's regular expressions are far quicker than Python's, but cannot say where the match ends.
    if pc.match_substring_regex(pa.scalar(text[:end]), f"^{rows}$").as_py():
        return end
    return re.compile(f"{rows}+").match(text, 0, end).end()  # type: ignore[union-attr]


def _line_breaks(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _first_rows(lines: list[str], separator: str, quoting: str | None) -> list[tuple[int, list[str]]]:
    """Return the rows that hold anything, each after the number of its last line."""
    quotes: Any = csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL
    escape = "\\" if quoting == "backslash" else None
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quotes, escapechar=escape)
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # An overlong cell ends the sample. The parser proper judges it.
        rows.extend((reader.line_num, cells) for cells in reader if any(map(str.strip, cells)))
    return rows


def _rows_of_equal_width(rows: list[tuple[int, list[str]]]) -> int:
    """Return the most rows that have the same number of cells, and more than one."""
    return max(Counter(len(cells) for _, cells in rows if len(cells) > 1).values(), default=0)
