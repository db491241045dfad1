"""Tests of batch plans, including their bucket selection."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.batching.plan import make_batch_plan
from radt5_jax.config.schema import MixtureConfig, TrainConfig
from radt5_jax.inference.loading import open_model
from radt5_jax.tasks import TASKS
from radt5_prep.archives import open_archive
from radt5_prep.importers.openi import read_openi

length_pairs = st.lists(st.tuples(st.integers(1, 2048), st.integers(1, 512)), min_size=1, max_size=120)


def sample_lognormal_lengths(example_count):
    rng = np.random.default_rng(0)
    source_lengths = rng.lognormal(4, 0.5, example_count).clip(2, 2048).astype(int)
    target_lengths = rng.lognormal(2.3, 0.9, example_count).clip(1, 512).astype(int)
    return source_lengths, target_lengths


def make_single_task_plan(source_lengths, target_lengths, seed=0, **train_settings):
    task_sizes = [len(source_lengths)]
    train_config = TrainConfig(**train_settings)
    return make_batch_plan(source_lengths, target_lengths, task_sizes, train_config, MixtureConfig(), seed)


def list_steps(plan):
    return [plan.get_step(step_index) for step_index in range(len(plan))]


def list_example_indices(plan):
    return np.concatenate([rows.values for _, rows in list_steps(plan)]).tolist()


@given(length_pairs, st.integers(1, 40), st.integers(1, 3), st.integers(1, 4), st.booleans())
def test_each_example_occurs_once_per_epoch_in_a_row_that_fits_it(pairs, batch_size, epochs, max_buckets, packing):
    source_lengths, target_lengths = np.array(pairs).T
    plan = make_single_task_plan(
        source_lengths, target_lengths, batch_size=batch_size, epochs=epochs, max_buckets=max_buckets, packing=packing
    )
    assert Counter(list_example_indices(plan)) == dict.fromkeys(range(len(pairs)), epochs)
    assert len(plan.buckets) <= max_buckets
    for bucket, rows in list_steps(plan):
        assert 1 <= len(rows) <= bucket.rows_per_step
        for row_index in range(len(rows)):
            row = rows[row_index]
            assert source_lengths[row].sum() <= bucket.shape.source
            assert target_lengths[row].sum() <= bucket.shape.target
            assert packing or len(row) == 1


@given(length_pairs, st.integers(1, 40), st.integers(1, 50))
def test_steps_take_precedence_over_epochs(pairs, batch_size, step_count):
    plan = make_single_task_plan(*np.array(pairs).T, batch_size=batch_size, steps=step_count, epochs=9)
    assert len(plan) == step_count


def test_fractional_epoch_repeats_no_example():
    example_indices = list_example_indices(make_single_task_plan(*sample_lognormal_lengths(1000), epochs=0.37))
    assert len(example_indices) == len(set(example_indices)) == 370


@pytest.mark.parametrize("batch_size", [8, 32, 128])
def test_batch_size_is_the_mean_example_count_per_step(batch_size):
    plan = make_single_task_plan(*sample_lognormal_lengths(6000), batch_size=batch_size)
    assert 6000 / len(plan) == pytest.approx(batch_size, rel=0.15)


def test_seed_determines_the_example_order():
    def compute_order(seed):
        return list_example_indices(make_single_task_plan(*sample_lognormal_lengths(500), seed=seed))

    assert compute_order(seed=1) == compute_order(seed=1)
    assert compute_order(seed=1) != compute_order(seed=2)


def test_steps_of_each_bucket_are_spread_over_the_stage():
    plan = make_single_task_plan(*sample_lognormal_lengths(8000))
    assert len(plan.buckets) > 1
    for bucket_index in range(len(plan.buckets)):
        step_indices = np.flatnonzero(plan.step_order[:, 0] == bucket_index)
        assert step_indices.mean() / len(plan) == pytest.approx(0.5, abs=0.1)


@pytest.mark.slow
def test_openi_batches_have_at_most_10_percent_padding(real_data):
    with open_archive(real_data / "openi") as archive:
        records = read_openi(archive).splits["train"]
    task = TASKS["summarize"]
    tokenizer = open_model("google-t5/t5-small", require_weights=False).load_tokenizer()
    source_lengths = tokenizer.encode(map(task.format_source, records)).lengths
    target_lengths = tokenizer.encode(map(task.format_target, records)).lengths
    plan = make_single_task_plan(source_lengths, target_lengths, epochs=3)
    token_count = 3 * (source_lengths.sum() + target_lengths.sum())
    capacity = sum(bucket.rows_per_step * sum(bucket.shape) for bucket, _ in list_steps(plan))
    assert token_count / capacity >= 0.9
