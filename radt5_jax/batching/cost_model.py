"""The costs that the batch planner minimizes, in units of one source token's compute."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# An estimate: ten seconds of compilation, at half a million tokens per second.
_ACCELERATOR_COMPILE_COST = 5_000_000
_ACCELERATOR_MIN_ROWS_PER_STEP = 8  # An accelerator's plan often has one bucket, which alone must match the batch size.
_ATTENTION_LENGTH = 1024  # The row length at which unfused attention costs as much as the rest of a layer.
_TPU_LANE_COUNT = 128


@dataclass(frozen=True)
class CostModel:
    """The properties of the hardware that a run was started on. The defaults describe a CPU.

    `run.json` stores the fields, so that a run has the same plan wherever it resumes.
    """

    compile_cost: int = 8_000  # Of each row shape. The default is about two steps at batch size 32.
    min_rows_per_step: int = 2  # A step needs several rows, or its example count could not follow the batch size.
    length_multiple: int = 1  # Of source rows, and of target rows that are longer than it.
    batch_shard_count: int = 1
    has_fused_attention: bool = False  # Its cost depends on the examples' lengths, and not on the row's.

    @classmethod
    def from_hardware(cls, platform: str, batch_shard_count: int, *, has_fused_attention: bool) -> Self:
        """Returns the costs on `platform`, whose mesh splits each step's rows into `batch_shard_count` shards."""
        if platform == "cpu":
            return cls()
        return cls(
            compile_cost=_ACCELERATOR_COMPILE_COST * batch_shard_count,
            min_rows_per_step=max(_ACCELERATOR_MIN_ROWS_PER_STEP, cls.min_rows_per_step * batch_shard_count),
            length_multiple=_TPU_LANE_COUNT if platform == "tpu" else 1,
            batch_shard_count=batch_shard_count,
            has_fused_attention=has_fused_attention,
        )

    def estimate_row_cost(self, source_length: np.ndarray | int, target_length: np.ndarray | int) -> np.ndarray:
        """Returns the compute cost of one row with these padded lengths."""
        encoder_cost = source_length * (1 + source_length / _ATTENTION_LENGTH)
        decoder_cost = target_length * (1.5 + (source_length + target_length) / _ATTENTION_LENGTH)
        return np.asarray(encoder_cost + decoder_cost)

    def is_aligned(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> np.ndarray:
        """Returns whether each row shape conforms to `length_multiple`."""
        is_target_aligned = (target_lengths < self.length_multiple) | (target_lengths % self.length_multiple == 0)
        return (source_lengths % self.length_multiple == 0) & is_target_aligned


CPU_COST_MODEL = CostModel()
