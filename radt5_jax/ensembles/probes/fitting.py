"""Fits, scores and saves probes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import (
    PREDICTIONS_DIRECTORY,
    PROBE_MANIFEST,
    RESULT_FILE,
    WEIGHTS_FILE,
    DirectoryKind,
    read_manifest,
    write_manifest,
)
from radt5_jax.artifacts.runs import get_predictions_path
from radt5_jax.config.schema import ProbeConfig
from radt5_jax.console import log_info
from radt5_jax.data.directory import compute_inputs_digest
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.ensembles.probes.dataset import ProbeDataset
from radt5_jax.ensembles.probes.embeddings import Embedding
from radt5_jax.ensembles.probes.heads import Weights, fit_head
from radt5_jax.ensembles.probes.infersent import train_infersent
from radt5_jax.ensembles.probes.saved import ENCODER_PREFIX, compute_pair_features, predict_from_features
from radt5_jax.errors import UserError
from radt5_jax.evaluation.scores import Scores, compute_scores
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.validation import ReplacePolicy, validate_shared_directory
from radt5_jax.storage import make_relative_path, write_arrays, write_json, write_records

_PROBE_PATTERNS = (PROBE_MANIFEST, WEIGHTS_FILE, RESULT_FILE, f"{PREDICTIONS_DIRECTORY}/*.jsonl")


def create_probe_outputs(
    output_directory: epath.Path,
    embeddings: Sequence[Embedding],
    head_specs: Sequence[str],
    task_name: str,
    policy: ReplacePolicy,
) -> dict[Embedding, dict[str, OutputDirectory]]:
    """Returns the validated subdirectory of `output_directory` for each probe, by embedding and head spec.

    Raises UserError if two `embeddings` would share a directory, or if `policy` protects an existing file. A probe for
    another task is replaced only if `policy.overwrite` is set.
    """
    validate_shared_directory(output_directory)
    names = [embedding.name for embedding in embeddings]
    outputs: dict[Embedding, dict[str, OutputDirectory]] = {embedding: {} for embedding in embeddings}
    for embedding in embeddings:
        if names.count(embedding.name) > 1:
            raise UserError(f"two embeddings have the name {embedding.name!r}; use a separate --out for each")
        for head_spec in head_specs:
            directory = output_directory / re.sub(r"[^\w.-]+", "_", f"{embedding.name}-{head_spec}")
            output = OutputDirectory(directory, policy, patterns=_PROBE_PATTERNS, kind=DirectoryKind.PROBE)
            manifest_path = directory / PROBE_MANIFEST
            if not policy.overwrite and manifest_path.exists() and read_manifest(manifest_path)["task"] != task_name:
                raise UserError(f"{directory} is a probe for a task other than {task_name}; use a different --out")
            outputs[embedding][head_spec] = output
    return outputs


def fit_probes(
    dataset: ProbeDataset,
    embedding: Embedding,
    heads: Mapping[str, Any],
    config: ProbeConfig,
    partitioner: Partitioner,
    outputs: Mapping[str, OutputDirectory],
) -> dict[str, dict[str, Scores]]:
    """Fits each of `heads` on `embedding`, and saves each probe to the element of `outputs` for its head spec.

    `heads` maps each head spec to its scikit-learn classifier. Returns the scores by probe name and file key.
    """
    encoder_weights = {}
    if embedding.kind == "infersent":
        encoder_weights = train_infersent(
            embedding.origin, dataset.infersent_records, config.width, config.train, config.seed, partitioner
        )
    record_lists = [dataset.train_records, *dataset.evaluation_records.values()]
    train_features, *evaluation_features = compute_pair_features(
        embedding, encoder_weights, partitioner, dataset.task, record_lists
    )
    prefixed_weights = {ENCODER_PREFIX + name: values for name, values in encoder_weights.items()}

    scores = {}
    for head_spec, head in heads.items():
        head_weights = fit_head(head, train_features, dataset.train_labels)
        output = outputs[head_spec]
        manifest = {
            "task": dataset.task.name,
            "training_files": dataset.provenance,
            "embedding": asdict(embedding) | {"origin": make_relative_path(output.path, embedding.origin)},
            "head": head_spec,
        }
        with output.stage_files(last_file=PROBE_MANIFEST) as staging_directory:
            directory = epath.Path(staging_directory)
            write_arrays(directory / WEIGHTS_FILE, head_weights | prefixed_weights)
            scores[output.path.name] = _evaluate_probe(directory, dataset, head_weights, evaluation_features)
            write_manifest(directory / PROBE_MANIFEST, manifest)
        log_info(f"saved {output.path}")
    return scores


def _evaluate_probe(
    directory: epath.Path, dataset: ProbeDataset, head_weights: Weights, features_by_file: Sequence[np.ndarray]
) -> dict[str, Scores]:
    """Writes the predictions and the result file to `directory`, and returns the scores by file key."""
    scores = {}
    input_digests = {}
    for (file, records), features in zip(dataset.evaluation_records.items(), features_by_file, strict=True):
        predictions = predict_from_features(dataset.task, head_weights, features, records)
        write_records(get_predictions_path(directory, file.key), predictions)
        scores[file.key] = compute_scores(dataset.evaluation_contexts[file], predictions)
        input_digests[file.key] = compute_inputs_digest(dataset.task, records)
    write_json(directory / RESULT_FILE, {"inputs": input_digests, "scores": scores})
    return scores
