"""A run keeps the batch plan of the hardware that it was started on."""

import pytest

import radt5_jax
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.pipeline import training
from radt5_jax.stages.evaluator import StageEvaluator
from radt5_jax.storage import read_json


def test_a_run_planned_for_a_gpu_resumes_on_a_cpu_with_the_same_plan(tiny_t5, tiny_data, tmp_path, monkeypatch):
    recipe = tmp_path / "recipe.yaml"
    stage = "{tasks: [nli], train: {batch_size: 8, steps: 2}}"
    recipe.write_text(f"model: {tiny_t5}\nstages: {{first: {stage}, second: {stage}}}")
    run_directory = tmp_path / "run"
    gpu_cost_model = CostModel.from_hardware("gpu", 1, has_fused_attention=True)

    def interrupt_run(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training.CostModel, "from_hardware", lambda *_, **__: gpu_cost_model)
        patch.setattr(StageEvaluator, "write_result", interrupt_run)
        with pytest.raises(KeyboardInterrupt):
            radt5_jax.train(recipe, data=tiny_data, out=run_directory)
    gpu_plan = read_json(run_directory / "first/plan.json")
    assert [bucket["rows"] for bucket in gpu_plan["buckets"]] == [1]  # A CPU's plan has at least two rows per step.

    radt5_jax.train(recipe, data=tiny_data, out=run_directory)
    assert read_json(run_directory / "first/plan.json") == gpu_plan
    assert read_json(run_directory / "second/plan.json") == gpu_plan
