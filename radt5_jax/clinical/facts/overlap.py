"""Decides whether two phrases are about the same thing."""

import re

from radt5_jax.clinical.facts.claims import Phrase
from radt5_jax.clinical.facts.vocabulary import CHRONIC_WORDS, EXCLUSIVE_SETS, MULTI_ORGAN_FINDINGS, REGION_BY_SITE

_SPINAL_LEVEL = re.compile(r"[ctls]\d{1,2}")


def count_shared_concepts(phrase: Phrase, other: Phrase, finding: str) -> int:
    """Returns how many concepts other than `finding` both phrases have. A shared side counts as one."""
    return len(phrase.concepts & other.concepts - {finding}) + bool(phrase.sides & other.sides)


def is_same_subject(finding: str, phrase: Phrase, other: Phrase) -> bool:
    """Returns whether two phrases about `finding` can refer to one instance: no side, level or organ differs."""
    if has_different_position(phrase, other):
        return False
    if finding not in MULTI_ORGAN_FINDINGS:
        return True
    other_regions = other.regions or {
        REGION_BY_SITE[site] for site in other.sentence_concepts if site in REGION_BY_SITE
    }
    return not _is_disjoint(phrase.regions, other_regions)


def has_different_position(phrase: Phrase, other: Phrase) -> bool:
    """Returns whether the phrases name different sides, spinal levels or members of one of EXCLUSIVE_SETS."""
    return (
        _is_disjoint(phrase.sides, other.sides)
        or any(_is_disjoint(phrase.concepts & words, other.concepts & words) for words in EXCLUSIVE_SETS)
        or _is_disjoint(_get_spinal_levels(phrase), _get_spinal_levels(other))
    )


def is_chronic(phrase: Phrase) -> bool:
    """Returns whether the sentence of `phrase` has a word such as "old" or "stable"."""
    return not phrase.sentence_concepts.isdisjoint(CHRONIC_WORDS)


def _get_spinal_levels(phrase: Phrase) -> set[str]:
    return set(filter(_SPINAL_LEVEL.fullmatch, phrase.concepts))


def _is_disjoint(first: set[str] | frozenset[str], second: set[str] | frozenset[str]) -> bool:
    """Returns whether both sets have members, and none in common."""
    return bool(first and second) and first.isdisjoint(second)
