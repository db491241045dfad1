"""The settings of one forward pass: precision, dropout, rematerialization, attention kernel and sharding."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import jax
from jax import Array

from radt5_jax.config.schema import ComputeConfig
from radt5_jax.distributed.devices import resolve_compute_dtype
from radt5_jax.distributed.sharding import BATCH_AXES, Partitioner
from radt5_jax.errors import UserError
from radt5_jax.kernels import dropout
from radt5_jax.kernels.attention import FusedImplementation
from radt5_jax.kernels.fused.attention import AttentionRanges
from radt5_jax.kernels.fused.launch import KernelTarget
from radt5_jax.kernels.query_layout import QueryLayout


def _identity(activations: Array) -> Array:
    return activations


@dataclass(frozen=True)
class _BatchShardingConstraint:
    """Shards activations along the batch axis.

    Unlike a bound method, it compares equal for equal partitioners, so `jax.jit` reuses its compiled programs.
    """

    partitioner: Partitioner

    def __call__(self, activations: Array) -> Array:
        return self.partitioner.constrain_batch_sharding(activations)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ForwardContext:
    """The settings that every layer receives. Only `row_keys` and `query_layout` hold arrays."""

    row_keys: Array | None = None  # uint32[B], one dropout key per row. None disables dropout.
    query_layout: QueryLayout | None = None  # For a decoding step that computes only some of its queries.
    dropout_rate: float = field(default=0.0, metadata={"static": True})
    dtype: str = field(default="float32", metadata={"static": True})
    quantize: bool = field(default=False, metadata={"static": True})  # Whether prediction rounds kernels to int8.
    remat: bool = field(default=False, metadata={"static": True})
    fused_attention: FusedImplementation | None = field(default=None, metadata={"static": True})
    kernel_target: KernelTarget | None = field(default=None, metadata={"static": True})  # Enables `kernels.fused`.
    constrain_sharding: Callable[[Array], Array] = field(default=_identity, metadata={"static": True})

    @classmethod
    def from_config(cls, compute: ComputeConfig, partitioner: Partitioner, platform: str) -> Self:
        """Returns the context for inference on `platform`. Raises UserError if `compute` cannot run there."""
        dtype = resolve_compute_dtype(compute.dtype, platform)
        use_cudnn = compute.attention == "cudnn"
        if use_cudnn and (platform not in ("gpu", "cuda") or dtype != "bfloat16"):
            raise UserError(
                "compute.attention=cudnn needs an NVIDIA GPU and bfloat16, "
                f"but the platform is {platform} and compute.dtype is {dtype}"
            )
        return cls(
            dtype=dtype,
            quantize=compute.quantize == "int8",
            fused_attention="cudnn" if use_cudnn else None,
            constrain_sharding=_BatchShardingConstraint(partitioner),
        )

    def enable_fused_kernels(self, partitioner: Partitioner, compute_capability: int) -> Self:
        """Returns a copy that trains with `kernels.fused`, on GPUs with `compute_capability`, such as 90."""
        return replace(self, kernel_target=KernelTarget(partitioner.mesh, BATCH_AXES, "tensor", compute_capability))

    def fold_in_key(self, index: int) -> Self:
        """Returns a copy for the sublayer `index`, whose dropout masks are independent of its siblings'."""
        if self.row_keys is None:
            return self
        return replace(self, row_keys=dropout.fold_in_keys(self.row_keys, index))

    def prepare_mask(self, mask: Array) -> Array | AttentionRanges:
        """Returns the segment mask[B, T, S] in the form that this context's attention kernel takes."""
        return AttentionRanges.from_mask(mask) if self.kernel_target else mask

    def apply_dropout(self, x: Array) -> Array:
        """Returns x[B, ...] after dropout with this context's keys and rate."""
        return dropout.apply_dropout(x, self.row_keys, self.dropout_rate)

    def apply_relu_dropout(self, x: Array) -> Array:
        """Returns `relu(x)` after dropout with this context's keys and rate."""
        return dropout.apply_relu_dropout(x, self.row_keys, 0.0 if self.row_keys is None else self.dropout_rate)
