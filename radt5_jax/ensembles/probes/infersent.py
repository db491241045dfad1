"""Trains InferSent on NLI, and embeds sentences with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from radt5_jax.batching.collate import Batch
from radt5_jax.config.schema import MAX_SOURCE_TOKENS, TrainConfig
from radt5_jax.decoding.batches import map_packed_batches
from radt5_jax.distributed.sharding import Partitioner, get_shardings
from radt5_jax.ensembles.probes.heads import Weights, make_pair_features
from radt5_jax.ensembles.probes.word_vectors import look_up_words
from radt5_jax.errors import UserError
from radt5_jax.kernels.cross_entropy import compute_cross_entropy
from radt5_jax.models.infersent import InferSent, InferSentConfig, initialize_params
from radt5_jax.models.params import Params, get_param_shapes
from radt5_jax.ragged import TOKEN_TYPE_OFFSET, RaggedArray
from radt5_jax.stages.dataset import HostBatch, StageDataset
from radt5_jax.stages.fitting import fit_params
from radt5_jax.tasks import TASKS, Record

_MAX_SENTENCE_WORDS = MAX_SOURCE_TOKENS // 2  # The two sentences of a pair form one source.

_embed_packed_batch = jax.jit(InferSent.embed, static_argnums=3)


@dataclass(frozen=True)
class InferSentObjective:
    """The cross-entropy of InferSent's NLI classifier, as an objective for the training loop."""

    config: InferSentConfig
    partitioner: Partitioner
    frozen_names: frozenset[str] = frozenset()

    def create_abstract_params(self) -> Mapping[str, jax.ShapeDtypeStruct]:
        """Returns the shape, dtype and sharding of each param."""
        return self.partitioner.attach_param_shardings(get_param_shapes(InferSent, self.config), head_count=1)

    def __call__(self, params: Params, batch: Batch) -> Array:
        """Returns the loss, summed over the pairs in `batch`."""
        model = InferSent.from_params(self.config, params)
        pair_segments = batch["source_segments"]
        token_types = batch["source"] // TOKEN_TYPE_OFFSET
        # Pair i is split into segment 2i - 1 (the premise) and segment 2i (the hypothesis).
        sentence_segments = jnp.where(pair_segments > 0, 2 * pair_segments - 1 + token_types, 0)
        max_sentences = 2 * batch["target"].shape[1]
        vectors = model.embed(batch["words"], sentence_segments, max_sentences)
        logits = model.classify(make_pair_features(vectors[:, ::2], vectors[:, 1::2]))
        return compute_cross_entropy(logits, batch["target"], batch["target_segments"] > 0)


def train_infersent(
    word_vectors_path: str,
    records: Sequence[Record],
    hidden_size: int,
    train_config: TrainConfig,
    seed: int,
    partitioner: Partitioner,
) -> Weights:
    """Trains InferSent on the NLI `records` and returns its weights. Word vectors come from `word_vectors_path`."""
    task = TASKS["nli"]
    sentences = [text for record in records for text in task.get_texts(record)]
    word_ids, embedding_table = _encode_sentences(word_vectors_path, sentences)
    # Premises and hypotheses alternate, so every second offset starts a pair.
    token_types = np.repeat(np.arange(len(word_ids), dtype=np.int32) % 2, word_ids.lengths)
    sources = RaggedArray(word_ids.values + TOKEN_TYPE_OFFSET * token_types, word_ids.offsets[::2])
    targets = RaggedArray.from_iterable([task.labels.index(record[task.target])] for record in records)

    def gather_word_vectors(batch: HostBatch, _rows: RaggedArray) -> HostBatch:
        """The word vectors are frozen, so they are batch inputs rather than params."""
        return {"words": embedding_table[batch["source"] % TOKEN_TYPE_OFFSET]}

    config = InferSentConfig(embedding_table.shape[1], hidden_size, len(task.labels))
    objective = InferSentObjective(config, partitioner)
    shardings = get_shardings(dict(objective.create_abstract_params()))
    initial_params = jax.device_put(initialize_params(config, seed), shardings)
    dataset = StageDataset.from_tokens(sources, targets, train_config, seed, gather_word_vectors)
    return jax.device_get(fit_params("infersent", objective, dataset, train_config, initial_params))


def embed_with_infersent(
    word_vectors_path: str, weights: Weights, texts: Sequence[str], partitioner: Partitioner
) -> np.ndarray:
    """Returns embeddings [texts, 2 * hidden_size] from the `weights` that `train_infersent` returned.

    Raises UserError if the vectors in `word_vectors_path` differ in size from those used in training.
    """
    word_ids, embedding_table = _encode_sentences(word_vectors_path, texts)
    config = InferSentConfig(
        embedding_size=embedding_table.shape[1],
        hidden_size=len(weights["forward/recurrent"]),
        label_count=len(weights["output/bias"]),
    )
    expected_size = len(weights["forward/inputs/kernel"])
    if config.embedding_size != expected_size:
        raise UserError(
            f"{word_vectors_path} has vectors of size {config.embedding_size}, "
            f"but this InferSent was trained with size {expected_size}"
        )
    model = InferSent.from_params(config, jax.device_put(weights, partitioner.make_sharding()))

    def embed_batch(packed_ids: np.ndarray, segments: np.ndarray, max_segments: int) -> Array:
        return _embed_packed_batch(model, embedding_table[packed_ids], segments, max_segments)

    return map_packed_batches(word_ids, partitioner, embed_batch)


def _encode_sentences(word_vectors_path: str, texts: Sequence[str]) -> tuple[RaggedArray, np.ndarray]:
    word_ids, embedding_table = look_up_words(word_vectors_path, texts)
    max_length = word_ids.lengths.max()
    if max_length > _MAX_SENTENCE_WORDS:
        raise UserError(f"a text has {max_length:,} words, which exceeds InferSent's limit of {_MAX_SENTENCE_WORDS:,}")
    return word_ids, embedding_table
