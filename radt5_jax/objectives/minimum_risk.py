"""Minimum-risk training: a weighted sum of the reference's cross-entropy and the expected cost of the candidates.

An example's target is its reference followed by its candidates. Each is a sequence that ends in EOS. Shapes: B rows,
T target tokens.
"""

import jax
import jax.numpy as jnp
from jax import Array

from radt5_jax.kernels.cross_entropy import LogitsFunction, compute_chunked_cross_entropy, compute_log_likelihoods
from radt5_jax.models.layers import make_segment_mask

REFERENCE_COST = -1  # The sentinel in `costs` that marks the tokens of a reference.

_MASKED_SCORE = -1e9


def compute_minimum_risk_loss(
    log_probabilities: Array, sequence_ids: Array, segments: Array, costs: Array, risk_weight: float
) -> Array:
    """Returns `risk_weight * risk + (1 - risk_weight) * cross_entropy`, summed over the examples.

    All arrays are [B, T]. `segments` identifies each token's example, `sequence_ids` its reference or candidate, and
    `costs` holds that sequence's cost. The risk is the expected cost under the softmax of the mean log-probabilities of
    an example's candidates.
    """
    is_token = segments > 0
    is_same_sequence = make_segment_mask(sequence_ids, sequence_ids)
    sequence_scores = (is_same_sequence * log_probabilities[:, None, :]).sum(axis=-1) / is_same_sequence.sum(axis=-1)

    # The first token of each candidate represents it in the softmax.
    previous_ids = jnp.pad(sequence_ids, ((0, 0), (1, 0)))[:, :-1]
    is_candidate_start = is_token & (costs != REFERENCE_COST) & (sequence_ids != previous_ids)
    softmax_mask = make_segment_mask(segments, segments) & is_candidate_start[:, None, :]
    log_normalizer = jax.nn.logsumexp(jnp.where(softmax_mask, sequence_scores[:, None, :], _MASKED_SCORE), axis=-1)
    probabilities = jnp.exp(jnp.where(is_candidate_start, sequence_scores - log_normalizer, 0))
    risk = (probabilities * costs * is_candidate_start).sum()

    is_reference = is_token & (costs == REFERENCE_COST)
    reference_log_likelihood = (log_probabilities * is_reference).sum()
    return risk_weight * risk - (1 - risk_weight) * reference_log_likelihood


def compute_chunked_minimum_risk_loss(
    logits_fn: LogitsFunction,
    chunk_count: int,
    hidden: Array,
    kernel: Array,
    targets: Array,
    *,
    sequence_ids: Array,
    segments: Array,
    costs: Array,
    risk_weight: float,
) -> Array:
    """Returns `compute_minimum_risk_loss` for `targets` under `logits_fn(hidden, kernel)`, in `chunk_count` chunks.

    The loss has the same gradient as a cross-entropy with per-token weights, which can be computed in chunks.
    """
    log_probabilities = compute_log_likelihoods(
        logits_fn, chunk_count, jax.lax.stop_gradient(hidden), jax.lax.stop_gradient(kernel), targets
    )
    loss, log_probability_gradients = jax.value_and_grad(compute_minimum_risk_loss)(
        log_probabilities, sequence_ids, segments, costs, risk_weight
    )
    token_weights = -log_probability_gradients
    surrogate_loss = compute_chunked_cross_entropy(logits_fn, chunk_count, hidden, kernel, targets, token_weights)
    # The result has the value of `loss` and the gradient of `surrogate_loss`.
    return loss + (surrogate_loss - jax.lax.stop_gradient(surrogate_loss))
