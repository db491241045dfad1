"""Decides whether training on a CPU uses bfloat16."""

from dataclasses import replace

from radt5_jax.console import log_info
from radt5_jax.distributed import multihost
from radt5_jax.distributed.cpu_features import has_bfloat16_instructions
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import ModelConfig, get_family

_MIN_MODEL_SIZE = 256  # A narrower model spends little of its time in matrix products.


def select_training_dtype(dtype: str, config: ModelConfig, platform: str, context: ForwardContext) -> ForwardContext:
    """Returns `context` in bfloat16 if the setting `dtype` is "auto" and every host's CPU multiplies in it natively.

    Prediction keeps `context`, so that it gives the text that PyTorch gives for the export.
    """
    if dtype != "auto" or platform != "cpu" or get_family(config).get_dimensions(config).d_model < _MIN_MODEL_SIZE:
        return context
    if not multihost.all_gather_int(has_bfloat16_instructions()).all():
        return context
    log_info("training in bfloat16, since this CPU has avx512_bf16; compute.dtype=float32 turns that off")
    return replace(context, dtype="bfloat16")
