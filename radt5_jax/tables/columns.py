"""Maps a file's column names to the fields that a command reads."""

import logging
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from radt5_jax.errors import UserError
from radt5_jax.tables.archives import MAX_CELL_LENGTH
from radt5_jax.tables.patients import PATIENT_COLUMN_NAMES

# An unrecognized patient column would silently disable the leakage check.
_FIELD_SYNONYMS = {
    "patient": PATIENT_COLUMN_NAMES,
    "report": ("reports", "report_text", "radiology_report", "full_report", "narrative", "note_text", "text"),
}

_logger = logging.getLogger(__name__)


def normalize_column_name(name: object) -> str:
    """Returns `name` case-folded, without whitespace or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def parse_column_options(options: Iterable[str] | None) -> dict[str, str]:
    """Returns the field -> column name mapping of `--column field=NAME` options. Raises UserError for another form."""
    mapping = {}
    for option in options or ():
        field, _, column_name = option.partition("=")
        if not (field.strip() and column_name.strip()):
            raise UserError("--column takes field=NAME, as in --column 'findings=Report text'")
        mapping[field.strip()] = column_name
    return mapping


@cache
def _warn_once(message: str) -> None:
    """Logs `message` unless it is a repeat, since a streaming command reads its input twice."""
    _logger.warning(message)


class MatchCounts(NamedTuple):
    """The number of required fields, and of all fields, that a header names."""

    required_count: int
    total_count: int


@dataclass(frozen=True)
class ColumnSpec:
    """The fields to read from a file.

    No message quotes the file's own column names: in a file without a header, they are report text.
    """

    path: object  # Names the file in messages.
    required: Sequence[str]
    optional: Sequence[str]
    mapping: Mapping[str, str]  # Field -> the file's name for its column.
    substitutes: tuple[tuple[str, str], ...] = ()  # (a required field, an optional field that can replace it).
    max_cell_length: int = MAX_CELL_LENGTH
    is_mapping_strict: bool = False  # Whether a field in `mapping` matches only its mapped name.

    @cached_property
    def _aliases_by_field(self) -> dict[str, list[str]]:
        """The normalized column names that match each field, in order of precedence."""
        aliases_by_field = {}
        for field in (*self.required, *self.optional):
            aliases = [self.mapping.get(field, field)]
            if not (self.is_mapping_strict and field in self.mapping):
                aliases += [field, *_FIELD_SYNONYMS.get(field, ())]
            aliases_by_field[field] = [normalize_column_name(alias) for alias in aliases]
        return aliases_by_field

    def find_fields(self, header: Sequence[Any]) -> dict[str, list[int]]:
        """Returns the indices of the matching columns for each field that `header` names.

        A field's name in `mapping` takes precedence over its own name, and that over its synonyms.
        """
        column_names = [normalize_column_name(cell) for cell in header]
        indices_by_field = {}
        for field, aliases in self._aliases_by_field.items():
            for alias in aliases:
                if alias in column_names:
                    indices_by_field[field] = [index for index, name in enumerate(column_names) if name == alias]
                    break
        return indices_by_field

    def count_matches(self, header: Sequence[Any]) -> MatchCounts:
        """Returns how many of the fields `header` names."""
        matched_fields = self.find_fields(header)
        return MatchCounts(len(self.required) - len(self._list_missing_fields(matched_fields)), len(matched_fields))

    def _list_missing_fields(self, matched_fields: Container[str]) -> list[str]:
        replaced_fields = [field for field, substitute in self.substitutes if substitute in matched_fields]
        return [field for field in self.required if field not in matched_fields and field not in replaced_fields]

    def validate_header(self, header: Sequence[Any]) -> None:
        """Raises UserError if `header` lacks a required field. Logs a warning if it lacks a name in `mapping`."""
        if missing_fields := self._list_missing_fields(self.find_fields(header)):
            missing_names = ", ".join(repr(self.mapping.get(field, field)) for field in missing_fields)
            report_advice = ". For whole reports, pass --column report=NAME" if "findings" in missing_fields else ""
            raise UserError(
                f"{self.path}: has no column {missing_names}. Add a header row, or map yours with "
                f"--column {missing_fields[0]}=NAME (`columns:` in a recipe){report_advice}"
            )
        # One mapping applies to all of a recipe's files, so a mapped name that is absent is not an error.
        column_names = {normalize_column_name(cell) for cell in header}
        for field, name in self.mapping.items():
            if field in (*self.required, *self.optional) and normalize_column_name(name) not in column_names:
                _warn_once(f"warning: {self.path} has no column {name!r} for {field}")

    def map_columns(self, header: Sequence[Any]) -> dict[str, int]:
        """Returns output name -> column index for the named columns of `header`, in order.

        A column that matches a field takes the field's name. Any other keeps its own, as in "notes (2)" if it repeats.
        Raises UserError if two columns match the same field.
        """
        index_by_field = {}
        for field, indices in self.find_fields(header).items():
            if len(indices) > 1:
                raise UserError(f"{self.path}: columns {indices[0] + 1} and {indices[1] + 1} both match {field!r}")
            index_by_field[field] = indices[0]

        index_by_name: dict[str, int] = {}
        name_counts = Counter(index_by_field.keys())
        for index, cell in enumerate(header):
            if fields := [field for field, field_index in index_by_field.items() if field_index == index]:
                index_by_name |= dict.fromkeys(fields, index)
            elif name := " ".join(str(cell).split()):
                name_counts[name] += 1
                unique_name = name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
                index_by_name[unique_name] = index
        return index_by_name
