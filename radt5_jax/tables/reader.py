"""Reads a table from CSV, TSV, JSON, JSONL, Parquet or xlsx, optionally compressed with gzip.

The steps appear below in the order in which they run: open, parse, find the header, map columns, validate.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, Self

from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import decode_text, get_format_suffix, open_bytes
from radt5_jax.tables.columns import ColumnSpec, normalize_column_name
from radt5_jax.tables.delimited import parse_delimited
from radt5_jax.tables.excel import parse_workbook
from radt5_jax.tables.header import Grid, find_header
from radt5_jax.tables.objects import NumberedObject, parse_json, parse_parquet

Row = dict[str, Any]
LocatedRow = tuple[int, int, Row]  # The row number, the line number (0 in a format without lines), and the cells.

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")
_DEFAULT_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
READABLE_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".ndjson")


@dataclass(frozen=True)
class Table:
    """Rows keyed by column name. CSV, TSV and xlsx cells are stripped text; JSON and Parquet cells keep their types."""

    path: str
    columns: tuple[str, ...]
    rows: list[Row]  # Excludes empty rows. A JSON row may lack some of the columns.
    line_numbers: Sequence[int] = ()  # The line on which each row starts. Empty or 0 for formats without lines.
    row_numbers: Sequence[int] = ()  # From 1 below the header, counting empty rows. Empty means consecutive.

    @classmethod
    def from_located_rows(cls, path: object, located_rows: Iterable[LocatedRow]) -> Self:
        """Returns a table of `located_rows`, which must not be empty. `path` names it in messages."""
        row_numbers, line_numbers, rows = zip(*located_rows, strict=True)
        return cls(str(path), tuple(dict.fromkeys(chain.from_iterable(rows))), list(rows), line_numbers, row_numbers)

    def get_row_number(self, index: int) -> int:
        """Returns the number of `rows[index]` in the file."""
        return self.row_numbers[index] if self.row_numbers else index + 1

    def format_location(self, index: int) -> str:
        """Returns the path and row number of `rows[index]` for a message, with its line number if that differs."""
        row_number = self.get_row_number(index)
        location = f"{self.path}, row {row_number}"
        if self.line_numbers and self.line_numbers[index] not in (0, row_number):
            location += f" (line {self.line_numbers[index]})"
        return location


def read_table(
    path: PathLike,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    *,
    columns: Mapping[str, str] | None = None,
) -> Table:
    """Returns the table at `path`, with the `required` and `optional` fields under exactly those names.

    Column names match regardless of case, spacing and punctuation, and other columns are kept. `columns` maps a field
    to the file's name for it. Raises UserError if the file is missing, empty or malformed, or lacks a required field.
    """
    spec = ColumnSpec(path, required, optional, mapping=columns or {})
    with open_bytes(path) as stream:
        return parse_table(stream, get_format_suffix(path), spec)


def parse_table(stream: IO[bytes], suffix: str, spec: ColumnSpec) -> Table:
    """Returns the table in the seekable `stream`, in the format that `suffix` names. Raises as `read_table` does."""
    return Table.from_located_rows(spec.path, iterate_rows(stream, suffix, spec))


def build_table_from_objects(objects: Iterable[Row], spec: ColumnSpec) -> Table:
    """Returns a table of `objects`, whose keys serve as the header. Raises as `iterate_object_rows` does."""
    return Table.from_located_rows(spec.path, iterate_object_rows(((0, row) for row in objects), spec))


def iterate_rows(stream: IO[bytes], suffix: str, spec: ColumnSpec) -> Iterator[LocatedRow]:
    """Yields the rows of `parse_table` one by one. Only a JSON array and a workbook's strings are held in memory."""
    if suffix in _DEFAULT_DELIMITERS:
        with decode_text(spec.path, stream) as text_stream:
            yield from _iterate_grid_rows(parse_delimited(text_stream, spec, _DEFAULT_DELIMITERS[suffix]), spec)
    elif suffix == ".xlsx":
        yield from _iterate_grid_rows(parse_workbook(stream, spec), spec)
    elif suffix == ".parquet":
        yield from iterate_object_rows(parse_parquet(stream, spec), spec)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        yield from iterate_object_rows(parse_json(stream, spec), spec)
    else:
        raise UserError(
            f"{spec.path}: unknown format; the name must end in one of {', '.join(TABLE_SUFFIXES)}, "
            "optionally followed by .gz"
        )


def _iterate_grid_rows(grid: Grid, spec: ColumnSpec) -> Iterator[LocatedRow]:
    """Finds the header of `grid`, maps its columns to the fields of `spec`, and validates the rows below it."""
    rows = grid.read_rows_from(find_header(grid.first_rows, spec))
    _, header = next(rows)
    index_by_name = spec.map_columns(header)
    column_count = max(index_by_name.values(), default=0) + 1

    has_rows = False
    for row_number, (line_number, cells) in enumerate(rows, 1):
        if not any(cells) or cells == header:  # Concatenated exports repeat the header.
            continue
        if len(cells) < column_count or any(cells[column_count:]):
            raise UserError(
                f"{spec.path}, line {line_number}: has {len(cells)} cells, but the header has {column_count} columns; "
                "quote any cell that contains the delimiter, a decimal comma or a line break"
            )
        has_rows = True
        yield row_number, line_number, {name: cells[index] for name, index in index_by_name.items()}
    if not has_rows:
        raise UserError(f"{spec.path}: has a header but no rows")


def iterate_object_rows(objects: Iterable[NumberedObject], spec: ColumnSpec) -> Iterator[LocatedRow]:
    """Yields `objects` with their keys mapped to the fields of `spec`.

    Raises UserError after the last object if there is none, or if none of them has some required field.
    """
    # For each distinct tuple of keys: output name -> key, or None if no key changes and the object needs no copy.
    key_mappings: dict[tuple[str, ...], dict[str, str] | None] = {}
    for row_number, (line_number, row) in enumerate(objects, 1):
        keys = tuple(row)
        if keys not in key_mappings:
            key_by_name = {name: keys[index] for name, index in spec.map_columns(keys).items()}
            key_mappings[keys] = None if tuple(key_by_name) == keys else key_by_name
        key_mapping = key_mappings[keys]
        mapped_row = row if key_mapping is None else {name: row[key] for name, key in key_mapping.items()}
        yield row_number, line_number, mapped_row

    if not key_mappings:
        raise UserError(f"{spec.path}: is empty")
    distinct_keys = {normalize_column_name(key): key for keys in key_mappings for key in keys}
    spec.validate_header(list(distinct_keys.values()))
