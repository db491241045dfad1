"""Every weights format gives the same parameters, and a bad file is an error before anything is loaded."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import BertForMaskedLM

import radt5_jax
from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.inference.loading import open_model, validate_checkpoint
from radt5_jax.models.hub import download_snapshot
from tests.support import commands, parity
from tests.support.weights_formats import FORMATS, write_in_format

# Its Flax class passes `a_max` to `jnp.clip`, which JAX has removed.
SAVE_WITH_TRANSFORMERS_4 = """
import sys, jax.numpy as jnp, transformers
clip = jnp.clip
jnp.clip = lambda x, a_min=None, a_max=None: clip(x, a_min, a_max)
model = transformers.FlaxT5ForConditionalGeneration.from_pretrained(sys.argv[1], from_pt=True)
model.save_pretrained(sys.argv[2], max_shard_size="40KB")
"""


def assert_params_equal(actual_model, expected_model):
    jax.tree.map(np.testing.assert_array_equal, *map(commands.load_params, (actual_model, expected_model)))


@pytest.mark.parametrize("shard_count", [1, 3])
@pytest.mark.parametrize("weights_format", FORMATS)
@pytest.mark.parametrize("fixture_name", ["tiny_t5", "tiny_flan", "tiny_bert"])
def test_every_format_gives_the_same_params(fixture_name, weights_format, shard_count, request, tmp_path):
    source = request.getfixturevalue(fixture_name)
    load_torch_model = BertForMaskedLM.from_pretrained if fixture_name == "tiny_bert" else parity.load_torch_t5
    directory = write_in_format(load_torch_model(source), source, tmp_path / "model", weights_format, shard_count)
    assert_params_equal(directory, source)


@pytest.mark.parametrize("weights_format", ["bin", "msgpack"])
def test_params_are_sharded_and_outlive_their_file(tiny_flan, weights_format, tmp_path):
    directory = write_in_format(parity.load_torch_t5(tiny_flan), tiny_flan, tmp_path / "model", weights_format)
    params = open_model(str(directory)).load_params(parity.create_partitioner(4, fsdp=2, tensor=2))
    jax.block_until_ready(params)
    [path] = directory.glob("*_model.*")
    path.write_bytes(bytes(path.stat().st_size))
    jax.tree.map(np.testing.assert_array_equal, params, commands.load_params(tiny_flan))


@pytest.mark.release
def test_t5_small_gives_the_same_logits_and_text_in_every_format(tmp_path):
    source = download_snapshot("google-t5/t5-small", ["*.json", "spiece.model", "model.safetensors"])
    torch_model = parity.load_torch_t5(source)
    tokenizer = open_model(str(source)).load_tokenizer()
    sources = tokenizer.encode(["translate English to German: The heart is enlarged."])
    targets = tokenizer.encode(["Das Herz ist vergrößert."])
    expected_text = tokenizer.decode(parity.generate_with_torch(torch_model, sources, max_length=12))
    assert "Herz" in expected_text[0]
    for weights_format, shard_count in [("safetensors", 2), ("bin", 1), ("bin", 2), ("msgpack", 1), ("msgpack", 2)]:
        directory = write_in_format(torch_model, source, tmp_path / "model", weights_format, shard_count)
        model = FlaxT5ForConditionalGeneration.from_pretrained(directory)
        assert parity.compute_logit_error(model, torch_model, sources, targets) < 1e-4
        assert tokenizer.decode(parity.generate_with_jax(model, sources, max_length=12)) == expected_text
        shutil.rmtree(directory)


@pytest.mark.release
def test_shards_that_the_flax_class_of_transformers_4_saved_give_the_same_params(tiny_flan, tmp_path):
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(Path(sys.prefix, "transformers4"))}
    subprocess.run([sys.executable, "-c", SAVE_WITH_TRANSFORMERS_4, tiny_flan, tmp_path], env=env, check=True)
    assert len(list(tmp_path.glob("flax_model-*.msgpack"))) > 1
    assert_params_equal(tmp_path, tiny_flan)


def test_export_converts_a_flax_checkpoint_for_pytorch(tiny_flan, tmp_path):
    torch_model = parity.load_torch_t5(tiny_flan)
    directory = write_in_format(torch_model, tiny_flan, tmp_path / "model", "msgpack")
    export = radt5_jax.export(directory, out=tmp_path / "export")
    torch.testing.assert_close(parity.load_torch_t5(export).state_dict(), torch_model.state_dict(), rtol=0, atol=0)


@pytest.fixture
def directory_without_weights(tiny_t5, tmp_path):
    return shutil.copytree(tiny_t5, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickle_with_code_runs_nothing(directory_without_weights, is_zip, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    path = directory_without_weights / "pytorch_model.bin"
    torch.save({"shared.weight": Payload()}, path, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(UserError, match=r"pytorch_model.bin holds code.*mkdir"):
        open_model(str(directory_without_weights))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize("weights_format", FORMATS)
def test_truncated_file_fails_validation(tiny_t5, weights_format, tmp_path):
    directory = write_in_format(parity.load_torch_t5(tiny_t5), tiny_t5, tmp_path / "model", weights_format)
    validate_checkpoint(str(directory))
    [path] = directory.glob("*model.*")
    for size in (path.stat().st_size - 100, 0):
        os.truncate(path, size)
        with pytest.raises(UserError, match=f"{path.name}.* corrupt"):
            validate_checkpoint(str(directory))


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("README.md", "", "has no weights: expected model.safetensors or pytorch_model.bin or flax_model.msgpack"),
        ("pytorch_model.bin", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("flax_model.msgpack", "7", "is not a Flax checkpoint"),
        ("pytorch_model.bin.index.json", "[]", "'weight_map'"),
        ("model.safetensors.index.json", json.dumps({"weight_map": {"a": "missing"}}), "the shard 'missing'"),
        ("model.safetensors.index.json", json.dumps({"weight_map": {"a": "../model/config.json"}}), "in its directory"),
        ("config.json", "[]", "expected a JSON object"),
    ],
)
def test_invalid_file_fails_validation(directory_without_weights, file_name, content, message):
    (directory_without_weights / file_name).write_text(content)
    with pytest.raises(UserError, match=message):
        validate_checkpoint(str(directory_without_weights))


def test_quantized_weights_fail_validation(tiny_t5, directory_without_weights):
    tensors = load_file(tiny_t5 / "model.safetensors")
    tensors["shared.weight"] = tensors["shared.weight"].astype(np.int8)
    save_file(tensors, directory_without_weights / "model.safetensors")
    with pytest.raises(UserError, match=r"shared\.weight has dtype I8"):
        validate_checkpoint(str(directory_without_weights))
