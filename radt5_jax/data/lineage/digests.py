"""Computes, stores and reads the digests of training files. A run passes them on to its exports and later runs."""

import base64
import hashlib
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from etils import epath

from radt5_jax.artifacts.formats import DIGESTS_FILE, read_manifest, write_manifest
from radt5_jax.artifacts.runs import Run
from radt5_jax.config.schema import Recipe
from radt5_jax.data.directory import DataFile
from radt5_jax.data.leakage import RecordsByFile, get_patient_id, normalize_text
from radt5_jax.data.lineage.key import read_or_create_key
from radt5_jax.data.loading import select_training_files
from radt5_jax.data.unlabelled.reading import iterate_unlabelled_records
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record, Task

_DIGEST_DTYPE = np.dtype("<u8")


@dataclass(frozen=True)
class FileDigests:
    """The digests of one training file. The fields are JSON keys, and each set of digests is sorted and in base64.

    Only `texts` can be tested without the user's key. It covers whole records that occur once, without their ids,
    so guessing a report template reveals nothing about any patient.
    """

    file: str  # A `DataFile.key`, or "" for training data of which no digests were stored.
    salt: str = ""
    key_id: str = ""  # Empty if there was no key.
    texts: str = ""
    patients: str = ""
    reports: str = ""  # Of `list_report_keys`.
    records_without_patient: int = 0
    is_unlabelled: bool = False  # Only `patients` covers such a file.
    is_inherited: bool = False  # Whether the model that the run started from was trained on the file.


def compute_digests(values: Iterable[bytes], salt: str, key: bytes = b"") -> np.ndarray:
    """Returns the 64-bit BLAKE2 digest of each of `values`, under `salt` and `key`."""
    derived_key = hashlib.sha256(salt.encode() + key).digest()
    digests = (hashlib.blake2b(value, digest_size=_DIGEST_DTYPE.itemsize, key=derived_key).digest() for value in values)
    return np.fromiter(digests, f"V{_DIGEST_DTYPE.itemsize}").view(_DIGEST_DTYPE)


def compute_key_id(key: bytes, salt: str) -> str:
    """Returns a value that identifies `key` without revealing it, or "" if `key` is empty."""
    return _encode_digests(compute_digests([b"key id"], salt, key)) if key else ""


def decode_digests(encoded_digests: str) -> np.ndarray:
    """Returns the digests in a field of `FileDigests`."""
    return np.frombuffer(base64.b64decode(encoded_digests), _DIGEST_DTYPE)


def hash_content(record: Record, task: Task) -> bytes:
    """Returns a hash of the inputs and the target of `record`, which ignores case, whitespace and punctuation."""
    texts = [normalize_text(record.get(field)) for field in (*task.input_fields, task.target)]
    return hashlib.blake2b(b"\n".join(texts), digest_size=16).digest()


def list_report_keys(record: Record, content: bytes | None) -> list[bytes]:
    """Returns the values that identify the report of `record`. `content` is None unless it occurs only once.

    An id alone identifies nothing, because ids may restart in each file; nor does a `source_id` that may be a row
    number.
    """
    keys = [] if content is None else [content + record["id"].encode()]
    if not record.get("source_id", "0").isdigit():
        keys.append(record["source_id"].encode())
    return keys


def write_run_digests(
    run_directory: PathLike, inherited: Sequence[FileDigests], recipe: Recipe, records_by_file: RecordsByFile
) -> None:
    """Stores `inherited`, the initial model's digests, with those of the files that `recipe` trains on."""
    files = list(records_by_file)
    training_files = {file for stage in recipe.stages.values() for file in select_training_files(recipe, stage, files)}
    key = read_or_create_key()
    own_digests = [
        _compute_patient_digests(file, recipe.columns, key)
        if recipe.all_tasks[file.task].is_unlabelled
        else compute_file_digests(file.key, records, recipe.all_tasks[file.task], key)
        for file, records in records_by_file.items()
        if file in training_files
    ]
    write_digests(run_directory, [*inherited, *own_digests])


def add_inherited_digests(run_directory: epath.Path, digests: Sequence[FileDigests]) -> None:
    """Adds `digests`, of the data that a teacher was trained on or predicts, to those of the run."""
    stored_digests = [FileDigests(**entry) for entry in read_manifest(run_directory / DIGESTS_FILE)["files"]]
    inherited_digests = [replace(entry, is_inherited=True) for entry in digests]
    write_digests(run_directory, list(dict.fromkeys([*stored_digests, *inherited_digests])))


def write_digests(directory: PathLike, digests: Sequence[FileDigests]) -> None:
    """Writes `digests` to the run or export in `directory`."""
    write_manifest(epath.Path(directory) / DIGESTS_FILE, {"files": [asdict(entry) for entry in digests]})


def read_digests(location: Run | epath.Path | None, trained_on: Collection[str]) -> list[FileDigests]:
    """Returns the digests of what the model at `location` was trained on, all marked as inherited.

    `trained_on` names the model's tasks, since one stage of a run may not have seen every file. Raises UserError if
    the stored file is corrupt.
    """
    directory = location.path if isinstance(location, Run) else location
    if directory is None or not (directory / DIGESTS_FILE).exists():
        return [FileDigests(file="", is_inherited=True)] if trained_on else []
    try:
        entries = [FileDigests(**entry) for entry in read_manifest(directory / DIGESTS_FILE)["files"]]
        for entry in entries:
            for encoded_digests in (entry.texts, entry.patients, entry.reports):
                decode_digests(encoded_digests)
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{directory / DIGESTS_FILE} is corrupt; restore it, or delete it to skip its audit") from None
    return [
        replace(entry, is_inherited=True)
        for entry in entries
        if entry.is_inherited or entry.file.partition("/")[0] in trained_on
    ]


def compute_file_digests(file_key: str, records: list[Record], task: Task, key: bytes) -> FileDigests:
    """Returns the digests of `records` under a new salt. Patients and reports are omitted if `key` is empty."""
    salt = secrets.token_hex(16)
    contents = [hash_content(record, task) for record in records]
    unique_contents = {content for content, count in Counter(contents).items() if count == 1}
    patient_ids = [get_patient_id(record).encode() for record in records]
    report_keys = (
        report_key
        for record, content in zip(records, contents, strict=True)
        for report_key in list_report_keys(record, content if content in unique_contents else None)
    )
    return FileDigests(
        file=file_key,
        salt=salt,
        key_id=compute_key_id(key, salt),
        texts=_encode_digests(compute_digests(unique_contents, salt)),
        patients=_encode_digests(compute_digests(set(patient_ids) - {b""}, salt, key)) if key else "",
        reports=_encode_digests(compute_digests(report_keys, salt, key)) if key else "",
        records_without_patient=patient_ids.count(b""),
    )


def _compute_patient_digests(file: DataFile, columns: Mapping[str, str], key: bytes) -> FileDigests:
    """Streams the unlabelled `file`. Its whole reports cannot match the fields of another task, so `texts` is empty."""
    salt = secrets.token_hex(16)
    patient_ids = (get_patient_id(record).encode() for _, record in iterate_unlabelled_records(file, columns))
    digests = compute_digests(patient_ids, salt, key)
    has_patient = digests != compute_digests([b""], salt, key)
    return FileDigests(
        file=file.key,
        salt=salt,
        key_id=compute_key_id(key, salt),
        patients=_encode_digests(digests[has_patient]) if key else "",
        records_without_patient=int((~has_patient).sum()),
        is_unlabelled=True,
    )


def _encode_digests(digests: np.ndarray) -> str:
    return base64.b64encode(np.unique(digests).tobytes()).decode()
