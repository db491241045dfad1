"""Tests of how a grid selects, scores and stores its members."""

from statistics import fmean
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax.artifacts.runs import Grid, open_runs
from radt5_jax.cli import app
from radt5_jax.inference.loading import open_model
from radt5_jax.stages.startup import corpus_cache
from radt5_jax.stages.trainer import StageTrainer

RECIPE = """
model: {model}
grid: {{train.learning_rate: [0.000000001, 0.01], seed: [0, 1]}}
train: {{batch_size: 8, max_buckets: 1, steps: 12, checkpoint_every: 4}}
decode: {{beams: 2, max_length: 8}}
stages:
  only: {{tasks: [summarize]}}
"""


@pytest.fixture(scope="module")
def grid(tiny_t5, tiny_data, tmp_path_factory):
    """A grid that the command trained. Its output is in `../output`."""
    directory = tmp_path_factory.mktemp("grid")
    (directory / "recipe.yaml").write_text(RECIPE.format(model=tiny_t5))
    arguments = ["train", directory / "recipe.yaml", "--data", tiny_data, "--out", directory / "grid"]
    with patch.object(corpus_cache, "read_corpus", wraps=corpus_cache.read_corpus) as read_corpus:
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert read_corpus.call_count == 1
    (directory / "output").write_text(result.stdout)
    return Grid(directory / "grid", open_runs(directory / "grid"))


def get_dev_score(run):
    return run.results()["only"]["scores"]["summarize/dev"]["metrics"]["rouge2"]["value"]


def test_only_the_seeds_of_the_best_setting_are_scored_on_test(grid):
    expected = max(grid.runs[:2], grid.runs[2:], key=lambda runs: fmean(map(get_dev_score, runs)))
    assert grid.winners == expected
    for run in grid.runs:
        assert ("summarize/test" in run.results()["only"]["scores"]) == (run in expected)
        assert any(run.path.glob("only/predictions/*test*")) == (run in expected)


def test_command_ends_with_the_dev_table_and_the_winner(grid):
    output = " ".join((grid.path.parent / "output").read_text().split())
    winner_names = ", ".join(run.path.name for run in grid.winners)
    assert output.index("Members on dev") < output.index(f"seeds: {winner_names}") < output.index("Winner on test")


def test_members_keep_only_their_selected_params(grid):
    for run in grid.runs:
        [step_directory] = run.path.glob("only/checkpoints/*")
        assert step_directory.name == str(run.results()["only"]["step"])
        assert not (step_directory / "optimizer").exists()


def test_grid_is_a_model_and_has_a_report(grid, tiny_data, tmp_path):
    best_run = max(reversed(grid.winners), key=get_dev_score)
    assert open_model(str(grid.path)).location.path == best_run.path
    predictions = radt5_jax.predict(grid.path, tiny_data / "summarize/test.jsonl", task="summarize")
    assert predictions == best_run.read("only", "predictions/summarize.test.jsonl")
    assert radt5_jax.report([grid.path], tmp_path / "report.html")[0].exists()


def test_finished_grid_runs_no_stage(grid, tiny_data):
    with patch.object(StageTrainer, "run_stage", side_effect=AssertionError):
        resumed_grid = radt5_jax.train(grid.path.parent / "recipe.yaml", data=tiny_data, out=grid.path)
    assert resumed_grid.results() == grid.results()
