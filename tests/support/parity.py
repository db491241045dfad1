"""Test inputs, and comparisons with the PyTorch models of transformers."""

import copy
import math
from unittest import mock

import jax
import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, T5ForConditionalGeneration
from transformers.models.t5.modeling_t5 import T5LayerNorm

from radt5_jax.batching.buckets import RowShape
from radt5_jax.batching.collate import build_batch
from radt5_jax.config.schema import MeshConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.t5.weights import get_torch_name
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.ragged import EOS, PAD, RaggedArray

_IGNORED_LABEL = -100  # PyTorch's `ignore_index`.
_TORCH_BATCH_SIZE = 16


def load_torch_t5(model):
    """Returns transformers' T5 for the hub name or directory `model`, in evaluation mode."""
    return T5ForConditionalGeneration.from_pretrained(model, attn_implementation="eager").eval()


def create_random_sequences(lengths, seed=0, vocab_size=400):
    """Returns one sequence of random token ids per entry of `lengths`, each ending in EOS."""
    generator = np.random.default_rng(seed)
    return RaggedArray.from_iterable([*generator.integers(3, vocab_size, length - 1), EOS] for length in lengths)


def pad_sequences(sequences, fill=PAD):
    """Returns `sequences` as an int64 matrix, padded on the right with `fill`."""
    padded = np.full((len(sequences), sequences.lengths.max()), fill, np.int64)
    for index, length in enumerate(sequences.lengths):
        padded[index, :length] = sequences[index]
    return padded


def create_partitioner(devices=1, **mesh):
    """Returns a partitioner over the first `devices` devices. `mesh` holds the fields of a `MeshConfig`."""
    return Partitioner.from_devices(jax.devices()[:devices], MeshConfig(**mesh))


def build_packed_batch(sources, targets, rows, shape, row_indices=None):
    """Returns a training batch whose rows have the (source, target) lengths in `shape`.

    `rows` lists the example indices in each row. `row_indices` selects rows, and an index past the end is padding.
    """
    if row_indices is None:
        row_indices = np.arange(len(rows))
    selected_rows = RaggedArray.from_iterable(rows).take(row_indices[row_indices < len(rows)])
    batch = build_batch(sources, targets, selected_rows, RowShape(*shape), len(row_indices))
    return batch | {"dropout_keys": (row_indices * 2654435761 + 7).astype(np.uint32)}


def compute_relative_error(actual, expected):
    """Returns the largest absolute difference, divided by the largest absolute value in `expected`."""
    expected = np.asarray(expected)
    return float(np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max())


def compute_logit_error(jax_model, torch_model, sources, targets):
    """Returns the relative error of `jax_model`'s logits under teacher forcing, against `torch_model`'s."""
    input_ids = pad_sequences(sources)
    mask = input_ids != PAD
    decoder_input_ids = np.pad(pad_sequences(targets), ((0, 0), (1, 0)))[:, :-1]
    with torch.no_grad():
        expected = torch_model(torch.tensor(input_ids), torch.tensor(mask), torch.tensor(decoder_input_ids)).logits
    return compute_relative_error(jax_model(input_ids, mask, decoder_input_ids).logits, expected)


def compare_gradients(gradients, config, torch_model):
    """Returns the relative error of each T5 gradient in `gradients`, against the `.grad` in `torch_model`."""
    errors = []
    for name, gradient in gradients.items():
        key, is_transposed = get_torch_name(name, config)
        expected = torch_model.get_parameter(key).grad
        errors.append(compute_relative_error(gradient.T if is_transposed else gradient, expected))
    return errors


def compute_gradient_errors(jax_model, torch_model, sources, targets, dtype="float32"):
    """Returns the relative errors of the loss and of each parameter's gradient, with both models cast to `dtype`.

    `jax_model` receives all examples packed into one row, and `torch_model` receives them padded.
    """
    torch_model = copy.deepcopy(torch_model).to(getattr(torch, dtype))
    torch_model.zero_grad()
    input_ids = torch.tensor(pad_sequences(sources))
    labels = torch.tensor(pad_sequences(targets, _IGNORED_LABEL))
    norm_forward = _normalize_without_downcast if dtype == "float64" else T5LayerNorm.forward
    with mock.patch.object(T5LayerNorm, "forward", norm_forward):
        expected_loss = torch_model(input_ids, input_ids != PAD, labels=labels).loss * targets.lengths.sum()
    expected_loss.backward()

    row_shape = (len(sources.values) + 3, len(targets.values) + 3)
    batch = build_packed_batch(sources, targets, [range(len(sources))], row_shape)
    objective = ModelObjective(jax_model.config, create_partitioner(), ForwardContext(dtype=dtype))
    params = {name: np.asarray(param, dtype) for name, param in jax_model.network.params.items()}
    with jax.enable_x64(dtype == "float64"):
        loss, gradients = jax.device_get(jax.jit(jax.value_and_grad(objective))(params, batch))
    loss_error = compute_relative_error(loss, expected_loss.item())
    return np.array([loss_error, *compare_gradients(gradients, jax_model.config, torch_model)])


def _normalize_without_downcast(norm, hidden_states):
    """`T5LayerNorm.forward`, without its cast of the variance to float32."""
    variance = hidden_states.pow(2).mean(-1, keepdim=True)
    return norm.weight * hidden_states * torch.rsqrt(variance + norm.variance_epsilon)


def truncate_at_eos(rows):
    """Returns `rows` as lists of ints, each without the tokens after its first EOS."""
    rows = [list(map(int, row)) for row in rows]
    return [row[: row.index(EOS) + 1] if EOS in row else row for row in rows]


def generate_with_jax(jax_model, sources, **options):
    """Returns the token ids that `jax_model.generate(**options)` gives for `sources`, without padding."""
    input_ids = pad_sequences(sources)
    return truncate_at_eos(jax_model.generate(input_ids, input_ids != PAD, **options))


def generate_with_torch(torch_model, sources, **options):
    """Returns the token ids that `torch_model.generate(**options)` gives for `sources`, without padding."""
    outputs = [None] * len(sources)
    batch_count = math.ceil(len(sources) / _TORCH_BATCH_SIZE)
    for indices in np.array_split(np.argsort(sources.lengths), batch_count):
        input_ids = torch.tensor(pad_sequences(sources.take(indices)))
        rows = torch_model.generate(input_ids, attention_mask=input_ids != PAD, **options)
        for index, row in zip(indices, rows, strict=True):
            outputs[index] = row
    return truncate_at_eos(outputs)


def generate_with_both_models(jax_model, torch_model, sources, **options):
    """Returns the results of `generate_with_jax` and `generate_with_torch`."""
    return generate_with_jax(jax_model, sources, **options), generate_with_torch(torch_model, sources, **options)


@torch.no_grad()
def compute_torch_bert_logits(directory, pairs, tokenizer=None, **options):
    """Returns the logits of transformers' classifier in `directory` for the NLI records `pairs`.

    `tokenizer` defaults to the one in `directory`, and receives `options`. Asserts that every weight was loaded.
    """
    premises = [pair["premise"] for pair in pairs]
    hypotheses = [pair["hypothesis"] for pair in pairs]
    torch_tokenizer = AutoTokenizer.from_pretrained(tokenizer or directory)
    inputs = torch_tokenizer(premises, hypotheses, padding=True, return_tensors="pt", **options)
    model, loading_info = AutoModelForSequenceClassification.from_pretrained(directory, output_loading_info=True)
    assert not any(loading_info.values()), loading_info
    return model.eval()(**inputs).logits
