"""Tests of reading and writing label files."""

import csv
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.clinical.label_files import read_labels
from radt5_jax.clinical.observations import OBSERVATIONS, ONE_PASS_SLOTS, build_labels
from radt5_jax.clinical.rules import RULES
from radt5_jax.errors import UserError
from radt5_jax.inference.labellers import load_labeller
from tests.support.label_files import write_labels

EDEMA_LABELS = build_labels({"Edema": "positive", "Fracture": "negative", "Lung Opacity": "uncertain"})
EDEMA_CELLS = {"Edema": "1.0", "Fracture": "0.0", "Lung Opacity": "-1.0"}
random_labels = st.tuples(*(st.sampled_from(states) for _, states in ONE_PASS_SLOTS))


def write_label_file(path, rows, label_columns=OBSERVATIONS):
    key_columns = [column for column in rows[0] if column not in EDEMA_CELLS and column not in label_columns]
    open_file = gzip.open if path.suffix == ".gz" else open
    with open_file(path, "wt", newline="") as stream:
        writer = csv.DictWriter(stream, [*key_columns, *label_columns])
        writer.writeheader()
        writer.writerows(rows)
    return path


@given(st.dictionaries(st.text("07aé=+-@',\"", min_size=1), random_labels, min_size=1))
def test_labels_round_trip_with_formulas_escaped(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    write_labels(path, labels, labels.values())
    assert read_labels(path).by_id == labels
    assert not any(row[0][0] in "=+-@" for row in csv.reader(path.read_text(encoding="utf-8").splitlines()))


def test_written_codes_match_chexpert(tmp_path):
    write_labels(tmp_path / "labels.csv", ["007"], [EDEMA_LABELS])
    assert (tmp_path / "labels.csv").read_text().splitlines()[1] == "007,,,-1.0,,1.0,,,,,,,0.0,,"


def test_mimic_files_match_by_study_in_any_column_order(tmp_path):
    row = {"subject_id": "10000001", "study_id": "50000001", **EDEMA_CELLS, "No Finding": "0.0"}
    labels = read_labels(write_label_file(tmp_path / "negbio.csv.gz", [row], sorted(OBSERVATIONS)))
    assert labels.find_labels("s50000001", "") == labels.find_labels("50000001", "") == EDEMA_LABELS
    assert labels.find_labels("10000001", "") is None


def test_airspace_opacity_is_an_alias_of_lung_opacity(tmp_path):
    label_columns = [name.replace("Lung Opacity", "Airspace Opacity") for name in OBSERVATIONS]
    row = {"study_id": "1", "Edema": "1", "Fracture": "0", "Airspace Opacity": "-1"}
    assert read_labels(write_label_file(tmp_path / "test-set.csv", [row], label_columns)).by_id == {"1": EDEMA_LABELS}


@pytest.mark.parametrize("column", ["Reports", "Report Impression"])
def test_texts_match_after_normalization(tmp_path, column):
    path = write_label_file(tmp_path / "labeled.csv", [{column: "edema or haze, 1. 5 cm.", **EDEMA_CELLS}])
    labeller = load_labeller(str(path))
    assert labeller.name == "labeled.csv"
    assert labeller.label(["Edema/haze,\n1.5 cm.."]) == [EDEMA_LABELS]
    with pytest.raises(UserError, match=r"no labels for 1 of the 1 texts, starting with text 1$"):
        labeller.label(["Edema or haze, 15 cm."])


@pytest.mark.parametrize(
    ("rows", "label_columns", "message"),
    [
        ([{"id": "a"}], OBSERVATIONS[1:], "no column 'Enlarged Cardiomediastinum'"),
        ([{"note": "secret"}], OBSERVATIONS, "needs one of the columns"),
        ([{"id": "a", "Edema": "secret"}], OBSERVATIONS, "row 1.*'Edema' is not"),
        ([{"text": "secret", **EDEMA_CELLS}, {"text": "secret"}], OBSERVATIONS, "row 2.*different labels"),
        ([{"id": "a"}], OBSERVATIONS, "only ids"),
    ],
)
def test_error_names_the_cause_without_quoting_cells(tmp_path, rows, label_columns, message):
    with pytest.raises(UserError, match=message) as exc_info:
        load_labeller(str(write_label_file(tmp_path / "labels.csv", rows, label_columns)))
    assert "secret" not in str(exc_info.value)


def test_load_labeller_by_name():
    assert load_labeller("rules") is RULES
    with pytest.raises(UserError):
        load_labeller("no such labeller")


def test_rules_match_chexpert_sample_labels(real_data):
    with open(real_data / "chexpert/sample_reports.csv", newline="") as stream:
        texts = [row[0] for row in csv.reader(stream)]
    assert load_labeller(str(real_data / "chexpert/labeled_reports.csv")).label(texts) == RULES.label(texts)


def test_read_chexbert_labels_of_openi(real_data):
    assert len(read_labels(real_data / "openi/chexbert_findings_labels.csv").by_id) == 2365
