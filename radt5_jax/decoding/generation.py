"""Generates sequences for tokenized sources, by beam search or sampling."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from radt5_jax.decoding import slots
from radt5_jax.decoding.batches import (
    MAX_SMALL_CALL_SIZE,
    ProgressCallback,
    iterate_packed_batches,
)
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.pool_shapes import plan_pools, plan_small_batch_shape
from radt5_jax.decoding.scheduler import DecodeScheduler, ResultCallback
from radt5_jax.decoding.search import NEG_INF, SearchConfig
from radt5_jax.ragged import EOS, RaggedArray


class GeneratedSequence(NamedTuple):
    """One generated sequence, and its summed log-probability under the model."""

    tokens: np.ndarray  # Without the start token. They end in EOS unless they reached `max_length`.
    log_probability: float


def generate_sequences(
    decoding_model: DecodingModel,
    sources: RaggedArray,
    search_config: SearchConfig,
    on_progress: ProgressCallback = lambda _: None,
) -> list[list[GeneratedSequence]]:
    """Returns the candidates of each of `sources`: its best beams, best first, or its samples."""
    results: dict[int, list[GeneratedSequence]] = {}

    def record_result(source_index: int, tokens: np.ndarray, scores: np.ndarray) -> None:
        results[source_index] = _unpack_sequences(tokens, scores, search_config)

    decode = _decode_small_batches if len(sources) <= MAX_SMALL_CALL_SIZE else _decode_in_pools
    seeds = _derive_seeds(sources, search_config)
    reported_count = 0
    for _ in decode(decoding_model, sources, seeds, search_config.clear_seed(), record_result):
        on_progress(len(results) - reported_count)
        reported_count = len(results)
    return [results[index] for index in range(len(sources))]


def _decode_small_batches(
    decoding_model: DecodingModel,
    sources: RaggedArray,
    seeds: np.ndarray,
    search_config: SearchConfig,
    on_finished: ResultCallback,
) -> Iterator[None]:
    """Decodes `sources` of similar length together, with one program. It yields after each batch."""
    remaining_indices = np.argsort(-sources.lengths, kind="stable")
    while len(remaining_indices):
        max_length = int(sources.lengths[remaining_indices[0]])
        shape = plan_small_batch_shape(decoding_model.partitioner, search_config, len(sources), max_length)
        source_indices, remaining_indices = np.split(remaining_indices, [shape.slot_count])
        (batch,) = iterate_packed_batches(
            sources, source_indices, row_count=shape.slot_count, sequence_length=shape.source_length, max_segments=1
        )
        row_seeds = np.zeros((shape.slot_count, seeds.shape[1]), np.uint32)
        row_seeds[batch.row_indices] = seeds[batch.source_indices]
        status = slots.search_batch(decoding_model, batch.tokens, batch.segments, row_seeds, shape, search_config)
        status = jax.device_get(status)
        for source_index, row_index in zip(batch.source_indices, batch.row_indices, strict=True):
            on_finished(source_index, status.finished_tokens[row_index], status.finished_scores[row_index])
        yield


def _decode_in_pools(
    decoding_model: DecodingModel,
    sources: RaggedArray,
    seeds: np.ndarray,
    search_config: SearchConfig,
    on_finished: ResultCallback,
) -> Iterator[None]:
    """Decodes `sources` by continuous batching. It yields after each batch is submitted, and at the end."""
    shapes, groups = plan_pools(decoding_model.partitioner, search_config, sources.lengths)
    schedulers: list[DecodeScheduler] = []
    next_scheduler = None
    for shape in reversed(shapes):
        next_scheduler = DecodeScheduler(decoding_model, search_config, shape, next_scheduler, on_finished)
        schedulers.insert(0, next_scheduler)

    for pool_index, row_count, source_length, source_indices in groups:
        for batch in iterate_packed_batches(
            sources, source_indices, row_count=row_count, sequence_length=source_length, max_segments=source_length
        ):
            schedulers[pool_index].submit_batch(batch, seeds)
            yield
    schedulers[0].drain_requests()
    yield


def _unpack_sequences(tokens: np.ndarray, scores: np.ndarray, search_config: SearchConfig) -> list[GeneratedSequence]:
    """Returns one search's sequences, without padding, empty beams and the length penalty."""
    config = search_config.config
    sequences = []
    for rank, (row, score) in enumerate(zip(tokens, scores.tolist(), strict=True)):
        if rank == 0 or score > NEG_INF:
            eos_positions = np.flatnonzero(row == EOS)
            length = eos_positions[0] + 1 if len(eos_positions) else config.max_length - 1
            sequences.append(GeneratedSequence(row[:length], score * float(length) ** config.length_penalty))
    return sequences


def _derive_seeds(sources: RaggedArray, search_config: SearchConfig) -> np.ndarray:
    """Returns uint32[sources, hypotheses].

    The seeds depend only on `decode.seed` and the source's tokens, so samples do not depend on the other sources.
    """
    seeds = np.zeros((len(sources), search_config.hypothesis_count), np.uint32)
    if search_config.config.sample:
        for index in range(len(sources)):
            seed_sequence = np.random.SeedSequence([search_config.config.seed, zlib.crc32(sources[index].tobytes())])
            seeds[index] = seed_sequence.generate_state(search_config.hypothesis_count)
    return seeds
