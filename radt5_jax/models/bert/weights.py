"""Reads and writes BERT weights: Hugging Face directories, and CheXbert's file."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from radt5_jax.errors import UserError
from radt5_jax.models.bert.config import CONFIG_JSON_FIELDS, BertConfig, read_bert_config
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.hub import FetchFunction, write_model_directory
from radt5_jax.models.params import Params, get_param_shapes
from radt5_jax.models.peft_adapter import LoraAdapter
from radt5_jax.models.tensors import StoredTensor, Tensors, TorchName, open_pickle_file, read_param, validate_tensors

CHEXBERT_CLASS_COUNTS = (4,) * 13 + (2,)  # One per observation.
_CHEXBERT_ATTENTION_HEAD_SIZE = 64  # The checkpoint does not record the number of attention heads.
_INITIALIZER_STDDEV = 0.02
_TORCH_NAME_PARTS = {
    "words": "word_embeddings.weight",
    "positions": "position_embeddings.weight",
    "types": "token_type_embeddings.weight",
    "norm": "LayerNorm",
    "q": "attention.self.query",
    "k": "attention.self.key",
    "v": "attention.self.value",
    "o": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "wi": "intermediate.dense",
    "wo": "output.dense",
    "mlp_norm": "output.LayerNorm",
    "kernel": "weight",
    "scale": "weight",
    "layers": "layer",
    "pooler": "bert.pooler.dense",
}


def get_torch_name(name: str, config: BertConfig) -> TorchName:
    """Returns the state dict key of the parameter `name`, and whether PyTorch stores it transposed."""
    parts = [_TORCH_NAME_PARTS.get(part, part) for part in name.split("/")]
    if parts[0] == "bert":
        parts.insert(1, "encoder" if parts[1] == "layer" else "embeddings")
    elif parts[0] == "heads":
        parts[:2] = ["classifier"] if config.pooled else ["linear_heads", parts[1]]
    return TorchName(".".join(parts), is_transposed=name.endswith("kernel"))


def initialize_param(name: str, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Returns BERT's initial value for the head or pooler parameter `name`: zero for a bias, and normal otherwise."""
    stddev = 0.0 if name.endswith("bias") else _INITIALIZER_STDDEV
    generator = np.random.default_rng([seed, *name.encode()])
    return stddev * generator.standard_normal(shape, np.float32)


def write_bert(directory: Path | None, config: BertConfig, params: Params, fetch: FetchFunction) -> None:
    """Writes a classifier that has exactly one head as a `BertForSequenceClassification`.

    `directory` and `fetch` are as for `write_model_directory`.
    """
    torch_names = functools.partial(get_torch_name, config=config)
    write_model_directory(directory, make_classifier_json(config), params, torch_names, fetch)


def make_classifier_json(config: BertConfig) -> dict[str, Any]:
    """Returns the `config.json` of a `BertForSequenceClassification` for `config`, which has exactly one head."""
    ((task_name, labels),) = config.heads
    return {key: getattr(config, key) for key in CONFIG_JSON_FIELDS} | {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification"],
        "finetuning_task": task_name,
        "id2label": dict(enumerate(labels)),
        "label2id": {label: label_id for label_id, label in enumerate(labels)},
    }


def match_bert_tensors(directory: Path, tensors: Tensors, adapter: LoraAdapter | None) -> tuple[BertConfig, Tensors]:
    """Returns the config in `directory`, and `tensors` under the keys of `get_torch_name`, with `adapter` merged.

    Raises UserError if the tensors do not match `config.json`.
    """
    config = read_bert_config(directory)
    tensors = {_normalize_torch_key(key): tensor for key, tensor in tensors.items()}
    if not config.heads:  # A masked language model may have no pooler.
        for name, param in get_param_shapes(BertClassifier, config).items():
            if name.startswith("pooler"):
                initial_tensor = StoredTensor.from_array(initialize_param(name, param.shape, seed=0))
                tensors.setdefault(get_torch_name(name, config).key, initial_tensor)
    if adapter:
        tensors = adapter.merge_into(tensors, _normalize_torch_key)
    _validate_bert_tensors(tensors, config, error_prefix=f"{directory} does not match its config.json")
    return config, tensors


def read_chexbert(path: Path) -> BertClassifier:
    """Returns the classifier in the CheXbert checkpoint at `path`, whose dimensions are inferred from its tensors.

    Raises UserError if the file is missing or corrupt, or holds another model.
    """
    tensors = open_pickle_file(path, "model_state_dict")
    error_prefix = f"{path} is not a CheXbert checkpoint"
    embeddings_key = "bert.embeddings.word_embeddings.weight"
    intermediate_bias_key = "bert.encoder.layer.0.intermediate.dense.bias"
    for key in (embeddings_key, intermediate_bias_key):
        if key not in tensors:
            raise UserError(f"{error_prefix}: it has no {key}")
    vocab_size, hidden_size = tensors[embeddings_key].shape
    heads = tuple(
        (str(head_index), tuple(map(str, range(class_count))))
        for head_index, class_count in enumerate(CHEXBERT_CLASS_COUNTS)
    )
    config = BertConfig(
        vocab_size=vocab_size,
        hidden_size=hidden_size,
        intermediate_size=tensors[intermediate_bias_key].shape[0],
        num_attention_heads=hidden_size // _CHEXBERT_ATTENTION_HEAD_SIZE,
        num_hidden_layers=sum(key.endswith("intermediate.dense.bias") for key in tensors),
        heads=heads,
        pooled=False,
    )
    _validate_bert_tensors(tensors, config, error_prefix)
    params = {
        name: read_param(tensors, get_torch_name(name, config)) for name in get_param_shapes(BertClassifier, config)
    }
    return BertClassifier.from_params(config, params)


def _normalize_torch_key(key: str) -> str:
    """Adds the `bert.` prefix that a bare `BertModel` omits, and replaces the TensorFlow names of the norms."""
    key = re.sub(r"^(?=embeddings|encoder|pooler)", "bert.", key)
    return key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")


def _validate_bert_tensors(tensors: Tensors, config: BertConfig, error_prefix: str) -> None:
    validate_tensors(
        tensors,
        get_param_shapes(BertClassifier, config),
        functools.partial(get_torch_name, config=config),
        error_prefix=error_prefix,
        allow_extra_tensors=True,  # Such as the pretraining heads.
    )
