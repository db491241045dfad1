"""Reads the records of an unlabelled file one by one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from radt5_jax.data.directory import DataFile
from radt5_jax.data.records import IDENTIFIER_FIELDS
from radt5_jax.errors import UserError
from radt5_jax.tables.archives import MAX_LINE_LENGTH
from radt5_jax.tables.cells import CellError, normalize_lines, parse_id, parse_required_text
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.row_source import RowSource
from radt5_jax.tasks import Record


class NumberedRecord(NamedTuple):
    """A record and the number of its row."""

    row_number: int
    record: Record


def validate_unlabelled_file(file: DataFile) -> None:
    """Raises UserError if `file`, which belongs to an unlabelled task, is a dev or test file."""
    if file.split != "train":
        raise UserError(
            f"{file.path}: {file.task} is not scored, so it has only train files. Move this file away, and compare "
            "pretraining settings by the dev score of a later stage."
        )


def iterate_unlabelled_records(
    file: DataFile, columns: Mapping[str, str], *, keep_lines: bool = False
) -> Iterator[NumberedRecord]:
    """Yields the records of `file`. `columns` maps field names to column names. Raises UserError for an invalid row.

    `keep_lines` keeps the line breaks of `text`, by which its headings are recognized.
    """
    spec = ColumnSpec(file.path, ["text"], IDENTIFIER_FIELDS, columns, max_cell_length=MAX_LINE_LENGTH)
    for row_number, _, row in RowSource.from_file(file.path).read_rows(spec):
        cell = row.get("text")
        try:
            for field in ("text", *IDENTIFIER_FIELDS):
                row[field] = parse_required_text(row.get(field)) if field == "text" else parse_id(row.get(field))
        except CellError as error:
            raise UserError(f"{file.path}, row {row_number}: {field!r} {error}") from None
        if keep_lines:
            row["text"] = normalize_lines(cell)
        yield NumberedRecord(row_number, row)
