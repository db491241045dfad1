"""The names of stored files, and the versioned manifest that identifies each kind of directory."""

from enum import Enum
from typing import Any

from etils import epath

from radt5_jax.errors import UserError
from radt5_jax.storage import read_json, write_json

FORMAT_VERSION = 1

# Manifests. Each identifies one kind of directory, and holds the format version under the key "format".
DATA_MANIFEST = "radt5-data.json"
RUN_MANIFEST = "run.json"
GRID_MANIFEST = "grid.json"
EXPORT_MANIFEST = "radt5.json"
PROBE_MANIFEST = "probe.json"
ENSEMBLE_MANIFEST = "ensemble.json"

# In a run directory.
TOKENIZER_FILE = "tokenizer.json"
NEIGHBORS_FILE = "neighbors.safetensors"
LOCK_FILE = ".lock"
FROZEN_WEIGHTS_DIRECTORY = "frozen.weights"  # A stage name cannot contain a dot.

# In a run directory or an export directory.
DIGESTS_FILE = "training-digests.json"

# In a stage directory. A probe directory also has RESULT_FILE and PREDICTIONS_DIRECTORY.
RESULT_FILE = "result.json"
PLAN_FILE = "plan.json"
LOG_FILE = "log.jsonl"
DEV_LOG_FILE = "dev.jsonl"
TRACKERS_FILE = "trackers.json"
CHECKPOINTS_DIRECTORY = "checkpoints"
PREDICTIONS_DIRECTORY = "predictions"
TENSORBOARD_DIRECTORY = "tensorboard"

# In an export directory.
RETRIEVAL_INDEX_FILE = "training-reports.jsonl"

# In a probe directory or an ensemble directory.
WEIGHTS_FILE = "weights.safetensors"
VALIDATION_PREDICTIONS_FILE = "held-out.safetensors"
FEATURES_FILE = "features.safetensors"


class DirectoryKind(Enum):
    """A kind of stored directory. Its value is the file name of its manifest."""

    GRID = GRID_MANIFEST
    RUN = RUN_MANIFEST
    ENSEMBLE = ENSEMBLE_MANIFEST
    PROBE = PROBE_MANIFEST
    EXPORT = EXPORT_MANIFEST


def detect_directory_kind(directory: epath.Path) -> DirectoryKind | None:
    """Returns the kind whose manifest is in `directory`, or None if it has no manifest or does not exist."""
    return next((kind for kind in DirectoryKind if (directory / kind.value).exists()), None)


def write_manifest(path: epath.Path, content: dict[str, Any]) -> dict[str, Any]:
    """Writes `content` and the current format version to `path`, and returns the written object."""
    manifest = {"format": FORMAT_VERSION} | content
    write_json(path, manifest)
    return manifest


def read_manifest(path: epath.Path) -> dict[str, Any]:
    """Returns the JSON object at `path`. Raises UserError if its `format` is missing or unsupported."""
    manifest = read_json(path)
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path}: expected a JSON object with an integer 'format' key")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path.parent} has format {version}, but this release supports up to {FORMAT_VERSION}; upgrade radt5-jax"
        )
    return manifest


def find_probe_directories(directory: epath.Path) -> list[epath.Path]:
    """Returns `[directory]` if it is a probe, or else its probe subdirectories, sorted.

    Raises UserError if a probe's manifest is invalid.
    """
    if (directory / PROBE_MANIFEST).exists():
        probe_directories = [directory]
    else:
        probe_directories = sorted(path.parent for path in directory.glob(f"*/{PROBE_MANIFEST}"))
    for probe_directory in probe_directories:
        read_manifest(probe_directory / PROBE_MANIFEST)
    return probe_directories
