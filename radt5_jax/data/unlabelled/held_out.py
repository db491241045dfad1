"""Recognizes the patients and the reports of all dev and test files of a data directory in unlabelled records."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from radt5_jax.data.directory import DataFile, find_held_out_files
from radt5_jax.data.records import IDENTIFIER_FIELDS, OPTIONAL_FIELDS
from radt5_jax.storage import PathLike
from radt5_jax.tables.columns import ColumnSpec, normalize_column_name
from radt5_jax.tables.patients import PATIENT_COLUMN_NAMES, normalize_patient_id
from radt5_jax.tables.reader import Row
from radt5_jax.tables.row_source import RowSource
from radt5_jax.tasks import Record, Task

_WORD_PATTERN = re.compile(r"[^\W_]+")
_HEADING_WORDS = {"findings", "impression"}  # A whole report has them, and its sections do not.
_NGRAM_LENGTH = 5
_MIN_PASSAGE_LENGTH = 10  # In words. A shorter passage is a stock phrase, and matches only a text that equals it.
_MIN_NGRAM_FRACTION = 0.8  # Below 1, since only one of the two copies may have placeholders or boilerplate.

_Words = tuple[str, ...]


class HeldOutRow(NamedTuple):
    """The location of a dev or test record."""

    file_key: str
    row_number: int


class _Passage(NamedTuple):
    """A text of a held-out record, as the hashes of consecutive n-grams that cover it."""

    ngrams: frozenset[int]
    row: HeldOutRow

    @property
    def min_match_count(self) -> int:
        """The number of `ngrams` that a text must have to contain the passage."""
        return math.ceil(_MIN_NGRAM_FRACTION * len(self.ngrams))


class HeldOutIndex:
    """The patient ids, report ids and texts in the dev and test files of every task, whether or not a recipe uses it.

    Texts are compared as words, without case or punctuation.
    """

    def __init__(self, data_directory: PathLike, tasks: Mapping[str, Task], columns: Mapping[str, str]) -> None:
        self.record_counts: Counter[str] = Counter()  # By file key, like `missing_patient_counts`.
        self.missing_patient_counts: Counter[str] = Counter()
        self._patients: dict[tuple[str, str], HeldOutRow] = {}
        self._record_ids: dict[str, HeldOutRow] = {}
        self._source_ids: dict[str, HeldOutRow] = {}
        self._whole_texts: dict[int, HeldOutRow] = {}
        self._passages: dict[frozenset[int], HeldOutRow] = {}
        for file in find_held_out_files(data_directory, tasks):
            self._add_file(file, tasks.get(file.task), columns)
        self._passages_by_ngram = _index_passages([_Passage(*item) for item in self._passages.items()])

    def find_patient(self, record: Record) -> HeldOutRow | None:
        """Returns the first held-out row of the patient of `record`, if there is one."""
        return next((self._patients[key] for key in _list_patient_keys(record) if key in self._patients), None)

    def find_report(self, record: Record) -> HeldOutRow | None:
        """Returns a held-out row whose text is in the `text` of `record`, or that a `source_id` links it to."""
        if not self.record_counts:
            return None
        source_id = record.get("source_id", "")
        linked_row = self._source_ids.get(record["id"]) or self._source_ids.get(source_id)
        words = _split_words(record["text"])
        if row := linked_row or self._record_ids.get(source_id) or self._whole_texts.get(hash(words)):
            return row
        ngrams = set(map(hash, zip(*(words[start:] for start in range(_NGRAM_LENGTH)), strict=False)))
        candidates = (
            passage for ngram in ngrams & self._passages_by_ngram.keys() for passage in self._passages_by_ngram[ngram]
        )
        return min(
            (passage.row for passage in candidates if len(passage.ngrams & ngrams) >= passage.min_match_count),
            default=None,
        )

    def _add_file(self, file: DataFile, task: Task | None, columns: Mapping[str, str]) -> None:
        task_fields = [*task.input_fields, task.target] if task else []
        spec = ColumnSpec(file.path, [], list(dict.fromkeys([*task_fields, *OPTIONAL_FIELDS])), columns)
        for row_number, _, cells in RowSource.from_file(file.path).read_rows(spec):
            row = HeldOutRow(file.key, row_number)
            patient_keys = _list_patient_keys(cells)
            self.record_counts[file.key] += 1
            self.missing_patient_counts[file.key] += not patient_keys
            for key in patient_keys:
                self._patients.setdefault(key, row)
            for field, rows_by_id in (("id", self._record_ids), ("source_id", self._source_ids)):
                identifier = str(cells.get(field) or "0")
                if not identifier.isdigit():  # A numeric id could be a row number.
                    rows_by_id.setdefault(identifier, row)
            self._add_texts(_list_texts(cells, task), _split_words(str(cells.get("background") or "")), row)

    def _add_texts(self, texts: Sequence[_Words], background: _Words, row: HeldOutRow) -> None:
        joined_text = sum(texts, ())
        for words in filter(None, (*texts, joined_text, background + joined_text)):
            self._whole_texts.setdefault(hash(words), row)
        for words in [text for text in texts if len(text) >= _MIN_PASSAGE_LENGTH] or [joined_text]:
            if len(words) >= _MIN_PASSAGE_LENGTH:
                self._passages.setdefault(frozenset(map(hash, _cover_with_ngrams(words))), row)


def _list_texts(cells: Row, task: Task | None) -> list[_Words]:
    """Returns the inputs and the target in `cells`. If their columns are unknown, it returns every text column."""
    if task and all(field in cells for field in task.input_fields):
        fields = [*task.input_fields, *([] if task.labels or task.slots else [task.target])]
    else:
        fields = [field for field in cells if field not in (*IDENTIFIER_FIELDS, "background")]
    return [_split_words(cells[field]) for field in fields if isinstance(cells.get(field), str)]


def _split_words(text: str) -> _Words:
    return tuple(word for word in _WORD_PATTERN.findall(text.casefold()) if word not in _HEADING_WORDS)


def _cover_with_ngrams(words: _Words) -> Iterator[_Words]:
    last_start = len(words) - _NGRAM_LENGTH
    for start in (*range(0, last_start, _NGRAM_LENGTH), last_start):
        yield words[start : start + _NGRAM_LENGTH]


def _index_passages(passages: Sequence[_Passage]) -> dict[int, list[_Passage]]:
    """Indexes each passage by just enough of its rarest n-grams that any matching text has one (prefix filtering)."""
    ngram_counts = Counter(ngram for passage in passages for ngram in passage.ngrams)
    passages_by_ngram = defaultdict(list)
    for passage in passages:
        prefix_length = len(passage.ngrams) - passage.min_match_count + 1
        for ngram in sorted(passage.ngrams, key=ngram_counts.__getitem__)[:prefix_length]:
            passages_by_ngram[ngram].append(passage)
    return dict(passages_by_ngram)


def _list_patient_keys(cells: Row) -> list[tuple[str, str]]:
    """Returns the name and the plain id of each patient column, such as `patient` and `MRN`, that has an id."""
    keys = [(name, normalize_patient_id(cells[column])) for column, name in _find_patient_columns(tuple(cells))]
    return [(name, patient_id) for name, patient_id in keys if patient_id]


@lru_cache
def _find_patient_columns(columns: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(column, name) for column in columns if (name := normalize_column_name(column)) in PATIENT_COLUMN_NAMES]
