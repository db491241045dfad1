"""The compiled programs of decoding: those that fill and run a pool of slots, and one that decodes a few inputs.

Shapes: N slots, L target positions.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.decoding.step import SlotState, create_slot_state, is_active, run_decode_step
from radt5_jax.models.layers import KVCache


class PoolShape(NamedTuple):
    """The static dimensions of a pool."""

    slot_count: int
    row_count: int  # The number of queries that one step computes.
    cache_length: int
    source_length: int


class SlotStatus(NamedTuple):
    """What the host reads from the slots after decoding."""

    is_unfinished: Array  # bool[N]
    is_active: Array  # bool[N]. An unfinished search is inactive when it has filled its slot's cache.
    finished_tokens: Array  # int[N, candidates, L - 1], without the start token.
    finished_scores: Array  # [N, candidates]


@functools.partial(jax.jit, static_argnames=("shape", "search_config"))
def create_slots(decoding_model: DecodingModel, shape: PoolShape, search_config: SearchConfig) -> SlotState:
    """Returns the state of a pool of `shape` in which every slot is free."""
    config = decoding_model.model.config
    cache_shape = (shape.slot_count, shape.source_length, config.num_heads * config.d_kv)
    zeros = jnp.zeros(cache_shape, decoding_model.context.dtype)
    state = create_slot_state(
        decoding_model,
        cross_cache=[KVCache.from_projections(zeros, zeros, config.num_heads)] * config.num_decoder_layers,
        source_mask=jnp.zeros((shape.slot_count, shape.source_length), bool),
        seeds=jnp.zeros((shape.slot_count, search_config.hypothesis_count), jnp.uint32),
        cache_length=shape.cache_length,
        search_config=search_config,
    )
    return decoding_model.partitioner.constrain_batch_sharding(state)


@jax.jit
def encode_batch(decoding_model: DecodingModel, tokens: Array, segments: Array) -> list[KVCache]:
    """Returns each decoder layer's cross-attention keys and values for the packed rows `tokens`."""
    model = decoding_model.model
    encoder_output = model.encode(tokens, segments, decoding_model.context)
    return decoding_model.partitioner.constrain_batch_sharding(model.project_encoder_output(encoder_output))


@functools.partial(jax.jit, static_argnames="search_config", donate_argnames="state")
def start_searches(
    decoding_model: DecodingModel,
    state: SlotState,
    slot_indices: Array,
    encoded_batch: list[KVCache],
    row_indices: Array,
    source_masks: Array,
    seeds: Array,
    search_config: SearchConfig,
) -> SlotState:
    """Returns `state` with a new search in each of `slot_indices`. `state` is donated.

    Search i reads row `row_indices[i]` of `encoded_batch` where `source_masks[i]` is True. The slots keep their stale
    `self_cache`, since a hypothesis attends only to entries that its own search has written.
    """
    cross_cache = jax.tree.map(lambda array: array[row_indices], encoded_batch)
    new_state = create_slot_state(decoding_model, cross_cache, source_masks, seeds, 1, search_config)
    next_state = _scatter_slots(state._replace(self_cache=[]), slot_indices, new_state._replace(self_cache=[]))
    return decoding_model.partitioner.constrain_batch_sharding(next_state._replace(self_cache=state.self_cache))


@functools.partial(jax.jit, donate_argnames="state")
def migrate_searches(
    decoding_model: DecodingModel, state: SlotState, slot_indices: Array, origin: SlotState, origin_indices: Array
) -> SlotState:
    """Returns `state` with the slots `origin_indices` of the shorter pool `origin` copied to `slot_indices`.

    `state` is donated.
    """
    searches = jax.tree.map(lambda array: array[origin_indices], origin)
    return decoding_model.partitioner.constrain_batch_sharding(_scatter_slots(state, slot_indices, searches))


@functools.partial(jax.jit, static_argnames=("row_count", "search_config"), donate_argnames="state")
def run_searches(
    decoding_model: DecodingModel,
    state: SlotState,
    is_occupied: Array | np.ndarray,
    max_active_count: Array | int,
    row_count: int,
    search_config: SearchConfig,
) -> tuple[SlotState, SlotStatus]:
    """Decodes the slots where `is_occupied` is True until at most `max_active_count` are active. `state` is donated."""
    searches = state.searches._replace(is_unfinished=state.searches.is_unfinished & is_occupied)
    state = jax.lax.while_loop(
        lambda state: is_active(state).sum() > max_active_count,
        lambda state: run_decode_step(decoding_model, state, row_count, search_config),
        state._replace(searches=searches),
    )
    candidate_count = search_config.config.candidates
    status = SlotStatus(
        is_unfinished=state.searches.is_unfinished,
        is_active=is_active(state),
        finished_tokens=state.searches.finished_tokens[:, :candidate_count, 1:],
        finished_scores=state.searches.finished_scores[:, :candidate_count],
    )
    partitioner = decoding_model.partitioner
    return partitioner.constrain_batch_sharding(state), partitioner.constrain_replicated(status)


@functools.partial(jax.jit, static_argnames=("shape", "search_config"))
def search_batch(
    decoding_model: DecodingModel,
    tokens: Array,
    segments: Array,
    seeds: Array,
    shape: PoolShape,
    search_config: SearchConfig,
) -> SlotStatus:
    """Encodes and decodes the rows of `tokens`, each with one source or none, in a pool of `shape`."""
    cross_cache = encode_batch(decoding_model, tokens, segments)
    state = create_slot_state(decoding_model, cross_cache, segments > 0, seeds, shape.cache_length, search_config)
    _, status = run_searches(decoding_model, state, np.ones(len(tokens), bool), 0, shape.row_count, search_config)
    return status


def _scatter_slots(tree: Any, slot_indices: Array, updates: Any) -> Any:
    """Writes `updates`, zero-padded to the shapes in `tree`, at `slot_indices`.

    Out-of-range indices are dropped, so one compiled program serves any number of updates.
    """

    def scatter_array(array: Array, update: Array) -> Array:
        sizes = zip(array.shape[1:], update.shape[1:], strict=True)
        padding = [(0, 0), *((0, size - update_size) for size, update_size in sizes)]
        return array.at[slot_indices].set(jnp.pad(update, padding), mode="drop")

    return jax.tree.map(scatter_array, tree, updates)
