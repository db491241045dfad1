"""The records that probes are fitted and scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from radt5_jax.config.schema import ProbeConfig, Recipe, StageConfig
from radt5_jax.data.audit import audit_records
from radt5_jax.data.directory import DataFile
from radt5_jax.data.loading import read_corpus, select_training_files
from radt5_jax.data.provenance import describe_training_files
from radt5_jax.errors import UserError
from radt5_jax.evaluation.scores import EvaluationContext, make_evaluation_context
from radt5_jax.storage import PathLike
from radt5_jax.tasks import TASKS, Record, Task


@dataclass(frozen=True)
class ProbeDataset:
    """The training and evaluation data that all probes of one command share."""

    task: Task
    train_records: list[Record]
    train_labels: np.ndarray  # The label index of each training record.
    infersent_records: list[Record]  # NLI records for training InferSent. Empty if no embedding needs them.
    evaluation_records: dict[DataFile, list[Record]]
    evaluation_contexts: dict[DataFile, EvaluationContext]
    provenance: dict[str, Any]  # Stored as `training_files` in each probe's manifest.

    @classmethod
    def from_directory(
        cls, data_directory: PathLike, task: Task, config: ProbeConfig, splits: Sequence[str], *, use_infersent: bool
    ) -> Self:
        """Reads the training files of `task` in `data_directory`, and the files of `splits` for evaluation.

        Raises UserError if training records leak into dev or test, if `splits` has no file, or if a label has no
        training record.
        """
        stages = {"probe": StageConfig(tasks=(task.name,), corpora=config.corpora)}
        if use_infersent:
            stages["infersent"] = StageConfig(tasks=("nli",))
        recipe = Recipe(model="", columns=config.columns, stages=stages)
        corpus = read_corpus(recipe, data_directory)
        audit_records(corpus, TASKS, {}, {}).validate_no_leaks()

        records_by_stage = {}
        for name, stage in stages.items():
            files = select_training_files(recipe, stage, list(corpus))
            records_by_stage[name] = [record for file in files for record in corpus[file]]
        train_records = records_by_stage["probe"]
        evaluation_records = {
            file: records for file, records in corpus.items() if file.task == task.name and file.split in splits
        }
        if not evaluation_records:
            raise UserError(f"{data_directory} has no {' or '.join(splits)} file for {task.name} to score on")
        if missing_labels := set(task.labels) - {record[task.target] for record in train_records}:
            raise UserError(f"no training record of {task.name} has the label {min(missing_labels)}")

        return cls(
            task=task,
            train_records=train_records,
            train_labels=np.array([task.labels.index(record[task.target]) for record in train_records]),
            infersent_records=records_by_stage.get("infersent", []),
            evaluation_records=evaluation_records,
            evaluation_contexts={
                file: make_evaluation_context(task, records, train=train_records)
                for file, records in evaluation_records.items()
            },
            provenance=describe_training_files(data_directory, corpus, TASKS, config.columns),
        )
