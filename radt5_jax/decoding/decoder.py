"""Parameters that are laid out for prediction."""

from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.kernels.linear import is_weight_matrix, multiply
from radt5_jax.kernels.quantization import QuantizedKernel, quantize_kernel
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.params import Params
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import T5

_FINAL_NORM_SCALE = "decoder/norm/scale"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DecodingModel:
    """A T5 with its kernels converted for prediction, and the context and mesh that it runs with."""

    model: T5
    transposed_head: Array | QuantizedKernel  # [D, V], so that no decoding step transposes the LM head.
    context: ForwardContext
    partitioner: Partitioner = field(metadata={"static": True})

    @classmethod
    def from_params(cls, config: T5Config, params: Params, context: ForwardContext, partitioner: Partitioner) -> Self:
        """Returns the model for `params`, with the precision that `context` selects."""
        params = convert_kernels(params, context)
        head = params["embedding" if config.tied_head else "head"]
        if context.quantize:
            head, params[_FINAL_NORM_SCALE] = _balance_head(head, params[_FINAL_NORM_SCALE])
        return cls(T5.from_params(config, params), _convert_kernel(head.T, context), context, partitioner)

    def compute_logits(self, hidden: Array) -> Array:
        """Returns float32 logits[..., V] for hidden[..., D]."""
        logits = multiply(hidden.reshape(-1, hidden.shape[-1]), self.transposed_head, jnp.float32)
        return logits.reshape(*hidden.shape[:-1], -1)


def convert_kernels(params: Params, context: ForwardContext) -> Params:
    """Returns `params` with the kernels of the layers in `context`'s precision, so that no step converts them."""
    kernels = {name: param for name, param in params.items() if "layers/" in name and is_weight_matrix(name, param)}
    return params | {name: _convert_kernel(kernel, context) for name, kernel in kernels.items()}


@jax.jit
def _balance_head(head: Array, norm_scale: Array) -> tuple[Array, Array]:
    """Returns a head[V, D] and a final norm scale that give the same probabilities, and lose less to rounding.

    The head's columns are centered, which softmax ignores, and their magnitudes move into the norm's scale.
    """
    centered_head = head - head.mean(axis=0)
    magnitudes = centered_head.std(axis=0) + 1e-12
    return centered_head / magnitudes, norm_scale * magnitudes


def _convert_kernel(kernel: Array, context: ForwardContext) -> Array | QuantizedKernel:
    return quantize_kernel(kernel) if context.quantize else kernel.astype(context.dtype)
