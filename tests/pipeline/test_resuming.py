"""Tests of continuing a run whose settings, model path or data have changed since it was started."""

import shutil
from unittest.mock import patch

import pytest

import radt5_jax
from radt5_jax import UserError
from radt5_jax.artifacts.formats import NEIGHBORS_FILE, RUN_MANIFEST, read_manifest, write_manifest
from radt5_jax.artifacts.runs import Run
from radt5_jax.config.loading import load_recipe
from radt5_jax.data import retrieval, similarity
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.inference.loading import open_model
from radt5_jax.stages.startup.corpus_cache import CorpusCache
from radt5_jax.stages.startup.preparation import prepare_run
from radt5_jax.stages.trainer import StageTrainer
from radt5_jax.storage import write_records
from radt5_jax.training.step import TrainStep
from tests.support import tiny

RECIPE = """
model: model
train: {batch_size: 8, learning_rate: 0.01, max_buckets: 1, log_every: 1, checkpoint_every: 2}
decode: {beams: 2, max_length: 8}
stages:
  first: {tasks: [summarize], train: {epochs: 1}}
"""
SECOND_STAGE = "  second: {init: first, tasks: [summarize], train: {epochs: 1}}\n"


@pytest.fixture(autouse=True)
def workspace(tiny_t5, tiny_data, tmp_path, monkeypatch):
    """The working directory, with `model`, `data` and `recipe.yaml`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_t5, "model")
    shutil.copytree(tiny_data, "data")
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path


def train_run(*overrides, out="run"):
    return radt5_jax.train("recipe.yaml", data="data", out=out, overrides=overrides)


def interrupt_run(*overrides):
    """Starts the run, and interrupts it after its first checkpoint."""
    run_step = TrainStep.__call__
    calls = []

    def run_three_steps(*arguments):
        calls.append(None)
        if len(calls) > 3:
            raise KeyboardInterrupt
        return run_step(*arguments)

    with patch.object(TrainStep, "__call__", run_three_steps), pytest.raises(KeyboardInterrupt):
        train_run(*overrides)


def prepare_new_run(*overrides):
    return prepare_run(load_recipe("recipe.yaml", overrides), None, CorpusCache("data"))


def add_corpus(key, record_count, **fields):
    records = [
        {"id": f"{key}-{index}", "findings": f"{key} finding {index}.", "impression": "Normal.", **fields}
        for index in range(record_count)
    ]
    write_records(f"data/summarize/{key}.jsonl", records)


def read_losses(run):
    return [entry["loss"] for entry in run.read("first", "log.jsonl")]


def test_equal_paths_and_a_moved_model_continue_the_run(workspace):
    expected_losses = read_losses(train_run(out="reference"))
    interrupt_run()
    (workspace / "model").rename("moved")
    assert read_losses(train_run()) == expected_losses

    (workspace / "link").symlink_to("moved")
    for model in ("model/", "./model", workspace / "model", "moved", "moved/", "link"):
        assert read_losses(train_run(f"model={model}")) == expected_losses
    tiny.write_model(workspace / "other", seed=1)
    with pytest.raises(UserError, match="model was model, and is now other"):
        train_run("model=other")


def test_decoding_change_scores_the_stage_again_even_after_a_kill(workspace):
    def list_prediction_keys():
        return set(tiny.read_jsonl("run/first/predictions/summarize.test.jsonl")[0])

    log = train_run().read("first", "log.jsonl")
    assert "confidence" not in list_prediction_keys()
    with patch.object(StageTrainer, "run_stage", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        train_run("decode.quality=true")
    run = train_run("decode.quality=true")
    assert "confidence" in list_prediction_keys()
    assert run.read("first", "log.jsonl") == log
    assert open_model("run").settings.decode.quality

    with patch.object(StageTrainer, "run_stage", side_effect=AssertionError):
        train_run("decode.quality=true", "decode.batch_size=3")


def test_stage_can_be_appended_but_not_removed(workspace):
    first_result = train_run().results()["first"]
    (workspace / "recipe.yaml").write_text(RECIPE + SECOND_STAGE)
    results = train_run().results()
    assert list(results) == ["first", "second"]
    assert results["first"] == first_result
    (workspace / "recipe.yaml").write_text(RECIPE)
    with pytest.raises(UserError, match="the stage second is now absent"):
        train_run()


def test_setting_that_is_no_longer_passed_is_a_change():
    interrupt_run("train.dropout=0.2")
    with pytest.raises(UserError, match=r"dropout was 0.2, and is now 0.1"):
        train_run()


def test_new_run_trains_on_every_corpus_that_is_not_derived():
    add_corpus("train.week3", 5)
    add_corpus("train.backtranslated", 3)
    add_corpus("train.custom", 2, source_id="summarize-train-0")
    assert train_run().read("first", "log.jsonl")[-1]["examples"] == 48 + 5


def test_later_import_changes_only_an_appended_stage(workspace, capsys):
    reference = train_run("context.examples=1", out="reference")
    interrupt_run("context.examples=1")
    add_corpus("train.week3", 5)
    add_corpus("dev.week3", 2)
    run = train_run("context.examples=1")
    assert "started without summarize/train.week3" in capsys.readouterr().err
    assert read_losses(run) == read_losses(reference)
    assert run.read("first", "dev.jsonl") == reference.read("first", "dev.jsonl")
    assert "summarize/dev.week3" in run.results()["first"]["scores"]

    (workspace / "recipe.yaml").write_text(RECIPE + SECOND_STAGE)
    assert train_run("context.examples=1").read("second", "log.jsonl")[-1]["examples"] == 48 + 5
    test_path = "data/summarize/test.jsonl"
    assert radt5_jax.prompts("run", test_path) == radt5_jax.prompts("reference", test_path)


def test_max_length_follows_the_targets_unless_it_is_set(workspace, capsys):
    (workspace / "recipe.yaml").write_text(RECIPE.replace(", max_length: 8", ""))
    assert prepare_new_run().recipe.stages["first"].decode.max_length == 200

    add_corpus("train.long", 1, impression="positive " * 299)
    prepared = prepare_new_run()
    assert max(file.targets.lengths.max() for file in prepared.corpus.values()) == 300
    assert Run(workspace, prepared.manifest).recipe.stages["first"].decode.max_length == 376
    assert "warning: first" not in capsys.readouterr().err

    assert prepare_new_run("decode.max_length=200").recipe.stages["first"].decode.max_length == 200
    assert "the longest needs decode.max_length=301" in capsys.readouterr().err


def test_restart_does_not_search_again():
    interrupt_run("context.examples=1")
    with patch.object(RetrievalIndex, "find_examples", side_effect=AssertionError):
        assert train_run("context.examples=1").results()


def test_run_without_stored_neighbors_resumes_with_a_sampled_exact_search(workspace, monkeypatch):
    """The manifest is reduced to the keys that release 0.1 wrote."""
    monkeypatch.setattr(retrieval, "_MAX_SAMPLED_RECORDS", 20)
    build_index = RetrievalIndex.from_records
    with patch.object(RetrievalIndex, "from_records", lambda *arguments: build_index(*arguments).sample_records()):
        expected_losses = read_losses(train_run("context.examples=1", out="reference"))
        interrupt_run("context.examples=1")
    manifest = read_manifest(workspace / "run" / RUN_MANIFEST)
    new_keys = {"explicit_keys", "model_digest", "index_files", "has_sampled_index", "selection_files"}
    write_manifest(workspace / "run" / RUN_MANIFEST, {key: manifest[key] for key in manifest.keys() - new_keys})
    (workspace / "run" / NEIGHBORS_FILE).unlink()

    monkeypatch.setattr(retrieval, "MAX_EXACT_RECORDS", 0)
    monkeypatch.setattr(similarity, "_CANDIDATE_COUNT", 1)
    assert read_losses(train_run("context.examples=1")) == expected_losses


@pytest.mark.parametrize(("keep", "selected_step"), [("best", 2), ("last", 4)])
def test_early_stopping_survives_a_resume(keep, selected_step):
    def evaluate_dev(_evaluator, _stage_name, step, _predictor):
        return {"score": {1: 0.1, 2: 0.5, 3: 0.45, 4: 0.4}[step], "scores": {}}

    overrides = [f"train={{early_stopping_evals: 2, eval_every: 1, keep: {keep}}}"]
    with patch("radt5_jax.stages.evaluator.StageEvaluator.evaluate_dev", evaluate_dev):
        interrupt_run(*overrides)
        with (
            patch("radt5_jax.stages.evaluator.StageEvaluator.write_result", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            train_run(*overrides)
        run = train_run(*overrides)
    assert len(read_losses(run)) == 4 < run.read("first", "plan.json")["steps"]
    assert run.results()["first"]["step"] == selected_step
