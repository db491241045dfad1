"""Prediction with a saved probe."""

from collections.abc import Mapping, Sequence

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import PROBE_MANIFEST, WEIGHTS_FILE, read_manifest
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import DecodeConfig, MeshConfig
from radt5_jax.distributed import devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.ensembles.probes.embeddings import Embedding
from radt5_jax.ensembles.probes.heads import Weights, compute_head_logits, make_pair_features
from radt5_jax.errors import UserError
from radt5_jax.inference.classification import make_label_predictions
from radt5_jax.storage import read_arrays, resolve_relative_path
from radt5_jax.tasks import Record, Task

ENCODER_PREFIX = "encoder/"  # Distinguishes InferSent's weights from the head's in the weights file.


def predict_with_probe(directory: epath.Path, task: Task, records: Sequence[Record], runtime: Runtime) -> list[Record]:
    """Returns a prediction for each of `records` from the probe saved in `directory`.

    Raises UserError if the probe is not for `task`, or if the size of its embedding has changed.
    """
    manifest = read_manifest(directory / PROBE_MANIFEST)
    if manifest["task"] != task.name:
        raise UserError(f"{directory} is a probe for {manifest['task']}, not for {task.name}")
    weights = read_arrays(directory / WEIGHTS_FILE)
    encoder_weights = {
        name.removeprefix(ENCODER_PREFIX): values for name, values in weights.items() if name.startswith(ENCODER_PREFIX)
    }
    origin = resolve_relative_path(directory, manifest["embedding"]["origin"])
    embedding = Embedding(**(manifest["embedding"] | {"origin": origin}))
    partitioner = Partitioner.from_devices(devices.initialize_devices(runtime)[:1], MeshConfig())

    (features,) = compute_pair_features(embedding, encoder_weights, partitioner, task, [records])
    expected_size = len(weights["kernel/0"])
    if features.shape[1] != expected_size:
        raise UserError(
            f"{origin} now produces {features.shape[1]} features per pair, "
            f"but {directory} was fitted on {expected_size}"
        )
    return predict_from_features(task, weights, features, records)


def compute_pair_features(
    embedding: Embedding,
    encoder_weights: Weights,
    partitioner: Partitioner,
    task: Task,
    record_lists: Sequence[Sequence[Record]],
) -> list[np.ndarray]:
    """Returns features [records, 4 * embedding_size] for each of `record_lists`. Repeated texts are embedded once."""
    index_by_text: dict[str, int] = {}

    def index_texts(record: Record) -> list[int]:
        return [index_by_text.setdefault(text, len(index_by_text)) for text in task.get_texts(record)]

    pair_indices = [np.array([index_texts(record) for record in records]) for records in record_lists]
    vectors = embedding(list(index_by_text), partitioner, encoder_weights)
    return [make_pair_features(vectors[indices[:, 0]], vectors[indices[:, 1]]) for indices in pair_indices]


def predict_from_features(
    task: Task, weights: Mapping[str, np.ndarray], features: np.ndarray, records: Sequence[Record]
) -> list[Record]:
    """Returns a prediction for each of `records`, from its row of `features` and the head's `weights`."""
    return make_label_predictions(task, records, compute_head_logits(weights, features), DecodeConfig())
