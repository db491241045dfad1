"""Readers for the reports of every modality in MIMIC: MIMIC-IV-Note, and the MIMIC-III RRS summarization corpus."""

import os
import re
from collections import Counter, defaultdict

from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tasks import Record
from radt5_prep.archives import Archive, Member
from radt5_prep.importers.pairs import (
    describe_omissions,
    parse_report,
    read_report_rows,
    select_complete_reports,
    select_distinct_reports,
)
from radt5_prep.importers.parallel import map_texts
from radt5_prep.output import ImportResult
from radt5_prep.splits import split_records

_ADDENDUM_NOTE_TYPE = "AR"
_RRS_SPLITS = {"train": "train", "validate": "dev", "test": "test"}
_RRS_MODALITY_DIRECTORY = re.compile(r"[A-Z]{2,3}_[a-z-]+")  # Such as CT_abdomen-pelvis.


def read_mimic_iv_note(archive: Archive) -> ImportResult:
    """Returns the reports of the `radiology` table in `archive`, split by patient.

    An addendum is appended to its report if `radiology_detail` links them. Raises UserError if the table is missing
    or invalid.
    """
    columns = {"id": "note_id", "patient": "subject_id", "note_type": "note_type", "text": "text"}
    rows = read_report_rows(archive.get_member("radiology.csv"), columns)
    report_rows = [row for row in rows if row["note_type"] != _ADDENDUM_NOTE_TYPE]
    reports_by_id = {row["id"]: row for row in reversed(report_rows)}
    parent_ids = _read_parent_note_ids(archive)
    addendum_counts: Counter[str] = Counter()
    for row in rows:
        if row["id"] in reports_by_id:
            continue
        if parent := reports_by_id.get(parent_ids.get(row["id"], "")):
            parent["text"] += f"\n\nADDENDUM:\n{row['text']}"
            addendum_counts["an addendum, which is read with its report"] += 1
        else:
            addendum_counts["an addendum that radiology_detail.csv does not link to a report"] += 1
    omitted_counts: Counter[str] = Counter()
    reports = map_texts(parse_report, [row["text"] for row in report_rows], omitted_counts)
    records, skip_counts = select_distinct_reports(
        {"id": row["id"], "patient": row["patient"]} | sections
        for row, sections in zip(report_rows, reports, strict=True)
    )
    splits = split_records(records, dev_fraction=0.02, test_fraction=0.02)
    note = "MIMIC-IV-Note has no official split; the split is by patient, 96/2/2"
    return ImportResult("summarize", splits, skip_counts + addendum_counts, (note, *describe_omissions(omitted_counts)))


def _read_parent_note_ids(archive: Archive) -> dict[str, str]:
    """Returns the id of the report that each addendum amends, or {} if `archive` has no `radiology_detail` table."""
    member = archive.find_member("radiology_detail.csv")
    if member is None:
        return {}
    table = member.read_table(["note_id", "field_name", "field_value"])
    return {row["note_id"]: row["field_value"] for row in table.rows if row["field_name"] == "parent_note_id"}


def read_mimic_iii_rrs(archive: Archive) -> ImportResult:
    """Returns the reports of the `<split>.{findings,impression}.tok` files in `archive`, in their official splits.

    `all/` repeats the reports of the modality directories, which then only provide each report's `modality`. Raises
    UserError if there are no such files, or the two files of a split differ in length.
    """
    splits = {}
    skip_counts: Counter[str] = Counter()
    for prefix, split in _RRS_SPLITS.items():
        if members := archive.find_members(f"{prefix}.findings.tok"):
            reports = _read_rrs_split(archive, members)
            splits[split], split_skip_counts = select_complete_reports(
                {"id": f"{prefix}-{line_number}"} | report for line_number, report in enumerate(reports, 1)
            )
            skip_counts += split_skip_counts
    if not splits:
        raise UserError(f"{archive.path}: no file matches {{train,validate,test}}.findings.tok")
    note = "the corpus has no patient ids, so the audit cannot check its splits, or other MIMIC corpora, by patient"
    return ImportResult("summarize", splits, skip_counts, (note,))


def _read_rrs_split(archive: Archive, findings_members: list[Member]) -> list[Record]:
    """Returns each report of one split once, with its modality if a directory names it."""
    modality_reports = []
    combined_members = []
    for member in findings_members:
        directory_name = os.path.basename(os.path.dirname(member.path))
        if _RRS_MODALITY_DIRECTORY.fullmatch(directory_name):
            modality = {"modality": directory_name.replace("_", " ")}
            modality_reports += [report | modality for report in _read_parallel_lines(archive, member)]
        else:
            combined_members.append(member)
    if not combined_members:
        return modality_reports
    if len(combined_members) > 1:
        first_path, second_path = (member.path for member in combined_members[:2])
        raise UserError(f"{first_path} and {second_path} belong to different corpora; pass the directory of one")
    reports_by_text: dict[tuple[str, str], Record] = defaultdict(dict)
    for report in modality_reports:
        reports_by_text[report["findings"], report["impression"]] = report
    combined_reports = _read_parallel_lines(archive, combined_members[0])
    return [report | reports_by_text[report["findings"], report["impression"]] for report in combined_reports]


def _read_parallel_lines(archive: Archive, findings_member: Member) -> list[Record]:
    """Pairs each line of `findings_member` with that of the impression file beside it, or with "" if there is none."""
    findings = findings_member.read_lines()
    impressions = [""] * len(findings)
    for member in archive.find_members(findings_member.name.replace("findings", "impression")):
        if os.path.dirname(member.path) == os.path.dirname(findings_member.path):
            impressions = member.read_lines()
            if len(impressions) != len(findings):
                raise UserError(f"{member.path}: has {len(impressions):,} lines for {len(findings):,} findings")
    return [
        {"findings": normalize_cell(findings_line), "impression": normalize_cell(impression_line)}
        for findings_line, impression_line in zip(findings, impressions, strict=True)
    ]
