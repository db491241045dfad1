"""Filters the round-trip translations of a sentence, and selects one as its paraphrase."""

import functools
from collections import Counter
from collections.abc import Iterable

from nltk import edit_distance
from spellchecker import SpellChecker

from radt5_jax.clinical.facts import changed_facts
from radt5_jax.data.words import split_words

ACCEPTED = "accepted"
UNCHANGED = "unchanged"
GARBLED = "garbled"
NON_WORD = "non-word"
SIZE = "size"

# As a fraction of the longer text's words. Below it, the output is truncated, hallucinated or not English.
_MIN_WORD_OVERLAP = 1 / 3

# Words of size, severity and extent. Those in one string are interchangeable.
_SIZE_SYNONYMS = (
    "tiny minute punctate trace minimal minimally",
    "small little",
    "smaller smallest",
    "mild mildly slight slightly minor",
    "subtle faint",
    "borderline",
    "moderate moderately medium",
    "large big sizable sizeable",
    "larger bigger largest biggest",
    "huge massive massively giant bulky",
    "severe severely marked markedly pronounced",
    "significant significantly substantial substantially considerable",
    "extensive extensively widespread diffuse diffusely",
    "focal localized",
    "partial partially partly",
    "complete completely total totally",
    "enlarged enlargement enlarging",
    "prominent prominence",
    "wide widened widening",
    "narrow narrowed narrowing",
    "thick thickened thickening",
    "thin thinned thinning",
    "increase increased increasing",
    "decrease decreased decreasing reduced reduction diminished",
    "low",
    "high",
)
_SIZE_INDEX_BY_WORD = {word: index for index, words in enumerate(_SIZE_SYNONYMS) for word in words.split()}


def classify_round_trip(original: str, candidate: str) -> str:
    """Returns `ACCEPTED`, `UNCHANGED`, or the first reason to reject `candidate` as a paraphrase of `original`."""
    original_words = split_words(original)
    candidate_words = split_words(candidate)
    if original_words == candidate_words:
        return UNCHANGED
    common_word_count = (Counter(original_words) & Counter(candidate_words)).total()
    if common_word_count < _MIN_WORD_OVERLAP * max(len(original_words), len(candidate_words)):
        return GARBLED
    if fact_changes := changed_facts(original, candidate):
        return fact_changes[0]
    if _list_sizes(original_words) != _list_sizes(candidate_words):
        return SIZE
    new_words = set(candidate_words) - set(original_words)
    if any(not word.isdigit() and word not in _load_dictionary() for word in new_words):
        return NON_WORD
    return ACCEPTED


def _list_sizes(words: list[str]) -> list[int]:
    """Returns the indices in `_SIZE_SYNONYMS` of `words`, in order, so that two exchanged sizes differ too."""
    return [_SIZE_INDEX_BY_WORD[word] for word in words if word in _SIZE_INDEX_BY_WORD]


@functools.cache
def _load_dictionary() -> SpellChecker:
    return SpellChecker(language="en")


def select_most_edited(original: str, candidates: Iterable[str]) -> str:
    """Returns the candidate with the largest word edit distance from `original`, or `original` if there is none."""
    original_words = split_words(original)
    return max(
        candidates, key=lambda candidate: edit_distance(original_words, split_words(candidate)), default=original
    )
