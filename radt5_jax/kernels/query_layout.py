"""The mapping between the rows of a decoding step's dense layers and the queries of its attention layers.

Attention needs K query positions for each of N inputs, but only some of them are in use. The dense layers compute only
those, as R rows on each of G batch shards.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class QueryLayout(NamedTuple):
    """Gather indices in both directions. An unused row or query refers to an arbitrary valid one."""

    row_indices: Array  # int[N, K]: each query's row within its shard.
    query_indices: Array  # int[G, R]: each row's query among the N / G * K of its shard.

    @classmethod
    def from_counts(cls, query_counts: Array, max_query_count: int, row_count: int) -> "QueryLayout":
        """Returns the layout of the first query_counts[G, N / G] queries of each input, in `row_count` rows a shard."""
        shard_count = len(query_counts)
        is_used = (jnp.arange(max_query_count) < query_counts[..., None]).reshape(shard_count, -1)
        row_indices = jnp.clip(jnp.cumsum(is_used, axis=1) - 1, 0, row_count - 1)
        query_indices = jnp.argsort(~is_used, axis=1, stable=True)[:, :row_count]
        return cls(row_indices.reshape(-1, max_query_count), query_indices)


def expand_rows(rows: Array, layout: QueryLayout | None) -> Array:
    """Returns rows[G, R, ...] as queries[N, K, ...]. Without a `layout`, the rows are the queries."""
    if layout is None:
        return rows
    queries = gather_rows(rows, layout.row_indices.reshape(len(rows), -1))
    return queries.reshape(*layout.row_indices.shape, *rows.shape[2:])


def compact_queries(queries: Array, layout: QueryLayout | None) -> Array:
    """Returns queries[N, K, ...] as rows[G, R, ...]. Without a `layout`, the queries are the rows."""
    if layout is None:
        return queries
    return gather_rows(queries.reshape(len(layout.query_indices), -1, *queries.shape[2:]), layout.query_indices)


def gather_rows(values: Array, indices: Array) -> Array:
    """Returns values[n, indices[n, i], ...] for each n and i."""
    return jax.vmap(lambda row, row_indices: row[row_indices])(values, indices)
