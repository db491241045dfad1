"""The thesis's rules for deriving an NLI or paraphrase label from the labels of a report's two sections."""

from dataclasses import dataclass
from fractions import Fraction

from radt5_jax.clinical.facts import WRONG_SIDE, summary_flags
from radt5_jax.clinical.observations import BLANK, NEGATIVE, POSITIVE, UNCERTAIN, Labels
from radt5_jax.tasks import Record
from radt5_prep.derivation.config import THESIS_NLI_RULES, NliRules

# Skip reasons.
NO_LABELS = "no label to compare"
LOW_OPPOSITE_RATIO = "between thresholds: too few opposite labels"
INTERMEDIATE_AGREEMENT = "between thresholds: intermediate agreement"
LATERALITY_MISMATCH = "equal labels, but the laterality differs"


@dataclass(frozen=True)
class LabelledReport:
    """A report with the labels of its two sections."""

    record: Record
    findings_labels: Labels
    impression_labels: Labels


def is_opposite(first_label: str, second_label: str) -> bool:
    """Returns whether one label is positive and the other negative."""
    return {first_label, second_label} == {POSITIVE, NEGATIVE}


def classify_nli_pair(findings_labels: Labels, impression_labels: Labels, rules: NliRules = THESIS_NLI_RULES) -> str:
    """Returns the NLI label that `rules` assign to the two sections' labels, or a skip reason."""
    label_pairs = _select_label_pairs(findings_labels, impression_labels, rules)
    if not label_pairs:
        return NO_LABELS
    opposite_ratio = Fraction(sum(is_opposite(first, second) for first, second in label_pairs), len(label_pairs))
    if opposite_ratio > 0:
        return "contradiction" if opposite_ratio > rules.contradiction_threshold else LOW_OPPOSITE_RATIO
    agreement_ratio = Fraction(sum(first == second for first, second in label_pairs), len(label_pairs))
    if agreement_ratio > rules.entailment_threshold:
        return "entailment"
    return "neutral" if agreement_ratio < rules.neutral_threshold else INTERMEDIATE_AGREEMENT


def classify_paraphrase_pair(report: LabelledReport) -> str:
    """Returns the paraphrase label of the two sections of `report`, or a skip reason."""
    if report.findings_labels != report.impression_labels:
        return "not_equivalent"
    if set(report.findings_labels) == {BLANK}:
        return NO_LABELS
    # Labels do not encode laterality, so it is compared in the text.
    flags = summary_flags(report.record["impression"], report.record["findings"])
    return LATERALITY_MISMATCH if any(flag.kind == WRONG_SIDE for flag in flags) else "equivalent"


def _select_label_pairs(findings_labels: Labels, impression_labels: Labels, rules: NliRules) -> list[tuple[str, str]]:
    """Returns the findings label and impression label of each observation that counts in the ratios."""
    label_pairs = list(zip(findings_labels, impression_labels, strict=True))
    if not rules.count_no_finding:
        label_pairs.pop()  # No Finding is the last observation.
    return [
        (_normalize_label(findings_label, rules), _normalize_label(impression_label, rules))
        for findings_label, impression_label in label_pairs
        if _is_counted(findings_label, impression_label, rules.counting_mode)
    ]


def _is_counted(findings_label: str, impression_label: str, counting_mode: str) -> bool:
    is_in_findings = findings_label != BLANK
    is_in_impression = impression_label != BLANK
    match counting_mode:
        case "either":
            return is_in_findings or is_in_impression
        case "both":
            return is_in_findings and is_in_impression
        case "findings":
            return is_in_findings
        case "impression":
            return is_in_impression
    raise ValueError(f"counting_mode must be either, both, findings or impression, got {counting_mode!r}")


def _normalize_label(label: str, rules: NliRules) -> str:
    return POSITIVE if label == UNCERTAIN and rules.uncertain_is_positive else label
