"""Tests that the score tables attribute chest observations only to chest reports."""

from radt5_jax.evaluation.scores import score_predictions
from radt5_jax.reports.score_tables import build_score_tables
from radt5_jax.tasks import TASKS

CHEST = {"id": "1", "body_part": "chest", "findings": "Left pleural effusion.", "impression": "Left pleural effusion."}
HEAD = {"id": "2", "body_part": "head", "findings": "Skull fracture with edema.", "impression": "Skull fracture."}


def build_tables_by_title(references):
    predictions = [{"prediction": record["impression"]} for record in references]
    scores = score_predictions(TASKS["summarize"], predictions, references)
    return {table.title: table for table in build_score_tables(scores)}


def test_mixed_file_has_separate_tables_for_chest_reports():
    tables = build_tables_by_title([CHEST, HEAD])
    assert tables["F1-rules, on chest reports"].note.startswith("n = 1. Not labelled: other body part (1).")
    assert [row[0] for row in tables["F1-rules by observation"].rows] == ["Pleural Effusion"]
    assert [row[:2] for row in tables["BLEU"].rows] == [["all", 2], ["chest, abnormal", 1]]
    assert len(tables["Fact checks"].rows) == 5


def test_file_without_chest_reports_has_no_observation_table():
    assert list(build_tables_by_title([HEAD])) == ["Scores", "Precision and recall", "BLEU", "Fact checks"]
