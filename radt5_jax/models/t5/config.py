"""T5's hyperparameters, and their conversion from and to a Hugging Face `config.json`."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any, ClassVar, Self

import jax

from radt5_jax.errors import UserError
from radt5_jax.ragged import EOS, PAD

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {  # By their names in transformers.
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), jax.nn.gelu),
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
}
_SPECIAL_TOKEN_IDS = {"decoder_start_token_id": PAD, "pad_token_id": PAD, "eos_token_id": EOS}
_MT5_DEFAULTS: dict[str, Any] = {
    "vocab_size": 250112,
    "d_ff": 1024,
    "num_heads": 6,
    "num_layers": 8,
    "feed_forward_proj": "gated-gelu",
}


@dataclass(frozen=True)
class T5Config:
    """The hyperparameters of T5 1.0, T5 1.1, Flan-T5 or mT5. The defaults are t5-small's. Runs store the fields."""

    model_type: ClassVar[str] = "t5"

    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_heads: int = 8
    num_layers: int = 6
    num_decoder_layers: int = 6
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: str = "relu"
    tied_head: bool = True  # The LM head is the embedding table.
    scaled_output: bool = True  # The decoder's output is multiplied by `d_model**-0.5` before the LM head.
    dense_act_fn: str | None = None  # Set only where it is not the activation that `feed_forward_proj` implies.

    @property
    def is_gated(self) -> bool:
        """Whether the MLP multiplies its activation by a second projection."""
        return self.feed_forward_proj.startswith("gated-")

    @property
    def activation(self) -> str:
        """The MLP's activation: a key of ACTIVATIONS."""
        return self.dense_act_fn or _get_implied_activation(self.feed_forward_proj)

    @classmethod
    def from_json(cls, config_json: dict[str, Any], *, has_separate_head: bool) -> Self:
        """Returns the config in `config_json`. Raises UserError if a value is invalid or unsupported.

        transformers 5 marks every head as tied. So `has_separate_head`, which the caller derives from the tensors,
        decides whether the head is tied, and the JSON decides whether the output is scaled.
        """
        config_json = {key: value for key, value in config_json.items() if value is not None}
        model_type = config_json.get("model_type")
        if model_type not in ("t5", "mt5"):
            raise UserError(f"model_type is {model_type!r}; only T5, Flan-T5, mT5 and BERT are supported")
        if model_type == "mt5":
            config_json = _MT5_DEFAULTS | config_json
        for key, expected_id in _SPECIAL_TOKEN_IDS.items():
            if config_json.get(key, expected_id) not in (expected_id, [expected_id]):
                raise UserError(f"{key} is {config_json[key]!r}; expected {expected_id}")

        config_json.setdefault("num_decoder_layers", config_json.get("num_layers", cls.num_layers))
        sizes: dict[str, Any] = {
            field.name: config_json.get(field.name, field.default) for field in fields(cls) if field.type is int
        }
        for key, size in sizes.items():
            if not isinstance(size, int) or size < 1:
                raise UserError(f"{key} is {size!r}; expected a positive integer")
        feed_forward_proj, dense_act_fn = _parse_feed_forward(config_json)
        scaled_output = _is_output_scaled(config_json)
        return cls(
            **sizes,
            layer_norm_epsilon=config_json.get("layer_norm_epsilon", cls.layer_norm_epsilon),
            feed_forward_proj=feed_forward_proj,
            dense_act_fn=dense_act_fn,
            tied_head=scaled_output and not has_separate_head,
            scaled_output=scaled_output,
        )

    def to_json(self) -> dict[str, Any]:
        """Returns the contents of this model's `config.json`. An mT5 is written as the T5 that it equals."""
        values = {key: value for key, value in asdict(self).items() if key not in ("tied_head", "scaled_output")}
        return values | {
            "model_type": "t5",
            "architectures": ["T5ForConditionalGeneration"],
            "is_encoder_decoder": True,
            "dense_act_fn": self.activation,
            "tie_word_embeddings": self.tied_head,
            **_SPECIAL_TOKEN_IDS,
        }

    def count_forward_flops(self, source_tokens: float, target_tokens: float) -> float:
        """Returns the FLOPs of the matrix products in a forward pass over the given numbers of tokens.

        It excludes the attention scores, whose cost depends on the packing.
        """
        projection_size = self.d_model * self.num_heads * self.d_kv
        mlp_size = self.d_model * self.d_ff * (3 if self.is_gated else 2)
        encoder_size = self.num_layers * (4 * projection_size + mlp_size)
        cross_key_value_size = self.num_decoder_layers * 2 * projection_size  # Applied to the source tokens.
        decoder_size = self.num_decoder_layers * (6 * projection_size + mlp_size)
        head_size = self.d_model * self.vocab_size
        source_products = (encoder_size + cross_key_value_size) * source_tokens
        target_products = (decoder_size + head_size) * target_tokens
        return 2 * (source_products + target_products)


def _get_implied_activation(feed_forward_proj: str) -> str:
    """Returns the activation that transformers derives from `feed_forward_proj`."""
    return "gelu_new" if feed_forward_proj == "gated-gelu" else feed_forward_proj.removeprefix("gated-")


def _parse_feed_forward(config_json: dict[str, Any]) -> tuple[str, str | None]:
    """Returns `feed_forward_proj` and `dense_act_fn`. As in transformers, `is_gated_act` and the latter override."""
    feed_forward_proj = str(config_json.get("feed_forward_proj", "relu"))
    activation = str(config_json.get("dense_act_fn", _get_implied_activation(feed_forward_proj)))
    if activation not in ACTIVATIONS:
        key = "dense_act_fn" if "dense_act_fn" in config_json else "feed_forward_proj"
        raise UserError(f"{key} is {config_json[key]!r}; the supported activations are {', '.join(ACTIVATIONS)}")
    if not config_json.get("is_gated_act", feed_forward_proj.startswith("gated-")):
        return activation, None
    if activation == "gelu_new":
        return "gated-gelu", None
    return f"gated-{activation}", "gelu" if activation == "gelu" else None


def _is_output_scaled(config_json: dict[str, Any]) -> bool:
    """Returns whether the version of transformers that wrote `config_json` scales the decoder's output."""
    if config_json["model_type"] == "mt5":  # Version 5 never scales an mT5's output, and marks its head as tied.
        is_version_4 = str(config_json.get("transformers_version")).startswith("4.")
        return is_version_4 and config_json.get("tie_word_embeddings", False)
    return config_json.get("scale_decoder_outputs", config_json.get("tie_word_embeddings", True))
