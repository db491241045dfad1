"""`FlaxT5ForConditionalGeneration`, against PyTorch and against the params of transformers 4's Flax class."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
import transformers
from flax import nnx, serialization
from flax.core import freeze

from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.flax_t5.params import flatten_params
from radt5_jax.inference.loading import open_model
from tests.support import parity, tiny
from tests.support.weights_formats import write_in_format

EXAMPLE_SCRIPT = Path(__file__).parents[2] / "examples/finetune_flax.py"
INPUT_IDS = parity.pad_sequences(parity.create_random_sequences([9, 4, 7, 9]))
DECODER_INPUT_IDS = np.pad(parity.pad_sequences(parity.create_random_sequences([5, 3, 5, 2], seed=1)), ((0, 0), (1, 0)))
BATCH = {
    "input_ids": INPUT_IDS,
    "attention_mask": (INPUT_IDS != 0).astype(int),
    "decoder_input_ids": DECODER_INPUT_IDS,
    "decoder_attention_mask": np.array([[1, 1, 0, 1, 1, 1], [1, 1, 1, 1, 0, 0], [1] * 6, [1, 1, 1, 0, 0, 0]]),
}
TORCH_BATCH = {name: torch.tensor(array) for name, array in BATCH.items()}


@pytest.fixture
def model(tiny_flan):
    return FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan)


@pytest.fixture(scope="module")
def torch_model(tiny_flan):
    return parity.load_torch_t5(tiny_flan)


def assert_close(actual, expected, tolerance=1e-5):
    expected = expected.detach() if isinstance(expected, torch.Tensor) else expected
    assert parity.compute_relative_error(actual, expected) < tolerance


@pytest.mark.parametrize("fixture_name", ["tiny_t5", "tiny_flan"])
def test_logits_and_hidden_states_match_pytorch_at_every_position(request, fixture_name):
    directory = request.getfixturevalue(fixture_name)
    actual = FlaxT5ForConditionalGeneration.from_pretrained(directory, from_pt=True)(**BATCH, output_hidden_states=True)
    expected = parity.load_torch_t5(directory)(**TORCH_BATCH, output_hidden_states=True)
    assert_close(actual.logits, expected.logits)
    assert_close(actual.encoder_last_hidden_state, expected.encoder_last_hidden_state)
    for name in ("encoder_hidden_states", "decoder_hidden_states"):
        for actual_state, expected_state in zip(actual[name], expected[name], strict=True):
            assert_close(actual_state, expected_state)


def test_encode_and_decode_equal_the_call(model):
    encoder_outputs = model.encode(INPUT_IDS, BATCH["attention_mask"], return_dict=False)
    decoded = model.decode(DECODER_INPUT_IDS, encoder_outputs, BATCH["attention_mask"], BATCH["decoder_attention_mask"])
    logits, encoder_last_hidden_state = model(**BATCH, return_dict=False, output_attentions=False)
    np.testing.assert_array_equal(decoded.logits, logits)
    np.testing.assert_array_equal(encoder_outputs[0], encoder_last_hidden_state)


def test_gradients_under_jit_match_pytorch(model, torch_model):
    gradients = jax.jit(jax.grad(lambda params, batch: (model(**batch, params=params)[0] ** 2).mean()))(
        freeze(model.params), BATCH
    )
    torch_model.zero_grad()
    (torch_model(**TORCH_BATCH).logits ** 2).mean().backward()
    assert max(parity.compare_gradients(flatten_params(gradients, model.config), model.config, torch_model)) < 1e-4


def test_dropout_depends_on_train_and_dropout_rng(model, tiny_flan):
    compute_logits = jax.jit(lambda key: model(**BATCH, train=True, dropout_rng=key).logits)
    logits = compute_logits(jax.random.PRNGKey(0))
    np.testing.assert_array_equal(logits, compute_logits(jax.random.PRNGKey(0)))
    assert not np.allclose(logits, compute_logits(jax.random.PRNGKey(1)))
    assert not np.allclose(logits, model(**BATCH).logits)
    without_dropout = FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan, dropout_rate=0)
    np.testing.assert_array_equal(without_dropout(**BATCH, train=True).logits, model(**BATCH).logits)


@pytest.mark.parametrize("fixture_name", ["tiny_t5", "tiny_flan"])
def test_params_equal_the_tree_of_a_flax_checkpoint(request, fixture_name, tmp_path):
    source = request.getfixturevalue(fixture_name)
    directory = write_in_format(parity.load_torch_t5(source), source, tmp_path / "model", "msgpack")
    expected = serialization.msgpack_restore((directory / "flax_model.msgpack").read_bytes())
    jax.tree.map(np.testing.assert_array_equal, FlaxT5ForConditionalGeneration.from_pretrained(source).params, expected)


def test_assigned_and_edited_params_change_the_model(model):
    original_params = jax.tree.map(np.array, model.params)
    logits = model(**BATCH).logits
    model.params["lm_head"]["kernel"] *= 2
    assert_close(model(**BATCH).logits, 2 * logits)
    model.params = original_params | {"lm_head": {"kernel": 4 * original_params["lm_head"]["kernel"]}}
    assert_close(model(**BATCH).logits, 4 * logits)
    assert_close(model(**BATCH, params=original_params).logits, logits)


def test_model_trains_as_an_nnx_module(model):
    def compute_loss(model):
        return (model(**BATCH).logits ** 2).mean()

    initial_loss = compute_loss(model)
    optimizer = nnx.Optimizer(model, optax.sgd(0.01), wrt=nnx.Param)
    optimizer.update(model, nnx.jit(nnx.grad(compute_loss))(model))
    assert compute_loss(model) < initial_loss


def test_bfloat16_computation_keeps_float32_params(model, tiny_flan):
    bfloat16_model = FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan, dtype=jnp.bfloat16)
    output = bfloat16_model(**BATCH)
    assert output.encoder_last_hidden_state.dtype == jnp.bfloat16
    assert bfloat16_model.params["shared"]["embedding"].dtype == jnp.float32
    assert_close(output.logits, model(**BATCH).logits, tolerance=0.1)


def test_generate_matches_pytorch_eagerly_and_under_jit_and_pmap(model, torch_model):
    options = {"num_beams": 2, "max_length": 7, "num_return_sequences": 2}
    expected = parity.truncate_at_eos(
        torch_model.generate(TORCH_BATCH["input_ids"], attention_mask=TORCH_BATCH["attention_mask"], **options)
    )
    params = model.params
    model.params = jax.tree.map(jnp.zeros_like, params)

    def generate(params, input_ids):
        return model.generate(input_ids, attention_mask=input_ids != 0, params=params, **options).sequences

    replicated_generate = jax.pmap(generate, in_axes=(None, 0))
    for sequences in (
        generate(params, INPUT_IDS),
        jax.jit(generate)(params, INPUT_IDS),
        np.concatenate(replicated_generate(params, INPUT_IDS.reshape(2, 2, -1))),
    ):
        assert sequences.shape == (8, 7)
        assert parity.truncate_at_eos(sequences) == expected


def test_generate_returns_an_array_of_the_longest_length_with_padded_sequences(model):
    first_token = model.generate(INPUT_IDS[:1], max_new_tokens=5)[0, 1]
    head = model.params["lm_head"]
    head["kernel"] = head["kernel"].at[:, model.config.eos_token_id].set(2 * head["kernel"][:, first_token])
    token_ids = model.generate(INPUT_IDS[:1].tolist(), max_new_tokens=5)
    assert isinstance(token_ids, np.ndarray)
    assert token_ids.tolist() == [[0, 1]]
    assert token_ids.sequences.tolist() == [[0, 1, 0, 0, 0, 0]]
    assert isinstance(token_ids.max(), np.integer)


def test_samples_depend_on_prng_key_and_differ_between_equal_rows(model):
    def sample(key):
        return model.generate(INPUT_IDS[[0, 0]], prng_key=key, do_sample=True, temperature=5.0, max_length=8).sequences

    samples = sample(jax.random.key(0))
    assert samples[0].tolist() != samples[1].tolist()
    assert samples.tolist() != sample(jax.random.key(1)).tolist()
    assert samples.tolist() == jax.jit(sample)(jax.random.key(0)).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_attentions": True}, "output_attentions"),
        ({"labels": DECODER_INPUT_IDS}, "labels"),
        ({"deterministic": False}, "deterministic"),
        ({"train": True}, "dropout_rng"),
        ({"params": {}}, "params lacks"),
        ({"decoder_input_ids": DECODER_INPUT_IDS - 100}, "negative"),
        ({"input_ids": INPUT_IDS[0]}, r"\[batch, length\]"),
        ({"attention_mask": np.ones((4, 1))}, "attention_mask has the shape"),
    ],
)
def test_call_rejects_arguments_that_it_cannot_honor(model, options, message):
    with pytest.raises(UserError, match=message):
        model(**BATCH | options)


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.2},
        {"forced_bos_token_id": 3},
        {"fact_weight": 1.0},
        {"eos_token_id": 2},
        {"temperature": 0.5},
        {"num_return_sequences": 2},
        {"do_sample": True, "num_beams": 2},
        {"max_length": 5, "max_new_tokens": 5},
        {"seed": 1, "do_sample": True, "prng_key": np.zeros(2, np.uint32)},
    ],
)
def test_generate_rejects_options_that_it_cannot_honor(model, options):
    with pytest.raises(UserError, match=next(iter(options))):
        model.generate(INPUT_IDS, **options)


def test_invalid_settings_and_params_are_rejected(model, tiny_flan, tmp_path):
    with pytest.raises(UserError, match="float16"):
        FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan, dtype=jnp.float16)
    with pytest.raises(UserError, match="revision"):
        FlaxT5ForConditionalGeneration.from_pretrained(tiny_flan, revision="v1")
    with pytest.raises(UserError, match="shared/embedding"):
        model.params = model.params | {"shared": {"embedding": np.zeros((3, 32))}}
    with pytest.raises(UserError, match="push_to_hub"):
        model.save_pretrained(tmp_path, push_to_hub=True)
    with pytest.raises(AttributeError):
        model.config.dropout_rate = 0


def test_saved_directory_has_the_params_the_config_and_the_tokenizer(tiny_flan, tmp_path):
    source = shutil.copytree(tiny_flan, tmp_path / "source")
    config_json = json.loads((source / "config.json").read_text()) | {"dropout_rate": 0.25}
    (source / "config.json").write_text(json.dumps(config_json))
    model = FlaxT5ForConditionalGeneration.from_pretrained(source)
    assert model.config.to_dict() == config_json

    params = jax.tree.map(lambda param: (param / 2).astype(jnp.bfloat16), model.params)
    model.save_pretrained(tmp_path / "saved", params=params)
    torch_model = parity.load_torch_t5(tmp_path / "saved")
    assert_close(model(**BATCH, params=params).logits, torch_model(**TORCH_BATCH).logits)
    for name in ("dropout_rate", "pad_token_id", "eos_token_id", "decoder_start_token_id", "hidden_size"):
        assert getattr(model.config, name) == getattr(torch_model.config, name)
    expected_ids = open_model(str(source)).load_tokenizer().encode(["nodule <5 mm"]).values.tolist()
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")("nodule <5 mm").input_ids == expected_ids
    assert open_model(str(tmp_path / "saved")).load_tokenizer().encode(["nodule <5 mm"]).values.tolist() == expected_ids


def test_example_script_saves_a_model_with_a_lower_loss_in_pytorch(tiny_t5, tiny_data, tmp_path, monkeypatch):
    assert len(EXAMPLE_SCRIPT.read_text().splitlines()) <= 40
    train_path = tiny_data / "summarize/train.jsonl"
    monkeypatch.setattr(sys, "argv", [str(path) for path in (EXAMPLE_SCRIPT, tiny_t5, train_path, tmp_path)])
    runpy.run_path(str(EXAMPLE_SCRIPT))

    records = tiny.read_jsonl(train_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    prompts = [f"summarize: {record['findings']}" for record in records]
    batch = tokenizer(
        prompts, text_target=[record["impression"] for record in records], padding=True, return_tensors="pt"
    )
    batch["labels"][batch["labels"] == 0] = -100
    initial_loss, final_loss = (
        parity.load_torch_t5(directory)(**batch).loss.item() for directory in (tiny_t5, tmp_path)
    )
    assert final_loss < initial_loss - 0.5
