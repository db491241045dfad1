"""Prints, as JSON, the collectives of a train step that is partitioned for a TPU slice's mesh.

libtpu is not needed: XLA's partitioner is the same for all platforms, so the step is compiled for simulated devices.
"""

import json
import re
import sys

import jax

from benchmarks.speed.workloads import generate_openi_like_tokens
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.config.schema import ComputeConfig, MeshConfig, TrainConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.t5.config import T5Config
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep

CONFIG = T5Config(d_model=768, d_ff=3072, num_heads=12, num_layers=1, num_decoder_layers=1)
COLLECTIVE_PATTERN = r"= (.*?) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\("


def main(fsdp_size, tensor_size):
    partitioner = Partitioner.from_devices(jax.devices(), MeshConfig(fsdp=fsdp_size, tensor=tensor_size))
    train = TrainConfig(batch_size=16 * jax.device_count())
    cost_model = CostModel.from_hardware("tpu", jax.device_count(), has_fused_attention=False)
    tokens = generate_openi_like_tokens(10 * train.batch_size)
    batch = StageDataset.from_tokens(*tokens, train, seed=0, cost_model=cost_model).make_abstract_batches(
        partitioner, 1
    )[0]
    context = ForwardContext.from_config(ComputeConfig(), partitioner, "tpu")
    step = TrainStep(
        ModelObjective.from_config(CONFIG, partitioner, context, train), OptimizerConfig.from_config(train)
    )
    program = step.trace(batch).lower().compile().as_text()
    collectives = [{"kind": kind, "shapes": shapes} for shapes, kind in re.findall(COLLECTIVE_PATTERN, program)]
    print(json.dumps({"lengths": [batch["source"].shape[-1], batch["target"].shape[-1]], "collectives": collectives}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
