"""Tests the trivial baselines."""

import tarfile
from random import Random
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer

from radt5_jax.data import similarity
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.evaluation import baselines
from radt5_jax.evaluation.baselines import predict_baselines
from radt5_jax.evaluation.metrics import compute_primary_metrics
from radt5_jax.tasks import TASKS, Task
from tests.evaluation.records import TEST_RECORDS, TRAIN_RECORDS

SUMMARIZE = TASKS["summarize"]


def score_baselines(task, test, train):
    """Returns the first primary metric of each baseline."""
    values = {}
    for name, outputs in predict_baselines(task, test, train).items():
        predictions = [{"prediction": output} for output in outputs]
        values[name] = compute_primary_metrics(task, predictions, test)[task.metrics[0]]
    return values


def make_pair_records(*rows):
    return [
        {"sentence1": "a b c d", "sentence2": sentence, "label": label, "score": score}
        for sentence, label, score in rows
    ]


def read_open_i_reports(data_directory):
    with tarfile.open(data_directory / "openi/NLMCXR_reports.tgz") as archive:
        trees = [ElementTree.parse(archive.extractfile(member)) for member in archive if member.isfile()]
    reports = [{section.get("Label").lower(): section.text for section in tree.iter("AbstractText")} for tree in trees]
    return [report for report in reports if report["findings"] and report["impression"]]


def test_summary_baselines_predict_expected_texts():
    assert predict_baselines(SUMMARIZE, TEST_RECORDS, TRAIN_RECORDS) == {
        "commonest_target": ["No acute disease."] * 3,
        "copy_input": [record["findings"] for record in TEST_RECORDS],
        "nearest_neighbour": ["No acute disease.", "Left effusion.", "NO ACUTE DISEASE"],
    }


def test_nearest_neighbors_match_scikit_learn_tfidf(monkeypatch):
    monkeypatch.setattr(similarity, "_SIMILARITY_CHUNK_SIZE", 2000)
    splits = generate_demo_corpus(300, 1, 40)["summarize"]
    corpus = [record["findings"] for record in splits["train"]]
    queries = [record["findings"] for record in splits["test"]]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+").fit(corpus)
    similarities = (vectorizer.transform(queries) @ vectorizer.transform(corpus).T).toarray()
    neighbor_indices = similarity.find_nearest_indices(queries, corpus)
    np.testing.assert_allclose(similarities[np.arange(40), neighbor_indices], similarities.max(1))


def test_large_baseline_uses_approximate_search_with_the_same_answers(monkeypatch):
    splits = generate_demo_corpus(600, 1, 40)["summarize"]
    test = [*splits["test"], {"findings": "zanzibar"}]
    expected = predict_baselines(SUMMARIZE, test, splits["train"])
    monkeypatch.setattr(baselines, "MAX_EXACT_PAIR_COUNT", 100)
    monkeypatch.delattr(similarity, "ExactSearch")
    actual = predict_baselines(SUMMARIZE, test, splits["train"])
    assert np.mean(np.equal(actual["nearest_neighbour"], expected["nearest_neighbour"])) > 0.95


def test_texts_without_words_have_a_nearest_neighbor():
    assert similarity.find_nearest_indices(["...", "effusion"], ["?", "?"]).tolist() == [0, 0]


def test_word_overlap_is_fitted_on_train_only():
    train = make_pair_records(("a b c", "equivalent", 3.0), ("x", "not_equivalent", 0.0), ("a", "not_equivalent", 1.0))
    test = make_pair_records(
        ("A B C D.", "not_equivalent", 0.0), ("y", "equivalent", 5.0), ("a b c", "equivalent", 1.0)
    )
    assert predict_baselines(TASKS["paraphrase"], test, train) == {
        "majority_class": ["not_equivalent"] * 3,
        "word_overlap": ["equivalent", "not_equivalent", "equivalent"],
    }
    expected = stats.pearsonr([1, 0, 0.75], [0, 5, 1]).statistic
    assert score_baselines(TASKS["sts"], test, train) == pytest.approx({"word_overlap": expected})


def test_single_input_classification_has_nearest_neighbor_baseline():
    task = Task("triage", "triage: {findings}", "urgency", ("low", "high"))
    train = [record | {"urgency": label} for record, label in zip(TRAIN_RECORDS, ("high", "low", "low"), strict=True)]
    assert predict_baselines(task, TEST_RECORDS, train)["nearest_neighbour"] == ["low", "high", "low"]


def test_open_i_baselines_are_close_to_reference_values(real_data):
    """The reference values are from one random split of this size, and vary by 0.02 to 0.04 between splits."""
    reports = read_open_i_reports(real_data)
    split_scores = []
    for seed in range(3):
        Random(seed).shuffle(reports)
        split_scores.append(score_baselines(SUMMARIZE, reports[-499:], reports[:2413]))
    assert np.mean([scores["commonest_target"] for scores in split_scores]) == pytest.approx(0.347, abs=0.03)
    assert np.mean([scores["nearest_neighbour"] for scores in split_scores]) == pytest.approx(0.593, abs=0.04)
