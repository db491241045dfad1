"""InferSent: a max-pooled BiLSTM over word vectors, trained on NLI. Shapes: B rows, S words, E word vector size."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from radt5_jax.models.layers import Linear, apply_dense
from radt5_jax.models.params import AbstractNetwork, Params, create_abstract_param, get_param_shapes

_CLASSIFIER_HIDDEN_SIZE = 512

_LstmState = tuple[Array, Array]  # The hidden state and the cell state.


@dataclass(frozen=True)
class InferSentConfig:
    """InferSent's dimensions."""

    embedding_size: int
    hidden_size: int  # Per direction.
    label_count: int

    def count_forward_flops(self, source_tokens: float, _target_tokens: float) -> float:
        """Returns the FLOPs of both LSTMs' matrix products for `source_tokens` words."""
        return 16 * self.hidden_size * (self.embedding_size + self.hidden_size) * source_tokens


class Lstm(nnx.Module):
    """A unidirectional LSTM over packed sentences."""

    def __init__(self, config: InferSentConfig) -> None:
        self.inputs = Linear(config.embedding_size, 4 * config.hidden_size)
        self.recurrent = create_abstract_param(config.hidden_size, 4 * config.hidden_size)

    def __call__(self, word_vectors: Array, sentence_ids: Array) -> Array:
        """Returns [B, S, hidden_size] for word_vectors[B, S, E]. The state is reset where `sentence_ids` changes."""
        recurrent_kernel = self.recurrent[...]

        def run_step(state: _LstmState, step_inputs: tuple[Array, Array]) -> tuple[_LstmState, Array]:
            projected_input, is_same_sentence = step_inputs
            hidden, cell = (array * is_same_sentence[:, None] for array in state)
            gates = projected_input + apply_dense(hidden, recurrent_kernel)
            input_gate, forget_gate, cell_gate, output_gate = jnp.split(gates, 4, axis=-1)
            cell = jax.nn.sigmoid(forget_gate) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(cell_gate)
            hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
            return (hidden, cell), hidden

        zeros = jnp.zeros((len(word_vectors), len(recurrent_kernel)))
        is_same_sentence = sentence_ids == jnp.roll(sentence_ids, 1, axis=1)
        time_major_inputs = (self.inputs(word_vectors).swapaxes(0, 1), is_same_sentence.T)
        _, hidden_states = jax.lax.scan(run_step, (zeros, zeros), time_major_inputs)
        return hidden_states.swapaxes(0, 1)


class InferSent(AbstractNetwork):
    """The sentence encoder, and the classifier of sentence pairs that trains it."""

    def __init__(self, config: InferSentConfig) -> None:
        super().__init__(config)
        self.forward = Lstm(config)
        self.backward = Lstm(config)
        self.hidden = Linear(8 * config.hidden_size, _CLASSIFIER_HIDDEN_SIZE)
        self.output = Linear(_CLASSIFIER_HIDDEN_SIZE, config.label_count)

    def embed(self, word_vectors: Array, sentence_ids: Array, max_sentences: int) -> Array:
        """Returns one vector per sentence, [B, max_sentences, 2 * hidden_size]. `sentence_ids` start at 1."""
        backward_states = self.backward(word_vectors[:, ::-1], sentence_ids[:, ::-1])[:, ::-1]
        forward_states = self.forward(word_vectors, sentence_ids)
        states = jnp.concatenate([forward_states, backward_states], axis=-1)

        def pool_row(row_states: Array, row_ids: Array) -> Array:
            return jax.ops.segment_max(row_states, row_ids, num_segments=max_sentences + 1)

        pooled = jax.vmap(pool_row)(states, sentence_ids)[:, 1:]
        return jnp.maximum(pooled, -1)  # The maximum of an empty segment is -inf, and LSTM states are at least -1.

    def classify(self, features: Array) -> Array:
        """Returns logits[..., label_count] for the features[..., 8 * hidden_size] of sentence pairs."""
        return self.output(jnp.tanh(self.hidden(features)))


def initialize_params(config: InferSentConfig, seed: int) -> Params:
    """Returns NumPy parameters for `config`: zero biases, and kernels uniform within `fan_in**-0.5` of zero."""
    generator = np.random.default_rng(seed)
    params = {}
    for name, param in get_param_shapes(InferSent, config).items():
        scale = param.shape[0] ** -0.5 if param.ndim == 2 else 0.0
        params[name] = generator.uniform(-1, 1, param.shape).astype(np.float32) * scale
    return params
