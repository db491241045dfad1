"""Audits dev and test files against the digests of what a model was trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from radt5_jax.console import log_info
from radt5_jax.data.leakage import RecordsByFile, get_patient_id
from radt5_jax.data.lineage.digests import (
    FileDigests,
    compute_digests,
    compute_key_id,
    decode_digests,
    hash_content,
    list_report_keys,
)
from radt5_jax.data.lineage.key import get_key_path, read_key
from radt5_jax.errors import UserError
from radt5_jax.tasks import Record, Task

# Templates make some equal texts natural. They are a leak if they are most of a file's distinctive records.
_MAX_REPEATED_FRACTION = 0.5
_MAX_COINCIDENCE_COUNT = 2

_RowValues = list[tuple[int, bytes]]  # A row number, and a value of that row to look up.


class LineageAudit(NamedTuple):
    """Descriptions of the leaks, of the equal texts that may be templates, and of the checks that were impossible."""

    leaks: list[str]
    notes: list[str]
    not_checked: list[str]


def validate_lineage(digests: Sequence[FileDigests], records_by_file: RecordsByFile, tasks: Mapping[str, Task]) -> None:
    """Logs the outcome of `audit_lineage`. Raises UserError if it finds a leak."""
    audit = audit_lineage(digests, records_by_file, tasks)
    if audit.leaks:
        raise UserError(
            f"leak from the initial model: {audit.leaks[0]}.\n"
            "Keep the splits of its data, or start from another model; `radt5 audit DIR --model MODEL` lists all."
        )
    for description in (*audit.notes, *audit.not_checked):
        log_info(f"warning: {description}")


def audit_lineage(
    digests: Sequence[FileDigests], records_by_file: RecordsByFile, tasks: Mapping[str, Task]
) -> LineageAudit:
    """Returns the overlap between the dev and test files of `records_by_file` and the training data in `digests`."""
    held_out = {file: records for file, records in records_by_file.items() if file.split != "train"}
    if not (digests and held_out):
        return LineageAudit([], [], [])
    key = read_key()
    keyed_digests = [entry for entry in digests if key and entry.key_id == compute_key_id(key, entry.salt)]
    audit = LineageAudit([], [], _list_unchecked(digests, keyed_digests, held_out))
    contents_by_file = {
        file: [hash_content(record, tasks[file.task]) for record in records]
        for file, records in records_by_file.items()
    }
    content_counts = Counter(content for contents in contents_by_file.values() for content in contents)
    for file, records in held_out.items():
        contents = {
            row_number: content
            for row_number, content in enumerate(contents_by_file[file], 1)
            if content_counts[content] == 1
        }
        patient_rows = _find_rows(_list_patients(records), keyed_digests, "patients", key)
        report_rows = _find_rows(_list_reports(records, contents), keyed_digests, "reports", key)
        text_rows = _find_rows(list(contents.items()), digests, "texts")
        if patient_rows:
            audit.leaks.append(_describe_overlap("patients", patient_rows, file.key))
        if len(text_rows) > max(_MAX_COINCIDENCE_COUNT, _MAX_REPEATED_FRACTION * len(contents)):
            audit.leaks.append(_describe_overlap("records", text_rows | report_rows, file.key))
        elif report_rows:
            audit.leaks.append(_describe_overlap("records", report_rows, file.key))
        elif text_rows:
            description = _describe_overlap("records", text_rows, file.key)
            audit.notes.append(f"{description}, or on templates with the same input and target")
    return audit


def _list_patients(records: list[Record]) -> _RowValues:
    first_rows: dict[str, int] = {}
    for row_number, record in enumerate(records, 1):
        first_rows.setdefault(get_patient_id(record), row_number)
    return [(row_number, patient_id.encode()) for patient_id, row_number in first_rows.items() if patient_id]


def _list_reports(records: list[Record], unique_contents: Mapping[int, bytes]) -> _RowValues:
    """Each record's own id is included, since it matches the `source_id` of the records derived from it."""
    return [
        (row_number, report_key)
        for row_number, record in enumerate(records, 1)
        for report_key in (*list_report_keys(record, unique_contents.get(row_number)), record["id"].encode())
    ]


def _find_rows(row_values: _RowValues, digests: Sequence[FileDigests], field: str, key: bytes = b"") -> set[int]:
    """Returns the numbers of the rows that have a value in `field` of any of `digests`."""
    row_numbers: set[int] = set()
    for entry in digests:
        value_digests = compute_digests((value for _, value in row_values), entry.salt, key)
        is_match = np.isin(value_digests, decode_digests(getattr(entry, field)))
        row_numbers.update(row_values[index][0] for index in np.flatnonzero(is_match))
    return row_numbers


def _describe_overlap(noun: str, row_numbers: set[int], file_key: str) -> str:
    return f"the model was trained on {len(row_numbers):,} of the {noun} of {file_key} (first: row {min(row_numbers)})"


def _list_unchecked(
    digests: Sequence[FileDigests], keyed_digests: Sequence[FileDigests], held_out: RecordsByFile
) -> list[str]:
    descriptions = []
    stored_count = sum(bool(entry.file) for entry in digests)
    if stored_count < len(digests):
        descriptions.append("the model's training data not checked: it, or a model before it, stored no digests")
    if any(entry.is_unlabelled for entry in digests):
        descriptions.append(
            "the model's denoise text not checked, except against the dev and test files of its own run"
        )
    if len(keyed_digests) < stored_count:
        descriptions.append(f"the model's patients not checked: it was not trained with the key in {get_key_path()}")
    elif any(entry.records_without_patient for entry in digests) or not all(
        get_patient_id(record) for records in held_out.values() for record in records
    ):
        descriptions.append("the model's patients not checked where its records or these have no patient id")
    return descriptions
