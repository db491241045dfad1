"""Tests `--extra-scores` of `radt5 score` and `radt5 compare`."""

import csv

import pytest
from scipy import stats
from typer.testing import CliRunner

from radt5_jax.cli import app
from radt5_jax.errors import UserError
from radt5_jax.pipeline.scoring import compare, score
from radt5_jax.storage import write_records

HEADER = ["", "ID", "radcliq", "comment"]
ROWS = [[row, index, 10 * index - 50, "text"] for row, index in enumerate(reversed(range(40)))]


def write_csv(path, rows, header=HEADER):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


@pytest.fixture
def arguments(tmp_path):
    """The positional arguments of `score`."""
    references = [{"id": index, "impression": "No effusion.", "site": "AB"[index % 2]} for index in range(40)]
    write_records(tmp_path / "references.jsonl", references)
    write_records(tmp_path / "predictions.jsonl", [{"id": index, "prediction": "Effusion."} for index in range(40)])
    return tmp_path / "predictions.jsonl", "summarize", tmp_path / "references.jsonl"


def test_scores_are_matched_by_id_and_get_intervals_and_slices(arguments, tmp_path):
    extra = score(*arguments, extra_scores=write_csv(tmp_path / "extra.csv", ROWS))["extra"]
    low, high = stats.t.interval(0.95, 39, loc=145, scale=stats.sem([row[2] for row in ROWS]))
    assert extra["metrics"] == {"radcliq": pytest.approx({"value": 145, "low": low, "high": high}, abs=4)}
    assert [extra["slices"][name]["metrics"]["radcliq"]["value"] for name in ("site=A", "site=B")] == [140, 150]


def test_compare_pairs_the_scores_of_both_systems(arguments, tmp_path):
    predictions, task, references = arguments
    path_a = write_csv(tmp_path / "a.csv", ROWS)
    path_b = write_csv(tmp_path / "b.csv", [[0, index, 10 * index - 52 + index % 2, ""] for index in range(40)])
    result = compare(predictions, *arguments, extra_scores=[path_a, path_b])["extra"]["metrics"]["radcliq"]
    assert 1.2 < result["low"] < result["difference"] == 1.5 < result["high"] < 1.8
    assert result["p_value"] < 0.001
    command = ["compare", predictions, predictions, "--task", task, "--references", references]
    command += ["--extra-scores", path_a, "--extra-scores", path_b]
    assert "radcliq" in CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).stdout

    with pytest.raises(UserError, match="one file per predictions file"):
        compare(predictions, *arguments, extra_scores=[path_a])
    write_csv(path_b, ROWS, ["", "id", "green", "comment"])
    with pytest.raises(UserError, match="only one has 'green'"):
        compare(predictions, *arguments, extra_scores=[path_a, path_b])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[1:], r"1 of the ids .* are missing \(the first in its row 40\)"),
        ([*ROWS, [0, "other", 1, ""]], r"1 extra ids .* row 41"),
        ([*ROWS, ROWS[0]], "41"),
        ([*ROWS, [0, "", 1, ""]], "row 41.*'id' is missing"),
        ([[0, 39, "nan", ""], *ROWS[1:]], "row 1.*'radcliq' is not a number"),
        ([[0, index, "high", ""] for index in range(40)], "at least one numeric column"),
    ],
)
def test_invalid_file_is_rejected(arguments, tmp_path, rows, message):
    with pytest.raises(UserError, match=rf"extra\.csv.*{message}"):
        score(*arguments, extra_scores=[write_csv(tmp_path / "extra.csv", rows)])
