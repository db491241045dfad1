"""ROUGE scores from `rouge-score`, with cached stemming."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from types import SimpleNamespace

import numpy as np
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from rouge_score.tokenize import tokenize

from radt5_jax.evaluation.statistics import Metric, make_mean_metric

ROUGE_TYPES = ("rouge1", "rouge2", "rougeL", "rougeLsum")

_SCORE_FIELDS_BY_SUFFIX = {"": "fmeasure", "_precision": "precision", "_recall": "recall"}
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+")
_CACHED_STEMMER = SimpleNamespace(stem=lru_cache(100_000)(PorterStemmer().stem))


def make_rouge_metric(
    predictions: Sequence[str], references: Sequence[str], rouge_types: Sequence[str] = ROUGE_TYPES
) -> Metric:
    """Returns the mean F-measure, precision and recall of `predictions` for each of `rouge_types`.

    The values are named like `rouge2`, `rouge2_precision` and `rouge2_recall`.
    """
    tokenizer = SimpleNamespace(tokenize=cache(lambda text: tokenize(text, _CACHED_STEMMER)))
    scorer = RougeScorer(rouge_types, tokenizer=tokenizer)

    @cache
    def score_pair(reference: str, prediction: str) -> dict:
        # rougeLsum splits sentences at line breaks, which T5 cannot generate.
        return scorer.score(_SENTENCE_BOUNDARY.sub("\n", reference), _SENTENCE_BOUNDARY.sub("\n", prediction))

    example_scores = [score_pair(*pair) for pair in zip(references, predictions, strict=True)]
    columns = {
        rouge_type + suffix: [getattr(scores[rouge_type], field) for scores in example_scores]
        for suffix, field in _SCORE_FIELDS_BY_SUFFIX.items()
        for rouge_type in rouge_types
    }
    return make_mean_metric(columns)


def compute_pairwise_rouge(texts: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """Returns the mean of the ROUGE-1 and ROUGE-2 F-measures of every pair, as [texts, references].

    A pair costs only two set intersections.
    """
    reference_ngrams = [_extract_ngrams(reference) for reference in references]
    rows = []
    for text in texts:
        text_ngrams = _extract_ngrams(text)
        rows.append([sum(map(_compute_f_measure, text_ngrams, ngrams)) / 2 for ngrams in reference_ngrams])
    return np.array(rows)


def _compute_f_measure(predicted: frozenset, expected: frozenset) -> float:
    return 2 * len(predicted & expected) / max(1, len(predicted) + len(expected))


@lru_cache(10_000)
def _extract_ngrams(text: str) -> tuple[frozenset, frozenset]:
    """Returns the stemmed unigrams and bigrams of `text`."""
    stems = tokenize(text, _CACHED_STEMMER)
    return _enumerate_occurrences(Counter(stems)), _enumerate_occurrences(Counter(itertools.pairwise(stems)))


def _enumerate_occurrences(counts: Counter) -> frozenset:
    """Returns (n-gram, occurrence index) pairs, so that a set intersection gives ROUGE's clipped match count."""
    return frozenset((ngram, occurrence) for ngram, count in counts.items() for occurrence in range(count))
