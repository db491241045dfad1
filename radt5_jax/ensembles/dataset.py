"""The dev and test records of an ensemble, with each member's probabilities for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from radt5_jax.config.runtime import Runtime
from radt5_jax.data.directory import DataFile, find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.ensembles.members import Member, validate_no_member_leaks
from radt5_jax.ensembles.stacking import (
    FOLD_COUNT,
    ValidationPredictions,
)
from radt5_jax.errors import UserError
from radt5_jax.evaluation.bootstrap import ResamplingPlan
from radt5_jax.evaluation.predictions import parse_label_indices
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record, Task

_MIN_GROUPS_PER_LABEL = 2 * FOLD_COUNT  # Cross-validation, stacking and calibration nest the folds three deep.


@dataclass(frozen=True)
class EnsembleDataset:
    """The dev and test files of one task, with the predictions of every member."""

    task: Task
    members: Sequence[Member]
    records: Mapping[DataFile, list[Record]]
    probabilities: Mapping[DataFile, np.ndarray]  # [records, members, labels]

    @classmethod
    def from_directory(
        cls,
        data_directory: PathLike,
        task: Task,
        members: Sequence[Member],
        columns: Mapping[str, str] | None,
        runtime: Runtime,
    ) -> Self:
        """Reads the dev and test files of `task` in `data_directory`, and predicts them with each of `members`.

        Raises UserError if there is no dev file, or if a member may have been trained on the records.
        """
        files = [file for file in find_data_files(data_directory, task.name) if file.split != "train"]
        records = {file: read_records(file.path, task, columns=columns) for file in files}
        if not any(file.split == "dev" for file in files):
            raise UserError(
                f"{data_directory} has no {task.name}/dev file; "
                "an ensemble is fitted on examples that no member was trained on"
            )
        validate_no_member_leaks(members, task, data_directory, records)
        probabilities = {}
        for file in files:
            by_member = [member.predict_probabilities(task, records[file], runtime, file.key) for member in members]
            probabilities[file] = np.stack(by_member, axis=1)
        return cls(task, members, records, probabilities)

    @property
    def dev_records(self) -> list[Record]:
        """The records of all dev files, in the order of `make_validation_predictions`."""
        return [record for file in self.list_files("dev") for record in self.records[file]]

    def list_selection_files(self) -> list[DataFile]:
        """Returns the dev files that selected a member's checkpoint, and so would overestimate accuracy."""
        return [
            file
            for file in self.list_files("dev")
            if any(member.is_selected_on(file.key, self.task, self.records[file]) for member in self.members)
        ]

    def list_files(self, split: str) -> list[DataFile]:
        """Returns the files of `split`."""
        return [file for file in self.records if file.split == split]

    def parse_labels(self, records: Sequence[Record]) -> np.ndarray:
        """Returns the label index of each of `records`."""
        return parse_label_indices(self.task, [record[self.task.target] for record in records])

    def make_validation_predictions(self) -> ValidationPredictions:
        """Returns the members' predictions for all dev files. Raises UserError if a label has too few groups."""
        dev_records = self.dev_records
        labels = self.parse_labels(dev_records)
        groups = _assign_groups(self.task, dev_records)
        for label_index, label in enumerate(self.task.labels):
            group_count = len(np.unique(groups[labels == label_index]))
            if group_count < _MIN_GROUPS_PER_LABEL:
                raise UserError(
                    f"dev has {group_count} groups with the label {label}, "
                    f"and stacking requires at least {_MIN_GROUPS_PER_LABEL}"
                )
        probabilities = np.concatenate([self.probabilities[file] for file in self.list_files("dev")])
        return ValidationPredictions(probabilities, labels, groups)


def _assign_groups(task: Task, records: Sequence[Record]) -> np.ndarray:
    """Returns each record's group index. Records without a group or a patient are grouped by their first text."""
    grouped_records = [{"group": task.get_texts(record)[0]} | record for record in records]
    return ResamplingPlan.from_records(grouped_records).clusters
