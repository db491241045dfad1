"""The registry of architectures: one frozen `ModelFamily` holds everything that is specific to each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from radt5_jax.distributed.sharding import Partitioner, PartitionRules
from radt5_jax.models.bert import weights as bert_weights
from radt5_jax.models.bert.config import BertConfig, is_bert, read_bert_config
from radt5_jax.models.bert.network import BertClassifier
from radt5_jax.models.hub import FetchFunction, read_config_json
from radt5_jax.models.params import AbstractNetwork, Params, get_param_shapes
from radt5_jax.models.peft_adapter import LoraAdapter
from radt5_jax.models.t5 import weights as t5_weights
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import T5
from radt5_jax.models.tensors import Tensors, TorchName
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from radt5_jax.tokenization.wordpiece import WordPieceTokenizer

ModelConfig = T5Config | BertConfig
_Tokenizer = SentencePieceTokenizer | WordPieceTokenizer


@dataclass(frozen=True)
class ModelFamily[ConfigT: ModelConfig]:
    """The classes, file readers and writers, and sharding of one architecture."""

    config_class: type[ConfigT]
    network_class: type[AbstractNetwork]
    is_generative: bool  # Generates text. Otherwise it classifies with one head per task.
    partition_rules: PartitionRules
    lora_learning_rate: float  # The default of a LoRA stage.
    get_dimensions: Callable[[ConfigT], T5Config]  # For the estimates of FLOPs and memory.
    shrink_config: Callable[[ConfigT], ConfigT]  # Keeps the widths of the attention, for a check of the kernels.
    read_config: Callable[[Path], ConfigT]  # From `config.json` alone.
    match_tensors: Callable[[Path, Tensors, LoraAdapter | None], tuple[ConfigT, Tensors]]
    get_torch_name: Callable[[str, ConfigT], TorchName]
    write_weights: Callable[[Path | None, ConfigT, Params, FetchFunction], None]
    read_tokenizer: Callable[[Path, ConfigT], _Tokenizer]
    parse_tokenizer: Callable[[str, ConfigT], _Tokenizer]  # From the JSON that a run stores.


T5_FAMILY = ModelFamily(
    config_class=T5Config,
    network_class=T5,
    is_generative=True,
    partition_rules=((r"q|k|v|wi|gate", ("fsdp", "tensor")), (r"o|wo|embedding|head", ("tensor", "fsdp"))),
    lora_learning_rate=3e-3,
    get_dimensions=lambda config: config,
    shrink_config=lambda config: replace(config, vocab_size=64, d_ff=64, num_layers=1, num_decoder_layers=1),
    read_config=t5_weights.read_t5_config,
    match_tensors=t5_weights.match_t5_tensors,
    get_torch_name=t5_weights.get_torch_name,
    write_weights=t5_weights.write_t5,
    read_tokenizer=lambda directory, _config: SentencePieceTokenizer.from_directory(directory),
    parse_tokenizer=lambda serialized, _config: SentencePieceTokenizer(serialized),
)

BERT_FAMILY = ModelFamily(
    config_class=BertConfig,
    network_class=BertClassifier,
    is_generative=False,
    partition_rules=(
        (r"q|k|v|wi", ("fsdp", "tensor")),
        (r"o|wo", ("tensor", "fsdp")),
        (r"words", (None, "fsdp")),  # BERT's vocabulary sizes have few divisors.
    ),
    lora_learning_rate=5e-4,
    get_dimensions=lambda config: config.equivalent_t5_config,
    # Two layers, since the last one computes only each example's first token, without the fused kernel.
    shrink_config=lambda config: replace(config, vocab_size=64, intermediate_size=64, num_hidden_layers=2),
    read_config=read_bert_config,
    match_tensors=bert_weights.match_bert_tensors,
    get_torch_name=bert_weights.get_torch_name,
    write_weights=bert_weights.write_bert,
    read_tokenizer=lambda directory, config: WordPieceTokenizer.from_directory(
        directory, config.max_position_embeddings, config.heads
    ),
    parse_tokenizer=lambda serialized, config: WordPieceTokenizer(
        serialized, config.max_position_embeddings, config.heads
    ),
)

FAMILIES: dict[str, ModelFamily[Any]] = {"t5": T5_FAMILY, "bert": BERT_FAMILY}  # By `model_type`.


def get_family(config: ModelConfig) -> ModelFamily[Any]:
    """Returns the family that `config` belongs to."""
    return FAMILIES[config.model_type]


def detect_family(directory: Path) -> ModelFamily[Any]:
    """Returns the family of a Hugging Face directory. T5's reader rejects an unsupported `model_type`."""
    return BERT_FAMILY if is_bert(read_config_json(directory)) else T5_FAMILY


def create_abstract_params(config: ModelConfig, partitioner: Partitioner) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns each parameter's shape and sharding. Raises UserError if the mesh does not divide the model."""
    family = get_family(config)
    param_shapes = get_param_shapes(family.network_class, config)
    return partitioner.attach_param_shardings(param_shapes, config.num_heads, family.partition_rules)
