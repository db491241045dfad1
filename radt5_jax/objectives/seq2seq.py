"""The training loss of an encoder-decoder."""

import jax.numpy as jnp
from jax import Array

from radt5_jax.batching.collate import Batch
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.kernels.cross_entropy import compute_chunk_count, compute_chunked_cross_entropy
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.t5.network import T5, apply_lm_head
from radt5_jax.objectives.minimum_risk import compute_chunked_minimum_risk_loss
from radt5_jax.ragged import EOS, PAD


def compute_seq2seq_loss(
    model: T5, batch: Batch, context: ForwardContext, partitioner: Partitioner, risk_weight: float
) -> Array:
    """Returns the summed loss of the micro-batch `batch`.

    It is the cross-entropy if `risk_weight` is 0. Otherwise it is the minimum-risk loss, and `batch` must hold the
    candidates and their `costs`.
    """
    decoder_input = batch["decoder_input"]
    targets = batch["target"]
    segments = batch["target_segments"]
    sequence_ids = None
    if risk_weight:
        # Each candidate begins with the start token, PAD, instead of the previous sequence's EOS.
        decoder_input = jnp.where(decoder_input == EOS, PAD, decoder_input)
        sequence_ids = jnp.cumsum(decoder_input == PAD, axis=1)
    hidden = model.compute_decoder_states(
        batch["source"], batch["source_segments"], decoder_input, segments, context, sequence_ids
    )

    row_count, target_length = segments.shape
    rows_per_device = row_count // partitioner.batch_shard_count
    chunk_count = compute_chunk_count(rows_per_device, target_length, model.config.vocab_size)
    if sequence_ids is None:
        return compute_chunked_cross_entropy(
            apply_lm_head, chunk_count, hidden, model.head_kernel, targets, weights=segments > 0
        )
    return compute_chunked_minimum_risk_loss(
        apply_lm_head,
        chunk_count,
        hidden,
        model.head_kernel,
        targets,
        sequence_ids=sequence_ids,
        segments=segments,
        costs=batch["costs"],
        risk_weight=risk_weight,
    )
