"""Batch plans for accelerators."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from radt5_jax.batching.cost_model import CPU_COST_MODEL, CostModel
from radt5_jax.batching.plan import make_batch_plan
from radt5_jax.config.schema import MixtureConfig, TrainConfig
from tests.batching.test_plan import length_pairs, list_example_indices, list_steps, sample_lognormal_lengths


def make_plan(source_lengths, target_lengths, cost_model, **train_settings):
    train = TrainConfig(**train_settings)
    task_sizes = [len(source_lengths)]
    return make_batch_plan(source_lengths, target_lengths, task_sizes, train, MixtureConfig(), 0, cost_model=cost_model)


@settings(max_examples=40)
@given(length_pairs, st.integers(1, 300), st.sampled_from([1, 4, 64]), st.sampled_from(["gpu", "tpu"]), st.booleans())
def test_each_example_occurs_once_per_epoch_in_a_row_that_fits_it(pairs, batch_size, shard_count, platform, packing):
    source_lengths, target_lengths = np.array(pairs).T
    cost_model = CostModel.from_hardware(platform, shard_count, has_fused_attention=platform == "gpu")
    plan = make_plan(source_lengths, target_lengths, cost_model, batch_size=batch_size, epochs=2, packing=packing)
    assert Counter(list_example_indices(plan)) == dict.fromkeys(range(len(pairs)), 2)
    for bucket, rows in list_steps(plan):
        for row_index in range(len(rows)):
            assert source_lengths[rows[row_index]].sum() <= bucket.shape.source
            assert target_lengths[rows[row_index]].sum() <= bucket.shape.target
            assert packing or len(rows[row_index]) == 1


@pytest.mark.parametrize(("batch_size", "shard_count"), [(4, 1), (8, 8), (12, 8), (32, 1), (32, 8), (256, 1), (256, 8)])
def test_a_gpu_plan_has_one_shape_and_follows_the_batch_size(batch_size, shard_count):
    cost_model = CostModel.from_hardware("gpu", shard_count, has_fused_attention=True)
    plan = make_plan(*sample_lognormal_lengths(8000), cost_model, batch_size=batch_size)
    assert len(plan.buckets) == 1
    assert 8000 / len(plan) == pytest.approx(batch_size, rel=0.1)


def test_a_large_gpu_batch_divides_across_devices_with_little_padding():
    source_lengths, target_lengths = sample_lognormal_lengths(8000)
    cost_model = CostModel.from_hardware("gpu", 4, has_fused_attention=True)
    (bucket,) = make_plan(source_lengths, target_lengths, cost_model, batch_size=256).buckets
    assert bucket.rows_per_step % 4 == 0
    assert source_lengths.sum() / (len(bucket.rows) * bucket.shape.source) > 0.9


def test_a_short_accelerator_run_compiles_fewer_shapes_than_a_long_one():
    lengths = sample_lognormal_lengths(20_000)
    cost_model = CostModel.from_hardware("gpu", 1, has_fused_attention=False)
    assert len(make_plan(*lengths, CPU_COST_MODEL, epochs=0.1).buckets) > 1
    assert len(make_plan(*lengths, cost_model, epochs=0.1).buckets) == 1
    assert len(make_plan(*lengths, cost_model, epochs=8).buckets) > 1


def test_tpu_rows_fill_128_lanes():
    cost_model = CostModel.from_hardware("tpu", 1, has_fused_attention=False)
    plan = make_plan(*sample_lognormal_lengths(20_000), cost_model, batch_size=64, epochs=8)
    assert len(plan.buckets) > 1
    for bucket in plan.buckets:
        assert bucket.shape.source % 128 == 0
        assert bucket.shape.target % (128 if bucket.shape.target > 128 else 8) == 0
