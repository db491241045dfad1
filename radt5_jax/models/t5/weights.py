"""Reads and writes T5 weights in the Hugging Face format."""

import functools
from pathlib import Path

import numpy as np

from radt5_jax.errors import UserError
from radt5_jax.models.hub import FetchFunction, read_config_json, write_model_directory
from radt5_jax.models.params import Params, get_param_shapes
from radt5_jax.models.peft_adapter import LoraAdapter
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import T5, create_random_params
from radt5_jax.models.tensors import StoredTensor, Tensors, TorchName, validate_tensors

_EMBEDDING_KEY = "shared.weight"
_EMBEDDING_ALIASES = (_EMBEDDING_KEY, "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_HEAD_KEY = "lm_head.weight"
# Old checkpoints hold this tensor, but the model has never used it.
_UNUSED_KEY = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def read_t5_config(directory: Path, *, has_separate_head: bool = False) -> T5Config:
    """Returns the config in `directory`. Raises UserError if `config.json` is missing or is not a supported T5's."""
    config_json = read_config_json(directory)
    try:
        return T5Config.from_json(config_json, has_separate_head=has_separate_head)
    except UserError as error:
        raise UserError(f"{directory}: {error}") from None


def get_torch_name(name: str, config: T5Config) -> TorchName:
    """Returns the state dict key of the parameter `name`, and whether PyTorch stores it transposed."""
    if name == "embedding":
        return TorchName(_EMBEDDING_KEY, is_transposed=False)
    if name == "head":
        return TorchName(_HEAD_KEY, is_transposed=False)
    stack, path = name.split("/", 1)
    if path == "bias/table":
        return TorchName(f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight", is_transposed=False)
    if path == "norm/scale":
        return TorchName(f"{stack}.final_layer_norm.weight", is_transposed=False)

    _, layer_index, sublayer, leaf = path.split("/")
    sublayer_index, torch_module = {
        "attention": (0, "SelfAttention"),
        "cross": (1, "EncDecAttention"),
        "mlp": (2 if stack == "decoder" else 1, "DenseReluDense"),
    }[sublayer.removesuffix("_norm")]
    prefix = f"{stack}.block.{layer_index}.layer.{sublayer_index}"
    if leaf == "scale":
        return TorchName(f"{prefix}.layer_norm.weight", is_transposed=False)
    if config.is_gated:
        leaf = {"gate": "wi_0", "wi": "wi_1"}.get(leaf, leaf)
    return TorchName(f"{prefix}.{torch_module}.{leaf}.weight", is_transposed=True)


def match_t5_tensors(directory: Path, tensors: Tensors, adapter: LoraAdapter | None) -> tuple[T5Config, Tensors]:
    """Returns the config in `directory`, and one of `tensors` for each of its parameters, with `adapter` merged.

    Raises UserError if the tensors do not match `config.json`.
    """
    tensors = {key: tensor for key, tensor in tensors.items() if key != _UNUSED_KEY}
    # A file omits some names of a tied tensor. They are restored, since an adapter may change one name alone.
    config_json = read_config_json(directory)
    is_head_tied = config_json.get("tie_word_embeddings", config_json["model_type"] == "t5")
    tied_keys = (*_EMBEDDING_ALIASES, _HEAD_KEY) if is_head_tied else _EMBEDDING_ALIASES
    if stored_key := next((key for key in tied_keys if key in tensors), None):
        tensors = dict.fromkeys(tied_keys, tensors[stored_key]) | tensors
    if adapter:
        tensors = adapter.merge_into(tensors)

    embeddings = [tensors.pop(key) for key in _EMBEDDING_ALIASES if key in tensors]
    head = tensors.pop(_HEAD_KEY, None)
    has_separate_head = False
    if embeddings:
        embedding, *duplicates = embeddings
        if not all(_has_equal_values(embedding, duplicate) for duplicate in duplicates):
            raise UserError(
                f"{adapter.directory if adapter else directory}: shared and the encoder's and decoder's embed_tokens "
                "differ, but only one embedding table is supported"
            )
        tensors[_EMBEDDING_KEY] = embedding
        has_separate_head = head is not None and not _has_equal_values(head, embedding)
    config = read_t5_config(directory, has_separate_head=has_separate_head)
    if not config.tied_head and head is not None:
        tensors[_HEAD_KEY] = head
    validate_tensors(
        tensors,
        get_param_shapes(T5, config),
        functools.partial(get_torch_name, config=config),
        error_prefix=f"{directory} does not match its config.json",
        allow_extra_tensors=False,
    )
    return config, tensors


def _has_equal_values(first: StoredTensor, second: StoredTensor) -> bool:
    return first is second or np.array_equal(first.read_all(), second.read_all())


def write_t5(directory: Path | None, config: T5Config, params: Params, fetch: FetchFunction = np.asarray) -> None:
    """Writes `config.json` and safetensors weights. `directory` and `fetch` are as for `write_model_directory`.

    It does not use `save_pretrained`, because transformers 4.57 misreads what transformers 5 saves.
    """
    if "head" in params and config.scaled_output:
        # transformers 4 scales the output only for a tied head, so the scale is folded into a separate one.
        params = params | {"head": params["head"] * np.float32(config.d_model**-0.5)}
    write_model_directory(directory, config.to_json(), params, functools.partial(get_torch_name, config=config), fetch)


def write_random_t5(directory: Path, config: T5Config, seed: int = 0) -> None:
    """Creates `directory` and writes `config.json` and randomly initialized weights to it, without a tokenizer."""
    directory.mkdir(parents=True, exist_ok=True)
    write_t5(directory, config, create_random_params(config, seed))
