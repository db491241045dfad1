"""T5's span corruption. The lengths of an example depend only on its token count, so a plan can fix them in advance."""

import numpy as np

from radt5_jax.errors import UserError
from radt5_jax.ragged import EOS, compute_positions

NOISE_DENSITY = 0.15
MEAN_SPAN_LENGTH = 3
MAX_CHUNK_LENGTH = 568  # As in T5's pretraining, where it gives a source of 512 tokens and a target of 114.
_MIN_CHUNK_LENGTH = 3  # With a lower limit, `split_into_chunks` could leave a single token, which has no span.
_END = np.array([EOS], np.int32)


def count_noise(token_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the number of masked tokens and the number of spans in sequences of `token_counts` tokens."""
    noise_counts = np.minimum(np.maximum(np.round(NOISE_DENSITY * token_counts), 1), token_counts - 1)
    span_counts = np.minimum(np.maximum(np.round(noise_counts / MEAN_SPAN_LENGTH), 1), noise_counts)
    return noise_counts.astype(int), span_counts.astype(int)


def compute_corrupted_lengths(token_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the source and target lengths, with EOS, that `corrupt_spans` gives sequences of `token_counts`."""
    noise_counts, span_counts = count_noise(token_counts)
    return token_counts - noise_counts + span_counts + 1, noise_counts + span_counts + 1


def corrupt_spans(
    tokens: np.ndarray, sentinel_ids: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns `tokens` with a sentinel in place of each random span, and each sentinel followed by its span.

    `tokens` is not empty and has no EOS; both results end in EOS. T5 always masks the end of a sequence, which would
    be a third of the spans of a short report. Here every placement of non-adjacent spans is equally likely.
    """
    noise_count, span_count = map(int, count_noise(np.asarray(len(tokens))))
    if not span_count:
        return np.append(tokens, _END), _END
    span_boundaries = 1 + np.sort(rng.choice(noise_count - 1, span_count - 1, replace=False))
    span_offsets = np.concatenate([[0], span_boundaries])  # Among the masked tokens.
    gap_indices = np.sort(rng.choice(len(tokens) - noise_count + 1, span_count, replace=False))  # Among the others.
    noise_indices = np.arange(noise_count) + np.repeat(gap_indices, np.diff(span_offsets, append=noise_count))
    source = np.insert(np.delete(tokens, noise_indices), gap_indices, sentinel_ids[:span_count])
    target = np.insert(tokens[noise_indices], span_offsets, sentinel_ids[:span_count])
    return np.append(source, _END), np.append(target, _END)


def compute_max_chunk_length(sentinel_count: int, max_source_length: int | None, max_target_length: int | None) -> int:
    """Returns the most tokens that one example can corrupt within the limits. Raises UserError if that is too few."""
    if not sentinel_count:
        raise UserError("denoise requires a tokenizer with T5's sentinels, and the model's has no <extra_id_0>")
    token_counts = np.arange(1, MAX_CHUNK_LENGTH + 1)
    source_lengths, target_lengths = compute_corrupted_lengths(token_counts)
    is_within_limits = (
        (count_noise(token_counts)[1] <= sentinel_count)
        & (source_lengths <= (max_source_length or np.inf))
        & (target_lengths <= (max_target_length or np.inf))
    )
    max_length = int(is_within_limits.cumprod().sum())
    if max_length < _MIN_CHUNK_LENGTH:
        raise UserError(
            f"denoise requires limits of at least {_MIN_CHUNK_LENGTH + 1} tokens, "
            f"got truncate.source={max_source_length} and truncate.target={max_target_length}"
        )
    return max_length


def split_into_chunks(starts: np.ndarray, lengths: np.ndarray, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the starts and lengths of the fewest, near-equal chunks of at most `max_length` that cover each range."""
    chunk_counts = -(-lengths // max_length)
    range_indices = np.repeat(np.arange(len(lengths)), chunk_counts)
    chunk_indices = compute_positions(chunk_counts)
    chunk_starts = chunk_indices * lengths[range_indices] // chunk_counts[range_indices]
    chunk_ends = (chunk_indices + 1) * lengths[range_indices] // chunk_counts[range_indices]
    return starts[range_indices] + chunk_starts, chunk_ends - chunk_starts
