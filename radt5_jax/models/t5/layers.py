"""T5's layers. Shapes: B rows, T queries, S keys, D model size, H heads, K head size."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from radt5_jax.kernels.attention import compute_attention_weights
from radt5_jax.kernels.fused.attention import AttentionRanges, BucketedBias, list_relative_positions
from radt5_jax.kernels.fused.norm import NormSettings, compute_fused_norm
from radt5_jax.kernels.linear import compute_einsum, get_accumulation_dtype
from radt5_jax.kernels.query_layout import QueryLayout, compact_queries, expand_rows
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.layers import (
    KVCache,
    apply_dense,
    compute_attention,
    compute_packed_attention,
    interleave_kernels,
    merge_heads,
    split_heads,
)
from radt5_jax.models.lora import LoraKernel
from radt5_jax.models.params import create_abstract_param
from radt5_jax.models.t5.config import ACTIVATIONS, T5Config


class CrossAttentionInputs(NamedTuple):
    """What one decoder layer attends to in the source."""

    encoder_output: Array | KVCache  # [B, S, D], or this layer's projection of it.
    mask: Array | AttentionRanges  # bool[B, T, S]


class LayerCache(NamedTuple):
    """One decoder layer's cached self-attention keys and values."""

    key_values: KVCache
    start_indices: Array  # int[B]: the index at which each row's new entries are written.


class RMSNorm(nnx.Module):
    """Root-mean-square normalization, with a scale and no bias."""

    def __init__(self, config: T5Config) -> None:
        self.scale = create_abstract_param(config.d_model)
        self.epsilon = config.layer_norm_epsilon

    def __call__(self, x: Array, context: ForwardContext) -> Array:
        """Normalizes float32 x[B, T, D], and returns it in `context.dtype`."""
        normalized = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + self.epsilon)
        return (normalized * self.scale[...]).astype(context.dtype)

    def add_and_normalize(self, x: Array, update: Array | None, context: ForwardContext) -> tuple[Array, Array]:
        """Returns the residual stream `x` plus the dropout of `update`, if there is one, and that sum normalized."""
        if context.kernel_target and context.row_keys is not None:
            settings = NormSettings(context.kernel_target, self.epsilon, context.dropout_rate, context.dtype)
            return compute_fused_norm(settings, x, update, self.scale[...], context.row_keys)
        if update is not None:
            x += context.apply_dropout(update)
        return x, self(x, context)


class RelativeBias(nnx.Module):
    """A learned attention bias per head and distance bucket. Short distances are exact, and long ones logarithmic."""

    def __init__(self, config: T5Config, *, bidirectional: bool) -> None:
        self.table = create_abstract_param(config.relative_attention_num_buckets, config.num_heads)
        self.max_distance = config.relative_attention_max_distance
        self.bidirectional = bidirectional

    def __call__(self, relative_positions: Array | np.ndarray) -> Array:
        """Returns float32[B, H, T, S] for int relative_positions[B, T, S]: key position minus query position."""
        buckets = self.compute_buckets(relative_positions)
        # A one-hot product instead of a gather, whose gradient would be a slow scatter.
        one_hot_buckets = jax.nn.one_hot(buckets, self.table.shape[0])
        table = self.table[...]
        table = table.astype(get_accumulation_dtype(table))
        return jnp.einsum("btsn,nh->bhts", one_hot_buckets, table, precision="highest")

    def make_bucketed_bias(self, length: int) -> BucketedBias:
        """Returns the bias of rows of `length` tokens in the form that the fused kernel takes."""
        return BucketedBias(self.table[...], self.compute_buckets(list_relative_positions(length)))

    def compute_buckets(self, relative_positions: Array | np.ndarray) -> Array:
        """Returns the bucket index of each of `relative_positions`."""
        clipped_positions = jnp.clip(relative_positions, -self.max_distance, self.max_distance)
        return jnp.asarray(self.compute_bucket_table())[clipped_positions + self.max_distance]

    def compute_bucket_table(self) -> np.ndarray:
        """Returns the bucket index of each relative position from `-max_distance` to `max_distance`, inclusive."""
        relative_positions = np.arange(-self.max_distance, self.max_distance + 1)
        if self.bidirectional:
            bucket_count = self.table.shape[0] // 2  # Per direction.
            distances = np.abs(relative_positions)
            direction_offsets = bucket_count * (relative_positions > 0)
        else:
            bucket_count = self.table.shape[0]
            distances = np.maximum(-relative_positions, 0)
            direction_offsets = np.zeros_like(relative_positions)
        exact_count = bucket_count // 2
        log_fractions = np.log(np.maximum(distances, 1) / exact_count) / math.log(self.max_distance / exact_count)
        # The 1e-6 stops rounding error from moving a distance on a bucket boundary into the bucket below.
        log_buckets = exact_count + (log_fractions * (bucket_count - exact_count) + 1e-6).astype(int)
        log_buckets = np.minimum(log_buckets, bucket_count - 1)
        return np.where(distances < exact_count, distances, log_buckets) + direction_offsets


class Attention(nnx.Module):
    """Multi-head attention, without bias vectors and without scaling of the scores."""

    def __init__(self, config: T5Config) -> None:
        inner_size = config.num_heads * config.d_kv
        self.q = create_abstract_param(config.d_model, inner_size)
        self.k = create_abstract_param(config.d_model, inner_size)
        self.v = create_abstract_param(config.d_model, inner_size)
        self.o = create_abstract_param(inner_size, config.d_model)
        self.head_count = config.num_heads

    def project_key_values(self, kv_inputs: Array, layout: QueryLayout | None = None) -> KVCache:
        """Returns the keys and values of kv_inputs[B, S, D], or of the rows of `layout`."""
        keys = expand_rows(apply_dense(kv_inputs, self.k), layout)
        values = expand_rows(apply_dense(kv_inputs, self.v), layout)
        return KVCache.from_projections(keys, values, self.head_count)

    def __call__(
        self, x: Array, kv_inputs: Any, mask: Array | AttentionRanges, bias: Any, context: ForwardContext
    ) -> Array:
        """Attends from x[B, T, D] to kv_inputs[B, S, D], or to their `KVCache`, where mask[B, T, S] is True.

        A `mask` in the form of ranges selects the fused kernel. `bias` is then a `BucketedBias`, and `kv_inputs` is
        None for self-attention.
        """
        if isinstance(mask, AttentionRanges):
            return apply_dense(self._compute_fused_attention(x, kv_inputs, mask, bias, context), self.o)
        queries = split_heads(expand_rows(apply_dense(x, self.q), context.query_layout), self.head_count)
        if isinstance(kv_inputs, KVCache):
            attention_output = compute_attention(queries, kv_inputs, mask, bias, context)
        elif self.is_folding_cheaper(query_count=x.shape[1], key_count=kv_inputs.shape[1]):
            attention_output = self._compute_folded_attention(queries, kv_inputs, mask, bias, context)
        else:
            attention_output = compute_attention(queries, self.project_key_values(kv_inputs), mask, bias, context)
        return apply_dense(compact_queries(merge_heads(attention_output), context.query_layout), self.o)

    def is_folding_cheaper(self, query_count: int, key_count: int) -> bool:
        """Returns whether applying the key and value kernels to the queries is faster than projecting the keys."""
        if any(isinstance(param.get_value(), LoraKernel) for param in (self.k, self.v)):
            return False  # Folding would need the merged kernels.
        model_size, inner_size = self.k.shape
        folded_cost = query_count * model_size * (inner_size + self.head_count * key_count)
        projected_cost = key_count * inner_size * (model_size + query_count)
        return 2 * folded_cost < projected_cost  # The folded products are smaller, and reach about half the FLOP/s.

    def _compute_fused_attention(
        self,
        x: Array,
        kv_inputs: Array | None,
        ranges: AttentionRanges,
        bias: BucketedBias | None,
        context: ForwardContext,
    ) -> Array:
        if kv_inputs is None:
            queries = apply_dense(x, interleave_kernels([self.q, self.k, self.v], self.head_count, x.dtype))
            key_values = None
        else:
            queries = apply_dense(x, self.q)
            key_values = apply_dense(kv_inputs, interleave_kernels([self.k, self.v], self.head_count, x.dtype))
        head_size = self.q.shape[1] // self.head_count
        return compute_packed_attention(queries, key_values, ranges, bias, context, head_size=head_size)

    def _compute_folded_attention(
        self, queries: Array, kv_inputs: Array, mask: Array, bias: Array | None, context: ForwardContext
    ) -> Array:
        """Applies the key and value kernels to the T queries instead of to the S keys."""
        kernel_shape = (self.k.shape[0], self.head_count, -1)
        key_kernel = self.k.get_value().astype(kv_inputs.dtype).reshape(kernel_shape)
        value_kernel = self.v.get_value().astype(kv_inputs.dtype).reshape(kernel_shape)
        folded_queries = compute_einsum("bhtk,dhk->bhtd", queries, key_kernel)
        scores = compute_einsum("bhtd,bsd->bhts", folded_queries, kv_inputs, get_accumulation_dtype(kv_inputs))
        weights = compute_attention_weights(
            scores, mask, bias, dtype=context.dtype, dropout_keys=context.row_keys, dropout_rate=context.dropout_rate
        )
        weighted_inputs = compute_einsum("bhts,bsd->bhtd", weights, kv_inputs)
        return compute_einsum("bhtd,dhk->bhtk", weighted_inputs, value_kernel)


class FeedForward(nnx.Module):
    """The MLP of a layer: by default ReLU in T5 1.0, and gated GELU in T5 1.1, Flan-T5 and mT5."""

    def __init__(self, config: T5Config) -> None:
        self.is_gated = config.is_gated
        self.activation = config.activation
        self.wi = create_abstract_param(config.d_model, config.d_ff)
        if self.is_gated:
            self.gate = create_abstract_param(config.d_model, config.d_ff)
        self.wo = create_abstract_param(config.d_ff, config.d_model)

    def __call__(self, x: Array, context: ForwardContext) -> Array:
        hidden = apply_dense(x, self.wi)
        activate = ACTIVATIONS[self.activation]
        if self.is_gated:
            hidden = context.apply_dropout(activate(apply_dense(x, self.gate)) * hidden)
        elif self.activation == "relu":
            hidden = context.apply_relu_dropout(hidden)
        else:
            hidden = context.apply_dropout(activate(hidden))
        return apply_dense(hidden, self.wo)


class Layer(nnx.Module):
    """A pre-norm transformer layer: self-attention, cross-attention in the decoder, then the MLP."""

    def __init__(self, config: T5Config, *, has_cross_attention: bool) -> None:
        self.attention_norm = RMSNorm(config)
        self.attention = Attention(config)
        if has_cross_attention:
            self.cross_norm = RMSNorm(config)
            self.cross = Attention(config)
        self.mlp_norm = RMSNorm(config)
        self.mlp = FeedForward(config)

    def __call__(
        self,
        x: Array,
        mask: Array | AttentionRanges,
        bias: Array | BucketedBias,
        context: ForwardContext,
        cross_inputs: CrossAttentionInputs | None = None,
        cache: LayerCache | None = None,
    ) -> tuple[Array, KVCache | None]:
        """Returns the float32 output for x[B, T, D], and the self-attention keys and values, including `cache`'s.

        The fused kernel returns no keys and values.
        """
        x, normalized = self.attention_norm.add_and_normalize(x, None, context)
        key_values = None
        if not isinstance(mask, AttentionRanges):
            key_values = self.attention.project_key_values(normalized, context.query_layout)
            if cache is not None:
                key_values = cache.key_values.insert_entries(key_values, cache.start_indices)
        update = self.attention(normalized, key_values, mask, bias, context.fold_in_key(0))
        update_context = context.fold_in_key(1)

        if cross_inputs is not None:
            x, normalized = self.cross_norm.add_and_normalize(x, update, update_context)
            update = self.cross(
                normalized, cross_inputs.encoder_output, cross_inputs.mask, bias=None, context=context.fold_in_key(2)
            )
            update_context = context.fold_in_key(3)

        x, normalized = self.mlp_norm.add_and_normalize(x, update, update_context)
        x += context.fold_in_key(5).apply_dropout(self.mlp(normalized, context.fold_in_key(4)))
        return context.constrain_sharding(x), key_values
