"""Parses a whole report, or a table cell that should hold one section."""

import re
from collections import Counter
from typing import Literal, NamedTuple

from radt5_jax.clinical.sections.addenda import extract_correction, separate_addenda
from radt5_jax.clinical.sections.assignment import BACKGROUND_KINDS, IMPRESSION_KINDS, assign_blocks
from radt5_jax.clinical.sections.headings import Block, split_blocks
from radt5_jax.tables.cells import normalize_cell

_SPECIAL_CHARACTERS = str.maketrans({"\xa0": " ", "：": ":"} | dict.fromkeys("\u200b\u2060\ufeff\u00ad"))
# Escaped line breaks, as HL7, HTML, Excel and JSON write them.
_ESCAPED_LINE_BREAK = re.compile(r"\\\.br\\|<(?:br|BR) ?/?>|_x000D_\n?|(?:\\r)?\\n")
# Some transcription exports have a comma in place of each line break, as in "FINDINGS:,Clear.,IMPRESSION: ,Normal."
_COMMA_AFTER_COLON = re.compile(r": {0,3},")
_COMMA_LINE_BREAK = re.compile(
    r"(?<=[:.]) {0,3},[ ,]{0,6}(?![a-z ,])|(?<=:) {0,3},|,(?=[A-Z][A-Z /]{3,40}[:,]|\d\. )|(?<=[A-Z]{2}),(?=[A-Z][a-z])"
)


class ReportSections(NamedTuple):
    """The sections of a report, each empty if the report lacks it. Identifiers in them are not replaced."""

    findings: str  # With the report's line breaks, like `impression`.
    impression: str
    background: str  # The exam, indication, comparison and technique, as one line with labels.
    omitted_counts: Counter[str]  # By kind, such as "signature" or "recommendation".
    is_combined: bool = False  # Whether `impression` is a section such as "FINDINGS AND IMPRESSION".
    correction: str = ""  # The clinical text of the addenda, which `findings` and `impression` do not include.

    @property
    def is_corrected(self) -> bool:
        """Whether an addendum corrects or extends the report, so that `impression` is not a valid target."""
        return bool(self.correction)

    @property
    def clinical_text(self) -> str:
        """The findings, the impression and the correction."""
        return "\n".join(filter(None, (self.findings, self.impression, self.correction)))


def parse_sections(report: str) -> ReportSections:
    """Returns the sections of `report`, without boilerplate. Text without any heading is findings."""
    return _parse_blocks(split_blocks(_normalize_line_breaks(report)))


def parse_section_cell(text: str, section: Literal["findings", "impression"]) -> ReportSections:
    """Returns the sections of `text`, a table cell whose text belongs to `section` unless a heading says otherwise."""
    first_block, *other_blocks = split_blocks(_normalize_line_breaks(text))
    if (
        not first_block.text.strip()
        and other_blocks
        and other_blocks[0].kind in ("summary", "interpretation", "comment")
    ):
        first_block = other_blocks.pop(0)
    if not first_block.text.strip() and other_blocks and section == "impression":
        return _parse_blocks([first_block, *other_blocks])
    return _parse_blocks([Block(section, "", first_block.text), *other_blocks])


def is_whole_report(text: str) -> bool:
    """Returns whether `text` has an impression heading, or an indication or similar heading and a findings heading."""
    kinds = {block.kind for block in split_blocks(_normalize_line_breaks(text))}
    has_background = not kinds.isdisjoint(BACKGROUND_KINDS)
    return (
        not kinds.isdisjoint(IMPRESSION_KINDS)
        or "indication" in kinds
        or (has_background and not kinds.isdisjoint(("findings", "report")))
    )


def _parse_blocks(blocks: list[Block]) -> ReportSections:
    original_blocks, addenda = separate_addenda(blocks)
    texts = assign_blocks(original_blocks)
    corrections = [extract_correction(addendum, texts.omitted_counts) for addendum in addenda]
    return ReportSections(
        findings=_join_lines(texts.findings),
        impression=_join_lines(texts.impression),
        background=normalize_cell(" ".join(texts.background)),
        omitted_counts=texts.omitted_counts,
        is_combined=not texts.findings and any(block.kind == "combined" for block in original_blocks),
        correction=_join_lines(corrections),
    )


def _normalize_line_breaks(text: str) -> str:
    if not text.isascii():
        text = text.translate(_SPECIAL_CHARACTERS)
    if "\\" in text or "<" in text or "_x" in text:
        text = _ESCAPED_LINE_BREAK.sub("\n", text)
    text = "\n".join(text.splitlines())
    if _COMMA_AFTER_COLON.search(text) or ("\n" not in text and ".,I" in text):
        text = _COMMA_LINE_BREAK.sub("\n", text)
    return text


def _join_lines(texts: list[str]) -> str:
    """Returns the lines of the distinct `texts`, stripped, without blank lines and separator lines."""
    distinct_texts = dict.fromkeys(text.strip() for text in texts)
    lines = (line.strip() for text in distinct_texts for line in text.split("\n"))
    return "\n".join([line for line in lines if line.strip("-=*#_~") or line == "___"])
