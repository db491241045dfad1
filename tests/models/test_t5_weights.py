"""Reading and writing T5 weights in the Hugging Face format."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.models import hub
from tests.support import parity

SOURCES = parity.create_random_sequences([150, 9, 31])
TARGETS = parity.create_random_sequences([4, 140, 12], seed=1)


@pytest.fixture(params=["tiny_t5", "tiny_flan"])
def model_directory(request):
    return request.getfixturevalue(request.param)


def copy_with_tensors(directory, tmp_path, replacements):
    """Returns a copy of `directory` with the tensors in `replacements`. A value of None deletes the tensor."""
    copy = shutil.copytree(directory, tmp_path / "edited")
    tensors = load_file(copy / "model.safetensors") | replacements
    save_file({key: tensor for key, tensor in tensors.items() if tensor is not None}, copy / "model.safetensors")
    return copy


def assert_logits_match(model, torch_model):
    assert parity.compute_logit_error(model, torch_model, SOURCES, TARGETS) < 1e-5


def test_load_and_save_preserves_every_tensor_exactly(model_directory, tmp_path):
    FlaxT5ForConditionalGeneration.from_pretrained(model_directory).save_pretrained(tmp_path)
    expected = load_file(model_directory / "model.safetensors")
    actual = load_file(tmp_path / "model.safetensors")
    assert actual.keys() == expected.keys()
    assert all(np.array_equal(actual[key], expected[key]) for key in expected)


def test_sharded_weights_are_compatible_with_transformers(model_directory, tmp_path, monkeypatch):
    torch_model = parity.load_torch_t5(model_directory)
    torch_model.save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    model = FlaxT5ForConditionalGeneration.from_pretrained(tmp_path)
    assert_logits_match(model, torch_model)

    monkeypatch.setattr(hub, "_MAX_SHARD_BYTES", 20_000)
    model.save_pretrained(tmp_path)
    shard_names = set(json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"].values())
    assert len(shard_names) > 1
    assert {path.name for path in tmp_path.glob("*.safetensors")} == shard_names
    assert_logits_match(model, parity.load_torch_t5(tmp_path))


def test_bfloat16_weights_load_as_float32(tiny_t5, tmp_path):
    parity.load_torch_t5(tiny_t5).bfloat16().save_pretrained(tmp_path)
    model = FlaxT5ForConditionalGeneration.from_pretrained(tmp_path)
    assert_logits_match(model, parity.load_torch_t5(tmp_path).float())


def test_export_preserves_output_scale_with_separate_head(tiny_t5, tmp_path):
    head = np.random.default_rng(0).standard_normal((512, 32), np.float32)
    directory = copy_with_tensors(tiny_t5, tmp_path, {"lm_head.weight": head})
    model = FlaxT5ForConditionalGeneration.from_pretrained(directory)
    model.save_pretrained(tmp_path / "export")
    assert_logits_match(model, parity.load_torch_t5(tmp_path / "export"))


def test_unused_cross_attention_bias_is_ignored(tiny_t5, tmp_path):
    key = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    directory = copy_with_tensors(tiny_t5, tmp_path, {key: np.full((32, 4), 9, np.float32)})
    assert_logits_match(FlaxT5ForConditionalGeneration.from_pretrained(directory), parity.load_torch_t5(tiny_t5))


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"adapter.weight": np.zeros(2, np.float32)}, "unexpected tensor adapter.weight"),
        ({"lm_head.weight": None}, "lm_head.weight is missing"),
        ({"shared.weight": np.zeros((3, 32), np.float32)}, r"shared.weight has shape \(3, 32\); expected \(512, 32\)"),
    ],
)
def test_tensors_that_do_not_match_the_config_are_rejected(tiny_flan, tmp_path, replacements, message):
    with pytest.raises(UserError, match=message):
        FlaxT5ForConditionalGeneration.from_pretrained(copy_with_tensors(tiny_flan, tmp_path, replacements))


def test_unsupported_model_type_is_rejected(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "roberta"}))
    with pytest.raises(UserError, match="model_type is 'roberta'"):
        FlaxT5ForConditionalGeneration.from_pretrained(tmp_path)
