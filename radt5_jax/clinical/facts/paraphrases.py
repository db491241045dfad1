"""Finds the facts that a paraphrase changes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from radt5_jax.clinical.facts.claims import BOTH_SIDES, get_lateralities
from radt5_jax.clinical.facts.numbers import PLACEHOLDER
from radt5_jax.clinical.lexer import Term
from radt5_jax.clinical.mentions import Mention, ParsedReport, parse_report
from radt5_jax.clinical.observations import NEGATIVE, POSITIVE, PRESENT_STATES, UNCERTAIN
from radt5_jax.clinical.quantities import Quantity, extract_quantities

REASONS = ("negation", "uncertainty", "side", "number", "unit", "placeholder", "finding")

_NumberKey = tuple[tuple[Decimal, str], str]  # ((value, unit), bound)


def changed_facts(original: str, paraphrase: str) -> list[str]:
    """Returns the REASONS in which `paraphrase` differs from `original`. An empty list means it is safe to train on."""
    original_text = PLACEHOLDER.sub("XXXX", original)
    paraphrase_text = PLACEHOLDER.sub("XXXX", paraphrase)
    before = parse_report(original_text)
    after = parse_report(paraphrase_text)

    reasons = set(_compare_states(before, after))
    for reason, state in (("negation", NEGATIVE), ("uncertainty", UNCERTAIN)):
        if _has_unmatched_cue(before, after, state) or _has_unmatched_cue(after, before, state):
            reasons.add(reason)
    if _has_laterality_change(before, after):
        reasons.add("side")
    reasons.update(_compare_quantities(extract_quantities(original_text), extract_quantities(paraphrase_text)))
    if sorted(PLACEHOLDER.findall(original)) != sorted(PLACEHOLDER.findall(paraphrase)):
        reasons.add("placeholder")
    return [reason for reason in REASONS if reason in reasons]


def _compare_states(before: ParsedReport, after: ParsedReport) -> Iterator[str]:
    """Yields a reason for each finding that only one report mentions, or whose states differ."""
    states_before = _collect_states(before)
    states_after = _collect_states(after)
    for finding in states_before.keys() | states_after.keys():
        if finding not in states_before or finding not in states_after:
            yield "finding"
        elif changed_states := states_before[finding] ^ states_after[finding]:
            yield "negation" if NEGATIVE in changed_states else "uncertainty"


def _collect_states(report: ParsedReport) -> dict[str, set[str]]:
    """Returns finding -> its states in `report`. The entry "abnormality" stands for general terms like "abnormal"."""
    states = defaultdict(set)
    for mention in report.mentions:
        states[mention.finding].add(mention.state)
    states["abnormality"] = {POSITIVE if any(map(_is_abnormal, report.terms)) else NEGATIVE}
    return states


def _is_abnormal(term: Term) -> bool:
    return (term.role == "abnormal" and term.state == POSITIVE) or (term.name == "normal" and term.state == NEGATIVE)


def _has_unmatched_cue(source: ParsedReport, target: ParsedReport, state: str) -> bool:
    """Returns whether a `state` cue of `source` has no counterpart in `target`, for words outside the lexicon too."""
    target_names = {term.name for term in target.terms}
    target_names_in_state = {term.name for term in target.terms if term.state == state}
    has_target_cue = any(scope.state == state for scope in target.scopes)
    mention_starts = {mention.start for mention in source.mentions}
    mention_ends = {mention.end for mention in source.mentions}
    for scope in source.scopes:
        if scope.state != state:
            continue
        if any(term.start in mention_starts or term.end in mention_ends for term in scope.terms):
            continue  # `_compare_states` handles the findings of the lexicon.
        if state == NEGATIVE and "normal" in target_names and any(term.role == "abnormal" for term in scope.terms):
            continue  # "No abnormality" is equivalent to "normal".
        scope_names = {term.name for term in scope.terms}
        if not has_target_cue or (scope_names & target_names and not scope_names & target_names_in_state):
            return True
    return False


def _has_laterality_change(before: ParsedReport, after: ParsedReport) -> bool:
    counts_before = Counter(term.name for term in before.terms if term.role == "side")
    counts_after = Counter(term.name for term in after.terms if term.role == "side")
    if counts_before.keys() != counts_after.keys():
        return True
    if counts_before - counts_after and counts_after - counts_before:  # One side term was replaced by another.
        return True
    sides_before = _collect_lateralities(before.mentions)
    sides_after = _collect_lateralities(after.mentions)
    return any(
        sides_before[claim] and sides_after[claim] and sides_before[claim] != sides_after[claim]
        for claim in sides_before.keys() & sides_after.keys()
    )


def _compare_quantities(before: list[Quantity], after: list[Quantity]) -> Iterator[str]:
    """Yields "unit" if the quantities differ only in their units, and "number" if they differ otherwise."""

    def count_amounts(quantities: list[Quantity]) -> Counter[_NumberKey]:
        return Counter((quantity.base_amount, quantity.bound) for quantity in quantities)

    def count_values(quantities: list[Quantity]) -> Counter[tuple[Decimal, str]]:
        return Counter((quantity.value, quantity.bound) for quantity in quantities)

    if count_amounts(before) != count_amounts(after):
        yield "unit" if count_values(before) == count_values(after) else "number"


def _collect_lateralities(mentions: list[Mention]) -> dict[tuple[str, bool], set[str]]:
    """Returns (finding, whether it is present) -> its lateralities. A negation without a side applies to both."""
    lateralities: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for mention in mentions:
        sides = get_lateralities(mention.sides) or (BOTH_SIDES if mention.state == NEGATIVE else ())
        lateralities[mention.finding, mention.state in PRESENT_STATES].update(sides)
    return lateralities
