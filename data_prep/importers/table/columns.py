"""Recognizes the patient, site, examination and date columns of a user's table, and drops the unused columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from radt5_jax.errors import UserError
from radt5_jax.tables.columns import normalize_column_name
from radt5_jax.tables.patients import PATIENT_COLUMN_NAMES
from radt5_jax.tables.reader import Table, read_table
from radt5_jax.tasks import Task
from radt5_prep.importers.table.options import ColumnOptions, SplitBy

_NAMED_FIELDS = ("id", "group", "source_id", "background", "split")  # Recognized only by their own names.
_SITE_WORDS = ("site", "institution", "hospital", "facility", "center", "centre")
_EXAM_WORDS = ("study", "exam", "examination", "procedure", "scan", "acquisition", "service", "performed", "report")
_DATE_WORDS = ("date", "datetime", "dttm", "dt", "timestamp")
# Normalized names, in order of precedence.
_USUAL_NAMES = {
    "site": (*map("".join, product(_SITE_WORDS, ("", "name", "code"))), "siteid", "hospitalsite", "performingsite"),
    "modality": ("modality", "modalitycode", "modalitytype", "imagingmodality", "studymodality", "exammodality"),
    "body_part": (
        *("bodypart", "bodypartexamined", "bodyregion", "anatomy"),
        *map("".join, product(("exam", "examination", "study", "procedure"), ("description", "name", "type"))),
        *("exam", "examination", "procedure"),
    ),
    "date": (
        *map("".join, product(("", *_EXAM_WORDS), _DATE_WORDS)),
        *(f"dateof{word}" for word in _EXAM_WORDS),
        "charttime",
        "chartdate",
    ),
}
_RECOGNIZED_FIELDS = ("patient", *_USUAL_NAMES)
_PERSON = "(?:patient|pt|pat|subject|subj|person|participant|client|member|individual)"
_NUMBER = "(?:id|identifier|no|nr|num|nbr|number|key|code|uid|uuid|guid|hash|ref)"
_LIKELY_PATIENT_ID = re.compile(
    rf"\w*mrn\w*|\w*(?:patient|subject|person)\w*{_NUMBER}\d?|\w*medical?rec\w*|\w*patientid\w*"
    rf"|(?:anon\w*|deid\w*|pseudo\w*|hashed)?{_PERSON}{_NUMBER}?"
    rf"|(?:anon\w*|deid\w*|pseudo\w*|hosp|hospital|unit|ur|chart|health\w*|national|nhs|medrec){_NUMBER}"
    r"|pid|urn|uhid|nhs|nhi|chi|mpi|ssn|chart|pseudonym"
)
# As in "Patient Phone Number", which does not identify the patient across visits.
_OTHER_ATTRIBUTE = re.compile("phone|zip|post|account|acct|encounter|visit|class|type|sex|gender|race|status|room|bed")
_PATIENT_NAME = re.compile(rf"{_PERSON}?s?(?:full|last|family|sur)?name|nameof{_PERSON}")
_MAX_QUOTED_NAME_LENGTH = 40  # A longer cell is not a column name, and may be report text.


class SelectedTable(NamedTuple):
    """A table that has only the columns in use, and a description of the selection."""

    table: Table
    notes: list[str]


def read_selected_columns(path: Path, task: Task, options: ColumnOptions, split_by: SplitBy | None) -> SelectedTable:
    """Returns the table at `path`, with each column in use under its field's name.

    Raises UserError if `options` names an unknown field or column, if the patient column is uncertain, or if the
    column that `split_by` requires is missing.
    """
    table, column_by_field = _read_mapped_columns(path, task, options.mapping)
    ignored_columns = [_get_column(table, name, "--ignore-column") for name in options.ignored_names]
    unavailable_columns = {*column_by_field.values(), *ignored_columns}
    available_columns = [column for column in table.columns if column not in unavailable_columns]
    column_by_field = _recognize_columns(available_columns) | column_by_field
    if "patient" not in column_by_field and (column := _find_patient_column(path, available_columns)):
        column_by_field["patient"] = column
    if split_by in ("date", "site") and split_by not in column_by_field:
        raise UserError(f"{path}: --split-by {split_by} found no {split_by} column; pass --column {split_by}=NAME")
    if split_by != "date":
        column_by_field.pop("date", None)
    if split_by is not None:
        column_by_field.pop("split", None)
    notes = [
        f"{field} is read from the column {options.mapping.get(field, column_by_field[field])!r}"
        for field in _RECOGNIZED_FIELDS
        if field in column_by_field
    ]

    copied_columns = [column for field, column in column_by_field.items() if field != "date"]
    for name in options.kept_names:
        if (column := _get_column(table, name, "--keep-column")) not in copied_columns:
            column_by_field[_rename_kept_column(column, task)] = column
    if dropped_count := len(set(table.columns) - set(column_by_field.values())):
        notes.append(f"unused columns that are not copied: {dropped_count:,}; pass --keep-column NAME to copy one")
    for index, row in enumerate(table.rows):
        table.rows[index] = {field: row[column] for field, column in column_by_field.items() if column in row}
    return SelectedTable(replace(table, columns=tuple(column_by_field)), notes)


def _list_fields(task: Task) -> list[str]:
    fields = [*task.input_fields, task.target, *_list_substitute_fields(task), *_NAMED_FIELDS, *_RECOGNIZED_FIELDS]
    return list(dict.fromkeys(fields))


def _list_substitute_fields(task: Task) -> list[str]:
    """Returns the fields from which those of `task` are parsed, if `--column` maps one."""
    if task.is_unlabelled:
        return ["report", "findings", "impression"]
    return ["report"] if task.name == "summarize" else []


def _read_mapped_columns(path: Path, task: Task, mapping: Mapping[str, str]) -> tuple[Table, dict[str, str]]:
    """Returns the table at `path`, and its column for each field that `task` requires or `mapping` names."""
    valid_fields = _list_fields(task)
    for field in mapping:
        if field not in valid_fields:
            raise UserError(f"--column: {task.name} has no field {field!r}; expected one of {', '.join(valid_fields)}")
    # `read_table` would fall back on a synonym for a misspelled patient column, so it does not map those fields.
    reader_mapping = {field: name for field, name in mapping.items() if field not in _RECOGNIZED_FIELDS}
    has_substitute = any(field in mapping for field in _list_substitute_fields(task))
    task_fields = [] if has_substitute else [*task.input_fields, task.target]
    required = list(dict.fromkeys([*task_fields, *reader_mapping]))
    optional = [field for field in _NAMED_FIELDS if field not in required]
    table = read_table(path, required, optional, columns=reader_mapping)

    column_by_field = {field: field for field in required}
    renamed_columns = {normalize_column_name(name): field for field, name in reader_mapping.items()}
    for field in _RECOGNIZED_FIELDS:
        if name := mapping.get(field):
            renamed_column = renamed_columns.get(normalize_column_name(name))
            column_by_field[field] = renamed_column or _get_column(table, name, f"--column {field}")
    return table, column_by_field


def _recognize_columns(columns: Sequence[str]) -> dict[str, str]:
    """Returns the one of `columns` for each field, other than `patient`, that has a usual name among them."""
    column_by_field = {column: column for column in columns if column in _NAMED_FIELDS}
    column_by_name = {normalize_column_name(column): column for column in reversed(columns)}
    for field, names in _USUAL_NAMES.items():
        if matches := [column_by_name[name] for name in names if name in column_by_name]:
            column_by_field[field] = matches[0]
    return column_by_field


def _get_column(table: Table, name: str, option: str) -> str:
    """Returns the column of `table` that matches `name`, the value of `option`. Raises UserError if none does."""
    for column in table.columns:
        if normalize_column_name(column) == normalize_column_name(name):
            return column
    raise UserError(f"{table.path}: has no column {name!r} for {option}")


def _rename_kept_column(column: str, task: Task) -> str:
    """Returns a name for `column` that matches no field of `task`, since another column may hold that field."""
    field_names = {normalize_column_name(field) for field in _list_fields(task)}
    return f"original {column}" if normalize_column_name(column) in field_names else column


def _is_likely_id(name: str) -> bool:
    return bool(_LIKELY_PATIENT_ID.fullmatch(name)) and not (
        _OTHER_ATTRIBUTE.search(name) or name in _USUAL_NAMES["site"]
    )


def _find_patient_column(path: Path, columns: Sequence[str]) -> str | None:
    """Returns the one of `columns` that has a usual name for patient ids, or None if none may identify patients.

    Raises UserError if several may hold patient ids, or if one may identify patients but has no usual name.
    """
    names = {column: normalize_column_name(column) for column in columns if len(column) <= _MAX_QUOTED_NAME_LENGTH}
    candidates = [column for column, name in names.items() if name in PATIENT_COLUMN_NAMES or _is_likely_id(name)]
    if len(candidates) > 1:
        raise UserError(
            f"{path}: the columns {' and '.join(map(repr, candidates))} may each identify the patient; "
            "select one with --column patient=NAME"
        )
    if candidates and names[candidates[0]] in PATIENT_COLUMN_NAMES:
        return candidates[0]
    if likely_columns := candidates or [column for column, name in names.items() if _PATIENT_NAME.fullmatch(name)]:
        column = likely_columns[0]
        raise UserError(
            f"{path}: the column {column!r} may identify the patient; "
            f"pass --column {f'patient={column}'!r}, or --ignore-column {column!r} if it does not"
        )
    return None
