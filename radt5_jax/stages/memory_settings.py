"""Selects the gradient accumulation and rematerialization with which a stage's train step fits in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import jax

from radt5_jax.config.schema import TrainConfig
from radt5_jax.distributed import multihost
from radt5_jax.distributed.host_memory import get_host_memory_bytes
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.stages.memory import estimate_peak_memory
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep

_ACCELERATOR_MEMORY_FRACTION = 0.9  # The rest is for fragmentation and prefetched batches.
_HOST_MEMORY_FRACTION = 0.5  # The rest is for the data, a checkpoint that is being saved, and other programs.
_MEBIBYTE = 2**20


def get_memory_budget(device: jax.Device) -> int:
    """Returns the bytes that a train step may use on a device like `device`. All processes get the same value.

    It depends on the total memory and not on the free memory, so that a resumed run selects the same settings.
    """
    if bytes_limit := (device.memory_stats() or {}).get("bytes_limit"):
        budget = _ACCELERATOR_MEMORY_FRACTION * bytes_limit
    else:
        budget = _HOST_MEMORY_FRACTION * get_host_memory_bytes() / jax.local_device_count()
    return int(multihost.all_gather_int(int(budget / _MEBIBYTE)).min()) * _MEBIBYTE


def select_memory_settings(
    make_objective: Callable[[TrainConfig], ModelObjective],
    dataset: StageDataset,
    train: TrainConfig,
    max_bytes: int,
    *,
    can_compile: bool = True,
) -> TrainConfig:
    """Returns `train`, with more accumulation and then rematerialization until its step needs at most `max_bytes`.

    If no settings suffice, it returns those with the lowest estimate. Unless `can_compile`, the estimate alone decides.
    """
    row_count = max(bucket.rows_per_step for bucket in dataset.plan.buckets)
    rows_per_device = -(-row_count // make_objective(train).partitioner.batch_shard_count)
    estimates = {}
    for candidate in _iterate_candidates(train, rows_per_device):
        objective = make_objective(candidate)
        estimate = estimates[candidate] = sum(estimate_peak_memory(objective, dataset.plan, candidate))
        # The estimate rules out most candidates without compiling them, and the compiled step decides the rest.
        if estimate <= (max_bytes / 2 if can_compile else max_bytes):
            return candidate
        if estimate <= max_bytes and measure_compiled_memory(objective, dataset, candidate) <= max_bytes:
            return candidate
    return min(estimates, key=estimates.__getitem__)


def measure_compiled_memory(objective: ModelObjective, dataset: StageDataset, train: TrainConfig) -> int:
    """Compiles the train step for each bucket of `dataset`, and returns the most bytes that one needs per device."""
    step = TrainStep(objective, OptimizerConfig.from_config(train))
    executables = step.compile(dataset.make_abstract_batches(objective.partitioner, train.accumulate))
    analyses: list[Any] = [executable.memory_analysis() for executable in executables]
    return max(analysis.argument_size_in_bytes + analysis.temp_size_in_bytes for analysis in analyses)


def _iterate_candidates(train: TrainConfig, rows_per_device: int) -> Iterator[TrainConfig]:
    """Yields `train`, then its variants, fastest first. Accumulation adds no FLOPs, and remat adds a third."""
    # For each micro-batch size, the smallest count of micro-batches that holds the rows.
    micro_batch_counts = {-(-rows_per_device // size) for size in range(1, rows_per_device + 1)}
    larger_counts = sorted(count for count in micro_batch_counts if count > train.accumulate)
    for remat in dict.fromkeys((train.remat, True)):
        for count in (train.accumulate, *larger_counts):
            yield train.model_copy(update={"accumulate": count, "remat": remat})
