"""Assigns the blocks of a report to its findings, impression and background."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from radt5_jax.clinical.sections import boundaries
from radt5_jax.clinical.sections.boilerplate import remove_boilerplate
from radt5_jax.clinical.sections.headings import Block
from radt5_jax.clinical.sections.sentences import has_finding_wording

BACKGROUND_KINDS = ("indication", "comparison", "technique")
IMPRESSION_KINDS = ("impression", "combined")
_AMBIGUOUS_KINDS = ("summary", "interpretation", "comment", "clinical impression")
_UNLABELLED_KINDS = ("preamble", "break", "separator")
_CROSS_REFERENCE = re.compile(r"\W*(?:please )?(?:see|as) (?:above|below|impression)\W*", re.IGNORECASE)


class Lookahead(NamedTuple):
    """The headings that follow a block."""

    next_kind: str = ""  # Of the next block.
    next_main_kind: str = ""  # "findings" or "impression", whichever is first, or "".
    has_impression: bool = False
    has_indication: bool = False
    has_summary: bool = False  # A heading of one of _AMBIGUOUS_KINDS.


@dataclass
class SectionTexts:
    """The texts that are assigned to each section so far."""

    findings: list[str] = field(default_factory=list)
    impression: list[str] = field(default_factory=list)
    background: list[str] = field(default_factory=list)
    omitted_counts: Counter[str] = field(default_factory=Counter)
    current_section: str = ""  # "findings" or "impression", whichever started last, or "".

    def add_findings(self, text: str) -> None:
        """Appends `text` to the findings, unless it is blank or only refers to another section."""
        if text.strip() and not _CROSS_REFERENCE.fullmatch(text):
            self.findings.append(text)
            self.current_section = "findings"

    def add_unlabelled_findings(self, text: str) -> None:
        """Appends `text` to the findings, and the exam title that starts it to the background."""
        if text:
            title, findings = boundaries.split_exam_title(text)
            self.add_header(title)
            self.add_findings(findings)

    def add_header(self, header: str) -> None:
        """Appends the exam title in `header` to the background. Its other lines may identify the patient."""
        if header:
            title = boundaries.select_title(header)
            self.add_background("Exam", title)
            self.omit("header", header.replace(title, ""))

    def add_background(self, label: str, text: str) -> None:
        """Appends `text` to the background under `label`, unless it is blank."""
        if text.strip():
            self.background.append(f"{label.capitalize()}: {text}")

    def omit(self, kind: str, text: str) -> None:
        """Counts `text` as omitted, unless it is blank."""
        if text.strip():
            self.omitted_counts[kind] += 1


def assign_blocks(blocks: list[Block]) -> SectionTexts:
    """Returns the text of `blocks` by section, without boilerplate."""
    texts = SectionTexts()
    last_main_kind = next((block.kind for block in reversed(blocks) if block.kind in ("findings", "impression")), "")
    for block, lookahead in zip(blocks, _compute_lookaheads(blocks), strict=True):
        kind = (
            "indication"
            if _is_known_diagnosis(block, texts, lookahead)
            else _resolve_kind(block.kind, texts, lookahead)
        )
        if block.text.isspace() and kind in _UNLABELLED_KINDS:
            continue
        text = remove_boilerplate(block.text, texts.omitted_counts)
        is_referrers = not texts.findings and lookahead.next_main_kind == "findings" and last_main_kind == "impression"
        if kind == "impression" and is_referrers:
            texts.omit("clinical impression", text)
        elif kind in IMPRESSION_KINDS:
            _assign_impression(text, texts, lookahead)
        elif kind in ("findings", "subfindings"):
            if lookahead.next_kind in ("findings", "report") or lookahead.next_kind in BACKGROUND_KINDS:
                text, title = boundaries.split_next_exam(text, has_body=False)
                texts.add_header(title)
            texts.add_findings(text)
            texts.current_section = "findings"
        elif kind == "subheading":
            texts.add_findings(f"{block.label}:{text}")
        elif kind in _UNLABELLED_KINDS:
            _assign_preamble(text, texts, lookahead)
        else:
            _assign_other_block(Block(kind, block.label, text), texts, lookahead)
    return texts


def _compute_lookaheads(blocks: list[Block]) -> list[Lookahead]:
    lookaheads = [Lookahead()]
    for block in reversed(blocks[1:]):
        next_kind, main_kind, has_impression, has_indication, has_summary = lookaheads[-1]
        has_summary = has_summary or block.kind in _AMBIGUOUS_KINDS
        if block.kind in IMPRESSION_KINDS:
            main_kind, has_impression = "impression", True
        elif (
            block.kind == "findings"
            or (block.kind == "report" and next_kind not in BACKGROUND_KINDS)
            or (block.kind == "interpretation" and main_kind == "impression")
        ):
            main_kind = "findings"
        elif block.kind == "indication":
            has_indication = True
        lookaheads.append(Lookahead(block.kind, main_kind, has_impression, has_indication, has_summary))
    return lookaheads[::-1]


def _is_known_diagnosis(block: Block, texts: SectionTexts, lookahead: Lookahead) -> bool:
    """Returns whether `block` is a diagnosis that precedes both the findings and the report's own conclusion."""
    has_later_conclusion = lookahead.has_impression or lookahead.has_summary
    return (
        has_later_conclusion
        and not texts.current_section
        and "diagnos" in block.label.lower()
        and block.kind == "summary"
    )


def _resolve_kind(kind: str, texts: SectionTexts, lookahead: Lookahead) -> str:
    """Returns the kind that a block of `kind` has in its context. "subheading" is a part of the findings."""
    is_in_findings = texts.current_section == "findings"
    if kind in ("separator", "subfindings") and texts.current_section == "impression":
        return "impression" if kind == "subfindings" and not lookahead.has_impression else kind
    if kind == "separator" and is_in_findings:
        return "findings"
    if kind == "report":  # It may also be the title of the whole document.
        is_title = lookahead.next_main_kind == "findings" or lookahead.next_kind in BACKGROUND_KINDS
        return "preamble" if is_title else "findings"
    if kind == "note":
        return "subheading" if is_in_findings else kind
    if kind == "clinical impression":
        return "impression" if texts.findings and not texts.impression and not lookahead.has_impression else kind
    if kind not in _AMBIGUOUS_KINDS:
        return kind
    if texts.current_section == "impression" and not lookahead.has_impression:
        if not texts.findings and kind != "summary" and lookahead.next_main_kind != "findings":
            return "findings"
        return kind if kind == "comment" and texts.impression else "impression"
    if lookahead.next_main_kind == "impression":
        return "subheading" if is_in_findings else "findings"
    if lookahead.next_main_kind == "findings" and not is_in_findings:
        return "impression" if kind == "summary" and not lookahead.has_impression else "indication"
    if kind == "comment" and lookahead.next_kind in ("summary", "interpretation"):
        return "subheading" if is_in_findings else "findings"
    return "findings" if kind == "interpretation" and not is_in_findings else "impression"


def _assign_impression(text: str, texts: SectionTexts, lookahead: Lookahead) -> None:
    next_exam = ""
    has_body = lookahead.next_kind in IMPRESSION_KINDS or lookahead.next_kind in _AMBIGUOUS_KINDS
    if lookahead.next_main_kind or has_body:
        text, next_exam = boundaries.split_next_exam(text, has_body=has_body)
    if text.strip():
        texts.impression.append(text)
    texts.current_section = "impression"
    if has_body:
        texts.add_unlabelled_findings(next_exam)
    else:
        texts.add_header(next_exam)


def _assign_preamble(text: str, texts: SectionTexts, lookahead: Lookahead) -> None:
    if texts.current_section == "impression" and not lookahead.has_impression:
        texts.omit("footer", text)
    elif not lookahead.next_kind:
        texts.add_findings(text)  # Without any heading, nothing shows that the first line is a title.
    else:
        header, findings = boundaries.split_preamble(
            text,
            has_later_findings=lookahead.next_main_kind == "findings",
            has_later_indication=lookahead.next_kind in BACKGROUND_KINDS and lookahead.has_indication,
        )
        texts.add_header(header)
        texts.add_unlabelled_findings(findings)


def _assign_other_block(block: Block, texts: SectionTexts, lookahead: Lookahead) -> None:
    """Assigns a block that is neither findings nor impression, and after which either may resume without a heading."""
    is_background = block.kind in BACKGROUND_KINDS
    may_precede_findings = is_background and (lookahead.next_main_kind or not texts.findings)
    if texts.current_section == "impression" and not may_precede_findings:
        text, resumed_text = boundaries.split_resumed_list(block.text, texts.impression[-1] if texts.impression else "")
        texts.omit(block.kind, text)
        if resumed_text:
            _assign_impression(resumed_text, texts, lookahead)
        return
    if block.kind == "preliminary read":
        texts.omit(block.kind, block.text)
        return

    is_in_findings = texts.current_section == "findings"
    text, findings = boundaries.split_background(
        block.text,
        has_later_findings=lookahead.next_main_kind == "findings",
        is_last=is_in_findings or lookahead.next_kind not in BACKGROUND_KINDS,
    )
    is_only_narrative = not findings and not texts.findings and lookahead.next_kind in IMPRESSION_KINDS
    if block.kind == "technique" and is_only_narrative:  # As in the report of a procedure.
        text, findings = boundaries.split_preamble(text, has_later_findings=True, has_later_indication=False)
    if is_in_findings and block.kind in ("comparison", "technique") and has_finding_wording(text):
        texts.add_findings(f"{block.label}:{block.text}")
        return
    if is_background:
        texts.add_background(block.label, text)
    else:
        texts.omit(block.kind, text)
    texts.add_unlabelled_findings(findings)
