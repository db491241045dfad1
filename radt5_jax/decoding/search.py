"""The settings and state of a search, and the token selection that beam search and sampling share.

Shapes: N inputs, K hypotheses (beams or samples), L positions, V vocabulary size.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radt5_jax.config.schema import DecodeConfig
from radt5_jax.kernels.query_layout import gather_rows
from radt5_jax.ragged import EOS

NEG_INF = -1e9  # The score of an empty hypothesis. It is finite, as in transformers.


@dataclass(frozen=True)
class SearchConfig:
    """The decoding options and token constraints of a search. It is hashable, and static under `jax.jit`."""

    config: DecodeConfig
    allowed_tokens: tuple[tuple[int, ...], ...] = ()  # For a fixed output format, the token ids allowed per position.

    def clear_seed(self) -> "SearchConfig":
        """Returns a copy with seed 0. The device receives the seeds as data, so a new seed need not recompile."""
        return SearchConfig(self.config.model_copy(update={"seed": 0}), self.allowed_tokens)

    @property
    def hypothesis_count(self) -> int:
        """The number of beams or samples per input."""
        return self.config.candidates if self.config.sample else max(self.config.beams, self.config.candidates)


class SearchState(NamedTuple):
    """The state of N independent searches. Each has its own length, so one can be replaced while others continue."""

    tokens: Array  # int[N, K, L], beginning with the start token.
    scores: Array  # [N, K], summed log-probabilities.
    finished_tokens: Array  # int[N, K, L]. Beams are sorted, best first.
    finished_scores: Array  # [N, K], after the length penalty, or NEG_INF.
    lengths: Array  # int[N], the number of generated tokens.
    is_unfinished: Array  # bool[N]
    seeds: Array  # uint32[N, K], for sampling.


class Candidates(NamedTuple):
    """One-token continuations of the hypotheses, best first. Each array is [N, candidates]."""

    scores: Array
    parent_indices: Array
    tokens: Array


def create_search_state(seeds: Array, config: DecodeConfig) -> SearchState:
    """Returns the initial state of one search per row of seeds[N, K]."""
    zeros = jnp.zeros((*seeds.shape, config.max_length), jnp.int32)
    empty_scores = jnp.full(seeds.shape, NEG_INF, jnp.float32)
    return SearchState(
        tokens=zeros,
        # Beams are identical at first, so only one is expanded.
        scores=jnp.zeros_like(empty_scores) if config.sample else empty_scores.at[:, 0].set(0),
        finished_tokens=zeros,
        finished_scores=empty_scores,
        lengths=jnp.zeros(len(seeds), jnp.int32),
        is_unfinished=jnp.ones(len(seeds), bool),
        seeds=seeds,
    )


def append_tokens(sequences: Array, tokens: Array, lengths: Array) -> Array:
    """Returns sequences[N, K, L] with tokens[N, K] at the positions lengths[N]."""
    is_new_position = jnp.arange(sequences.shape[2]) == lengths[:, None, None]
    return jnp.where(is_new_position, tokens[..., None], sequences)


def is_last_token(tokens: Array, lengths: Array, config: DecodeConfig) -> Array:
    """Returns bool[N, K]: whether each of `tokens` ends a sequence that has lengths[N] tokens with it."""
    return (tokens == EOS) | (lengths[:, None] + 1 >= config.max_length)


def apply_length_penalty(scores: Array, lengths: Array | int, config: DecodeConfig) -> Array:
    """Returns the `scores` of sequences of `lengths` tokens, normalized as in transformers."""
    return scores / jnp.asarray(lengths, jnp.float32) ** config.length_penalty


def select_candidates(
    logits: Array, sequences: Array, lengths: Array, scores: Array, count: int, search_config: SearchConfig
) -> Candidates:
    """Returns each input's `count` best allowed continuations of sequences[N, K, L], which have scores[N, K]."""
    # Normalize before masking: transformers does not renormalize the log-probabilities that remain.
    score_offsets = scores - jax.nn.logsumexp(logits, axis=-1)
    return _select_top_candidates(_mask_logits(logits, sequences, lengths, search_config), score_offsets, count)


def _mask_logits(logits: Array, sequences: Array, lengths: Array, search_config: SearchConfig) -> Array:
    """Returns logits[N, K, V] with -inf for tokens that violate `min_length`, `allowed_tokens` or the n-gram ban."""
    config = search_config.config
    vocab_size = logits.shape[-1]
    if config.min_length > 1:
        is_too_short = (lengths + 1 < config.min_length)[:, None, None]
        logits = jnp.where(is_too_short & (jnp.arange(vocab_size) == EOS), -jnp.inf, logits)
    if search_config.allowed_tokens:
        is_allowed = np.zeros((len(search_config.allowed_tokens), vocab_size), bool)
        for position, tokens in enumerate(search_config.allowed_tokens):
            is_allowed[position, tokens] = True
        logits = jnp.where(jnp.asarray(is_allowed)[lengths, None], logits, -jnp.inf)
    if config.no_repeat_ngram_size:
        logits = _mask_repeated_ngrams(logits, sequences, lengths, config.no_repeat_ngram_size)
    return logits


def _mask_repeated_ngrams(logits: Array, sequences: Array, lengths: Array, ngram_size: int) -> Array:
    """Returns logits[N, K, V] with -inf for tokens that would repeat an n-gram of their sequence."""
    input_count, hypothesis_count, vocab_size = logits.shape
    positions = jnp.arange(sequences.shape[2])
    # The token at a position is banned if the n - 1 tokens before it equal the last n - 1 tokens.
    is_banned = (positions >= ngram_size - 1) & (positions <= lengths[:, None, None])
    for distance in range(1, ngram_size):
        suffix_positions = jnp.maximum(lengths + 1 - distance, 0)[:, None, None]
        suffix_tokens = jnp.take_along_axis(sequences, suffix_positions, axis=2)
        is_banned = is_banned & (jnp.roll(sequences, distance, axis=2) == suffix_tokens)
    banned_tokens = jnp.where(is_banned, sequences, vocab_size)  # The scatter drops out-of-range indices.
    indices = (jnp.arange(input_count)[:, None, None], jnp.arange(hypothesis_count)[:, None], banned_tokens)
    return logits.at[indices].set(-jnp.inf, mode="drop")


def _select_top_candidates(logits: Array, score_offsets: Array, count: int) -> Candidates:
    """Returns the `count` best candidates per input, by logits[N, K, V] + score_offsets[N, K].

    It splits the vocabulary into blocks. The best scores lie in the `count` blocks with the highest maxima, so only
    those blocks are sorted.
    """
    input_count, _, vocab_size = logits.shape
    block_size = 128 if count <= 16 else 32  # Balances the sizes of the two top-k operations.
    blocks_per_hypothesis = -(-vocab_size // block_size)
    padding = blocks_per_hypothesis * block_size - vocab_size
    padded_logits = jnp.pad(logits, ((0, 0), (0, 0), (0, padding)), constant_values=-jnp.inf)
    blocks = padded_logits.reshape(input_count, -1, block_size)
    block_offsets = jnp.repeat(score_offsets, blocks_per_hypothesis, axis=1)

    _, top_blocks = jax.lax.top_k(blocks.max(axis=-1) + block_offsets, min(count, blocks.shape[1]))
    top_block_scores = gather_rows(blocks, top_blocks) + gather_rows(block_offsets, top_blocks)[..., None]
    scores, flat_indices = jax.lax.top_k(top_block_scores.reshape(input_count, -1), count)
    block_indices = gather_rows(top_blocks, flat_indices // block_size)
    return Candidates(
        scores=scores,
        parent_indices=block_indices // blocks_per_hypothesis,
        tokens=block_indices % blocks_per_hypothesis * block_size + flat_indices % block_size,
    )
