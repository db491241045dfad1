"""Locates the files of a Hugging Face model or PEFT adapter: in a directory, in a bucket or on the hub."""

import fnmatch
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from etils import epath

from radt5_jax.artifacts.formats import EXPORT_MANIFEST
from radt5_jax.errors import UserError
from radt5_jax.models import hub
from radt5_jax.models.families import ModelConfig, ModelFamily, detect_family
from radt5_jax.models.peft_adapter import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILES, LoraAdapter
from radt5_jax.models.tensors import WEIGHTS_FILES, Tensors, find_weights_file, list_weights_patterns, open_tensors
from radt5_jax.storage import get_absolute_path, is_remote

VOCABULARY_FILES = ("tokenizer.json", "spiece.model", "vocab.txt")
_METADATA_FILES = (
    hub.CONFIG_FILE,
    ADAPTER_CONFIG_FILE,
    EXPORT_MANIFEST,
    *VOCABULARY_FILES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)


@dataclass
class ModelFiles:
    """A model whose config and tokenizer are in the local `directory`. Its weights are fetched when first opened."""

    name: str  # As the user wrote it.
    directory: Path
    location: epath.Path  # The bucket directory that `directory` is a copy of, or else `directory`.
    is_from_hub: bool = False
    adapter: LoraAdapter | None = None
    base: "ModelFiles | None" = None  # The adapter's base model, unless its weights are in `directory` too.
    _fetched_file_names: set[str] = field(default_factory=set)

    @classmethod
    def from_name(cls, model: str) -> Self:
        """Fetches the metadata of `model`. Raises UserError if it, or an adapter's base model, does not exist."""
        files = cls._fetch_metadata(model)
        if (files.directory / ADAPTER_CONFIG_FILE).exists():
            files.adapter = LoraAdapter.from_directory(files.directory)
            if not find_weights_file(files.location):
                files.base = files._fetch_base_metadata(files.adapter)
        return files

    @classmethod
    def _fetch_metadata(cls, model: str) -> Self:
        if is_hub_name(model):
            directory = hub.download_snapshot(model, _METADATA_FILES)
            return cls(model, directory, epath.Path(directory), is_from_hub=True)
        location = get_absolute_path(model)
        if not location.exists():
            raise UserError(f"{model}: no such model directory or run")
        if not is_remote(location):
            return cls(model, Path(location), location)
        files = cls(model, Path(tempfile.mkdtemp(prefix="radt5-")), location)
        weakref.finalize(files, shutil.rmtree, files.directory)
        files._copy_remote_files(_METADATA_FILES)
        return files

    def _fetch_base_metadata(self, adapter: LoraAdapter) -> Self:
        base_model = adapter.config.base_model_name_or_path
        remedy = f"set base_model_name_or_path in its {ADAPTER_CONFIG_FILE} to the base model's directory or hub name"
        if not base_model:
            raise UserError(f"{self.name} is an adapter that names no base model; {remedy}")
        if adapter.config.revision and is_hub_name(base_model):
            base_model = f"{base_model}@{adapter.config.revision}"
        try:
            base = self._fetch_metadata(base_model)
        except UserError as error:
            raise UserError(f"{error}\nIt is the base model of the adapter {self.name}: {remedy}") from None
        if (base.directory / ADAPTER_CONFIG_FILE).exists():
            raise UserError(f"the base model of the adapter {self.name} is another adapter, {base_model}; {remedy}")
        return base

    @property
    def config_directory(self) -> Path:
        """The directory of `config.json`. One beside an adapter takes precedence, since it names a head's labels."""
        return (self.find_files_with(hub.CONFIG_FILE) or self.base or self).directory

    @property
    def family(self) -> ModelFamily[Any]:
        return detect_family(self.config_directory)

    @property
    def hub_base_model(self) -> str | None:
        """The name, without a revision, of the model or else of its base model, if either is on the hub."""
        return next((files.name.partition("@")[0] for files in (self, self.base) if files and files.is_from_hub), None)

    def find_files_with(self, *file_names: str) -> "ModelFiles | None":
        """Returns this model if it has one of the metadata files `file_names`, or else its base model if that has."""
        if any((self.directory / file_name).exists() for file_name in file_names):
            return self
        return self.base and self.base.find_files_with(*file_names)

    def match_tensors(self, *, allow_headers_only: bool = False) -> tuple[ModelConfig, Tensors]:
        """Fetches the weights, and returns the config and its tensors. Raises UserError if they do not match.

        With `allow_headers_only`, safetensors files on the hub are not downloaded, and their tensors read as zeros.
        """
        self.family.read_config(self.config_directory)  # An unsupported model fails before its weights are fetched.
        if self.adapter:
            self._fetch_weights(ADAPTER_WEIGHTS_FILES)
        files = self.base or self
        tensors = None
        if allow_headers_only and files.is_from_hub and not find_weights_file(files.directory):
            tensors = hub.fetch_tensor_headers(files.name)
        if tensors is None:
            files._fetch_weights(WEIGHTS_FILES)
            tensors = open_tensors(files.directory)
        return self.family.match_tensors(self.config_directory, tensors, self.adapter)

    def _fetch_weights(self, file_names: Sequence[str]) -> None:
        """Fetches one of the weights files `file_names`, with its shards, unless an earlier call did."""
        if self._fetched_file_names.issuperset(file_names):
            return
        if self.is_from_hub:
            hub.download_weights(self.name, self.directory, file_names)
        elif is_remote(self.location) and (file_name := find_weights_file(self.location, file_names)):
            self._copy_remote_files(list_weights_patterns(file_name))
        self._fetched_file_names.update(file_names)

    def _copy_remote_files(self, patterns: Sequence[str]) -> None:
        for file in self.location.iterdir():
            if any(fnmatch.fnmatch(file.name, pattern) for pattern in patterns):
                file.copy(self.directory / file.name)


def has_model_config(directory: epath.Path) -> bool:
    """Returns whether `directory` holds a Hugging Face model or an adapter."""
    return (directory / hub.CONFIG_FILE).exists() or (directory / ADAPTER_CONFIG_FILE).exists()


def is_hub_name(model: str) -> bool:
    """Returns whether `model` has the form [OWNER/]NAME[@REVISION], and is neither a path nor a mistyped one."""
    name = model.partition("@")[0]
    if is_remote(model) or get_absolute_path(model).exists() or name.startswith((".", "/", "~")) or name.count("/") > 1:
        return False
    return not get_absolute_path(name.partition("/")[0]).is_dir()
