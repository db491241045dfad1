"""Readers for report corpora that are published as tables: CheXpert Plus, CT-RATE and PARROT.

Each reader raises UserError if the archive lacks the publisher's files or a row is invalid.
"""

import re
from collections import Counter

from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.missing import is_missing_value
from radt5_jax.tasks import Record
from radt5_prep.archives import Archive
from radt5_prep.importers.pairs import describe_omissions, parse_report, read_report_rows, select_distinct_reports
from radt5_prep.output import ImportResult
from radt5_prep.splits import assign_groups, partition_by_split_field

_CT_RATE_PATIENT = re.compile(r"[a-z]+_\d+(?=_)")  # Numbers restart in each split, so the prefix is part of the id.
_CT_RATE_MISSING_TEXT = re.compile(r"not given\.?", re.IGNORECASE)
_NO_TEST_SPLIT_NOTE = "the publisher's validation set is the dev split; there is no test split"


def read_chexpert_plus(archive: Archive) -> ImportResult:
    """Returns the CheXpert Plus reports in `archive`, in their official splits. Its rows are images."""
    columns = {
        "id": "path_to_image",
        "patient": "deid_patient_id",
        "findings": "section_findings",
        "impression": "section_impression",
        "history": "section_clinical_history",
        "split": "split",
    }
    rows = read_report_rows(archive.get_member("df_chexpert_plus*.csv"), columns)
    records, skip_counts = select_distinct_reports(
        _build_record(row, {"History": row["history"]}) | {"modality": "XR chest", "split": row["split"]}
        for row in rows
    )
    return ImportResult("summarize", partition_by_split_field(records), skip_counts, (_NO_TEST_SPLIT_NOTE,))


def read_ct_rate(archive: Archive) -> ImportResult:
    """Returns the CT-RATE reports in `archive`, in their official splits. Its rows are reconstructed volumes."""
    columns = {
        "id": "VolumeName",
        "findings": "Findings_EN",
        "impression": "Impressions_EN",
        "indication": "ClinicalInformation_EN",
        "technique": "Technique_EN",
    }
    splits = {}
    skip_counts: Counter[str] = Counter()
    for split, member in archive.find_split_members(train="train_reports.csv", dev="valid*_reports.csv").items():
        reports = []
        for row_number, row in enumerate(read_report_rows(member, columns), 1):
            patient_match = _CT_RATE_PATIENT.match(row["id"])
            if patient_match is None:
                raise UserError(f"{member.path}, row {row_number}: 'VolumeName' is not of the form train_1_a_1.nii.gz")
            row |= {field: "" for field, text in row.items() if _CT_RATE_MISSING_TEXT.fullmatch(text)}
            background = {"Indication": row["indication"], "Technique": row["technique"]}
            reports.append(_build_record(row | {"patient": patient_match[0]}, background) | {"modality": "CT chest"})
        splits[split], split_skip_counts = select_distinct_reports(reports)
        skip_counts += split_skip_counts
    return ImportResult("summarize", splits, skip_counts, (_NO_TEST_SPLIT_NOTE,))


def read_parrot(archive: Archive) -> ImportResult:
    """Returns the English text of the PARROT reports in `archive`, as the test set `parrot`, grouped by author."""
    columns = {field: field for field in ("language", "modality", "report", "translation")}
    columns |= {"id": "no", "body_part": "area", "group": "contributor_code"}
    reports = []
    omitted_counts: Counter[str] = Counter()
    for row in assign_groups(read_report_rows(archive.get_member("parrot*.jsonl"), columns), "group"):
        text = row["translation"]
        if is_missing_value(text) and row["language"].casefold() == "english":
            text = row["report"]
        metadata = {field: row[field] for field in ("id", "group", "modality", "body_part")}
        reports.append(metadata | parse_report(text, omitted_counts))
    records, skip_counts = select_distinct_reports(reports)
    note = "PARROT's reports are fictional, and licensed CC BY-NC-SA 4.0 for testing only"
    return ImportResult("summarize", {"test.parrot": records}, skip_counts, (note, *describe_omissions(omitted_counts)))


def _build_record(row: Record, background_by_label: dict[str, str]) -> Record:
    """Returns the ids and the normalized sections of `row`, with the non-empty parts of its background."""
    record = {field: normalize_cell(row[field]) for field in ("id", "patient", "findings", "impression")}
    parts = [f"{label}: {text}" for label, text in background_by_label.items() if not is_missing_value(text)]
    if parts:
        record["background"] = normalize_cell(" ".join(parts))
    return record
