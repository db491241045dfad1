"""Samples each epoch's examples from a mixture of tasks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from radt5_jax.config.schema import MixtureConfig


def count_examples_per_epoch(
    task_sizes: Sequence[int], config: MixtureConfig, replay_task_count: int = 0
) -> np.ndarray:
    """Returns the number of examples that one epoch samples from each task.

    The epoch size is the sum of `task_sizes` capped at `config.cap`, and `config.temperature` flattens the mixing
    rates. The last `replay_task_count` tasks add `config.replay_ratio` times that size, in equal parts.
    """
    main_task_count = len(task_sizes) - replay_task_count
    capped_sizes = np.minimum(task_sizes[:main_task_count], config.cap or max(task_sizes))
    rates = (capped_sizes / capped_sizes.max()) ** (1 / config.temperature)
    replay_fractions = [config.replay_ratio / replay_task_count for _ in range(replay_task_count)]
    fractions = np.append(rates / rates.sum(), replay_fractions)
    return np.maximum(1, np.round(capped_sizes.sum() * fractions)).astype(int)


def sample_epochs(
    task_sizes: Sequence[int], config: MixtureConfig, seed: Sequence[int], replay_task_count: int = 0
) -> Iterator[np.ndarray]:
    """Yields, without end, each epoch's shuffled indices into the concatenation of the tasks' examples.

    Each task is sampled without replacement, across epochs, and is reshuffled when it is exhausted.
    """
    rng = np.random.default_rng(seed)
    sample_counts = count_examples_per_epoch(task_sizes, config, replay_task_count)
    task_offsets = np.cumsum([0, *task_sizes])
    queues = [np.zeros(0, int) for _ in task_sizes]
    while True:
        samples = []
        for task_index, sample_count in enumerate(sample_counts):
            task_size = task_sizes[task_index]
            shuffle_count = math.ceil((sample_count - len(queues[task_index])) / task_size)
            permutations = [task_offsets[task_index] + rng.permutation(task_size) for _ in range(shuffle_count)]
            queue = np.concatenate([queues[task_index], *permutations])
            samples.append(queue[:sample_count])
            queues[task_index] = queue[sample_count:]
        yield rng.permutation(np.concatenate(samples))
