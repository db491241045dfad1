"""Negative question pairs for RQE."""

from radt5_jax.storage import write_records
from radt5_prep.derivation.questions import build_question_corpora


def test_hard_negative_is_a_similar_question_not_labeled_as_entailed(tmp_path):
    entailed_pairs = [
        ("p", "What treats gout?"),
        ("p", "What cures gout in men?"),
        ("q", "What causes gout?"),
        ("r", "Is acne rare?"),
    ]
    records = [
        {"premise": premise, "hypothesis": hypothesis, "label": "true"} for premise, hypothesis in entailed_pairs
    ]
    write_records(tmp_path / "rqe/train.jsonl", records)
    write_records(tmp_path / "paraphrase/train.jsonl", [{"sentence1": "a", "sentence2": "b", "label": 0}])

    corpora = build_question_corpora(tmp_path)
    assert [(pair["premise"], pair["hypothesis"], pair["source_id"]) for pair in corpora["hard"]] == [
        ("p", "What causes gout?", "1"),
        ("p", "What causes gout?", "2"),
        ("q", "What treats gout?", "3"),
    ]
    assert {pair["label"] for pairs in corpora.values() for pair in pairs} == {"not_entailment"}
