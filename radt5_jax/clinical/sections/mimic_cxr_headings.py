"""Detects the section headings of a MIMIC-CXR report. A change here changes the imported corpus."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

# A heading has the first kind of which it contains a keyword, so "clinical findings" is an indication.
_KEYWORDS_BY_KIND = {
    "addendum": "addendum addenda amendment",
    "other": "wet wetread preliminary provisional pfi notification communication attestation signed dictated "
    "transcribed date comment comments note diagnosis",
    "comparison": "comparison comparisons",
    "indication": "indication indications reason history clinical symptoms complaint referring",
    "impression": "impression impressions conclusion conclusions opinion summary assessment",
    "findings": "findings finding",
    "recommendation": "recommendation recommendations",
    "technique": "technique examination exam procedure",
}
_KIND_BY_KEYWORD = {word: kind for kind, words in _KEYWORDS_BY_KIND.items() for word in words.split()}
_QUALIFIERS = {"final", "overall", "radiologic", "radiographic", "reference", "patient", "electronically", "type"}
_NON_INITIAL_WORDS = {"and", "of", "for", "s", "read", "by", "information", "study", "film", "report"}
_HEADING_WORDS = _KIND_BY_KEYWORD.keys() | _QUALIFIERS | _NON_INITIAL_WORDS
_CORRECTABLE_KEYWORDS = (
    "impression",
    "findings",
    "indication",
    "comparison",
    "comparisons",
    "conclusion",
    "technique",
    "addendum",
)
_MIN_CORRECTABLE_LENGTH = 7
_MAX_UNKNOWN_HEADING_WORDS = 4  # Applies to headings that are not in upper case.

_WORD = re.compile(r"[A-Za-z]+")
_VIEW = re.compile(r"\b(chest|portable|ribs|views?|lat|lateral|frontal|bone windows?)\b", re.IGNORECASE)
_COLON = re.compile(r":\**")  # Includes the closing asterisks of Markdown bold.
_LABEL_CHARACTERS = re.compile(r"[A-Za-z \t\xa0()/,&*#-]{2,80}")
_WORD_WITH_MODIFIER = re.compile(r"\W*\w+(\s+(of|for|to|with)\b|\s*[(,-])", re.IGNORECASE)
# Group 1 is the label. Group 2 is the separator after it, or None if the label ends its line.
_HEADING_WITHOUT_COLON = re.compile(
    r"[\n.][ \t\xa0#*]*+([A-Za-z]{7,15}+(?: ?(?:/|&|(?i:and)) ?[A-Za-z]{7,12}+)?)\**+"
    r"(?:[ \t]*+(?=\n)|( ?[;–—]| ?-+ |\.| +(?=[A-Z][a-z])))"
)
_SEPARATOR_LINE = re.compile(r"\n[ \t]*+(?:[_=-]{12,}+|FINAL (REPORT|ADDENDUM))[ \t]*+(?=\n)")
_SENTENCE_END = re.compile(r"(?:[.:;!?]|\n[ \t]*\n|\A)\s*\Z")
_SENTENCE_END_LOOKBEHIND = 60  # In characters.


class Heading(NamedTuple):
    """A candidate heading at `text[start:end]`. The section's text starts at `end`."""

    start: int
    end: int
    kind: str  # A key of _KEYWORDS_BY_KIND, "combined", "view", "unknown", or "break" (a line that ends an addendum).
    label: str
    is_leading: bool  # Whether it starts a line or a sentence.


class _Label(NamedTuple):
    offset: int  # Of the label, in the string that was parsed.
    kind: str
    text: str


def find_headings(text: str) -> list[Heading]:
    """Returns every candidate heading of `text`, in order. `text` must start and end with a newline."""
    return sorted([*_find_headings_with_colon(text), *_find_headings_without_colon(text), *_find_separators(text)])


def _find_headings_with_colon(text: str) -> Iterator[Heading]:
    reversed_text = text[::-1]  # Lets a regular expression match backward from each colon.
    for colon in _COLON.finditer(text):
        match = _LABEL_CHARACTERS.match(reversed_text, len(text) - colon.start())
        if not match:
            continue
        start = colon.start() - len(match[0])
        is_line_start = text[start - 1] == "\n"
        if label := _parse_label(text[start : colon.start()], is_line_start):
            # A line that only wraps before a lower-case word such as "findings:" does not start with a heading.
            is_line_heading = is_line_start and not label.text.islower()
            is_leading = label.offset == 0 and (is_line_heading or _is_sentence_start(text, start))
            yield Heading(start + label.offset, colon.end(), label.kind, label.text, is_leading)


def _find_headings_without_colon(text: str) -> Iterator[Heading]:
    for match in _HEADING_WITHOUT_COLON.finditer(text):
        label_text, separator = match.groups()
        label = _parse_label(label_text, is_line_start=False)
        if label is None or label.offset > 0:
            continue
        start = match.start() + 1
        if separator is None:  # A label alone on its line is a heading, unless a sentence only wraps there.
            is_heading = text[start - 1] == "\n" and (not label_text.islower() or _is_sentence_start(text, start))
        else:
            is_heading = (label.kind == "impression" or label_text.isupper()) and _is_sentence_start(text, start)
        if is_heading:
            yield Heading(start, match.end(), label.kind, label_text, is_leading=True)


def _find_separators(text: str) -> Iterator[Heading]:
    for match in _SEPARATOR_LINE.finditer(text):
        kind = "addendum" if match[1] == "ADDENDUM" else "break"
        yield Heading(match.start(), match.end(), kind, label="", is_leading=True)


def _is_sentence_start(text: str, position: int) -> bool:
    preceding_text = text[max(0, position - _SENTENCE_END_LOOKBEHIND) : position]
    return _SENTENCE_END.search(preceding_text) is not None


@lru_cache(maxsize=4096)
def _parse_label(candidate: str, is_line_start: bool) -> _Label | None:
    """Returns the heading label at the end of `candidate`, which is the text before a colon, or None."""
    matches = list(_WORD.finditer(candidate))
    if not matches:
        return None
    original_words = [match[0] for match in matches]
    words = [correct_spelling(word.lower()) for word in original_words]

    if is_line_start and words[0] in _KIND_BY_KEYWORD and _WORD_WITH_MODIFIER.match(candidate):
        first_index = 0  # As in "IMPRESSION OF CHEST CT:".
    else:
        first_index = _find_label_start(words, original_words)
    if kind := _classify_label(words[first_index:]):
        label_start = matches[first_index].start()
        offset = label_start if first_index > 0 else 0  # A prefix such as "## " belongs to the heading.
        return _Label(offset, kind, candidate[label_start:].strip(" \t\xa0*"))

    is_short_title = original_words[0][0].isupper() and len(words) <= _MAX_UNKNOWN_HEADING_WORDS
    if is_line_start and (candidate.isupper() or is_short_title):
        return _Label(0, "view" if _VIEW.search(candidate) else "unknown", candidate.strip())
    return None


def _find_label_start(words: list[str], original_words: list[str]) -> int:
    """Returns the index at which the trailing heading words start. `words` is `original_words`, normalized."""
    is_upper_case = original_words[-1].isupper()
    index = len(words)
    while index > 0 and words[index - 1] in _HEADING_WORDS:
        if is_upper_case and not original_words[index - 1].isupper() and words[index - 1] not in _NON_INITIAL_WORDS:
            break  # As in "no acute findings IMPRESSION:".
        index -= 1
    while index < len(words) and words[index] in _NON_INITIAL_WORDS:
        index += 1
    return index


def _classify_label(words: list[str]) -> str | None:
    """Returns the section kind that `words` name, or None if they contain no keyword."""
    kinds = {_KIND_BY_KEYWORD.get(word) for word in words}
    if "impression" in kinds and "indication" in kinds:
        return "other"  # "Clinical impression" may be the referrer's or the radiologist's: neither input nor target.
    kind = next((kind for kind in _KEYWORDS_BY_KIND if kind in kinds), None)
    if kind == "impression" and "findings" in kinds:
        return "combined"
    if kind == "technique" and "reference" in words:
        return "comparison"
    return kind


def _list_deletion_variants(word: str) -> list[str]:
    """Returns `word` and each string that results from deleting one of its characters, sorted."""
    return sorted({word, *(word[:index] + word[index + 1 :] for index in range(len(word)))})


_KEYWORD_BY_VARIANT = {variant: word for word in _CORRECTABLE_KEYWORDS for variant in _list_deletion_variants(word)}


def correct_spelling(word: str) -> str:
    """Returns the keyword one typo away from `word`, or `word`. Two typos would make "compression" an "impression"."""
    if word in _KIND_BY_KEYWORD or len(word) < _MIN_CORRECTABLE_LENGTH:
        return word
    for variant in _list_deletion_variants(word):
        if variant in _KEYWORD_BY_VARIANT:
            return _KEYWORD_BY_VARIANT[variant]
    return word
