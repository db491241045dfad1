"""Tests `radt5 score`, `radt5 compare` and `radt5 submission` on files."""

import csv
import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from radt5_jax.artifacts.formats import RUN_MANIFEST
from radt5_jax.cli import app
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.errors import UserError
from radt5_jax.pipeline.scoring import compare, score, submission
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS

CORPUS = generate_demo_corpus(24, 1, 12)


@pytest.fixture
def write_file(tmp_path):
    """A function that writes `rows` to a temporary file `<name>.jsonl` and returns its path."""

    def write_rows(name, rows):
        path = tmp_path / f"{name}.jsonl"
        write_records(path, rows)
        return path

    return write_rows


def make_predictions(task, predict=lambda index, target: target):
    """Returns `predict(index, target)` for each test record of `task`. By default, all predictions are correct."""
    return [
        {"id": record["id"], "prediction": predict(index, record[TASKS[task].target])}
        for index, record in enumerate(CORPUS[task]["test"])
    ]


def run_cli(*arguments):
    """Runs `radt5` in this process and returns its standard output."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def find_estimates(node):
    """Yields every estimate in the nested scores `node`."""
    if not isinstance(node, dict):
        return
    if "low" in node:
        yield node
        return
    for child in node.values():
        yield from find_estimates(child)


def update_first_row(rows, **fields):
    return [rows[0] | fields, *rows[1:]]


def read_csv_rows(path):
    return list(csv.reader(path.read_text().splitlines()))


@pytest.mark.parametrize("task", CORPUS)
def test_predictions_are_matched_by_id(write_file, task):
    predictions = write_file("predictions", make_predictions(task)[::-1])
    references = write_file("references", CORPUS[task]["test"])
    train = write_file("train", CORPUS[task]["train"])
    arguments = ["score", predictions, "--references", references, "--task", task, "--train", train]
    scores = json.loads(run_cli(*arguments, "--json"))
    assert scores["n"] == 12
    assert scores["settings"]["interval"]["unit"] == "patient"
    assert scores["metrics"][TASKS[task].metrics[0]]["value"] == pytest.approx(1)
    assert scores["lead"]["over"].replace("_", " ") in run_cli(*arguments)


@pytest.mark.parametrize("task", ["summarize", "nli", "sts"])
@pytest.mark.parametrize(("row_count", "output"), [(12, ""), (12, None), (12, "3.2"), (12, "neutral"), (1, "3.2")])
def test_empty_constant_and_single_predictions_have_valid_scores(write_file, task, row_count, output):
    predictions = write_file("predictions", make_predictions(task, lambda index, target: output)[:row_count])
    references = write_file("references", CORPUS[task]["test"][:row_count])
    scores = score(predictions, task, references, train=[references])
    comparison = compare(predictions, predictions, task, references)
    json.dumps([scores, comparison], allow_nan=False)  # Raises on NaN.
    assert scores["empty"] == (0 if output else row_count)
    for estimate in find_estimates(scores):
        assert estimate["low"] is None or estimate["low"] <= estimate["value"] <= estimate["high"]
    is_undefined = scores["metrics"][TASKS[task].metrics[0]]["low"] is None
    assert is_undefined == (task == "sts")


def test_undefined_correlation_has_explanatory_note(write_file):
    predictions = write_file("predictions", make_predictions("sts", lambda index, target: 3))
    references = write_file("references", CORPUS["sts"]["test"])
    output = run_cli("score", predictions, "--references", references, "--task", "sts")
    assert "correlation is undefined" in " ".join(output.split())


NLI_ROWS = make_predictions("nli")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NLI_ROWS[:4] + NLI_ROWS[6:], r"2 of the ids in .*references.jsonl are missing \(the first in its row 5\)"),
        ([*NLI_ROWS, {"id": "x", "prediction": "neutral"}], r"1 extra ids .* row 13"),
        ([*NLI_ROWS, NLI_ROWS[2]], "row 13: repeats the id of row 3"),
        ([], "is empty"),
        ([{"id": row["id"]} for row in NLI_ROWS], r"prediction\b"),
        ([{"id": NLI_ROWS[0]["id"]}, *NLI_ROWS[1:]], "row 1: 'prediction' is missing"),
        (update_first_row(NLI_ROWS, id=None), "row 1: 'id' is missing"),
        (update_first_row(NLI_ROWS, prediction=["neutral"]), "row 1: 'prediction' is a list"),
        (update_first_row(NLI_ROWS, probabilities={"neutral": 1}), "row 2: 'probabilities' .* every row or in none"),
        (update_first_row(NLI_ROWS, probabilities={"neutral": 0.5}), "must sum to 1"),
        (update_first_row(NLI_ROWS, probabilities={"neutral": 2.5, "entailment": -1.5}), "not a number from 0 to 1"),
        (update_first_row(NLI_ROWS, probabilities={"maybe": 1}), "not one of entailment"),
    ],
)
def test_invalid_predictions_raise(write_file, rows, message):
    predictions = write_file("outputs", rows)
    references = write_file("references", CORPUS["nli"]["test"])
    with pytest.raises(UserError, match=message):
        score(predictions, "nli", references)


def test_third_party_csv_is_scored(tmp_path, write_file):
    predictions = tmp_path / "predictions.csv"
    predictions.write_text('ID,Prediction,probabilities\n2,0,"{""0"": 0.8, ""1"": 0.2}"\n1,1.0,"{""1"": 1}"\n')
    references = write_file("references", [{"id": 1, "gold": "equivalent"}, {"id": 2, "gold": "not_equivalent"}])
    metrics = score(predictions, "paraphrase", references, columns={"label": "gold"})["metrics"]
    assert metrics["accuracy"]["value"] == 1
    assert metrics["ece"]["value"] == pytest.approx(0.1)


def test_truncated_predictions_are_counted_with_references_that_lack_inputs(write_file):
    predictions = write_file("predictions", update_first_row(make_predictions("summarize"), hit_limit=True))
    targets = [{"id": record["id"], "impression": record["impression"]} for record in CORPUS["summarize"]["test"]]
    scores = score(predictions, "summarize", write_file("references", targets))
    assert scores["hit_limit"] == 1
    assert scores["clinical"]["flags_against"] == "reference"


def test_custom_task_is_read_from_recipe_or_run(tmp_path, write_file):
    task = {"prompt": "triage: {findings}", "target": "urgency", "labels": ["[bold]low", "high"]}
    recipe = {"model": "t5", "tasks": {"triage": task}, "stages": {"only": {"tasks": ["triage"]}}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    (tmp_path / RUN_MANIFEST).write_text(json.dumps({"format": 1, "recipe": recipe}))
    predictions = write_file("predictions", [{"id": 1, "prediction": "HIGH"}])
    references = write_file("references", [{"urgency": "high"}])
    for recipe_path in (tmp_path / "recipe.yaml", tmp_path):
        output = run_cli("score", predictions, "--references", references, "--task", "triage", "--recipe", recipe_path)
        assert "1.000" in output
        assert "[bold]low" in output


@pytest.mark.slow
def test_scores_are_independent_of_hash_seed_and_do_not_import_jax(write_file):
    predictions = write_file("predictions", make_predictions("summarize", lambda index, target: target[index:]))
    references = write_file("references", CORPUS["summarize"]["test"])
    train = write_file("train", CORPUS["summarize"]["train"])
    script = "import sys; sys.modules['jax'] = None; from radt5_jax.cli import main; main()"
    command = [sys.executable, "-c", script, "score", predictions, "--references", references]
    command += ["--task", "summarize", "--train", train, "--json"]
    outputs = [subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in ("1", "2")]
    assert outputs[0] == outputs[1]


def test_compare_returns_a_minus_b(write_file):
    path_a = write_file("a", make_predictions("summarize"))
    path_b = write_file("b", make_predictions("summarize", lambda index, target: "Zebra."))
    references = write_file("references", CORPUS["summarize"]["test"])
    arguments = ["compare", path_a, path_b, "--task", "summarize", "--references", references]
    comparison = json.loads(run_cli(*arguments, "--json"))
    rouge1 = comparison["metrics"]["rouge1"]
    assert (rouge1["a"], rouge1["b"], rouge1["difference"]) == (1, 0, 1)
    assert rouge1["p_value"] == pytest.approx(2 / 2**6, abs=0.012)  # A is better for each of the six patients.
    assert comparison["clinical"]["metrics"]["micro_f1_14"]["difference"] > 0
    assert "F1-rules" in run_cli(*arguments)


def test_compare_expands_glob_to_seeds(tmp_path, write_file):
    for seed, empty_count in enumerate((0, 3, 6)):
        empty_rows = [row | {"prediction": ""} for row in NLI_ROWS[:empty_count]]
        write_file(f"seed{seed}", empty_rows + NLI_ROWS[empty_count:])
    path_b = write_file("b", [row | {"probabilities": {row["prediction"]: 1}} for row in NLI_ROWS])
    references = write_file("references", CORPUS["nli"]["test"])
    arguments = ["compare", tmp_path / "seed*.jsonl", path_b, "--task", "nli", "--references", references]
    accuracy = json.loads(run_cli(*arguments, "--json"))["metrics"]["accuracy"]
    assert accuracy["seeds"]["a"] == {"n": 3, "mean": 0.75, "sd": 0.25}
    assert accuracy["difference"] == pytest.approx(-0.25)
    assert "0.750 ± 0.250" in run_cli(*arguments)


def test_correct_rqe_submission_equals_official_ground_truth(real_data, tmp_path, write_file):
    expected_rows = read_csv_rows(real_data / "rqe/RQE_testSet_ground_truth_round_2.txt")
    label_names = {"1": "entailment", "0": "not_entailment"}
    rows = [{"id": pair_id, "prediction": label_names[label]} for pair_id, label in expected_rows[1:]]
    output_path = tmp_path / "submission.csv"
    assert submission(write_file("predictions", rows), "rqe", output_path) == 230
    assert read_csv_rows(output_path) == expected_rows


def test_nli_submission_has_label_names(tmp_path, write_file):
    predictions = write_file("predictions", [{"id": "mediqa-1", "prediction": "Neutral"}])
    output_path = tmp_path / "submission.csv"
    run_cli("submission", predictions, "--task", "nli", "--out", output_path)
    assert output_path.read_text().splitlines() == ["pair_id,label", "mediqa-1,neutral"]


def test_invalid_submission_raises(tmp_path, write_file):
    predictions = write_file("predictions", [{"id": "mediqa-1", "prediction": "Neutral"}])
    pairs = write_file("pairs", [{"id": "mediqa-1"}, {"id": "mediqa-2"}])
    output_path = tmp_path / "submission.csv"
    with pytest.raises(UserError, match="missing"):
        submission(predictions, "nli", output_path, pairs=pairs)
    with pytest.raises(UserError, match="row 1: the prediction is not one of"):
        submission(predictions, "rqe", output_path)
    with pytest.raises(UserError, match="nli and rqe"):
        submission(predictions, "sts", output_path)


@pytest.mark.parametrize(("command", "flag"), [("score", "--json"), ("compare", "--json"), ("report", "--examples")])
def test_help_shows_flags_without_a_type(command, flag):
    flag_lines = [line for line in run_cli(command, "--help").splitlines() if flag in line]
    assert flag_lines
    assert not any("<bool>" in line for line in flag_lines)


def test_placeholders_match_the_identifiers_in_references(write_file):
    references = write_file("references", [{"id": "a", "impression": "Effusion has grown since 3/2/2024 on the left."}])
    placeholder = write_file("placeholder", [{"id": "a", "prediction": "Effusion has grown since [date] on the left."}])
    wrong_date = write_file("wrong", [{"id": "a", "prediction": "Effusion has grown since 5/6/2021 on the left."}])
    assert score(placeholder, "summarize", references)["metrics"]["rouge2"]["value"] == 1
    assert score(wrong_date, "summarize", references)["metrics"]["rouge2"]["value"] < 1
    assert compare(placeholder, wrong_date, "summarize", references)["metrics"]["rouge2"]["difference"] == 0
