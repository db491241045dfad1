"""Compiles t5-base's train step for H100s, and estimates its time. It needs the [cuda] extra, but no GPU."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.gpu.cost_model import estimate_seconds, get_h100_devices
from benchmarks.gpu.hlo import Launch, list_launches
from benchmarks.inputs import T5_BASE_CONFIG
from benchmarks.speed import workloads
from radt5_jax.batching.collate import build_batch
from radt5_jax.batching.cost_model import CostModel
from radt5_jax.config.schema import ComputeConfig, MeshConfig, TrainConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.kernels.fused.attention import FORWARD_TILING, AttentionRanges
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.layers import make_segment_mask
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep

_H100_COMPUTE_CAPABILITY = 90
_TILE_SIZE = FORWARD_TILING[0]

TileCounts = dict[tuple[int, int], tuple[float, float]]


def count_tiles(dataset: StageDataset) -> TileCounts:
    """Returns, by query and key length, the mean tiles per row that the query blocks and the key blocks visit."""
    bucket = dataset.plan.buckets[0]
    rows = bucket.rows.take(np.arange(min(32, len(bucket.rows))))
    batch = build_batch(dataset.sources, dataset.targets, rows, bucket.shape, len(rows))
    source_segments = jnp.asarray(batch["source_segments"])
    target_segments = jnp.asarray(batch["target_segments"])
    masks = [
        make_segment_mask(source_segments, source_segments),
        jnp.tril(make_segment_mask(target_segments, target_segments)),
        make_segment_mask(target_segments, source_segments),
    ]
    tile_counts = {}
    for mask in masks:
        ranges = jax.device_get(AttentionRanges.from_mask(mask))
        tile_counts[mask.shape[1], mask.shape[2]] = (
            _count_block_tiles(ranges.key_ranges),
            _count_block_tiles(ranges.query_ranges),
        )
    return tile_counts


def _count_block_tiles(ranges: np.ndarray) -> float:
    block_starts = np.arange(0, ranges.shape[-1], _TILE_SIZE)
    starts = np.minimum.reduceat(ranges[:, 0], block_starts, axis=1)
    stops = np.maximum.reduceat(ranges[:, 1], block_starts, axis=1)
    return float(np.ceil(np.maximum(stops - starts, 0) / _TILE_SIZE).sum(axis=1).mean())


def count_attention_flops(launch: Launch, tile_counts: TileCounts) -> float:
    """Returns the FLOPs of the tiles that `launch` visits, or 0 if it is not a fused attention kernel."""
    if not launch.name.startswith("compute_attention"):
        return 0.0
    (row_count, query_length, _), (_, key_length, _) = launch.input_shapes[:2]
    query_tile_count, key_tile_count = tile_counts[query_length, key_length]
    product_count = 2 * query_tile_count
    if launch.name.endswith("backward"):
        product_count = 3 * query_tile_count + 4 * key_tile_count
    return row_count * T5_BASE_CONFIG.num_heads * product_count * 2 * _TILE_SIZE**2 * T5_BASE_CONFIG.d_kv


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--long", action="store_true", help="reports of 300 to 512 tokens, not Open-i's lengths")
    parser.add_argument("--devices", type=int, default=1, help="the number of GPUs, which form the mesh's FSDP axis")
    parser.add_argument("--layers", type=int, default=T5_BASE_CONFIG.num_layers)
    parser.add_argument("--top", type=int, default=12, help="how many of the slowest kinds of launch to list")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    jax.config.update("jax_platforms", "cpu")
    train = TrainConfig(batch_size=arguments.batch_size)
    if arguments.long:
        sources, targets = workloads.generate_long_report_tokens()
    else:
        sources, targets = workloads.generate_openi_like_tokens(80 * train.batch_size)
    cost_model = CostModel.from_hardware("gpu", arguments.devices, has_fused_attention=True)
    dataset = StageDataset.from_tokens(sources, targets, train, seed=0, cost_model=cost_model)

    partitioner = Partitioner.from_devices(get_h100_devices(arguments.devices), MeshConfig(fsdp=arguments.devices))
    context = ForwardContext.from_config(ComputeConfig(), partitioner, "gpu")
    context = context.enable_fused_kernels(partitioner, _H100_COMPUTE_CAPABILITY)
    config = replace(T5_BASE_CONFIG, num_layers=arguments.layers, num_decoder_layers=arguments.layers)
    step = TrainStep(
        ModelObjective.from_config(config, partitioner, context, train), OptimizerConfig.from_config(train)
    )
    (batch,) = dataset.make_abstract_batches(partitioner, 1)
    start_time = time.process_time()
    executable = step.trace(batch).lower().compile({"xla_gpu_autotune_level": 0})  # Autotuning needs a device.
    compile_seconds = time.process_time() - start_time

    launches = list_launches(executable.as_text() or "")
    tile_counts = count_tiles(dataset)
    milliseconds: defaultdict[str, float] = defaultdict(float)
    for launch in launches:
        dtype, shape = launch.outputs[0]
        seconds = estimate_seconds(launch, count_attention_flops(launch, tile_counts))
        milliseconds[f"{launch.name} -> {dtype}{shape}"] += 1e3 * seconds
    gigabytes = sum(launch.byte_count for launch in launches) / 1e9
    _, row_count, source_length = batch["source"].shape
    print(f"{row_count} rows of {source_length} + {batch['target'].shape[-1]} tokens")
    print(f"{len(sources) / len(dataset.plan):.0f} examples per step; compiled in {compile_seconds:.0f} CPU seconds")
    print(f"{sum(milliseconds.values()):.1f} ms estimated; {len(launches)} launches; {gigabytes:.1f} GB moved")
    for description in sorted(milliseconds, key=milliseconds.__getitem__, reverse=True)[: arguments.top]:
        print(f"{milliseconds[description]:7.2f} ms  {description}")


if __name__ == "__main__":
    main()
