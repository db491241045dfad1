"""The `chexbert:PATH` labeller, which runs a CheXbert checkpoint in JAX."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from radt5_jax.clinical.applicability import remove_background
from radt5_jax.clinical.observations import STATES, Labeller, Labels
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import MeshConfig
from radt5_jax.console import log_info, track_progress
from radt5_jax.distributed import devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.classification import compute_bert_outputs
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.bert.weights import CHEXBERT_CLASS_COUNTS, read_chexbert
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.hub import download_snapshot
from radt5_jax.tokenization.wordpiece import WordPieceTokenizer

_DEFAULT_VOCABULARY_MODEL = "google-bert/bert-base-uncased"


def load_chexbert(checkpoint: str, runtime: Runtime) -> Labeller:
    """Returns a labeller that runs the CheXbert checkpoint at the path `checkpoint` on one device.

    The vocabulary is the `vocab.txt` next to the checkpoint, or else bert-base-uncased's from the hub. Raises
    UserError if the checkpoint is invalid or the vocabulary size differs from the model's.
    """
    first_device = devices.initialize_devices(runtime)[:1]
    log_info(f"platform: {devices.describe_devices(first_device)}")
    partitioner = Partitioner.from_devices(first_device, MeshConfig())
    checkpoint_path = Path(checkpoint).expanduser()
    model = jax.device_put(read_chexbert(checkpoint_path), partitioner.make_sharding())
    tokenizer = _load_tokenizer(checkpoint_path, model.config)

    def label_texts(texts: Sequence[str]) -> list[Labels]:
        if not texts:
            return []
        tokens = tokenizer.encode([remove_background(text) for text in texts])
        if truncated_count := (tokens.lengths > tokenizer.max_length).sum():
            log_info(f"{truncated_count} reports were truncated to CheXbert's limit of {tokenizer.max_length} tokens")
        sources, inverse_indices = tokenizer.truncate_tokens(tokens, tokenizer.max_length).deduplicate()
        # Full float32 precision on every platform, so that a published metric does not depend on the hardware.
        with track_progress("CheXbert", len(sources)) as on_progress, jax.default_matmul_precision("highest"):
            logits = compute_bert_outputs(model, ForwardContext(), partitioner, sources, on_progress=on_progress)
        logits_by_head = np.split(logits, np.cumsum(CHEXBERT_CLASS_COUNTS)[:-1], axis=1)
        state_indices = np.column_stack([head_logits.argmax(axis=1) for head_logits in logits_by_head])
        return [tuple(STATES[index] for index in row) for row in state_indices[inverse_indices]]

    return Labeller("CheXbert", label_texts)


def _load_tokenizer(checkpoint_path: Path, config: BertConfig) -> WordPieceTokenizer:
    vocabulary_path = checkpoint_path.with_name("vocab.txt")
    if not vocabulary_path.exists():
        vocabulary_path = download_snapshot(_DEFAULT_VOCABULARY_MODEL, ["vocab.txt"]) / "vocab.txt"
    tokenizer = WordPieceTokenizer.from_vocabulary(vocabulary_path, config.max_position_embeddings, lowercase=True)
    if tokenizer.vocabulary_size != config.vocab_size:
        raise UserError(
            f"{vocabulary_path} has {tokenizer.vocabulary_size} tokens, "
            f"but {checkpoint_path} has vocab_size={config.vocab_size}"
        )
    return tokenizer
