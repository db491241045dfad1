"""Measures radt5's training step and predictor. Import it only in a worker process, through `make_radt5_system`."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.speed.rounds import Round, time_call
from benchmarks.speed.workloads import LEARNING_RATE, TrainingWorkload, select_representative_batches
from radt5_jax.batching.collate import prefetch_batches
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.batching.plan import BatchPlan
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import ComputeConfig, MeshConfig, TrainConfig
from radt5_jax.distributed import accelerators, devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.predictor import Predictor
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.models.context import ForwardContext
from radt5_jax.objectives.kernel_selection import select_training_context
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.objectives.training_dtype import select_training_dtype
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.tasks import TASKS, Record
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import CONTROL_FLAG_COUNT, StepOutput, TrainStep


def measure_training(workload: TrainingWorkload) -> Iterator[Round]:
    """Yields timed rounds of `workload.step_count` training steps, after compiling and warming up."""
    device = devices.initialize_devices(Runtime(workload.platform, compile_cache="off", preallocate=False))[0]
    partitioner = Partitioner.from_devices([device], MeshConfig())
    train_config = TrainConfig(batch_size=workload.batch_size, epochs=3)
    head_tasks = [TASKS[workload.classification_task]] if workload.classification_task else []
    model = attach_task_heads(open_model(workload.model), head_tasks, seed=0)
    context = ForwardContext.from_config(ComputeConfig(), partitioner, device.platform)
    context = select_training_dtype("auto", model.config, device.platform, context)
    context = select_training_context("auto", model.config, partitioner, context, train_config.dropout)
    objective = ModelObjective.from_config(model.config, partitioner, context, train_config)
    train_step = TrainStep(objective, OptimizerConfig.from_config(train_config))

    cost_model = CostModel.from_hardware(device.platform, 1, has_fused_attention=context.kernel_target is not None)
    dataset = StageDataset.from_tokens(workload.sources, workload.targets, train_config, seed=0, cost_model=cost_model)
    plan = dataset.plan
    sampled_steps, example_count = _sample_steps(plan, workload.step_count)
    state = train_step.initialize_state(model.load_params(partitioner))
    control_flags = partitioner.make_per_device_array(np.zeros(CONTROL_FLAG_COUNT, np.int32))
    _, compile_seconds = time_call(lambda: train_step.compile(dataset.make_abstract_batches(partitioner, 1)))

    def run_steps(steps: list[int]) -> float:
        """Runs `steps` and returns their total FLOPs."""
        nonlocal state
        flops = 0.0
        recent_outputs: deque[StepOutput] = deque(maxlen=2)
        batches = prefetch_batches(lambda step: dataset.make_batch(step, model.config, partitioner, 1), steps)
        for batch, statistics in batches:
            state, output = train_step(state, batch, LEARNING_RATE, plan.loss_divisor, control_flags)
            flops += statistics.flops
            recent_outputs.append(output)
            jax.block_until_ready(recent_outputs[0])  # Keeps one step in flight, as the training loop does.
        jax.block_until_ready(state)
        return flops

    warmup_step_by_bucket = {int(plan.step_order[step, 0]): step for step in sampled_steps}
    run_steps(list(warmup_step_by_bucket.values()))
    while True:
        flops, seconds = time_call(partial(run_steps, sampled_steps))
        details = {
            "compile_seconds": compile_seconds,
            "flops_per_second": flops / seconds,
            "matmul_flops_per_second": _measure_matmul_flops_per_second(device, context.dtype),
        }
        if peak_flops := accelerators.get_peak_flops(device.device_kind):
            details["utilization"] = flops / seconds / peak_flops
        yield Round(example_count, seconds, details)


def _sample_steps(plan: BatchPlan, step_count: int) -> tuple[list[int], int]:
    """Returns `step_count` steps that are representative of `plan`, and their total number of examples."""
    example_counts = np.array([len(plan.get_step(step)[1].values) for step in range(len(plan))])
    bucket_capacities = np.array([bucket.rows_per_step * np.array(bucket.shape) for bucket in plan.buckets])
    step_capacities = bucket_capacities[plan.step_order[:, 0]]
    steps = select_representative_batches(np.column_stack([example_counts, step_capacities]), step_count)
    return steps.tolist(), int(example_counts[steps].sum())


def _measure_matmul_flops_per_second(device: jax.Device, dtype: str) -> float:
    size = 2048 if device.platform == "cpu" else 8192
    matrix = jax.device_put(jnp.ones((size, size), dtype), device)
    min_seconds = min(time_call(lambda: (matrix @ matrix).block_until_ready())[1] for _ in range(8))
    return 2 * size**3 / min_seconds


def measure_prediction(
    model: str,
    task: str,
    records: list[Record],
    platform: str = "cpu",
    overrides: Sequence[str] = (),
    records_per_call: int | None = None,
) -> Iterator[Round]:
    """Yields timed rounds in which `model` predicts `task` for `records` with 4 beams, after a warmup round.

    By default, one call gets all records.
    """
    predictor = Predictor.from_model(
        model, task, ["decode.beams=4", *overrides], Runtime(platform, compile_cache="off")
    )

    def predict_records() -> list[Record]:
        calls = itertools.batched(records, records_per_call or len(records))
        return [prediction for call_records in calls for prediction in predictor(list(call_records))]

    _, warmup_seconds = time_call(predict_records)
    while True:
        predictions, seconds = time_call(predict_records)
        texts = [prediction["prediction"] for prediction in predictions]
        yield Round(len(records), seconds, {"compile_seconds": warmup_seconds - seconds, "texts": texts})
