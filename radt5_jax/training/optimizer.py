"""The optimizers and the learning-rate schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import optax
from jax import Array

from radt5_jax.config.schema import TrainConfig
from radt5_jax.kernels.linear import is_weight_matrix
from radt5_jax.training.row_warmup import RowWarmup


@dataclass(frozen=True)
class OptimizerConfig:
    """The optimizer settings that a compiled step depends on.

    The learning rate is an argument of the step instead, so that stages can share one executable.
    """

    name: str
    weight_decay: float
    clip_norm: float | None
    scale_by_parameter_rms: bool = False
    row_warmup: RowWarmup | None = None

    @classmethod
    def from_config(cls, config: TrainConfig, row_warmup: RowWarmup | None = None) -> Self:
        """Returns the optimizer settings of a recipe's `train` section."""
        return cls(config.optimizer, config.weight_decay, config.clip_norm, config.scale_by_parameter_rms, row_warmup)

    def make_transformation(self, learning_rate: Array | float) -> optax.GradientTransformation:
        """Returns gradient clipping followed by AdamW or Adafactor at `learning_rate`."""
        clipping = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        if self.name == "adamw":
            optimizer = optax.adamw(learning_rate, weight_decay=self.weight_decay, mask=_make_weight_decay_mask)
        else:
            optimizer = optax.adafactor(
                learning_rate,
                multiply_by_parameter_scale=self.scale_by_parameter_rms,
                weight_decay_rate=self.weight_decay * learning_rate,  # Optax does not scale it by the learning rate.
                weight_decay_mask=_make_weight_decay_mask,
            )
        if self.row_warmup:
            optimizer = self.row_warmup.wrap_optimizer(optimizer)
        return optax.chain(clipping, optimizer)


def _make_weight_decay_mask(params: Mapping[str, Any]) -> dict[str, bool]:
    return {name: is_weight_matrix(name, param) for name, param in params.items()}


def count_warmup_steps(config: TrainConfig, step_count: int) -> int:
    """Returns `config.warmup_steps` if it is set, and otherwise `config.warmup_fraction` of `step_count`."""
    return round(config.warmup_fraction * step_count) if config.warmup_steps is None else config.warmup_steps


def compute_learning_rate(config: TrainConfig, step_index: int, step_count: int) -> float:
    """Returns the learning rate at the zero-based `step_index`. It is nonzero at the first and the last step too."""
    warmup_step_count = count_warmup_steps(config, step_count)
    if step_index < warmup_step_count:
        return config.learning_rate * (step_index + 1) / warmup_step_count
    decay_fraction = (step_index - warmup_step_count) / (step_count - warmup_step_count)
    decay_factors = {
        "linear": 1 - decay_fraction,
        "cosine": (1 + math.cos(math.pi * decay_fraction)) / 2,
        "rsqrt": math.sqrt(max(warmup_step_count, 1) / (step_index + 1)),
        "constant": 1.0,
    }
    return config.learning_rate * decay_factors[config.decay]
