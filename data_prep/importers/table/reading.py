"""Reads a user's table as the records of a task, and splits them."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from radt5_jax.data.leakage import get_patient_id
from radt5_jax.data.records import parse_records
from radt5_jax.storage import PathLike
from radt5_jax.tables.reader import Table
from radt5_jax.tasks import Record, Task
from radt5_prep.importers.pairs import describe_omissions, select_complete_reports
from radt5_prep.importers.table import text
from radt5_prep.importers.table.columns import read_selected_columns
from radt5_prep.importers.table.dates import parse_date_column
from radt5_prep.importers.table.options import ColumnOptions, SplitOptions
from radt5_prep.importers.table.splitting import (
    follow_split_column,
    split_table_records,
    validate_group_sizes,
    validate_split_options,
)
from radt5_prep.importers.table.unlabelled import convert_unlabelled_table, validate_no_split
from radt5_prep.output import ImportResult
from radt5_prep.splits import parse_split_cell


def read_user_table(
    path: Path,
    task: Task,
    data_directory: PathLike,
    column_options: ColumnOptions,
    split_options: SplitOptions,
    *,
    keep_identifiers: bool,
) -> ImportResult:
    """Returns the rows of the table at `path` as records of `task`. A mapped `report` field is parsed into sections.

    Identifiers in the text become placeholders unless `keep_identifiers` is set. An unlabelled task omits the
    held-out data of `data_directory`. Raises UserError if an option or the table is invalid.
    """
    validate_split_options(split_options)
    if task.is_unlabelled:
        validate_no_split(split_options, task)
    table, notes = read_selected_columns(path, task, column_options, split_options.split_by)
    _parse_split_fields(table, split_options)
    if task.is_unlabelled:
        unlabelled = convert_unlabelled_table(table, task, data_directory, keep_identifiers=keep_identifiers)
        return replace(unlabelled, notes=(*notes, *unlabelled.notes))
    omitted_counts: Counter[str] = Counter()
    records, skip_counts = _parse_rows(table, task, omitted_counts, has_reports="report" in column_options.mapping)
    if not records:
        return ImportResult(task.name, {}, skip_counts)

    if "split" in table.columns:
        result = follow_split_column(records)
    else:
        if "group" in table.columns and "group" not in column_options.mapping:
            validate_group_sizes(table.path, records, split_options)
        result = split_table_records(records, split_options)
    notes += result.notes
    if missing_patient_count := sum(not get_patient_id(record) for record in records):
        notes.append(
            f"{missing_patient_count:,} records have no patient id, so one patient's records may be in several splits; "
            "pass --column patient=NAME"
        )
    notes += describe_omissions(omitted_counts)
    if not keep_identifiers:
        text_fields = [*task.input_fields, "background", *([] if task.labels else [task.target])]
        retained_records = [record for split_records in result.splits.values() for record in split_records]
        notes.append(text.describe_replacements(text.remove_identifiers(retained_records, text_fields)))
    return ImportResult(task.name, result.splits, skip_counts + result.skip_counts, tuple(notes), not keep_identifiers)


def _parse_split_fields(table: Table, options: SplitOptions) -> None:
    """Replaces the `split` and `date` cells of `table` with their parsed values."""
    if "split" in table.columns:
        for row_index, row in enumerate(table.rows):
            row["split"] = parse_split_cell(table, row_index)
    if options.split_by == "date":
        for row, day in zip(table.rows, parse_date_column(table, options.date_order), strict=True):
            row["date"] = day


def _parse_rows(
    table: Table, task: Task, omitted_counts: Counter[str], *, has_reports: bool
) -> tuple[list[Record], Counter[str]]:
    """Returns the usable rows of `table` as records of `task`, and the number of skipped rows by reason."""
    text.unify_categories(table)
    text.clear_missing_values(table, [*task.input_fields, task.target, "background", "patient", "group"])
    if has_reports:
        text.split_whole_reports(table, omitted_counts)
        return select_complete_reports(parse_records(table, task, require_inputs=False, require_target=False))
    skip_counts: Counter[str] = Counter()
    if task.name != "summarize":
        return parse_records(table, task, skip_counts=skip_counts), skip_counts
    text.clean_section_cells(table, omitted_counts)
    records, report_skip_counts = select_complete_reports(parse_records(table, task, skip_counts=skip_counts))
    return records, skip_counts + report_skip_counts
