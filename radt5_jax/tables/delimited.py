"""Parses CSV, TSV and other delimited text into rows of cells."""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO

from radt5_jax.errors import UserError
from radt5_jax.tables.archives import MAX_CELL_LENGTH, MAX_LINE_LENGTH, create_cell_length_error, read_bounded_lines
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.header import MAX_HEADER_SEARCH_ROWS, Grid, NumberedRow, score_header

_DELIMITERS = (",", ";", "\t", "|")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))  # `max_cell_length` is the effective limit.


def parse_delimited(text_stream: IO[str], spec: ColumnSpec, default_delimiter: str) -> Grid:
    """Returns the grid in the seekable `text_stream`, which must stay open until the grid's rows have been read.

    Uses the delimiter that gives the best header for `spec`, and `default_delimiter` in a tie.
    Raises UserError if the file is empty.
    """

    def read_lines(first_line_number: int) -> Iterator[str]:
        text_stream.seek(0)
        return islice(read_bounded_lines(spec.path, text_stream), first_line_number - 1, None)

    candidates = _read_header_candidates(read_lines(1))
    if not any(text.strip() for _, text in candidates):
        raise UserError(f"{spec.path}: is empty")

    def score_delimiter(delimiter: str) -> tuple[int, ...]:
        return max(score_header(cells, spec) for _, cells in _parse_leniently(candidates, delimiter))

    delimiter = max(dict.fromkeys((default_delimiter, *_DELIMITERS)), key=score_delimiter)

    def read_rows_from(line_number: int) -> Iterator[NumberedRow]:
        def parse_rows(use_quoting: bool) -> Iterator[NumberedRow]:
            lines = read_lines(line_number)
            return _parse_rows(spec.path, lines, delimiter, use_quoting, line_number, spec.max_cell_length)

        return parse_rows(delimiter != "\t" or _is_quoted_tsv(spec.path, parse_rows))

    return Grid(_parse_leniently(candidates, delimiter), read_rows_from)


def _read_header_candidates(lines: Iterator[str]) -> list[tuple[int, str]]:
    """Returns the line number and the text of each row that starts within MAX_HEADER_SEARCH_ROWS lines.

    A line inside a quoted cell, such as the FINDINGS heading of a report, does not start a row.
    """
    first_lines = [line[:MAX_CELL_LENGTH] for line in islice(lines, MAX_HEADER_SEARCH_ROWS)]
    candidate_line_count = len(first_lines)
    lookahead_length = 0
    while lookahead_length < MAX_CELL_LENGTH and (line := next(lines, "")):  # The last row may end after those lines.
        first_lines.append(line)
        lookahead_length += len(line)

    candidates = []
    start = 0
    while start < candidate_line_count:
        end = start + max(_count_row_lines(first_lines[start:], delimiter) for delimiter in _DELIMITERS)
        candidates.append((start + 1, "".join(first_lines[start:end])))
        start = end
    return candidates


def _count_row_lines(lines: list[str], delimiter: str) -> int:
    """Returns the number of lines in the first row of `lines`, or 1 if it is malformed, as a title may be."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        next(reader)
    except csv.Error:
        return 1
    return reader.line_num


def _parse_leniently(candidates: list[tuple[int, str]], delimiter: str) -> list[NumberedRow]:
    """Returns one row for each of `candidates`, so that an unclosed quotation mark cannot hide the header."""
    rows = []
    for line_number, text in candidates:
        line = text[:MAX_CELL_LENGTH].replace("\n", " ")
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        rows.append((line_number, [cell.strip() for cell in cells]))
    return rows


def _is_quoted_tsv(path: object, parse_rows: Callable[[bool], Iterator[NumberedRow]]) -> bool:
    """Returns the `use_quoting` to pass to `parse_rows`. Spreadsheets quote TSV cells, and most scripts do not."""
    cell_counts = {len(cells) for _, cells in parse_rows(False) if any(cells)}
    if len(cell_counts) > 1 or cell_counts == {1}:
        return True
    try:
        multiline_rows = [number for number, cells in parse_rows(True) if any("\n" in cell for cell in cells)]
    except UserError:
        return False
    if multiline_rows:
        raise UserError(
            f"{path}, line {multiline_rows[0]}: a quotation mark may be text or may join rows; save the file as CSV"
        )
    return True


def parse_delimited_lines(
    path: object, lines: Iterable[str], delimiter: str, *, use_quoting: bool
) -> Iterator[NumberedRow]:
    """Yields the non-empty rows of `lines` with stripped cells. Without `use_quoting`, quotation marks are text.

    Raises UserError, naming `path` and the line, for malformed quoting or a cell longer than MAX_CELL_LENGTH.
    """
    rows = _parse_rows(path, lines, delimiter, use_quoting, 1, MAX_CELL_LENGTH)
    return ((line_number, cells) for line_number, cells in rows if any(cells))


def _parse_rows(
    path: object, lines: Iterable[str], delimiter: str, use_quoting: bool, first_line_number: int, max_cell_length: int
) -> Iterator[NumberedRow]:
    quoting = csv.QUOTE_MINIMAL if use_quoting else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)  # type: ignore[arg-type]
    line_number = first_line_number
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if max(map(len, cells), default=0) > max_cell_length:
                raise create_cell_length_error(f"{path}, line {line_number}", max_cell_length)
            yield line_number, cells
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise create_cell_length_error(f"{path}, line {line_number}", max_cell_length) from None
        raise UserError(
            f"{path}, line {line_number}: a quotation mark is not closed, or text follows the closing one; "
            'quote the whole cell and write each inner mark as ""'
        ) from None
