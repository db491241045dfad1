"""Audits and tokenizes the unlabelled files of a corpus, each in one pass that holds few records in memory."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import batched

import numpy as np

from radt5_jax.config.schema import Recipe
from radt5_jax.data.audit import CorpusAudit, FileAudit, compute_length_statistics, count_record_identifiers
from radt5_jax.data.directory import DataFile, read_deidentified_keys
from radt5_jax.data.features import TokenizedCorpus
from radt5_jax.data.leakage import (
    NO_HELD_OUT_MESSAGE,
    Overlap,
    describe_missing_patients,
    get_patient_id,
    normalize_text,
)
from radt5_jax.data.unlabelled.examples import UnlabelledTokens
from radt5_jax.data.unlabelled.held_out import HeldOutIndex, HeldOutRow
from radt5_jax.data.unlabelled.reading import iterate_unlabelled_records, validate_unlabelled_file
from radt5_jax.data.unlabelled.token_store import TokenStore
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer

_RECORD_CHUNK_SIZE = 256


@dataclass
class _FileScan:
    """One pass over `file`, which counts what it reads."""

    file: DataFile
    recipe: Recipe
    data_directory: PathLike
    held_out: HeldOutIndex
    text_hashes: array = field(default_factory=lambda: array("q"))  # 8 bytes each, where a set would take about 100.
    patient_hashes: array = field(default_factory=lambda: array("q"))
    patient_rows: dict[HeldOutRow, int] = field(default_factory=dict)  # The first own row of each held-out patient.
    excluded_counts: Counter[str] = field(default_factory=Counter)  # By the key of the held-out file.
    first_excluded_rows: dict[str, int] = field(default_factory=dict)

    def iterate_records(self) -> Iterator[Record]:
        """Yields each record as the model reads it, unless it has a held-out patient or report."""
        task = self.recipe.all_tasks[self.file.task]
        is_deidentified = self.file.key in read_deidentified_keys(self.data_directory)
        for row_number, record in iterate_unlabelled_records(self.file, self.recipe.columns):
            self.text_hashes.append(hash(normalize_text(record["text"])))
            if patient_id := get_patient_id(record):
                self.patient_hashes.append(hash(patient_id))
            prepared_record = record if is_deidentified else task.prepare_records([record])[0]
            if row := self.held_out.find_patient(record):
                self.patient_rows.setdefault(row, row_number)
            elif row := self._find_report(record, prepared_record):
                self.excluded_counts[row.file_key] += 1
                self.first_excluded_rows.setdefault(row.file_key, row_number)
            else:
                yield prepared_record

    def make_audit(self, lengths: np.ndarray, unknown_characters: Counter[str]) -> CorpusAudit:
        """Returns the audit of the finished pass, whose yielded records have `lengths` and `unknown_characters`."""
        key = self.file.key
        record_count = len(self.text_hashes)
        file_audit = FileAudit(
            records=record_count,
            patients=len(np.unique(self.patient_hashes)),
            labels={},
            source_tokens=compute_length_statistics(lengths),
            target_tokens=None,
            unknown_characters=dict(unknown_characters.most_common()),
            duplicates=record_count - len(np.unique(self.text_hashes)),
            conflicts=0,
            inputs_in_train=None,
            targets_in_train=None,
            texts_in_other_tasks=None,
        )
        overlaps = []
        for held_out_key, patient_count in Counter(row.file_key for row in self.patient_rows).items():
            row = next(row for row in self.patient_rows if row.file_key == held_out_key)
            overlaps.append(
                Overlap("patient", key, held_out_key, patient_count, self.patient_rows[row], row.row_number)
            )
        notes = [
            f"{count:,} of {record_count:,} records of {key} contain a report or passage of {held_out_key}, "
            f"and are not trained on (first: row {self.first_excluded_rows[held_out_key]})"
            for held_out_key, count in self.excluded_counts.items()
        ]
        if self.held_out.record_counts:
            not_checked = describe_missing_patients(
                {key: record_count - len(self.patient_hashes), **self.held_out.missing_patient_counts},
                {key: record_count, **self.held_out.record_counts},
            )
        else:
            not_checked = [NO_HELD_OUT_MESSAGE]
        return CorpusAudit({key: file_audit}, overlaps, not_checked, notes=notes)

    def _find_report(self, record: Record, prepared_record: Record) -> HeldOutRow | None:
        """Checks the text with and without placeholders, since a held-out file may have either."""
        row = self.held_out.find_report(record)
        return row or (self.held_out.find_report(prepared_record) if prepared_record != record else None)


def attach_unlabelled_texts(
    corpus: TokenizedCorpus, recipe: Recipe, data_directory: PathLike | None
) -> TokenizedCorpus:
    """Returns `corpus` with `unlabelled` set in each file of an unlabelled task.

    Raises UserError if such a file is invalid or is not a train file, or if a stage cannot make examples of it.
    """
    files = [file for file, tokenized_file in corpus.items() if tokenized_file.task.is_unlabelled]
    if not files or data_directory is None:
        return corpus
    for file in files:
        validate_unlabelled_file(file)
    held_out = HeldOutIndex(data_directory, recipe.all_tasks, recipe.columns)
    corpus = dict(corpus)
    for file in files:
        tokenizer = corpus[file].tokenizer
        assert tokenizer.is_generative  # `attach_task_heads` rejects a BERT for a task without labels.
        tokens = _tokenize_file(_FileScan(file, recipe, data_directory, held_out), tokenizer)
        for stage in recipe.stages.values():
            if file.task in stage.mixed_tasks and not len(tokens.make_examples(stage.truncate)):
                tokens.audit.validate_no_leaks()
                raise UserError(f"{file.path}: has nothing to train on; every text is held out or has no tokens")
        corpus[file] = replace(corpus[file], unlabelled=tokens)
    return corpus


def iterate_training_records(recipe: Recipe, data_directory: PathLike, file: DataFile) -> Iterator[Record]:
    """Yields the records of the unlabelled `file` that `recipe` may train on, as the model reads them."""
    held_out = HeldOutIndex(data_directory, recipe.all_tasks, recipe.columns)
    return _FileScan(file, recipe, data_directory, held_out).iterate_records()


def count_unlabelled_identifiers(file: DataFile, columns: Mapping[str, str]) -> dict[str, int]:
    """Returns `count_record_identifiers` of the unlabelled `file`."""
    counts: Counter[str] = Counter()
    for records in batched((record for _, record in iterate_unlabelled_records(file, columns)), _RECORD_CHUNK_SIZE):
        counts.update(count_record_identifiers(list(records)))
    return dict(counts.most_common())


def _tokenize_file(scan: _FileScan, tokenizer: SentencePieceTokenizer) -> UnlabelledTokens:
    store = TokenStore()
    digest = hashlib.sha256()
    record_lengths = array("q")
    unknown_characters: Counter[str] = Counter()
    for texts in batched((record["text"] for record in scan.iterate_records()), _RECORD_CHUNK_SIZE):
        tokens = tokenizer.encode(texts)
        store.append(tokens.values)
        digest.update(tokens.values.data)
        record_lengths.extend(tokens.lengths.tolist())
        unknown_characters += tokenizer.count_unknown_characters(
            texts[index] for index in tokenizer.find_rows_with_unk(tokens)
        )
    lengths = np.array(record_lengths, np.int64)
    return UnlabelledTokens(
        store=store,
        lengths=lengths,
        sentinel_ids=np.array(tokenizer.list_sentinel_ids(), np.int32),
        fingerprint={"records": len(lengths), "sha256": digest.hexdigest()},
        audit=scan.make_audit(lengths, unknown_characters),
    )
