"""Parses JSON, JSONL and Parquet, the formats in which each row is an object with named fields."""

from collections.abc import Iterator
from io import SEEK_END
from typing import IO, Any

from pydantic_core import from_json

from radt5_jax.errors import UserError
from radt5_jax.tables.archives import create_cell_length_error, decode_text, read_bounded_lines, validate_expansion
from radt5_jax.tables.columns import ColumnSpec

NumberedObject = tuple[int, dict[str, Any]]  # The object's line number, or 0 in a format without lines, and its fields.

MAX_JSON_ARRAY_BYTES = 2**29  # A JSON array is parsed in one piece, whereas JSONL is parsed line by line.

_JSON_PREFIX_LENGTH = 4096
_PARQUET_BATCH_SIZE = 4096
_ROW_OVERHEAD_BYTES = 64  # Even an empty row uses memory.


def parse_json(stream: IO[bytes], spec: ColumnSpec) -> Iterator[NumberedObject]:
    """Yields the objects of the JSON array or JSONL in `stream`.

    Raises UserError for invalid JSON, a row that is not an object, or a size above a limit.
    """
    byte_count = stream.seek(0, SEEK_END)
    with decode_text(spec.path, stream) as text_stream:
        is_array = text_stream.read(_JSON_PREFIX_LENGTH).lstrip().startswith("[")
        text_stream.seek(0)
        if not is_array:
            yield from _parse_json_lines(text_stream, spec)
        elif byte_count <= MAX_JSON_ARRAY_BYTES:
            yield from _parse_json_array(text_stream.read(), spec)
        else:
            raise UserError(
                f"{spec.path}: exceeds the limit of {MAX_JSON_ARRAY_BYTES // 2**20} MB for a JSON array; "
                "save it as JSONL"
            )


def _parse_json_array(document: str, spec: ColumnSpec) -> Iterator[NumberedObject]:
    try:
        rows = from_json(document)
    except ValueError as error:  # The message has the cause and the position, but none of the document's text.
        raise UserError(f"{spec.path}: is not valid JSON: {error}") from None
    for row_number, row in enumerate(rows, 1):
        _validate_object(row, f"{spec.path}, row {row_number}", spec.max_cell_length)
        yield 0, row


def _parse_json_lines(text_stream: IO[str], spec: ColumnSpec) -> Iterator[NumberedObject]:
    for line_number, line in enumerate(read_bounded_lines(spec.path, text_stream), 1):
        if line.isspace():
            continue
        try:
            row = from_json(line.lstrip("\ufeff"))  # Concatenated files keep their byte-order marks.
        except ValueError:
            raise UserError(
                f"{spec.path}, line {line_number}: is not a complete JSON object, and the file is not a JSON array"
            ) from None
        if type(row) is not dict or len(line) >= spec.max_cell_length:  # A shorter line has no oversized cell.
            _validate_object(row, f"{spec.path}, line {line_number}", spec.max_cell_length)
        yield line_number, row


def _validate_object(row: Any, location: str, max_cell_length: int) -> None:
    if not isinstance(row, dict):
        raise UserError(f"{location}: is not an object with named fields")
    if any(isinstance(cell, str | bytes) and len(cell) > max_cell_length for cell in row.values()):
        raise create_cell_length_error(location, max_cell_length)


def parse_parquet(stream: IO[bytes], spec: ColumnSpec) -> Iterator[NumberedObject]:
    """Yields the rows of the Parquet file in `stream`. Raises UserError if it is corrupt or too big."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    path = spec.path
    compressed_size = stream.seek(0, SEEK_END)
    try:
        metadata = pq.read_metadata(stream)
        decompressed_size = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        validate_expansion(path, compressed_size, decompressed_size)
        # Text stays dictionary-encoded, so that a value repeated in every row is measured before it is copied.
        text_columns = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        for batch in pq.ParquetFile(stream, read_dictionary=text_columns).iter_batches(_PARQUET_BATCH_SIZE):
            for column in batch.columns:
                if pa.types.is_dictionary(column.type):
                    lengths = pc.binary_length(column.dictionary)
                    if (pc.max(lengths).as_py() or 0) > spec.max_cell_length:
                        raise create_cell_length_error(str(path), spec.max_cell_length)
                    decompressed_size += pc.sum(lengths.take(column.indices)).as_py() or 0
            validate_expansion(path, compressed_size, decompressed_size + metadata.num_rows * _ROW_OVERHEAD_BYTES)
            yield from ((0, row) for row in batch.to_pylist())
    except (pa.ArrowException, OSError, ValueError):
        raise UserError(f"{path}: is corrupt or not a Parquet file") from None
