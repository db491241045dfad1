"""Runs with LoRA stages: what they store, how they resume, and their merged and PEFT exports."""

import os
import re
import shutil
from contextlib import chdir
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
import pytest
from transformers import BertForSequenceClassification

import radt5_jax
from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.artifacts.runs import Run
from radt5_jax.config.loading import load_recipe
from radt5_jax.stages.startup.defaults import set_default_lora_learning_rates
from radt5_jax.training.step import TrainStep
from tests.support import commands, parity, tiny

RECIPE = """
model: {model}
lora: {{rank: 2}}
train: {{batch_size: 8, steps: 6, max_buckets: 1, log_every: 1, checkpoint_every: 2}}
stages:
  first: {{tasks: [nli], evaluate: []}}
  second: {{init: first, tasks: [nli], evaluate: [], train: {{learning_rate: 0.02}}}}
"""
SOURCES = parity.create_random_sequences([20, 9])
TARGETS = parity.create_random_sequences([4, 12], seed=1)


def train_recipe(directory, model, data):
    (directory / "recipe.yaml").write_text(RECIPE.format(model=model))
    return radt5_jax.train(directory / "recipe.yaml", data=data, out=directory / "run")


def count_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def run_model_card(directory):
    """Runs the Python example in the README of `directory`, and returns its variables."""
    variables = {}
    with chdir(directory):
        exec(re.search(r"```python\n(.*?)```", (directory / "README.md").read_text(), re.DOTALL)[1], variables)
    return variables


def assert_close_params(actual_model, expected_model):
    assert_close = partial(np.testing.assert_allclose, atol=1e-6)
    jax.tree.map(assert_close, commands.load_params(actual_model), commands.load_params(expected_model))


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, tiny_t5, tiny_data):
    directory = tmp_path_factory.mktemp("lora")
    train_recipe(directory, tiny_t5, tiny_data)
    return directory / "run"


def test_stages_change_only_kernels_by_updates_of_their_rank(run_directory, tiny_t5):
    base, first, second = map(commands.load_params, (tiny_t5, run_directory / "first", run_directory / "second"))
    for name, param in base.items():
        rank = 2 if re.search(r"/(q|k|v|o|wi|wo)$", name) else 0
        for update in (first[name] - param, second[name] - first[name]):
            assert np.linalg.matrix_rank(update, tol=2e-6) == rank, name


def test_frozen_weights_are_stored_once(run_directory):
    frozen_bytes = count_bytes(run_directory / "frozen.weights")
    assert len(list(run_directory.rglob("frozen.weights"))) == 1
    assert frozen_bytes > 4 * sum(param.size for param in commands.load_params(run_directory).values())
    for stage in commands.STAGES:
        assert count_bytes(run_directory / stage / "checkpoints/6") < frozen_bytes / 3


def test_interrupted_stages_resume_bit_for_bit_without_the_initial_model(run_directory, tiny_t5, tiny_data, tmp_path):
    model = shutil.copytree(tiny_t5, tmp_path / "model")
    run_step = TrainStep.__call__

    def train_until_step(step_count):
        remaining_steps = iter(range(step_count))

        def run_step_or_interrupt(*arguments):
            if next(remaining_steps, None) is None:
                raise KeyboardInterrupt
            return run_step(*arguments)

        with patch.object(TrainStep, "__call__", run_step_or_interrupt), pytest.raises(KeyboardInterrupt):
            train_recipe(tmp_path, model, tiny_data)

    tiny.write_model(model, seed=1)  # A start without a checkpoint must not leave its model frozen.
    train_until_step(1)
    tiny.write_model(model, seed=0)
    train_until_step(3)
    shutil.rmtree(model)
    train_until_step(7)
    train_recipe(tmp_path, model, tiny_data)
    commands.assert_same_run(tmp_path / "run", run_directory)


def test_default_learning_rate_yields_to_any_that_the_user_sets(run_directory):
    stages = Run.open(run_directory).recipe.stages
    assert [stage.train.learning_rate for stage in stages.values()] == [3e-3, 0.02]

    def get_learning_rate(*overrides):
        recipe = set_default_lora_learning_rates(load_recipe("summarize", overrides), 0.5)
        return recipe.stages["summarize"].train.learning_rate

    assert get_learning_rate("lora.rank=8") == get_learning_rate("stages.summarize.lora.rank=8") == 0.5
    assert get_learning_rate("lora.rank=8", "train.learning_rate=0.25") == 0.25
    assert get_learning_rate("lora.rank=0") == load_recipe("summarize").train.learning_rate


@pytest.mark.parametrize(
    ("override", "message"),
    [("lora.alpha=4", "require a rank"), ("lora={rank: 2, targets: [query]}", "lora.targets"), ("lora=8", "lora")],
)
def test_invalid_settings_are_rejected(override, message):
    with pytest.raises(UserError, match=message):
        load_recipe("summarize", [override])


def test_t5_adapter_gives_the_merged_model_in_peft_and_in_the_loader(run_directory, tmp_path):
    radt5_jax.export(run_directory / "first", out=tmp_path, task="nli")
    merged_model = FlaxT5ForConditionalGeneration.from_pretrained(tmp_path)
    radt5_jax.export(run_directory / "first", out=tmp_path, task="nli", adapter=True)
    assert not (tmp_path / "model.safetensors").exists()
    peft_model = run_model_card(tmp_path)["model"]
    assert parity.compute_logit_error(merged_model, peft_model.base_model, SOURCES, TARGETS) < 1e-5
    assert_close_params(tmp_path, run_directory / "first")


def test_adapter_of_a_later_stage_requires_the_export_of_its_parent(run_directory, tiny_t5, tmp_path):
    options = {"out": tmp_path / "adapter", "task": "nli", "adapter": True}
    for base in (None, run_directory / "first"):
        with pytest.raises(UserError, match="does not apply to"):
            radt5_jax.export(run_directory / "second", base=base, **options)
    with pytest.raises(UserError, match=r"trained with lora\.rank"):
        radt5_jax.export(tiny_t5, **options)
    assert not (tmp_path / "adapter").exists()

    radt5_jax.export(run_directory / "first", out=tmp_path / "base", task="nli")
    radt5_jax.export(run_directory / "second", base=tmp_path / "base", **options)
    assert_close_params(tmp_path / "adapter", run_directory / "second")


def test_bert_adapter_includes_the_classifier_of_its_task(tiny_bert, tiny_data, tmp_path):
    (tmp_path / "recipe.yaml").write_text(f"model: {tiny_bert}\nstages: {{tune: {{tasks: [paraphrase, nli]}}}}")
    overrides = ["lora.rank=2", "train={steps: 4, max_buckets: 1, learning_rate: 0.02}", "stages.tune.evaluate=[]"]
    radt5_jax.train(tmp_path / "recipe.yaml", data=tiny_data, out=tmp_path / "run", overrides=overrides)
    radt5_jax.export(tmp_path / "run", out=tmp_path / "merged", task="nli")
    radt5_jax.export(tmp_path / "run", out=tmp_path / "adapter", task="nli", adapter=True)
    assert_close_params(tmp_path / "adapter", tmp_path / "merged")
    example = run_model_card(tmp_path / "adapter")
    models = (example["model"], BertForSequenceClassification.from_pretrained(tmp_path / "merged"))
    actual, expected = (model(**example["inputs"]).logits.detach() for model in models)
    assert parity.compute_relative_error(actual, expected) < 1e-5


@pytest.mark.release
def test_flan_t5_large_trains_in_12_gb(tiny_data, tmp_path):
    overrides = ["model=google/flan-t5-large", "lora.rank=8", "train.steps=2", "train.batch_size=4"]
    overrides += ["train.max_buckets=1", "decode.beams=1", "decode.max_length=16"]
    process = commands.start_command("train", "summarize", *overrides, "--data", tiny_data, "--out", tmp_path / "run")
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, process.read_output()
    print(f"peak RSS: {usage.ru_maxrss * 1024 / 1e9:.1f} GB")
    assert Run.open(tmp_path / "run").results()["summarize"]["step"] == 2
    assert usage.ru_maxrss * 1024 < 12e9
