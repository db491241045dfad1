"""`radt5-prep import table` on reports: their sections, what is left out, and their identifiers."""

import csv
import json
from pathlib import Path

import pytest

from radt5_jax.data.directory import read_deidentified_keys
from radt5_jax.errors import UserError
from radt5_jax.pipeline.auditing import audit_directory
from radt5_prep.derivation.config import DerivationConfig
from radt5_prep.derivation.derive import derive_datasets
from tests.support.imports import read_records_by_key, run_import, write_csv

CASES_PATH = Path(__file__).parents[1] / "cases/sections.csv"
with CASES_PATH.open(newline="", encoding="utf-8") as cases_stream:
    CASES = {case["id"]: case for case in csv.DictReader(cases_stream)}

FINDINGS = "Nodule, unchanged since 3/4/2020 as read by Dr. Zqone."
IMPRESSION = "Stable nodule.\nElectronically signed by ZQDOC, MD"


def import_reports(path, data_directory, *arguments):
    """Returns the output of importing every row of `path` into train, and the records."""
    output = run_import("table", path, "--dev", 0, "--test", 0, *arguments, data_directory=data_directory)
    return output, read_records_by_key(data_directory)["summarize/train"]


@pytest.fixture(scope="module")
def case_records(tmp_path_factory):
    _, records = import_reports(CASES_PATH, tmp_path_factory.mktemp("cases"), "--column", "report=report")
    return {record["id"]: record for record in records}


@pytest.mark.parametrize("case_id", CASES)
def test_report_is_sectioned(case_records, case_id):
    record = case_records[case_id]
    assert CASES[case_id]["expected_in_input"] in record["findings"]
    assert record["impression"] == CASES[case_id]["expected_target"]
    assert "zq" not in json.dumps(record).lower()


@pytest.mark.parametrize(
    ("row", "arguments"),
    [
        ({"Findings": FINDINGS, "Impression": IMPRESSION}, []),
        ({"Text": f"FINDINGS: {FINDINGS}\nIMPRESSION: {IMPRESSION}"}, ["--column", "report=Text"]),
    ],
)
def test_identifiers_are_removed_and_counted_unless_kept(tmp_path, tiny_t5, row, arguments):
    path = write_csv(tmp_path / "export.csv", [row])
    data_directory = tmp_path / "out"
    output, [record] = import_reports(path, data_directory, *arguments)
    assert "zq" not in (json.dumps(record) + output).lower()
    assert record["findings"].startswith("Nodule, unchanged since [date]")
    assert record["impression"] == "Stable nodule."
    for text in ("left out of the text: signature 1", "date 1", "name 1", "not certified"):
        assert text in output
    assert json.loads((data_directory / "radt5-data.json").read_text())["identifiers_removed"] == ["summarize/train"]
    assert audit_directory(data_directory, model=str(tiny_t5)).identifiers == {"summarize/train": {}}

    _, [record] = import_reports(path, data_directory, *arguments, "--keep-identifiers", "--overwrite")
    assert record["findings"] == FINDINGS
    assert "identifiers_removed" not in json.loads((data_directory / "radt5-data.json").read_text())
    assert audit_directory(data_directory, model=str(tiny_t5)).identifiers == {
        "summarize/train": {"date": 1, "name": 1}
    }


def test_derived_records_inherit_the_identifier_setting(tmp_path):
    import_reports(
        write_csv(tmp_path / "export.csv", [{"Findings": FINDINGS, "Impression": "Nodule."}]), tmp_path / "out"
    )
    derive_datasets(tmp_path / "out", config=DerivationConfig(datasets=("chex_all",)))
    assert read_deidentified_keys(tmp_path / "out") == ["chex_all/train.derived", "summarize/train"]


def test_report_without_a_valid_target_is_skipped_and_counted(tmp_path):
    endings = [
        "IMPRESSION: Normal.",
        "IMPRESSION: NULL",
        "IMPRESSION: Normal.\n\nADDENDUM: On review, there is a small left pneumothorax.",
    ]
    path = write_csv(tmp_path / "export.csv", [{"Text": f"FINDINGS: Clear lungs.\n{ending}"} for ending in endings])
    output, records = import_reports(path, tmp_path / "out", "--column", "report=Text")
    assert [record["id"] for record in records] == ["1"]
    assert "skipped 1: no impression" in output
    assert "skipped 1: corrected by an addendum" in output


def test_spreadsheet_error_in_a_section_column_is_rejected(tmp_path):
    path = write_csv(tmp_path / "export.csv", [{"Findings": "Clear lungs.", "Impression": "#NAME?"}])
    with pytest.raises(UserError, match="'impression' contains a spreadsheet formula error"):
        import_reports(path, tmp_path / "out")
