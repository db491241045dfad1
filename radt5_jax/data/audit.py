"""Computes the statistics of a corpus before training. The results contain no report text and no patient id."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from radt5_jax.clinical.identifiers import count_identifiers
from radt5_jax.data.directory import DataFile
from radt5_jax.data.leakage import Overlap, RecordsByFile, find_overlaps, get_patient_id, list_unchecked, normalize_text
from radt5_jax.data.records import IDENTIFIER_FIELDS
from radt5_jax.errors import UserError
from radt5_jax.tasks import Record, Task

HISTOGRAM_BINS = 12


@dataclass(frozen=True)
class LengthStatistics:
    """A distribution of token lengths. `histogram[i]` counts those in `[i * bin_width, (i + 1) * bin_width)`."""

    mean: float
    median: int
    p90: int
    longest: int
    bin_width: int
    histogram: list[int]


@dataclass(frozen=True)
class FileAudit:
    """The statistics of one file. Text comparisons ignore case, whitespace and punctuation.

    The field names are JSON keys. The last three fields are None for a train file.
    """

    records: int
    patients: int
    labels: dict[str, int]  # Empty for free text. A numeric target is rounded to an integer.
    source_tokens: LengthStatistics | None
    target_tokens: LengthStatistics | None
    unknown_characters: dict[str, int]
    duplicates: int  # Records whose input equals that of an earlier record in the file.
    conflicts: int  # Duplicates whose target differs.
    inputs_in_train: int | None  # Records whose input occurs in the task's train split.
    targets_in_train: int | None  # Records whose free-text target occurs in the task's train split.
    texts_in_other_tasks: int | None  # Records with any text that occurs in another task's train split.


@dataclass(frozen=True)
class CorpusAudit:
    """The statistics of each file by key, and the overlaps between train files and dev or test files."""

    files: dict[str, FileAudit]
    overlaps: list[Overlap]
    not_checked: list[str]  # A description of each check that could not be made.
    model_leaks: list[str] = field(default_factory=list)  # Held-out data that the audited model was trained on.
    notes: list[str] = field(default_factory=list)
    identifiers: dict[str, dict[str, int]] | None = None  # By file key and kind. None if they were not counted.

    @property
    def leaks(self) -> list[str]:
        """A description of each overlap that prevents training."""
        return [str(overlap) for overlap in self.overlaps if overlap.is_leak] + self.model_leaks

    @property
    def verdict(self) -> str:
        """The outcome of the leak checks, which claims only what was checked."""
        if self.leaks:
            return f"{len(self.leaks)} leaks"
        if self.not_checked:
            return "; ".join(self.not_checked)
        return "no patient or record is in both train and dev or test"

    def validate_no_leaks(self) -> None:
        """Raises UserError, describing the first leak, if there are any."""
        if leaks := self.leaks:
            suffix = f", and {len(leaks) - 1} more" if len(leaks) > 1 else ""
            raise UserError(
                f"leak between splits: {leaks[0]}{suffix}.\n"
                "Split by patient before deriving records (`radt5-prep import table`); `radt5 audit DIR` lists all."
            )

    def merge(self, other: "CorpusAudit") -> "CorpusAudit":
        """Returns a copy that also has the files, overlaps, unchecked items and notes of `other`."""
        return replace(
            self,
            files=self.files | other.files,
            overlaps=self.overlaps + other.overlaps,
            not_checked=list(dict.fromkeys(self.not_checked + other.not_checked)),
            notes=self.notes + other.notes,
        )

    def to_json(self) -> dict[str, Any]:
        """Returns the fields and `leaks` as a JSON-serializable dictionary."""
        return asdict(self) | {"leaks": self.leaks}

    def format_summary(self) -> str:
        """Returns a line with the record and leak counts, one if dev or test inputs occur in train, and `notes`."""
        record_count = sum(file.records for file in self.files.values())
        summary = f"Audit: {record_count:,} records in {len(self.files)} files; {self.verdict}."
        repeated_fractions = {
            key: file.inputs_in_train / file.records for key, file in self.files.items() if file.inputs_in_train
        }
        if repeated_fractions:
            key, fraction = max(repeated_fractions.items(), key=lambda item: item[1])
            summary += f"\nRepeated text is highest in {key}: {fraction:.1%} of its inputs also occur in train."
        return "\n".join([summary, *(f"{note}." for note in self.notes)])


class _RecordHashes(NamedTuple):
    """For each record of a file, the hashes of its input fields and the hash of its target."""

    inputs: list[tuple[int, ...]]
    targets: list[int]


@dataclass
class _TrainHashes:
    """The hashes in all train files of one task."""

    inputs: set[tuple[int, ...]] = field(default_factory=set)
    targets: set[int] = field(default_factory=set)
    texts: set[int] = field(default_factory=set)  # Each input field, and each free-text target.


def audit_records(
    records_by_file: RecordsByFile,
    tasks: Mapping[str, Task],
    token_lengths: Mapping[DataFile, tuple[np.ndarray, np.ndarray]],
    unknown_characters: Mapping[DataFile, Counter[str]],
) -> CorpusAudit:
    """Returns the audit of `records_by_file`.

    `token_lengths` has each file's source and target lengths, and `unknown_characters` the counts of the characters
    that the tokenizer cannot encode. Either may omit a file.
    """
    hashes_by_file = {file: _hash_records(records, tasks[file.task]) for file, records in records_by_file.items()}
    train_hashes = _collect_train_hashes(hashes_by_file, tasks)
    file_audits = {}
    for file, records in records_by_file.items():
        task = tasks[file.task]
        hashes = hashes_by_file[file]
        duplicate_count, conflict_count = _count_duplicates(hashes)
        source_lengths, target_lengths = token_lengths.get(file, ((), ()))
        inputs_in_train = targets_in_train = texts_in_other_tasks = None
        if file.split != "train":
            inputs_in_train = _count_members(hashes.inputs, train_hashes[file.task].inputs)
            if not task.labels:
                targets_in_train = _count_members(hashes.targets, train_hashes[file.task].targets)
            text_sets = [task_hashes.texts for name, task_hashes in train_hashes.items() if name != file.task]
            texts_in_other_tasks = _count_records_with_text_in(hashes, text_sets)
        file_audits[file.key] = FileAudit(
            records=len(records),
            patients=len(set(map(get_patient_id, records)) - {""}),
            labels=_count_labels(records, task),
            source_tokens=compute_length_statistics(np.asarray(source_lengths)),
            target_tokens=compute_length_statistics(np.asarray(target_lengths)),
            unknown_characters=dict(unknown_characters.get(file, Counter()).most_common()),
            duplicates=duplicate_count,
            conflicts=conflict_count,
            inputs_in_train=inputs_in_train,
            targets_in_train=targets_in_train,
            texts_in_other_tasks=texts_in_other_tasks,
        )
    return CorpusAudit(file_audits, find_overlaps(records_by_file, tasks), list_unchecked(records_by_file))


def count_record_identifiers(records: list[Record]) -> dict[str, int]:
    """Returns the number of apparent identifiers by kind, in every text column of `records` but the id fields."""
    counts: Counter[str] = Counter()
    text_counts = Counter(
        value
        for record in records
        for name, value in record.items()
        if isinstance(value, str) and name not in IDENTIFIER_FIELDS
    )
    for text, text_count in text_counts.items():
        counts.update({kind: count * text_count for kind, count in count_identifiers(text).items()})
    return dict((+counts).most_common())


def _hash_records(records: list[Record], task: Task) -> _RecordHashes:
    def hash_texts(field_name: str) -> list[int]:
        return [hash(normalize_text(record.get(field_name))) for record in records]

    inputs = list(zip(*map(hash_texts, task.input_fields), strict=True))
    if task.labels:
        return _RecordHashes(inputs, [hash(record.get(task.target)) for record in records])
    return _RecordHashes(inputs, hash_texts(task.target))


def _collect_train_hashes(
    hashes_by_file: Mapping[DataFile, _RecordHashes], tasks: Mapping[str, Task]
) -> defaultdict[str, _TrainHashes]:
    train_hashes: defaultdict[str, _TrainHashes] = defaultdict(_TrainHashes)
    for file, hashes in hashes_by_file.items():
        if file.split != "train":
            continue
        task_hashes = train_hashes[file.task]
        task_hashes.inputs.update(hashes.inputs)
        task_hashes.targets.update(hashes.targets)
        task_hashes.texts.update(*hashes.inputs)
        if not tasks[file.task].labels:
            task_hashes.texts.update(hashes.targets)
    return train_hashes


def _count_duplicates(hashes: _RecordHashes) -> tuple[int, int]:
    """Returns the count of records that repeat an earlier input, and the count of those whose target differs."""
    first_target_by_input: dict[tuple[int, ...], int] = {}
    conflict_count = 0
    for input_hashes, target_hash in zip(hashes.inputs, hashes.targets, strict=True):
        if first_target_by_input.setdefault(input_hashes, target_hash) != target_hash:
            conflict_count += 1
    return len(hashes.inputs) - len(first_target_by_input), conflict_count


def _count_members(values: list[Any], value_set: set[Any]) -> int:
    return sum(value in value_set for value in values)


def _count_records_with_text_in(hashes: _RecordHashes, text_sets: list[set[int]]) -> int:
    return sum(
        any(target_hash in texts or not texts.isdisjoint(input_hashes) for texts in text_sets)
        for input_hashes, target_hash in zip(hashes.inputs, hashes.targets, strict=True)
    )


def _count_labels(records: list[Record], task: Task) -> dict[str, int]:
    if not task.labels:
        return {}
    targets = [record[task.target] for record in records if task.target in record]
    if task.is_numeric:
        score_counts = Counter(int(target + 0.5) for target in targets)
        return {str(score): count for score, count in sorted(score_counts.items())}
    return dict.fromkeys(task.labels, 0) | Counter(targets)


def compute_length_statistics(lengths: np.ndarray) -> LengthStatistics | None:
    """Returns the distribution of `lengths`, or None if there are none."""
    if not lengths.size:
        return None
    max_length = int(lengths.max())
    median, p90 = np.percentile(lengths, (50, 90), method="inverted_cdf")
    bin_width = max_length // HISTOGRAM_BINS + 1
    return LengthStatistics(
        mean=round(float(lengths.mean()), 1),
        median=int(median),
        p90=int(p90),
        longest=max_length,
        bin_width=bin_width,
        histogram=np.bincount(lengths // bin_width).tolist(),
    )
