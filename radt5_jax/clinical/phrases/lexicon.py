"""Expands the phrase lists into one lookup table."""

import re
from collections.abc import Iterator
from itertools import product

from radt5_jax.clinical.phrases.chest import OBSERVATION_PHRASES, ORGAN_PHRASES
from radt5_jax.clinical.phrases.findings import OTHER_FINDING_PHRASES
from radt5_jax.clinical.phrases.grammar import GRAMMAR_PHRASES, SIDE_PHRASES, SIZE_PHRASES


def _expand_phrases(patterns: str) -> Iterator[tuple[str, ...]]:
    """Yields the words of each spelling of the comma-separated `patterns`."""
    for pattern in patterns.split(","):
        alternatives = [segment.split("|") for segment in re.split(r"[()]", pattern)]
        for segments in product(*alternatives):
            yield tuple("".join(segments).split())


def _build_lexicon() -> dict[tuple[str, ...], tuple[str, str]]:
    """Returns a phrase's words -> its role and name. If a phrase has several entries, the last one applies."""
    finding_phrases: dict[str, str] = {}
    for patterns_by_name in (*OBSERVATION_PHRASES.values(), OTHER_FINDING_PHRASES):
        finding_phrases |= patterns_by_name
    phrases_by_role = {"finding": finding_phrases, "organ": ORGAN_PHRASES, "size": SIZE_PHRASES, "side": SIDE_PHRASES}

    lexicon = {}
    for role, patterns_by_name in phrases_by_role.items():
        for name, patterns in patterns_by_name.items():
            for words in _expand_phrases(patterns):
                lexicon[words] = (role, name)
    for role, patterns in GRAMMAR_PHRASES.items():
        for words in _expand_phrases(patterns):
            lexicon[words] = (role, words[0])
    return lexicon


LEXICON = _build_lexicon()
PHRASE_PREFIXES = {words[:length] for words in LEXICON for length in range(1, len(words))}
