from dataclasses import replace

import jax
import numpy as np
import pytest

from radt5_jax.batching.buckets import RowShape
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.t5.config import T5Config
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.pipeline.dry_run import MAX_MEMORY_FRACTION
from radt5_jax.stages.memory import estimate_memory
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep
from tests.support import parity

T5_SMALL = T5Config()
T5_BASE = T5Config(d_model=768, d_ff=3072, num_heads=12, num_layers=12, num_decoder_layers=12)
FLAN_T5 = replace(
    T5_SMALL, d_ff=1024, num_heads=6, feed_forward_proj="gated-gelu", tied_head=False, scaled_output=False
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "mesh", "row_count", "shape", "remat", "micro_batch_count", "optimizer_name"),
    [
        pytest.param(T5_BASE, {"fsdp": 4}, 16, (256, 64), False, 1, "adamw", marks=pytest.mark.release),
        (T5_SMALL, {}, 24, (320, 32), False, 1, "adafactor"),
        pytest.param(T5_SMALL, {"fsdp": 4}, 48, (448, 96), True, 1, "adamw", marks=pytest.mark.release),
        pytest.param(FLAN_T5, {"fsdp": 2, "tensor": 2}, 48, (192, 16), False, 3, "adamw", marks=pytest.mark.release),
    ],
)
def test_estimate_is_within_the_dry_run_margin_of_xla(
    config, mesh, row_count, shape, remat, micro_batch_count, optimizer_name
):
    partitioner = parity.create_partitioner(4, **mesh)
    objective = ModelObjective(config, partitioner, ForwardContext(dropout_rate=0.1, remat=remat))
    optimizer = OptimizerConfig(optimizer_name, weight_decay=0.01, clip_norm=1.0)
    sequences = parity.create_random_sequences([2])

    def build_rows(row_indices):
        return parity.build_packed_batch(sequences, sequences, [[0]], shape, row_indices)

    batch = partitioner.make_global_batch(build_rows, row_count, micro_batch_count)
    (executable,) = TrainStep(objective, optimizer).compile([jax.tree.map(np.asarray, batch)])
    analysis = executable.memory_analysis()
    xla_bytes = (
        analysis.argument_size_in_bytes
        + analysis.temp_size_in_bytes
        + analysis.output_size_in_bytes
        - analysis.alias_size_in_bytes
    )
    ratio = sum(estimate_memory(objective, optimizer, RowShape(*shape), row_count, micro_batch_count)) / xla_bytes
    print(f"estimate / XLA's analysis: {ratio:.2f}")
    # Below MAX_MEMORY_FRACTION, the dry run would accept a step that does not fit.
    assert MAX_MEMORY_FRACTION <= ratio <= 1.25
