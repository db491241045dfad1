"""Reads the Open-i chest X-ray reports (Indiana University and NLM)."""

from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tasks import Record
from radt5_prep.archives import Archive, Member
from radt5_prep.importers.pairs import select_complete_reports
from radt5_prep.output import ImportResult
from radt5_prep.splits import split_records


def read_openi(archive: Archive) -> ImportResult:
    """Returns the reports in `archive` that have findings and an impression, split by report id.

    Raises UserError if there is no XML file, a file is not an Open-i report, or an id is duplicated.
    """
    members = archive.find_members("*.xml")
    if not members:
        raise UserError(f"{archive.path}: no file matches *.xml; pass NLMCXR_reports.tgz or its extracted directory")
    reports = [read_openi_report(member) for member in members]
    reports.sort(key=lambda report: (len(report["id"]), report["id"]))  # Numeric order: CXR2 before CXR10.
    if len({report["id"] for report in reports}) < len(reports):
        raise UserError(f"{archive.path}: several files have the same report id")
    records, skip_counts = select_complete_reports(reports)
    splits = split_records(records, dev_fraction=0.15, test_fraction=0.15)
    note = "Open-i has no official split and no patient ids; the split is by report, 70/15/15"
    return ImportResult("summarize", splits, skip_counts, (note,))


def read_openi_report(member: Member) -> Record:
    """Returns the id, sections and major MeSH terms of the XML file `member`. Raises UserError if it has no id."""
    root = member.read_xml()
    id_element = root.find("uId[@id]")
    if id_element is None:
        raise UserError(f"{member.path}: has no uId element, so it is not an Open-i report")
    sections = {element.get("Label"): normalize_cell(element.text) for element in root.iter("AbstractText")}
    record: Record = {
        "id": id_element.get("id"),
        "findings": sections.get("FINDINGS", ""),
        "impression": sections.get("IMPRESSION", ""),
    }
    background = [f"{name.title()}: {sections[name]}" for name in ("INDICATION", "COMPARISON") if sections.get(name)]
    if background:
        record["background"] = " ".join(background)
    record["mesh"] = "; ".join(normalize_cell(element.text) for element in root.iterfind("MeSH/major"))
    return record
