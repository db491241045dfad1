"""Finds the section boundaries that no heading marks."""

import re
from itertools import pairwise

from radt5_jax.clinical.sections.exam_titles import has_anatomy, has_modality, is_exam_title
from radt5_jax.clinical.sections.sentences import LIST_MARKER, SUBHEADING, has_finding_wording, split_sentences

_BACKGROUND_WORDING = re.compile(
    r"\?|\b(?:please|rule out|r/o|exclude|query|evaluate|eval|assess|presents? with|year.old|history of|complain\w+"
    r"|(?:was|were|are|is) (?:not )?(?:obtained|performed|acquired|administered|given|used|reviewed|submitted|provided"
    r"|generated)|acquisitions?|sequences(?=\W*$)|reformat\w+|reconstruct\w+ images)\b",
    re.IGNORECASE,
)
_HISTORY_WORDING = re.compile(r"\b(?:evaluation|history|known|pain|fever|cough)\b", re.IGNORECASE)
# Without a line break before it, only this wording ends a history.
_IMAGING_WORDING = re.compile(
    r"\b(?:there (?:is|are)|normal|clear|unremarkable|intact|identified|(?:is|are) (?:seen|noted|present))\b",
    re.IGNORECASE,
)
_TITLE_CHARACTERS = re.compile(r"[\w ,/()-]{3,60}:?")
_LIST_LOOKBEHIND = 2000  # In characters.
_LIST_NUMBER = re.compile(r"(?<!\S)#?(\d{1,2})[.)]\s")


def split_preamble(text: str, *, has_later_findings: bool, has_later_indication: bool) -> tuple[str, str]:
    """Returns the exam title or header that starts a report, and the findings that follow it without a heading."""
    sentences = split_sentences(text.lstrip())
    if has_later_findings or has_later_indication:
        return _split_at(sentences, _find_first_observation(sentences))
    index = 0
    while index < len(sentences) and _is_title(sentences[index], is_first=index == 0):
        index += 1
    return _split_at(sentences, index)


def split_background(text: str, *, has_later_findings: bool, is_last: bool) -> tuple[str, str]:
    """Returns the part of `text` that belongs to its background heading, and the findings that follow it.

    `has_later_findings` is whether a findings heading follows, and `is_last` whether no background heading does.
    """
    is_one_line = "\n" not in text.strip()
    if (has_later_findings and ":" not in text) or (is_one_line and (has_later_findings or not is_last)):
        return text, ""
    sentences = split_sentences(text.lstrip())
    line_starts = [
        index
        for index in range(1, len(sentences))
        if _count_trailing_line_breaks(sentences[index - 1]) and not _is_background(sentences[index])
    ]
    if has_later_findings:
        indices = [index for index in line_starts if _has_anatomical_subheading(sentences[index])]
    elif not is_last:
        indices = [index for index in line_starts if _is_observation(sentences[index])]
    elif line_starts:
        indices = [_select_findings_line(sentences, line_starts)]
    else:
        indices = _find_run_on_findings(sentences)
    return _split_at(sentences, min(indices, default=len(sentences)))


def _select_findings_line(sentences: list[str], line_starts: list[int]) -> int:
    """Returns the index of the sentence that starts the findings. `line_starts` are the candidates."""
    paragraph_start = next((i for i in line_starts if _count_trailing_line_breaks(sentences[i - 1]) > 1), None)
    if paragraph_start is None:
        return line_starts[0]
    for start, end in pairwise(index for index in line_starts if index <= paragraph_start):
        if any(_IMAGING_WORDING.search(text) or _has_anatomical_subheading(text) for text in sentences[start:end]):
            return start
    return paragraph_start


def _find_run_on_findings(sentences: list[str]) -> list[int]:
    """Returns the indices of the first run of sentences that are not background and end in imaging wording."""
    indices: list[int] = []
    for index in range(1, len(sentences)):
        if _is_background(sentences[index]):
            indices.clear()
            continue
        indices.append(index)
        if _IMAGING_WORDING.search(sentences[index]) or _has_anatomical_subheading(sentences[index]):
            return indices
    return []


def split_exam_title(text: str) -> tuple[str, str]:
    """Returns the exam title that starts `text`, as a line or as a subheading, and the rest of `text`."""
    first_line, _, other_lines = text.strip().partition("\n")
    label, colon, first_line_text = first_line.partition(":")
    if is_exam_title(label) and has_modality(label) and not label.endswith("."):
        return label, f"{first_line_text}\n{other_lines}" if colon else other_lines
    return "", text


def split_next_exam(text: str, *, has_body: bool) -> tuple[str, str]:
    """Returns the part of `text` before the title of the next exam, and the part from that title on.

    `has_body` is whether findings without a heading follow the title. Otherwise it is the last line.
    """
    if "\n" not in text.strip() and not has_body:
        return text, ""
    sentences = split_sentences(text.lstrip())
    indices = range(1, len(sentences)) if has_body else range(max(1, len(sentences) - 1), len(sentences))
    for index in indices:
        label = (sentences[index].partition(":")[0] if has_body else sentences[index]).strip()
        is_short_title = label.isupper() and _TITLE_CHARACTERS.fullmatch(label) and not sentences[index - 1].isupper()
        if not LIST_MARKER.match(label) and (
            is_exam_title(label) or (is_short_title and not has_body and not has_finding_wording(label))
        ):
            return _split_at(sentences, index)
    return text, ""


def split_resumed_list(text: str, impression: str) -> tuple[str, str]:
    """Returns the part of `text` before the item that continues the list in `impression`, and the part from it on."""
    if LIST_MARKER.match(text) or not LIST_MARKER.match(impression):
        return text, ""
    numbers = _LIST_NUMBER.findall(impression[-_LIST_LOOKBEHIND:])
    sentences = split_sentences(text.lstrip())
    for index, sentence in enumerate(sentences):
        marker = LIST_MARKER.match(sentence)
        if marker and (not numbers or int(marker["number"] or 0) > int(numbers[-1])):
            return _split_at(sentences, index)
    return text, ""


def _split_at(sentences: list[str], index: int) -> tuple[str, str]:
    return "".join(sentences[:index]), "".join(sentences[index:])


def _count_trailing_line_breaks(sentence: str) -> int:
    return sentence.count("\n", len(sentence.rstrip()))


def _is_background(sentence: str) -> bool:
    if _BACKGROUND_WORDING.search(sentence):
        return True
    return _HISTORY_WORDING.search(sentence) is not None and not has_finding_wording(sentence)


def _has_anatomical_subheading(sentence: str) -> bool:
    subheading = SUBHEADING.match(sentence)
    return subheading is not None and has_anatomy(subheading["label"]) and not has_modality(subheading["label"])


def _is_observation(sentence: str) -> bool:
    return has_finding_wording(sentence) or _has_anatomical_subheading(sentence)


def _find_first_observation(sentences: list[str]) -> int:
    for index, sentence in enumerate(sentences):
        is_title = has_modality(sentence) and not has_finding_wording(sentence)
        if _is_observation(sentence) and not is_title and not _is_background(sentence):
            return index
    return len(sentences)


def _is_title(sentence: str, *, is_first: bool) -> bool:
    if is_exam_title(sentence):
        return has_modality(sentence) or is_first
    return (
        is_first and has_modality(sentence) and "\n" in sentence and not (":" in sentence or _is_observation(sentence))
    )


def select_title(header: str) -> str:
    """Returns the first line of `header` that is an exam title, or "" if there is none."""
    return next((line for line in header.split("\n") if is_exam_title(line)), "")
