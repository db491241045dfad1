"""Converts params between the network's flat dictionary and the nested layout of transformers' Flax T5."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from flax import traverse_util

from radt5_jax.errors import UserError
from radt5_jax.models.params import Params, get_param_shapes
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import T5
from radt5_jax.models.t5.weights import get_torch_name

NestedParams = Mapping[str, Any]  # As in params["encoder"]["block"]["0"]["layer"]["0"]["SelfAttention"]["q"]["kernel"].

_HEAD = "head"  # The only param that the layouts store differently: [V, D] in the network, and [D, V] in transformers.


def nest_params(params: Params, config: T5Config) -> dict[str, Any]:
    """Returns the network's `params` in transformers' layout."""
    values = {_get_flax_path(name, config): value.T if name == _HEAD else value for name, value in params.items()}
    return traverse_util.unflatten_dict(values, sep="/")


def flatten_params(params: NestedParams, config: T5Config) -> Params:
    """Returns `params` in the network's layout. Raises UserError if a key or a shape does not match `config`."""
    if not isinstance(params, Mapping):
        raise UserError(f"params must be a nested dictionary like model.params, got {type(params).__name__}")
    values = {"/".join(map(str, path)): value for path, value in traverse_util.flatten_dict(params).items()}
    flat_params = {}
    for name, abstract_param in get_param_shapes(T5, config).items():
        path = _get_flax_path(name, config)
        if path not in values:
            raise UserError(f"params lacks {path}; it must have the structure of model.params")
        value = jnp.asarray(values.pop(path))
        expected_shape = abstract_param.shape[::-1] if name == _HEAD else abstract_param.shape
        if value.shape != expected_shape:
            raise UserError(f"params has the shape {value.shape} at {path}; expected {expected_shape}")
        flat_params[name] = value.T if name == _HEAD else value
    if values:
        raise UserError(f"params has {min(values)}, which this model does not have")
    return flat_params


def _get_flax_path(name: str, config: T5Config) -> str:
    key, is_transposed = get_torch_name(name, config)
    module_path = key.removesuffix(".weight").replace(".", "/")
    if is_transposed or name == _HEAD:
        return f"{module_path}/kernel"
    return f"{module_path}/weight" if name.endswith("/scale") else f"{module_path}/embedding"
