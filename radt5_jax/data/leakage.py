"""Finds patients and records that occur both in a train file and in a dev or test (held-out) file."""

import string
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from radt5_jax.data.directory import DataFile
from radt5_jax.tables.columns import normalize_column_name
from radt5_jax.tables.patients import PATIENT_COLUMN_NAMES, normalize_patient_id
from radt5_jax.tasks import Record, Task

RecordsByFile = Mapping[DataFile, list[Record]]
_RowIndicesByFile = dict[DataFile, dict[str, int]]  # For each file, a row index for each value of one field.

NO_HELD_OUT_MESSAGE = "leaks not checked: there is no dev or test file"
_IGNORED_BYTES = (string.punctuation + string.whitespace).encode()


@dataclass(frozen=True)
class Overlap:
    """The matches of one kind between two files, with the 1-based rows of the first. The fields are JSON keys."""

    kind: str  # "patient", "record", "derived" or "group".
    train: str
    held_out: str
    count: int
    train_row: int
    held_out_row: int

    @property
    def is_leak(self) -> bool:
        """Whether the overlap prevents training. A group is only a hint, which official splits may ignore."""
        return self.kind != "group"

    def __str__(self) -> str:
        noun = "source report" if self.kind == "derived" else self.kind
        plural_suffix = "s" if self.count > 1 else ""
        return (
            f"{self.train} and {self.held_out} share {self.count:,} {noun}{plural_suffix} "
            f"(first: row {self.train_row} of {self.train}, row {self.held_out_row} of {self.held_out})"
        )


class _Match(NamedTuple):
    """A train record and a held-out record that overlap."""

    train_file: DataFile
    train_index: int
    held_out_file: DataFile
    held_out_index: int


def find_overlaps(records_by_file: RecordsByFile, tasks: Mapping[str, Task]) -> list[Overlap]:
    """Returns one Overlap for each kind of match between each train file and held-out file of `records_by_file`."""
    train = {file: records for file, records in records_by_file.items() if file.split == "train"}
    held_out = {file: records for file, records in records_by_file.items() if file.split != "train"}
    if not (train and held_out):
        return []
    group_matches = (
        match for match in _match_field(train, held_out, "group") if match.train_file.task == match.held_out_file.task
    )
    return [
        *_summarize_matches("patient", _match_patients(train, held_out)),
        *_summarize_matches("record", _match_identical_records(train, held_out, tasks)),
        *_summarize_matches("derived", _match_derived_records(train, held_out)),
        *_summarize_matches("group", group_matches),
    ]


def list_unchecked(records_by_file: RecordsByFile) -> list[str]:
    """Returns a description of each check that `find_overlaps` cannot make on `records_by_file`."""
    splits = {file.split for file in records_by_file}
    if "train" not in splits:
        return ["leaks not checked: there is no train file"]
    if splits == {"train"}:
        return [NO_HELD_OUT_MESSAGE]
    missing_counts = {
        file.key: sum(not get_patient_id(record) for record in records) for file, records in records_by_file.items()
    }
    return describe_missing_patients(missing_counts, {file.key: len(records_by_file[file]) for file in records_by_file})


def describe_missing_patients(missing_counts: Mapping[str, int], record_counts: Mapping[str, int]) -> list[str]:
    """Returns a description of the records without a patient id, or [] if there are none. Counts are by file key."""
    descriptions = [
        f"{count:,} of {record_counts[key]:,} records of {key}" for key, count in missing_counts.items() if count
    ]
    return [f"patients not checked, for lack of a patient id: {', '.join(descriptions)}"] if descriptions else []


def get_patient_id(record: Record) -> str:
    """Returns the plain form of the patient id of `record`, or "" if it has none."""
    return normalize_patient_id(record.get("patient"))


def normalize_text(text: object) -> bytes:
    """Returns `text` in the form in which the audit compares it: lowercase, without whitespace or punctuation."""
    return str(text).lower().encode().translate(None, delete=_IGNORED_BYTES)


def _summarize_matches(kind: str, matches: Iterable[_Match]) -> Iterator[Overlap]:
    for (train_file, held_out_file), file_matches in _group_by_file_pair(matches).items():
        yield Overlap(
            kind=kind,
            train=train_file.key,
            held_out=held_out_file.key,
            count=len(file_matches),
            train_row=file_matches[0].train_index + 1,
            held_out_row=file_matches[0].held_out_index + 1,
        )


def _group_by_file_pair(matches: Iterable[_Match]) -> dict[tuple[DataFile, DataFile], list[_Match]]:
    matches_by_file_pair = defaultdict(list)
    for match in matches:
        matches_by_file_pair[match.train_file, match.held_out_file].append(match)
    return matches_by_file_pair


def _index_field(records_by_file: RecordsByFile, field: str) -> _RowIndicesByFile:
    """Returns, for each file, the index of the first row with each non-empty value of `field`."""
    indices_by_file: _RowIndicesByFile = {}
    for file, records in records_by_file.items():
        first_indices: dict[str, int] = {}
        for index, record in enumerate(records):
            if value := record.get(field):
                first_indices.setdefault(value, index)
        indices_by_file[file] = first_indices
    return indices_by_file


def _match_field(train: RecordsByFile, held_out: RecordsByFile, field: str) -> Iterator[_Match]:
    """Yields a match for each value of `field` that a train file and a held-out file have in common."""
    return _match_indices(_index_field(train, field), _index_field(held_out, field))


def _match_patients(train: RecordsByFile, held_out: RecordsByFile) -> Iterator[_Match]:
    """Yields a match for each patient in common, by `patient` or by another patient column, such as `MRN`.

    Of several columns, the one with the most matches is used, so that no patient is counted twice.
    """
    train_columns = _index_patient_columns(train)
    held_out_columns = _index_patient_columns(held_out)
    matches_by_column = [
        list(_match_indices(indices, held_out_columns[column]))
        for column, indices in train_columns.items()
        if column in held_out_columns
    ]
    yield from max(matches_by_column, key=len, default=[])


def _index_patient_columns(records_by_file: RecordsByFile) -> dict[str, _RowIndicesByFile]:
    """Returns, for each patient column and file, the index of the first row with each plain patient id."""
    indices_by_column: dict[str, _RowIndicesByFile] = defaultdict(dict)
    for file, records in records_by_file.items():
        for column in sorted(set().union(*records)):
            if (name := normalize_column_name(column)) in PATIENT_COLUMN_NAMES:
                first_indices = indices_by_column[name].setdefault(file, {})
                for index, record in enumerate(records):
                    if patient_id := normalize_patient_id(record.get(column)):
                        first_indices.setdefault(patient_id, index)
    return indices_by_column


def _match_indices(train: _RowIndicesByFile, held_out: _RowIndicesByFile) -> Iterator[_Match]:
    for train_file, train_indices in train.items():
        for held_out_file, held_out_indices in held_out.items():
            for value, held_out_index in held_out_indices.items():
                if value in train_indices:
                    yield _Match(train_file, train_indices[value], held_out_file, held_out_index)


def _match_identical_records(
    train: RecordsByFile, held_out: RecordsByFile, tasks: Mapping[str, Task]
) -> Iterator[_Match]:
    """Yields a match for each pair of records with the same id and the same content."""
    for (train_file, held_out_file), id_matches in _group_by_file_pair(_match_field(train, held_out, "id")).items():
        train_records = train[train_file]
        held_out_records = held_out[held_out_file]
        train_task = tasks[train_file.task]
        held_out_task = tasks[held_out_file.task]
        matches = [
            match
            for match in id_matches
            if _has_same_content(
                train_records[match.train_index], train_task, held_out_records[match.held_out_index], held_out_task
            )
        ]
        if 2 * len(matches) > len(id_matches):
            yield from matches
        elif matches and train_task == held_out_task:
            # Most equal ids have different content, so the ids restart in each file, and a template report can
            # match by coincidence. A text that occurs only once in each file cannot.
            text_counts = Counter(map(train_task.format_source, (*train_records, *held_out_records)))
            for match in matches:
                if text_counts[train_task.format_source(train_records[match.train_index])] == 2:
                    yield match


def _has_same_content(first_record: Record, first_task: Task, second_record: Record, second_task: Task) -> bool:
    if len({get_patient_id(first_record), get_patient_id(second_record)} - {""}) > 1:
        return False
    if first_task.name == second_task.name:
        fields = (*first_task.input_fields, first_task.target)
        return all(first_record.get(field) == second_record.get(field) for field in fields)
    return (
        _get_longest_input(first_record, first_task) in second_record.values()
        or _get_longest_input(second_record, second_task) in first_record.values()
    )


def _get_longest_input(record: Record, task: Task) -> str:
    return max((record[field] for field in task.input_fields), key=len)


def _match_derived_records(train: RecordsByFile, held_out: RecordsByFile) -> Iterator[_Match]:
    """Yields a match for each `source_id` that refers to a record of the opposite split, or occurs in both splits.

    A `source_id` that refers to a record of its own split is ignored.
    """
    train_sources = _find_unresolved_sources(train)
    held_out_sources = _find_unresolved_sources(held_out)
    for file, index, source_file, source_index in _resolve_sources(train_sources, train, held_out):
        yield _Match(file, index, source_file, source_index)
    for file, index, source_file, source_index in _resolve_sources(held_out_sources, held_out, train):
        yield _Match(source_file, source_index, file, index)
    for train_file, train_indices in train_sources.items():
        for held_out_file, held_out_indices in held_out_sources.items():
            for source_id, train_index in train_indices.items():
                if source_id in held_out_indices:
                    yield _Match(train_file, train_index, held_out_file, held_out_indices[source_id])


def _is_possible_source(derived_file: DataFile, candidate_file: DataFile, source_id: str) -> bool:
    """A numeric id could be a row number of any file, so it matches only in tasks that records are derived from."""
    return candidate_file.task in (derived_file.task, "summarize") or not source_id.isdigit()


def _index_original_records(records_by_file: RecordsByFile) -> _RowIndicesByFile:
    """Returns, for each file, the row index by id of each record that has no `source_id`."""
    return {
        file: {record["id"]: index for index, record in enumerate(records) if "source_id" not in record}
        for file, records in records_by_file.items()
    }


def _find_unresolved_sources(records_by_file: RecordsByFile) -> _RowIndicesByFile:
    """Returns the first row index of each `source_id` that refers to no record in `records_by_file`."""
    sources_by_file = _index_field(records_by_file, "source_id")
    if not any(sources_by_file.values()):
        return {}
    for original_file, original_indices in _index_original_records(records_by_file).items():
        for file, source_indices in sources_by_file.items():
            for source_id in source_indices.keys() & original_indices.keys():
                if _is_possible_source(file, original_file, source_id):
                    del source_indices[source_id]
    return {file: source_indices for file, source_indices in sources_by_file.items() if source_indices}


def _resolve_sources(
    unresolved_sources: _RowIndicesByFile, own_split: RecordsByFile, opposite_split: RecordsByFile
) -> Iterator[tuple[DataFile, int, DataFile, int]]:
    """Yields the file and row index of a derived record in `own_split`, and those of its source in `opposite_split`."""
    if not unresolved_sources:
        return
    tasks_with_originals = {file.task for file, indices in _index_original_records(own_split).items() if indices}
    for original_file, original_indices in _index_original_records(opposite_split).items():
        for file, source_indices in unresolved_sources.items():
            for source_id, index in source_indices.items():
                if source_id not in original_indices or not _is_possible_source(file, original_file, source_id):
                    continue
                original_index = original_indices[source_id]
                # A row number is ambiguous if it could refer to a file of `own_split` that the recipe does not load.
                is_row_number = source_id == str(original_index + 1)
                if not is_row_number or original_file.task in tasks_with_originals:
                    yield file, index, original_file, original_index
