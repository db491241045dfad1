"""Ensemble members: stages of runs, probes, and any other model that predicts label probabilities."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import (
    DEV_LOG_FILE,
    LOG_FILE,
    PROBE_MANIFEST,
    RESULT_FILE,
    WEIGHTS_FILE,
    DirectoryKind,
    detect_directory_kind,
    find_probe_directories,
    read_manifest,
)
from radt5_jax.artifacts.runs import Run, get_predictions_path, open_runs, select_best_run_and_stage
from radt5_jax.config.runtime import Runtime
from radt5_jax.data.directory import DataFile, compute_inputs_digest
from radt5_jax.data.leakage import find_overlaps
from radt5_jax.data.provenance import find_training_records
from radt5_jax.ensembles.probes.saved import predict_with_probe
from radt5_jax.errors import UserError
from radt5_jax.evaluation.predictions import stack_probabilities
from radt5_jax.inference.predictor import Predictor
from radt5_jax.storage import PathLike, get_absolute_path, read_json, read_jsonl
from radt5_jax.tasks import TASKS, Record, Task, get_task


@dataclass(frozen=True)
class Member:
    """One model of an ensemble."""

    model: str  # RUN/STAGE, a probe directory, or any other MODEL argument.

    @property
    def path(self) -> epath.Path:
        """The absolute path of `model`. It does not exist for a hub model."""
        return get_absolute_path(self.model)

    @property
    def is_probe(self) -> bool:
        """Whether the member is a probe directory."""
        return detect_directory_kind(self.path) is DirectoryKind.PROBE

    @cached_property
    def run(self) -> Run | None:
        """The run that the member is a stage of, if any."""
        if detect_directory_kind(self.path.parent) is DirectoryKind.RUN:
            return Run.open(self.path.parent)
        return None

    @property
    def name(self) -> str:
        """The display name: RUN/STAGE for a stage, and otherwise the last path component."""
        return f"{self.path.parent.name}/{self.path.name}" if self.run else self.path.name

    def compute_fingerprint(self) -> str | None:
        """Returns a digest that changes if the stage or probe is retrained differently, or None for other models."""
        if self.is_probe:
            return hashlib.sha256((self.path / WEIGHTS_FILE).read_bytes()).hexdigest()
        losses = [entry["loss"] for entry in read_jsonl(self.path / LOG_FILE)]
        return hashlib.sha256(repr(losses).encode()).hexdigest() if losses else None

    def read_provenance(self) -> dict[str, Any] | None:
        """Returns the manifest's `training_files`. Only a probe, or a run trained on a data directory, has them."""
        if self.is_probe:
            return read_manifest(self.path / PROBE_MANIFEST).get("training_files")
        return self.run.manifest.get("training_files") if self.run else None

    def has_scores_for(self, file_key: str, task: Task, records: Sequence[Record]) -> bool:
        """Returns whether the member's saved scores for `file_key` were computed from the inputs of `records`."""
        result_path = self.path / RESULT_FILE
        if not result_path.exists():
            return False
        return read_json(result_path).get("inputs", {}).get(file_key) == compute_inputs_digest(task, records)

    def is_selected_on(self, file_key: str, task: Task, records: Sequence[Record]) -> bool:
        """Returns whether the dev file `file_key` selected the checkpoint of this stage or of an `init` ancestor.

        The file matches by its key or, if it was renamed, by the inputs of `records`.
        """
        if not (run := self.run):
            return False
        digest = compute_inputs_digest(task, records)
        stage_name: str | None = self.path.name
        while stage_name in run.recipe.stages:
            stage = run.recipe.stages[stage_name]
            uses_dev = stage.train.keep == "best" or stage.train.early_stopping_evals
            if uses_dev and len(run.read(stage_name, DEV_LOG_FILE)) > 1:
                digests = (run.read(stage_name, RESULT_FILE) or {}).get("inputs", {})
                if any(key == file_key or digests.get(key) == digest for key in run.list_selection_keys(stage_name)):
                    return True
            stage_name = stage.init
        return False

    def predict_probabilities(
        self, task: Task, records: Sequence[Record], runtime: Runtime, file_key: str | None = None
    ) -> np.ndarray:
        """Returns probabilities [records, labels]. Those saved for `file_key` are reused if they match `records`."""
        if file_key and self.has_scores_for(file_key, task, records):
            saved_predictions = read_jsonl(get_predictions_path(self.path, file_key))
            if len(saved_predictions) == len(records):
                probabilities = stack_probabilities(task, saved_predictions)
                if probabilities is not None:
                    return probabilities
        if self.is_probe:
            predictions = predict_with_probe(self.path, task, records, runtime)
        else:
            predictor = Predictor.from_model(self.model, task.name, ["decode.labels=score"], runtime)
            predictions = predictor(records)
        return np.array([[prediction["probabilities"][label] for label in task.labels] for prediction in predictions])


def open_members(models: Sequence[PathLike], task_name: str) -> list[Member]:
    """Returns the distinct members that `models` name.

    A grid expands to its runs, a run to its best stage for `task_name`, and a directory of probes to its probes.
    """
    expanded_models: list[PathLike] = []
    for model in models:
        path = get_absolute_path(model)
        if detect_directory_kind(path) in (DirectoryKind.GRID, DirectoryKind.RUN):
            for run in open_runs(path):
                _, stage_name = select_best_run_and_stage([run], task_name)
                expanded_models.append(run.path / stage_name)
        elif path.exists():
            expanded_models += find_probe_directories(path) or [path]
        else:
            expanded_models.append(model)
    return [Member(model) for model in dict.fromkeys(map(str, expanded_models))]


def resolve_ensemble_task(task_name: str, members: Sequence[Member]) -> Task:
    """Returns the task `task_name` from the first member whose recipe defines it, or else the built-in task.

    Raises UserError if the task is unknown or has no classes.
    """
    recipes = (member.run.recipe for member in members if member.run)
    tasks = next((recipe.all_tasks for recipe in recipes if task_name in recipe.tasks), TASKS)
    task = get_task(task_name, tasks)
    if not task.has_classes:
        raise UserError(f"an ensemble requires a task with classes, got --task {task_name}")
    return task


def validate_no_member_leaks(
    members: Sequence[Member], task: Task, data_directory: PathLike, held_out: Mapping[DataFile, list[Record]]
) -> None:
    """Raises UserError if one of `members` was trained, or may have been trained, on the records of `held_out`.

    A member from a different split of the data may have memorized those records, and would dominate the stack.
    """
    checked_provenances = []  # The members of a grid have the same training files.
    for member in members:
        provenance = member.read_provenance()
        if not provenance or provenance in checked_provenances:
            continue
        training_records = find_training_records(provenance, task, data_directory)
        if training_records is None:
            _validate_scored_files(member, task, held_out, provenance)
            continue
        for overlap in find_overlaps({**training_records, **held_out}, {task.name: task}):
            if overlap.is_leak:
                raise UserError(f"{member.model} was trained on records that the ensemble holds out: its {overlap}")
        checked_provenances.append(provenance)


def _validate_scored_files(
    member: Member, task: Task, held_out: Mapping[DataFile, list[Record]], provenance: Mapping[str, Any]
) -> None:
    """Without its training files, a member is safe only on files that it was scored on, which passed its audit."""
    for file, records in held_out.items():
        if not member.has_scores_for(file.key, task, records):
            raise UserError(
                f"{member.model} may have been trained on {file.key}: it was not scored on that file, and its "
                f"training files in {provenance['folder']} are missing or have changed. Restore them, or retrain it."
            )
