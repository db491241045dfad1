"""One step of sampling. Samples of an input that have the same prefix share one decoder query.

Shapes: N inputs, K samples, L positions, V vocabulary size.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from radt5_jax.config.schema import DecodeConfig
from radt5_jax.decoding.search import (
    NEG_INF,
    SearchConfig,
    SearchState,
    append_tokens,
    apply_length_penalty,
    is_last_token,
    select_candidates,
)
from radt5_jax.kernels.query_layout import QueryLayout, compact_queries, expand_rows, gather_rows


class Queries(NamedTuple):
    """The decoder queries of one step. An input uses the first `counts` of its K query positions."""

    counts: Array  # int[N]
    query_indices: Array  # int[N, K]: the query of each hypothesis.
    hypothesis_indices: Array  # int[N, K]: one hypothesis of each query.


def find_distinct_prefixes(state: SearchState) -> Queries:
    """Returns one query for each distinct prefix among the unfinished samples of an input."""
    is_live = state.finished_scores <= NEG_INF
    is_equal = (state.tokens[:, :, None] == state.tokens[:, None]).all(axis=-1)
    first_equal_indices = is_equal.argmax(axis=-1)
    is_first = is_live & (first_equal_indices == jnp.arange(is_live.shape[1]))
    ranks = jnp.maximum(jnp.cumsum(is_first, axis=1) - 1, 0)
    return Queries(
        counts=is_first.sum(axis=1),
        query_indices=gather_rows(ranks, first_equal_indices),
        hypothesis_indices=jnp.argsort(~is_first, axis=1, stable=True),
    )


def run_sampling_step(
    state: SearchState, logits: Array, queries: Queries, layout: QueryLayout | None, search_config: SearchConfig
) -> SearchState:
    """Returns `state` with one more token in each unfinished sample, given the logits of the rows of `layout`.

    A sample's score is the model's log-probability, before temperature and truncation.
    """
    config = search_config.config
    top_scores, top_tokens = _select_top_tokens(state, logits, queries, layout, search_config)
    sampled_indices = _sample_indices(top_scores, state, config)[..., None]
    tokens = jnp.take_along_axis(top_tokens, sampled_indices, axis=-1)[..., 0]
    scores = state.scores + jnp.take_along_axis(top_scores, sampled_indices, axis=-1)[..., 0]

    lengths = state.lengths + 1
    sequences = append_tokens(state.tokens, tokens, lengths)
    is_finishing = (state.finished_scores <= NEG_INF) & is_last_token(tokens, lengths, config)
    penalized_scores = jnp.maximum(apply_length_penalty(scores, lengths[:, None], config), NEG_INF / 2)
    finished_scores = jnp.where(is_finishing, penalized_scores, state.finished_scores)
    return state._replace(
        tokens=sequences,
        scores=scores,
        finished_tokens=jnp.where(is_finishing[..., None], sequences, state.finished_tokens),
        finished_scores=finished_scores,
        lengths=lengths,
        is_unfinished=(finished_scores <= NEG_INF).any(axis=1),
    )


def _select_top_tokens(
    state: SearchState, logits: Array, queries: Queries, layout: QueryLayout | None, search_config: SearchConfig
) -> tuple[Array, Array]:
    """Returns the log-probabilities and ids of each sample's `top_k` next tokens, both [N, K, top_k]."""
    *row_shape, vocab_size = logits.shape
    row_count = row_shape[0] * row_shape[1]
    prefixes = compact_queries(gather_rows(state.tokens, queries.hypothesis_indices), layout)
    lengths = compact_queries(jnp.broadcast_to(state.lengths[:, None], state.scores.shape), layout)
    candidates = select_candidates(
        logits=logits.reshape(row_count, 1, vocab_size),
        sequences=prefixes.reshape(row_count, 1, -1),
        lengths=lengths.reshape(row_count),
        scores=jnp.zeros((row_count, 1)),
        count=min(search_config.config.top_k or vocab_size, vocab_size),
        search_config=search_config,
    )

    def copy_to_samples(values: Array) -> Array:
        return gather_rows(expand_rows(values.reshape(*row_shape, -1), layout), queries.query_indices)

    return copy_to_samples(candidates.scores), copy_to_samples(candidates.tokens)


def _sample_indices(top_scores: Array, state: SearchState, config: DecodeConfig) -> Array:
    """Returns int[N, K]: an index into top_scores[N, K, top_k], drawn with each sample's seed and position."""
    scaled_scores = top_scores / config.temperature
    probabilities = jax.nn.softmax(scaled_scores)
    is_in_nucleus = jnp.cumsum(probabilities, axis=-1) - probabilities < config.top_p

    def sample_index(seed: Array, position: Array, scores: Array) -> Array:
        return jax.random.categorical(jax.random.fold_in(jax.random.key(seed), position), scores)

    sample_all_indices = jax.vmap(jax.vmap(sample_index, in_axes=(0, None, 0)))
    return sample_all_indices(state.seeds, state.lengths, jnp.where(is_in_nucleus, scaled_scores, -jnp.inf))
