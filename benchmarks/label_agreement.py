"""Scores the rules labeller against CheXbert's labels and NLM's MeSH tags on Open-i's findings.

python -m benchmarks.label_agreement DATA [--part held-out]
"""

import argparse
import hashlib
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, precision_recall_fscore_support

from radt5_jax.clinical.applicability import find_exclusions, label_applicable
from radt5_jax.clinical.label_files import read_labels
from radt5_jax.clinical.observations import BLANK, FINDINGS, PRESENT_STATES
from radt5_jax.clinical.rules import RULES
from radt5_jax.tasks import Record
from radt5_prep.archives import open_archive
from radt5_prep.importers.openi import read_openi_report

DATA_HELP = "a directory with openi/NLMCXR_reports.tgz and openi/chexbert_findings_labels.csv"
# The major MeSH headings that correspond to each observation. Two observations have none.
MESH_HEADINGS = {
    "Cardiomegaly": ("Cardiomegaly", "Cardiac Shadow/enlarged"),
    "Lung Opacity": ("Opacity", "Airspace Disease", "Infiltrate", "Cicatrix", "Markings/lung"),
    "Lung Lesion": ("Nodule", "Mass"),
    "Edema": ("Pulmonary Edema", "Pulmonary Congestion", "Heart Failure"),
    "Consolidation": ("Consolidation",),
    "Pneumonia": ("Pneumonia",),
    "Atelectasis": ("Pulmonary Atelectasis",),
    "Pneumothorax": ("Pneumothorax",),
    "Pleural Effusion": ("Pleural Effusion",),
    "Fracture": ("Fractures, Bone",),
    "Support Devices": ("Catheters, Indwelling", "Tube, Inserted", "Implanted Medical Device", "Medical Device"),
}


def read_reports_from_arguments(description: str | None) -> list[Record]:
    """Parses the command line, with `description` as its help, and returns the labelled reports of `--part`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=DATA_HELP)
    parser.add_argument("--part", choices=("development", "held-out"), default="development")
    arguments = parser.parse_args()
    use_held_out = arguments.part == "held-out"
    return [report for report in read_labelled_reports(arguments.data) if _is_held_out(report["id"]) == use_held_out]


def read_labelled_reports(data_directory: Path) -> list[Record]:
    """Returns the Open-i reports in `data_directory` that have CheXbert labels, under the key "chexbert"."""
    labels_by_id = read_labels(data_directory / "openi/chexbert_findings_labels.csv").by_id
    with open_archive(data_directory / "openi/NLMCXR_reports.tgz") as archive:
        reports = [read_openi_report(member) for member in archive.find_members("*.xml")]
    return [
        report | {"chexbert": labels_by_id[report["id"]]}
        for report in sorted(reports, key=lambda report: report["id"])
        if report["id"] in labels_by_id
    ]


def _is_held_out(report_id: str) -> bool:
    """Selects a third of the reports by a hash of `report_id`."""
    return int(hashlib.sha256(report_id.encode()).hexdigest(), 16) % 3 == 0


def _bootstrap_micro_f1(references: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Returns the bounds of the 95% interval, resampling the rows of two boolean [report, observation] arrays."""
    resamples = np.random.default_rng(0).integers(len(predictions), size=(1000, len(predictions)))
    numerators = 2 * (predictions & references).sum(axis=1)
    denominators = predictions.sum(axis=1) + references.sum(axis=1)
    return np.quantile(numerators[resamples].sum(axis=1) / denominators[resamples].sum(axis=1), (0.025, 0.975))


def print_chexbert_agreement(rule_labels: np.ndarray, chexbert_labels: np.ndarray) -> None:
    """Prints the F1 and agreement of `rule_labels` with `chexbert_labels`, whose last column is No Finding."""
    predictions = np.isin(rule_labels, PRESENT_STATES)[:, :-1]
    references = np.isin(chexbert_labels, PRESENT_STATES)[:, :-1]
    matches = rule_labels == chexbert_labels
    print("| Observation | CheXbert positives | F1 | Four-state agreement |\n|---|---:|---:|---:|")
    f1_scores = f1_score(references, predictions, average=None)
    for index, (name, f1) in enumerate(zip(FINDINGS, f1_scores, strict=True)):
        print(f"| {name} | {references[:, index].sum()} | {f1:.3f} | {matches[:, index].mean():.3f} |")
    precision, recall, micro_f1, _ = precision_recall_fscore_support(references, predictions, average="micro")
    low, high = _bootstrap_micro_f1(references, predictions)
    print(f"micro-F1 {micro_f1:.3f} [{low:.3f}, {high:.3f}], precision {precision:.3f}, recall {recall:.3f}")
    blank_fraction = (chexbert_labels == BLANK)[:, :-1].mean()
    print(f"four-state agreement {matches[:, :-1].mean():.3f}, all blank {blank_fraction:.3f}")
    print(f"No Finding agreement {matches[:, -1].mean():.3f}")


def extract_mesh_labels(reports: list[Record]) -> tuple[list[int], np.ndarray]:
    """Returns the indices of the `reports` that have MeSH tags, and their boolean labels for MESH_HEADINGS."""
    row_indices = [index for index, report in enumerate(reports) if report["mesh"] != "No Indexing"]
    labels = []
    for index in row_indices:
        tags = reports[index]["mesh"].split("; ")
        labels.append([any(tag.startswith(headings) for tag in tags) for headings in MESH_HEADINGS.values()])
    return row_indices, np.array(labels)


def print_mesh_agreement(reports: list[Record], labels_by_labeller: dict[str, np.ndarray]) -> None:
    """Prints the micro-F1 of each array in `labels_by_labeller` against the MeSH tags of `reports`."""
    row_indices, references = extract_mesh_labels(reports)
    column_indices = [FINDINGS.index(observation) for observation in MESH_HEADINGS]
    for name, labels in labels_by_labeller.items():
        predictions = np.isin(labels, PRESENT_STATES)[np.ix_(row_indices, column_indices)]
        precision, recall, micro_f1, _ = precision_recall_fscore_support(references, predictions, average="micro")
        scores = f"micro-F1 {micro_f1:.3f} (P {precision:.3f}, R {recall:.3f})"
        print(f"{name} against MeSH, {len(row_indices)} reports: {scores}")


def print_throughput(texts: list[str]) -> None:
    """Prints how many distinct `texts` the chest gate and the rules labeller process per CPU second."""
    distinct_texts = list(set(texts))
    start_seconds = time.process_time()
    label_applicable(RULES, distinct_texts, find_exclusions(distinct_texts))
    throughput = len(distinct_texts) / (time.process_time() - start_seconds)
    print(f"{throughput:,.0f} reports per CPU second ({len(distinct_texts)} distinct texts)")


def main() -> None:
    reports = read_reports_from_arguments(__doc__)
    texts = [report["findings"] for report in reports]
    rule_labels = np.array(RULES.label(texts))
    chexbert_labels = np.array([report["chexbert"] for report in reports])
    print(f"{len(reports)} reports")
    print_chexbert_agreement(rule_labels, chexbert_labels)
    print_mesh_agreement(reports, {"rules": rule_labels, "CheXbert": chexbert_labels})
    print_throughput(texts)


if __name__ == "__main__":
    main()
