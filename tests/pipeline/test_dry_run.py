import json
import re
import shutil

import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import UserError
from radt5_jax.cli import app
from radt5_jax.models.t5.config import T5Config
from radt5_jax.pipeline import dry_run
from radt5_jax.training.step import TrainStep

T5_BASE = T5Config(d_model=768, d_ff=3072, num_heads=12, num_layers=12, num_decoder_layers=12)
T5_11B = T5Config(d_model=1024, d_ff=65536, d_kv=128, num_heads=128, num_layers=24, num_decoder_layers=24)


@pytest.fixture
def write_large_model(tiny_t5, tmp_path, monkeypatch):
    """A function that writes a model to `tmp_path`, without its gigabytes of weights."""
    monkeypatch.setattr(dry_run, "validate_checkpoint", lambda _: None)
    shutil.copy(tiny_t5 / "tokenizer.json", tmp_path)
    return lambda config: (tmp_path / "config.json").write_text(json.dumps(config.to_json()))


def plan_run(recipe, **options):
    [(_, result)] = dry_run.plan_runs(recipe, **options)
    return result


def test_t5_base_lowers_for_v5e_8_without_writing_a_run(write_large_model, tiny_data, tmp_path):
    write_large_model(T5_BASE)
    arguments = ["train", "summarize", f"model={tmp_path}", "--data", str(tiny_data), "--out", str(tmp_path / "run")]
    output = CliRunner().invoke(app, [*arguments, "--dry-run", "--accelerator", "v5e-8"]).stdout
    for expected in (
        "data 8, fsdp 1",
        "144 examples in",
        "summarize 100%",
        "parameters 0.8 GiB",
        "lowers for tpu",
        "The recipe fits",
    ):
        assert expected in output
    assert not (tmp_path / "run").exists()


def test_t5_11b_fits_v5p_128_with_fsdp_but_not_one_chip(write_large_model, tiny_data, tmp_path):
    write_large_model(T5_11B)
    overrides = [f"model={tmp_path}"]
    result = plan_run("summarize", data=tiny_data, overrides=overrides, accelerator="v5p-128")
    assert result.fits
    assert result.hardware.device_count == 64
    assert f"mesh.fsdp={result.mesh['fsdp']}" in result.memory_overrides
    memory = result.stages["summarize"].memory
    assert memory.parameters * result.mesh["fsdp"] * result.mesh["tensor"] == pytest.approx(4 * 11.3e9, rel=0.01)
    assert sum(memory) < 95 * 2**30
    assert not plan_run("summarize", data=tiny_data, overrides=overrides, accelerator="v5e-1").fits


def test_suggested_batch_size_needs_few_padding_rows(tiny_t5, tiny_data):
    def estimate_stage(batch_size):
        overrides = [f"model={tiny_t5}", "train.epochs=40", f"train.batch_size={batch_size}"]
        return plan_run("summarize", data=tiny_data, overrides=overrides, accelerator="v5e-16").stages["summarize"]

    initial_estimate = estimate_stage(20)
    assert initial_estimate.padding_fraction > 0.2
    assert estimate_stage(initial_estimate.suggested_batch_size).padding_fraction <= 0.05


def test_minimum_risk_stage_lowers_the_minimum_risk_step(tiny_t5, tiny_data, tmp_path, monkeypatch):
    traced_steps = []
    trace_step = TrainStep.trace

    def record_trace(step, batch):
        traced_steps.append((step.objective.risk_weight, "costs" in batch))
        return trace_step(step, batch)

    monkeypatch.setattr(TrainStep, "trace", record_trace)
    stages = "{likelihood: {tasks: [summarize]}, risk: {tasks: [summarize], risk: {weight: 0.5}}}"
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"model: {tiny_t5}\ntrain: {{max_buckets: 1}}\nstages: {stages}")
    plan_run(recipe, data=tiny_data, accelerator="v5e-8")
    assert traced_steps == [(0.0, False), (0.5, True)]


@pytest.mark.parametrize(
    ("accelerator", "override", "message"),
    [
        ("v9-8", "seed=0", "unknown accelerator"),
        ("v5e-8", "mesh.fsdp=3", "does not divide 8 devices"),
        ("v5e-8", "mesh.tensor=8", "does not divide the model's 4 heads"),
        ("v5e-3", "mesh.fsdp=3", "mesh.fsdp=3 does not divide the dimension of size 32"),
    ],
)
def test_invalid_accelerator_or_mesh_is_rejected(tiny_t5, tiny_data, accelerator, override, message):
    with pytest.raises(UserError, match=message):
        plan_run("summarize", data=tiny_data, overrides=[f"model={tiny_t5}", override], accelerator=accelerator)


def test_large_batch_fits_with_the_accumulation_that_training_would_select(write_large_model, tiny_data, tmp_path):
    write_large_model(T5_BASE)
    overrides = [f"model={tmp_path}", "train={batch_size: 1024, steps: 2, max_buckets: 1}"]
    result = plan_run("summarize", data=tiny_data, overrides=overrides, accelerator="v5e-1")
    assert result.fits
    assert not result.memory_overrides
    assert result.stages["summarize"].adjusted_train.accumulate > 1
    assert sum(result.stages["summarize"].memory) <= result.hardware.max_step_bytes


@pytest.mark.parametrize(
    ("overrides", "output_name", "message"),
    [
        (["train.epochs=1e308"], "new", "train.epochs: .*100000"),
        (["train.steps=1000000000000"], "new", "train.steps: .*200000000"),
        (["train.steps=10000000"], "new", "train.steps=10000000 is 80,000,000 examples in 1,666,667 epochs"),
        (["train.early_stopping_evals=2", "stages.first.tasks=[sts]"], "new", "requires a dev file for sts"),
        (["train.learning_rate=0.5"], "run", "learning_rate was 0.01, and is now 0.5"),
        (["grid.seed=[0,1]"], "run", "started without a grid"),
        (["model={directory}/model"], "new", "weights|safetensors"),
        ([], "model", "not empty and is not a run"),
    ],
)
def test_dry_run_and_training_raise_the_same_error(
    recipe, reference_run, tiny_t5, tiny_data, tmp_path, overrides, output_name, message
):
    shutil.copytree(reference_run, tmp_path / "run")
    shutil.copytree(tiny_t5, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    data = shutil.copytree(tiny_data, tmp_path / "data")
    (data / "sts/dev.jsonl").unlink()
    overrides = [override.replace("{directory}", str(tmp_path)) for override in overrides]
    options = {"data": data, "out": tmp_path / output_name, "overrides": overrides}
    with pytest.raises(UserError, match=message) as error:
        plan_run(recipe, **options)
    with pytest.raises(UserError, match=re.escape(str(error.value))):
        radt5_jax.train(recipe, **options)
    assert not (tmp_path / "new").exists()
