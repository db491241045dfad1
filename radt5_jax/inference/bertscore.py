"""BERTScore on the JAX BERT encoder, as the `bert-score` package computes it without IDF weights or rescaling."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import MeshConfig
from radt5_jax.console import log_info, track_progress
from radt5_jax.distributed import devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.evaluation.extra_scores import ScoreColumns, TextScorer
from radt5_jax.inference.loading import open_model
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.params import get_param_shapes
from radt5_jax.ragged import RaggedArray

_SCORE_NAMES = ("bertscore_precision", "bertscore_recall", "bertscore")
_PAIR_CHUNK_SIZE = 512  # Bounds the number of token embeddings in memory.
_TOKENS_PER_BATCH = 1024
_MIN_PADDED_LENGTH = 16
# The layers that `bert-score` tuned for BERT models are at 3/4 of the depth, except for these.
_TUNED_LAYERS = {"bert-base-chinese": 8, "scibert_scivocab_uncased": 8}


def load_bertscore(model_name: str, layer: int | None, runtime: Runtime) -> TextScorer:
    """Returns a scorer that matches the outputs of `layer` of the BERT `model_name`, on one device.

    Layers count from 1. Raises UserError if the model is not a BERT, or has no such layer.
    """
    config = open_model(model_name, require_weights=False).config
    if not isinstance(config, BertConfig):
        raise UserError(f"--bertscore requires a BERT such as google-bert/bert-base-uncased, got {model_name}")
    if layer is None:
        layer = _TUNED_LAYERS.get(model_name.rpartition("/")[2], max(1, 3 * config.num_hidden_layers // 4))
    if not 1 <= layer <= config.num_hidden_layers:
        raise UserError(f"--bertscore-layer must be from 1 to {config.num_hidden_layers} for {model_name}, got {layer}")

    first_device = devices.initialize_devices(runtime)[:1]
    log_info(f"platform: {devices.describe_devices(first_device)}")
    source = open_model(model_name)
    params = source.load_params(Partitioner.from_devices(first_device, MeshConfig()))
    config = replace(config, num_hidden_layers=layer)
    model = BertClassifier.from_params(
        config, {name: params[name] for name in get_param_shapes(BertClassifier, config)}
    )
    tokenizer = source.load_tokenizer()
    max_length = config.max_position_embeddings

    def score_pairs(pairs: Sequence[tuple[str, str]]) -> Iterable[tuple[float, float, float]]:
        texts = list(dict.fromkeys(itertools.chain.from_iterable(pairs)))
        tokens = tokenizer.truncate_tokens(tokenizer.encode(texts), max_length)
        embeddings = dict(zip(texts, _embed_texts(model, tokens, max_length), strict=True))
        return (_match_tokens(embeddings[prediction], embeddings[reference]) for prediction, reference in pairs)

    def score_texts(predictions: Sequence[str], references: Sequence[str]) -> ScoreColumns:
        if truncated_count := (tokenizer.encode([*predictions, *references]).lengths > max_length).sum():
            log_info(f"{truncated_count:,} texts were truncated to BERTScore's limit of {max_length} tokens")
        pairs = list(zip(predictions, references, strict=True))
        unique_pairs = sorted(set(pairs))
        scores_by_pair: dict[tuple[str, str], tuple[float, float, float]] = {}
        with track_progress("BERTScore", len(unique_pairs)) as on_progress:
            for chunk in itertools.batched(unique_pairs, _PAIR_CHUNK_SIZE):
                scores_by_pair.update(zip(chunk, score_pairs(chunk), strict=True))
                on_progress(len(chunk))
        return dict(zip(_SCORE_NAMES, np.array([scores_by_pair[pair] for pair in pairs]).T, strict=True))

    return TextScorer({"bertscore": f"{model_name}, layer {layer}, no IDF, not rescaled"}, score_texts)


def _embed_texts(model: BertClassifier, tokens: RaggedArray, max_length: int) -> list[np.ndarray]:
    """Returns unit vectors [length, hidden_size] for each row of `tokens`.

    Rows are padded to a power of two, or to `max_length`, so that few shapes are compiled.
    """
    lengths = tokens.lengths
    padded_lengths = np.minimum(2 ** np.ceil(np.log2(lengths.clip(_MIN_PADDED_LENGTH))).astype(int), max_length)
    embeddings = {}
    for padded_length in np.unique(padded_lengths).tolist():
        row_count = max(1, _TOKENS_PER_BATCH // padded_length)
        for indices in itertools.batched(np.flatnonzero(padded_lengths == padded_length).tolist(), row_count):
            batch_tokens, segments = np.zeros((2, row_count, padded_length), np.int32)
            for row, index in enumerate(indices):
                batch_tokens[row, : lengths[index]] = tokens[index]
                segments[row, : lengths[index]] = 1
            # Full float32 precision on every platform, so that a published metric does not depend on the hardware.
            with jax.default_matmul_precision("highest"):
                states = np.asarray(_encode_batch(model, batch_tokens, segments, ForwardContext()))
            for row, index in enumerate(indices):
                vectors = states[row, : lengths[index]]
                embeddings[index] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return [embeddings[index] for index in range(len(tokens))]


@jax.jit
def _encode_batch(model: BertClassifier, tokens: Array, segments: Array, context: ForwardContext) -> Array:
    return model.bert(tokens, segments, context)[-1]


def _match_tokens(prediction: np.ndarray, reference: np.ndarray) -> tuple[float, float, float]:
    """Returns the precision, recall and F1 of greedy matching between two texts' unit vectors, or 0 if one is empty.

    [CLS] and [SEP], the first and last vectors, can be another token's best match, but are left out of the means.
    """
    if min(len(prediction), len(reference)) == 2:
        return 0.0, 0.0, 0.0
    similarities = prediction @ reference.T
    precision = float(similarities.max(axis=1)[1:-1].mean())
    recall = float(similarities.max(axis=0)[1:-1].mean())
    return precision, recall, 2 * precision * recall / (precision + recall)
