"""Corrected NLI: the findings are the premise, and each impression is paired with one premise of each class."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from radt5_jax.clinical.facts import FLIPPED_NEGATION, summary_flags
from radt5_jax.clinical.observations import BLANK, FINDINGS, NEGATIVE, POSITIVE, PRESENT_STATES, UNCERTAIN
from radt5_prep.derivation.pairs import LabelledReport, is_opposite

CLASS_COUNT = 3

# Skip reasons.
NOT_ENTAILED = "the findings do not entail a definite statement of the impression"
NO_MATCHING_PREMISE = "no other report contradicts the impression, or none is neutral to it"

_MAX_CANDIDATES = 200  # Reports sampled per impression, which keeps the running time linear.

# "The lungs are clear" gets no label, but is not neutral to pneumonia. A premise that matches an observation's
# pattern is therefore never used as neutral to that observation.
_LUNG_TERMS = re.compile(r"clear|aerated|consolidat|opaci|infiltrat|air ?space", re.IGNORECASE)
_CARDIAC_TERMS = re.compile(r"cardi|heart|mediastin", re.IGNORECASE)
_PLEURAL_TERMS = re.compile(r"pleura", re.IGNORECASE)
_BONE_TERMS = re.compile(r"bon[ey]|osseous|skelet", re.IGNORECASE)
_RELATED_TERMS = {
    **dict.fromkeys(("Lung Opacity", "Lung Lesion", "Edema", "Consolidation", "Pneumonia", "Atelectasis"), _LUNG_TERMS),
    **dict.fromkeys(("Enlarged Cardiomediastinum", "Cardiomegaly"), _CARDIAC_TERMS),
    **dict.fromkeys(("Pneumothorax", "Pleural Effusion", "Pleural Other"), _PLEURAL_TERMS),
    "Fracture": _BONE_TERMS,
}


class _Claim(NamedTuple):
    """An observation that the hypothesis mentions, with its label in both texts."""

    observation: str
    premise_label: str
    hypothesis_label: str


def select_premises(
    report: LabelledReport, candidates: Sequence[LabelledReport], rng: Random
) -> dict[str, LabelledReport] | str:
    """Returns, for each NLI label, a report whose findings have that relation to the impression of `report`.

    The entailing report is `report` itself, and the others are sampled from `candidates` with `rng`. Returns a skip
    reason instead if a label has no premise.
    """
    if not _is_self_entailed(report):
        return NOT_ENTAILED
    premises = {"entailment": report}
    for candidate in rng.sample(candidates, min(_MAX_CANDIDATES, len(candidates))):
        if "neutral" not in premises and _is_neutral(candidate, report):
            premises["neutral"] = candidate
        if "contradiction" not in premises and _is_contradiction(candidate, report):
            premises["contradiction"] = candidate
        if len(premises) == CLASS_COUNT:
            return premises
    return NO_MATCHING_PREMISE


def _list_claims(premise: LabelledReport, hypothesis: LabelledReport) -> list[_Claim]:
    # `FINDINGS` is one shorter than the labels, which drops No Finding.
    rows = zip(FINDINGS, premise.findings_labels, hypothesis.impression_labels, strict=False)
    return [
        _Claim(observation, premise_label, hypothesis_label)
        for observation, premise_label, hypothesis_label in rows
        if hypothesis_label != BLANK
    ]


def _is_self_entailed(report: LabelledReport) -> bool:
    """Returns whether the findings of `report` entail its impression, which must make a definite claim."""
    claims = _list_claims(report, report)
    return (
        any(claim.hypothesis_label != UNCERTAIN for claim in claims)
        and all(_is_supported(claim) for claim in claims)
        and not summary_flags(report.record["impression"], report.record["findings"])
    )


def _is_supported(claim: _Claim) -> bool:
    if claim.premise_label == claim.hypothesis_label:
        return True
    return claim.hypothesis_label == UNCERTAIN and claim.premise_label in PRESENT_STATES


def _is_contradiction(premise: LabelledReport, hypothesis: LabelledReport) -> bool:
    # Opposite labels are not sufficient: scarring and airspace disease map to the same observation.
    claims = _list_claims(premise, hypothesis)
    has_opposite_label = any(is_opposite(claim.premise_label, claim.hypothesis_label) for claim in claims)
    return has_opposite_label and _has_flipped_negation(premise, hypothesis)


def _is_neutral(premise: LabelledReport, hypothesis: LabelledReport) -> bool:
    claims = _list_claims(premise, hypothesis)
    if any(claim.premise_label not in (BLANK, claim.hypothesis_label) for claim in claims):
        return False
    unmentioned_observations = [
        claim.observation
        for claim in claims
        if claim.premise_label == BLANK and claim.hypothesis_label in (POSITIVE, NEGATIVE)
    ]
    return (
        bool(unmentioned_observations)
        and not any(_has_related_term(premise, observation) for observation in unmentioned_observations)
        and not _has_flipped_negation(premise, hypothesis)
    )


def _has_related_term(premise: LabelledReport, observation: str) -> bool:
    pattern = _RELATED_TERMS.get(observation)
    return pattern is not None and pattern.search(premise.record["findings"]) is not None


def _has_flipped_negation(premise: LabelledReport, hypothesis: LabelledReport) -> bool:
    flags = summary_flags(hypothesis.record["impression"], premise.record["findings"])
    return any(flag.kind == FLIPPED_NEGATION for flag in flags)
