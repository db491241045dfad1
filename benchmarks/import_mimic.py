"""Times `radt5-prep import` on synthetic reports of MIMIC-CXR's number.

`mimic-cxr` reads a zip with that corpus's layout. `table` reads a hospital's CSV file of whole reports, and removes
their identifiers.
"""

import argparse
import csv
import gzip
import tempfile
import textwrap
import zipfile
from pathlib import Path
from random import Random

from benchmarks.speed.rounds import PREP_ARGUMENTS, time_command

SITES = ["left base", "right base", "left apex", "right upper lobe", "lingula", "retrocardiac region"]
SIGNS = ["opacity", "nodule", "area of atelectasis", "focus of scarring", "calcified granuloma", "consolidation"]
NORMAL_SENTENCES = [
    "There is no pleural effusion or pneumothorax.",
    "The cardiomediastinal and hilar contours are within normal limits.",
    "No acute osseous abnormality is identified.",
    "Pulmonary vasculature is not engorged.",
    "There is no free air below the right hemidiaphragm.",
    "Median sternotomy wires are intact.",
]


def generate_report(rng: Random) -> str:
    """Returns a report of about 700 characters in MIMIC-CXR's layout. Some lack a section or have an addendum."""
    signs = [f"{rng.randint(2, 40)} mm {rng.choice(SIGNS)} in the {rng.choice(SITES)}" for _ in range(2)]
    sections = {
        "EXAMINATION": "CHEST (PA AND LAT)",
        "INDICATION": f"___ year old with cough for {rng.randint(2, 30)} days // eval for pneumonia",
        "TECHNIQUE": "Chest PA and lateral",
        "COMPARISON": "Chest radiograph from ___",
        "FINDINGS": " ".join([*(f"There is a {sign}." for sign in signs), *rng.sample(NORMAL_SENTENCES, 4)]),
        "IMPRESSION": f"1. New {signs[0]}. 2. Stable {signs[1]}.",
    }
    for name, drop_probability in (("FINDINGS", 0.3), ("IMPRESSION", 0.15)):
        if rng.random() < drop_probability:
            del sections[name]
    body = "\n \n".join(
        textwrap.fill(f"{name}:  {text}", 79, initial_indent=" ", subsequent_indent=" ")
        for name, text in sections.items()
    )
    addendum = f" ADDENDUM:  Discussed by telephone.\n {'_' * 78}\n" if rng.random() < 0.01 else ""
    return f"{addendum}{'FINAL REPORT':>45}\n{body}\n"


def write_mimic_download(directory: Path, report_count: int) -> None:
    """Writes a zip of `report_count` reports, and the split file with one row per image, to `directory`."""
    rng = Random(0)
    with (
        zipfile.ZipFile(directory / "mimic-cxr-reports.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        gzip.open(directory / "mimic-cxr-2.0.0-split.csv.gz", "wt", compresslevel=1) as split_file,
    ):
        split_file.write("dicom_id,study_id,subject_id,split\n")
        for report_index in range(report_count):
            patient_index = report_index * 2 // 7
            subject_id = 10_000_000 + patient_index * 150
            study_id = 50_000_000 + report_index
            patient_directory = f"files/p{subject_id // 10**6}/p{subject_id}/"
            if patient_directory not in archive.NameToInfo:
                archive.mkdir(patient_directory)
            archive.writestr(f"{patient_directory}s{study_id}.txt", generate_report(rng))
            split = {0: "validate", 1: "test"}.get(patient_index % 100, "train")
            image_count = rng.choice((1, 2, 2))
            for _ in range(image_count):
                split_file.write(f"{rng.getrandbits(176):044x},{study_id},{subject_id},{split}\n")


def write_hospital_export(path: Path, report_count: int) -> None:
    """Writes a CSV file of `report_count` reports to `path`, each with a header, identifiers and a signature."""
    rng = Random(0)
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["MRN", "Patient Name", "Study Date", "Site", "Modality", "Report"])
        for report_index in range(report_count):
            patient_id = f"{report_index * 2 // 7:08}"
            day = f"{rng.randint(1, 12)}/{rng.randint(1, 28)}/{rng.randint(2015, 2025)}"
            body = generate_report(rng).replace("from ___", f"from {day}, read by Dr. Jane Roe")
            report = (
                f"Patient name: DOE, JOHN  MRN: {patient_id}\n{body}\nElectronically signed by Jane Roe, MD on {day}"
            )
            writer.writerow([patient_id, "DOE, JOHN", day, rng.choice(("North", "East")), "CR", report])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=228_000, help="the number of reports")
    parser.add_argument("--keep", type=Path, help="a directory that caches the generated files for the next run")
    parser.add_argument("--format", choices=("mimic-cxr", "table"), default="mimic-cxr", help="the importer")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        download_directory = (arguments.keep or Path(temporary_directory)) / f"{arguments.format}-{arguments.reports}"
        table_path = download_directory / "export.csv"
        is_table = arguments.format == "table"
        if not download_directory.exists():
            download_directory.mkdir(parents=True)
            if is_table:
                write_hospital_export(table_path, arguments.reports)
            else:
                write_mimic_download(download_directory, arguments.reports)
        source_arguments = [table_path, "--column", "report=Report"] if is_table else [download_directory]
        output_directory = Path(temporary_directory, "data")
        result = time_command(
            [*PREP_ARGUMENTS, "import", arguments.format, *source_arguments, "--out", output_directory]
        )
    print(f"{arguments.reports:,} reports in {result.seconds:.1f} s, peak {result.peak_megabytes / 1024:.2f} GB")


if __name__ == "__main__":
    main()
