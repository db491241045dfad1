"""Low-rank adaptation: which params are frozen, and the two factors that each adapted kernel gains.

The factors of the kernel[D, F] at NAME are the params NAME/lora_a[D, R] and NAME/lora_b[R, F]. With a rank of 0 there
are none, and nothing is frozen.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from radt5_jax.config.lora import LoraConfig
from radt5_jax.models.params import Params

# BERT's classifier has no pretrained weights, so it trains in full. Many checkpoints lack the pooler too.
_CLASSIFIER_MODULES = ("heads", "pooler", "features")


class LoraKernel(NamedTuple):
    """The kernel `base + a @ b`. The sum is never formed, so a frozen `base` needs no gradient."""

    base: Array  # [D, F]
    a: Array  # [D, R]
    b: Array  # [R, F], including the scale alpha / rank.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape


def get_factor_names(kernel_name: str) -> tuple[str, str]:
    """Returns the names of the factors A and B of the kernel `kernel_name`."""
    return f"{kernel_name}/lora_a", f"{kernel_name}/lora_b"


def list_adapted_names(names: Iterable[str], lora: LoraConfig) -> list[str]:
    """Returns those of the param `names` that are kernels in `lora.targets`. A gated MLP's gate counts as `wi`."""
    if not lora.rank:
        return []
    leaf_names = {*lora.targets, "gate"} if "wi" in lora.targets else set(lora.targets)
    return [name for name in names if name.removesuffix("/kernel").rpartition("/")[2] in leaf_names]


def list_frozen_names(names: Iterable[str], lora: LoraConfig) -> list[str]:
    """Returns those of the network's param `names` that `lora` does not train."""
    return [name for name in names if lora.rank and name.partition("/")[0] not in _CLASSIFIER_MODULES]


def create_abstract_factors(params: Mapping[str, Any], lora: LoraConfig) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns the shape of each factor for the sharded `params`. It shards the dimension that it has of its kernel."""
    factors = {}
    for name in list_adapted_names(params, lora):
        input_size, output_size = params[name].shape
        mesh = params[name].sharding.mesh
        input_axis, output_axis = params[name].sharding.spec
        a_sharding = NamedSharding(mesh, PartitionSpec(input_axis, None))
        b_sharding = NamedSharding(mesh, PartitionSpec(None, output_axis))
        a_name, b_name = get_factor_names(name)
        factors[a_name] = jax.ShapeDtypeStruct((input_size, lora.rank), jnp.float32, sharding=a_sharding)
        factors[b_name] = jax.ShapeDtypeStruct((lora.rank, output_size), jnp.float32, sharding=b_sharding)
    return factors


def initialize_factors(abstract_params: Mapping[str, Any], lora: LoraConfig, seed: int) -> Params:
    """Returns the factors for the sharded `abstract_params` as PEFT initializes them: A is uniform, and B is zero."""
    factors = {}
    for name, factor in create_abstract_factors(abstract_params, lora).items():
        bound = factor.shape[0] ** -0.5 if name.endswith("lora_a") else 0.0
        values = np.random.default_rng([seed, *name.encode()]).uniform(-bound, bound, factor.shape)
        factors[name] = jax.device_put(values.astype(np.float32), factor.sharding)
    return factors


def attach_factors(params: Params, lora: LoraConfig) -> Params:
    """Returns `params` with each adapted kernel and its factors replaced by one `LoraKernel`."""
    params = dict(params)
    for name in list_adapted_names(params, lora):
        params[name] = _pop_kernel(params, name, lora)
    return params


def merge_factors(params: Params, lora: LoraConfig) -> Params:
    """Adds the product of its factors to each adapted kernel, removes the factors, and returns `params`.

    It modifies `params`, so that each old kernel is freed as soon as it is replaced.
    """
    for name in list_adapted_names(params, lora):
        kernel = _pop_kernel(params, name, lora)
        params[name] = jax.jit(_merge_kernel, out_shardings=kernel.base.sharding)(kernel)
    return params


def _pop_kernel(params: Params, name: str, lora: LoraConfig) -> LoraKernel:
    a_name, b_name = get_factor_names(name)
    return LoraKernel(params.pop(name), params.pop(a_name), params.pop(b_name) * (lora.effective_alpha / lora.rank))


def _merge_kernel(kernel: LoraKernel) -> Array:
    return kernel.base + jnp.matmul(kernel.a, kernel.b, precision="highest")
