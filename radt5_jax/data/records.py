"""Parses and validates a table's rows as the records of a task."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from radt5_jax.clinical.observations import parse_labels
from radt5_jax.clinical.sections import is_whole_report, parse_sections
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import MAX_CELL_LENGTH, MAX_LINE_LENGTH, get_format_suffix, open_bytes
from radt5_jax.tables.cells import (
    EMPTY_CELL_MESSAGE,
    CellError,
    normalize_cell,
    normalize_lines,
    parse_id,
    parse_number,
    parse_required_text,
)
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.missing import is_missing_value
from radt5_jax.tables.reader import Row, Table, parse_table
from radt5_jax.tables.row_source import create_repeated_id_error
from radt5_jax.tasks import Record, Task

IDENTIFIER_FIELDS = ("id", "patient", "group", "source_id")
OPTIONAL_FIELDS = (*IDENTIFIER_FIELDS, "background")
REPORT_FIELD = "report"  # A whole report, from which the fields in _SECTION_FIELDS are parsed.
_SECTION_FIELDS = ("findings", "impression", "text")


def read_records(
    path: PathLike,
    task: Task,
    *,
    require_target: bool = True,
    require_inputs: bool = True,
    columns: Mapping[str, str] | None = None,
    keep_lines: bool = False,
    skipped_ids: set[str] | None = None,
) -> list[Record]:
    """Returns the rows of the table at `path` as records of `task`. `columns` maps field names to column names.

    If `columns` maps `report`, its sections are the fields. A report that lacks a required section is an error, unless
    `skipped_ids` is given to collect its id. `keep_lines` is as in `parse_records`. Raises UserError if a required
    column is missing or a row is invalid. An optional target is not validated.
    """
    required_fields = list(task.input_fields) if require_inputs else []
    if require_target:
        required_fields.append(task.target)
    spec = _make_column_spec(path, task, required_fields, columns, accepts_reports=REPORT_FIELD in (columns or {}))
    with open_bytes(path) as stream:
        table = parse_table(stream, get_format_suffix(path), spec)
    if spec.substitutes and REPORT_FIELD in table.columns:
        table = _parse_report_column(table, task, required_fields, skipped_ids)
    return parse_records(
        table, task, require_target=require_target, require_inputs=require_inputs, keep_lines=keep_lines
    )


def make_input_spec(path: object, task: Task, columns: Mapping[str, str] | None) -> ColumnSpec:
    """Returns the spec for the rows to predict at `path`. A column of whole reports can replace `findings`.

    A cell may have any length, so that `parse_input_row` rejects only its own row.
    """
    accepts_reports = "findings" in task.input_fields or REPORT_FIELD in (columns or {})
    spec = _make_column_spec(path, task, task.input_fields, columns, accepts_reports=accepts_reports)
    return replace(spec, max_cell_length=MAX_LINE_LENGTH)


def parse_input_row(row: Row, task: Task, spec: ColumnSpec) -> Record:
    """Returns the `id`, the input fields and the background of `row`, which was read with `spec`.

    A whole report is parsed into sections, also under `findings`, so that its impression never reaches a model.
    Raises CellError, whose message starts with the field name, if a cell is empty, too long or invalid.
    """
    for field in (*task.input_fields, REPORT_FIELD):
        if isinstance(row.get(field), str) and len(row[field]) > MAX_CELL_LENGTH:
            raise CellError(f"{field!r} is longer than the limit of {MAX_CELL_LENGTH:,} characters")
    record = {"id": row["id"]}
    try:
        if report_field := _find_report_field(row, task, spec):
            field = report_field
            row = row | _parse_report(row[field], task, task.input_fields, row.get("background"))
        for field in task.input_fields:
            record[field] = parse_required_text(row.get(field))
            if field == "findings" and is_missing_value(record[field]):
                raise CellError(EMPTY_CELL_MESSAGE)
        field = "background"
        if background := normalize_cell(row.get(field)):
            record.setdefault(field, background)
    except CellError as error:
        raise CellError(f"{field!r} {error}") from None
    return record


def _make_column_spec(
    path: object,
    task: Task,
    required_fields: Sequence[str],
    columns: Mapping[str, str] | None,
    *,
    accepts_reports: bool,
) -> ColumnSpec:
    task_fields = (*task.input_fields, task.target)
    optional_fields = [field for field in (*OPTIONAL_FIELDS, *task_fields) if field not in required_fields]
    spec = ColumnSpec(path, required_fields, optional_fields, columns or {})
    if not accepts_reports or REPORT_FIELD in task_fields:  # A recipe's task can have a field of that name.
        return spec
    substitutes = tuple((field, REPORT_FIELD) for field in task_fields if field in _SECTION_FIELDS)
    return replace(spec, optional=[*optional_fields, REPORT_FIELD], substitutes=substitutes) if substitutes else spec


def _find_report_field(row: Row, task: Task, spec: ColumnSpec) -> str | None:
    """Returns the field of `row` that holds a whole report, if there is one."""
    if spec.substitutes and REPORT_FIELD in row and (REPORT_FIELD in spec.mapping or "findings" not in row):
        return REPORT_FIELD
    findings = row.get("findings") if "findings" in task.input_fields else None
    return "findings" if isinstance(findings, str) and is_whole_report(findings) else None


def _parse_report(cell: Any, task: Task, required_fields: Sequence[str], background: Any) -> Row:
    """Returns the fields of `task` that the whole report in `cell` holds, and its background if `background` is empty.

    Raises CellError if the report lacks one of `required_fields`, or if an addendum has superseded its sections.
    """
    parse_required_text(cell)
    sections = parse_sections(cell if isinstance(cell, str) else normalize_cell(cell))
    texts = dict(zip(_SECTION_FIELDS, (sections.findings, sections.impression, sections.clinical_text), strict=True))
    fields = {field: text for field, text in texts.items() if field in (*task.input_fields, task.target)}
    if sections.is_corrected and "text" not in fields:
        raise CellError("is corrected by an addendum")
    if missing_fields := [field for field in fields if field in required_fields and not fields[field]]:
        raise CellError(
            "has its findings and impression in one section" if sections.is_combined else f"has no {missing_fields[0]}"
        )
    return fields | {"background": normalize_cell(background) or sections.background}


def _parse_report_column(
    table: Table, task: Task, required_fields: Sequence[str], skipped_ids: set[str] | None
) -> Table:
    located_rows = []
    for index, row in enumerate(table.rows):
        row_number = table.get_row_number(index)
        try:
            row |= _parse_report(row.pop(REPORT_FIELD, None), task, required_fields, row.get("background"))
            located_rows.append((row_number, table.line_numbers[index], row))
        except CellError as error:
            if skipped_ids is None:
                raise UserError(f"{table.format_location(index)}: {REPORT_FIELD!r} {error}") from None
            skipped_ids.add(normalize_cell(row.get("id")) or str(row_number))
    if not located_rows:
        raise UserError(f"{table.path}: no report has {' and '.join(required_fields)} under a heading")
    return Table.from_located_rows(table.path, located_rows)


def parse_records(
    table: Table,
    task: Task,
    *,
    require_target: bool = True,
    require_inputs: bool = True,
    skip_counts: Counter[str] | None = None,
    keep_lines: bool = False,
) -> list[Record]:
    """Converts the rows of `table` to records of `task` in place, and returns them. `id` defaults to the row number.

    Raises UserError for an invalid cell or a duplicate id. If `skip_counts` is given, a row with an empty required
    field is skipped and counted there instead. `keep_lines` keeps the line breaks of findings and impressions.
    """
    required_parsers: dict[str, Callable[[Any], Any]] = {}
    if require_inputs:
        required_parsers |= dict.fromkeys(task.input_fields, parse_required_text)
    if require_target:
        required_parsers[task.target] = make_target_parser(task)
    optional_parsers = {
        field: parse_id if field in IDENTIFIER_FIELDS else normalize_cell
        for field in (*OPTIONAL_FIELDS, *task.input_fields)
        if field in table.columns and field not in required_parsers
    }
    if keep_lines:
        for field in ("findings", "impression"):
            if required_parsers.get(field) is parse_required_text:
                required_parsers[field] = lambda cell: parse_required_text(cell) and normalize_lines(cell)
            elif field in optional_parsers:
                optional_parsers[field] = normalize_lines
    records = []
    row_index_by_id: dict[str, int] = {}
    for row_index, row in enumerate(table.rows):
        try:
            for field, parse_cell in required_parsers.items():
                row[field] = parse_cell(row.get(field))
            for field, parse_cell in optional_parsers.items():
                row[field] = parse_cell(row.get(field))
                if not row[field]:
                    del row[field]
        except CellError as error:
            if skip_counts is not None and str(error) == EMPTY_CELL_MESSAGE:
                skip_counts[f"no {field}"] += 1
                continue
            raise UserError(f"{table.format_location(row_index)}: {field!r} {error}") from None
        record_id = row.setdefault("id", str(table.get_row_number(row_index)))
        first_index = row_index_by_id.setdefault(record_id, row_index)
        if first_index != row_index:
            raise create_repeated_id_error(table.format_location(row_index), table.get_row_number(first_index))
        records.append(row)
    return records


def make_target_parser(task: Task) -> Callable[[Any], str | float]:
    """Returns a function that converts a cell to a target of `task`, and raises CellError if it is invalid."""
    if task.is_numeric:
        return partial(parse_number, low=float(task.labels[0]), high=float(task.labels[-1]))
    if not task.labels:
        return _parse_observation_labels if task.slots else parse_required_text
    label_by_alias = {_normalize_label(alias): label for alias, label in task.aliases.items()}
    label_by_alias |= {_normalize_label(label): label for label in task.labels}

    @cache
    def resolve_label(text: str) -> str:
        if text in task.labels:
            return text
        alias = _normalize_label(text)
        if alias not in label_by_alias:
            raise CellError(f"is not one of {', '.join(task.labels)}")
        return label_by_alias[alias]

    return lambda cell: resolve_label(parse_required_text(cell))


def _parse_observation_labels(cell: Any) -> str:
    """Returns the text of `cell` after validating that it labels every observation."""
    text = parse_required_text(cell)
    try:
        parse_labels(text)
    except ValueError as error:
        raise CellError(f"is not of the form 'middle blank heart positive ...': {error}") from None
    return text


def _normalize_label(text: str) -> str:
    """Maps `Not-Equivalent` to `not_equivalent`, and `1.0` to `1`."""
    text = re.sub(r"(?<=\d)[.,]0+$", "", text.casefold())
    return re.sub(r"(?<=\w)[ _-](?=\w)", "_", text)
