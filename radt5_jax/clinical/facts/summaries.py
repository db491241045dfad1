"""Finds the claims of a summary that its findings contradict or do not support."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from radt5_jax.clinical.anatomy import classify_text
from radt5_jax.clinical.facts.claims import BOTH_SIDES, Claim, ClaimSet, Phrase, extract_claims, get_lateralities
from radt5_jax.clinical.facts.flags import CHANGED_CERTAINTY, FLIPPED_NEGATION, UNSUPPORTED_FINDING, WRONG_SIDE, Flag
from radt5_jax.clinical.facts.normality import flag_normal_statements
from radt5_jax.clinical.facts.numbers import Measurement, extract_measurements, flag_numbers
from radt5_jax.clinical.facts.overlap import count_shared_concepts, is_chronic, is_same_subject
from radt5_jax.clinical.facts.vocabulary import DIRECT_FINDINGS, RESTRICTIVE_WORDS, is_possible_finding, stem_word
from radt5_jax.clinical.lines import STATEMENT_END
from radt5_jax.clinical.mentions import OBSERVATION_BY_FINDING
from radt5_jax.clinical.observations import NEGATIVE, POSITIVE, UNCERTAIN

# These support each other, because an impression may name the cause of an opacity that the findings only describe.
_OPACITY_OBSERVATIONS = {"Lung Opacity", "Consolidation", "Pneumonia", "Atelectasis", "Edema"}
_GROUP_BY_FINDING = OBSERVATION_BY_FINDING | {"fibrosis": "Lung Opacity"}
_INFERENCE = re.compile(r"consistent|compatible|keeping|suspicious|appearance|features|borderline|/")
_WEAK_HEDGE = re.compile(r"possibl|questionabl|equivocal|\bmay\b|might|exclude")
_ACUTE = stem_word("acute")


class _Evidence(NamedTuple):
    """The facts of a source text."""

    claim_set: ClaimSet
    claims_by_finding: dict[str, list[Claim]]
    measurements: list[Measurement]
    is_chest: bool


def summary_flags(summary: str, findings: str, reference: str | None = None) -> list[Flag]:
    """Returns a flag for each claim of `summary` that neither `findings` nor `reference` supports, sorted by span."""
    evidence = _collect_evidence(f"{findings}\n{STATEMENT_END}\n{reference}" if reference else findings)
    claim_set = extract_claims(summary)
    flags = {
        Flag(kind, claim.start, claim.end)
        for claim in claim_set.claims
        if claim.is_explicit and (kind := _check_claim(claim, evidence))
    }
    flags.update(flag_normal_statements(claim_set, evidence.claim_set))
    flags.update(flag for phrase in claim_set.phrases for flag in _flag_sides(phrase, evidence.claim_set.phrases))
    flags.update(flag_numbers(extract_measurements(summary, claim_set.phrases), evidence.measurements))
    return sorted(flags, key=lambda flag: (flag.start, flag.end, flag.kind))


@lru_cache(maxsize=2_000)  # Every candidate and every baseline is checked against the same report.
def _collect_evidence(source: str) -> _Evidence:
    claim_set = extract_claims(source)
    claims_by_finding = defaultdict(list)
    for claim in claim_set.claims:
        claims_by_finding[claim.finding].append(claim)
    measurements = extract_measurements(source, claim_set.phrases)
    return _Evidence(claim_set, dict(claims_by_finding), measurements, is_chest=classify_text(source) is not False)


def _check_claim(claim: Claim, evidence: _Evidence) -> str | None:
    """Returns the kind of flag that `claim` deserves, or None."""
    mentions = evidence.claims_by_finding.get(claim.finding, [])
    comparable = [other for other in mentions if is_same_subject(claim.finding, claim.phrase, other.phrase)]
    affirmations = [other for other in comparable if other.state != NEGATIVE]
    denials = [other for other in comparable if other.state == NEGATIVE]
    if claim.state == NEGATIVE:
        supporting = [other for other in denials if _is_covered_by(claim, other)]
        opposing = [other for other in affirmations if _is_denied_by(other, claim)]
    else:
        supporting, opposing = affirmations, denials
    opposing = [other for other in opposing if other.is_explicit]
    if claim.finding == "cardiomegaly" and claim.state == UNCERTAIN:
        opposing = []  # A heart at the upper limit of normal is also called borderline.
    if _find_best_overlap(claim, opposing) > _find_best_overlap(claim, supporting):
        return FLIPPED_NEGATION
    if claim.state == NEGATIVE:
        return None
    if _has_other_certainty(claim, affirmations):
        return CHANGED_CERTAINTY
    is_mentioned = any(other.state != NEGATIVE for other in mentions)
    return UNSUPPORTED_FINDING if not is_mentioned and _needs_support(claim, evidence) else None


def _find_best_overlap(claim: Claim, others: Iterable[Claim]) -> int:
    """Returns the most concepts that `claim` shares with any of `others`, or -1 if there are none."""
    return max((count_shared_concepts(claim.phrase, other.phrase, claim.finding) for other in others), default=-1)


def _is_covered_by(denial: Claim, source_denial: Claim) -> bool:
    """Returns whether `source_denial` is as broad as `denial`. "No other fracture" does not cover "no fracture"."""
    covered_sides = source_denial.phrase.sides or BOTH_SIDES
    extra_restrictions = (source_denial.phrase.concepts & RESTRICTIVE_WORDS) - denial.phrase.sentence_concepts
    return covered_sides >= (denial.phrase.sides or BOTH_SIDES) and not extra_restrictions


def _is_denied_by(affirmation: Claim, denial: Claim) -> bool:
    """Returns whether `denial` includes `affirmation`. "No new nodule" does not include "stable nodule"."""
    if _ACUTE in denial.phrase.concepts and is_chronic(affirmation.phrase):
        return False
    return denial.phrase.concepts & RESTRICTIVE_WORDS <= affirmation.phrase.concepts | {denial.finding}


def _has_other_certainty(claim: Claim, affirmations: list[Claim]) -> bool:
    """Returns whether `claim` states what the source only suspects, or doubts what the source states."""
    states = {other.state for other in affirmations if other.is_explicit}
    if claim.state == POSITIVE:
        return states == {UNCERTAIN} and not _INFERENCE.search(claim.phrase.text)
    is_stated = states == {POSITIVE} and not any(_INFERENCE.search(other.phrase.text) for other in affirmations)
    return is_stated and claim.is_listed and _WEAK_HEDGE.search(claim.phrase.text) is not None


def _needs_support(claim: Claim, evidence: _Evidence) -> bool:
    """Returns whether `claim` is a chest observation or a directly seen finding that nothing in `evidence` explains.

    Other findings need no support, because an impression may name a diagnosis that the findings only describe.
    """
    if not claim.is_listed:
        return False
    if not (claim.finding in DIRECT_FINDINGS or (evidence.is_chest and claim.finding in OBSERVATION_BY_FINDING)):
        return False
    for other in evidence.claim_set.claims:
        if other.state != NEGATIVE:
            observations = {_GROUP_BY_FINDING.get(name, name) for name in (claim.finding, other.finding)}
            if len(observations) == 1 or observations <= _OPACITY_OBSERVATIONS:
                return False
    return True


def _flag_sides(phrase: Phrase, source_phrases: list[Phrase]) -> Iterator[Flag]:
    """Yields a flag for each side term of `phrase` that the most similar of `source_phrases` contradict."""
    source_sides = frozenset().union(*(other.sides for other in source_phrases)) if phrase.sides else frozenset()
    for term in phrase.terms:
        if term.role == "side" and source_sides:
            sides = get_lateralities([term])
            if not sides & source_sides or any(_is_side_contradicted(phrase, side, source_phrases) for side in sides):
                yield Flag(WRONG_SIDE, term.start, term.end)


def _is_side_contradicted(phrase: Phrase, side: str, source_phrases: list[Phrase]) -> bool:
    """Returns whether `phrase` resembles a source phrase about the other side more than any that allows `side`."""
    if _is_negative(phrase):
        return False  # "No right effusion" agrees with "left effusion".
    best_allowing = best_contradicting = 0
    for other in source_phrases:
        if _is_negative(other):
            continue
        shared = phrase.concepts & other.concepts
        score = sum(2 if is_possible_finding(concept) or " " in concept else 1 for concept in shared)
        if side in (other.sides or other.sentence_sides or BOTH_SIDES):
            best_allowing = max(best_allowing, score)
        elif score > 1 or shared == phrase.concepts:
            best_contradicting = max(best_contradicting, score)
    return best_contradicting > best_allowing


def _is_negative(phrase: Phrase) -> bool:
    states = {term.state for term in phrase.terms if term.role in ("finding", "word")}
    return phrase.is_normal or (NEGATIVE in states and not any(term.role == "negation prefix" for term in phrase.terms))
