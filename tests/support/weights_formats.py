"""Writes a PyTorch model of transformers in each weights format that transformers 4 wrote."""

import json
import re
import shutil

import numpy as np
import safetensors.numpy
import torch
from flax import serialization, traverse_util

FORMATS = ("safetensors", "bin", "legacy_bin", "msgpack", "flax_safetensors")
_FILE_NAMES = {"bin": "pytorch_model.bin", "legacy_bin": "pytorch_model.bin", "msgpack": "flax_model.msgpack"}


def convert_to_flax(torch_model):
    """Returns the parameters of the Flax counterpart of `torch_model`, keyed by their path joined with `/`."""
    params = {}
    for name, parameter in torch_model.named_parameters():  # A tied parameter is listed once.
        module_name, _, leaf = name.rpartition(".")
        module = torch_model.get_submodule(module_name)
        array = parameter.detach().numpy()
        if leaf == "weight":
            leaves = {torch.nn.Linear: "kernel", torch.nn.Embedding: "embedding", torch.nn.LayerNorm: "scale"}
            leaf = leaves.get(type(module), "weight")
        params["/".join([*module_name.split("."), leaf])] = np.ascontiguousarray(array.T if leaf == "kernel" else array)
    return params


def write_in_format(torch_model, source_directory, directory, weights_format, shard_count=1):
    """Copies the config and tokenizer of `source_directory` to `directory`, and adds the weights of `torch_model`."""
    shutil.copytree(source_directory, directory, ignore=shutil.ignore_patterns("*.safetensors"))
    is_flax = weights_format in ("msgpack", "flax_safetensors")
    tensors = convert_to_flax(torch_model) if is_flax else torch_model.state_dict()
    file_name = _FILE_NAMES.get(weights_format, "model.safetensors")
    weight_map = {}
    for shard_index in range(shard_count):
        shard = dict(list(tensors.items())[shard_index::shard_count])
        shard_name = re.sub(r"\.", f"-{shard_index + 1:05}-of-{shard_count:05}.", file_name)
        _write_file(shard, directory / (shard_name if shard_count > 1 else file_name), weights_format)
        weight_map |= dict.fromkeys(shard, shard_name)
    if shard_count > 1:
        (directory / f"{file_name}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return directory


def _write_file(tensors, path, weights_format):
    if weights_format == "msgpack":
        path.write_bytes(serialization.to_bytes(traverse_util.unflatten_dict(tensors, sep="/")))
    elif weights_format == "flax_safetensors":
        arrays = {key.replace("/", "."): array for key, array in tensors.items()}
        safetensors.numpy.save_file(arrays, path, {"format": "flax"})
    elif weights_format == "safetensors":
        safetensors.numpy.save_file({key: tensor.numpy() for key, tensor in tensors.items()}, path, {"format": "pt"})
    else:
        torch.save(tensors, path, _use_new_zipfile_serialization=weights_format == "bin")
