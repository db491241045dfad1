"""Minimum Bayes risk reranking of generated candidates. The reference text is never used."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from radt5_jax.clinical.applicability import find_exclusions
from radt5_jax.clinical.facts import summary_flags
from radt5_jax.clinical.rules import RULES
from radt5_jax.config.schema import DecodeConfig
from radt5_jax.evaluation.clinical import compute_observation_f1, detect_observations
from radt5_jax.tasks import RetrievedExample


class Candidate(NamedTuple):
    """A distinct text that the model generated for one input."""

    text: str
    weight: float  # Probability, normalized over the candidates of the same input.
    token_probability: float  # Geometric mean of the token probabilities.
    hit_limit: bool  # Generation stopped at `decode.max_length`, without EOS.


def select_candidate(
    candidates: Sequence[Candidate], findings: str | None, examples: Sequence[RetrievedExample], config: DecodeConfig
) -> tuple[Candidate, float]:
    """Returns the candidate with the highest utility, and a confidence in [0, 1].

    The utility is the expected ROUGE against `candidates` and `examples`, plus label agreement with `findings`,
    minus a penalty for unsupported facts, each weighted by `config`. The last two need `findings`, and label
    agreement applies only to a chest report.
    """
    if config.candidates == 1:
        return candidates[0], candidates[0].token_probability
    from radt5_jax.evaluation.rouge import compute_pairwise_rouge  # Its stemmer takes seconds to import.

    texts = [candidate.text for candidate in candidates]
    example_weight = config.example_weight if examples else 0.0
    pseudo_references = texts + [example.text for example in examples]
    reference_weights = [(1 - example_weight) * candidate.weight for candidate in candidates]
    reference_weights += [example_weight * example.weight for example in examples]
    expected_rouge = compute_pairwise_rouge(texts, pseudo_references) @ reference_weights

    utility = config.consensus_weight * expected_rouge
    if findings is not None and config.label_weight and find_exclusions([findings]) == [None]:
        observations = detect_observations(RULES, [findings, *texts])
        utility += config.label_weight * compute_observation_f1(observations[1:], observations[0])
    if findings is not None and config.fact_weight:
        is_flagged = np.array([bool(summary_flags(text, findings)) for text in texts])
        utility -= config.fact_weight * is_flagged
    best_index = int(utility.argmax())
    return candidates[best_index], min(1.0, float(expected_rouge[best_index]))
