"""`radt5-prep import table --task denoise`."""

import pytest

from radt5_jax.clinical.sections import parse_sections
from radt5_jax.errors import UserError
from radt5_jax.storage import write_records
from tests.support.imports import run_import, write_csv
from tests.support.tiny import read_jsonl

HELD_OUT_FINDINGS = "A cavitating mass in the superior segment of the right lower lobe abuts the pleura."
REPORTS = [
    "INDICATION: Cough.\nFINDINGS: Small left effusion, as seen on 03/04/2021.\nIMPRESSION: Effusion.\n"
    "Electronically signed by Ada Quill, MD",
    "FINDINGS: Mild cardiomegaly.",
    "IMPRESSION: No fracture.",
    "Bowel gas pattern is unremarkable.",
    "NULL",
    "FINDINGS: A later report of a test patient.",
    f"FINDINGS: {HELD_OUT_FINDINGS}\nIMPRESSION: Mass.",
]


@pytest.mark.parametrize("column", ["text", "Narrative"])
def test_reports_are_cleaned_and_held_out_data_is_skipped(tmp_path, column):
    directory = tmp_path / "data"
    write_records(
        directory / "summarize/test.jsonl", [{"patient": "5", "findings": HELD_OUT_FINDINGS, "impression": "Mass."}]
    )
    path = write_csv(tmp_path / "all.csv", [{"MRN": f"00{index}", column: text} for index, text in enumerate(REPORTS)])
    options = [] if column == "text" else ["--column", f"report={column}"]
    output = run_import("table", path, "--task", "denoise", *options, data_directory=directory)
    texts = [record["text"] for record in read_jsonl(directory / "denoise/train.jsonl")]
    assert texts == [
        "Indication: Cough.\nFindings: Small left effusion, as seen on [date].\nImpression: Effusion.",
        "Findings: Mild cardiomegaly.",
        "Impression: No fracture.",
        "Findings: Bowel gas pattern is unremarkable.",
    ]
    assert parse_sections(texts[0]).impression == "Effusion."
    assert [path.name for path in (directory / "denoise").iterdir()] == ["train.jsonl"]
    for reason in ("no text", "of a patient in summarize/test", "contains a report or passage of summarize/test"):
        assert f"skipped 1: {reason}" in output


def test_section_columns_are_joined_and_the_split_column_is_followed(tmp_path):
    cells = [
        ("1", "Clear.", "", "train"),
        ("2", "N/A", "Normal.", "train"),
        ("3", "Edema.", "CHF.", "test"),
        ("3", "Edema.", "Worse.", "train"),
    ]
    path = write_csv(
        tmp_path / "all.csv", [dict(zip(("patient", "body", "end", "split"), row, strict=True)) for row in cells]
    )
    options = ["--task", "denoise", "--column", "findings=body", "--column", "impression=end"]
    output = run_import("table", path, *options, data_directory=tmp_path / "data")
    records = read_jsonl(tmp_path / "data/denoise/train.jsonl")
    assert [record["text"] for record in records] == ["Findings: Clear.", "Impression: Normal."]
    assert "no dev or test file yet" in output


@pytest.mark.parametrize("options", [("--dev", "0.2"), ("--split-by", "site")])
def test_split_options_are_rejected(tmp_path, options):
    path = write_csv(tmp_path / "all.csv", [{"text": REPORTS[0]}])
    with pytest.raises(UserError, match="only a train split"):
        run_import("table", path, "--task", "denoise", *options, data_directory=tmp_path / "data")
