"""The MEDIQA 2021 summarization task: a reader for its JSON files, and its preprocessing of MIMIC-CXR reports."""

import re
from collections import Counter

from radt5_jax.clinical.sections.mimic_cxr import Section, find_sections, format_background
from radt5_jax.data.records import parse_records
from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tasks import TASKS, Record
from radt5_prep.archives import Archive
from radt5_prep.output import ImportResult

_UPPERCASE_HEADING = re.compile(r"\n [A-Z ()/,-]{1,80}:\s")
_LIST_NUMBER = re.compile(r"(?:^|\s)\d\.\s+", re.ASCII)


def read_mediqa2021(archive: Archive) -> ImportResult:
    """Returns the reports of every JSON file in `archive`, in the split that the file name contains.

    Raises UserError if there is no JSON file, a file name contains no split, or two files map to the same output.
    """
    members = archive.find_members("*.json")
    if not members:
        raise UserError(f"{archive.path}: no file matches *.json")
    splits: dict[str, list[Record]] = {}
    skip_counts: Counter[str] = Counter()
    notes = []
    for member in members:
        split_match = re.search("train|dev|test", member.name)
        if split_match is None:
            raise UserError(f"{member.path}: file name must contain train, dev or test")
        is_indiana = "indiana" in member.name
        stem = f"{split_match[0]}.indiana" if is_indiana else split_match[0]
        if stem in splits:
            raise UserError(f"{member.path}: another file also maps to {stem}; import it separately with --name NAME")
        table = member.read_table(
            required=["id", "findings"], optional=["impression", "patient", "background"], columns={"id": "study_id"}
        )
        splits[stem] = parse_records(table, TASKS["summarize"], skip_counts=skip_counts)
        if "impression" not in table.columns:
            notes.append(f"{member.name} has no impressions; `radt5 predict` reads it with --column id=study_id")
        if is_indiana:
            for record in splits[stem]:
                record["source_id"] = f"CXR{record['id']}"  # The Open-i id, so that the audit detects the overlap.
            notes.append(f"{member.name} is a subset of Open-i, so it cannot evaluate a model trained on Open-i")
    return ImportResult("summarize", splits, skip_counts, tuple(notes))


def parse_mediqa_sections(report: str) -> Record:
    """Returns the findings, impression and background of `report`, as MEDIQA 2021's preprocessing extracts them.

    It takes the first findings and the first impression, each up to the next uppercase heading.
    """
    sections = find_sections(report)
    findings = next((section for section in sections if section.kind in ("findings", "view")), None)
    impression = next((section for section in sections if section.kind in ("impression", "combined")), None)
    record = normalize_mediqa_sections(_truncate_at_heading(findings), _truncate_at_heading(impression))
    if findings and impression:
        # MEDIQA's background is all text before the findings, which would leak an impression that comes first.
        preamble = _normalize_preamble(report[: findings.start]) if findings.start < impression.start else ""
        if background := preamble or format_background(sections):
            record["background"] = background
    return record


def normalize_mediqa_sections(findings: str, impression: str) -> Record:
    """Returns `findings` and `impression` with newlines deleted, and with the impression's list numbers removed."""
    findings = findings.strip().replace("\n", "")
    impression = impression.strip().replace("\n", "")
    return {"findings": normalize_cell(findings), "impression": normalize_cell(_LIST_NUMBER.sub(" ", impression))}


def _truncate_at_heading(section: Section | None) -> str:
    """Returns the text before the first uppercase heading in `section`, or all its text if that prefix is blank."""
    if section is None:
        return ""
    heading = _UPPERCASE_HEADING.search(section.text, 1)
    prefix = section.text[: heading.start()] if heading else ""
    return prefix if prefix.strip() else section.text


def _normalize_preamble(preamble: str) -> str:
    text = preamble.strip().removeprefix("FINAL REPORT").strip()
    if text.endswith(":"):
        text = text.rpartition(" ")[0]
    return normalize_cell(text)
