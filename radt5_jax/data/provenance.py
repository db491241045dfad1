"""Records the location and digests of a classifier's training files, without their text, and finds them again."""

from collections.abc import Mapping
from typing import Any

from radt5_jax.data.directory import DataFile, compute_inputs_digest, find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.storage import PathLike, get_absolute_path
from radt5_jax.tasks import Record, Task


def describe_training_files(
    data_directory: PathLike,
    records_by_file: Mapping[DataFile, list[Record]],
    tasks: Mapping[str, Task],
    columns: Mapping[str, str],
) -> dict[str, Any]:
    """Returns a manifest's `training_files` entry, which covers the train files of classification tasks."""
    digests = {
        file.key: compute_inputs_digest(tasks[file.task], records)
        for file, records in records_by_file.items()
        if file.split == "train" and tasks[file.task].has_classes
    }
    return {"folder": str(get_absolute_path(data_directory)), "columns": dict(columns), "digests": digests}


def find_training_records(
    training_files: Mapping[str, Any], task: Task, fallback_directory: PathLike
) -> dict[DataFile, list[Record]] | None:
    """Returns the records of `task` that the `training_files` entry describes, or None if any file changed or is gone.

    It searches the recorded directory, and then `fallback_directory`.
    """
    expected_digests = {
        key: digest for key, digest in training_files["digests"].items() if key.startswith(f"{task.name}/")
    }
    for directory in (training_files["folder"], fallback_directory):
        if not get_absolute_path(directory).is_dir():
            continue
        records_by_file = {
            file: read_records(file.path, task, columns=training_files["columns"])
            for file in find_data_files(directory, task.name)
            if file.key in expected_digests
        }
        digests = {file.key: compute_inputs_digest(task, records) for file, records in records_by_file.items()}
        if digests == expected_digests:
            return records_by_file
    return None
