"""Parses an xlsx workbook into rows of cells."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

from radt5_jax.errors import UserError
from radt5_jax.tables.archives import create_cell_length_error, open_zip
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.header import MAX_HEADER_SEARCH_ROWS, Grid, NumberedRow

MAX_SHEET_CELLS = 20_000_000
_MIN_CELLS_PER_ROW = 10  # Counted for shorter rows too, so that the limit also bounds the number of empty rows.
_ROW_CHUNK_SIZE = 1024
# Such a sheet lists the column names, one per row, so each of its rows resembles a header.
_DOCUMENTATION_TITLE = re.compile("read.?me|dictionary|code.?book|legend|instructions|^about", re.IGNORECASE)


def parse_workbook(stream: IO[bytes], spec: ColumnSpec) -> Grid:
    """Returns the grid of the worksheet in `stream` that has the most fields of `spec`.

    Raises UserError if the workbook is corrupt, empty or too large, or if several sheets have the required fields.
    """
    import openpyxl

    open_zip(spec.path, stream)  # Enforces the archive limits before openpyxl decompresses anything.
    with _translate_openpyxl_errors(spec.path):
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
    first_rows_by_sheet = {}
    for sheet in sheets:
        filled_rows = (row for row in _read_sheet_rows(sheet, spec) if any(row[1]))
        if first_rows := list(islice(filled_rows, MAX_HEADER_SEARCH_ROWS)):
            first_rows_by_sheet[sheet] = first_rows
    selected_sheet = _select_sheet(first_rows_by_sheet, spec)

    def read_rows_from(first_row_number: int) -> Iterator[NumberedRow]:
        column_count = 0
        for row_number, cells in islice(_read_sheet_rows(selected_sheet, spec), first_row_number - 1, None):
            column_count = column_count or len(cells)
            yield row_number, cells + [""] * (column_count - len(cells))  # A workbook omits trailing empty cells.

    return Grid(first_rows_by_sheet[selected_sheet], read_rows_from)


@contextmanager
def _translate_openpyxl_errors(path: object) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles, and some warnings quote a cell.
            yield
    except UserError:
        raise
    except Exception:  # openpyxl has no base exception class, and its messages quote the file's content.
        raise UserError(f"{path}: is corrupt, declares XML entities, or is not an xlsx workbook") from None


def _read_sheet_rows(sheet: Any, spec: ColumnSpec) -> Iterator[NumberedRow]:
    """Yields every row of `sheet`. The warning filter is process-wide, so it is not held across a yield."""
    rows = _parse_sheet_rows(sheet, spec)
    while True:
        with _translate_openpyxl_errors(spec.path):
            chunk = list(islice(rows, _ROW_CHUNK_SIZE))
        if not chunk:
            return
        yield from chunk


def _parse_sheet_rows(sheet: Any, spec: ColumnSpec) -> Iterator[NumberedRow]:
    sheet.reset_dimensions()  # Some programs declare dimensions that are too small, which would drop rows.
    cell_count = 0
    for row_number, row in enumerate(sheet.iter_rows(), 1):
        # Empty cells take no space in the file, but openpyxl materializes each of them.
        cell_count += max(len(row), _MIN_CELLS_PER_ROW)
        if cell_count > MAX_SHEET_CELLS:
            raise UserError(
                f"{spec.path}: a sheet spans more than the limit of {MAX_SHEET_CELLS:,} cells; save it as CSV"
            )
        cells = [_format_cell(cell) for cell in row]
        if max(map(len, cells), default=0) > spec.max_cell_length:
            raise create_cell_length_error(f"{spec.path}, line {row_number}", spec.max_cell_length)
        yield row_number, cells


def _format_cell(cell: Any) -> str:
    """Returns the text that `cell` would have if the sheet were saved as CSV."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "").strip()  # Excel's escape sequence for a carriage return.
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) is int and re.fullmatch("0+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # An id whose leading zeros exist only in the number format.
    return str(value)


def _select_sheet(first_rows_by_sheet: dict[Any, list[NumberedRow]], spec: ColumnSpec) -> Any:
    """Returns the sheet with the best header. Sheets that describe the data count only if no other sheet matches."""
    if not first_rows_by_sheet:
        raise UserError(f"{spec.path}: is empty")
    match_counts = {
        sheet: max(spec.count_matches(cells) for _, cells in rows) for sheet, rows in first_rows_by_sheet.items()
    }
    matching_sheets = [
        sheet
        for sheet, counts in match_counts.items()
        if counts.total_count and counts.required_count == len(spec.required)
    ]
    data_sheets = [sheet for sheet in matching_sheets if not _DOCUMENTATION_TITLE.search(sheet.title)]
    if len(data_sheets or matching_sheets) > 1:
        raise UserError(f"{spec.path}: several sheets have the required columns; save each as a separate file")
    return max(data_sheets or match_counts, key=match_counts.__getitem__)
