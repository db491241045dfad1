"""Tests of reading unlabelled findings."""

import pytest

from radt5_jax import UserError
from radt5_jax.config.schema import Recipe
from radt5_jax.data.directory import DataFile
from radt5_jax.stages.distillation.unlabelled import read_unlabelled_findings
from radt5_jax.storage import write_records

LABELLED_RECORDS = {
    DataFile("summarize", split, "", split): [
        {"id": split, "patient": f"p-{split}", "findings": f"Findings of {split}.", "impression": "Normal."}
    ]
    for split in ("train", "dev", "test")
}


def read_findings(directory, rows, **settings):
    for file, records in LABELLED_RECORDS.items():
        write_records(directory / f"{file.key}.jsonl", records)
    write_records(directory / "denoise/train.jsonl", rows)
    recipe = Recipe(model="t5", stages={"student": {"tasks": ["summarize"]}}, **settings)
    [records] = read_unlabelled_findings(recipe, directory, LABELLED_RECORDS).values()
    return records


def test_only_new_findings_are_read_and_never_an_impression(tmp_path):
    texts = [
        "INDICATION: Cough.\nFINDINGS: Left basilar opacity.\nIMPRESSION: Pneumonia.",
        "FINDINGS\nSmall right effusion.\n\nIMPRESSION\nEffusion.",
        "FINDINGS: Small right effusion.",
        "Heart is enlarged.\nNo edema.",
        "IMPRESSION: Pneumonia.",
        "FINDINGS/IMPRESSION: Clear lungs.",
        "small right effusion",
        "Findings of train.",
        "FINDINGS: Findings of test.",
        "N/A",
    ]
    records = read_findings(tmp_path, [{"text": text} for text in texts])
    assert records == [
        {"id": "1", "findings": "Left basilar opacity.", "background": "Indication: Cough."},
        {"id": "2", "findings": "Small right effusion."},
        {"id": "4", "findings": "Heart is enlarged. No edema."},
    ]


def test_identifiers_are_replaced_as_in_the_labelled_records(tmp_path):
    rows = [{"note": "Stable since 03/04/2019."}]
    [record] = read_findings(tmp_path, rows, columns={"text": "note"}, context={"replace_identifiers": True})
    assert record["findings"].startswith("Stable since")
    assert "2019" not in record["findings"]


def test_patient_of_dev_or_test_is_rejected(tmp_path):
    rows = [{"patient": "", "text": "IMPRESSION: Normal."}, {"patient": "p-dev", "text": "Nodule."}]
    with pytest.raises(UserError, match="row 2 of denoise/train and row 1 of summarize/dev have the same patient"):
        read_findings(tmp_path, rows)


def test_report_that_is_derived_from_a_test_report_is_omitted(tmp_path):
    rows = [{"source_id": "test", "text": "Reworded findings."}, {"source_id": "train", "text": "Nodule."}]
    assert [record["findings"] for record in read_findings(tmp_path, rows)] == ["Nodule."]
