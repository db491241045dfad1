"""Summed cross-entropy over a large vocabulary, without materializing all logits at once.

Shapes: B rows, T target tokens, D model size, V vocabulary size, C chunks.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

LogitsFunction = Callable[[Array, Array], Array]  # Maps (hidden[..., D], kernel) to float32 logits[..., V].

MAX_LOGITS_PER_CHUNK = 2**27  # Per device: 512 MiB of float32.


@jax.custom_vjp
def compute_cross_entropy(logits: Array, targets: Array, weights: Array) -> Array:
    """Returns the sum of the cross-entropies of float32 logits[..., V] and int targets[...], times weights[...].

    Only `logits` receives a gradient.
    """
    loss, _ = _cross_entropy_fwd(logits, targets, weights)
    return loss


def _cross_entropy_fwd(logits: Array, targets: Array, weights: Array) -> tuple[Array, tuple[Array, ...]]:
    log_normalizer = jax.nn.logsumexp(logits, axis=-1)
    target_logits = _gather_targets(logits, targets)
    loss = ((log_normalizer - target_logits) * weights).sum()
    return loss, (logits, log_normalizer, targets, weights)


def _cross_entropy_bwd(residuals: tuple[Array, ...], cotangent: Array) -> tuple[Array, None, None]:
    """Makes one pass over the logits. Autodiff would store their exponentials and emit a scatter."""
    logits, log_normalizer, targets, weights = residuals
    probabilities = jnp.exp(logits - log_normalizer[..., None])
    logit_gradients = probabilities - jax.nn.one_hot(targets, logits.shape[-1])
    return logit_gradients * (cotangent * weights)[..., None], None, None


compute_cross_entropy.defvjp(_cross_entropy_fwd, _cross_entropy_bwd)


def compute_chunk_count(rows_per_device: int, target_length: int, vocab_size: int) -> int:
    """Returns the smallest divisor of `target_length` whose chunks have at most MAX_LOGITS_PER_CHUNK logits.

    Returns `target_length` if no divisor is large enough.
    """
    logit_count = rows_per_device * target_length * vocab_size
    for chunk_count in range(1, target_length):
        if target_length % chunk_count == 0 and logit_count <= chunk_count * MAX_LOGITS_PER_CHUNK:
            return chunk_count
    return target_length


def compute_chunked_cross_entropy(
    logits_fn: LogitsFunction, chunk_count: int, hidden: Array, kernel: Array, targets: Array, weights: Array
) -> Array:
    """Returns `compute_cross_entropy(logits_fn(hidden, kernel), targets, weights)`, in `chunk_count` chunks.

    hidden[B, T, D] is split along T, which no mesh axis shards. `chunk_count` must divide T.
    """
    if chunk_count == 1:
        return compute_cross_entropy(logits_fn(hidden, kernel), targets, weights)
    return _sum_chunk_losses(logits_fn, kernel, *_split_into_chunks(chunk_count, hidden, targets, weights))


def compute_log_likelihoods(
    logits_fn: LogitsFunction, chunk_count: int, hidden: Array, kernel: Array, targets: Array
) -> Array:
    """Returns the log-probability of each of targets[B, T] under `logits_fn(hidden, kernel)`, in chunks along T."""

    def score_chunk(chunk: tuple[Array, ...]) -> Array:
        chunk_hidden, chunk_targets = chunk
        return _gather_targets(jax.nn.log_softmax(logits_fn(chunk_hidden, kernel)), chunk_targets)

    log_likelihoods = jax.lax.map(score_chunk, _split_into_chunks(chunk_count, hidden, targets))
    return log_likelihoods.swapaxes(0, 1).reshape(targets.shape)


def _gather_targets(values: Array, targets: Array) -> Array:
    """Returns the entry of values[..., V] at each of targets[...]."""
    return jnp.take_along_axis(values, targets[..., None], axis=-1)[..., 0]


def _split_into_chunks(chunk_count: int, *arrays: Array) -> tuple[Array, ...]:
    """Reshapes each array from [B, T, ...] to [C, B, T / C, ...]."""
    return tuple(array.reshape(len(array), chunk_count, -1, *array.shape[2:]).swapaxes(0, 1) for array in arrays)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_chunk_losses(logits_fn: LogitsFunction, kernel: Array, hidden: Array, targets: Array, weights: Array) -> Array:
    loss, _ = _sum_chunk_losses_fwd(logits_fn, kernel, hidden, targets, weights)
    return loss


def _sum_chunk_losses_fwd(
    logits_fn: LogitsFunction, kernel: Array, hidden: Array, targets: Array, weights: Array
) -> tuple[Array, tuple[Array, Array]]:
    """Computes each chunk's gradients in the forward pass, so that its logits are neither stored nor recomputed."""

    def compute_chunk_loss(kernel: Array, hidden: Array, targets: Array, weights: Array) -> Array:
        return compute_cross_entropy(logits_fn(hidden, kernel), targets, weights)

    def accumulate_chunk(gradient_sum: Array, chunk: tuple[Array, Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        loss, gradients = jax.value_and_grad(compute_chunk_loss, argnums=(0, 1))(kernel, *chunk)
        kernel_gradient, hidden_gradient = gradients
        return gradient_sum + kernel_gradient, (loss, hidden_gradient)

    kernel_gradient, chunk_results = jax.lax.scan(accumulate_chunk, jnp.zeros_like(kernel), (hidden, targets, weights))
    losses, hidden_gradient = chunk_results
    return losses.sum(), (kernel_gradient, hidden_gradient)


def _sum_chunk_losses_bwd(
    _logits_fn: LogitsFunction, gradients: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array, None, None]:
    kernel_gradient, hidden_gradient = ((gradient * cotangent).astype(gradient.dtype) for gradient in gradients)
    return kernel_gradient, hidden_gradient, None, None


_sum_chunk_losses.defvjp(_sum_chunk_losses_fwd, _sum_chunk_losses_bwd)
