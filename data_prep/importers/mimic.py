"""Reads MIMIC-CXR reports from the zip file, the extracted directory tree or the sectioned CSV."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from radt5_jax.clinical.sections.mimic_cxr import extract_sections
from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.reader import read_table
from radt5_jax.tasks import Record
from radt5_prep.archives import Archive, Member
from radt5_prep.importers.mediqa2021 import normalize_mediqa_sections, parse_mediqa_sections
from radt5_prep.importers.pairs import select_complete_reports
from radt5_prep.output import ImportResult
from radt5_prep.splits import parse_split_cell, split_records

_REPORT_PATH = re.compile(r"[/\\]p(?P<patient>\d{3,})[/\\]s(?P<study>\d+)\.txt$")


class _Study(NamedTuple):
    patient: str  # Empty for the sectioned CSV, which has no patient ids.
    read_sections: Callable[[], Record]  # Lazy, so that studies outside the split file are not parsed.


class _SplitEntry(NamedTuple):
    patient: str
    split: str


def read_mimic_cxr(archive: Archive, split_path: Path | None = None) -> ImportResult:
    """Returns the reports in `archive`, split according to the file at `split_path`.

    `split_path` defaults to the official split file in the directory; without one, reports are split by patient.
    Raises UserError if there are no reports, a study is duplicated, or the split file contradicts `archive`.
    """
    if split_path is None and archive.path.is_dir():
        split_path = min(archive.path.glob("mimic-cxr-*-split.csv*"), default=None)
    if split_path is None:
        return _read_with_patient_split(archive)
    return _read_with_split_file(archive, split_path)


def _read_with_patient_split(archive: Archive) -> ImportResult:
    studies = _index_studies(archive, is_mediqa=False)
    if not all(study.patient for study in studies.values()):
        raise UserError(f"{archive.path}: the sectioned CSV has no patient ids, so it requires --split FILE")
    records, skip_counts = select_complete_reports(
        {"id": study_id, "patient": study.patient} | study.read_sections()
        for study_id, study in sorted(studies.items())
    )
    splits = split_records(records, dev_fraction=0.02, test_fraction=0.02)
    note = "without --split, the split is by patient, 96/2/2, and scores are not comparable with published results"
    return ImportResult("summarize", splits, skip_counts, (note,))


def _read_with_split_file(archive: Archive, split_path: Path) -> ImportResult:
    entries, is_mediqa = _read_split_file(split_path)
    studies = _index_studies(archive, is_mediqa)
    records, skip_counts = select_complete_reports(_read_listed_reports(studies, entries, archive.path, split_path))
    skip_counts += Counter({"not in the split file": len(studies.keys() - entries.keys())})
    splits: dict[str, list[Record]] = {entry.split: [] for entry in entries.values()}
    for record in records:
        splits[entries[record["id"]].split].append(record)
    notes = []
    if is_mediqa:
        notes.append("the split file is MEDIQA 2021's id list, so that task's preprocessing is applied")
    if missing_count := len(entries.keys() - studies.keys()):
        notes.append(f"{missing_count:,} of the split file's studies are not in {archive.path}")
    return ImportResult("summarize", splits, skip_counts, tuple(notes))


def _read_listed_reports(
    studies: Mapping[str, _Study], entries: Mapping[str, _SplitEntry], archive_path: Path, split_path: Path
) -> Iterator[Record]:
    """Yields the report of each study in both `studies` and `entries`, in the order of `entries`."""
    for study_id, entry in entries.items():
        study = studies.get(study_id)
        if study is None:
            continue
        if study.patient not in ("", entry.patient):
            raise UserError(f"{split_path}: a study's subject_id differs from its patient directory in {archive_path}")
        yield {"id": study_id, "patient": entry.patient} | study.read_sections()


def _read_split_file(path: Path) -> tuple[dict[str, _SplitEntry], bool]:
    """Returns the entries by study id, and whether the file is MEDIQA's, which has no `dicom_id` and no test split."""
    table = read_table(path, required=["study_id", "subject_id", "split"], optional=["dicom_id"])
    entries: dict[str, _SplitEntry] = {}
    for row_index, row in enumerate(table.rows):
        study_id = normalize_cell(row.get("study_id")).removeprefix("s")
        patient = normalize_cell(row.get("subject_id")).removeprefix("p")
        entry = _SplitEntry(patient, parse_split_cell(table, row_index))
        if entries.setdefault(study_id, entry) != entry:
            location = table.format_location(row_index)
            raise UserError(f"{location}: 'subject_id' or 'split' differs from an earlier row of the same study")
    split_cells = {row["split"] for row in table.rows}
    split_names = {normalize_cell(cell).lower() for cell in split_cells}
    is_mediqa = "dicom_id" not in table.columns and split_names <= {"train", "dev"}
    return entries, is_mediqa


def _index_studies(archive: Archive, is_mediqa: bool) -> dict[str, _Study]:
    """Returns the studies by id, from the report files or, if there are none, from the sectioned CSV."""
    return _index_report_files(archive, is_mediqa) or _index_sectioned_csv(archive, is_mediqa)


def _index_report_files(archive: Archive, is_mediqa: bool) -> dict[str, _Study]:
    studies: dict[str, _Study] = {}
    for member in archive.members:
        if match := _REPORT_PATH.search(member.path):
            if match["study"] in studies:
                raise UserError(f"{member.path}: another file has the same study id")
            studies[match["study"]] = _Study(match["patient"], partial(_read_report_file, member, is_mediqa))
    return studies


def _read_report_file(member: Member, is_mediqa: bool) -> Record:
    report = member.read_text()
    return parse_mediqa_sections(report) if is_mediqa else extract_sections(report)


def _index_sectioned_csv(archive: Archive, is_mediqa: bool) -> dict[str, _Study]:
    member = archive.find_member("*sectioned*.csv")
    if member is None and archive.path.is_file():
        member = archive.find_member("*.csv")
    if member is None:
        raise UserError(f"{archive.path}: no file matches p<subject>/s<study>.txt or *sectioned*.csv")
    table = member.read_table(["study", "findings", "impression"])
    studies: dict[str, _Study] = {}
    for row_index, row in enumerate(table.rows):
        study_id = row["study"].removeprefix("s")
        if study_id in studies:
            raise UserError(f"{table.format_location(row_index)}: 'study' duplicates an earlier row")
        studies[study_id] = _Study("", partial(_parse_sectioned_row, row, is_mediqa))
    return studies


def _parse_sectioned_row(row: Record, is_mediqa: bool) -> Record:
    # The publisher's parser misses some headings, so its findings column can include the impression.
    findings = extract_sections(f"FINDINGS: {row['findings']}")["findings"]
    if is_mediqa:
        return normalize_mediqa_sections(findings, row["impression"])
    return {"findings": findings, "impression": normalize_cell(row["impression"])}
