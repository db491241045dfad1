"""Finds the header among the first rows of a delimited file or a worksheet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from radt5_jax.errors import UserError
from radt5_jax.tables.columns import ColumnSpec

NumberedRow = tuple[int, list[Any]]  # The number of the line on which a row starts, and its cells.
MAX_HEADER_SEARCH_ROWS = 50


@dataclass(frozen=True)
class Grid:
    """Rows of cells whose header has not been found yet.

    Title rows above the header need not be valid CSV, so the rows are parsed in full only once its line is known.
    """

    first_rows: list[NumberedRow]  # The candidates for the header: at most MAX_HEADER_SEARCH_ROWS.
    read_rows_from: Callable[[int], Iterator[NumberedRow]]  # Line number -> the rows from there on, with empty ones.


def find_header(first_rows: list[NumberedRow], spec: ColumnSpec) -> int:
    """Returns the line number of the first row in `first_rows` with the highest `score_header`.

    Raises UserError if that row lacks a required field of `spec`, or if a row above it is too full to be a title.
    """
    scores = [score_header(cells, spec) for _, cells in first_rows]
    header_index = scores.index(max(scores))
    header_line_number, header = first_rows[header_index]
    spec.validate_header(header)
    for line_number, cells in first_rows[:header_index]:
        if _count_filled_cells(cells) >= _count_filled_cells(header) > 1:
            raise UserError(
                f"{spec.path}, line {line_number}: looks like a record, but is above the header on line "
                f"{header_line_number}; move it below the header, or delete it"
            )
    return header_line_number


def score_header(cells: list[Any], spec: ColumnSpec) -> tuple[int, int, int]:
    """Returns a sort key that is higher the more `cells` resemble a header with the fields of `spec`."""
    required_count, total_count = spec.count_matches(cells)
    filled_count = _count_filled_cells(cells)
    if not total_count:
        filled_count = min(filled_count, 2)  # Without a match, the first row with several cells ranks highest.
    return required_count, total_count, filled_count


def _count_filled_cells(cells: list[Any]) -> int:
    return sum(cell != "" for cell in cells)
