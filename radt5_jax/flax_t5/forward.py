"""Validates padded batches, and runs the encoder and the decoder on them with transformers' masking."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from radt5_jax.errors import UserError
from radt5_jax.flax_t5.outputs import DecoderOutput, EncoderOutput
from radt5_jax.flax_t5.params import NestedParams, flatten_params
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import T5, make_relative_positions

_STATIC_ARGUMENTS = ("config", "output_hidden_states")


def parse_token_ids(name: str, token_ids: ArrayLike, vocab_size: int) -> Array:
    """Returns the argument `name` as int32[B, T]. Raises UserError if its shape, its dtype or an id is invalid."""
    array = token_ids if isinstance(token_ids, Array) else np.asarray(token_ids)
    if array.ndim != 2 or not array.size or not jnp.issubdtype(array.dtype, jnp.integer):
        raise UserError(f"{name} must be a non-empty integer array [batch, length], got {array.dtype}{array.shape}")
    if not isinstance(array, jax.core.Tracer):  # JAX would clamp or wrap an invalid index, such as the label -100.
        values = np.asarray(array)
        if values.min() < 0 or values.max() >= vocab_size:
            raise UserError(f"{name} has an id that is negative or not below vocab_size={vocab_size}")
    return jnp.asarray(array, jnp.int32)


def parse_mask(name: str, mask: ArrayLike | None, shape: tuple[int, ...]) -> Array:
    """Returns the argument `name` as a boolean array, all True by default. Raises UserError unless it has `shape`."""
    array = jnp.ones(shape, bool) if mask is None else jnp.asarray(mask, bool)
    if array.shape != shape:
        raise UserError(f"{name} has the shape {array.shape}; expected {shape}")
    return array


@functools.partial(jax.jit, static_argnames=_STATIC_ARGUMENTS)
def run_encoder(
    config: T5Config,
    params: NestedParams,
    tokens: Array,
    mask: Array,
    context: ForwardContext,
    output_hidden_states: bool,
) -> EncoderOutput:
    """Encodes tokens[B, S]. Every position attends to the tokens in mask[B, S]."""
    network = T5.from_params(config, flatten_params(params, config))
    hidden_states: list[Array] = []
    output = network.encode_with_mask(tokens, mask[:, None], context, hidden_states.append)
    return EncoderOutput(output, tuple(hidden_states) if output_hidden_states else None)


@functools.partial(jax.jit, static_argnames=_STATIC_ARGUMENTS)
def run_decoder(
    config: T5Config,
    params: NestedParams,
    tokens: Array,
    mask: Array,
    encoder_output: Array,
    encoder_mask: Array,
    context: ForwardContext,
    output_hidden_states: bool,
) -> DecoderOutput:
    """Decodes tokens[B, T] with teacher forcing. Every position attends to the earlier tokens in mask[B, T]."""
    network = T5.from_params(config, flatten_params(params, config))
    relative_positions = make_relative_positions(tokens.shape[1])
    hidden_states: list[Array] = []
    hidden, _ = network.decode(
        tokens=tokens,
        relative_positions=relative_positions,
        mask=mask[:, None] & (relative_positions <= 0),
        encoder_output=encoder_output.astype(context.dtype),
        encoder_mask=encoder_mask[:, None],
        context=context,
        on_hidden_state=hidden_states.append,
    )
    return DecoderOutput(network.compute_logits(hidden), tuple(hidden_states) if output_hidden_states else None)
