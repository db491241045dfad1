"""Replaces each identifier in a text with the placeholder of its kind."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from string import ascii_lowercase, ascii_uppercase

from radt5_jax.clinical.identifiers import names, patterns
from radt5_jax.clinical.identifiers.vocabulary import MONTH_ABBREVIATIONS, MONTHS, parse_word_set, split_letter_words

PLACEHOLDER = re.compile(r"\[(?:name|number|phone|date|email|address)\]")  # T5's vocabulary has square brackets.

# A pattern is only searched near one of its cues, which keeps a typical report fast. In a cue, 0 is any digit.
_MONTH_WORDS = MONTHS | MONTH_ABBREVIATIONS
_STREET_WORDS = parse_word_set("street road avenue boulevard lane drive ave blvd rd")
_CUE_WORDS = _MONTH_WORDS | _STREET_WORDS | names.PREFIX_WORDS | names.SUFFIX_WORDS
_DATE_CUES = ("0/0", "0000", ".0.0", ".00.0", "-0-0", "-00-0")
_NUMBER_CUES = ("000", "00-00", "00 00")
_SHAPE_TABLE = bytes.maketrans(b"123456789" + ascii_uppercase.encode(), b"0" * 9 + ascii_lowercase.encode())
_CUE_MARGIN = 48  # In characters. It is longer than any match on either side of its cue, apart from an email address.


def replace_identifiers(text: str, counts: Counter[str] | None = None) -> str:
    """Returns `text` with a placeholder for each identifier, and adds their number by kind to `counts`.

    It is idempotent: it repeats until no identifier is found.
    """
    while spans := sorted(_find_identifiers(text), key=lambda span: (span[0], -span[1])):
        parts = []
        position = 0
        for start, end, kind in spans:
            if start >= position:
                parts += [text[position:start], f"[{kind}]"]
                if counts is not None:
                    counts[kind] += 1
            position = max(position, end)
        text = "".join([*parts, text[position:]])
    return text


def count_identifiers(text: str) -> Counter[str]:
    """Returns the number of identifiers in `text`, by kind."""
    counts: Counter[str] = Counter()
    replace_identifiers(text, counts)
    return counts


def _find_identifiers(text: str) -> Iterator[tuple[int, int, str]]:
    """Yields the start, end and kind of each identifier. Spans may overlap; the first of equal spans has priority."""
    shape = text.encode("ascii", "replace").translate(_SHAPE_TABLE).decode()  # Has the same offsets as `text`.
    words = _CUE_WORDS.intersection(split_letter_words(text))
    for kind, pattern, window in _select_patterns(shape, words):
        for match in pattern.finditer(text, *window):
            yield *match.span("value"), kind
    if not words:
        return
    for start, end in names.find_names_after_prefixes(text, _find_positions(shape, words & names.PREFIX_WORDS)):
        yield start, end, "name"
    if suffix_words := words & (names.SUFFIX_WORDS if "," in shape or "(" in shape else names.CREDENTIAL_WORDS):
        for start, end in names.find_names_before_suffixes(text, *_find_window(shape, suffix_words)):
            yield start, end, "name"


def _select_patterns(shape: str, words: frozenset[str]) -> Iterator[tuple[str, re.Pattern[str], tuple[int, int]]]:
    """Yields the kind, the pattern and the range to search of each identifier that has a cue in `shape` or `words`."""
    if "@" in shape:
        yield "email", patterns.EMAIL_ADDRESS, (0, len(shape))
    if months := words & _MONTH_WORDS:
        window = _find_window(shape, months)
        yield "date", patterns.MONTH_ALONE, window
        if "0" in shape[slice(*window)]:
            yield "date", patterns.NAMED_MONTH_DATE, window
    if "0" not in shape:
        return
    if cues := [cue for cue in _DATE_CUES if cue in shape]:
        window = _find_window(shape, cues)
        yield "date", patterns.NUMERIC_DATE, window
        if "0/0" in cues:
            yield "date", patterns.SHORT_DATE, window
    if not words.isdisjoint(_STREET_WORDS):
        yield "address", patterns.STREET_ADDRESS, (0, len(shape))
    if cues := [cue for cue in _NUMBER_CUES if cue in shape]:
        window = _find_window(shape, cues)
        yield "number", patterns.LABELLED_NUMBER, window
        yield "phone", patterns.LABELLED_PHONE_NUMBER, window
        yield "phone", patterns.PHONE_NUMBER, window
        yield "number", patterns.LONG_NUMBER, window


def _find_window(shape: str, cues: Collection[str]) -> tuple[int, int]:
    """Returns the range from the first to the last occurrence of `cues` in `shape`, with a margin."""
    return max(0, min(map(shape.find, cues)) - _CUE_MARGIN), max(map(shape.rfind, cues)) + _CUE_MARGIN


def _find_positions(shape: str, words: Collection[str]) -> Iterator[int]:
    """Yields the offset of each occurrence of `words` in `shape`."""
    for word in words:
        position = -1
        while (position := shape.find(word, position + 1)) >= 0:
            yield position
