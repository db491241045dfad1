"""BERT's dimensions and classifier heads."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from radt5_jax.errors import UserError
from radt5_jax.models.hub import read_config_json
from radt5_jax.models.t5.config import T5Config

Heads = tuple[tuple[str, tuple[str, ...]], ...]  # The task name and the labels of each classifier head.


@dataclass(frozen=True)
class BertConfig:
    """The hyperparameters of a BERT classifier. The defaults are bert-base-uncased's. Runs store the field names."""

    model_type: ClassVar[str] = "bert"

    vocab_size: int = 30522
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_attention_heads: int = 12
    num_hidden_layers: int = 12
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    heads: Heads = ()
    pooled: bool = True  # A dense tanh layer, the pooler, lies between the first token and the heads.
    features: bool = False  # The only head also takes one numeric feature per label.

    def __post_init__(self) -> None:
        # `heads` holds lists when it is read from JSON, and a config must be hashable.
        object.__setattr__(self, "heads", tuple((name, tuple(labels)) for name, labels in self.heads))

    @property
    def num_heads(self) -> int:
        """The number of attention heads, under the name that `T5Config` uses."""
        return self.num_attention_heads

    @property
    def equivalent_t5_config(self) -> T5Config:
        """A T5 encoder with the same dimensions, for estimates of FLOPs and memory. Its vocabulary is the labels."""
        return T5Config(
            vocab_size=sum(len(labels) for _, labels in self.heads),
            d_model=self.hidden_size,
            d_kv=self.hidden_size // self.num_heads,
            d_ff=self.intermediate_size,
            num_heads=self.num_heads,
            num_layers=self.num_hidden_layers,
            num_decoder_layers=0,
        )

    def count_forward_flops(self, source_tokens: float, target_tokens: float) -> float:
        """Returns the FLOPs of the matrix products in a forward pass, as `T5Config.count_forward_flops` does."""
        return self.equivalent_t5_config.count_forward_flops(source_tokens, target_tokens)


# The fields that have the same name in a Hugging Face `config.json`.
CONFIG_JSON_FIELDS = [field.name for field in fields(BertConfig) if field.name not in ("heads", "pooled", "features")]
_SUPPORTED_VALUES = {"hidden_act": "gelu", "position_embedding_type": "absolute"}


def is_bert(config_json: Mapping[str, Any]) -> bool:
    """Returns whether `config_json` describes a BERT."""
    if "model_type" in config_json:
        return config_json["model_type"] == "bert"
    return "type_vocab_size" in config_json  # The earliest checkpoints have no `model_type`.


def read_bert_config(directory: Path) -> BertConfig:
    """Returns the config in `directory`, with one head if it is a sequence classifier and none otherwise.

    Raises UserError if `config.json` is missing, or names an unsupported activation or position embedding.
    """
    config_json = read_config_json(directory)
    for key, supported_value in _SUPPORTED_VALUES.items():
        if config_json.get(key, supported_value) != supported_value:
            raise UserError(f"{directory}: {key} is {config_json[key]!r}; only {supported_value!r} is supported")
    labels_by_id = {int(label_id): label for label_id, label in config_json.get("id2label", {}).items()}
    labels = tuple(labels_by_id[label_id] for label_id in sorted(labels_by_id))
    architectures = config_json.get("architectures") or ()
    heads: Heads = ()
    if len(labels) > 1 and "BertForSequenceClassification" in architectures:
        task_name = config_json.get("finetuning_task") or ""
        heads = ((task_name, labels),)
    return BertConfig(**{key: config_json[key] for key in CONFIG_JSON_FIELDS if key in config_json}, heads=heads)
