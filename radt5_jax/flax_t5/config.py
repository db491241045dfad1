"""The `config` of a Flax model."""

from dataclasses import dataclass
from typing import Any, ClassVar

from radt5_jax.models.t5.config import T5Config
from radt5_jax.ragged import EOS, PAD


@dataclass(frozen=True)
class FlaxT5Config(T5Config):
    """`T5Config`, with the other attributes that programs read from transformers' config. It is immutable."""

    decoder_start_token_id: ClassVar[int] = PAD
    pad_token_id: ClassVar[int] = PAD
    eos_token_id: ClassVar[int] = EOS
    is_encoder_decoder: ClassVar[bool] = True

    dropout_rate: float = 0.1

    @property
    def hidden_size(self) -> int:
        return self.d_model

    @property
    def tie_word_embeddings(self) -> bool:
        return self.tied_head

    def to_dict(self) -> dict[str, Any]:
        """Returns the contents of `config.json`, which `transformers.T5Config.from_dict` accepts."""
        return self.to_json()
