"""Tests of TF-IDF similarity."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.data import similarity
from radt5_jax.data.similarity import ApproximateSearch, ExactSearch, compute_similarities
from radt5_jax.data.synthetic import generate_demo_corpus


def test_reproducible_similarities_do_not_depend_on_summation_order_or_block_size():
    texts = [record["findings"] for record in generate_demo_corpus(train=60, dev=1, test=1)["summarize"]["train"]]
    [matrix] = compute_similarities(texts, texts, reproducible=True)
    [single_row] = compute_similarities(texts[7:8], texts, reproducible=True)
    assert np.array_equal(matrix, matrix.T)
    assert np.array_equal(matrix[7:8], single_row)


text_lists = st.lists(
    st.lists(st.sampled_from(["no", "left", "effusion", "mass", "."]), max_size=5).map(" ".join), min_size=1
)


@given(corpus=text_lists, queries=text_lists, count=st.integers(1, 8))
def test_approximate_search_is_exact_while_nothing_is_pruned(corpus, queries, count):
    counts = [count] * len(queries)
    expected = ExactSearch(corpus).find_neighbors(queries, counts)
    actual = ApproximateSearch(corpus).find_neighbors(queries, counts)
    assert [neighbors.cosines for neighbors in actual] == [neighbors.cosines for neighbors in expected]


def test_pruned_search_finds_duplicates_and_does_not_depend_on_other_queries(monkeypatch):
    monkeypatch.setattr(similarity, "_POSTINGS_PER_TERM", 4)
    monkeypatch.setattr(similarity, "_CANDIDATE_COUNT", 8)
    texts = [record["findings"] for record in generate_demo_corpus(train=300, dev=1, test=1)["summarize"]["train"]]
    search = ApproximateSearch(texts)
    results = list(search.find_neighbors(texts, [4] * len(texts)))
    [matrix] = compute_similarities(texts, texts, reproducible=True)
    for index, neighbors in enumerate(results):
        assert neighbors.cosines == matrix[index, neighbors.indices].tolist()
        assert neighbors.cosines[0] >= matrix[index, index]
    assert list(search.find_neighbors(texts[270:271], [4])) == results[270:271]
