"""Chooses the static shapes that decoding compiles for."""

import math
from typing import NamedTuple

import numpy as np

from radt5_jax.decoding.batches import TOKENS_PER_BATCH, group_by_length, plan_small_batch
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.decoding.slots import PoolShape
from radt5_jax.distributed.sharding import Partitioner

_ROWS_PER_POOL = 128  # In the first pool, times the partitioner's `batch_size_multiplier`.
_FIRST_POOL_TARGET_LENGTH = 32
_POOL_GROWTH_FACTOR = 2.5  # Each pool's cache is longer than the previous pool's by this factor, with fewer slots.


class SourceGroup(NamedTuple):
    """Sources of similar length: the pool in which they start, and the shape of their encoder batches."""

    pool_index: int
    row_count: int
    source_length: int
    source_indices: np.ndarray


def plan_pools(
    partitioner: Partitioner, search_config: SearchConfig, source_lengths: np.ndarray
) -> tuple[list[PoolShape], list[SourceGroup]]:
    """Returns the pools that decode sources of `source_lengths`, in migration order, and the groups of sources."""
    indices_by_length = dict(group_by_length(source_lengths))
    shapes = _plan_pool_shapes(partitioner, search_config, min(indices_by_length), max(indices_by_length))
    # Start at the smallest pool that holds all sources at once, if there is one.
    large_enough_count = sum(shape.slot_count >= len(source_lengths) for shape in shapes)
    shapes = shapes[max(0, large_enough_count - 1) :]
    groups = []
    for source_length, source_indices in indices_by_length.items():
        pool_index = next(index for index, shape in enumerate(shapes) if shape.source_length >= source_length)
        max_row_count = TOKENS_PER_BATCH * partitioner.batch_size_multiplier // source_length
        row_count = partitioner.round_up_row_count(min(shapes[pool_index].slot_count // 2, max_row_count))
        groups.append(SourceGroup(pool_index, row_count, source_length, source_indices))
    return shapes, groups


def _plan_pool_shapes(
    partitioner: Partitioner, search_config: SearchConfig, typical_source_length: int, max_source_length: int
) -> list[PoolShape]:
    """Returns the shapes of the pools in migration order. The last fits `max_length` and `max_source_length`."""
    max_cache_length = search_config.hypothesis_count * search_config.config.max_length
    query_count = _estimate_query_count(search_config)
    slot_cost = max(query_count, 2, typical_source_length // 128)  # Long sources count as more queries.
    slot_count = search_config.config.batch_size or _ROWS_PER_POOL * partitioner.batch_size_multiplier // slot_cost
    cache_length = max(_FIRST_POOL_TARGET_LENGTH * query_count, 4 * search_config.hypothesis_count)
    source_length = typical_source_length
    shapes = []
    while True:
        if cache_length * 1.3 >= max_cache_length:  # Too close to the maximum to justify another pool.
            cache_length = max_cache_length
        shapes.append(_make_shape(partitioner, search_config, slot_count, query_count, cache_length, source_length))
        if cache_length >= max_cache_length and source_length >= max_source_length:
            return shapes
        slot_count = int(slot_count / _POOL_GROWTH_FACTOR)
        cache_length = int(cache_length * _POOL_GROWTH_FACTOR)
        source_length = max_source_length


def plan_small_batch_shape(
    partitioner: Partitioner, search_config: SearchConfig, source_count: int, max_source_length: int
) -> PoolShape:
    """Returns the shape that decodes a few sources without migration."""
    batch_size = search_config.config.batch_size
    slot_count, source_length = plan_small_batch(partitioner, source_count, max_source_length, batch_size)
    return _make_shape(
        partitioner,
        search_config,
        slot_count=slot_count,
        query_count=search_config.hypothesis_count,
        cache_length=search_config.hypothesis_count * search_config.config.max_length,
        source_length=source_length,
    )


def _estimate_query_count(search_config: SearchConfig) -> int:
    """Returns the mean number of queries of a search in one step: its beams, or its samples' distinct prefixes."""
    if search_config.config.sample:
        return math.ceil(math.sqrt(search_config.hypothesis_count))
    return search_config.hypothesis_count


def _make_shape(
    partitioner: Partitioner,
    search_config: SearchConfig,
    slot_count: int,
    query_count: int,
    cache_length: int,
    source_length: int,
) -> PoolShape:
    slot_count = partitioner.round_up_row_count(slot_count)
    min_row_count = search_config.hypothesis_count * partitioner.batch_shard_count  # Any one search must fit.
    return PoolShape(slot_count, max(slot_count * query_count, min_row_count), cache_length, source_length)
