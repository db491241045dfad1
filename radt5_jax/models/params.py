"""Networks are constructed with abstract parameters, and receive their values from a flat dictionary."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import nnx, traverse_util

Params = dict[str, Any]  # Keyed by attribute path, such as "encoder/layers/0/attention/q". Checkpoints store the keys.


def create_abstract_param(*shape: int) -> nnx.Param:
    """Returns a float32 parameter that has `shape` but no value, and so allocates no memory."""
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32))


class AbstractNetwork(nnx.Module):
    """The base class of networks whose constructor takes a config and creates only abstract parameters."""

    def __init__(self, config: Any) -> None:
        self.config = config

    @classmethod
    def from_params(cls, config: Any, params: Mapping[str, Any]) -> Self:
        """Returns the network for `config`, with the values in `params`."""
        graphdef, state = nnx.split(cls(config))
        nnx.replace_by_pure_dict(state, traverse_util.unflatten_dict(dict(params), sep="/"))
        return nnx.merge(graphdef, state)

    @property
    def params(self) -> Params:
        """The parameter values, keyed by attribute path."""
        flat_state = nnx.to_flat_state(nnx.state(self))
        return {"/".join(map(str, path)): variable.get_value() for path, variable in flat_state}


@functools.cache
def get_param_shapes(network_class: type[AbstractNetwork], config: Any) -> Mapping[str, jax.ShapeDtypeStruct]:
    """Returns the shape and dtype of each parameter of `network_class` for `config`. The result is cached."""
    return network_class(config).params
