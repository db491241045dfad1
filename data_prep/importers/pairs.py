"""Reads and sections the reports of a corpus, and selects the reports that have both findings and an impression."""

from collections import Counter
from collections.abc import Iterable, Mapping

from radt5_jax.clinical.sections import parse_sections
from radt5_jax.errors import UserError
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.missing import is_missing_value
from radt5_jax.tasks import Record
from radt5_prep.archives import Member
from radt5_prep.splits import parse_split_cell

_REPORT_KEY_FIELDS = ("patient", "group", "findings", "impression", "background")


def parse_report(report: str, omitted_counts: Counter[str]) -> Record:
    """Returns the sections of `report` for `select_complete_reports`, and adds to `omitted_counts` what they omit."""
    sections = parse_sections(report)
    omitted_counts.update(sections.omitted_counts)
    record: Record = {"findings": normalize_cell(sections.findings), "impression": normalize_cell(sections.impression)}
    if sections.background:
        record["background"] = sections.background
    if sections.is_combined:
        record["combined"] = True
    if sections.is_corrected:
        record["corrected"] = True
    return record


def describe_omissions(omitted_counts: Counter[str]) -> list[str]:
    """Returns a note with the passages that sectioning left out, by kind, or no note if there are none."""
    return [f"left out of the text: {format_counts(omitted_counts)}"] if omitted_counts.total() else []


def format_counts(counts: Counter[str]) -> str:
    """Returns the positive `counts` in decreasing order, as in "signature 12, header 3"."""
    return ", ".join(f"{kind} {count:,}" for kind, count in (+counts).most_common())


def select_complete_reports(reports: Iterable[Record]) -> tuple[list[Record], Counter[str]]:
    """Returns the `reports` that have both sections and no correction, and the number of skipped reports by reason."""
    records = []
    skip_counts: Counter[str] = Counter()
    for report in reports:
        if report.get("combined") is True:
            skip_counts["findings and impression are one section"] += 1
        elif report.get("corrected") is True:
            skip_counts["corrected by an addendum"] += 1
        elif missing_sections := [
            name for name in ("findings", "impression") if is_missing_value(report.get(name, ""))
        ]:
            skip_counts["no " + " and no ".join(missing_sections)] += 1
        else:
            records.append(report)
    return records, skip_counts


def select_distinct_reports(reports: Iterable[Record]) -> tuple[list[Record], Counter[str]]:
    """Returns `select_complete_reports(reports)`, with only the first of the equal reports of a patient or group."""
    records, skip_counts = select_complete_reports(reports)
    first_records: dict[tuple[str | None, ...], Record] = {}
    for record in records:
        first_records.setdefault(tuple(map(record.get, _REPORT_KEY_FIELDS)), record)
    repeat_counts = Counter({"merged with an earlier row of the same report": len(records) - len(first_records)})
    return list(first_records.values()), skip_counts + repeat_counts


def read_report_rows(member: Member, columns: Mapping[str, str]) -> list[Record]:
    """Returns the rows of the table `member`, with only the fields of `columns`, as text with its line breaks.

    `split` is parsed. Raises UserError if a column is missing, or an id is empty or is repeated with other content.
    """
    table = member.read_table(list(columns), columns=columns)
    first_rows: dict[str, Record] = {}
    for row_index, cells in enumerate(table.rows):
        row = {field: "" if cells.get(field) is None else str(cells[field]) for field in columns}
        if "split" in row:
            row["split"] = parse_split_cell(table, row_index)
        if not row["id"] or first_rows.setdefault(row["id"], row) != row:
            raise UserError(
                f"{table.format_location(row_index)}: {columns['id']!r} is empty, or is that of another row"
            )
        table.rows[row_index] = row
    return table.rows
