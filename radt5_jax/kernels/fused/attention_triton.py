"""Triton device code for attention over packed rows, with a relative bias and dropout.

One program handles one block of one head of one row, and visits only the tiles that its examples touch. A head's
projections lie side by side: q, k and v in self-attention, and k and v in cross-attention.
"""

import triton
import triton.language as tl

from radt5_jax.kernels.fused.dropout_triton import compute_keep_mask


@triton.jit
def _load_tile(pointer: tl.tensor, index: tl.tensor, length: int, stride: int, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(pointer + index[:, None] * stride + tl.arange(0, WIDTH)[None, :], index[:, None] < length, 0.0)


@triton.jit
def _store_tile(
    pointer: tl.tensor, index: tl.tensor, tile: tl.tensor, length: int, stride: int, WIDTH: tl.constexpr
) -> None:
    offsets = index[:, None] * stride + tl.arange(0, WIDTH)[None, :]
    tl.store(pointer + offsets, tile.to(pointer.dtype.element_ty), index[:, None] < length)


@triton.jit
def _load_ranges(pointer: tl.tensor, index: tl.tensor, length: int) -> tuple[tl.tensor, tl.tensor]:
    """Returns the start and the stop for each `index`. The range is empty past `length`."""
    return tl.load(pointer + index, index < length, 1 << 20), tl.load(pointer + length + index, index < length, 0)


@triton.jit
def _sum_by_bucket(
    tile: tl.tensor, buckets: tl.tensor, BLOCK: tl.constexpr, PADDED_BUCKET_COUNT: tl.constexpr
) -> tl.tensor:
    """Returns the sums of a [queries, keys] `tile` by bias bucket. `buckets` points at its main diagonal's bucket."""
    offsets = tl.arange(0, BLOCK)
    # Rotating row i left by i turns diagonals into columns. What wraps around lay below the main diagonal.
    columns = offsets[:, None] + offsets[None, :]
    rotated = tl.gather(tile, columns % BLOCK, 1).to(tl.float32)
    upper_sums = tl.sum(tl.where(columns < BLOCK, rotated, 0.0), 0)
    lower_sums = tl.sum(tl.where(columns < BLOCK, 0.0, rotated), 0)
    bucket_ids = tl.arange(0, PADDED_BUCKET_COUNT)[:, None]
    upper = tl.where(tl.load(buckets + offsets)[None, :] == bucket_ids, upper_sums[None, :], 0.0)
    lower = tl.where(tl.load(buckets + offsets - BLOCK)[None, :] == bucket_ids, lower_sums[None, :], 0.0)
    return upper + lower


@triton.jit
def compute_attention_forward(
    queries: tl.tensor,
    key_values: tl.tensor,
    bias: tl.tensor,
    key_ranges: tl.tensor,
    row_keys: tl.tensor,
    head_indices: tl.tensor,
    query_length: int,
    key_length: int,
    head_count: int,
    bias_center: int,
    output: tl.tensor,
    log_normalizers: tl.tensor,
    HEAD_SIZE: tl.constexpr,
    IS_SELF: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    SCORE_SCALE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    KEEP_SCALE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Writes the attention `output` of one block of queries, and the log of each softmax denominator."""
    head = tl.program_id(1)
    row = tl.program_id(2).to(tl.int64)
    QUERY_WIDTH: tl.constexpr = HEAD_SIZE * (3 if IS_SELF else 1)
    KEY_WIDTH: tl.constexpr = HEAD_SIZE * (3 if IS_SELF else 2)
    key_stride = head_count * KEY_WIDTH
    queries += (row * query_length * head_count + head) * QUERY_WIDTH
    keys = key_values + (row * key_length * head_count + head) * KEY_WIDTH + (KEY_WIDTH - 2 * HEAD_SIZE)
    bias += (2 * head + 1) * bias_center
    row_key = tl.load(row_keys + row)

    query_index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    query_tile = _load_tile(queries, query_index, query_length, head_count * QUERY_WIDTH, HEAD_SIZE)
    start, stop = _load_ranges(key_ranges + row * 2 * query_length, query_index, query_length)
    dropout_offset = (tl.load(head_indices + head) * query_length + query_index) * key_length
    maximum = tl.full([BLOCK], -1e30, tl.float32)
    denominator = tl.zeros([BLOCK], tl.float32)
    weighted_sum = tl.zeros([BLOCK, HEAD_SIZE], tl.float32)
    for first_key in range(tl.min(start), tl.max(stop), BLOCK):
        key_index = first_key + tl.arange(0, BLOCK)
        key_tile = _load_tile(keys, key_index, key_length, key_stride, HEAD_SIZE)
        value_tile = _load_tile(keys + HEAD_SIZE, key_index, key_length, key_stride, HEAD_SIZE)
        scores = tl.dot(query_tile, tl.trans(key_tile)) * SCORE_SCALE
        if HAS_BIAS:
            scores += tl.load(bias + key_index[None, :] - query_index[:, None])
        is_allowed = (key_index[None, :] >= start[:, None]) & (key_index[None, :] < stop[:, None])
        scores = tl.where(is_allowed, scores, float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights = tl.exp(scores - new_maximum[:, None])
        rescale = tl.exp(maximum - new_maximum)
        maximum = new_maximum
        denominator = denominator * rescale + tl.sum(weights, 1)
        if THRESHOLD > 0:
            is_kept = compute_keep_mask(row_key, dropout_offset[:, None] + key_index[None, :], THRESHOLD)
            weights = tl.where(is_kept, weights, 0.0)
        weighted_sum = tl.dot(weights.to(value_tile.dtype), value_tile, weighted_sum * rescale[:, None])

    denominator = tl.where(denominator > 0, denominator, 1.0)  # A padding query may have no key.
    output += (row * query_length * head_count + head) * HEAD_SIZE
    output_tile = weighted_sum * (KEEP_SCALE / denominator)[:, None]
    _store_tile(output, query_index, output_tile, query_length, head_count * HEAD_SIZE, HEAD_SIZE)
    log_normalizers += (row * head_count + head) * query_length
    tl.store(log_normalizers + query_index, maximum + tl.log(denominator), query_index < query_length)


@triton.jit
def compute_attention_backward(
    queries: tl.tensor,
    key_values: tl.tensor,
    bias: tl.tensor,
    buckets: tl.tensor,
    key_ranges: tl.tensor,
    query_ranges: tl.tensor,
    row_keys: tl.tensor,
    head_indices: tl.tensor,
    log_normalizers: tl.tensor,
    output_products: tl.tensor,
    output_gradient: tl.tensor,
    query_length: int,
    key_length: int,
    head_count: int,
    bias_center: int,
    query_gradient: tl.tensor,
    key_value_gradient: tl.tensor,
    bucket_gradient: tl.tensor,
    HEAD_SIZE: tl.constexpr,
    IS_SELF: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    SCORE_SCALE: tl.constexpr,
    THRESHOLD: tl.constexpr,
    KEEP_SCALE: tl.constexpr,
    BLOCK: tl.constexpr,
    PADDED_BUCKET_COUNT: tl.constexpr,
) -> None:
    """Writes the gradients of one block of keys and values, or of one block of queries and its share of the bias.

    The first programs of the grid take the query blocks. No two programs write to one address, so the result is
    deterministic. `output_products` holds each query's dot product of its output and `output_gradient`.
    """
    head = tl.program_id(1)
    row = tl.program_id(2).to(tl.int64)
    QUERY_WIDTH: tl.constexpr = HEAD_SIZE * (3 if IS_SELF else 1)
    KEY_WIDTH: tl.constexpr = HEAD_SIZE * (3 if IS_SELF else 2)
    query_stride = head_count * QUERY_WIDTH
    key_stride = head_count * KEY_WIDTH
    output_stride = head_count * HEAD_SIZE
    query_offset = (row * query_length * head_count + head) * QUERY_WIDTH
    key_offset = (row * key_length * head_count + head) * KEY_WIDTH + (KEY_WIDTH - 2 * HEAD_SIZE)
    queries += query_offset
    keys = key_values + key_offset
    output_gradient += (row * query_length * head_count + head) * HEAD_SIZE
    log_normalizers += (row * head_count + head) * query_length
    output_products += (row * head_count + head) * query_length
    bias += (2 * head + 1) * bias_center
    row_key = tl.load(row_keys + row)
    dropout_offset = tl.load(head_indices + head) * query_length * key_length
    query_block_count = tl.cdiv(query_length, BLOCK)

    if tl.program_id(0) < query_block_count:  # Tiles are [queries, keys].
        first_query = tl.program_id(0) * BLOCK
        query_index = first_query + tl.arange(0, BLOCK)
        query_tile = _load_tile(queries, query_index, query_length, query_stride, HEAD_SIZE)
        cotangent_tile = _load_tile(output_gradient, query_index, query_length, output_stride, HEAD_SIZE)
        start, stop = _load_ranges(key_ranges + row * 2 * query_length, query_index, query_length)
        log_normalizer = tl.load(log_normalizers + query_index, query_index < query_length, 0.0)
        output_product = tl.load(output_products + query_index, query_index < query_length, 0.0)
        query_sum = tl.zeros([BLOCK, HEAD_SIZE], tl.float32)
        bucket_sum = tl.zeros([PADDED_BUCKET_COUNT, BLOCK], tl.float32)
        for first_key in range(tl.min(start), tl.max(stop), BLOCK):
            key_index = first_key + tl.arange(0, BLOCK)
            key_tile = _load_tile(keys, key_index, key_length, key_stride, HEAD_SIZE)
            value_tile = _load_tile(keys + HEAD_SIZE, key_index, key_length, key_stride, HEAD_SIZE)
            scores = tl.dot(query_tile, tl.trans(key_tile)) * SCORE_SCALE
            if HAS_BIAS:
                scores += tl.load(bias + key_index[None, :] - query_index[:, None])
            is_allowed = (key_index[None, :] >= start[:, None]) & (key_index[None, :] < stop[:, None])
            weights = tl.exp(tl.where(is_allowed, scores - log_normalizer[:, None], float("-inf")))
            weight_gradient = tl.dot(cotangent_tile, tl.trans(value_tile))
            if THRESHOLD > 0:
                position = dropout_offset + query_index[:, None] * key_length + key_index[None, :]
                is_kept = compute_keep_mask(row_key, position, THRESHOLD)
                weight_gradient = tl.where(is_kept, weight_gradient * KEEP_SCALE, 0.0)
            score_gradient = (weights * (weight_gradient - output_product[:, None])).to(key_tile.dtype)
            query_sum = tl.dot(score_gradient, key_tile, query_sum)
            if HAS_BIAS:
                diagonal = buckets + bias_center + first_key - first_query
                bucket_sum += _sum_by_bucket(score_gradient, diagonal, BLOCK, PADDED_BUCKET_COUNT)
        query_sum *= SCORE_SCALE
        _store_tile(query_gradient + query_offset, query_index, query_sum, query_length, query_stride, HEAD_SIZE)
        if HAS_BIAS:
            bucket_gradient += ((row * head_count + head) * query_block_count + tl.program_id(0)) * PADDED_BUCKET_COUNT
            tl.store(bucket_gradient + tl.arange(0, PADDED_BUCKET_COUNT), tl.sum(bucket_sum, 1))
    else:  # Tiles are [keys, queries].
        key_index = (tl.program_id(0) - query_block_count) * BLOCK + tl.arange(0, BLOCK)
        key_tile = _load_tile(keys, key_index, key_length, key_stride, HEAD_SIZE)
        value_tile = _load_tile(keys + HEAD_SIZE, key_index, key_length, key_stride, HEAD_SIZE)
        start, stop = _load_ranges(query_ranges + row * 2 * key_length, key_index, key_length)
        key_sum = tl.zeros([BLOCK, HEAD_SIZE], tl.float32)
        value_sum = tl.zeros([BLOCK, HEAD_SIZE], tl.float32)
        for first_query in range(tl.min(start), tl.max(stop), BLOCK):
            query_index = first_query + tl.arange(0, BLOCK)
            query_tile = _load_tile(queries, query_index, query_length, query_stride, HEAD_SIZE)
            cotangent_tile = _load_tile(output_gradient, query_index, query_length, output_stride, HEAD_SIZE)
            log_normalizer = tl.load(log_normalizers + query_index, query_index < query_length, 0.0)
            output_product = tl.load(output_products + query_index, query_index < query_length, 0.0)
            scores = tl.dot(key_tile, tl.trans(query_tile)) * SCORE_SCALE
            if HAS_BIAS:
                scores += tl.load(bias + key_index[:, None] - query_index[None, :])
            is_allowed = (query_index[None, :] >= start[:, None]) & (query_index[None, :] < stop[:, None])
            weights = tl.exp(tl.where(is_allowed, scores - log_normalizer[None, :], float("-inf")))
            kept_weights = weights
            weight_gradient = tl.dot(value_tile, tl.trans(cotangent_tile))
            if THRESHOLD > 0:
                position = dropout_offset + query_index[None, :] * key_length + key_index[:, None]
                is_kept = compute_keep_mask(row_key, position, THRESHOLD)
                kept_weights = tl.where(is_kept, weights, 0.0)
                weight_gradient = tl.where(is_kept, weight_gradient * KEEP_SCALE, 0.0)
            score_gradient = (weights * (weight_gradient - output_product[None, :])).to(key_tile.dtype)
            value_sum = tl.dot(kept_weights.to(key_tile.dtype), cotangent_tile, value_sum)
            key_sum = tl.dot(score_gradient, query_tile, key_sum)
        key_gradient = (query_gradient if IS_SELF else key_value_gradient) + key_offset
        _store_tile(key_gradient, key_index, key_sum * SCORE_SCALE, key_length, key_stride, HEAD_SIZE)
        _store_tile(key_gradient + HEAD_SIZE, key_index, value_sum * KEEP_SCALE, key_length, key_stride, HEAD_SIZE)
