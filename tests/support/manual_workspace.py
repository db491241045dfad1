"""Writes the files that the manual's commands refer to: synthetic data, and tiny models under their hub names."""

import csv
import gzip
import json
import shutil
import zipfile

import openpyxl

from radt5_jax.clinical.observations import OBSERVATIONS
from radt5_jax.clinical.rules import RULES
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.storage import write_records
from tests.support import tiny

SPLIT_SIZES = {"train": 24, "dev": 36, "test": 6}
CORPUS = generate_demo_corpus(**SPLIT_SIZES)
SITES = ("North", "South", "East", "West")
# One patient per report, so that a split by patient gives non-empty dev and test files.
REPORTS = [
    report | {"patient": f"P{index}", "site": SITES[index % 4], "date": f"{2016 + index // 4}-06-15"}
    for index, report in enumerate(generate_demo_corpus(train=40)["summarize"]["train"])
]
# Sections whose labels agree, conflict, or are disjoint, so that the thesis's rules derive pairs of every class.
MINIMAL_REPORTS = [
    {"background": "Cough.", "findings": findings, "impression": impression}
    for findings, impression in [
        ("There is a pleural effusion.", "Pleural effusion."),
        ("There is no pneumothorax.", "Pneumothorax."),
        ("There is atelectasis. There is no edema. There is no fracture.", "Pneumonia."),
    ]
] * 2
T5_NAMES = ("google-t5/t5-base", "google-t5/t5-small")
BERT_NAMES = (
    "allenai/scibert_scivocab_uncased",
    "emilyalsentzer/Bio_ClinicalBERT",
    "sentence-transformers/all-MiniLM-L6-v2",
)
CHEXPERT_CODES = {"positive": 1, "negative": 0, "uncertain": -1}


def write_models(directory, t5_directory, bert_directory):
    """Copies the tiny models to relative paths that shadow the hub names, and writes word vectors."""
    for name in T5_NAMES:
        shutil.copytree(t5_directory, directory / name)
    for name in BERT_NAMES:
        shutil.copytree(bert_directory, directory / name)
    tiny.write_word_vectors(directory / "glove.txt")


def write_tables(directory):
    """Writes `REPORTS` as a CSV file with one column per section, and as a spreadsheet of full report texts."""
    _write_csv(directory / "reports.csv", REPORTS)
    workbook = openpyxl.Workbook()
    workbook.active.append(("MRN", "Report text"))
    for report in REPORTS:
        workbook.active.append((report["patient"], _format_report(report)))
    workbook.save(directory / "export.xlsx")


def write_data(directory):
    """Writes the data directory `data`, and label files for its findings and impressions."""
    data_directory = tiny.write_corpus(directory / "data", **SPLIT_SIZES)
    for split, pairs in CORPUS["nli"].items():
        rqe_pairs = [pair | {"label": pair["label"] == "entailment"} for pair in pairs]
        write_records(data_directory / f"rqe/{split}.jsonl", rqe_pairs)
    _write_label_file(directory / "F.csv", "findings")
    _write_label_file(directory / "I.csv", "impression")
    (directory / "mimic-cxr-2.0.0-chexpert.csv.gz").write_bytes(gzip.compress((directory / "I.csv").read_bytes()))


def write_downloads(directory):
    """Writes synthetic records in the formats of the credentialed corpora."""
    directory.mkdir()
    _write_mimic_cxr(directory)
    _write_mediqa(directory / "mediqa2021")
    _write_mednli(directory / "mednli")
    _write_clinical_sts(directory / "clinicalsts")
    _write_csv(directory / "paraphrases.csv", CORPUS["paraphrase"]["train"])


def _write_label_file(path, section):
    reports = [report for records in CORPUS["summarize"].values() for report in records]
    labels_by_report = RULES.label([report[section] for report in reports])
    rows = []
    for report, labels in zip(reports, labels_by_report, strict=True):
        codes = {name: CHEXPERT_CODES.get(state) for name, state in zip(OBSERVATIONS, labels, strict=True)}
        rows.append({"study_id": report["id"]} | codes)
    _write_csv(path, rows)


def _write_mimic_cxr(directory):
    split_rows = []
    with zipfile.ZipFile(directory / "mimic-cxr-reports.zip", "w") as archive:
        for index, report in enumerate([*MINIMAL_REPORTS, *REPORTS[:12]]):
            subject_id = 10000000 + index
            study_id = 50000000 + index
            archive.writestr(f"files/p10/p{subject_id}/s{study_id}.txt", _format_report(report))
            split = "train" if index < 15 else "dev"
            split_rows.append({"study_id": study_id, "subject_id": subject_id, "split": split})
    _write_csv(directory / "mimic_split_train_dev.csv", split_rows)


def _write_mediqa(directory):
    records = []
    for index, report in enumerate(REPORTS[-4:]):
        sections = {name: report[name] for name in ("background", "findings", "impression")}
        records.append({"study_id": f"T{index}", "subject_id": ""} | sections)
    directory.mkdir()
    (directory / "test.json").write_text(json.dumps(records))


def _write_mednli(directory):
    field_by_column = {"pairID": "id", "sentence1": "premise", "sentence2": "hypothesis", "gold_label": "label"}
    for split, pairs in CORPUS["nli"].items():
        rows = [{column: pair[field] for column, field in field_by_column.items()} for pair in pairs[:9]]
        write_records(directory / f"mli_{split}_v1.jsonl", rows)


def _write_clinical_sts(directory):
    directory.mkdir()
    for file_name, split, line_format in [
        ("clinicalSTS2019.train.txt", "train", "{sentence1}\t{sentence2}\t{score}\n"),
        ("clinicalSTS2019.test.txt", "test", "{sentence1}\t{sentence2}\n"),
        ("clinicalSTS2019.test.gs.sim.txt", "test", "{score}\n"),
    ]:
        (directory / file_name).write_text("".join(line_format.format(**pair) for pair in CORPUS["sts"][split]))


def _format_report(report):
    return " INDICATION: {background}\n \n FINDINGS: {findings}\n \n IMPRESSION: {impression}\n".format(**report)


def _write_csv(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
