"""Excel and OpenDocument workbooks, as text."""

import io
import re
import zipfile
from datetime import datetime, time
from typing import Any, NamedTuple

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from swiftdask.io.tables.columns import ROWS_SEARCHED, Chunk, ColumnSelection, can_repeat, listed, matches
from swiftdask.io.tables.files import File
from swiftdask.io.tables.options import ReadOptions

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_MOST_BYTES = 2**30


class _Merged(NamedTuple):
    """A number in a later row of a merged cell. It is that row's label, but as a value would count twice."""

    number: float


def split_sheet(path: str) -> tuple[str, str | None]:
    """Return a path without the sheet that it may name, and that sheet.

    >>> split_sheet("book.xlsx#Ward #3"), split_sheet("ward#3.csv")
    (('book.xlsx', 'Ward #3'), ('ward#3.csv', None))
    """
    found = re.fullmatch(rf"(?i)(.*?(?:{'|'.join(map(re.escape, WORKBOOK_SUFFIXES))}))#([^/]+)", path)
    return (found[1], found[2]) if found else (path, None)


def read_sheet(file: File, selection: ColumnSelection, options: ReadOptions) -> Chunk:
    """Read the sheet that is named, or else the only one that has the wanted columns."""
    sheets, scores = {}, {}
    for name, rows in _load(file, file.sheet or options.sheet).items():
        if top := [[_as_text(cell).strip() for cell in row] for row in rows[:ROWS_SEARCHED]]:
            position = selection.header_row(top)
            sheets[name] = top[position], rows[position], rows[position + 1 :]
            found = sum(bool(matches(top[position], column)) for column in selection.columns.values())
            scores[name] = found, sum(map(bool, top[position])) > 1  # A sheet of notes has one column.
    if not sheets:
        raise ValueError(f"{file.url} is empty.")
    best = [name for name in sheets if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise ValueError(
            f"{file.url} has tables on the sheets {listed(best)}. Choose one in its path, as in "
            f"'{file.url}#{best[0]}', or for the main table with sheet (--sheet)."
        )
    header, header_row, rows = sheets[best[0]]
    source, filled = f"{file.url}, sheet {best[0]!r}", [row for row in rows if row.count("") < len(row)]
    rows = [row for row in filled if row != header_row] if can_repeat(header) else filled
    selected, cells = selection.within(header, source), []
    for position, name in selected.items():
        is_value = name == selection.numeric or (bool(options.wide) and name not in selection.columns)
        cells.append(
            pa.array([(_as_value if is_value else _as_text)(row[position]) for row in rows], "string")
        )
    table = pa.Table.from_arrays(cells, list(selected.values()))
    return Chunk(source, range(1, len(rows) + 1), table, "", len(filled) - len(rows))


def _load(file: File, sheet: str | None) -> dict[str, list[list[Any]]]:
    with file.open() as stream:
        content = io.BytesIO(stream.read(_MOST_BYTES + 1))
        size = len(content.getbuffer())
        if zipfile.is_zipfile(content):
            size = max(size, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
    if size > _MOST_BYTES:
        raise ValueError(f"{file.url} unpacks to over 1 GiB, the limit for a workbook. Save it as CSV.")
    content.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise ValueError(
                f"{file.url} has no sheet {sheet!r}, only {listed(workbook.sheet_names)}. A path may "
                f"name its own, as in '{file.url}#{workbook.sheet_names[0]}'."
            )
        names = workbook.sheet_names if sheet is None else [sheet]
        return {name: _rows(workbook, name, file.suffix != ".ods") for name in names}
    except CalamineError as error:
        raise ValueError(
            f"Cannot read {file.url} as a workbook: {error}. If it is text, name it .csv."
        ) from error


def _rows(workbook: CalamineWorkbook, name: str, knows_merges: bool) -> list[list[Any]]:
    """Return a sheet's rows. A label that is merged over several stands in each of them."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=knows_merges)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if knows_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            merged = rows[top][column : column + 1]
            row[column : column + 1] = [_Merged(cell) if isinstance(cell, float) else cell for cell in merged]
    return rows


def _as_value(cell: Any) -> str:
    """Spell a number without a decimal mark, so that it is right whichever mark the sheet's text uses."""
    if not isinstance(cell, int | float):
        return "" if isinstance(cell, _Merged) else str(cell)
    digits, _, exponent = f"{cell:.16e}".partition("e")
    return f"{digits.replace('.', '')}e{int(exponent) - 16}"


def _as_text(cell: Any) -> str:
    cell = cell.number if isinstance(cell, _Merged) else cell
    if isinstance(cell, float):
        # A sheet shows fifteen digits, and has no integers apart from floats.
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)
