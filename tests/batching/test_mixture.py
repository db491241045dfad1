"""Tests of sampling from a mixture of tasks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.batching.mixture import count_examples_per_epoch, sample_epochs
from radt5_jax.config.schema import MixtureConfig


@pytest.mark.parametrize(
    ("config", "expected_counts"),
    [
        (MixtureConfig(), [900, 100]),
        (MixtureConfig(temperature=2), [750, 250]),
        (MixtureConfig(cap=400, temperature=2), [333, 167]),
    ],
)
def test_cap_is_applied_before_temperature(config, expected_counts):
    assert count_examples_per_epoch([900, 100], config).tolist() == expected_counts


def test_replay_tasks_add_equal_counts_regardless_of_their_sizes():
    counts = count_examples_per_epoch([900, 100, 7, 5000], MixtureConfig(replay_ratio=0.2), replay_task_count=2)
    assert counts.tolist() == [900, 100, 100, 100]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.none() | st.integers(1, 60), st.floats(0.5, 10))
def test_each_task_is_sampled_without_replacement(task_sizes, cap, temperature):
    epochs = sample_epochs(task_sizes, MixtureConfig(cap=cap, temperature=temperature), seed=[0])
    sample_counts = np.zeros(sum(task_sizes))
    for _ in range(4):
        np.add.at(sample_counts, next(epochs), 1)
        for task_counts in np.split(sample_counts, np.cumsum(task_sizes)[:-1]):
            assert np.ptp(task_counts) <= 1
