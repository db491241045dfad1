"""The importers of MIMIC-IV-Note, MIMIC-III RRS, CheXpert Plus, CT-RATE and PARROT, on invented files."""

import gzip
import json

import pytest

from radt5_jax.errors import UserError
from tests.support.imports import read_records_by_key, run_import, write_csv, write_download


def make_note(note_id, text, note_type="RR"):
    subject_id = note_id.partition("-")[0]
    return {"note_id": note_id, "subject_id": subject_id, "hadm_id": "", "note_type": note_type, "text": text}


def test_mimic_iv_note_merges_repeats_and_keeps_the_published_text(tmp_path):
    report = "INDICATION:  Fall on 3/4/2150.\n\nFINDINGS:\n\nSmall\nsubdural hematoma.\n\nIMPRESSION:\n\nHematoma.\n"
    rows = [
        make_note("10000001-RR-1", report),
        make_note("10000001-RR-2", report),
        make_note("10000002-RR-1", report),
        make_note("10000002-AR-2", "Discussed with ___.", "AR"),
        make_note("10000003-RR-1", "IMPRESSION: Stable."),
    ]
    path = tmp_path / "radiology.csv.gz"
    path.write_bytes(gzip.compress(write_csv(tmp_path / "plain", rows).read_bytes()))
    output = run_import("mimic-iv-note", path, data_directory=tmp_path / "out")
    sections = {
        "findings": "Small subdural hematoma.",
        "impression": "Hematoma.",
        "background": "Indication: Fall on 3/4/2150.",
    }
    assert read_records_by_key(tmp_path / "out") == {
        "summarize/train": [
            {"id": "10000001-RR-1", "patient": "10000001", **sections},
            {"id": "10000002-RR-1", "patient": "10000002", **sections},
        ]
    }
    for line in ("read 5, kept 2, skipped 3", "1: merged", "1: an addendum", "1: no findings"):
        assert line in output


def test_mimic_iv_note_skips_a_report_that_a_linked_addendum_corrects(tmp_path):
    report = "FINDINGS: Clear lungs.\nIMPRESSION: Normal."
    rows = [
        make_note("10000001-RR-1", report),
        make_note("10000001-AR-2", "On review, there is a small left pneumothorax.", "AR"),
        make_note("10000002-RR-1", report),
    ]
    source = write_download(tmp_path, {"LICENSE.txt": ""})
    write_csv(source / "radiology.csv", rows)
    detail = {"note_id": "10000001-AR-2", "field_name": "parent_note_id", "field_value": "10000001-RR-1"}
    write_csv(source / "radiology_detail.csv", [detail])
    assert "1: corrected by an addendum" in run_import("mimic-iv-note", source, data_directory=tmp_path / "out")
    assert [record["id"] for record in read_records_by_key(tmp_path / "out")["summarize/train"]] == ["10000002-RR-1"]


RRS_MODALITY_FILES = {
    "rrs/CT_abdomen-pelvis/train.findings.tok": 'liver is "normal" .\n\n',
    "rrs/CT_abdomen-pelvis/train.impression.tok": "normal .\nstable .\n",
    "rrs/MR_head/train.findings.tok": "acute infarct .\n",
    "rrs/MR_head/train.impression.tok": "stroke .\n",
}
RRS_COMBINED_FILES = {
    "rrs/all/train.findings.tok": 'liver is "normal" .\n\nacute infarct .\n',
    "rrs/all/train.impression.tok": "normal .\nstable .\nstroke .\n",
}


@pytest.mark.parametrize("combined_files", [{}, RRS_COMBINED_FILES])
def test_mimic_iii_rrs_reads_each_report_once_with_its_modality(tmp_path, combined_files):
    source = write_download(tmp_path, RRS_MODALITY_FILES | combined_files, as_zip=True)
    assert "read 3, kept 2" in run_import("mimic-iii-rrs", source, data_directory=tmp_path / "out")
    assert read_records_by_key(tmp_path / "out")["summarize/train"] == [
        {"id": "train-1", "findings": 'liver is "normal" .', "impression": "normal .", "modality": "CT abdomen-pelvis"},
        {"id": "train-3", "findings": "acute infarct .", "impression": "stroke .", "modality": "MR head"},
    ]


def test_mimic_iii_rrs_rejects_files_of_different_lengths(tmp_path):
    source = write_download(tmp_path, RRS_COMBINED_FILES | {"rrs/all/train.impression.tok": "normal .\n"})
    with pytest.raises(UserError, match="has 1 lines for 3 findings"):
        run_import("mimic-iii-rrs", source, data_directory=tmp_path / "out")


def test_chexpert_plus_merges_the_images_of_a_report(tmp_path):
    images = [
        ("train/patient00001/study1/view1_frontal.jpg", "\nClear\nlungs.\n", "Cough."),
        ("train/patient00001/study1/view2_lateral.jpg", "\nClear\nlungs.\n", "Cough."),
        ("train/patient00001/study2/view1_frontal.jpg", "", ""),
        ("valid/patient64541/study1/view1_frontal.jpg", "Clear lungs.", ""),
    ]
    rows = [
        {"path_to_image": path, "deid_patient_id": path.split("/")[1], "report": "NARRATIVE: ...", "race": "Other"}
        | {"section_clinical_history": history, "section_findings": findings, "section_impression": "1. NORMAL."}
        | {"split": path.split("/")[0]}
        for path, findings, history in images
    ]
    path = write_csv(tmp_path / "df_chexpert_plus_240401.csv", rows)
    assert "read 4, kept 2" in run_import("chexpert-plus", path, data_directory=tmp_path / "out")
    fields = {"findings": "Clear lungs.", "impression": "1. NORMAL.", "modality": "XR chest"}
    assert read_records_by_key(tmp_path / "out") == {
        "summarize/train": [{"id": images[0][0], "patient": "patient00001", "background": "History: Cough.", **fields}],
        "summarize/dev": [{"id": images[3][0], "patient": "patient64541", **fields}],
    }


def write_ct_rate_file(path, impression_by_volume):
    rows = [
        {"VolumeName": f"{volume}.nii.gz", "ClinicalInformation_EN": "Not given.", "Technique_EN": "Axial images."}
        | {"Findings_EN": "A nodule.", "Impressions_EN": impression}
        for volume, impression in impression_by_volume.items()
    ]
    write_csv(path, rows)


def test_ct_rate_merges_volumes_and_distinguishes_the_patients_of_each_split(tmp_path):
    impressions = {"train_1_a_1": "New.", "train_1_a_2": "New.", "train_1_b_1": "Stable.", "train_2_a_1": "Not given."}
    write_ct_rate_file(tmp_path / "train_reports.csv", impressions)
    write_ct_rate_file(tmp_path / "validation_reports.csv", {"valid_1_a_1": "New."})
    assert "read 5, kept 3" in run_import("ct-rate", tmp_path, data_directory=tmp_path / "out")
    assert {
        key: [(record["patient"], record["impression"], record["background"]) for record in records]
        for key, records in read_records_by_key(tmp_path / "out").items()
    } == {
        "summarize/train": [("train_1", text, "Technique: Axial images.") for text in ("New.", "Stable.")],
        "summarize/dev": [("valid_1", "New.", "Technique: Axial images.")],
    }


def test_ct_rate_rejects_a_volume_name_without_a_patient(tmp_path):
    write_ct_rate_file(tmp_path / "train_reports.csv", {"scan": "New."})
    with pytest.raises(UserError, match="row 1: 'VolumeName'"):
        run_import("ct-rate", tmp_path, data_directory=tmp_path / "out")


def test_parrot_is_a_test_set_of_english_text_grouped_by_author(tmp_path):
    translation = "Findings: Torn meniscus.\nConclusion: Tear."
    reports = [
        {"language": "French", "report": "Ménisque déchiré.", "translation": translation},
        {"language": "French", "report": "Ménisque déchiré.", "translation": translation},
        {"language": "English", "report": "Findings: Intact meniscus.\nConclusion: Normal.", "translation": None},
        {"language": "French", "report": "Findings: Normale.\nConclusion: Normale.", "translation": ""},
    ]
    path = tmp_path / "PARROT_v1_0.jsonl"
    fields = {"modality": "MR", "area": "knee", "icd": "S83", "contributor_code": "Zq Author"}
    path.write_text("\n".join(json.dumps({"no": index} | report | fields) for index, report in enumerate(reports)))
    assert "read 4, kept 2" in run_import("parrot", path, data_directory=tmp_path / "out")
    first_record, second_record = read_records_by_key(tmp_path / "out")["summarize/test.parrot"]
    assert first_record.pop("group") == second_record["group"] != "Zq Author"
    sections = {"findings": "Torn meniscus.", "impression": "Tear."}
    assert first_record == {"id": "0", "modality": "MR", "body_part": "knee", **sections}
    assert second_record["findings"] == "Intact meniscus."
