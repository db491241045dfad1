"""Reads a LoRA adapter that PEFT saved, and merges it into the tensors of its base model."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from radt5_jax.errors import UserError
from radt5_jax.models.tensors import Index, StoredTensor, Tensors, open_tensors
from radt5_jax.storage import read_json

ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_WEIGHTS_FILES = ("adapter_model.safetensors", "adapter_model.bin")
KEY_PREFIX = "base_model.model."
_FACTOR_PATTERN = re.compile(r"(?P<module>.+)\.lora_(?P<embedding>embedding_)?(?P<factor>[AB])(\.weight)?")
# The other initializations, such as PiSSA, OLoRA and LoftQ, modify the base weights, which are not saved.
_SUPPORTED_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")
# These options affect only training, or which tensors are saved. Any other option that is enabled is rejected.
_IGNORED_OPTIONS = {
    "auto_mapping",
    "bias",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",  # PEFT disables it for linear layers.
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_dropout",
    "megatron_core",
    "merge_weights",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "runtime_config",
    "target_modules",
    "task_type",
}


class _AdapterConfig(BaseModel):
    """The options of `adapter_config.json` that determine the merged weights, with PEFT's defaults."""

    model_config = ConfigDict(extra="allow", frozen=True)

    peft_type: str
    base_model_name_or_path: str | None = None
    revision: str | None = None
    r: PositiveInt = 8
    lora_alpha: float = 8
    use_rslora: bool = False
    rank_pattern: dict[re.Pattern[str], PositiveInt] | None = None
    alpha_pattern: dict[re.Pattern[str], float] | None = None
    init_lora_weights: bool | str = True


@dataclass(frozen=True)
class LoraAdapter:
    """The directory of a LoRA adapter, and its validated config."""

    directory: Path
    config: _AdapterConfig

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Reads the config in `directory`. Raises UserError unless it describes plain LoRA or rsLoRA."""
        path = directory / ADAPTER_CONFIG_FILE
        try:
            config = _AdapterConfig.model_validate(read_json(path))
        except ValidationError as error:
            detail = error.errors()[0]
            raise UserError(f"{path}: {'.'.join(map(str, detail['loc']))}: {detail['msg']}") from None
        extra_options = config.model_extra or {}
        unsupported = {key: value for key, value in extra_options.items() if value and key not in _IGNORED_OPTIONS}
        if config.init_lora_weights not in _SUPPORTED_INITIALIZATIONS:
            unsupported = {"init_lora_weights": config.init_lora_weights}
        if config.peft_type != "LORA":
            raise UserError(f"{path}: peft_type is {config.peft_type!r}; only 'LORA' is supported")
        if unsupported:
            key = min(unsupported)
            raise UserError(
                f"{path}: {key}={unsupported[key]!r} is not supported; "
                "in PEFT, call merge_and_unload() and save_pretrained(), and pass that directory"
            )
        return cls(directory, config)

    def merge_into(self, base_tensors: Tensors, normalize_key: Callable[[str], str] = str) -> Tensors:
        """Returns `base_tensors` with the adapter's low-rank updates, and with the whole tensors that it saved.

        `normalize_key` converts the adapter's tensor names to those of `base_tensors`. Raises UserError if the adapter
        does not fit them.
        """
        tensors = dict(base_tensors)
        factors: dict[str, Tensors] = defaultdict(dict)  # By module, then by "A" or "B".
        for stored_key, tensor in open_tensors(self.directory, ADAPTER_WEIGHTS_FILES).items():
            key = stored_key.removeprefix(KEY_PREFIX)
            match = _FACTOR_PATTERN.fullmatch(key)
            if match and match["embedding"]:  # The update of an embedding table is the transpose of B @ A.
                factors[match["module"]]["A" if match["factor"] == "B" else "B"] = tensor.transpose()
            elif match:
                factors[match["module"]][match["factor"]] = tensor
            elif key == stored_key or ".lora_" in key:
                raise UserError(f"{self.directory}: the adapter has the unexpected tensor {stored_key}")
            else:
                tensors[normalize_key(key.replace(".base_layer.", "."))] = tensor
        if not factors:
            raise UserError(f"{self.directory}: the adapter has no LoRA tensors")
        for module, module_factors in factors.items():
            key = normalize_key(f"{module}.weight")
            if key not in tensors:
                raise UserError(f"{self.directory}: the adapter updates {key}, which its base model does not have")
            tensors[key] = self._merge_factors(module, tensors[key], module_factors)
        return tensors

    def _merge_factors(self, module: str, base_tensor: StoredTensor, factors: Tensors) -> StoredTensor:
        rank = _get_module_value(self.config.rank_pattern, module, self.config.r)
        alpha = _get_module_value(self.config.alpha_pattern, module, self.config.lora_alpha)
        scale = alpha / (math.sqrt(rank) if self.config.use_rslora else rank)
        shapes = {name: factor.shape for name, factor in sorted(factors.items())}
        expected_shapes = {"A": (rank, *base_tensor.shape[1:]), "B": (base_tensor.shape[0], rank)}
        if shapes != expected_shapes:
            raise UserError(
                f"{self.directory}: the factors of {module} have the shapes {shapes}; "
                f"its rank and its base model require {expected_shapes}"
            )

        def read(index: Index) -> np.ndarray:
            rows, columns = index
            factor_b = factors["B"].read((rows, slice(None))).astype(np.float32)
            factor_a = factors["A"].read((slice(None), columns)).astype(np.float32)
            return base_tensor.read(index).astype(np.float32) + scale * (factor_b @ factor_a)

        return base_tensor._replace(read=read)


def _get_module_value(values: Mapping[re.Pattern[str], Any] | None, module: str, default: Any) -> Any:
    """Returns the value of the first pattern that matches the last components of `module`, as PEFT does."""
    for pattern, value in (values or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern.pattern})", module):
            return value
    return default
