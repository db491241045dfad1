"""Finds the section headings of a report, and splits the report at them. A subheading such as "Lungs:" is text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from radt5_jax.clinical.identifiers.vocabulary import FUNCTION_WORDS, parse_word_set
from radt5_jax.clinical.sections.heading_labels import Label, parse_label

_COLON = re.compile(r":[*_]{0,2}(?<!:_)(?<!:__)")  # Includes the closing asterisks of Markdown bold.
_REVERSED_LABEL = re.compile(r"[ \t]{0,12}(?:[A-Za-z()/,&*#'-]|[ \t](?![ \t])){2,80}")
_LABEL_LINE = re.compile(r"\n[ \t#*=\[<-]{0,40}+(?:\d[.)] )?([A-Za-z][A-Za-z /&()]{3,40}+)[ \t*=#\]>-]{0,40}+(?=\n)")
# Group 1 is the label. Group 2 is the separator, if it is more than spaces.
_INLINE_LABEL = re.compile(
    r"[\n.](?: ?[-=]{2,40}+)?[ \t#*\[<]{0,40}+"
    r"((?i:(?:(?:final|clinical|in|overall|diagnostic|imaging|radiol\w{4,7}|\w{4,6}graphic) ){0,2}"
    r"(?:impressions?|conclusions?|opinion|summary|findings"
    r"|history|indications?|comparison|technique|interpretation|recommendations?|comments?|assessment)))"
    r"(?:([*\]>]{1,3}+(?!:)|\t| ?[-=]{3,40}+| ?[;–—]|"
    r" ?-{1,2}(?:\s|(?=[A-Z]))|\.(?=\s)|,)| +(?=[A-Z][a-z]|1[.)] |(?:THE|THERE|NO) )"
    r"|(?<=IMPRESSION|CONCLUSION) +(?!(?:ON|UPON|OF|IS|WAS|AND|BY|FROM)\b)(?=[A-Z]))"
)
_HEADING_NUMBER = re.compile(r"(?:(?<=\n)|(?<=\. )) *\d[.)]\Z")
_ADDENDUM = re.compile(
    r"[\n.][ \t*#=_\[(<-]{0,40}+(?:(?P<end>end(?: of)? addendum|original report)"
    r"|(?:(?:final|report) )?(?:addend(?:um|a|ed)|amendment|erratum|correction(?= ?:)"
    r"|(?:supplementary|amended|corrected|revised) (?:report|impression|conclusion|findings))\b)[ \t*#=:\])>-]{0,40}+",
    re.IGNORECASE,
)
_ADDENDUM_MARKERS = ("addend", "amend", "erratum", "correct", "supplementary", "revised", "original rep")
_SEPARATOR_LINE = re.compile(r"\n[ \t]*+[_=*-]{4,}+[ \t]*+(?=\n)")
_NON_SPACE = re.compile(r"\S")
_MIN_BREAK_LENGTH = 20  # A shorter separator line underlines a heading.
_CONTINUING_WORDS = FUNCTION_WORDS - {"no", "a"} | parse_word_set("acute following significant other above")
_LOOKBEHIND = 60  # In characters.


class Heading(NamedTuple):
    """A heading at `text[start:end]`."""

    start: int
    end: int
    kind: str  # The kind of a `Label`, "addendum", or "break" for a line that ends an addendum.
    label: str
    is_certain: bool  # False in the middle of a sentence, where the words may belong to that sentence.
    is_generic: bool = False  # As in `Label`.


class Block(NamedTuple):
    """A heading and the text up to the next heading. The text before the first heading has the kind "preamble"."""

    kind: str
    label: str
    text: str


def split_blocks(report: str) -> list[Block]:
    """Returns the blocks of `report`, in order."""
    text = f"\n{report}\n"
    candidates = [*_find_addendum_headings(text), *_find_headings_with_colon(text), *_find_headings_without_colon(text)]
    candidates.sort(key=lambda heading: heading.start)
    blocks: list[Block] = []
    current = Heading(0, 0, "preamble", "", is_certain=True)
    for candidate in candidates:
        is_nested = current.kind == "summary" and candidate.is_generic and blocks[-1].kind == "findings"
        if candidate.start >= current.end and not is_nested and _is_section_start(text, candidate, current):
            blocks.append(Block(current.kind, current.label, text[current.end : candidate.start]))
            current = candidate
    blocks.append(Block(current.kind, current.label, text[current.end :]))
    return blocks


def _is_section_start(text: str, candidate: Heading, current: Heading) -> bool:
    is_in_findings = current.kind in ("findings", "subfindings", "interpretation")
    is_in_impression = current.kind in ("impression", "combined")
    if candidate.kind == "subfindings":  # After an impression, it may start the next exam.
        return not is_in_findings
    if candidate.is_generic and is_in_findings and _NON_SPACE.search(text, current.end, candidate.start):
        return False
    if candidate.is_certain:
        return True
    if candidate.kind in ("impression", "combined"):  # It must end the model input.
        return not is_in_impression
    return not is_in_findings and not is_in_impression


def _find_headings_with_colon(text: str) -> Iterator[Heading]:
    reversed_text = text[::-1]  # Lets a regular expression match backward from each colon.
    for colon in _COLON.finditer(text):
        match = _REVERSED_LABEL.match(reversed_text, len(text) - colon.start())
        if not match:
            continue
        start = colon.start() - len(match[0])
        if label := parse_label(text[start : colon.start()]):
            is_certain = label.is_case_distinct or (label.offset == 0 and not _is_continuation(text, start, label.text))
            if label.kind == "subfindings" and _is_subheading_start(text, start):
                yield Heading(start, start, label.kind, "", is_certain)  # The label stays, as a subheading.
                continue
            if label.offset == 0 and (number := _HEADING_NUMBER.search(text, max(0, start - 8), start)):
                start = number.start()
            kind = "findings" if label.kind == "subfindings" else label.kind
            is_certain = is_certain and label.kind != "subfindings"
            yield Heading(start + label.offset, colon.end(), kind, label.text, is_certain, label.is_generic)


def _find_headings_without_colon(text: str) -> Iterator[Heading]:
    for match in _LABEL_LINE.finditer(text):
        start = match.start() + 1
        label = parse_label(match[1])
        if not label or label.offset > 0:
            continue
        # As in "Comparison with the prior study", before a line wrap.
        is_sentence = label.is_generic and label.kind != "findings" and label.text != match[1].strip()
        if not is_sentence and not _is_continuation(text, start, label.text):
            yield Heading(start, match.end(), label.kind, label.text, is_certain=True, is_generic=label.is_generic)
    for match in _INLINE_LABEL.finditer(text):
        start = match.start() + 1
        label = parse_label(match[1])
        if label and _is_inline_heading(label, match[2] or "") and _is_sentence_start(text, start):
            yield Heading(start, match.end(), label.kind, label.text, is_certain=True)


def _is_inline_heading(label: Label, separator: str) -> bool:
    """Returns whether `label`, followed by `separator` and more text, is a heading and not the start of a sentence."""
    if separator == ",":
        return label.kind == "impression" or label.text.isupper() or label.text.lower() == "in summary"
    return bool(separator) or label.kind == "impression" or label.text.isupper()


def _find_addendum_headings(text: str) -> Iterator[Heading]:
    lower_text = text.lower()
    if not any(marker in lower_text for marker in _ADDENDUM_MARKERS):
        return
    for match in _ADDENDUM.finditer(text):
        start = match.start() + 1
        if not _is_continuation(text, start, match[0]):
            yield Heading(start, match.end(), "break" if match["end"] else "addendum", "", is_certain=True)
    for match in _SEPARATOR_LINE.finditer(text):
        previous_line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if len(match[0]) > _MIN_BREAK_LENGTH and not parse_label(previous_line[-_LOOKBEHIND:]):
            yield Heading(match.start(), match.end(), "separator", "", is_certain=True)


def _is_sentence_start(text: str, position: int) -> bool:
    preceding_text = text[max(0, position - _LOOKBEHIND) : position]
    stripped_text = preceding_text.rstrip()
    return stripped_text[-1:] in ".:;!?" or preceding_text.count("\n", len(stripped_text)) > 1


def _is_subheading_start(text: str, position: int) -> bool:
    return text[max(0, position - _LOOKBEHIND) : position].rstrip(" \t").endswith(("\n", "."))


def _is_continuation(text: str, position: int, label: str) -> bool:
    """Returns whether `label`, at `position`, continues a sentence, as it does after a line wrap."""
    if _is_sentence_start(text, position):
        return False
    preceding_text = text[max(0, position - _LOOKBEHIND) : position]
    if label.islower() and not preceding_text.islower():
        return True
    last_word = preceding_text.split()[-1]
    return last_word.lower() in _CONTINUING_WORDS and label.isupper() == last_word.isupper()
