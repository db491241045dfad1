"""The results of a Flax model's methods. Shapes: B rows, S source tokens, T target tokens, D model size."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array


class ModelOutput:
    """Indexing as in transformers: by field name, or by position among the fields that are not None."""

    def to_tuple(self) -> tuple[Any, ...]:
        """Returns the fields that are not None."""
        return tuple(value for value in vars(self).values() if value is not None)

    def __getitem__(self, key: str | int | slice) -> Any:
        return vars(self)[key] if isinstance(key, str) else self.to_tuple()[key]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EncoderOutput(ModelOutput):
    """The result of `encode`."""

    last_hidden_state: Array  # [B, S, D]
    hidden_states: tuple[Array, ...] | None  # The input of each layer, and then `last_hidden_state`.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DecoderOutput(ModelOutput):
    """The result of `decode`."""

    logits: Array  # float32[B, T, vocabulary size]
    hidden_states: tuple[Array, ...] | None  # The input of each layer, and then the output of the final norm.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Seq2SeqOutput(ModelOutput):
    """The result of a call: the fields of `DecoderOutput` and `EncoderOutput`."""

    logits: Array
    decoder_hidden_states: tuple[Array, ...] | None
    encoder_last_hidden_state: Array
    encoder_hidden_states: tuple[Array, ...] | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedGenerateOutput(ModelOutput):
    """The result of `generate` under a JAX transformation, where a shape cannot depend on the generated tokens."""

    sequences: Array  # int[B * num_return_sequences, max_length]


class GeneratedIds(np.ndarray):
    """The result of `generate`: token ids padded to the longest row. `sequences` is padded to `max_length`."""

    sequences: np.ndarray

    @classmethod
    def from_sequences(cls, sequences: np.ndarray, longest_length: int) -> Self:
        """Returns the first `longest_length` columns of `sequences`."""
        token_ids = sequences[:, :longest_length].copy().view(cls)
        token_ids.sequences = sequences
        return token_ids

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        """Makes the results of arithmetic and reductions plain arrays and scalars."""
        return array[()] if return_scalar else array.view(np.ndarray)
