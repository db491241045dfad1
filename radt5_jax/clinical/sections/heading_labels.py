"""Classifies the label of a heading, such as "Clinical details" or "IMPRESSION OF CHEST CT"."""

import re
from functools import lru_cache
from typing import NamedTuple

from radt5_jax.clinical.identifiers.vocabulary import parse_word_set
from radt5_jax.clinical.sections.exam_titles import is_exam_title
from radt5_jax.clinical.sections.mimic_cxr_headings import correct_spelling

# A label has the first kind of which it contains a keyword, so "clinical findings" is an indication.
# Whether a summary, an interpretation or a comment is the impression depends on the report's other headings.
_KEYWORDS_BY_KIND = {
    "preliminary read": "wet wetread pfi",
    "notification": "notification notifications communication",
    "attestation": "attestation",
    "disclaimer": "disclaimer",
    "comparison": "comparison comparisons priors",
    "indication": "indication indications reason reasons history hx clinical symptoms complaint question",
    "impression": "impression impressions conclusion conclusions opinion imp",
    "summary": "summary assessment diagnosis diagnoses",
    "interpretation": "interpretation",
    "findings": "findings finding description observations discussion result results",
    "report": "report narrative",
    "recommendation": "recommendation recommendations plan advice management followup follow action",
    "comment": "comment comments remarks",
    "note": "note notes",
    "technique": "technique examination exam procedure study protocol sequences views contrast method dose dlp ctdi "
    "radiopharmaceutical modality sedation anesthesia anaesthesia consent",
}
_KIND_BY_KEYWORD = {word: kind for kind, words in _KEYWORDS_BY_KIND.items() for word in words.split()}
# These are subheadings if they are part of a longer label, as in "Extensor mechanism".
_KIND_BY_WHOLE_LABEL: dict[str, str] = {
    "mechanism": "indication",
    "mechanism of injury": "indication",
    "baseline": "comparison",
    "measurements": "findings",
    "biometry": "findings",
}
_QUALIFIERS = parse_word_set("""
    final overall radiologic radiological radiographic radiology radiologist sonographic imaging diagnostic reference
    patient type relevant brief pertinent provided additional medical surgical past family chief presenting referring
    admitting preoperative postoperative pre post provisional preliminary prior previous radiation iv oral bi rads
    birads signs technical underlying detailed full main
""")
_NON_INITIAL_WORDS = parse_word_set("""
    and of for s the this read information info details detail data statement request referral studies exams film films
    up performed name category present illness condition context notes code a b c
""")
_LABEL_WORDS = _KIND_BY_KEYWORD.keys() | _QUALIFIERS | _NON_INITIAL_WORDS
_REFERRER_WORDS = parse_word_set("clinical referring admitting preoperative postoperative pre post")
# An impression is also an indentation of one structure by another.
_INDENTATION_WORDS = parse_word_set("basilar tracheal esophageal oesophageal extrinsic vascular thecal smooth an")
_MODIFIABLE_WORDS = parse_word_set("impression conclusion findings reason indication indications technique comparison")

_WORD = re.compile(r"[A-Za-z]+")
_MODIFIER = re.compile(r"\s*[(,-]|\s+(?:of|for|to|with)\b", re.IGNORECASE)


class Label(NamedTuple):
    """The heading label at the end of a string."""

    offset: int  # 0 if the label is the whole string.
    kind: str  # A key of _KEYWORDS_BY_KIND, "combined", "subfindings" as in "Other findings", or "break".
    text: str
    is_case_distinct: bool = False  # Whether its capitalization separates it from the preceding word.
    is_generic: bool = False  # Whether it is also a plausible subheading of the findings, as "Description" is.


@lru_cache(maxsize=4096)
def parse_label(candidate: str) -> Label | None:
    """Returns the section label at the end of `candidate`, or None if it has none, as "Vascular assessment" does."""
    matches = list(_WORD.finditer(candidate))
    original_words = [match[0] for match in matches]
    words = [word if word in _LABEL_WORDS else correct_spelling(word) for word in map(str.lower, original_words)]
    if not words:
        return None
    if kind := _KIND_BY_WHOLE_LABEL.get(" ".join(words)):
        return Label(0, kind, candidate.strip(" \t*_"), is_generic=True)
    first_index = _find_label_start(words, original_words)
    kind = _classify_words(words[first_index:])
    if words == ["final", "report"]:
        return Label(0, "break", "")
    if first_index == 0:
        is_generic = kind in ("findings", "technique") and {"findings", "technique"}.isdisjoint(words)
        return Label(0, kind, candidate[matches[0].start() :].strip(" \t*_"), is_generic=is_generic) if kind else None
    if words in (["in", "conclusion"], ["in", "summary"], ["in", "total"]):
        return Label(0, _KIND_BY_KEYWORD.get(words[1], "summary"), candidate.strip())

    modifier = candidate[matches[0].end() :]
    if words[0] in _MODIFIABLE_WORDS and (_MODIFIER.match(modifier) or is_exam_title(modifier)):
        is_sentence = words[0] == "findings" and not is_exam_title(modifier)  # As in "Findings of note:".
        kind = "subfindings" if is_sentence else _KIND_BY_KEYWORD[words[0]]
        return Label(0, kind, original_words[0], is_generic=kind != "impression")
    if kind is None or (kind == "impression" and words[first_index - 1] in _INDENTATION_WORDS):
        return None

    start = matches[first_index].start()
    first_word, previous_word = original_words[first_index], original_words[first_index - 1]
    is_case_distinct = first_word.isupper() > previous_word.isupper() or (
        first_word.istitle() and previous_word.islower()
    )
    text = candidate[start:].strip(" \t*_")
    if kind in ("impression", "combined", "indication") and is_exam_title(candidate[:start]) and not is_case_distinct:
        return Label(0 if kind != "indication" else start, kind, text)  # As in "CT HEAD IMPRESSION".
    if kind == "findings" and not is_case_distinct:
        return Label(start, "subfindings", text) if words[-1] in ("findings", "finding") else None
    if is_case_distinct or kind in ("impression", "combined", "indication", "comparison") or words[-1] == "technique":
        return Label(start, kind, text, is_case_distinct)
    return None


def _find_label_start(words: list[str], original_words: list[str]) -> int:
    """Returns the index at which the trailing label words start. `words` is `original_words`, normalized."""
    is_upper_case = original_words[-1].isupper() and len(original_words[-1]) > 1
    index = len(words)
    while index > 0 and words[index - 1] in _LABEL_WORDS:
        is_connective = words[index - 1] in _NON_INITIAL_WORDS
        if is_upper_case and not original_words[index - 1].isupper() and not is_connective:
            break  # As in "no acute findings IMPRESSION:".
        if index > 1 and words[index - 1 :] in (["findings", "impression"], ["findings", "conclusion"]):
            break  # As in "no acute findings impression:".
        index -= 1
    while index < len(words) and words[index] in _NON_INITIAL_WORDS and words[index] not in _KIND_BY_KEYWORD:
        index += 1
    return index


def _classify_words(words: list[str]) -> str | None:
    """Returns the section kind that `words` name, or None if they contain no keyword."""
    kinds = {_KIND_BY_KEYWORD.get(word) for word in words}
    kind = next((kind for kind in _KEYWORDS_BY_KIND if kind in kinds), None)
    is_referrers = not _REFERRER_WORDS.isdisjoint(words)
    if "impression" in kinds and is_referrers:
        return "clinical impression"  # It may be the referrer's or the radiologist's.
    if (kind == "summary" and is_referrers) or ("condition" in words and "medical" in words):
        return "indication"
    if kind == "impression" and ("findings" in kinds or ("report" in kinds and "and" in words)):
        return "combined"
    if kind == "technique" and not {"reference", "prior", "previous"}.isdisjoint(words):
        return "comparison"
    if kind == "findings" and "additional" in words:
        return "subfindings"
    if kind in ("findings", "comment", "note") and "technique" in kinds and "findings" not in words:
        return "technique"  # As in "Procedure description".
    if "technical" in words and kind == "summary":
        return None
    return kind
