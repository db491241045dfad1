"""`radt5-prep import`, on the open corpora and on synthetic files in the formats of the credentialed corpora."""

import csv
import gzip
import json
import os
import subprocess
import sys
import textwrap
from collections import Counter

import pytest

from radt5_jax.clinical.sections.mimic_cxr import extract_sections
from radt5_jax.data.audit import audit_records
from radt5_jax.errors import USER_ERROR_STATUS, UserError
from radt5_jax.tables.reader import read_table
from radt5_jax.tasks import TASKS
from radt5_prep.importers.readers import READERS
from tests.support.imports import read_records_by_file, read_records_by_key, run_import, write_download


@pytest.fixture(scope="module")
def open_corpora(real_data, tmp_path_factory):
    """Imports every open corpus. Returns the command output by format, and the records by file."""
    data_directory = tmp_path_factory.mktemp("open")
    formats = ["openi", "healthver", "mqp", "stsb", "rqe", "biosses", "mediqa2021"]
    outputs = {name: run_import(name, real_data / name, data_directory=data_directory) for name in formats}
    return outputs, read_records_by_file(data_directory)


@pytest.fixture(scope="module")
def openi_reports(open_corpora):
    _, records_by_file = open_corpora
    return [record for records in records_by_file.values() for record in records if "mesh" in record]


def test_open_corpora_have_documented_sizes(open_corpora, real_data):
    outputs, records_by_file = open_corpora
    sizes = Counter({file.key: len(records) for file, records in records_by_file.items()})
    assert "read 3,955, kept 3,419, skipped 536" in outputs["openi"]
    assert [sizes[f"summarize/{split}"] for split in ("train", "dev", "test")] == [2404, 523, 492]
    assert sizes["summarize/dev.indiana"] == 2000
    assert [sizes[f"rqe/{split}"] for split in ("train", "dev", "test")] == [8588, 302, 230]
    assert [sizes[f"sts/{split}"] for split in ("train", "dev", "test", "test.biosses")] == [5749, 1500, 1379, 100]
    assert (sizes["nli/train"] + sizes["nli/dev"], sizes["nli/test"]) == (1917, 1823)
    assert sum(sizes[f"paraphrase/{split}"] for split in ("train", "dev", "test")) == 3048
    assert len(read_table(real_data / "openi/chexbert_findings_labels.csv", ["id"]).rows) == 2365
    assert len(read_table(real_data / "chexpert/labeled_reports.csv", ["Reports"]).rows) == 4


def test_openi_matches_mediqa_copy(openi_reports, real_data):
    reports_by_id = {report["id"]: report for report in openi_reports}
    expected_reports = json.loads((real_data / "mediqa2021/indiana_dev.json").read_text("utf-8"))
    assert len(expected_reports) == 2000
    for expected in expected_reports:
        actual = reports_by_id[f"CXR{expected['study_id']}"]
        for section in ("findings", "impression"):
            assert actual[section].replace("XXXX", "____").split() == expected[section].split()


def test_openi_sections_round_trip_through_line_wrapped_report(openi_reports):
    wrapper = textwrap.TextWrapper(
        width=79, initial_indent=" ", subsequent_indent=" ", break_on_hyphens=False, break_long_words=False
    )
    changed_ids = []
    for report in openi_reports:
        paragraphs = [wrapper.fill(f"{name.upper()}:  {report[name]}") for name in ("findings", "impression")]
        sections = extract_sections("\n \n".join(paragraphs))
        if (sections["findings"], sections["impression"]) != (report["findings"], report["impression"]):
            changed_ids.append(report["id"])
    assert changed_ids == ["CXR2415"]  # Its impression contains a copy of the whole report, which the parser removes.


def test_only_leak_in_open_corpora_is_mediqa_copy_of_openi(open_corpora):
    _, records_by_file = open_corpora
    overlaps = audit_records(records_by_file, TASKS, {}, {}).overlaps
    leaks = [(overlap.kind, overlap.train, overlap.held_out) for overlap in overlaps]
    assert leaks == [("derived", "summarize/train", "summarize/dev.indiana")]


def test_rqe_ground_truth_file_matches_labelled_test_set(open_corpora, real_data, tmp_path):
    _, records_by_file = open_corpora
    names = ["MEDIQA2019-Task2-RQE-TestSet.xml", "RQE_testSet_ground_truth_round_2.txt"]
    source = write_download(tmp_path, {name: (real_data / "rqe" / name).read_text("utf-8") for name in names})
    run_import("rqe", source, data_directory=tmp_path / "out")
    actual = read_records_by_key(tmp_path / "out")["rqe/test"]
    [expected] = [records for file, records in records_by_file.items() if file.key == "rqe/test"]
    assert [record["label"] for record in actual] == [record["label"] for record in expected]


MIMIC_REPORT = "      FINAL REPORT\n INDICATION:  Cough.\n \n FINDINGS:  Clear\n lungs.\n \n IMPRESSION:  1. Normal.\n"
MIMIC_FILES = {
    "files/p10/p10000001/s50000001.txt": MIMIC_REPORT,
    "files/p10/p10000001/s50000002.txt": " IMPRESSION: Stable.\n",
    "files/p11/p11000002/s50000003.txt": MIMIC_REPORT,
    "files/p12/p12000003/s50000004.txt": MIMIC_REPORT,
    "__MACOSX/files/p12/p12000003/._s50000004.txt": "",
}
OFFICIAL_SPLIT_CSV = (
    "dicom_id,study_id,subject_id,split\na,50000001,10000001,train\nb,50000001,10000001,train\n"
    "c,50000002,10000001,train\nd,50000003,11000002,validate\ne,50000009,11000002,validate\n"
)


@pytest.fixture
def official_split_path(tmp_path):
    path = tmp_path / "mimic-cxr-2.0.0-split.csv.gz"
    path.write_bytes(gzip.compress(OFFICIAL_SPLIT_CSV.encode()))
    return path


@pytest.mark.parametrize("as_zip", [False, True])
def test_mimic_follows_official_split(tmp_path, official_split_path, as_zip):
    source = write_download(tmp_path, MIMIC_FILES, as_zip=as_zip)
    output = run_import("mimic-cxr", source, "--split", official_split_path, data_directory=tmp_path / "out")
    sections = {"findings": "Clear lungs.", "impression": "1. Normal.", "background": "Indication: Cough."}
    assert read_records_by_key(tmp_path / "out") == {
        "summarize/train": [{"id": "50000001", "patient": "10000001", **sections}],
        "summarize/dev": [{"id": "50000003", "patient": "11000002", **sections}],
    }
    for line in ("read 4, kept 2, skipped 2", "1: no findings", "1: not in the split file", "1 of the split file's"):
        assert line in output


def test_mimic_with_mediqa_id_list_uses_its_order_and_preprocessing(tmp_path):
    split_path = tmp_path / "ids.csv"
    split_path.write_text("study_id,subject_id,split\n50000004,12000003,train\n50000001,10000001,train\n")
    run_import(
        "mimic-cxr",
        write_download(tmp_path, MIMIC_FILES, as_zip=True),
        "--split",
        split_path,
        data_directory=tmp_path / "out",
    )
    records = read_records_by_key(tmp_path / "out")["summarize/train"]
    assert [(record["id"], record["impression"], record["background"]) for record in records] == [
        (study, "Normal.", "INDICATION: Cough.") for study in ("50000004", "50000001")
    ]


def test_mimic_sectioned_csv_reads_patients_from_split_file(tmp_path, official_split_path):
    path = tmp_path / "mimic_cxr_sectioned.csv"
    path.write_text(
        "study,impression,findings,last_paragraph,comparison\n"
        's50000001,Normal.,"Clear\n lungs.\n Impression: Fine.",,\n'
        "s50000002,,,Stable.,\n"
    )
    with pytest.raises(UserError, match="requires --split"):
        run_import("mimic-cxr", path, data_directory=tmp_path / "out")
    run_import("mimic-cxr", path, "--split", official_split_path, data_directory=tmp_path / "out")
    record = {"id": "50000001", "patient": "10000001", "findings": "Clear lungs.", "impression": "Normal."}
    assert read_records_by_key(tmp_path / "out") == {"summarize/train": [record]}


def test_mediqa_file_without_impressions_is_skipped(tmp_path):
    report = {"study_id": "01", "subject_id": "", "findings": "Clear.", "background": ""}
    contents = {"test.json": json.dumps([report]), "train.json": json.dumps([report | {"impression": "Normal."}])}
    output = run_import("mediqa2021", write_download(tmp_path, contents), data_directory=tmp_path / "out")
    assert read_records_by_key(tmp_path / "out") == {
        "summarize/train": [{"id": "01", "findings": "Clear.", "impression": "Normal."}]
    }
    assert "skipped 1: no impression" in output


def format_snli_lines(id_column, *labels):
    pairs = [
        {id_column: f"p{index}", "sentence1": " Seen by [**Name**]. ", "sentence2": "Ill.", "gold_label": label}
        | {"sentence1_parse": "(ROOT)"}
        for index, label in enumerate(labels)
    ]
    return "\n".join(map(json.dumps, pairs))


@pytest.mark.parametrize(
    ("format_name", "contents", "key"),
    [
        (
            "mednli",
            {"mednli-1.0.0/mli_dev_v1.jsonl": format_snli_lines("pairID", "neutral", "entailment", "-")},
            "nli/dev",
        ),
        (
            "radnli",
            {"x/radnli_test_v1.jsonl": format_snli_lines("pair_id", "neutral", "entailment")},
            "nli/test.radnli",
        ),
        (
            "mediqa2019-nli",
            {
                "x/mednli_bionlp19_shared_task.jsonl": format_snli_lines("pairID", "", ""),
                "x/mednli_bionlp19_shared_task_ground_truth.csv": "\ufeffpair_id,label\np1,entailment\np0,neutral\n",
            },
            "nli/test.mediqa2019",
        ),
    ],
)
def test_snli_format_corpora_are_imported(tmp_path, format_name, contents, key):
    run_import(format_name, write_download(tmp_path, contents, as_zip=True).parent, data_directory=tmp_path / "out")
    fields = ("id", "premise", "hypothesis", "label")
    assert [tuple(map(record.get, fields)) for record in read_records_by_key(tmp_path / "out")[key]] == [
        ("p0", "Seen by [**Name**].", "Ill.", "neutral"),
        ("p1", "Seen by [**Name**].", "Ill.", "entailment"),
    ]


def test_clinicalsts_joins_test_scores_by_row_index(tmp_path):
    contents = {
        "clinicalSTS2019.train.txt": "".join(f'"Take {index} tablets\tTake one\t3.25\r\n' for index in range(50)),
        "clinicalSTS2019.test.txt": "a\tb\nc\td\n",
        "clinicalSTS2019.test.gs.sim.txt": "0.5\n4\n",
    }
    run_import("clinicalsts", write_download(tmp_path, contents), data_directory=tmp_path / "out")
    records = read_records_by_key(tmp_path / "out")
    assert len(records["sts/train"] + records["sts/dev"]) == 50
    assert [(record["sentence1"], record["score"]) for record in records["sts/test"]] == [("a", 0.5), ("c", 4)]
    with pytest.raises(UserError, match="1 scores for 2 pairs"):
        run_import(
            "clinicalsts",
            write_download(tmp_path, {"clinicalSTS2019.test.gs.sim.txt": "1\n"}),
            data_directory=tmp_path / "out",
        )


def test_mrpc_quotation_marks_are_literal(tmp_path):
    text = '\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n1\t1\t2\t"Go," he said\t"Open\n0\t3\t4\tx\ty"\n'
    run_import("mrpc", write_download(tmp_path, {"msr_paraphrase_test.txt": text}), data_directory=tmp_path / "out")
    assert read_records_by_key(tmp_path / "out")["paraphrase/test"] == [
        {"id": "1-2", "sentence1": '"Go," he said', "sentence2": '"Open', "label": "equivalent"},
        {"id": "3-4", "sentence1": "x", "sentence2": 'y"', "label": "not_equivalent"},
    ]


@pytest.fixture
def table_arguments(tmp_path):
    """Writes a CSV file of full reports, and returns the arguments that import it."""
    rows = [
        [f"{index // 3:05}", f"HISTORY: Fall.\nFINDINGS: Rib {index}.\nIMPRESSION: Fracture."] for index in range(150)
    ]
    with (tmp_path / "export.csv").open("w", newline="") as stream:
        csv.writer(stream, delimiter=";").writerows([["Person", "Report text"], *rows, ["00001", "Cancelled."]])
    return ["table", tmp_path / "export.csv", "--column", "report=Report text", "--column", "patient=person"]


def test_table_of_full_reports_is_split_by_patient(tmp_path, table_arguments):
    assert "read 151, kept 150, skipped 1" in run_import(*table_arguments, data_directory=tmp_path / "out")
    files = read_records_by_key(tmp_path / "out")
    patients_by_split = [{record["patient"] for record in records} for records in files.values()]
    assert len(patients_by_split) == 3
    assert sorted(patient for patients in patients_by_split for patient in patients) == [
        f"{index:05}" for index in range(50)
    ]
    assert files["summarize/train"][0].keys() == {"id", "patient", "findings", "impression", "background"}


def test_import_writes_report_text_only_to_data_directory(tmp_path, table_arguments):
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    environment = os.environ | dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME"), str(home_directory))
    command = [
        sys.executable,
        "-c",
        "from radt5_prep.cli import main; main()",
        "import",
        *table_arguments,
        "--out",
        tmp_path / "out",
    ]
    runs = [
        subprocess.run(
            [*command, *extra_arguments],
            cwd=home_directory,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        for extra_arguments in ([], ["--seed", "1"], ["--column", "split=Report text"])
    ]
    assert [run.returncode for run in runs] == [0, USER_ERROR_STATUS, USER_ERROR_STATUS]
    assert not any("Fracture" in run.stdout + run.stderr or "Traceback" in run.stderr for run in runs)
    assert list(home_directory.iterdir()) == []


def test_split_column_is_used_and_incomplete_rows_are_counted(tmp_path):
    (tmp_path / "table.csv").write_text("Findings,Impression,Split\na,b,Train\nc,,train\ne,f,validation\n")
    assert "skipped 1: no impression" in run_import("table", tmp_path / "table.csv", data_directory=tmp_path / "out")
    ids = {key: [record["id"] for record in records] for key, records in read_records_by_key(tmp_path / "out").items()}
    assert ids == {"summarize/train": ["1"], "summarize/dev": ["3"]}


def test_replacing_different_records_requires_overwrite(tmp_path, table_arguments):
    data_directory = tmp_path / "out"
    run_import(*table_arguments, data_directory=data_directory)
    original_records = read_records_by_key(data_directory)
    run_import(*table_arguments, data_directory=data_directory)
    with pytest.raises(UserError, match="--overwrite"):
        run_import(*table_arguments, "--seed", 1, data_directory=data_directory)
    assert read_records_by_key(data_directory) == original_records
    run_import(*table_arguments, "--dev", 0, "--test", 0, "--overwrite", data_directory=data_directory)
    run_import(*table_arguments, "--dev", 0, "--test", 1, "--name", "site2", data_directory=data_directory)
    assert {key: len(records) for key, records in read_records_by_key(data_directory).items()} == {
        "summarize/train": 150,
        "summarize/test.site2": 150,
    }


@pytest.mark.parametrize("format_name", ["mimic-cxr", *READERS])
def test_directory_without_corpus_files_writes_nothing(tmp_path, format_name):
    with pytest.raises(UserError, match="no file matches"):
        run_import(format_name, write_download(tmp_path, {"notes.md": "Hello"}), data_directory=tmp_path / "out")
    assert not (tmp_path / "out").exists()
