"""Converts a task's records to token ids, and enforces the length limits."""

import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from radt5_jax.config.schema import MAX_TARGET_TOKENS
from radt5_jax.data.audit import CorpusAudit, audit_records
from radt5_jax.data.directory import DataFile
from radt5_jax.data.unlabelled.examples import UnlabelledTokens
from radt5_jax.errors import UserError
from radt5_jax.ragged import RaggedArray
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record, Task
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from radt5_jax.tokenization.wordpiece import HeadLabels, WordPieceTokenizer

AnyTokenizer = SentencePieceTokenizer | WordPieceTokenizer


@dataclass(frozen=True)
class TokenizedFile:
    """The records of one data file, and their untruncated token ids."""

    file: DataFile
    task: Task
    records: list[Record]
    sources: RaggedArray
    targets: RaggedArray
    tokenizer: AnyTokenizer
    unlabelled: UnlabelledTokens | None = None  # For an unlabelled task, whose `records` and token arrays are empty.

    @property
    def record_count(self) -> int:
        """The number of records to train on or to score."""
        return len(self.unlabelled.lengths if self.unlabelled else self.records)

    def compute_fingerprint(self) -> dict[str, Any]:
        """Returns the record count and a SHA-256 of the tokens and references, independent of the file format."""
        if self.unlabelled:
            return self.unlabelled.fingerprint
        digest = hashlib.sha256(self.sources.values.data)
        digest.update(self.targets.values.data)
        if self.file.split != "train":
            references = [(record["id"], record[self.task.target]) for record in self.records]
            digest.update(repr(references).encode())
        return {"records": len(self.records), "sha256": digest.hexdigest()}

    def get_limited_sources(self, truncate_length: int | None) -> RaggedArray:
        """Returns `sources` after `enforce_length_limit` with `truncate_length`."""
        return enforce_length_limit(
            self.sources, self.tokenizer, self.records, self.file.path, "source", truncate_length
        )

    def get_limited_targets(self, truncate_length: int | None) -> RaggedArray:
        """Returns `targets` after `enforce_length_limit` with `truncate_length`."""
        return enforce_length_limit(
            self.targets, self.tokenizer, self.records, self.file.path, "target", truncate_length
        )


TokenizedCorpus = dict[DataFile, TokenizedFile]


def enforce_length_limit(
    tokens: RaggedArray,
    tokenizer: AnyTokenizer,
    records: Sequence[Record],
    origin: PathLike,
    sequence_kind: Literal["source", "target"],
    truncate_length: int | None,
) -> RaggedArray:
    """Returns `tokens`, the ids of `records`, truncated to `truncate_length` or the model's limit if that is lower.

    If `truncate_length` is None, a row over the model's limit raises UserError, which names the file `origin`.
    """
    max_length = tokenizer.max_length if sequence_kind == "source" else MAX_TARGET_TOKENS
    if truncate_length:
        max_length = min(truncate_length, max_length)
    overlong_indices = np.flatnonzero(tokens.lengths > max_length)
    if not len(overlong_indices):
        return tokens
    if truncate_length:
        return tokenizer.truncate_tokens(tokens, max_length)
    first_index = int(overlong_indices[0])
    raise UserError(
        f"{origin}: the {sequence_kind} of record {records[first_index]['id']} has {tokens.lengths[first_index]} "
        f"tokens, past the limit of {max_length} ({len(overlong_indices)} such records). "
        f"Shorten them, or set truncate.{sequence_kind}={max_length}."
    )


def tokenize_corpus(
    records_by_file: Mapping[DataFile, list[Record]],
    tasks: Mapping[str, Task],
    tokenizer: AnyTokenizer,
) -> TokenizedCorpus:
    """Returns each file of `records_by_file` tokenized."""
    corpus = {}
    for file, records in records_by_file.items():
        task = tasks[file.task]
        sources = encode_sources(tokenizer, task, records)
        targets = encode_targets(tokenizer, task, records)
        corpus[file] = TokenizedFile(file, task, records, sources, targets, tokenizer)
    return corpus


def audit_corpus(corpus: TokenizedCorpus, tokenizer: AnyTokenizer) -> CorpusAudit:
    """Returns the audit of `corpus`, including token lengths and the characters that `tokenizer` cannot encode."""
    labelled_corpus = {file: tokenized for file, tokenized in corpus.items() if not tokenized.unlabelled}
    audits = [_audit_labelled_files(labelled_corpus, tokenizer)] if labelled_corpus else []
    audits += [tokenized.unlabelled.audit for tokenized in corpus.values() if tokenized.unlabelled]
    return functools.reduce(CorpusAudit.merge, audits)


def _audit_labelled_files(corpus: TokenizedCorpus, tokenizer: AnyTokenizer) -> CorpusAudit:
    return audit_records(
        records_by_file={file: tokenized.records for file, tokenized in corpus.items()},
        tasks={file.task: tokenized.task for file, tokenized in corpus.items()},
        token_lengths={
            file: (tokenized.sources.lengths, tokenized.targets.lengths) for file, tokenized in corpus.items()
        },
        unknown_characters={
            file: _count_unknown_characters(tokenized, tokenizer) for file, tokenized in corpus.items()
        },
    )


def _count_unknown_characters(tokenized: TokenizedFile, tokenizer: AnyTokenizer) -> Counter[str]:
    task = tokenized.task
    records = tokenized.records
    texts = [task.format_source(records[index]) for index in tokenizer.find_rows_with_unk(tokenized.sources)]
    texts += [task.format_target(records[index]) for index in tokenizer.find_rows_with_unk(tokenized.targets)]
    return tokenizer.count_unknown_characters(texts)


def encode_sources(tokenizer: AnyTokenizer, task: Task, records: Iterable[Record]) -> RaggedArray:
    """Returns each record's input ids: the prompt for a generative model, or the text pair for a classifier."""
    if tokenizer.is_generative:
        return tokenizer.encode(map(task.format_source, records))
    texts = (task.get_texts(record) for record in records)
    return tokenizer.encode((first, " ".join(rest)) if rest else first for first, *rest in texts)


def encode_targets(tokenizer: AnyTokenizer, task: Task, records: Sequence[Record]) -> RaggedArray:
    """Returns each record's target ids: the text for a generative model, or one label index for a classifier."""
    if tokenizer.is_generative:
        return tokenizer.encode(map(task.format_target, records))
    label_indices = dict(zip(task.labels, get_head_indices(tokenizer.heads, task), strict=True))
    labels = np.array([label_indices[task.format_target(record)] for record in records], np.int32)
    return RaggedArray.from_lengths(labels, np.ones(len(labels), int))


def get_head_indices(heads: HeadLabels, task: Task) -> list[int]:
    """Returns `find_head_indices(heads, task)`. Raises UserError if no head serves `task`."""
    if indices := find_head_indices(heads, task):
        return indices
    if not heads:
        raise UserError(f"this BERT has no head for {task.name}; train it first")
    available_heads = "; ".join(f"{name} ({', '.join(labels)})".strip() for name, labels in heads)
    raise UserError(f"this BERT has no head for {task.name}, only {available_heads}")


def find_head_indices(heads: HeadLabels, task: Task) -> list[int] | None:
    """Returns the index of each of `task`'s labels among the labels of all `heads`, or None if no head serves it.

    A head from a third-party checkpoint has an empty name, and serves any task with the same labels.
    """
    task_labels = [label.casefold() for label in task.labels]
    offset = 0
    for name, labels in heads:
        head_labels = [label.casefold() for label in labels]
        if name in (task.name, "") and sorted(head_labels) == sorted(task_labels):
            return [offset + head_labels.index(label) for label in task_labels]
        offset += len(labels)
    return None
