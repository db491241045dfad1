"""Inputs whose rows can be read more than once, each time in memory that does not grow with their number."""

import hashlib
import os
import re
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike, encode_jsonl
from radt5_jax.tables.archives import get_format_suffix, open_bytes
from radt5_jax.tables.cells import CellError, parse_id
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.reader import READABLE_SUFFIXES, LocatedRow, Row, iterate_object_rows, iterate_rows

_PATH_WITHOUT_SPACES = re.compile(r"(?=\S+$).*(?:/|\.[A-Za-z])")


class InputRow(NamedTuple):
    """A row's number in its source, and its cells, which include an `id`."""

    number: int
    cells: Row


@dataclass(frozen=True)
class RowSource:
    """A table file, or rows in memory."""

    name: str  # Identifies the source in messages.
    read_rows: Callable[[ColumnSpec], Iterator[LocatedRow]]

    @classmethod
    def from_file(cls, path: PathLike) -> Self:
        """Returns the source of the table file at `path`."""

        def read_rows(spec: ColumnSpec) -> Iterator[LocatedRow]:
            with open_bytes(path) as stream:
                yield from iterate_rows(stream, get_format_suffix(path), spec)

        return cls(str(path), read_rows)

    @classmethod
    def from_values(cls, values: Any, name: str = "the input") -> Self:
        """Returns the source of `values`: a text, a record, an iterable of texts or records, or a pandas DataFrame.

        Reading raises UserError if there is a text and the task has several input fields.
        """
        if isinstance(values, str | Mapping):
            values = [values]
        items = values.to_dict("records") if hasattr(values, "itertuples") else list(values)

        def convert_item(item: Any, spec: ColumnSpec) -> Row:
            if isinstance(item, Mapping):
                return dict(item)
            if len(spec.required) > 1:
                raise UserError(f"{name}: expected records with the fields {', '.join(spec.required)}, got plain text")
            (field,) = spec.required
            return {spec.mapping.get(field, field): item}

        def read_rows(spec: ColumnSpec) -> Iterator[LocatedRow]:
            objects = ((0, convert_item(item, spec)) for item in items)
            return iterate_object_rows(objects, spec) if items else iter(())

        return cls(name, read_rows)

    def iterate_input_rows(self, spec: ColumnSpec) -> Iterator[InputRow]:
        """Yields each row, with its number as the default `id`. Raises UserError if the table or an id is invalid.

        In a table with one column, an empty row above the last is a record whose only cell is empty.
        """
        previous_number = 0
        for row_number, _, cells in self.read_rows(spec):
            if len(cells) == 1:
                for empty_number in range(previous_number + 1, row_number):
                    yield InputRow(empty_number, {"id": str(empty_number)} | dict.fromkeys(cells, ""))
            previous_number = row_number
            try:
                cells["id"] = parse_id(cells.get("id")) or str(row_number)
            except CellError as error:
                raise UserError(f"{self.name}, row {row_number}: 'id' {error}") from None
            yield InputRow(row_number, cells)

    def validate_rows(self, spec: ColumnSpec) -> tuple[int, str]:
        """Reads every row, and returns their count and SHA-256. Raises UserError for a bad table or a repeated id."""
        digest = hashlib.sha256()
        id_hashes = array("q")  # 8 bytes per row, where a set of ids would take about 100.
        for row in self.iterate_input_rows(spec):
            id_hashes.append(hash(row.cells["id"]))
            digest.update(*encode_jsonl([row.cells]))
        sorted_hashes = np.sort(id_hashes)
        if repeated_hashes := set(sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]].tolist()):
            self._validate_unique_ids(spec, repeated_hashes)
        return len(id_hashes), digest.hexdigest()

    def _validate_unique_ids(self, spec: ColumnSpec, repeated_hashes: set[int]) -> None:
        row_number_by_id: dict[str, int] = {}
        for row_number, cells in self.iterate_input_rows(spec):
            if hash(cells["id"]) in repeated_hashes:
                first_number = row_number_by_id.setdefault(cells["id"], row_number)
                if first_number != row_number:
                    raise create_repeated_id_error(f"{self.name}, row {row_number}", first_number)


def create_repeated_id_error(location: str, first_row_number: int) -> UserError:
    """Returns the error for the row at `location`, which has the same id as row `first_row_number`."""
    return UserError(f"{location}: repeats the id of row {first_row_number}; ids must be unique in a file")


def is_path(value: object) -> bool:
    """Returns whether `value` names a file, which need not exist, rather than being a text or records."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    has_table_suffix = get_format_suffix(value) in READABLE_SUFFIXES
    return has_table_suffix or os.path.exists(value) or _PATH_WITHOUT_SPACES.match(value) is not None
