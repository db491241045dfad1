"""The log-likelihood of every label in a set, from one encoder pass and one decoder pass over their prefix tree."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radt5_jax.decoding.batches import ProgressCallback, map_packed_batches
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.models.layers import make_segment_mask
from radt5_jax.ragged import PAD, RaggedArray

Labels = tuple[tuple[int, ...], ...]  # The token ids of each label, ending in EOS.


def score_labels(
    decoding_model: DecodingModel,
    sources: RaggedArray,
    labels: Labels,
    batch_size: int | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> np.ndarray:
    """Returns the log-likelihood of each of `labels` given each of `sources`, as float32[sources, labels]."""
    return map_packed_batches(
        sources,
        decoding_model.partitioner,
        functools.partial(_score_batch, decoding_model, labels=labels),
        positions_per_source=len(_list_prefixes(labels)),
        batch_size=batch_size,
        on_progress=on_progress,
    )


def _list_prefixes(labels: Labels) -> list[tuple[int, ...]]:
    """Returns the distinct proper prefixes of `labels`, which are the inner nodes of their prefix tree."""
    return sorted({label[:length] for label in labels for length in range(len(label))})


@functools.partial(jax.jit, static_argnames=("max_segments", "labels"))
def _score_batch(
    decoding_model: DecodingModel, tokens: Array, segments: Array, max_segments: int, labels: Labels
) -> Array:
    """Returns log-likelihoods[rows, max_segments, labels]. A decoder row holds one copy of the tree per segment."""
    model = decoding_model.model
    context = decoding_model.context
    prefixes = _list_prefixes(labels)
    row_count = len(tokens)

    # A node's input is the last token of its prefix, and its position is its depth. It attends to its ancestors.
    decoder_input = np.tile([prefix[-1] if prefix else PAD for prefix in prefixes], (row_count, max_segments))
    depths = np.tile([len(prefix) for prefix in prefixes], max_segments)
    tree_mask = np.array([[query[: len(key)] == key for key in prefixes] for query in prefixes])
    node_segments = jnp.repeat(jnp.arange(1, max_segments + 1), len(prefixes))
    hidden, _ = model.decode(
        tokens=jnp.asarray(decoder_input),
        relative_positions=(depths[None, :] - depths[:, None])[None],
        mask=jnp.asarray(np.kron(np.eye(max_segments, dtype=bool), tree_mask)[None]),
        encoder_output=model.encode(tokens, segments, context),
        encoder_mask=make_segment_mask(node_segments[None], segments),
        context=context,
    )
    logits = decoding_model.compute_logits(hidden).reshape(row_count, max_segments, len(prefixes), -1)

    # A label's log-likelihood is the sum over the edges on its path.
    edges = [
        (label_index, prefixes.index(label[:depth]), token)
        for label_index, label in enumerate(labels)
        for depth, token in enumerate(label)
    ]
    edge_labels, edge_nodes, edge_tokens = np.array(edges).T
    edge_scores = logits[:, :, edge_nodes, edge_tokens] - jax.nn.logsumexp(logits, axis=-1)[:, :, edge_nodes]
    log_likelihoods = jnp.matmul(edge_scores, jax.nn.one_hot(edge_labels, len(labels)), precision="highest")
    return decoding_model.partitioner.constrain_replicated(log_likelihoods)
