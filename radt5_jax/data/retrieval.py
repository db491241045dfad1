"""Retrieves the impressions of the training reports that are most similar to a given report."""

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from radt5_jax.data.leakage import get_patient_id
from radt5_jax.data.words import split_words
from radt5_jax.tasks import RETRIEVED_FIELD, Record, RetrievedExample, Task

if TYPE_CHECKING:
    from radt5_jax.data.similarity import ApproximateSearch, ExactSearch

MAX_EXACT_RECORDS = 5000  # A larger index is searched approximately, since exact search takes quadratic time.
MAX_EXAMPLE_WORDS = 50  # A longer impression is specific to its patient, and costs many tokens.
NEIGHBOR_COUNT = 24

_MAX_SAMPLED_RECORDS = 100_000
_WEIGHT_HALF_LIFE = 0.08  # The decrease in cosine similarity that halves a neighbor's weight.

_Entity = tuple[str, str]  # "report", "patient" or "group", and its identifier.


@dataclass(frozen=True)
class RetrievalIndex:
    """The training records of `task` that examples are retrieved from."""

    task: Task
    records: list[Record]
    is_sampled: bool = False  # See `sample_records`.

    @classmethod
    def from_records(cls, task: Task, train_records: Iterable[Record]) -> Self:
        """Returns an index of `train_records`.

        It excludes a record that was derived from another of them, which would duplicate that record's impression.
        """
        records = list(train_records)
        record_ids = {record["id"] for record in records}
        return cls(task, [record for record in records if record.get("source_id") not in record_ids] or records)

    def sample_records(self) -> "RetrievalIndex":
        """Returns the index that runs of release 0.1 were trained with.

        It is an exact search of an even sample of the records, and compares patient ids as they are written.
        """
        sample_size = min(len(self.records), _MAX_SAMPLED_RECORDS)
        records = [self.records[index * len(self.records) // sample_size] for index in range(sample_size)]
        return RetrievalIndex(self.task, records, is_sampled=True)

    def get_text_records(self) -> list[Record]:
        """Returns the records with only the fields that retrieval at inference requires, and so without identifiers."""
        fields = (*self._query_fields, self.task.target)
        return [{field: record[field] for field in fields if field in record} for record in self.records]

    def compute_checksum(self) -> str:
        """Returns the SHA-256 of `get_text_records()`."""
        return hashlib.sha256(repr(self.get_text_records()).encode()).hexdigest()

    def compute_query_digest(self, records: Sequence[Record], *, training: bool) -> str:
        """Returns a SHA-256 of what, besides the indexed texts, determines the result of `find_examples`."""
        digest = hashlib.sha256(repr((self.is_sampled, training, self.task.examples)).encode())
        fields = (*self._query_fields, "id", "source_id", "patient", "group")
        for record in records:
            digest.update(repr([record.get(field) for field in fields]).encode())
        return digest.hexdigest()

    def add_retrieved_examples(self, records: Sequence[Record], *, training: bool) -> list[Record]:
        """Returns copies of `records` with the examples of `find_examples` under RETRIEVED_FIELD."""
        return self.attach_examples(records, self.find_examples(records, training=training))

    def find_examples(self, records: Sequence[Record], *, training: bool) -> np.ndarray:
        """Returns float64[examples, 4]: a position in `records`, an index in `self.records`, a cosine and a weight.

        If `training` is true, no example comes from the record's own report, patient or group, and a record gets
        only the examples that its prompt includes.
        """
        if not records:
            return np.zeros((0, 4))
        indexed_entities = [self._list_entities(record) for record in self.records] if training else []
        entity_sizes = Counter(itertools.chain.from_iterable(indexed_entities))
        own_entities = [self._list_entities(record) if training else [] for record in records]
        counts = [NEIGHBOR_COUNT + sum(entity_sizes[entity] for entity in entities) for entities in own_entities]
        search_results = self._search.find_neighbors([self._format_query(record) for record in records], counts)

        rows = []
        for position, (entities, neighbors) in enumerate(zip(map(set, own_entities), search_results, strict=True)):
            allowed_neighbors = (
                (index, cosine)
                for index, cosine in zip(*neighbors, strict=True)
                if not entities or entities.isdisjoint(indexed_entities[index])
            )
            examples = self._rank_examples(itertools.islice(allowed_neighbors, NEIGHBOR_COUNT))
            rows += [(position, *example) for example in examples[: self.task.examples if training else None]]
        return np.array(rows, np.float64).reshape(-1, 4)

    def attach_examples(self, records: Sequence[Record], examples: np.ndarray) -> list[Record]:
        """Returns copies of `records` with `examples`, the result of `find_examples`, under RETRIEVED_FIELD."""
        augmented_records: list[Record] = [record | {RETRIEVED_FIELD: []} for record in records]
        for position, index, cosine, weight in zip(*examples.T.tolist(), strict=True):
            text = self.records[int(index)][self.task.target]
            augmented_records[int(position)][RETRIEVED_FIELD].append(RetrievedExample(text, cosine, weight))
        return augmented_records

    @cached_property
    def _search(self) -> "ExactSearch | ApproximateSearch":
        from radt5_jax.data.similarity import ApproximateSearch, ExactSearch  # scikit-learn is slow to import.

        corpus = [self._format_query(record) for record in self.records]
        is_exact = self.is_sampled or len(corpus) <= MAX_EXACT_RECORDS
        return ExactSearch(corpus) if is_exact else ApproximateSearch(corpus)

    @cached_property
    def _normalized_targets(self) -> list[str | None]:
        """The words of each record's target, or None if it is too long to be an example."""
        word_lists = (split_words(record[self.task.target]) for record in self.records)
        return [" ".join(words) if len(words) <= MAX_EXAMPLE_WORDS else None for words in word_lists]

    @cached_property
    def _query_fields(self) -> tuple[str, ...]:
        return (*self.task.input_fields, "background") if self.task.background else self.task.input_fields

    def _format_query(self, record: Record) -> str:
        return " ".join(record.get(field, "") for field in self._query_fields)

    def _list_entities(self, record: Record) -> list[_Entity]:
        """Returns each report, patient and group that `record` belongs to."""
        entities = [
            ("report", record.get("id", "")),
            ("report", record.get("source_id", "")),
            ("patient", record.get("patient", "") if self.is_sampled else get_patient_id(record)),
            ("group", record.get("group", "")),
        ]
        return [entity for entity in entities if entity[1]]

    def _rank_examples(self, neighbors: Iterable[tuple[int, float]]) -> list[tuple[int, float, float]]:
        """Returns the index, cosine and weight of each distinct target of `neighbors`, by decreasing weight.

        Many reports use the same template, so targets with the same words are merged into the nearest one.
        """
        nearest: dict[str, tuple[int, float]] = {}
        weights: dict[str, float] = defaultdict(float)
        for index, cosine in neighbors:
            target = self._normalized_targets[index]
            if target is not None:
                nearest.setdefault(target, (index, cosine))
                weights[target] += math.exp2(cosine / _WEIGHT_HALF_LIFE)
        total_weight = sum(weights.values())
        examples = [(index, cosine, weights[target] / total_weight) for target, (index, cosine) in nearest.items()]
        return sorted(examples, key=lambda example: -example[2])
