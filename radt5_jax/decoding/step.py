"""One decoding step of a batch of searches, each in its own slot.

A slot's hypotheses share one cross-attention cache, and one self-attention cache that is only appended to: a mask gives
each hypothesis the entries of its own prefix. Shapes: N slots, K hypotheses, C cache entries, S source positions.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radt5_jax.decoding.beam_search import run_beam_step
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.sampling import Queries, find_distinct_prefixes, run_sampling_step
from radt5_jax.decoding.search import SearchConfig, SearchState, create_search_state
from radt5_jax.kernels.query_layout import QueryLayout, compact_queries, gather_rows
from radt5_jax.models.layers import KVCache
from radt5_jax.models.t5.network import DecoderCache


class CacheIndex(NamedTuple):
    """What the entries of the self-attention cache hold."""

    entry_counts: Array  # int[N], the number of entries in use.
    positions: Array  # int[N, C], the target position of each entry.
    is_ancestor: Array  # bool[N, K, C]: whether each entry is in the prefix of each hypothesis.


class SlotState(NamedTuple):
    """The state of the slots. Every array's first axis is the slot."""

    searches: SearchState
    cache_index: CacheIndex
    self_cache: list[KVCache]  # Per layer, with C entries.
    cross_cache: list[KVCache]  # Per layer, with S entries.
    source_mask: Array  # bool[N, S]


def create_slot_state(
    decoding_model: DecodingModel,
    cross_cache: list[KVCache],
    source_mask: Array,
    seeds: Array,
    cache_length: int,
    search_config: SearchConfig,
) -> SlotState:
    """Returns a new search for each source. A slot whose `source_mask` is empty starts as finished."""
    config = decoding_model.model.config
    slot_count, hypothesis_count = seeds.shape
    zeros = jnp.zeros((slot_count, cache_length, config.num_heads * config.d_kv), decoding_model.context.dtype)
    searches = create_search_state(seeds, search_config.config)
    return SlotState(
        searches=searches._replace(is_unfinished=source_mask.any(axis=1)),
        cache_index=CacheIndex(
            entry_counts=jnp.zeros(slot_count, jnp.int32),
            positions=jnp.zeros((slot_count, cache_length), jnp.int32),
            is_ancestor=jnp.zeros((slot_count, hypothesis_count, cache_length), bool),
        ),
        self_cache=[KVCache.from_projections(zeros, zeros, config.num_heads)] * config.num_decoder_layers,
        cross_cache=cross_cache,
        source_mask=source_mask,
    )


def is_active(state: SlotState) -> Array:
    """Returns bool[N]: whether each search is unfinished, and its cache has capacity for another step."""
    _, hypothesis_count, cache_length = state.cache_index.is_ancestor.shape
    # Inactive slots also write K entries in every step, so the last K stay unused.
    return state.searches.is_unfinished & (state.cache_index.entry_counts + 2 * hypothesis_count <= cache_length)


def run_decode_step(
    decoding_model: DecodingModel, state: SlotState, row_count: int, search_config: SearchConfig
) -> SlotState:
    """Returns `state` with one more token in the active searches whose queries fit into `row_count` rows."""
    searches = state.searches
    own_indices = jnp.broadcast_to(jnp.arange(search_config.hypothesis_count), searches.scores.shape)
    if search_config.config.sample:
        queries = find_distinct_prefixes(searches)
    else:
        queries = Queries(jnp.full_like(searches.lengths, search_config.hypothesis_count), own_indices, own_indices)
    is_scheduled, layout = _schedule_queries(state, queries, row_count, decoding_model.partitioner.batch_shard_count)

    cache_index = _append_entries(state.cache_index, queries, searches.lengths)
    last_tokens = jnp.take_along_axis(searches.tokens, searches.lengths[:, None, None], axis=2)[..., 0]
    hidden, self_cache = decoding_model.model.decode(
        tokens=compact_queries(gather_rows(last_tokens, queries.hypothesis_indices), layout),
        relative_positions=(cache_index.positions - searches.lengths[:, None])[:, None],
        mask=gather_rows(cache_index.is_ancestor, queries.hypothesis_indices),
        encoder_output=state.cross_cache,
        encoder_mask=state.source_mask[:, None],
        context=replace(decoding_model.context, query_layout=layout),
        cache=DecoderCache(state.self_cache, start_indices=state.cache_index.entry_counts),
    )
    logits = decoding_model.compute_logits(hidden)
    if search_config.config.sample:
        searches = run_sampling_step(searches, logits, queries, layout, search_config)
    else:
        searches, parent_indices = run_beam_step(searches, logits, search_config)
        cache_index = cache_index._replace(is_ancestor=gather_rows(cache_index.is_ancestor, parent_indices))

    def select_if_scheduled(new: Array, old: Array) -> Array:
        return jnp.where(is_scheduled.reshape(-1, *[1] * (new.ndim - 1)), new, old)

    return state._replace(
        searches=jax.tree.map(select_if_scheduled, searches, state.searches),
        cache_index=jax.tree.map(select_if_scheduled, cache_index, state.cache_index),
        self_cache=self_cache,
    )


def _schedule_queries(
    state: SlotState, queries: Queries, row_count: int, shard_count: int
) -> tuple[Array, QueryLayout | None]:
    """Returns bool[N], the slots that run in this step, and the layout of their queries in `row_count` rows."""
    active_mask = is_active(state)
    if row_count >= queries.query_indices.size:
        return active_mask, None
    rows_per_shard = row_count // shard_count
    counts = jnp.where(active_mask, queries.counts, 0).reshape(shard_count, -1)
    has_rows = jnp.cumsum(counts, axis=1) <= rows_per_shard
    layout = QueryLayout.from_counts(counts * has_rows, queries.query_indices.shape[1], rows_per_shard)
    return active_mask & has_rows.ravel(), layout


def _append_entries(cache_index: CacheIndex, queries: Queries, lengths: Array) -> CacheIndex:
    """Returns `cache_index` with one more entry for each of `queries`, at the positions lengths[N]."""
    offsets = jnp.arange(cache_index.positions.shape[1]) - cache_index.entry_counts[:, None]
    return CacheIndex(
        entry_counts=cache_index.entry_counts + queries.counts,
        positions=jnp.where(offsets >= 0, lengths[:, None], cache_index.positions),
        is_ancestor=cache_index.is_ancestor | (offsets[:, None] == queries.query_indices[..., None]),
    )
