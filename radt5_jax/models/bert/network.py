"""BERT's encoder and classifier, on packed rows. Shapes: B rows, S tokens, M segments per row, D model size."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from radt5_jax.kernels.fused.attention import AttentionRanges
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.layers import (
    KVCache,
    Linear,
    apply_dense,
    compute_attention,
    compute_packed_attention,
    interleave_heads,
    interleave_kernels,
    make_segment_mask,
    merge_heads,
    split_heads,
)
from radt5_jax.models.params import AbstractNetwork, create_abstract_param
from radt5_jax.ragged import TOKEN_TYPE_OFFSET


class LayerNorm(nnx.Module):
    """Layer normalization over the last axis, with a scale and a bias."""

    def __init__(self, config: BertConfig) -> None:
        self.scale = create_abstract_param(config.hidden_size)
        self.bias = create_abstract_param(config.hidden_size)
        self.epsilon = config.layer_norm_eps

    def __call__(self, x: Array) -> Array:
        centered = x - x.mean(axis=-1, keepdims=True)
        variance = jnp.mean(centered * centered, axis=-1, keepdims=True)
        normalized = centered * jax.lax.rsqrt(variance + self.epsilon)
        return normalized * self.scale[...] + self.bias[...]


class BertLayer(nnx.Module):
    """A post-norm transformer layer. The residual stream is float32, and the products use `context.dtype`."""

    def __init__(self, config: BertConfig) -> None:
        self.head_count = config.num_attention_heads
        self.q = Linear(config.hidden_size, config.hidden_size)
        self.k = Linear(config.hidden_size, config.hidden_size)
        self.v = Linear(config.hidden_size, config.hidden_size)
        self.o = Linear(config.hidden_size, config.hidden_size)
        self.wi = Linear(config.hidden_size, config.intermediate_size)
        self.wo = Linear(config.intermediate_size, config.hidden_size)
        self.attention_norm = LayerNorm(config)
        self.mlp_norm = LayerNorm(config)

    def __call__(
        self, x: Array, mask: Array | AttentionRanges, context: ForwardContext, output_positions: Array | None = None
    ) -> Array:
        """Returns the output for x[B, S, D]: at every position, or only at int output_positions[B, M].

        A `mask` in the form of ranges selects the fused kernel, which takes no `output_positions`.
        """
        if isinstance(mask, AttentionRanges):
            attention_output = self._compute_fused_attention(x.astype(context.dtype), mask, context.fold_in_key(0))
        else:
            keys = self.k(x.astype(context.dtype))
            values = self.v(x.astype(context.dtype))
            key_values = KVCache.from_projections(keys, values, self.head_count)
            if output_positions is not None:
                x = jnp.take_along_axis(x, output_positions[..., None], axis=1)
                mask = jnp.take_along_axis(mask, output_positions[..., None], axis=1)
            queries = split_heads(self.q(x.astype(context.dtype)), self.head_count)
            queries = queries * queries.shape[-1] ** -0.5
            attention_output = merge_heads(compute_attention(queries, key_values, mask, None, context.fold_in_key(0)))
        attention_output = self.o(attention_output)
        x = self.attention_norm(x + context.fold_in_key(1).apply_dropout(attention_output))

        hidden = jax.nn.gelu(self.wi(x.astype(context.dtype)), approximate=False)
        x = self.mlp_norm(x + context.fold_in_key(2).apply_dropout(self.wo(hidden)))
        return context.constrain_sharding(x)

    def _compute_fused_attention(self, x: Array, ranges: AttentionRanges, context: ForwardContext) -> Array:
        projections = (self.q, self.k, self.v)
        kernel = interleave_kernels([projection.kernel for projection in projections], self.head_count, x.dtype)
        bias = interleave_heads([projection.bias[...] for projection in projections], self.head_count, x.dtype)
        head_size = x.shape[-1] // self.head_count
        projected = apply_dense(x, kernel) + bias
        return compute_packed_attention(
            projected, None, ranges, None, context, head_size=head_size, score_scale=head_size**-0.5
        )


# With the inner jit, JAX traces and differentiates a layer once per input shape instead of once per layer.
_apply_layer = jax.jit(BertLayer.__call__)
_apply_rematerialized_layer = jax.jit(jax.checkpoint(_apply_layer))


class Bert(nnx.Module):
    """The encoder. Segment ids separate the examples in a row, and 0 marks padding."""

    def __init__(self, config: BertConfig) -> None:
        self.words = create_abstract_param(config.vocab_size, config.hidden_size)
        self.positions = create_abstract_param(config.max_position_embeddings, config.hidden_size)
        self.types = create_abstract_param(config.type_vocab_size, config.hidden_size)
        self.norm = LayerNorm(config)
        self.layers = nnx.List([BertLayer(config) for _ in range(config.num_hidden_layers)])

    def __call__(
        self, tokens: Array, segments: Array, context: ForwardContext, output_positions: Array | None = None
    ) -> list[Array]:
        """Returns the embeddings of tokens[B, S], followed by each layer's output, all float32[B, S, D].

        Each token is its word id plus TOKEN_TYPE_OFFSET times its token type. Given output_positions[B, M], the last
        layer runs only at those positions, and its output is [B, M, D].
        """
        apply_layer = _apply_rematerialized_layer if context.remat else _apply_layer
        mask = make_segment_mask(segments, segments)
        # A token's position is the number of earlier tokens in its segment.
        positions = jnp.tril(mask, -1).sum(axis=-1) * (segments > 0)
        word_ids = tokens % TOKEN_TYPE_OFFSET
        type_ids = tokens // TOKEN_TYPE_OFFSET
        embeddings = self.norm(self.words[word_ids] + self.positions[positions] + self.types[type_ids])
        hidden_states = [context.constrain_sharding(context.fold_in_key(0).apply_dropout(embeddings))]
        prepared_mask = context.prepare_mask(mask)
        for depth, layer in enumerate(self.layers, start=1):
            layer_positions = output_positions if depth == len(self.layers) else None
            layer_mask = prepared_mask if layer_positions is None else mask
            hidden_states.append(
                apply_layer(layer, hidden_states[-1], layer_mask, context.fold_in_key(depth), layer_positions)
            )
        return hidden_states


class BertClassifier(AbstractNetwork):
    """BERT with one linear head per entry of `config.heads`, on each example's first token."""

    def __init__(self, config: BertConfig) -> None:
        super().__init__(config)
        self.bert = Bert(config)
        self.heads = nnx.List([Linear(config.hidden_size, len(labels)) for _, labels in config.heads])
        if config.pooled:
            self.pooler = Linear(config.hidden_size, config.hidden_size)
        if config.features:
            _, labels = config.heads[0]
            self.features = create_abstract_param(len(labels), len(labels))

    def __call__(self, tokens: Array, segments: Array, max_segments: int, context: ForwardContext) -> Array:
        """Returns the concatenated logits of all heads, float32[B, max_segments, labels]."""
        first_positions = _make_membership_mask(segments, max_segments).argmax(axis=-1)
        pooled = self.bert(tokens, segments, context.fold_in_key(0), first_positions)[-1]
        if self.config.pooled:
            pooled = jnp.tanh(self.pooler(pooled))
        pooled = context.fold_in_key(1).apply_dropout(pooled)
        return jnp.concatenate([head(pooled) for head in self.heads], axis=-1)

    def embed(
        self,
        tokens: Array,
        segments: Array,
        max_segments: int,
        context: ForwardContext,
        layer_indices: Sequence[int],
        mean_pooling: bool,
    ) -> Array:
        """Returns one vector per example, [B, max_segments, D], from the mean of the hidden states at `layer_indices`.

        The vector is the mean over the example's tokens if `mean_pooling` is True, and its first token otherwise.
        """
        hidden_states = self.bert(tokens, segments, context)
        pooling_mask = _make_membership_mask(segments, max_segments)
        if not mean_pooling:
            pooling_mask &= pooling_mask.cumsum(axis=-1) == 1
        weights = pooling_mask / jnp.maximum(pooling_mask.sum(axis=-1, keepdims=True), 1)
        layer_mean = sum(hidden_states[index] for index in layer_indices) / len(layer_indices)
        return jnp.matmul(weights, layer_mean, precision="highest")


def _make_membership_mask(segments: Array, max_segments: int) -> Array:
    """Returns bool[B, M, S], which is True where token s has the segment id m + 1."""
    return segments[:, None, :] == jnp.arange(1, max_segments + 1)[:, None]
