"""Hugging Face model directories: their download, their `config.json`, and writing one."""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from radt5_jax.errors import UserError
from radt5_jax.models.params import Params
from radt5_jax.models.tensors import StoredTensor, Tensors, TorchName, find_weights_file, list_weights_patterns
from radt5_jax.storage import read_json

CONFIG_FILE = "config.json"
_WEIGHTS_FILE_PATTERN = "model{suffix}.safetensors"
_INDEX_FILE = "model.safetensors.index.json"
_MAX_SHARD_BYTES = 5 * 2**30

FetchFunction = Callable[[Any], np.ndarray]  # Gathers a possibly sharded array into host memory.


def download_snapshot(model: str, patterns: Sequence[str], *, include_subdirectories: bool = False) -> Path:
    """Returns the cache directory of `model`, NAME or NAME@REVISION, after downloading the files that match `patterns`.

    Uses the cache alone if the hub is unreachable or HF_HUB_OFFLINE is set. Raises UserError if the download fails.
    """
    from huggingface_hub import snapshot_download

    name, revision = _split_revision(model)
    ignore_patterns = None if include_subdirectories else ["*/*"]
    try:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=list(patterns), ignore_patterns=ignore_patterns)
        )
    except Exception as error:  # The client raises many exception types, and they change between its versions.
        raise _describe_hub_error(model, error) from None


def download_weights(model: str, directory: Path, file_names: Sequence[str]) -> None:
    """Downloads into `directory`, the snapshot of `model`, the first of the weights files `file_names` that it has.

    A format that is already cached takes precedence, so that offline use needs no other.
    """
    pinned_model = f"{_split_revision(model)[0]}@{directory.name}"  # A snapshot is named after its commit.
    for file_name in sorted(file_names, key=lambda file_name: not find_weights_file(directory, [file_name])):
        # The client logs a warning if no pattern matches, so the config is requested again.
        download_snapshot(pinned_model, [CONFIG_FILE, "adapter_config.json", *list_weights_patterns(file_name)])
        if find_weights_file(directory, [file_name]):
            return


def fetch_tensor_headers(model: str) -> Tensors | None:
    """Returns zero tensors with the names and shapes in the safetensors files of the hub model `model`.

    Downloads only their headers. Returns None if it has no such files, and raises UserError if the request fails.
    """
    from huggingface_hub import get_safetensors_metadata
    from huggingface_hub.errors import NotASafetensorsRepoError

    name, revision = _split_revision(model)
    try:
        files = get_safetensors_metadata(name, revision=revision).files_metadata.values()
    except NotASafetensorsRepoError:
        return None
    except Exception as error:  # As in `download_snapshot`.
        raise _describe_hub_error(model, error) from None
    if any(file.metadata.get("format") == "flax" for file in files):
        return None
    return {
        key: StoredTensor.from_array(np.broadcast_to(np.float32(0), header.shape))._replace(dtype=header.dtype)
        for file in files
        for key, header in file.tensors.items()
    }


def _split_revision(model: str) -> tuple[str, str | None]:
    name, _, revision = model.partition("@")
    return name, revision or None


def _describe_hub_error(model: str, error: Exception) -> UserError:
    from huggingface_hub import errors

    if isinstance(error, errors.RevisionNotFoundError):
        return UserError(f"{model}: the Hugging Face hub has no such revision; expected a branch, a tag or a commit")
    if isinstance(error, errors.GatedRepoError):
        return UserError(f"{model} is gated: request access on the Hugging Face hub, then run `hf auth login`")
    if isinstance(error, (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled)):
        return UserError(
            f"{model} is not a directory or a cached model, and the Hugging Face hub is unreachable or HF_HUB_OFFLINE "
            "is set; copy the model's directory to this machine, and pass its path"
        )
    return UserError(
        f"{model} is not a directory, and downloading it from the Hugging Face hub failed ({type(error).__name__})"
    )


def read_config_json(directory: Path) -> dict[str, Any]:
    """Returns the parsed `config.json` in `directory`. Raises UserError if it is missing or is not a JSON object."""
    if not (directory / CONFIG_FILE).exists():
        raise UserError(f"{directory} is neither a run nor a model directory: it has no {CONFIG_FILE}")
    config_json = read_json(directory / CONFIG_FILE)
    if not isinstance(config_json, dict):
        raise UserError(f"{directory / CONFIG_FILE}: expected a JSON object")
    return config_json


def write_model_directory(
    directory: Path | None,
    config_json: dict[str, Any],
    params: Params,
    get_torch_name: Callable[[str], TorchName],
    fetch: FetchFunction,
) -> None:
    """Writes `config_json`, and `params` as safetensors shards under their PyTorch names, to `directory`.

    In a multi-process job every process must call this, because `fetch` is a collective. All but one pass None for
    `directory`, and write nothing.
    """
    from huggingface_hub import split_state_dict_into_shards_factory

    shards = split_state_dict_into_shards_factory(
        params,
        get_storage_size=lambda param: param.nbytes,
        filename_pattern=_WEIGHTS_FILE_PATTERN,
        max_shard_size=_MAX_SHARD_BYTES,
    )
    weight_map = {}
    for file_name, param_names in shards.filename_to_tensors.items():
        tensors = {}
        for name in param_names:
            key, is_transposed = get_torch_name(name)
            value = fetch(params[name])
            tensors[key] = np.ascontiguousarray(value.T if is_transposed else value)
            weight_map[key] = file_name
        if directory is not None:
            save_file(tensors, directory / file_name, metadata={"format": "pt"})
    if directory is None:
        return

    # Readers would prefer an earlier save's unsharded file to the new shards.
    for path in directory.iterdir():
        is_weights_file = re.fullmatch(r"model.*\.safetensors(\.index\.json)?", path.name)
        if is_weights_file and path.name not in shards.filename_to_tensors:
            path.unlink()
    (directory / CONFIG_FILE).write_text(json.dumps(config_json, indent=2))
    for file_name in shards.filename_to_tensors:  # safetensors ignores the umask, and creates files with mode 0600.
        shutil.copymode(directory / CONFIG_FILE, directory / file_name)
    if shards.is_sharded:
        index = {"metadata": shards.metadata, "weight_map": weight_map}
        (directory / _INDEX_FILE).write_text(json.dumps(index, indent=2))
