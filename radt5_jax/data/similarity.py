"""Nearest-neighbor search among texts, by the cosine similarity of TF-IDF vectors of unigrams and bigrams."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

_DENSE_TERM_COUNT = 384
_SIMILARITY_CHUNK_SIZE = 20_000_000  # The matrix entries in one block.
_QUANTIZATION_SCALE = 2**11  # Products of multiples of 1 / 2**11 sum exactly in float32, in any order.

_QUERY_CHUNK_SIZE = 256
_POSTINGS_PER_TERM = 256
_CANDIDATE_COUNT = 256

SparseMatrix = Any  # SciPy's CSR matrix, which has no type annotations.


class Neighbors(NamedTuple):
    """The corpus texts that are nearest to one query, by decreasing positive similarity."""

    indices: list[int]
    cosines: list[float]


class _Vectorizer:
    """TF-IDF fitted on `corpus`. `reproducible` quantizes the weights, so that results are equal on every machine."""

    def __init__(self, corpus: Sequence[str], *, reproducible: bool) -> None:
        # The pattern keeps one-character words, such as "R" and "5", and gives a text without words an empty term.
        self.tfidf = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|^\W*$", dtype=np.float32)
        self._reproducible = reproducible
        self.corpus_vectors = self._quantize_vectors(self.tfidf.fit_transform(corpus))

    def transform_texts(self, texts: Sequence[str]) -> SparseMatrix:
        return self._quantize_vectors(self.tfidf.transform(texts))

    def _quantize_vectors(self, vectors: SparseMatrix) -> SparseMatrix:
        if self._reproducible:
            vectors.data = np.round(vectors.data * _QUANTIZATION_SCALE) / _QUANTIZATION_SCALE
        return vectors


class ExactSearch:
    """Compares each query with every text of `corpus`."""

    def __init__(self, corpus: Sequence[str], *, reproducible: bool = True) -> None:
        self._vectorizer = _Vectorizer(corpus, reproducible=reproducible)
        # Reports have so many phrases in common that a sparse product is nearly dense, so frequent terms use BLAS.
        term_order = np.argsort(self._vectorizer.tfidf.idf_, kind="stable")
        self._frequent_terms, self._rare_terms = np.split(term_order, [_DENSE_TERM_COUNT])
        self._corpus_frequent = self._vectorizer.corpus_vectors[:, self._frequent_terms].toarray()
        self._corpus_rare_transposed = self._vectorizer.corpus_vectors[:, self._rare_terms].T.tocsr()

    def compute_similarities(self, queries: Sequence[str]) -> Iterator[np.ndarray]:
        """Yields the cosine similarity matrix float32[queries, corpus] in blocks of consecutive rows."""
        query_vectors = self._vectorizer.transform_texts(queries)
        query_frequent = query_vectors[:, self._frequent_terms]
        query_rare = query_vectors[:, self._rare_terms]
        rows_per_block = max(1, _SIMILARITY_CHUNK_SIZE // len(self._corpus_frequent))
        for start in range(0, len(queries), rows_per_block):
            rows = slice(start, start + rows_per_block)
            block = (query_rare[rows] @ self._corpus_rare_transposed).toarray()
            block += query_frequent[rows].toarray() @ self._corpus_frequent.T
            yield block

    def find_neighbors(self, queries: Sequence[str], counts: Sequence[int]) -> Iterator[Neighbors]:
        """Yields up to `counts[i]` neighbors of `queries[i]`. Ties go to the lower index."""
        rows = itertools.chain.from_iterable(self.compute_similarities(queries))
        for similarities, count in zip(rows, counts, strict=True):
            indices = _find_top_indices(similarities, count)
            yield Neighbors(indices.tolist(), similarities[indices].tolist())


class ApproximateSearch:
    """Compares each query with a bounded number of the texts of `corpus`, so its cost is independent of their count.

    An inverted index lists, for each term, the distinct texts in which the term has the highest weights. A query's
    candidates are the texts with the highest partial scores in those lists, and their similarities are exact.
    """

    def __init__(self, corpus: Sequence[str]) -> None:
        self._vectorizer = _Vectorizer(corpus, reproducible=True)
        indices_by_text = defaultdict(list)
        for index, text in enumerate(corpus):
            indices_by_text[text].append(index)
        self._rows_by_text = {text: row for row, text in enumerate(indices_by_text)}
        self._corpus_indices = list(indices_by_text.values())  # For each row of `_vectors`.
        self._vectors = self._vectorizer.corpus_vectors[[indices[0] for indices in self._corpus_indices]]
        self._postings = _prune_postings(self._vectors.T.tocsr())

    def find_neighbors(self, queries: Sequence[str], counts: Sequence[int]) -> Iterator[Neighbors]:
        """Yields up to `counts[i]` neighbors of `queries[i]`. They do not depend on the other queries."""
        dense_query = np.zeros(self._vectors.shape[1], np.float32)
        for chunk in itertools.batched(zip(queries, counts, strict=True), _QUERY_CHUNK_SIZE):
            query_vectors = self._vectorizer.transform_texts([query for query, _ in chunk])
            partial_scores = query_vectors @ self._postings
            for position, (query, count) in enumerate(chunk):
                rows, scores = _get_row_entries(partial_scores, position)
                candidates = rows[_find_top_indices(scores, _CANDIDATE_COUNT)]
                if query in self._rows_by_text:
                    candidates = np.concatenate([candidates, [self._rows_by_text[query]]])
                candidates = np.unique(candidates)
                terms, weights = _get_row_entries(query_vectors, position)
                dense_query[terms] = weights
                similarities = self._vectors[candidates] @ dense_query
                dense_query[terms] = 0
                yield self._select_neighbors(candidates, similarities, min(count, _CANDIDATE_COUNT))

    def _select_neighbors(self, rows: np.ndarray, similarities: np.ndarray, count: int) -> Neighbors:
        """Returns the `count` nearest corpus texts among the distinct texts `rows` and their duplicates."""
        positions = _find_top_indices(similarities, count)
        neighbors = Neighbors([], [])
        for row, cosine in zip(rows[positions].tolist(), similarities[positions].tolist(), strict=True):
            indices = self._corpus_indices[row][: count - len(neighbors.indices)]
            neighbors.indices.extend(indices)
            neighbors.cosines.extend([cosine] * len(indices))
        return neighbors


def _get_row_entries(matrix: SparseMatrix, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns views of the column indices and the values in `row` of `matrix`."""
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return matrix.indices[entries], matrix.data[entries]


def _prune_postings(postings: SparseMatrix) -> SparseMatrix:
    """Keeps only the highest weights of each term in `postings`, [terms, texts], which it modifies and returns."""
    for term in np.flatnonzero(np.diff(postings.indptr) > _POSTINGS_PER_TERM).tolist():
        _, weights = _get_row_entries(postings, term)
        is_pruned = np.ones(len(weights), bool)
        is_pruned[_find_top_indices(weights, _POSTINGS_PER_TERM)] = False
        weights[is_pruned] = 0
    postings.eliminate_zeros()
    return postings


def _find_top_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of the `count` largest positive `values`, in decreasing order. Ties go to the lower index."""
    threshold = np.partition(values, -count)[-count] if len(values) > count else 0
    indices = np.flatnonzero(values >= threshold if threshold > 0 else values > 0)
    return indices[np.argsort(-values[indices], kind="stable")][:count]


def compute_similarities(
    queries: Sequence[str], corpus: Sequence[str], *, reproducible: bool = False
) -> Iterator[np.ndarray]:
    """Yields the blocks of `ExactSearch.compute_similarities` for a `corpus` that is searched once."""
    return ExactSearch(corpus, reproducible=reproducible).compute_similarities(queries)


def find_nearest_indices(queries: Sequence[str], corpus: Sequence[str]) -> np.ndarray:
    """Returns, for each of `queries`, the index of the most similar text in `corpus`; among duplicates, the first."""
    first_index_by_text: dict[str, int] = {}
    for index, text in enumerate(corpus):
        first_index_by_text.setdefault(text, index)
    blocks = compute_similarities(queries, corpus)
    nearest_indices = np.concatenate([block.argmax(axis=1) for block in blocks])
    return np.array([first_index_by_text[corpus[index]] for index in nearest_indices])
