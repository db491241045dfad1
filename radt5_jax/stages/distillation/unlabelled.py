"""Reads unlabelled findings from the train files of `denoise`, and audits them against dev and test."""

from collections.abc import Iterator, Mapping

from radt5_jax.clinical.sections import is_whole_report, parse_sections
from radt5_jax.config.schema import Recipe
from radt5_jax.console import log_info
from radt5_jax.data.directory import DataFile, find_data_files, prepare_corpus
from radt5_jax.data.leakage import RecordsByFile, normalize_text
from radt5_jax.data.records import IDENTIFIER_FIELDS
from radt5_jax.data.unlabelled.held_out import HeldOutIndex
from radt5_jax.data.unlabelled.reading import iterate_unlabelled_records
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.missing import is_missing_value
from radt5_jax.tasks import Record


def read_unlabelled_findings(
    recipe: Recipe, data_directory: PathLike, labelled_records: RecordsByFile
) -> dict[DataFile, list[Record]]:
    """Returns a `summarize` record without an impression for each distinct findings text that is new.

    Findings are not new if any split of `labelled_records` has them, or if their report contains a dev or test
    report. Raises UserError if a file is invalid, or shares a patient with a dev or test file.
    """
    files = [file for file in find_data_files(data_directory, "denoise") if file.split == "train"]
    if not files:
        return {}
    held_out = HeldOutIndex(data_directory, recipe.all_tasks, recipe.columns)
    records_by_file = {file: list(_iterate_findings(file, recipe.columns, held_out)) for file in files}
    records_by_file = prepare_corpus(records_by_file, {"denoise": recipe.all_tasks["summarize"]}, data_directory)

    seen_findings: set[bytes] = set()
    for file, records in labelled_records.items():
        if file.task == "summarize":
            seen_findings.update(normalize_text(record["findings"]) for record in records)
    new_records: dict[DataFile, list[Record]] = {file: [] for file in files}
    for file, records in records_by_file.items():
        for record in records:
            if (findings := normalize_text(record["findings"])) not in seen_findings:
                seen_findings.add(findings)
                new_records[file].append(record)
        log_info(f"{file.key} has {len(new_records[file]):,} distinct findings that are in no summarize file")
    return new_records


def _iterate_findings(file: DataFile, columns: Mapping[str, str], held_out: HeldOutIndex) -> Iterator[Record]:
    """Yields the identifiers, the findings and the background of each report that has findings and is not held out."""
    for row_number, row in iterate_unlabelled_records(file, columns, keep_lines=True):
        if held_out_row := held_out.find_patient(row):
            raise UserError(
                f"leak between splits: row {row_number} of {file.key} and row {held_out_row.row_number} of "
                f"{held_out_row.file_key} have the same patient.\n"
                "Remove the dev and test patients from it, or set `unlabelled: false` under `distill`."
            )
        sections = parse_sections(row["text"])
        findings = normalize_cell(sections.findings or ("" if is_whole_report(row["text"]) else row["text"]))
        if not findings or is_missing_value(findings) or sections.is_corrected or held_out.find_report(row):
            continue
        fields = {name: row[name] for name in IDENTIFIER_FIELDS} | {"background": sections.background}
        yield {"id": str(row_number), "findings": findings} | {name: value for name, value in fields.items() if value}
