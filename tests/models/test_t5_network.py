"""The T5 network, against transformers and against its own alternative code paths."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from transformers.models.t5.modeling_t5 import T5Attention

from radt5_jax import FlaxT5ForConditionalGeneration
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.layers import KVCache
from radt5_jax.models.t5.layers import RelativeBias
from radt5_jax.models.t5.network import T5, DecoderCache, create_random_params
from tests.support import parity, tiny

SOURCES = parity.create_random_sequences([150, 9, 31])
TARGETS = parity.create_random_sequences([4, 140, 12], seed=1)


def create_random_model(config):
    return T5.from_params(config, jax.device_put(create_random_params(config)))


def compute_decoder_states(model, batch, context):
    inputs = [batch[name] for name in ("source", "source_segments", "decoder_input", "target_segments")]
    return jax.jit(T5.compute_decoder_states)(model, *inputs, context)


@pytest.mark.parametrize("fixture_name", ["tiny_t5", "tiny_flan"])
def test_logits_and_packed_gradients_match_pytorch(request, fixture_name):
    directory = request.getfixturevalue(fixture_name)
    model = FlaxT5ForConditionalGeneration.from_pretrained(directory)
    torch_model = parity.load_torch_t5(directory)
    assert parity.compute_logit_error(model, torch_model, SOURCES, TARGETS) < 1e-5
    assert parity.compute_gradient_errors(model, torch_model, SOURCES, TARGETS).max() < 1e-4


def test_folded_cross_attention_matches_pytorch(tmp_path):
    directory = tiny.write_model(tmp_path, replace(tiny.T5_CONFIG, d_kv=32, d_model=96))
    model = FlaxT5ForConditionalGeneration.from_pretrained(directory)
    targets = parity.create_random_sequences([2, 1, 2])
    assert model.network.decoder.layers[0].cross.is_folding_cheaper(query_count=8, key_count=193)
    assert parity.compute_gradient_errors(model, parity.load_torch_t5(directory), SOURCES, targets).max() < 1e-4


@pytest.mark.parametrize("bidirectional", [True, False])
def test_relative_position_buckets_match_pytorch(bidirectional):
    expected = T5Attention._relative_position_bucket(torch.arange(-128, 129), bidirectional)
    actual = RelativeBias(tiny.T5_CONFIG, bidirectional=bidirectional).compute_bucket_table()
    assert actual.tolist() == expected.tolist()


def test_packed_example_is_independent_of_other_segments():
    sources = parity.create_random_sequences([7, 9, 7])
    targets = parity.create_random_sequences([3, 5, 3], seed=1)
    batch = parity.build_packed_batch(sources, targets, rows=[[0, 1], [2, 1]], shape=(16, 8))
    assert batch["decoder_input"][0, 3] == 0
    hidden = compute_decoder_states(create_random_model(tiny.FLAN_CONFIG), batch, ForwardContext())
    assert np.array_equal(hidden[0, 3:], hidden[1, 3:])
    assert not np.allclose(hidden[0, :3], hidden[1, :3])


def test_fused_attention_matches_reference_attention():
    model = create_random_model(tiny.T5_CONFIG)
    batch = parity.build_packed_batch(SOURCES, TARGETS, rows=[[0], [1, 2]], shape=(160, 160))
    expected = compute_decoder_states(model, batch, ForwardContext())
    actual = compute_decoder_states(model, batch, ForwardContext(fused_attention="xla"))
    is_token = batch["target_segments"] > 0
    assert parity.compute_relative_error(actual[is_token], expected[is_token]) < 1e-5


def test_cached_decoding_matches_teacher_forcing_beyond_max_distance(tiny_flan):
    flax_model = FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan)
    model = flax_model.network
    context = ForwardContext()
    source = jnp.asarray(SOURCES[2][None])
    decoder_input = jnp.asarray(SOURCES[0][None])
    length = decoder_input.shape[1]
    assert length > model.config.relative_attention_max_distance
    cross_cache = model.project_encoder_output(model.encode(source, jnp.ones_like(source), context))

    def decode_step(self_cache, position):
        relative_positions = (jnp.arange(length) - position)[None, None]
        hidden, self_cache = model.decode(
            tokens=decoder_input[:, position, None],
            relative_positions=relative_positions,
            mask=relative_positions <= 0,
            encoder_output=cross_cache,
            encoder_mask=source[:, None] > 0,
            context=context,
            cache=DecoderCache(self_cache, position[None]),
        )
        return self_cache, model.compute_logits(hidden)[0, 0]

    config = model.config
    zeros = jnp.zeros((1, length, config.num_heads * config.d_kv))
    empty_cache = [KVCache.from_projections(zeros, zeros, config.num_heads)] * config.num_decoder_layers
    _, actual = jax.lax.scan(decode_step, empty_cache, jnp.arange(length))
    expected = flax_model(source, decoder_input_ids=decoder_input).logits[0]
    assert parity.compute_relative_error(actual, expected) < 1e-5


def test_dropout_is_applied_where_pytorch_applies_it_with_distinct_keys(tiny_flan, monkeypatch):
    source = SOURCES[1][None]
    decoder_input = TARGETS[0][None]
    expected_shapes = []
    actual_shapes = []
    keys = []

    def record_torch_dropout(x, *_args, **_kwargs):
        expected_shapes.append(tuple(x.shape))
        return x

    def record_mask(row_keys, row_shape, _rate):
        actual_shapes.append((len(row_keys), *row_shape))
        keys.append(int(row_keys[0]))
        return True

    monkeypatch.setattr(torch.nn.functional, "dropout", record_torch_dropout)
    parity.load_torch_t5(tiny_flan).train()(torch.tensor(source), decoder_input_ids=torch.tensor(decoder_input))
    monkeypatch.setattr("radt5_jax.kernels.dropout.make_dropout_mask", record_mask)
    model = FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan).network
    context = ForwardContext(row_keys=jnp.ones(1, jnp.uint32), dropout_rate=0.1)
    with jax.disable_jit():
        model.compute_decoder_states(source, source > 0, decoder_input, decoder_input > 0, context)
    assert actual_shapes == expected_shapes
    assert len(set(keys)) == len(keys)
