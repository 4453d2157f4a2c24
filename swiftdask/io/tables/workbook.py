"""Excel and OpenDocument workbooks, as text."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any, NamedTuple

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from swiftdask.io.tables.columns import ROWS_SEARCHED, column_positions, has_column, header_row, listed
from swiftdask.io.tables.files import File
from swiftdask.io.tables.limits import MOST_WORKBOOK_BYTES
from swiftdask.io.tables.options import ReadOptions


class _Merged(NamedTuple):
    """A number in a later row of a merged cell. It is that row's label, but as a value would count twice."""

    number: float


@dataclass(frozen=True)
class Sheet:
    """A table on one sheet of a workbook."""

    source: str
    header: list[str]
    rows: list[list[Any]]

    @classmethod
    def inspect(cls, file: File, options: ReadOptions) -> "Sheet":
        """Load the sheet that is named, or else the only one that has the wanted columns."""
        sheets = {}
        for name, rows in _load(file, options.sheet).items():
            top = [list(map(_as_text, row)) for row in rows[:ROWS_SEARCHED]]
            if top:
                position = header_row(top, options.columns)
                header = [cell.strip() for cell in top[position]]
                sheets[name] = cls(f"{file.name}, sheet {name!r},", header, rows[position + 1 :])
        if not sheets:
            raise ValueError(f"{file.name} is empty.")
        # A sheet of notes has one column.
        merits = {
            name: (
                sum(has_column(sheet.header, column) for column in options.columns),
                sum(map(bool, sheet.header)) > 1,
            )
            for name, sheet in sheets.items()
        }
        best = [name for name in sheets if merits[name] == max(merits.values())]
        if len(best) > 1:
            raise ValueError(f"{file.name} has tables on the sheets {listed(best)}. Choose one with sheet.")
        return sheets[best[0]]

    def batches(self, columns: Sequence[str], value: str | None) -> Iterator[pa.RecordBatch]:
        """Yield the named columns, or else all."""
        positions = column_positions(self.header, columns, self.source) or range(len(self.header))
        rows = [row for row in self.rows if row.count("") < len(row)]
        names = list(columns or self.header)
        cells = [
            _as_array([row[position] for row in rows], name == value)
            for position, name in zip(positions, names, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(cells, names=names)


def _load(file: File, sheet: str | None) -> dict[str, list[list[Any]]]:
    with file.open() as stream:
        content = io.BytesIO(stream.read(MOST_WORKBOOK_BYTES + 1))
        size = len(content.getbuffer())
        if zipfile.is_zipfile(content):
            size = max(size, sum(member.file_size for member in zipfile.ZipFile(content).infolist()))
    if size > MOST_WORKBOOK_BYTES:
        raise ValueError(f"{file.name} unpacks to over 1 GiB, the limit for a workbook. Save it as CSV.")
    content.seek(0)
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise ValueError(f"{file.name} has no sheet {sheet!r}, only {listed(workbook.sheet_names)}.")
        names = workbook.sheet_names if sheet is None else [sheet]
        return {name: _rows(workbook, name, file.suffix != ".ods") for name in names}
    except CalamineError as error:
        raise ValueError(f"Cannot read {file.name} as a workbook: {error}") from error


def _rows(workbook: CalamineWorkbook, name: str, knows_merges: bool) -> list[list[Any]]:
    """Return a sheet's rows. A label that is merged over several stands in each of them."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=knows_merges)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if knows_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            merged = rows[top][column : column + 1]
            row[column : column + 1] = [_Merged(cell) if isinstance(cell, float) else cell for cell in merged]
    return rows


def _as_array(cells: list[Any], is_value: bool) -> pa.Array:
    """Return cells as text, but for values that are all numbers: no decimal mark applies to those."""
    if is_value:
        cells = ["" if isinstance(cell, _Merged) else cell for cell in cells]
    if is_value and all(isinstance(cell, int | float) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array(list(map(_as_text, cells)), pa.string())


def _as_text(cell: Any) -> str:
    cell = cell.number if isinstance(cell, _Merged) else cell
    if isinstance(cell, float):
        # A sheet shows fifteen digits, and has no integers apart from floats.
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    if isinstance(cell, datetime) and cell.time() == time():
        return str(cell.date())
    return str(cell).upper() if isinstance(cell, bool) else str(cell)
