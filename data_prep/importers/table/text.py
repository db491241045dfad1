"""Cleans the text of a user's table: missing-value markers, report sections, slice values and identifiers."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Final, Literal, cast

from radt5_jax.clinical.identifiers import replace_identifiers
from radt5_jax.clinical.sections import parse_section_cell, parse_sections
from radt5_jax.errors import UserError
from radt5_jax.tables.cells import CellError, normalize_cell
from radt5_jax.tables.missing import is_missing_value
from radt5_jax.tables.reader import Table
from radt5_jax.tasks import Record
from radt5_prep.importers.pairs import format_counts, parse_report
from radt5_prep.importers.parallel import map_texts

_SECTION_FIELDS: Final = ("findings", "impression")
REPORT_TEXT_FIELDS = ("text", "report", *_SECTION_FIELDS)
_CATEGORY_FIELDS = ("site", "modality", "body_part")


def clear_missing_values(table: Table, fields: Sequence[str]) -> None:
    """Empties the cells of `fields` that hold a marker such as `NULL`, which would otherwise be taken for text."""
    for row in table.rows:
        for field in fields:
            if isinstance(row.get(field), str) and is_missing_value(row[field]):
                row[field] = ""


def normalize_category(value: str) -> str:
    """Returns the form in which two spellings of a site, modality or body part are equal."""
    return unicodedata.normalize("NFKC", value).casefold().rstrip(".")


def unify_categories(table: Table) -> None:
    """Gives each category its first spelling, so that `CT` and `ct` are one slice. Removes the missing ones."""
    for field in [field for field in _CATEGORY_FIELDS if field in table.columns]:
        spellings: dict[str, str] = {}
        for row_index, row in enumerate(table.rows):
            value = normalize_cell(_get_text(table, row_index, field))
            row[field] = spellings.setdefault(normalize_category(value), value)
            if is_missing_value(value):
                del row[field]


def split_whole_reports(table: Table, omitted_counts: Counter[str]) -> None:
    """Replaces each `report` cell with its sections. Adds the passages that are left out to `omitted_counts`."""
    reports = _list_texts(table, "report")
    for row, sections in zip(table.rows, map_texts(parse_report, reports, omitted_counts), strict=True):
        row |= sections
        row.pop("report", None)


def clean_section_cells(table: Table, omitted_counts: Counter[str]) -> None:
    """Removes signatures and other boilerplate from the two section columns, and adds them to `omitted_counts`."""
    for field in _SECTION_FIELDS:
        cells = map_texts(partial(_parse_cell, field), _list_texts(table, field), omitted_counts)
        for row, fields in zip(table.rows, cells, strict=True):
            row |= fields


def join_report_text(table: Table, omitted_counts: Counter[str]) -> None:
    """Replaces the background and REPORT_TEXT_FIELDS of each row with one `text`, which is empty without a section.

    Each section is a line with a heading. The passages that are left out are added to `omitted_counts`.
    """
    columns = [
        list(map_texts(partial(_extract_text, field), _list_texts(table, field), omitted_counts))
        for field in REPORT_TEXT_FIELDS
        if field in table.columns
    ]
    for row, background, *texts in zip(table.rows, _list_texts(table, "background"), *columns, strict=True):
        for field in (*REPORT_TEXT_FIELDS, "background"):
            row.pop(field, None)
        row["text"] = "\n".join(filter(None, [normalize_cell(background), *texts])) if any(texts) else ""


def describe_replacements(identifier_counts: Counter[str]) -> str:
    """Returns a note on the result of `remove_identifiers`."""
    counts = format_counts(identifier_counts) or "none found"
    return f"identifiers replaced with placeholders: {counts}. This is not certified de-identification"


def remove_identifiers(records: Sequence[Record], fields: Sequence[str]) -> Counter[str]:
    """Replaces the identifiers in `fields` of `records` with placeholders in place. Returns their counts by kind."""
    counts: Counter[str] = Counter()
    cells = [(record, field) for record in records for field in fields if field in record]
    texts = map_texts(replace_identifiers, [record[field] for record, field in cells], counts)
    for (record, field), text in zip(cells, texts, strict=True):
        record[field] = text
    return counts


def _parse_cell(field: Literal["findings", "impression"], text: str, omitted_counts: Counter[str]) -> Record:
    sections = parse_section_cell(text, field)
    omitted_counts.update(sections.omitted_counts)
    record: Record = {field: getattr(sections, field)}
    if sections.is_corrected:
        record["corrected"] = True
    return record


def _extract_text(field: str, cell: str, omitted_counts: Counter[str]) -> str:
    if field in _SECTION_FIELDS:
        sections = parse_section_cell(cell, cast(Literal["findings", "impression"], field))
    else:
        sections = parse_sections(cell)
    omitted_counts.update(sections.omitted_counts)
    texts = {"Findings": sections.findings, "Impression": sections.impression, "Addendum": sections.correction}
    lines = [f"{heading}: {normalize_cell(text)}" for heading, text in texts.items() if not is_missing_value(text)]
    return "\n".join(filter(None, [sections.background, *lines])) if lines else ""


def _list_texts(table: Table, field: str) -> list[str]:
    return [_get_text(table, row_index, field) for row_index in range(len(table.rows))]


def _get_text(table: Table, row_index: int, field: str) -> str:
    """Returns a cell as text, with its line breaks. Raises UserError if it is not a single value."""
    cell = table.rows[row_index].get(field)
    try:
        return cell if isinstance(cell, str) else normalize_cell(cell)
    except CellError as error:
        raise UserError(f"{table.format_location(row_index)}: {field!r} {error}") from None
