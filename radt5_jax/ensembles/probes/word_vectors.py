"""Readers for word vectors in the GloVe and fastText text formats, and for precomputed sentence vectors."""

import re
from collections.abc import Sequence

import numpy as np

from radt5_jax.errors import UserError
from radt5_jax.ragged import RaggedArray
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import decode_text, open_bytes, read_bounded_lines
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.reader import read_table

_TOKEN_PATTERN = re.compile(r"\w+|[^\w\s]")
_NUMBER_PATTERN = re.compile(r"[^\s,;\[\]]+")
_UNKNOWN_WORD = ""  # The key of row 0 of the embedding table, which is all zeros.


def look_up_words(path: PathLike, texts: Sequence[str]) -> tuple[RaggedArray, np.ndarray]:
    """Returns the word ids of each of `texts`, and an embedding table of only those words, read from `path`.

    A word that is missing, even in lowercase, is skipped. A text with no word in the file gets id 0, a zero vector.
    Raises UserError if a required vector is invalid or the file has none of the words.
    """
    words_by_text = [_TOKEN_PATTERN.findall(text) for text in texts]
    vocabulary = {word for words in words_by_text for word in words}
    vocabulary |= {word.lower() for word in vocabulary}
    vectors = _read_word_vectors(path, vocabulary)
    id_by_word = {word: index for index, word in enumerate(vectors)}

    def encode_words(words: list[str]) -> list[int]:
        word_ids = (id_by_word.get(word) or id_by_word.get(word.lower()) for word in words)
        return [word_id for word_id in word_ids if word_id] or [0]

    return RaggedArray.from_iterable(map(encode_words, words_by_text)), np.stack(list(vectors.values()))


def look_up_sentences(path: PathLike, texts: Sequence[str]) -> np.ndarray:
    """Returns the vector of each of `texts`, from the table at `path` with the columns `text` and `vector`.

    Raises UserError if a text has no vector, a vector is invalid, or the vectors differ in size.
    """
    table = read_table(path, ("text", "vector"))
    vectors: dict[str, np.ndarray] = {}
    embedding_size = None
    for index, row in enumerate(table.rows):
        cell = row.get("vector")
        values = _NUMBER_PATTERN.findall(cell) if isinstance(cell, str) else cell
        vector = _parse_vector(values, embedding_size, table.format_location(index))
        vectors[normalize_cell(row.get("text"))] = vector
        embedding_size = len(vector)
    if missing_count := sum(text not in vectors for text in texts):
        raise UserError(f"{path} has no vector for {missing_count:,} of the data's {len(texts):,} texts")
    return np.stack([vectors[text] for text in texts])


def _read_word_vectors(path: PathLike, vocabulary: set[str]) -> dict[str, np.ndarray]:
    """Returns a zero vector for `_UNKNOWN_WORD`, followed by the first vector of each word of `vocabulary`."""
    vectors: dict[str, np.ndarray] = {}
    embedding_size = 0
    with open_bytes(path) as byte_stream, decode_text(path, byte_stream) as text_stream:
        for line_number, line in enumerate(read_bounded_lines(path, text_stream), 1):
            if not embedding_size:
                field_count = len(line.split())
                if field_count <= 2:  # fastText's header has only the word count and the embedding size.
                    continue
                embedding_size = field_count - 1
                vectors[_UNKNOWN_WORD] = np.zeros(embedding_size, np.float32)
            if not line.strip():
                continue
            first_field = line.split(maxsplit=1)[0]
            if first_field in vocabulary and first_field not in vectors:
                word, *values = line.rsplit(maxsplit=embedding_size)  # Some GloVe words contain spaces.
                vectors.setdefault(word, _parse_vector(values, embedding_size, f"{path}, line {line_number}"))
    if len(vectors) < 2:
        raise UserError(f"{path} has none of the data's words; each line must be a word followed by its vector")
    return vectors


def _parse_vector(values: object, expected_size: int | None, location: str) -> np.ndarray:
    """Returns `values` as a finite, non-empty float32 vector. `expected_size=None` accepts any size."""
    size_text = f"{expected_size} " if expected_size else ""
    message = f"{location}: expected a vector of {size_text}finite numbers"
    try:
        vector = np.array(values, np.float32)
    except (ValueError, TypeError):
        raise UserError(message) from None
    has_valid_shape = vector.ndim == 1 and vector.size > 0 and expected_size in (None, vector.size)
    if not has_valid_shape or not np.isfinite(vector).all():
        raise UserError(message)
    return vector
