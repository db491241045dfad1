"""Batched BERT inference, and the conversion of label scores to prediction records."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.special import softmax

from radt5_jax.config.schema import DecodeConfig
from radt5_jax.console import track_progress
from radt5_jax.data.features import get_head_indices
from radt5_jax.decoding.batches import ProgressCallback, map_packed_batches
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.context import ForwardContext
from radt5_jax.ragged import RaggedArray
from radt5_jax.tasks import Record, Task
from radt5_jax.tokenization.wordpiece import WordPieceTokenizer


class Pooling(NamedTuple):
    """How BERT's hidden states are reduced to one embedding per input."""

    layers: tuple[int, ...]  # Indices of the hidden states to average. Index 0 is the embedding layer.
    use_mean: bool  # Average over all tokens if true; otherwise take the first token.


def compute_bert_outputs(
    model: BertClassifier,
    context: ForwardContext,
    partitioner: Partitioner,
    sources: RaggedArray,
    pooling: Pooling | None = None,
    batch_size: int | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> np.ndarray:
    """Returns logits [sources, labels] for `sources`, or embeddings [sources, hidden_size] if `pooling` is set."""
    run_batch = functools.partial(_run_packed_batch, model, context, partitioner=partitioner, pooling=pooling)
    return map_packed_batches(sources, partitioner, run_batch, batch_size=batch_size, on_progress=on_progress)


@functools.partial(jax.jit, static_argnames=("max_segments", "partitioner", "pooling"))
def _run_packed_batch(
    model: BertClassifier,
    context: ForwardContext,
    tokens: Array,
    segments: Array,
    max_segments: int,
    partitioner: Partitioner,
    pooling: Pooling | None,
) -> Array:
    if pooling is None:
        outputs = model(tokens, segments, max_segments, context)
    else:
        outputs = model.embed(tokens, segments, max_segments, context, pooling.layers, pooling.use_mean)
    return partitioner.constrain_replicated(outputs)


def make_label_predictions(
    task: Task, records: Sequence[Record], log_likelihoods: np.ndarray, config: DecodeConfig
) -> list[Record]:
    """Returns a record with `id`, `prediction` and `probabilities` for each of `records`.

    `log_likelihoods` has shape [records, labels] and need not be normalized. Raises UserError if it is not finite.
    """
    if not np.isfinite(log_likelihoods).all():
        raise UserError("the model's label scores are not finite; its weights are invalid")
    probabilities = softmax(log_likelihoods.astype(float), axis=1)
    if task.is_numeric and config.labels == "expected":
        predictions = [f"{value:.3f}" for value in probabilities @ np.array(task.labels, float)]
    else:
        predictions = [task.labels[index] for index in probabilities.argmax(axis=1)]
    return [
        {"id": record["id"], "prediction": prediction, "probabilities": dict(zip(task.labels, row, strict=True))}
        for record, prediction, row in zip(records, predictions, probabilities.tolist(), strict=True)
    ]


@dataclass(frozen=True)
class BertPredictor:
    """Predicts labels for tokenized inputs with a loaded BERT."""

    model: BertClassifier
    context: ForwardContext
    partitioner: Partitioner
    tokenizer: WordPieceTokenizer
    config: DecodeConfig
    on_batch_end: Callable[[], None]

    def __call__(self, task: Task, sources: RaggedArray, records: Sequence[Record]) -> list[Record]:
        """Returns a prediction for each of `records`, whose token ids are `sources`."""
        unique_sources, inverse_indices = sources.deduplicate()
        label_indices = get_head_indices(self.tokenizer.heads, task)
        with track_progress(task.name, len(unique_sources), self.on_batch_end) as on_progress:
            logits = compute_bert_outputs(
                self.model,
                self.context,
                self.partitioner,
                unique_sources,
                batch_size=self.config.batch_size,
                on_progress=on_progress,
            )
        return make_label_predictions(task, records, logits[inverse_indices][:, label_indices], self.config)
