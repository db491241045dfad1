"""Writes the adapter of a LoRA stage as a directory that PEFT loads."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jinja2
import numpy as np
from safetensors.numpy import save_file

from radt5_jax.artifacts.runs import Run
from radt5_jax.config.lora import LoraConfig
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.model_files import ModelFiles, is_hub_name
from radt5_jax.inference.source import ModelSource
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.bert.weights import make_classifier_json
from radt5_jax.models.hub import CONFIG_FILE
from radt5_jax.models.lora import get_factor_names, list_adapted_names, list_frozen_names
from radt5_jax.models.params import Params, get_param_shapes
from radt5_jax.models.peft_adapter import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILES, KEY_PREFIX
from radt5_jax.storage import get_absolute_path

_CARD_TEMPLATE = Path(__file__).with_name("adapter_card.jinja")


@dataclass(frozen=True)
class AdapterExport:
    """The adapter of `source`, and the Hugging Face model that it applies to."""

    source: ModelSource
    lora: LoraConfig
    base_name: str  # A hub name or an absolute path.
    base_revision: str | None
    tensors: Mapping[str, np.ndarray]  # By PEFT's keys.
    target_modules: list[str]

    @classmethod
    def from_source(cls, source: ModelSource, base: str | None, partitioner: Partitioner) -> Self:
        """Reads the adapter of `source`, for the model `base` or else for its run's initial model.

        Every process must call it. Raises UserError if `source` is not a LoRA stage, or if the weights that it froze
        are not those of the base model.
        """
        if source.unmerged is None or not isinstance(source.location, Run):
            raise UserError(f"--adapter requires a stage that was trained with lora.rank, and {source.name} is not one")
        lora = source.unmerged.lora
        base = base or source.location.manifest["model_path"]
        params = source.unmerged.load_params(partitioner)
        frozen_names = list_frozen_names(get_param_shapes(source.family.network_class, source.config), lora)
        if not _has_params(base, {name: params[name] for name in frozen_names}, partitioner):
            raise UserError(
                f"the adapter of {source.name} does not apply to {base}, which must be a Hugging Face model with the "
                "weights that the stage froze.\nOmit --adapter to export the merged model, or export the model that "
                "the stage started from (its `init`) and pass that directory as --base."
            )

        tensors = {}
        target_modules = []
        for name in list_adapted_names(frozen_names, lora):
            module = source.family.get_torch_name(name, source.config).key.removesuffix(".weight")
            target_modules.append(module)
            for letter, factor_name in zip("AB", get_factor_names(name), strict=True):
                factor = multihost.fetch_global_array(params.pop(factor_name))
                tensors[f"{KEY_PREFIX}{module}.lora_{letter}.weight"] = np.ascontiguousarray(factor.T)
        for name in sorted(params.keys() - set(frozen_names)):
            key, is_transposed = source.family.get_torch_name(name, source.config)
            value = multihost.fetch_global_array(params[name])
            tensors[f"{KEY_PREFIX}{key}"] = np.ascontiguousarray(value.T if is_transposed else value)
        name, _, revision = base.partition("@") if is_hub_name(base) else (str(get_absolute_path(base)), "", "")
        return cls(source, lora, name, revision or None, tensors, target_modules)

    def write_files(self, directory: Path, task_name: str) -> None:
        """Writes the adapter's config and weights, and a model card for `task_name`, to the local `directory`."""
        (directory / ADAPTER_CONFIG_FILE).write_text(json.dumps(self._make_config_json(), indent=2))
        weights_path = directory / ADAPTER_WEIGHTS_FILES[0]
        save_file(dict(self.tensors), weights_path, metadata={"format": "pt"})
        shutil.copymode(directory / ADAPTER_CONFIG_FILE, weights_path)  # safetensors ignores the umask.
        if isinstance(self.source.config, BertConfig):  # PEFT's config has no key for the labels.
            (directory / CONFIG_FILE).write_text(json.dumps(make_classifier_json(self.source.config), indent=2))
        template = jinja2.Template(_CARD_TEMPLATE.read_text(), trim_blocks=True, undefined=jinja2.StrictUndefined)
        card = template.render(adapter=self, source=self.source, task=self.source.settings.all_tasks[task_name])
        (directory / "README.md").write_text(card + "\n", encoding="utf-8")

    def _make_config_json(self) -> dict[str, Any]:
        is_generative = self.source.family.is_generative
        return {
            "peft_type": "LORA",
            "task_type": "SEQ_2_SEQ_LM" if is_generative else "SEQ_CLS",
            "base_model_name_or_path": self.base_name,
            "revision": self.base_revision,
            "r": self.lora.rank,
            "lora_alpha": self.lora.effective_alpha,
            "target_modules": self.target_modules,
            "modules_to_save": None if is_generative else ["classifier", "pooler"],
            "inference_mode": True,
        }


def _has_params(model: str, params: Params, partitioner: Partitioner) -> bool:
    """Returns whether `model` is neither a run nor an adapter, and has exactly the values of `params`."""
    with multihost.synchronize_processes():
        try:
            source = open_model(model)
        except UserError as error:
            raise UserError(f"{error}\nIt is the adapter's base model: pass its current location as --base") from None
        is_plain_model = not isinstance(source.location, Run) and not ModelFiles.from_name(model).adapter
    if not is_plain_model:
        return False
    model_params = source.load_params(partitioner)
    return all(
        name in model_params and model_params[name].shape == param.shape and (model_params[name] == param).all()
        for name, param in params.items()
    )
