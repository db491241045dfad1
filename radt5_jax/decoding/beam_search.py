"""One step of beam search, with the semantics of transformers. Greedy search is the case of one beam.

Shapes: N inputs, K beams, V vocabulary size.
"""

import jax
import jax.numpy as jnp
from jax import Array

from radt5_jax.decoding.search import (
    NEG_INF,
    SearchConfig,
    SearchState,
    append_tokens,
    apply_length_penalty,
    is_last_token,
    select_candidates,
)
from radt5_jax.kernels.query_layout import gather_rows


def run_beam_step(state: SearchState, logits: Array, search_config: SearchConfig) -> tuple[SearchState, Array]:
    """Returns `state` with one more token, given its logits[N, K, V], and the index of each new beam's parent."""
    config = search_config.config
    num_beams = search_config.hypothesis_count
    lengths = state.lengths + 1
    candidates = select_candidates(logits, state.tokens, state.lengths, state.scores, 2 * num_beams, search_config)
    sequences = append_tokens(gather_rows(state.tokens, candidates.parent_indices), candidates.tokens, lengths)
    has_ended = is_last_token(candidates.tokens, lengths, config)

    # A candidate that has ended competes with the finished sequences only if it ranks among the first K.
    is_top_ranked = jnp.arange(candidates.tokens.shape[1]) < num_beams
    is_finished = has_ended & is_top_ranked & (candidates.scores > NEG_INF / 2)
    new_scores = jnp.where(is_finished, apply_length_penalty(candidates.scores, lengths[:, None], config), NEG_INF)
    merged_scores = jnp.concatenate([state.finished_scores, new_scores], axis=1)
    merged_tokens = jnp.concatenate([state.finished_tokens, sequences], axis=1)
    finished_scores, finished_indices = jax.lax.top_k(merged_scores, num_beams)

    scores, live_indices = jax.lax.top_k(jnp.where(has_ended, NEG_INF, candidates.scores), num_beams)
    next_state = state._replace(
        tokens=gather_rows(sequences, live_indices),
        scores=scores,
        finished_tokens=gather_rows(merged_tokens, finished_indices),
        finished_scores=finished_scores,
        lengths=lengths,
        is_unfinished=_is_unfinished(scores[:, 0], finished_scores, lengths, search_config),
    )
    return next_state, gather_rows(candidates.parent_indices, live_indices)


def _is_unfinished(best_scores: Array, finished_scores: Array, lengths: Array, search_config: SearchConfig) -> Array:
    """Returns bool[N]: whether each search continues, given the scores[N] of its best live beam."""
    config = search_config.config
    most_favorable_length = config.max_length - 1 if config.length_penalty > 0 else lengths
    best_possible_score = apply_length_penalty(best_scores, most_favorable_length, config)
    if config.early_stopping == "never":
        estimated_score = best_possible_score
    else:
        estimated_score = apply_length_penalty(best_scores, lengths, config)
    worst_finished_score = finished_scores[:, -1]
    is_unfinished = (estimated_score > worst_finished_score) & (best_scores > NEG_INF / 2)
    if config.early_stopping is True or search_config.hypothesis_count == 1:
        is_unfinished &= worst_finished_score <= NEG_INF
    # Also stop once no continuation can beat the sequences to return. transformers goes on, with the same result.
    return is_unfinished & (best_possible_score > finished_scores[:, config.candidates - 1])
