"""Extracts the mentions of findings from a report, each with its state, laterality and span."""

from collections.abc import Iterator
from dataclasses import dataclass

from radt5_jax.clinical.lexer import Term, tokenize_sentences
from radt5_jax.clinical.negation import Scope, apply_cues
from radt5_jax.clinical.observations import NEGATIVE, POSITIVE, UNCERTAIN
from radt5_jax.clinical.phrases.chest import OBSERVATION_PHRASES

OBSERVATION_BY_FINDING = {
    finding: observation for observation, findings in OBSERVATION_PHRASES.items() for finding in findings
}
_SIZE_PRECEDENCE = ("stable", "normal", "borderline", "large")  # Lowest first, for an organ with several size terms.
_NOUN_ROLES = ("organ", "finding", "word")


@dataclass(frozen=True, slots=True)
class Mention:
    """An occurrence of `finding` at `text[start:end]`, with the laterality terms of its phrase in `sides`."""

    finding: str
    state: str
    start: int
    end: int
    sides: tuple[Term, ...] = ()
    is_implied: bool = False  # As in "the heart is stable", which does not state whether it is enlarged.


@dataclass(frozen=True)
class ParsedReport:
    """The terms, cue scopes and mentions of a text."""

    terms: list[Term]
    scopes: list[Scope]
    mentions: list[Mention]


def parse_report(text: str) -> ParsedReport:
    """Tokenizes `text`, applies its negation and hedge cues, and returns the result with its mentions."""
    report = ParsedReport(terms=[], scopes=[], mentions=[])
    for sentence in tokenize_sentences(text):
        report.terms.extend(sentence)
        report.scopes.extend(apply_cues(sentence))
        report.mentions.extend(_extract_finding_mentions(sentence))
        report.mentions.extend(extract_size_mentions(sentence))
    return report


def _extract_finding_mentions(sentence: list[Term]) -> Iterator[Mention]:
    """Yields a mention for each finding term of `sentence`, with the side terms of the same group of phrases."""
    groups: list[tuple[list[Term], dict[str, Term]]] = []  # (finding terms, side name -> side term)
    for phrase in _split_phrases(sentence):
        phrase_findings = [term for term in phrase if term.role == "finding"]
        # In "left lower and right upper lobe nodules", both sides belong to the one finding.
        is_continuation = groups and phrase[0].name == "and" and not (phrase_findings and groups[-1][0])
        if not is_continuation:
            groups.append(([], {}))
        findings, sides = groups[-1]
        findings.extend(phrase_findings)
        sides.update({term.name: term for term in phrase if term.role == "side"})
    for findings, sides in groups:
        for term in findings:
            yield Mention(term.name, term.state, term.start, term.end, tuple(sides.values()))


def _split_phrases(sentence: list[Term]) -> list[list[Term]]:
    phrases: list[list[Term]] = []
    for term in sentence:
        if not phrases or term.role in ("comma", "conjunction", "terminator", "negation forward"):
            phrases.append([])
        phrases[-1].append(term)
    return phrases


def extract_size_mentions(sentence: list[Term]) -> Iterator[Mention]:
    """Yields a mention for each organ term of `sentence` that has a size, using the size of highest precedence."""
    pairs = _pair_organs_with_sizes(sentence)
    pairs.sort(key=lambda pair: _SIZE_PRECEDENCE.index(pair[1].name))
    pair_by_organ_start = {organ.start: (organ, size) for organ, size in pairs}
    for organ, size in pair_by_organ_start.values():
        start = min(organ.start, size.start)
        end = max(organ.end, size.end)
        yield Mention(organ.name, _get_size_state(size), start, end, is_implied=size.name == "stable")


def _pair_organs_with_sizes(sentence: list[Term]) -> list[tuple[Term, Term]]:
    """Returns the (organ, size) pairs. A size precedes its organ ("normal heart") or follows it ("heart is normal")."""
    pairs: list[tuple[Term, Term]] = []
    subjects: dict[str, Term] = {}  # The organs to which a following size applies, by name.
    pending_sizes: list[Term] = []  # The sizes that apply to a following organ.
    is_in_predicate = False
    for index, term in enumerate(sentence):
        if is_in_predicate and term.role in _NOUN_ROLES:
            subjects = {}
            is_in_predicate = False
        if term.role == "organ" and (pending_sizes or not _is_after_preposition(sentence, index)):
            subjects[term.name] = term
            pairs += [(term, size) for size in pending_sizes]
        elif term.role == "size":
            noun_role = _find_modified_noun_role(sentence, index)
            if noun_role == "organ" or not (noun_role or subjects or is_in_predicate):
                pending_sizes = [term] if subjects else [*pending_sizes[-1:], term]
            elif not noun_role or (index > 0 and sentence[index - 1].role in ("verb", "colon", "organ")):
                pairs += [(organ, term) for organ in subjects.values()]
                pending_sizes = []
                is_in_predicate = True
            else:
                pending_sizes = []
        elif term.role in ("verb", "colon"):
            pending_sizes = []
            is_in_predicate = True
        elif term.role in ("finding", "terminator") or term.name == "with":
            pending_sizes = []
    return pairs


def _is_after_preposition(sentence: list[Term], index: int) -> bool:
    """Returns whether the organ at `index` is a location, as in "a nodule near the left heart is unchanged"."""
    preceding_roles = [term.role for term in sentence[max(index - 2, 0) : index] if term.role != "side"]
    return preceding_roles[-1:] == ["preposition"]


def _find_modified_noun_role(sentence: list[Term], index: int) -> str | None:
    """Returns the role of the noun that follows the size term at `index`, or None if no noun does."""
    for term in sentence[index + 1 : index + 4]:
        if term.role in _NOUN_ROLES:
            return term.role
        if term.role not in ("size", "qualifier", "preposition", "side"):
            break
    return None


def _get_size_state(size: Term) -> str:
    """Returns the state of the enlargement finding for an organ that `size` describes."""
    if size.name == "normal":
        return POSITIVE if size.state == NEGATIVE else NEGATIVE
    if size.name == "large" or size.state == NEGATIVE:
        return size.state
    return UNCERTAIN
