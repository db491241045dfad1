"""Tests of formatting a record as a task's source and target."""

from dataclasses import replace

import pytest

from radt5_jax.tasks import RETRIEVED_FIELD, TASKS, RetrievedExample


@pytest.mark.parametrize(("score", "expected"), [(0, "0.0"), (0.1, "0.2"), (2.57, "2.6"), (0.3, "0.4"), (5, "5.0")])
def test_similarity_score_is_rounded_to_a_multiple_of_one_fifth(score, expected):
    assert TASKS["sts"].format_target({"score": score}) == expected


def test_prompt_includes_the_context_that_is_enabled_and_present():
    task = replace(TASKS["summarize"], background=True, examples=2)
    record = {"findings": "Clear.", RETRIEVED_FIELD: [RetrievedExample(text, 0.87, 0.3) for text in "ABC"]}
    assert task.format_source(record) == "summarize: Clear. similar 90: A similar 90: B"
    record_with_background = record | {"background": "Cough"}
    assert task.format_source(record_with_background | {RETRIEVED_FIELD: []}) == "summarize: Clear. background: Cough"
    assert TASKS["summarize"].format_source(record_with_background) == "summarize: Clear."
