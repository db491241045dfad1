"""The T5 network. Shapes: B rows, S source tokens, T target tokens, D model size, V vocabulary size."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from radt5_jax.kernels.fused.attention import BucketedBias
from radt5_jax.kernels.linear import get_accumulation_dtype, multiply_transposed
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.layers import KVCache, make_segment_mask
from radt5_jax.models.params import AbstractNetwork, Params, create_abstract_param, get_param_shapes
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.layers import CrossAttentionInputs, Layer, LayerCache, RelativeBias, RMSNorm

# With the inner jit, JAX traces and differentiates one layer per stack instead of every layer.
_apply_layer = jax.jit(Layer.__call__)
_apply_rematerialized_layer = jax.jit(jax.checkpoint(_apply_layer))

HiddenStateCallback = Callable[[Array], None]  # Receives the input of each layer of a stack, and then its output.


class DecoderCache(NamedTuple):
    """The cached self-attention keys and values of all decoder layers."""

    layers: Sequence[KVCache]
    start_indices: Array  # int[B]: the index at which each row's new entries are written.


class Stack(nnx.Module):
    """The encoder or the decoder: layers that share one relative position bias, and a final norm."""

    def __init__(self, config: T5Config, *, is_decoder: bool) -> None:
        layer_count = config.num_decoder_layers if is_decoder else config.num_layers
        self.bias = RelativeBias(config, bidirectional=not is_decoder)
        self.layers = nnx.List([Layer(config, has_cross_attention=is_decoder) for _ in range(layer_count)])
        self.norm = RMSNorm(config)

    def __call__(
        self,
        x: Array,
        relative_positions: Array | np.ndarray,
        mask: Array,
        context: ForwardContext,
        cross_inputs: Sequence[CrossAttentionInputs] | None = None,
        cache: DecoderCache | None = None,
        on_hidden_state: HiddenStateCallback = lambda _: None,
    ) -> tuple[Array, list[KVCache]]:
        """Returns the output for the embeddings x[B, T, D], and each layer's self-attention keys and values."""
        apply_layer = _apply_rematerialized_layer if context.remat else _apply_layer
        x = context.constrain_sharding(context.fold_in_key(0).apply_dropout(x))
        prepared_mask = context.prepare_mask(mask)
        bias: Array | BucketedBias
        if context.kernel_target:
            bias = self.bias.make_bucketed_bias(x.shape[1])
        else:
            # Broadcast over the rows here, so that the bias gradient is reduced over them once and not in every layer.
            bias = self.bias(relative_positions)
            bias = jnp.broadcast_to(bias, (len(mask), *bias.shape[1:]))
        all_key_values = []
        for index, layer in enumerate(self.layers):
            on_hidden_state(x)
            layer_context = context.fold_in_key(2 + index)
            layer_cross_inputs = None if cross_inputs is None else cross_inputs[index]
            layer_cache = None if cache is None else LayerCache(cache.layers[index], cache.start_indices)
            x, key_values = apply_layer(layer, x, prepared_mask, bias, layer_context, layer_cross_inputs, layer_cache)
            all_key_values.append(key_values)
        output = context.fold_in_key(1).apply_dropout(self.norm(x, context))
        on_hidden_state(output)
        return output, all_key_values


class T5(AbstractNetwork):
    """The encoder-decoder, on packed rows. Segment ids separate the examples in a row, and 0 marks padding."""

    def __init__(self, config: T5Config) -> None:
        super().__init__(config)
        self.embedding = create_abstract_param(config.vocab_size, config.d_model)
        self.encoder = Stack(config, is_decoder=False)
        self.decoder = Stack(config, is_decoder=True)
        if not config.tied_head:
            self.head = create_abstract_param(config.vocab_size, config.d_model)

    def encode(self, tokens: Array, segments: Array, context: ForwardContext) -> Array:
        """Returns the encoder output, [B, S, D], for tokens[B, S] and their segment ids."""
        return self.encode_with_mask(tokens, make_segment_mask(segments, segments), context)

    def encode_with_mask(
        self, tokens: Array, mask: Array, context: ForwardContext, on_hidden_state: HiddenStateCallback = lambda _: None
    ) -> Array:
        """Returns the encoder output, [B, S, D], for tokens[B, S] that attend where mask[B, S, S] is True."""
        embeddings = self._embed_tokens(tokens)
        relative_positions = make_relative_positions(tokens.shape[1])
        encoder_output, _ = self.encoder(
            embeddings, relative_positions, mask, context.fold_in_key(0), on_hidden_state=on_hidden_state
        )
        return encoder_output

    def project_encoder_output(self, encoder_output: Array) -> list[KVCache]:
        """Returns each decoder layer's cross-attention keys and values, which all beams and steps reuse."""
        return [layer.cross.project_key_values(encoder_output) for layer in self.decoder.layers]

    def decode(
        self,
        tokens: Array,
        relative_positions: Array | np.ndarray,
        mask: Array,
        encoder_output: Array | Sequence[KVCache],
        encoder_mask: Array,
        context: ForwardContext,
        cache: DecoderCache | None = None,
        on_hidden_state: HiddenStateCallback = lambda _: None,
    ) -> tuple[Array, list[KVCache]]:
        """Returns the input of the LM head, [B, T, D], for tokens[B, T], and each layer's updated keys and values.

        `relative_positions` and `mask` define the self-attention, so the tokens may be packed sequences, the nodes of a
        prefix tree, or beams. `encoder_output` is the result of `encode` or of `project_encoder_output`.
        """
        cross_mask = context.prepare_mask(encoder_mask)
        if not isinstance(encoder_output, Sequence):
            cross_inputs = [CrossAttentionInputs(encoder_output, cross_mask)] * self.config.num_decoder_layers
        else:
            cross_inputs = [CrossAttentionInputs(key_values, cross_mask) for key_values in encoder_output]
        embeddings = self._embed_tokens(tokens)
        hidden, all_key_values = self.decoder(
            embeddings, relative_positions, mask, context.fold_in_key(1), cross_inputs, cache, on_hidden_state
        )
        if self.config.scaled_output:
            hidden = hidden * self.config.d_model**-0.5
        return hidden, all_key_values

    def compute_decoder_states(
        self,
        source: Array,
        source_segments: Array,
        decoder_input: Array,
        target_segments: Array,
        context: ForwardContext,
        sequence_ids: Array | None = None,
    ) -> Array:
        """Returns the input of the LM head, [B, T, D], for packed rows under teacher forcing.

        If a source has several target sequences in one segment, sequence_ids[B, T] separates them in self-attention.
        """
        if sequence_ids is None:
            sequence_ids = target_segments
        relative_positions = make_relative_positions(decoder_input.shape[1])
        causal_mask = make_segment_mask(sequence_ids, sequence_ids) & (relative_positions <= 0)
        encoder_output = self.encode(source, source_segments, context)
        encoder_mask = make_segment_mask(target_segments, source_segments)
        hidden, _ = self.decode(decoder_input, relative_positions, causal_mask, encoder_output, encoder_mask, context)
        return hidden

    @property
    def head_kernel(self) -> Array:
        """The kernel of the LM head, [V, D]. It is the embedding table if the head is tied."""
        return (self.embedding if self.config.tied_head else self.head)[...]

    def compute_logits(self, hidden: Array) -> Array:
        """Returns float32 logits[..., V] for hidden[..., D]."""
        return apply_lm_head(hidden, self.head_kernel)

    def _embed_tokens(self, tokens: Array) -> Array:
        embeddings = self.embedding[...][tokens]
        return embeddings.astype(get_accumulation_dtype(embeddings))


def make_relative_positions(length: int) -> Array:
    """Returns key position minus query position, int[1, length, length].

    Packed examples are contiguous, so distances within the row are also the distances within each example.
    """
    positions = jnp.arange(length)
    return (positions[None, :] - positions[:, None])[None]


def apply_lm_head(hidden: Array, kernel: Array) -> Array:
    """Returns float32 logits[..., V] for hidden[..., D] and kernel[V, D]."""
    flat_hidden = hidden.reshape(-1, hidden.shape[-1])
    logits = multiply_transposed(flat_hidden, kernel)
    return logits.reshape(*hidden.shape[:-1], -1)


def create_random_params(config: T5Config, seed: int = 0) -> Params:
    """Returns NumPy parameters for `config` at T5's initialization scales, for checks that download no model."""
    generator = np.random.default_rng(seed)

    def sample_param(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        fan_in_overrides = {"embedding": 1, "head": shape[1], "q": shape[0] * config.d_kv}
        fan_in = fan_in_overrides.get(name.split("/")[-1], shape[0])
        return generator.standard_normal(shape, np.float32) * fan_in**-0.5

    return {name: sample_param(name, param.shape) for name, param in get_param_shapes(T5, config).items()}
