"""Estimates the memory that one device needs for a train step, without compiling it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from radt5_jax.batching.buckets import RowShape
from radt5_jax.batching.plan import BatchPlan
from radt5_jax.config.schema import TrainConfig
from radt5_jax.kernels.cross_entropy import compute_chunk_count
from radt5_jax.models.families import get_family
from radt5_jax.models.lora import list_adapted_names
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep

_FLOAT32_BYTES = 4


class MemoryEstimate(NamedTuple):
    """Bytes per device."""

    parameters: float
    optimizer: float
    working: float  # Activations, logits, gradients and copies of kernels, at their combined peak.


def estimate_peak_memory(objective: ModelObjective, plan: BatchPlan, train: TrainConfig) -> MemoryEstimate:
    """Returns the largest estimate over the buckets of `plan`, with `train`'s optimizer and accumulation."""
    optimizer = OptimizerConfig.from_config(train)
    estimates = [
        estimate_memory(objective, optimizer, bucket.shape, bucket.rows_per_step, train.accumulate)
        for bucket in plan.buckets
    ]
    return max(estimates, key=sum)


def estimate_memory(
    objective: ModelObjective, optimizer: OptimizerConfig, shape: RowShape, row_count: int, micro_batch_count: int
) -> MemoryEstimate:
    """Returns the peak memory of a step on `row_count` rows of `shape`, split into `micro_batch_count` parts."""
    partitioner = objective.partitioner
    dimensions = get_family(objective.config).get_dimensions(objective.config)
    state = TrainStep(objective, optimizer).make_abstract_state()
    params = dict(objective.create_abstract_params())
    gradient_bytes = _count_shard_bytes(state.params)
    rows_per_device = partitioner.count_micro_batch_rows(row_count, micro_batch_count) // partitioner.batch_shard_count
    tensor_size = partitioner.mesh.shape["tensor"]

    encoder_layer_bytes = rows_per_device * _estimate_layer_bytes(objective, shape.source, [shape.source])
    decoder_layer_bytes = rows_per_device * _estimate_layer_bytes(objective, shape.target, [shape.target, shape.source])
    backward_bytes = 2 * max(encoder_layer_bytes, decoder_layer_bytes)  # The layer that is being differentiated.
    if objective.context.remat:  # Only each layer's input is saved.
        encoder_layer_bytes = rows_per_device * shape.source * dimensions.d_model * _FLOAT32_BYTES
        decoder_layer_bytes = rows_per_device * shape.target * dimensions.d_model * _FLOAT32_BYTES
    saved_bytes = dimensions.num_layers * encoder_layer_bytes + dimensions.num_decoder_layers * decoder_layer_bytes

    chunk_length = shape.target // compute_chunk_count(rows_per_device, shape.target, objective.config.vocab_size)
    logit_bytes = 2 * rows_per_device * chunk_length * dimensions.vocab_size * _FLOAT32_BYTES / tensor_size
    head_param_count = dimensions.vocab_size * dimensions.d_model / tensor_size
    head_gradient_bytes = 0 if objective.lora.rank else head_param_count * _FLOAT32_BYTES

    # The backward pass frees activations as it allocates gradients, so the peak is at its start or its end.
    backward_start_bytes = saved_bytes + backward_bytes + logit_bytes + head_gradient_bytes
    backward_end_bytes = gradient_bytes + head_gradient_bytes + backward_bytes
    accumulator_bytes = gradient_bytes if micro_batch_count > 1 else 0
    kernel_copy_bytes = _estimate_kernel_copy_bytes(objective, params, head_param_count)
    step_bytes = accumulator_bytes + kernel_copy_bytes + max(backward_start_bytes, backward_end_bytes)
    # A dev evaluation, which runs between steps, holds a merged copy of each adapted kernel.
    merged_bytes = _count_shard_bytes([params[name] for name in list_adapted_names(params, objective.lora)])
    return MemoryEstimate(
        parameters=_count_shard_bytes(params),
        optimizer=_count_shard_bytes(state.optimizer_state),
        working=max(step_bytes, merged_bytes),
    )


def _estimate_layer_bytes(objective: ModelObjective, query_length: int, key_lengths: Sequence[int]) -> float:
    """Returns the bytes per row that a layer saves for the backward pass. `key_lengths` has one entry per attention."""
    dimensions = get_family(objective.config).get_dimensions(objective.config)
    item_size = jnp.dtype(objective.context.dtype).itemsize
    sublayer_count = 1 + len(key_lengths)
    residual_bytes = sublayer_count * query_length * dimensions.d_model * (_FLOAT32_BYTES + item_size)
    projected_length = sum(2 * (query_length + key_length) for key_length in key_lengths)
    projection_bytes = projected_length * dimensions.num_heads * dimensions.d_kv * item_size
    score_bytes = query_length * sum(key_lengths) * dimensions.num_heads * (_FLOAT32_BYTES + item_size)
    if objective.context.kernel_target:  # The fused kernel recomputes the scores.
        score_bytes = 0
    hidden_bytes = query_length * dimensions.d_ff * item_size * (3 if dimensions.is_gated else 2)
    return residual_bytes + (projection_bytes + score_bytes + hidden_bytes) / objective.partitioner.mesh.shape["tensor"]


def _estimate_kernel_copy_bytes(objective: ModelObjective, params: dict[str, Any], head_param_count: float) -> float:
    """Returns the bytes of all-gathered or cast kernels, which stay live until the backward pass reaches them."""
    mesh_shape = objective.partitioner.mesh.shape
    item_size = jnp.dtype(objective.context.dtype).itemsize
    if mesh_shape["fsdp"] == 1 and item_size == _FLOAT32_BYTES:
        return 0
    param_count = sum(math.prod(param.shape) for param in params.values()) / mesh_shape["tensor"]
    if not objective.context.remat:
        return item_size * param_count
    # A rematerialized layer copies its kernels again, so only the head's and two layers' are live at once.
    dimensions = get_family(objective.config).get_dimensions(objective.config)
    layer_count = dimensions.num_layers + dimensions.num_decoder_layers
    return item_size * (head_param_count + 2 * (param_count - head_param_count) / layer_count)


def _count_shard_bytes(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in leaves)
