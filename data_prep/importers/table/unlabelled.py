"""Turns a user's table of whole reports into the train file of an unlabelled task, without held-out data."""

from collections import Counter

from radt5_jax.data.leakage import get_patient_id
from radt5_jax.data.records import parse_records
from radt5_jax.data.unlabelled.held_out import HeldOutIndex
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tables.reader import Table
from radt5_jax.tasks import TASKS, Record, Task
from radt5_prep.importers.pairs import describe_omissions
from radt5_prep.importers.table import text
from radt5_prep.importers.table.options import SplitOptions
from radt5_prep.output import ImportResult
from radt5_prep.splits import partition_by_split_field


def validate_no_split(options: SplitOptions, task: Task) -> None:
    """Raises UserError if `options` asks for a dev or test split of the unlabelled `task`."""
    has_fractions = options.dev_fraction not in (0, SplitOptions.dev_fraction) or (
        options.test_fraction not in (0, SplitOptions.test_fraction)
    )
    if has_fractions or options.split_by in ("date", "site"):
        raise UserError(
            f"{task.name} has only a train split, so --dev, --test and --split-by do not apply. "
            "Import the labelled tasks with them first; their dev and test patients are then left out."
        )


def convert_unlabelled_table(
    table: Table, task: Task, data_directory: PathLike, *, keep_identifiers: bool
) -> ImportResult:
    """Returns the reports of `table` as train records, but those that a dev or test file in `data_directory` has."""
    omitted_counts: Counter[str] = Counter()
    skip_counts: Counter[str] = Counter()
    text.clear_missing_values(table, [*text.REPORT_TEXT_FIELDS, "background", "patient", "group"])
    text.join_report_text(table, omitted_counts)
    report_texts = [row["text"] for row in table.rows]
    records = parse_records(table, task, skip_counts=skip_counts)
    for row, report_text in zip(table.rows, report_texts, strict=True):
        row["text"] = report_text  # `parse_records` joined its lines in place.
    if "split" in table.columns:
        records = _select_train_rows(records, skip_counts)
    held_out = HeldOutIndex(data_directory, TASKS, {})
    records = _remove_held_out(records, held_out, skip_counts)
    notes = describe_omissions(omitted_counts)
    if not keep_identifiers:
        notes.append(text.describe_replacements(text.remove_identifiers(records, ["text"])))
        records = _remove_held_out(records, held_out, skip_counts)  # A held-out text may match only with placeholders.

    if not held_out.record_counts:
        notes.append(
            "the directory has no dev or test file yet. After importing one, repeat this import with --overwrite, "
            "since training refuses a held-out patient"
        )
    elif held_out.missing_patient_counts.total() or not all(map(get_patient_id, records)):
        notes.append("patients not checked where these records or the dev and test records have no patient id")
    return ImportResult(task.name, {"train": records}, skip_counts, tuple(notes), not keep_identifiers)


def _select_train_rows(records: list[Record], skip_counts: Counter[str]) -> list[Record]:
    splits = partition_by_split_field(records)
    held_out_patients = {get_patient_id(record) for record in (*splits["dev"], *splits["test"])} - {""}
    train_records = [record for record in splits["train"] if get_patient_id(record) not in held_out_patients]
    skip_counts += Counter(
        {"dev or test in the 'split' column, or of such a patient": len(records) - len(train_records)}
    )
    return train_records


def _remove_held_out(records: list[Record], held_out: HeldOutIndex, skip_counts: Counter[str]) -> list[Record]:
    retained_records = []
    for record in records:
        if row := held_out.find_patient(record):
            skip_counts[f"of a patient in {row.file_key}"] += 1
        elif row := held_out.find_report(record):
            skip_counts[f"contains a report or passage of {row.file_key}"] += 1
        else:
            retained_records.append(record)
    return retained_records
