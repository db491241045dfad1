"""Tests ROUGE against the `rouge-score` package."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from radt5_jax.tasks import TASKS
from tests.evaluation.records import compute_metric_values

SUMMARIZE = TASKS["summarize"]
WORDS = ["no", "Effusion", "effusions", "opacity", "opacities", "is", "<5", "1.5", "mm.", "left,", "肺", "\n", "the"]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=12).map(" ".join)


def assert_matches_rouge_score(outputs, targets):
    actual = compute_metric_values(SUMMARIZE, outputs, targets)
    rouge_types = ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(rouge_types, use_stemmer=True)
    example_scores = [scorer.score(target, output) for target, output in zip(targets, outputs, strict=True)]
    for name in rouge_types:
        expected = np.mean([scores[name] for scores in example_scores], 0)
        assert [actual[f"{name}_precision"], actual[f"{name}_recall"], actual[name]] == pytest.approx(expected)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=5))
def test_rouge_matches_rouge_score(pairs):
    assert_matches_rouge_score(*zip(*pairs, strict=True))


def test_rouge_matches_rouge_score_on_real_reports(real_data):
    reports = json.loads((real_data / "mediqa2021/indiana_dev.json").read_text())[:200]
    assert_matches_rouge_score([report["findings"] for report in reports], [report["impression"] for report in reports])


def test_swapping_sentences_lowers_rougel_but_not_rougelsum():
    values = compute_metric_values(
        SUMMARIZE, ["Small effusion. Heart is normal."], ["Heart is normal. Small effusion."]
    )
    assert values["rougeL"] == pytest.approx(0.6)
    assert values["rougeLsum"] == 1
