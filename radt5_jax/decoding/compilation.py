"""Compiles the programs of a later `generate_sequences` call, without running them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from radt5_jax.decoding import slots
from radt5_jax.decoding.batches import MAX_SMALL_CALL_SIZE
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.pool_shapes import plan_pools
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.decoding.slots import PoolShape


def list_compile_jobs(
    decoding_model: DecodingModel, source_lengths: np.ndarray, search_config: SearchConfig
) -> list[Callable[[], None]]:
    """Returns functions that compile the encoder and the pools for sources of `source_lengths`.

    They hold only the shapes of `decoding_model`, so its arrays can be released or donated meanwhile.
    """
    if len(source_lengths) <= MAX_SMALL_CALL_SIZE:
        return []
    model = jax.tree.map(lambda array: _make_abstract_array(array, array.sharding), decoding_model)
    shapes, groups = plan_pools(model.partitioner, search_config, source_lengths)
    return [
        *(functools.partial(_compile_encoder, model, group.row_count, group.source_length) for group in groups),
        *(functools.partial(_compile_pool, model, shape, search_config.clear_seed()) for shape in shapes),
    ]


def _compile_encoder(model: DecodingModel, row_count: int, source_length: int) -> None:
    tokens = np.zeros((row_count, source_length), np.int32)
    slots.encode_batch.lower(model, tokens, tokens).compile()


def _compile_pool(model: DecodingModel, shape: PoolShape, search_config: SearchConfig) -> None:
    executable = slots.create_slots.lower(model, shape, search_config).compile()
    state = jax.tree.map(_make_abstract_array, executable.out_info, executable.output_shardings)
    is_occupied = np.zeros(shape.slot_count, bool)
    slots.run_searches.lower(model, state, is_occupied, 0, shape.row_count, search_config).compile()


def _make_abstract_array(array: Any, sharding: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)
