"""The fixed preprocessing of MIMIC-CXR and MEDIQA 2021 reports, which keeps published figures comparable.

Any other report is parsed by `parse_sections`.
"""

from typing import Any, NamedTuple

from radt5_jax.clinical.sections.assignment import BACKGROUND_KINDS, IMPRESSION_KINDS
from radt5_jax.clinical.sections.mimic_cxr_headings import Heading, find_headings
from radt5_jax.tables.cells import normalize_cell


class Section(NamedTuple):
    """A section of a report. `kind` and `label` are those of its `Heading`."""

    kind: str
    label: str
    start: int  # The offset of `text` in the report.
    text: str  # Not normalized.
    in_addendum: bool


def extract_sections(report: str) -> dict[str, Any]:
    """Returns a record with the `findings` and `impression` of `report`, each empty if the report lacks it.

    Adds `background` if the report has any, and `combined` (True) if a section is missing because the report has both
    under one heading.
    """
    sections = find_sections(report.replace("\r\n", "\n").replace("\r", "\n"))
    findings = _select_sections(sections, "findings") or _select_sections(sections, "view")
    impressions = _select_sections(sections, "impression")
    if findings and impressions and findings[0].start < impressions[-1].start:
        # In the usual order, an impression before the findings is the referrer's, and text after the impression is not
        # model input.
        impressions = [section for section in impressions if section.start > findings[0].start]
        findings = [section for section in findings if section.start < impressions[-1].start]
        sections = [section for section in sections if section.start < impressions[0].start]
    record: dict[str, Any] = {"findings": _join_sections(findings), "impression": _join_sections(impressions)}
    if background := format_background(sections):
        record["background"] = background
    if not (findings and impressions) and any(section.kind == "combined" for section in sections):
        record["combined"] = True
    return record


def find_sections(report: str) -> list[Section]:
    """Returns the non-empty sections of `report`, in order. A subheading such as "Lungs:" stays inside its section."""
    text = f"\n{report}\n"
    headings = [Heading(start=0, end=0, kind="other", label="", is_leading=True)]  # For text before the first heading.
    for candidate in find_headings(text):
        current_heading = headings[-1]
        if candidate.start >= current_heading.end and (kind := _resolve_section_kind(candidate, current_heading)):
            headings.append(candidate if kind == candidate.kind else candidate._replace(kind=kind))

    sections = []
    section_ends = [*(heading.start for heading in headings[1:]), len(text)]
    in_addendum = False
    for heading, end in zip(headings, section_ends, strict=True):
        in_addendum = heading.kind == "addendum" or (in_addendum and heading.kind != "break")
        body = text[heading.end : end]
        if body.strip():
            start = heading.end - 1  # `text` has one more leading character than `report`.
            sections.append(Section(heading.kind, heading.label, start, body, in_addendum))
    return sections


def format_background(sections: list[Section]) -> str:
    """Returns the indication, comparison and technique among `sections` as one line with labels. Ignores addenda."""
    parts = [
        f"{section.label.capitalize()}: {section.text}"
        for section in sections
        if section.kind in BACKGROUND_KINDS and not section.in_addendum
    ]
    return normalize_cell(" ".join(parts))


def _resolve_section_kind(candidate: Heading, current: Heading) -> str | None:
    """Returns the kind of section that `candidate` starts, or None if it is text within the section of `current`."""
    is_in_main_section = current.kind in ("findings", *IMPRESSION_KINDS)
    if candidate.kind == "unknown":
        return None if is_in_main_section or current.kind == "view" else "other"
    if candidate.kind == "view":
        return None if is_in_main_section else "view"
    if candidate.is_leading:
        return candidate.kind

    # The candidate is in the middle of a sentence.
    if candidate.kind in IMPRESSION_KINDS:  # It still ends the model input.
        if current.kind == "impression":
            return None
        return "other" if current.kind == "indication" else candidate.kind
    if candidate.kind == "findings" and is_in_main_section:  # As in "INCIDENTAL FINDINGS:".
        return None
    if current.kind == "findings" and not candidate.label.isupper():  # It would truncate the findings.
        return None
    if candidate.label.islower() and not current.label.islower():
        return None
    return candidate.kind


def _select_sections(sections: list[Section], kind: str) -> list[Section]:
    """Returns the sections of `kind` outside addenda, or those inside addenda if there are no others."""
    matching_sections = [section for section in sections if section.kind == kind]
    return [section for section in matching_sections if not section.in_addendum] or matching_sections


def _join_sections(sections: list[Section]) -> str:
    """Returns the distinct normalized texts of `sections`, joined by spaces."""
    return " ".join(dict.fromkeys(normalize_cell(section.text) for section in sections))
