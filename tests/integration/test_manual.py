"""Runs the manual's commands and Python examples as written, and checks their output. Only Marian is faked."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax.clinical.observations import OBSERVATIONS
from radt5_prep.backtranslation import translators
from tests.support import manual_workspace, tiny
from tests.support.manual_checks import CommandResult, check_result
from tests.support.manual_pages import APP_BY_PROGRAM, DOCS, FLAX_SCRIPT, README, read_code_blocks, read_commands


def list_file_versions():
    """Returns the path and modification time of each file under the working directory."""
    return {(path, path.stat().st_mtime_ns) for path in Path().rglob("*") if path.is_file()}


def run_commands(page, block_index=None):
    """Runs and checks each command on `page`, or in one of its shell blocks, and returns how many there were."""
    commands = read_commands(page, block_index)
    for program, *arguments in commands:
        previous_versions = list_file_versions()
        # A wide terminal keeps each table row on one line.
        result = CliRunner().invoke(APP_BY_PROGRAM[program], arguments, env={"COLUMNS": "400"}, catch_exceptions=False)
        assert result.exit_code == 0, f"{program} {arguments}: {result.output}"
        written_files = {path for path, _ in list_file_versions() - previous_versions}
        check_result(CommandResult(program, arguments, result.stdout, written_files))
    return len(commands)


def run_python_examples(page):
    """Runs each Python block on `page` in its own namespace, and returns the variables that they define."""
    variables = {}
    for source in read_code_blocks(page, "python"):
        if source == FLAX_SCRIPT.read_text():
            continue  # tests/flax_t5 runs it, with its arguments.
        namespace = {}
        exec(source, namespace)
        variables |= namespace
    return variables


def translate_with_one_edit(sentences, source_language, target_language):
    """A fake translator, whose round trip appends one word to each sentence."""
    if target_language != "en":
        return list(sentences)
    return [re.sub(r"\.?$", " today.", sentence, count=1) for sentence in sentences]


@pytest.fixture
def workspace(tmp_path, monkeypatch, tiny_t5, tiny_bert):
    """The working directory, with tiny models and tables of reports."""
    translator = translators.Translator("fake", ("fr",), translate_with_one_edit)
    monkeypatch.setattr(translators, "load_translator", lambda *_: translator)
    monkeypatch.chdir(tmp_path)
    manual_workspace.write_models(tmp_path, tiny_t5, tiny_bert)
    manual_workspace.write_tables(tmp_path)
    return tmp_path


@pytest.fixture
def first_run(workspace):
    """The run `runs/first` on the directory `data`, as the README leaves it."""
    manual_workspace.write_data(workspace)
    return radt5_jax.train("summarize", data="data", out="runs/first", overrides=["model=google-t5/t5-small"])


@pytest.mark.slow
def test_readme(workspace):
    assert run_commands(README) == 4


@pytest.mark.slow
def test_tutorial_exports_a_model_that_pytorch_runs_like_predict(workspace):
    assert run_commands(DOCS / "tutorial.md") == 7
    variables = run_python_examples(DOCS / "tutorial.md")
    (prediction,) = radt5_jax.load_predictor("exported")("A nodule <5 mm is unchanged.")
    assert variables["impression"].strip() == prediction["prediction"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "labels",
        "scaling",
        pytest.param("adapting", marks=pytest.mark.release),
        pytest.param("lora", marks=pytest.mark.release),
        pytest.param("tuning", marks=pytest.mark.release),
    ],
)
def test_pages_that_start_from_a_data_directory(workspace, name):
    manual_workspace.write_data(workspace)
    assert run_commands(DOCS / f"{name}.md")


@pytest.mark.slow
def test_splits_page_holds_out_the_latest_dates_and_one_site(workspace):
    assert run_commands(DOCS / "splits.md") == 3
    expected_ids_by_directory = {
        "by-date": {report["id"] for report in manual_workspace.REPORTS if report["date"] >= "2025-01-01"},
        "by-site": {report["id"] for report in manual_workspace.REPORTS if report["site"] == "North"},
    }
    for directory, expected_ids in expected_ids_by_directory.items():
        records = tiny.read_jsonl(workspace / directory / "summarize/test.jsonl")
        assert {record["id"] for record in records} == expected_ids


@pytest.mark.slow
@pytest.mark.release
def test_continuing_page_trains_on_the_new_corpus(first_run):
    assert run_commands(DOCS / "continuing.md") == 2
    assert "train.2027" in Path("runs/second/run.json").read_text()


@pytest.mark.slow
def test_evaluation_page(first_run):
    shutil.copy(first_run.path / "summarize/predictions/summarize.test.jsonl", "pred.jsonl")
    radt5_jax.predict(first_run.path, "data/rqe/test.jsonl", task="rqe", out="new.jsonl")
    shutil.copy("new.jsonl", "old.jsonl")
    rows = [f"{record['id']},{index % 2}" for index, record in enumerate(tiny.read_jsonl(Path("pred.jsonl")))]
    Path("radgraph.csv").write_text("\n".join(["id,radgraph", *rows]))
    assert run_commands(DOCS / "evaluation.md") == 5


@pytest.mark.slow
def test_python_page(first_run):
    variables = run_python_examples(DOCS / "python.md")
    assert len(tiny.read_jsonl(Path("predictions.jsonl"))) == manual_workspace.SPLIT_SIZES["test"]
    assert variables["scores"]["metrics"] == first_run.results()["summarize"]["scores"]["summarize/test"]["metrics"]
    assert [type(record["prediction"]) for record in variables["predictions"]] == [str, str]
    labels = dict(zip(OBSERVATIONS, variables["labels"][0], strict=True))
    assert (labels["Pleural Effusion"], labels["Pneumonia"]) == ("negative", "uncertain")
    assert [flag.kind for flag in variables["flags"]] == ["wrong side"]
    assert "negation" in variables["changes"]
    assert variables["logits"].shape == (1, 1, variables["model"].config.vocab_size)
    assert variables["ids"][:, 0].tolist() == [0]
    assert Path("weights/model.safetensors").exists()


@pytest.mark.slow
@pytest.mark.release
def test_papers_page_produces_the_thesis_tables_from_the_downloads(workspace):
    manual_workspace.write_downloads(workspace / "downloads")
    assert run_commands(DOCS / "papers.md", block_index=0) == 9
    expected_rows = {
        "5.3": ["X1", "Pneumothorax"],
        "5.4": ["Base", "F2", "FF2-sts", "alone-nli"],
        "5.6": ["S1", "unaugmented-S3"],
    }
    for table_number, row_names in expected_rows.items():
        table = (workspace / f"tables/table-{table_number}.md").read_text()
        for name in row_names:
            assert name in table


@pytest.mark.slow
@pytest.mark.release
def test_papers_page_fits_the_ensembles_and_probes(workspace):
    manual_workspace.write_data(workspace)
    assert run_commands(DOCS / "papers.md", block_index=1) == 4
