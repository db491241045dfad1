"""Discovers the files of a data directory, which is laid out as `DIR/<task>/<split>[.<name>].<ext>`."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from etils import epath

from radt5_jax.artifacts.formats import DATA_MANIFEST, read_manifest
from radt5_jax.errors import UserError
from radt5_jax.outputs.transaction import recover_directory
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import get_format_suffix
from radt5_jax.tables.reader import TABLE_SUFFIXES
from radt5_jax.tasks import Record, Task

SPLITS = ("train", "dev", "test")

_CORPUS_NAME_REGEX = r"[\w-]+(?:\.[\w-]+)*"
_SUFFIX_REGEX = "|".join(map(re.escape, TABLE_SUFFIXES))
_FILE_NAME_PATTERN = re.compile(
    rf"(?P<split>{'|'.join(SPLITS)})(?:\.(?P<name>{_CORPUS_NAME_REGEX}))?(?:{_SUFFIX_REGEX})(?:\.gz)?"
)
_SPLIT_PREFIX_PATTERN = re.compile(r"train|dev|test|val|eval", re.IGNORECASE)
_IGNORED_PREFIXES = (".", "~$")  # Hidden files, and the lock file of an open Excel workbook.


@dataclass(frozen=True)
class DataFile:
    """One corpus of a task. `name` is "" for a default file such as `train.jsonl`."""

    task: str
    split: str
    name: str
    path: PathLike

    @property
    def key(self) -> str:
        """The identifier in recipes and results, such as `nli/train` or `nli/train.backtranslated`."""
        return f"{self.task}/{self.split}" + (f".{self.name}" if self.name else "")


def find_data_files(data_directory: PathLike, task_name: str) -> list[DataFile]:
    """Returns the files of `task_name`, sorted by split and then by name, or [] if the task has no subdirectory.

    Raises UserError if `data_directory` is missing, if two files have the same key, or if a file or
    subdirectory is misnamed and would be silently ignored.
    """
    root = epath.Path(data_directory)
    if not root.is_dir():
        raise UserError(f"{data_directory}: no such data directory")
    recover_directory(root)  # Completes an import that was killed after its commit point.
    if (root / DATA_MANIFEST).exists():  # A manually created directory has no manifest.
        read_manifest(root / DATA_MANIFEST)
    task_directory = root / task_name
    if not task_directory.exists():
        for path in root.iterdir():
            if path.name.strip().lower() == task_name.lower():
                raise UserError(f"{path}: must be named {task_name!r} exactly")
        return []

    files_by_key: dict[str, DataFile] = {}
    for path in sorted(task_directory.iterdir()):
        if path.name.startswith(_IGNORED_PREFIXES):
            continue
        if match := _FILE_NAME_PATTERN.fullmatch(path.name):
            file = DataFile(task_name, match["split"], match["name"] or "", path)
            if duplicate := files_by_key.get(file.key):
                raise UserError(f"{duplicate.path} and {path.name} are both {file.key}; remove or rename one")
            files_by_key[file.key] = file
        elif get_format_suffix(path) in TABLE_SUFFIXES or _SPLIT_PREFIX_PATTERN.match(path.name):
            raise UserError(
                f"{path}: would not be read. Move it, or name it <split>[.<name>].<ext>, where <split> is one of "
                f"{', '.join(SPLITS)} and <ext> is one of {', '.join(TABLE_SUFFIXES)}, both in lowercase"
            )
    return sorted(files_by_key.values(), key=lambda file: (SPLITS.index(file.split), file.name))


def find_held_out_files(data_directory: PathLike, task_names: Collection[str]) -> list[DataFile]:
    """Returns the dev and test files of `task_names`, and of any other task that has data files in `data_directory`."""
    root = epath.Path(data_directory)
    if not root.is_dir():
        return []
    other_names = [
        path.name
        for path in root.iterdir()
        if not path.name.startswith(_IGNORED_PREFIXES)
        and path.is_dir()
        and any(_FILE_NAME_PATTERN.fullmatch(child.name) for child in path.iterdir())
    ]
    names = sorted({*task_names, *other_names})
    return [file for name in names for file in find_data_files(root, name) if file.split != "train"]


def read_deidentified_keys(data_directory: PathLike | None) -> list[str]:
    """Returns the keys of the files in `data_directory` whose identifiers were replaced when they were imported."""
    if data_directory is None:
        return []
    manifest_path = epath.Path(data_directory) / DATA_MANIFEST
    return read_manifest(manifest_path).get("identifiers_removed", []) if manifest_path.exists() else []


def prepare_corpus(
    records_by_file: Mapping[DataFile, list[Record]], tasks: Mapping[str, Task], data_directory: PathLike | None
) -> dict[DataFile, list[Record]]:
    """Applies `Task.prepare_records` to each file of `records_by_file` that was not imported with placeholders."""
    deidentified_keys = read_deidentified_keys(data_directory)
    return {
        file: records if file.key in deidentified_keys else tasks[file.task].prepare_records(records)
        for file, records in records_by_file.items()
    }


def compute_inputs_digest(task: Task, records: Iterable[Record]) -> str:
    """Returns the SHA-256 of the input fields of `records`, which identifies a model's training or evaluation data."""
    digest = hashlib.sha256()
    for record in records:
        digest.update(repr(task.get_texts(record)).encode())
    return digest.hexdigest()


def validate_corpus_name(name: str) -> None:
    """Raises UserError if `name`, the value of `--name`, is not valid in a data file's name."""
    if not re.fullmatch(_CORPUS_NAME_REGEX, name):
        raise UserError(f"--name {name!r} must contain only letters, digits, '.', '-' and '_'")
