"""Turns a text into claims: what each phrase affirms, hedges or denies, and where. No list of findings is required."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from radt5_jax.clinical.facts.vocabulary import (
    FINDING_ALIASES,
    FINDING_BY_STEM,
    GENERIC_WORDS,
    IMPLIED_FINDINGS,
    REGION_BY_SITE,
    get_concepts,
    is_possible_finding,
)
from radt5_jax.clinical.lexer import Term, tokenize_sentences
from radt5_jax.clinical.mentions import extract_size_mentions
from radt5_jax.clinical.negation import apply_cues
from radt5_jax.clinical.observations import NEGATIVE, POSITIVE, UNCERTAIN

BOTH_SIDES = frozenset({"left", "right"})
ENLARGEMENT = "enlargement"

_WORD = re.compile(r"[a-z][a-z0-9]*")
_PHRASE_START_ROLES = {"comma", "conjunction", "or", "alternative", "terminator", "inference", "negation forward"}
_CONTEXT_ROLES = {"finding", "organ", "word", "qualifier", "size", "side"}
_ENLARGEMENT_WORD = re.compile(r"enlarge|dilat|widen|disten")
_NORMAL_WORDS = ("clear", "patent", "preserved")
# Ends the noun phrase of a finding, so that "no fluid in the pouch" denies the fluid.
_PREPOSITION = re.compile(
    r"\b(?:of|in|on|at|to|for|within|from|by|under|beneath|above|below|along|around|near|inside)\b"
)
_MAX_PHRASE_LENGTH = 40  # In terms. Bounds the work on text without punctuation.


@dataclass(slots=True)
class Phrase:
    """The part of a sentence between two commas or conjunctions."""

    terms: list[Term] = field(default_factory=list)
    text: str = ""  # In lower case, from the end of the previous phrase.
    concepts: frozenset[str] = frozenset()  # Includes those of the field label, as in "Liver: no mass, no cyst".
    sides: frozenset[str] = frozenset()
    regions: frozenset[str] = frozenset()
    sentence_concepts: frozenset[str] = frozenset()
    sentence_sides: frozenset[str] = frozenset()
    is_normal: bool = False  # Whether it calls its subject normal, intact or clear.


@dataclass(frozen=True, slots=True)
class Claim:
    """The statement, at `text[start:end]`, that `finding` has `state`."""

    finding: str  # A name from the lexicon, or the stem of a word.
    state: str
    start: int
    end: int
    phrase: Phrase
    is_listed: bool  # Whether its phrase is in the lexicon.
    is_explicit: bool  # If false, the claim can support another one, but is too weak to contradict it.


@dataclass(frozen=True)
class ClaimSet:
    """The phrases and claims of a text."""

    phrases: list[Phrase]
    claims: list[Claim]


def extract_claims(text: str) -> ClaimSet:
    """Returns the phrases of `text` and their claims."""
    lower_text = text.replace("İ", "I").lower()  # The only character whose lower case is longer, which shifts offsets.
    claim_set = ClaimSet(phrases=[], claims=[])
    for sentence in tokenize_sentences(text):
        apply_cues(sentence)
        phrases = _build_phrases(sentence, lower_text)
        claim_set.phrases.extend(phrases)
        for phrase in phrases:
            claim_set.claims.extend(_extract_phrase_claims(phrase, lower_text))
        for mention in extract_size_mentions(sentence):
            states = (POSITIVE, NEGATIVE) if mention.is_implied else (mention.state,)
            claim_set.claims.extend(
                Claim(mention.finding, state, mention.start, mention.end, Phrase(), True, not mention.is_implied)
                for state in states
            )
    return claim_set


def get_lateralities(side_terms: Iterable[Term]) -> frozenset[str]:
    """Returns the subset of BOTH_SIDES that `side_terms` cover. A term such as "bilateral" covers both."""
    return frozenset().union(*({term.name} if term.name in BOTH_SIDES else BOTH_SIDES for term in side_terms))


def _build_phrases(sentence: list[Term], text: str) -> list[Phrase]:
    phrases = _split_phrases(sentence)
    label_end = next((index for index, term in enumerate(sentence[:6]) if term.role == "colon"), 0)
    label = [term for term in sentence[:label_end] if term.role != "finding"]
    label_concepts = _collect_concepts(label, text)
    label_sides = get_lateralities(term for term in label if term.role == "side")
    previous_end = sentence[0].start
    for phrase in phrases:
        phrase.text = text[previous_end : phrase.terms[-1].end + len(" in caliber")]
        phrase.concepts = _collect_concepts(phrase.terms, text) | label_concepts
        phrase.sides = get_lateralities(term for term in phrase.terms if term.role == "side") or label_sides
        phrase.regions = frozenset(REGION_BY_SITE[concept] for concept in phrase.concepts if concept in REGION_BY_SITE)
        phrase.is_normal = any(map(_is_normal_term, phrase.terms))
        previous_end = phrase.terms[-1].end

    sentence_concepts = frozenset().union(*(phrase.concepts for phrase in phrases))
    sentence_sides = frozenset().union(*(phrase.sides for phrase in phrases))
    next_phrase = Phrase()
    for phrase in reversed(phrases):
        phrase.sentence_concepts = sentence_concepts
        phrase.sentence_sides = sentence_sides
        # In "the liver and spleen are normal", the predicate of the last phrase applies to the list.
        if next_phrase.is_normal and next_phrase.terms[0].name in ("and", ",") and _has_subject(next_phrase):
            phrase.is_normal |= all(term.role not in ("finding", "verb", "colon", "size") for term in phrase.terms)
        next_phrase = phrase
    return phrases


def _split_phrases(sentence: list[Term]) -> list[Phrase]:
    """Splits `sentence` at commas and conjunctions. A part that is only a side, as in ", on the left", is not split."""
    phrases: list[Phrase] = []
    for term in sentence:
        previous_role = phrases[-1].terms[-1].role if phrases else ""
        is_start = term.role in _PHRASE_START_ROLES and not (term.name == "not" or previous_role in ("colon", "verb"))
        if not phrases or is_start or len(phrases[-1].terms) == _MAX_PHRASE_LENGTH:
            phrases.append(Phrase())
        phrases[-1].terms.append(term)
    merged_phrases = phrases[:1]
    for phrase in phrases[1:]:
        is_side = {term.role for term in phrase.terms} - {"comma", "preposition"} == {"side"}
        if is_side and len(merged_phrases[-1].terms) < _MAX_PHRASE_LENGTH:
            merged_phrases[-1].terms += phrase.terms
        else:
            merged_phrases.append(phrase)
    return merged_phrases


def _has_subject(phrase: Phrase) -> bool:
    """Returns whether a noun precedes the predicate of `phrase`: true for "and spleen are normal"."""
    return len(phrase.terms) > 2 and not _is_normal_term(phrase.terms[1])


def _is_normal_term(term: Term) -> bool:
    if term.role == "abnormal":
        return term.state == NEGATIVE
    return term.state == POSITIVE and (term.name == "normal" or (term.role == "word" and term.name in _NORMAL_WORDS))


def _collect_concepts(terms: list[Term], text: str) -> frozenset[str]:
    """Returns the findings, sites and modifiers that `terms` name."""
    concepts: set[str] = set()
    for term in terms:
        if term.role not in _CONTEXT_ROLES or (term.role == "size" and term.name == "normal"):
            continue
        words = _WORD.findall(text, term.start, term.end)
        if term.role == "finding":
            finding, *implied_words = _resolve_alias(term.name)
            concepts.add(finding)
            words = words[:-1] + implied_words + [word for word in words[-1:] if len(word) == 3]
        elif term.role == "side":
            words = [word for word in words if word not in ("left", "right", "bilateral", "and", "the", "on")]
        concepts.update(concept for word in words for concept in get_concepts(word))
    return frozenset(concepts - GENERIC_WORDS)


def _resolve_alias(finding: str) -> list[str]:
    """Returns the finding under which `finding` is compared, followed by the words that it implies."""
    return FINDING_ALIASES[finding].split() if finding in FINDING_ALIASES else [finding]


def _extract_phrase_claims(phrase: Phrase, text: str) -> Iterator[Claim]:
    """Yields a claim for each term of `phrase` that may be a finding.

    A denial or a hedge is explicit only for its head: "no calcified nodule" does not deny calcification.
    """
    findings = [(term, finding) for term in phrase.terms if (finding := _get_finding(term, phrase, text))]
    heads = [_find_head([term for term, _ in findings if term.state == state], text) for state in (NEGATIVE, UNCERTAIN)]
    has_cue = any(term.role.startswith(("hedge", "inference")) for term in phrase.terms)
    if not has_cue and phrase.terms[0].role in ("comma", "conjunction"):
        heads.pop()  # In "possible pneumonia and cardiomegaly", the hedge may not reach the second finding.
    elif first_hedged := next((term for term, _ in findings if term.state == UNCERTAIN), None):
        heads.append(first_hedged)
    for term, finding in findings:
        is_explicit = term.state == POSITIVE or any(term is head for head in heads)
        if term.role == "size" and not _ENLARGEMENT_WORD.match(text, term.start):
            is_explicit = False  # "Large" and "prominent" may or may not mean enlarged.
        yield Claim(finding, term.state, term.start, term.end, phrase, term.role != "word", is_explicit)
        if term.state != NEGATIVE:
            for implied_finding in IMPLIED_FINDINGS.get(finding, ()):
                yield Claim(implied_finding, UNCERTAIN, term.start, term.end, phrase, True, is_explicit=False)


def _get_finding(term: Term, phrase: Phrase, text: str) -> str | None:
    """Returns the finding that `term` names, or None if it is a site, a modifier or grammar."""
    if term.role == "finding":
        return _resolve_alias(term.name)[0]
    if term.role == "size":
        has_organ = any(other.role == "organ" for other in phrase.terms) and "node" not in phrase.regions
        return ENLARGEMENT if term.name == "large" and not has_organ else None
    if term.role != "word" or term.end - term.start != len(term.name) or (phrase.is_normal and term.state == POSITIVE):
        return None
    concepts = get_concepts(term.name)
    is_displaced = term.name.startswith("displace")  # A restrictive modifier that is also a finding.
    if len(concepts) > 1 or not (is_possible_finding(concepts[0]) or is_displaced):
        return None
    return FINDING_BY_STEM.get(concepts[0], concepts[0])


def _find_head(terms: list[Term], text: str) -> Term | None:
    """Returns the last of `terms` before the first preposition. A participle after a listed finding is skipped."""
    head = None
    for term in terms:
        if head and _PREPOSITION.search(text, head.end, term.start):
            break
        if head and head.role == "finding" and term.role != "finding" and not text[head.end : term.start].isspace():
            break
        if not (head and head.role == "finding" and term.role == "word" and term.name.endswith(("ed", "ing"))):
            head = term
    return head
