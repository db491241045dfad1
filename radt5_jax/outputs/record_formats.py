"""Writes records in each table format, in memory that does not grow with the number of records."""

import codecs
import csv
import itertools
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from pydantic_core import from_json, to_json

from radt5_jax.errors import UserError
from radt5_jax.storage import encode_jsonl, open_gzip
from radt5_jax.tables.cells import escape_formula

Records = Iterable[Mapping[str, Any]]

_TEXT_SUFFIXES = (".jsonl", ".csv", ".tsv", ".json", ".ndjson")
RECORD_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".xlsx", *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES))

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_PARQUET_ROW_GROUP_SIZE = 8192
_MAX_WORKSHEET_ROW_COUNT = 2**20 - 1  # Excel's limit, without the header.


def write_formatted_records(stream: IO[bytes], suffix: str, records: Records, columns: Sequence[str] = ()) -> None:
    """Writes `records` to `stream` in the format of `suffix`, which is one of RECORD_SUFFIXES.

    A table has `columns`, followed by every other key of any record. A missing value is an empty cell, and a list or
    an object is JSON text. Text that a spreadsheet would evaluate as a formula is escaped in CSV and TSV.
    """
    if suffix.endswith(".gz"):
        with open_gzip(stream) as gzip_stream:
            write_formatted_records(gzip_stream, suffix.removesuffix(".gz"), records, columns)
    elif suffix in (".jsonl", ".ndjson"):
        stream.writelines(encode_jsonl(records))
    elif suffix == ".json":
        stream.write(b"[")
        for index, line in enumerate(encode_jsonl(records)):
            stream.write((b",\n" if index else b"\n") + line.rstrip())
        stream.write(b"\n]\n")
    else:
        _write_table(stream, suffix, records, columns)


def _write_table(stream: IO[bytes], suffix: str, records: Records, columns: Sequence[str]) -> None:
    """Spools `records` to a file without a name, because the last record can add a column or change its type."""
    types_by_column: dict[str, set[type]] = {column: set() for column in columns}
    with tempfile.TemporaryFile() as spool:
        for line in encode_jsonl(records):
            spool.write(line)
            for column, value in from_json(line).items():
                types_by_column.setdefault(column, set()).add(type(value))
        spool.seek(0)
        rows = (
            [_convert_to_cell(record.get(column)) for column in types_by_column] for record in map(from_json, spool)
        )
        if suffix == ".parquet":
            _write_parquet(stream, types_by_column, rows)
        elif suffix == ".xlsx":
            _write_workbook(stream, itertools.chain([list(types_by_column)], rows))
        else:
            _write_delimited(stream, _DELIMITERS[suffix], itertools.chain([list(types_by_column)], rows))


def _convert_to_cell(value: Any) -> Any:
    return to_json(value).decode() if isinstance(value, list | dict) else value


def _write_delimited(stream: IO[bytes], delimiter: str, rows: Iterable[list[Any]]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(stream), delimiter=delimiter, lineterminator="\n")
    for row in rows:
        writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in row)


def _write_parquet(stream: IO[bytes], types_by_column: Mapping[str, set[type]], rows: Iterable[list[Any]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def get_column_type(types: set[type]) -> Any:
        value_types = types - {type(None)}
        if value_types == {bool}:
            return pa.bool_()
        if value_types == {int}:
            return pa.int64()
        return pa.float64() if value_types <= {int, float} else pa.string()

    schema = pa.schema({column: get_column_type(types) for column, types in types_by_column.items()})
    with pq.ParquetWriter(stream, schema) as writer:
        for batch in itertools.batched(rows, _PARQUET_ROW_GROUP_SIZE):
            arrays = [
                [None if cell is None else str(cell) for cell in cells] if field.type == pa.string() else cells
                for field, cells in zip(schema, zip(*batch, strict=True), strict=True)
            ]
            writer.write_table(pa.table(arrays, schema=schema))


def _write_workbook(stream: IO[bytes], rows: Iterable[list[Any]]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    workbook = openpyxl.Workbook(write_only=True)
    worksheet = workbook.create_sheet()

    def create_text_cell(text: str) -> Any:
        cell = WriteOnlyCell(worksheet, ILLEGAL_CHARACTERS_RE.sub(" ", text))
        cell.data_type = "s"  # openpyxl would store text that starts with "=" as a formula.
        return cell

    for row_number, row in enumerate(rows):
        if row_number > _MAX_WORKSHEET_ROW_COUNT:
            raise UserError(f"a .xlsx file holds at most {_MAX_WORKSHEET_ROW_COUNT:,} records; write .csv instead")
        worksheet.append([create_text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    workbook.save(stream)
