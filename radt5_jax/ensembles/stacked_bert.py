"""The second-level BERT: a member that is fine-tuned further with ensemble probabilities as extra features."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, cast

import jax
import numpy as np
from etils import epath
from scipy.special import softmax

from radt5_jax.artifacts.formats import FEATURES_FILE
from radt5_jax.batching.collate import pack_features
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import MeshConfig, StageConfig
from radt5_jax.data.features import AnyTokenizer, encode_sources, encode_targets, enforce_length_limit
from radt5_jax.distributed import devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.ensembles.members import Member
from radt5_jax.ensembles.stacking import DROP_OUT_AVERAGE, EnsembleMethod, Fold, ValidationPredictions
from radt5_jax.errors import UserError
from radt5_jax.inference.export import write_export
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.lora import initialize_factors, merge_factors
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.ragged import RaggedArray
from radt5_jax.stages.dataset import HostBatch, StageDataset
from radt5_jax.stages.fitting import fit_params
from radt5_jax.storage import read_arrays, write_arrays
from radt5_jax.tasks import Record, Task

STACKED_BERT = "second_level_bert"  # The method's name, and its subdirectory in an ensemble.
LOG_EPSILON = 1e-30  # Added to a probability to keep its logarithm finite.
_MIN_FEATURE_PROBABILITY = 1e-4


@dataclass(frozen=True)
class StackedBert:
    """Fine-tunes, on a subset of the dev records, the BERT member that is most accurate on that subset."""

    berts: dict[int, Member]  # By member index.
    task: Task
    dev_records: Sequence[Record]
    validation: ValidationPredictions
    runtime: Runtime

    @classmethod
    def from_members(
        cls,
        members: Sequence[Member],
        task: Task,
        dev_records: Sequence[Record],
        validation: ValidationPredictions,
        runtime: Runtime,
    ) -> Self:
        """Selects the trained BERT stages among `members`. Raises UserError if there is none."""
        berts = {index: member for index, member in enumerate(members) if _is_trained_bert(member)}
        if not berts:
            raise UserError("--second-level-bert requires a member that is a BERT run")
        return cls(berts, task, dev_records, validation, runtime)

    def train(self, indices: np.ndarray, methods: Mapping[str, EnsembleMethod], output_directory: epath.Path) -> None:
        """Fine-tunes on the dev records at `indices`, and saves the model to `output_directory`.

        The extra features are the probabilities of the drop-out average in `methods`.
        """
        subset = self.validation.select_examples(indices)
        accuracies = subset.member_accuracies
        best_index = max(self.berts, key=lambda index: accuracies[index])
        _fine_tune_member(
            self.berts[best_index],
            self.task,
            records=[self.dev_records[index] for index in indices],
            ensemble_probabilities=methods[DROP_OUT_AVERAGE](subset.probabilities),
            output_directory=output_directory,
            runtime=self.runtime,
        )

    def predict_fold(self, fold: Fold, methods: Mapping[str, EnsembleMethod]) -> dict[str, np.ndarray]:
        """Trains on the training examples of `fold`. Returns probabilities for its test examples, by method name."""
        train_indices, test_indices = fold
        records = [self.dev_records[index] for index in test_indices]
        average = methods[DROP_OUT_AVERAGE](self.validation.probabilities[test_indices])
        with tempfile.TemporaryDirectory() as temporary_directory:
            model_directory = epath.Path(temporary_directory) / STACKED_BERT
            self.train(train_indices, methods, model_directory)
            return {STACKED_BERT: predict_with_stacked_bert(model_directory, self.task, records, average, self.runtime)}


def predict_with_stacked_bert(
    directory: epath.Path, task: Task, records: Sequence[Record], ensemble_probabilities: np.ndarray, runtime: Runtime
) -> np.ndarray:
    """Returns probabilities [records, labels] from the model that `StackedBert.train` saved to `directory`."""
    bert_probabilities = Member(str(directory)).predict_probabilities(task, records, runtime)
    feature_kernel = read_arrays(directory / FEATURES_FILE)["kernel"]
    logits = np.log(bert_probabilities + LOG_EPSILON) + _compute_features(ensemble_probabilities) @ feature_kernel
    return softmax(logits, axis=1)


def _is_trained_bert(member: Member) -> bool:
    run = member.run
    if run is None or run.manifest.get("model_type") != BertConfig.model_type:
        return False
    return run.recipe.stages[member.path.name].is_training_stage


def _fine_tune_member(
    member: Member,
    task: Task,
    records: Sequence[Record],
    ensemble_probabilities: np.ndarray,
    output_directory: epath.Path,
    runtime: Runtime,
) -> None:
    """Trains with the member's stage settings. Writes an export, and the feature kernel, to `output_directory`."""
    assert member.run
    recipe = member.run.recipe
    stage = recipe.stages[member.path.name]
    all_devices = devices.initialize_devices(runtime)
    partitioner = Partitioner.from_devices(all_devices, MeshConfig())
    source = attach_task_heads(open_model(member.model), [task], recipe.seed)
    features = _compute_features(ensemble_probabilities).astype(np.float32)
    dataset = _build_dataset(source.load_tokenizer(), task, records, features, stage, recipe.seed)

    context = ForwardContext.from_config(recipe.compute, partitioner, all_devices[0].platform)
    config = replace(cast(BertConfig, source.config), features=True)
    objective = replace(ModelObjective.from_config(config, partitioner, context, stage.train), lora=stage.lora)
    # The feature kernel starts as the identity, because a few steps at BERT's learning rate cannot grow small random
    # weights enough to affect the logits.
    identity = jax.device_put(np.eye(len(task.labels), dtype=np.float32), partitioner.make_sharding())
    initial_params = source.load_params(partitioner) | {"features": identity}
    initial_params |= initialize_factors(initial_params, stage.lora, recipe.seed)
    params = merge_factors(fit_params("second-level", objective, dataset, stage.train, initial_params), stage.lora)

    feature_kernel = np.asarray(params.pop("features"))
    output_directory.mkdir(exist_ok=True)
    write_export(source, params, Path(output_directory))
    write_arrays(output_directory / FEATURES_FILE, {"kernel": feature_kernel})


def _build_dataset(
    tokenizer: AnyTokenizer, task: Task, records: Sequence[Record], features: np.ndarray, stage: StageConfig, seed: int
) -> StageDataset:
    """Returns a dataset of `records` whose batches include each example's row of `features`."""
    tokens = encode_sources(tokenizer, task, records)
    sources = enforce_length_limit(tokens, tokenizer, records, "dev", "source", stage.truncate.source)
    targets = encode_targets(tokenizer, task, records)
    record_indices = RaggedArray.from_iterable([index] for index in range(len(records)))

    def gather_features(batch: HostBatch, rows: RaggedArray) -> HostBatch:
        row_count, max_segments = batch["target"].shape
        packed_indices, _ = pack_features(record_indices, rows, row_count, max_segments)
        return {"features": features[packed_indices]}

    return StageDataset.from_tokens(sources, targets, stage.train, seed, gather_features)


def _compute_features(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _MIN_FEATURE_PROBABILITY))
