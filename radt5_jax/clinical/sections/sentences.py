"""Splits report text into sentences and unwrapped lines, and classifies a sentence by its wording."""

import re

from radt5_jax.clinical.identifiers.vocabulary import FUNCTION_WORDS, MONTH_ABBREVIATIONS, parse_word_set

LIST_MARKER = re.compile(r"\s*(?:#?(?P<number>\d{1,2})[.)](?!\d)|#\d|\(?[a-h\d]\)|[-*•–]\s)")
SUBHEADING = re.compile(r"\s*[-*•#\s]{0,6}(?P<label>[A-Za-z][\w ()/,&'-]{0,70}?)\** ?:(?!\d\d)\**")

_BOUNDARY = re.compile(r"[.!?][*)\"]{0,2}\s++|\n\s*+")
_LAST_WORD_LOOKBEHIND = 16  # In characters.
_ABBREVIATIONS = parse_word_set("dr drs mr mrs prof st vs approx e.g i.e hosp ext tel")
_AMBIGUOUS_ABBREVIATIONS = MONTH_ABBREVIATIONS | parse_word_set("no a.m p.m m.d d.o d.o.b jr")  # May end a sentence.
_INITIAL_CONTEXT = re.compile(r"(?:\b(?i:drs?|mrs?|ms|prof|by|with|to|signed)\b|:|^)\.?\s*(?:[A-Z][\w-]*\.?\s*){1,3}\Z")
_NAME_LOOKBEHIND = 40  # In characters.
_SENTENCE_START = re.compile(
    r"(?:There|The|This|These|No|An?|I|Normal|Findings|Results?)\s|(?i:(?:electronically|signed|dictated"
    r"|reported|dr)\b)"
)
_AUXILIARY = re.compile(r"(?:was|were|is|are|has|have|been)\s", re.IGNORECASE)  # It does not start a statement.
_NON_FINAL_WORDS = FUNCTION_WORDS - {"no"} | {"electronically", "digitally"}
_WRAP_WIDTHS = range(20, 121)
_FINDING = re.compile(
    r"\b(?:there (?:is|are|has|have)|(?:is|are|appears?|remains?) (?!a \d+.year|requested|recommended"
    r"|made|available)\w+"
    r"|normal|unremarkable|clear|intact|patent|unchanged|stable|enlarged|seen|noted|identified|demonstrat\w+|shows?"
    r"|reveals?|measur(?:es|ing)|consistent|suggest(?:s|ive)|represents?|larger|smaller|\d ?[cm]m"
    r"|no (?!prior|previous|comparison|relevant|known|history|contrast|iv\b|intravenous|oral)[a-z]+)\b",
    re.IGNORECASE,
)


def split_sentences(text: str) -> list[str]:
    """Returns the sentences of `text`, each with its trailing whitespace, so that they concatenate to `text`.

    A line break ends a sentence, unless the line only wraps there.
    """
    sentences = []
    start = 0
    width = max(map(len, text.split("\n")))
    is_lower_case = text.islower()
    for boundary in _BOUNDARY.finditer(text):
        if boundary[0].count("\n") > 1:
            is_end = True
        elif boundary[0][0] == "\n":
            is_end = not _is_wrapped(text, boundary, width, is_lower_case)
        else:
            is_end = boundary[0][0] != "." or not _is_abbreviation(text, start, boundary)
        if is_end:
            sentences.append(text[start : boundary.end()])
            start = boundary.end()
    if start < len(text):
        sentences.append(text[start:])
    return sentences


def has_finding_wording(sentence: str) -> bool:
    """Returns whether `sentence` is worded as an observation, as in "There is ..." or "... is normal"."""
    return _FINDING.search(sentence) is not None


def _get_last_word(text: str, end: int) -> str:
    preceding_text = text[max(0, end - _LAST_WORD_LOOKBEHIND) : end]
    return preceding_text.rstrip().rpartition(" ")[2].rpartition("\n")[2].lstrip("(")


def _is_abbreviation(text: str, sentence_start: int, boundary: re.Match[str]) -> bool:
    """Returns whether the period at the start of `boundary` belongs to an abbreviation, an initial or a list number."""
    position = boundary.start()
    word = _get_last_word(text, position)
    if word.lower() in _ABBREVIATIONS or word == "Ms":
        return word != "MR"
    if word.isdigit():
        return position - len(word) == sentence_start
    if word.lower() in _AMBIGUOUS_ABBREVIATIONS:
        following_text = text[boundary.end() : boundary.end() + 3]
        return "\n" not in boundary[0] and (following_text[:1].isdigit() or following_text in ("on ", "at ", "by "))
    if len(word) == 1 and not _SENTENCE_START.match(text, boundary.end()):
        return _INITIAL_CONTEXT.search(text[max(sentence_start, position - _NAME_LOOKBEHIND) : position]) is not None
    return False


def _is_wrapped(text: str, boundary: re.Match[str], width: int, is_lower_case: bool) -> bool:
    """Returns whether the sentence continues after the line break `boundary`. `width` is the longest line's length."""
    position = boundary.end()
    if LIST_MARKER.match(text, position):
        return False
    last_word = _get_last_word(text, boundary.start())
    if last_word.endswith(("----", "====", "____")):  # A separator line.
        return False
    if last_word.endswith(",") or (len(last_word) > 1 and last_word.lower() in _NON_FINAL_WORDS):
        return True
    if _AUXILIARY.match(text, position):
        return True
    if SUBHEADING.match(text, position) or _SENTENCE_START.match(text, position):
        return False
    if text[position : position + 1].islower() and not is_lower_case and width < _WRAP_WIDTHS.stop:
        return True
    line_length = boundary.start() - text.rfind("\n", 0, boundary.start()) - 1
    next_word = text[position : position + _NAME_LOOKBEHIND].partition(" ")[0]
    return width in _WRAP_WIDTHS and line_length + len(next_word) >= width
