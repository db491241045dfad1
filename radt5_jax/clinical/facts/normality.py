"""Checks statements such as "the menisci are intact" and "normal study", which deny findings without naming them."""

import re
from collections.abc import Iterator

from radt5_jax.clinical.facts.claims import ENLARGEMENT, Claim, ClaimSet, Phrase
from radt5_jax.clinical.facts.flags import FLIPPED_NEGATION, Flag
from radt5_jax.clinical.facts.overlap import has_different_position, is_chronic, is_same_subject
from radt5_jax.clinical.facts.vocabulary import URGENT_FINDINGS, get_concepts
from radt5_jax.clinical.observations import NEGATIVE, POSITIVE

# A word of a normal statement -> the only findings that it denies.
_DENIED_FINDINGS = {
    re.compile(r"size|calib|diameter"): {ENLARGEMENT, "aneurysm"},
    re.compile(r"intact"): {"tear", "fracture", "laceration", "dissection"},
    re.compile(r"patent"): {"thrombus", "occlusion", "stenosis", "embolism", "obstruction"},
    re.compile(r"clear"): {"opacity", "infiltrate", "consolidation", "pneumonia", "edema", "mass", "effusion"},
}
_EXCEPTION = re.compile(r"otherwise|other|remain(?:der|ing)|rest of|apart|aside|except")
_WHOLE_STUDY_CONCEPTS = frozenset(
    concept
    for word in ("acute", "head", "brain", "pelvis", "pelvic", "knee", "significant")
    for concept in get_concepts(word)
)
_GENERAL_DENIAL = re.compile(r"finding|disease|process|pathology|injury")


def flag_normal_statements(summary: ClaimSet, source: ClaimSet) -> Iterator[Flag]:
    """Yields a flag where one of `summary` and `source` calls a site normal and the other has a finding there."""
    summary_findings = _list_stated_findings(summary)
    source_findings = _list_stated_findings(source)
    source_normals = [phrase for phrase in source.phrases if phrase.is_normal]
    for claim in summary_findings:
        if any(_is_denied(claim, normal) for normal in source_normals) and not _is_reported(claim, source):
            yield Flag(FLIPPED_NEGATION, claim.start, claim.end)

    for phrase in summary.phrases:
        if _is_all_clear(phrase):
            is_flipped = not summary_findings and _has_urgent_finding(source_findings) and not _has_all_clear(source)
        elif phrase.is_normal and not any(_is_same_site(phrase, normal) for normal in source_normals):
            is_flipped = any(_is_denied(claim, phrase) for claim in source_findings)
        else:
            continue
        if is_flipped:
            yield Flag(FLIPPED_NEGATION, phrase.terms[0].start, phrase.terms[-1].end)


def _list_stated_findings(claim_set: ClaimSet) -> list[Claim]:
    return [claim for claim in claim_set.claims if claim.is_listed and claim.is_explicit and claim.state == POSITIVE]


def _is_denied(claim: Claim, normal: Phrase) -> bool:
    """Returns whether the statement `normal` is about the site of `claim`, and excludes its finding."""
    if not (normal.concepts and normal.concepts <= claim.phrase.concepts) or _EXCEPTION.search(normal.text):
        return False
    if has_different_position(claim.phrase, normal) or claim.phrase.is_normal:
        return False
    return all(claim.finding in findings for word, findings in _DENIED_FINDINGS.items() if word.search(normal.text))


def _is_reported(claim: Claim, source: ClaimSet) -> bool:
    """Returns whether `source` has the finding of `claim`, at a site that can be the same."""
    return any(
        other.finding == claim.finding
        and other.state != NEGATIVE
        and is_same_subject(claim.finding, claim.phrase, other.phrase)
        for other in source.claims
    )


def _is_same_site(phrase: Phrase, other: Phrase) -> bool:
    return bool(phrase.concepts & other.concepts) and not has_different_position(phrase, other)


def _is_all_clear(phrase: Phrase) -> bool:
    """Returns whether `phrase` calls the whole study normal, as "No acute intracranial abnormality" does."""
    is_denial = phrase.terms[0].name == "no" and _GENERAL_DENIAL.search(phrase.text) is not None
    is_general = phrase.concepts <= _WHOLE_STUDY_CONCEPTS and not _EXCEPTION.search(phrase.text)
    return (phrase.is_normal or is_denial) and is_general


def _has_all_clear(claim_set: ClaimSet) -> bool:
    return any(_is_all_clear(phrase) and len(phrase.terms) > 1 for phrase in claim_set.phrases)


def _has_urgent_finding(claims: list[Claim]) -> bool:
    return any(claim.finding in URGENT_FINDINGS and not is_chronic(claim.phrase) for claim in claims)
