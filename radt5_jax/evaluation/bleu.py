"""Corpus BLEU from `sacrebleu`, as a function of summed n-gram counts."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from sacrebleu.metrics import BLEU

from radt5_jax.evaluation.statistics import Metric, MetricValues

_SUM_DECIMALS = 6  # Counts that were averaged over seeds have rounding errors, and BLEU tests them for zero.


def make_bleu_metric(predictions: Sequence[str], references: Sequence[str]) -> Metric:
    """Returns the metric `bleu`: the corpus BLEU of `predictions` with sacrebleu's defaults, divided by 100."""
    scorer = BLEU()

    @cache
    def count_ngrams(prediction: str, reference: str) -> list[int]:
        score = scorer.corpus_score([prediction], [[reference]])
        return [score.sys_len, score.ref_len, *score.counts, *score.totals]

    def compute_bleu(sums: np.ndarray) -> float:
        prediction_length, reference_length = map(round, sums[:2].tolist())  # sacrebleu requires integer lengths.
        counts = sums[2:].tolist()
        match_counts, total_counts = counts[: scorer.max_ngram_order], counts[scorer.max_ngram_order :]
        score = BLEU.compute_bleu(match_counts, total_counts, prediction_length, reference_length, scorer.smooth_method)
        return min(score.score / 100, 1.0)

    def reduce_sums(sums: np.ndarray) -> MetricValues:
        return {"bleu": np.apply_along_axis(compute_bleu, -1, sums.round(_SUM_DECIMALS))}

    return Metric(
        np.array([count_ngrams(*pair) for pair in zip(predictions, references, strict=True)], float), reduce_sums
    )


def get_bleu_signature() -> str:
    """Returns sacrebleu's signature of the settings that `make_bleu_metric` uses."""
    return str(BLEU(references=[[""]]).get_signature())  # The signature includes the number of references.
