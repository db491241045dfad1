"""Candidate reranking, its confidence, and the selective metrics that use the confidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from radt5_jax.config.schema import DecodeConfig
from radt5_jax.evaluation.rouge import compute_pairwise_rouge
from radt5_jax.inference.reranking import Candidate, select_candidate
from radt5_jax.inference.seq2seq import make_text_prediction
from radt5_jax.pipeline.scoring import score
from radt5_jax.reports.score_tables import build_score_tables
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS, RetrievedExample

SCORER = RougeScorer(["rouge1", "rouge2"], use_stemmer=True)
WORDS = st.sampled_from(["no", "No", "effusion", "effusions.", "left", "5", "-"])
TEXTS = st.lists(WORDS, max_size=7).map(" ".join)
FINDINGS = "There is a small left pleural effusion. No pneumothorax."


def compute_rouge(prediction, reference):
    return np.mean([rouge.fmeasure for rouge in SCORER.score(reference, prediction).values()])


def make_candidates(weight_by_text):
    return [Candidate(text, weight, token_probability=0.5, hit_limit=False) for text, weight in weight_by_text.items()]


@given(st.lists(TEXTS, min_size=1, max_size=4), st.lists(TEXTS, min_size=1, max_size=4))
def test_pairwise_rouge_matches_the_rouge_score_package(texts, references):
    expected = [[compute_rouge(text, reference) for reference in references] for text in texts]
    np.testing.assert_allclose(compute_pairwise_rouge(texts, references), expected)


@given(st.dictionaries(TEXTS, st.integers(1, 5), min_size=1, max_size=5))
def test_selected_candidate_maximizes_expected_rouge_and_reports_it_as_confidence(counts):
    weights = {text: count / sum(counts.values()) for text, count in counts.items()}
    expected_rouge = {
        text: sum(weight * compute_rouge(text, reference) for reference, weight in weights.items()) for text in weights
    }
    selected, confidence = select_candidate(make_candidates(weights), None, (), DecodeConfig(candidates=5))
    assert expected_rouge[selected.text] == pytest.approx(max(expected_rouge.values())) == confidence


def test_consensus_outranks_the_most_probable_candidate():
    candidates = make_candidates({"normal chest": 0.4, "no acute disease": 0.3, "no acute disease seen": 0.3})
    selected, _ = select_candidate(candidates, None, (), DecodeConfig(candidates=3))
    assert selected.text.startswith("no acute")


@pytest.mark.parametrize("setting", [{"label_weight": 1}, {"fact_weight": 1}, {"example_weight": 0.6}])
def test_each_utility_term_can_outrank_a_more_probable_candidate_that_contradicts_the_findings(setting):
    candidates = make_candidates({"no pleural effusion": 0.7, "left effusion": 0.3})
    examples = [RetrievedExample("Left effusion.", 0.9, 1.0)]
    selected, _ = select_candidate(candidates, FINDINGS, examples, DecodeConfig(candidates=2))
    assert selected == candidates[0]
    selected, _ = select_candidate(candidates, FINDINGS, examples, DecodeConfig(candidates=2, **setting))
    assert selected == candidates[1]


def test_flags_have_character_spans_and_ignore_the_reference():
    candidates = make_candidates({"Right pleural effusion": 1.0})
    config = DecodeConfig(quality=True)
    record = {"id": "1", "findings": FINDINGS}
    expected = {
        "id": "1",
        "prediction": "Right pleural effusion",
        "confidence": 0.5,
        "flags": [{"kind": "wrong side", "start": 0, "end": 5}],
    }
    assert make_text_prediction(TASKS["summarize"], record, candidates, config) == expected
    record_with_reference = record | {"impression": "Right pleural effusion"}
    assert make_text_prediction(TASKS["summarize"], record_with_reference, candidates, config) == expected


def test_scores_report_the_gain_from_excluding_the_least_confident_fifth(tmp_path):
    reference = "No acute disease is seen."
    predictions = [
        {"id": index, "prediction": "Large mass." if index < 2 else reference, "confidence": index / 10}
        for index in range(10)
    ]
    references = [{"id": index, "findings": "Clear.", "impression": reference} for index in range(10)]
    write_records(tmp_path / "predictions.jsonl", predictions)
    write_records(tmp_path / "references.jsonl", references)

    scores = score(tmp_path / "predictions.jsonl", "summarize", tmp_path / "references.jsonl")
    expected = {"all": 0.8, "without_longest": 0.75, "without_least_confident": 1, "gain_over_length": 0.25}
    for metric in ("rouge2", "micro_f1_14"):
        assert {subset: scores["triage"][subset][metric]["value"] for subset in expected} == pytest.approx(expected)
    assert any("20%" in table.title for table in build_score_tables(scores))
