"""Estimates the batch plan, the memory settings and the memory of a stage on given hardware, without weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from radt5_jax.batching.plan import BatchPlan, compute_rows_per_step
from radt5_jax.config.schema import Recipe, TrainConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import ModelConfig
from radt5_jax.objectives.kernel_selection import find_obstacle, reject_if_required
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.stages.memory import MemoryEstimate, estimate_peak_memory
from radt5_jax.stages.memory_settings import select_memory_settings
from radt5_jax.stages.trainer import make_stage_objective
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep

_MAX_PADDING_FRACTION = 0.05  # Above it, a larger batch size is suggested.


@dataclass(frozen=True)
class Hardware:
    """The devices that a dry run plans for."""

    name: str
    platform: str  # JAX's name of the lowering platform.
    device_count: int
    memory_bytes: float | None  # Per device, or None for a CPU.
    max_step_bytes: int  # The memory per device that the estimate of a train step may reach.
    compute_capability: int  # 0 unless the devices are NVIDIA GPUs.


@dataclass(frozen=True)
class StageEstimate:
    """The batch plan and the memory of one training stage."""

    plan: dict[str, Any]  # The content of `plan.json`.
    memory: MemoryEstimate
    adjusted_train: TrainConfig | None  # Set if training would add accumulation or rematerialization to fit.
    padding_fraction: float  # The fraction of rows that only pad a step to divide across the devices.
    suggested_batch_size: int | None  # A larger batch size that needs few padding rows.


@dataclass(frozen=True)
class StageEstimator:
    """Estimates the stages of `datasets` under variants of a recipe that differ only in their mesh."""

    config: ModelConfig
    hardware: Hardware
    datasets: Mapping[str, StageDataset]

    def is_within_memory(self, recipe: Recipe) -> bool:
        """Returns whether every stage fits. Raises UserError if `recipe.mesh` does not divide the devices or model."""
        estimates = (self._estimate_memory(recipe, name, self._select_train(recipe, name)) for name in self.datasets)
        return all(sum(estimate) <= self.hardware.max_step_bytes for estimate in estimates)

    def estimate_stage(self, recipe: Recipe, stage_name: str) -> StageEstimate:
        """Lowers the stage's train step for each bucket, and returns its estimate."""
        train = self._select_train(recipe, stage_name)
        dataset = self.datasets[stage_name]
        objective = self._make_objective(recipe, stage_name, train)
        partitioner = objective.partitioner
        step = TrainStep(objective, OptimizerConfig.from_config(train))
        for batch in dataset.make_abstract_batches(partitioner, train.accumulate):
            step.trace(batch).lower(lowering_platforms=(self.hardware.platform,))

        row_counts = [bucket.rows_per_step for bucket in dataset.plan.buckets]
        padding_fraction = _compute_padding_fraction(dataset.plan, row_counts, train.accumulate, partitioner)
        suggested_batch_size = None
        if padding_fraction > _MAX_PADDING_FRACTION:
            suggested_batch_size = _suggest_batch_size(dataset.plan, train, partitioner)
        return StageEstimate(
            plan=dataset.summarize_plan(),
            memory=self._estimate_memory(recipe, stage_name, train),
            adjusted_train=None if train == recipe.stages[stage_name].train else train,
            padding_fraction=padding_fraction,
            suggested_batch_size=suggested_batch_size,
        )

    def _select_train(self, recipe: Recipe, stage_name: str) -> TrainConfig:
        """Returns the stage's settings with the accumulation and rematerialization that training would select."""
        return select_memory_settings(
            lambda train: self._make_objective(recipe, stage_name, train),
            self.datasets[stage_name],
            recipe.stages[stage_name].train,
            self.hardware.max_step_bytes,
            can_compile=False,
        )

    def _make_objective(self, recipe: Recipe, stage_name: str, train: TrainConfig) -> ModelObjective:
        partitioner = Partitioner.from_abstract_mesh(self.hardware.device_count, recipe.mesh)
        context = make_training_context(recipe, self.config, self.hardware, partitioner)
        stage = recipe.stages[stage_name].model_copy(update={"train": train})
        return make_stage_objective(self.config, partitioner, context, stage, self.datasets[stage_name])

    def _estimate_memory(self, recipe: Recipe, stage_name: str, train: TrainConfig) -> MemoryEstimate:
        objective = self._make_objective(recipe, stage_name, train)
        return estimate_peak_memory(objective, self.datasets[stage_name].plan, train)


def make_training_context(
    recipe: Recipe, config: ModelConfig, hardware: Hardware, partitioner: Partitioner
) -> ForwardContext:
    """Returns the training context on `hardware`, assuming that installed fused kernels pass their check."""
    context = ForwardContext.from_config(recipe.compute, partitioner, hardware.platform)
    if recipe.compute.attention not in ("auto", "triton"):
        return context
    obstacle = find_obstacle(config, context.dtype, hardware.compute_capability)
    if obstacle is None:
        return context.enable_fused_kernels(partitioner, hardware.compute_capability)
    reject_if_required(recipe.compute.attention, obstacle)
    return context


def _compute_padding_fraction(
    plan: BatchPlan, row_counts: Sequence[int], micro_batch_count: int, partitioner: Partitioner
) -> float:
    """Returns the fraction of token positions in padding rows, if a step of bucket i has `row_counts[i]` rows."""
    position_counts = np.array([len(bucket.rows) * sum(bucket.shape) for bucket in plan.buckets])
    padding_factors = [
        micro_batch_count * partitioner.count_micro_batch_rows(row_count, micro_batch_count) / row_count
        for row_count in row_counts
    ]
    return float(1 - position_counts.sum() / (position_counts @ padding_factors))


def _suggest_batch_size(plan: BatchPlan, train: TrainConfig, partitioner: Partitioner) -> int | None:
    """Returns the next batch size above `train.batch_size` that needs few padding rows, or None if none is near."""
    shapes = [bucket.shape for bucket in plan.buckets]
    rows = [bucket.rows for bucket in plan.buckets]
    max_batch_size = train.batch_size + 32 * partitioner.batch_shard_count * train.accumulate
    stride = max(1, max_batch_size // 1000)
    for batch_size in range(train.batch_size + 1, max_batch_size, stride):
        row_counts = compute_rows_per_step(shapes, rows, batch_size, plan.cost_model)
        if _compute_padding_fraction(plan, row_counts, train.accumulate, partitioner) <= _MAX_PADDING_FRACTION:
            return batch_size
    return None
