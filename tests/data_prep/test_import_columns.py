"""`radt5-prep import table`: which columns it recognizes and copies, and which cells count as missing."""

import pytest

from radt5_jax.data.audit import audit_records
from radt5_jax.errors import UserError
from radt5_jax.tasks import TASKS
from tests.support.imports import read_records_by_file, read_records_by_key, run_import, write_csv

ROW_COUNT = 120


def import_rows(tmp_path, make_cells, *arguments):
    """Imports ROW_COUNT reports that also have the cells `make_cells(index)`. Returns the command's output."""
    rows = [{"Findings": f"Rib {index}.", "Impression": "Fracture."} | make_cells(index) for index in range(ROW_COUNT)]
    return run_import("table", write_csv(tmp_path / "export.csv", rows), *arguments, data_directory=tmp_path / "out")


def read_all_records(tmp_path):
    return [record for records in read_records_by_key(tmp_path / "out").values() for record in records]


def audit_output(tmp_path):
    return audit_records(read_records_by_file(tmp_path / "out"), TASKS, {}, {})


@pytest.mark.parametrize(
    ("first_format", "second_format"), [("{}", "{}.0"), ("{:08}", "{}"), ("{:,}", "'0{}"), ("ab{}", "AB{}")]
)
def test_patient_has_one_split_in_every_spelling(tmp_path, first_format, second_format):
    import_rows(tmp_path, lambda index: {"MRN": first_format.format(1000 + index)})
    import_rows(tmp_path, lambda index: {"MRN": second_format.format(1000 + index)}, "--name", "second")
    ids = {key: [record["id"] for record in records] for key, records in read_records_by_key(tmp_path / "out").items()}
    for split in ("train", "dev", "test"):
        assert ids[f"summarize/{split}"] == ids[f"summarize/{split}.second"]
    assert audit_output(tmp_path).verdict == "no patient or record is in both train and dev or test"


@pytest.mark.parametrize("column", ["Medical Record Number", "MRN #", "PAT_MRN_ID", "Patient No.", "NHS number"])
def test_usual_patient_column_is_used_and_printed(tmp_path, column):
    output = import_rows(tmp_path, lambda index: {"Patient Name": "Zq", column: index // 4})
    assert f"patient is read from the column {column!r}" in output
    assert sum(file.patients for file in audit_output(tmp_path).files.values()) == ROW_COUNT // 4


@pytest.mark.parametrize("columns", [("Patient", "MRN"), ("patient", "URN"), ("subject_id", "Patient ID")])
def test_two_patient_columns_require_a_selection(tmp_path, columns):
    def make_cells(index):
        return {columns[0]: f"Zq {index}", columns[1]: index // 4}

    with pytest.raises(UserError, match=f"{columns[0]!r} and {columns[1]!r} may each identify the patient"):
        import_rows(tmp_path, make_cells)
    import_rows(tmp_path, make_cells, "--column", f"patient={columns[1]}")
    assert sum(file.patients for file in audit_output(tmp_path).files.values()) == ROW_COUNT // 4


@pytest.mark.parametrize("column", ["Patient Name", "Person", "Anon MRN", "UR Number", "PID", "patient_study_key"])
def test_likely_patient_column_must_be_selected_or_ignored(tmp_path, column):
    with pytest.raises(UserError, match=f"the column {column!r} may identify the patient"):
        import_rows(tmp_path, lambda index: {column: index})
    output = import_rows(tmp_path, lambda index: {column: index}, "--ignore-column", column)
    assert "120 records have no patient id" in output
    assert "patients not checked" in audit_output(tmp_path).format_summary()


def test_misspelled_patient_column_does_not_fall_back_on_another(tmp_path):
    with pytest.raises(UserError, match="has no column 'MNR' for --column patient"):
        import_rows(tmp_path, lambda index: {"Patient": "Zq", "MRN": index}, "--column", "patient=MNR")


def test_one_column_can_be_both_id_and_patient(tmp_path):
    import_rows(tmp_path, lambda index: {"Case": f"c{index}"}, "--column", "patient=case", "--column", "id=Case")
    assert all(record["id"] == record["patient"] for record in read_all_records(tmp_path))


def test_unused_columns_are_copied_only_on_request(tmp_path):
    cells = {"MRN": 1, "Patient Age": 50, "Patient Phone No": "1", "DOB": "1/2/1950", "Exam Date": "2020-01-02"}
    assert "unused columns that are not copied: 4" in import_rows(tmp_path, lambda _: cells)
    assert read_all_records(tmp_path)[0].keys() == {"id", "findings", "impression", "patient"}
    import_rows(tmp_path, lambda _: cells, "--keep-column", "patient_age", "--overwrite")
    assert read_all_records(tmp_path)[0].keys() == {"id", "findings", "impression", "patient", "Patient Age"}
    with pytest.raises(UserError, match="no column 'Sex' for --keep-column"):
        import_rows(tmp_path, lambda _: cells, "--keep-column", "Sex")


@pytest.mark.parametrize("site_column", ["Site", "INSTITUTION", "Facility Name", "Hospital Code"])
def test_site_and_modality_become_fields_with_one_spelling(tmp_path, site_column):
    import_rows(tmp_path, lambda index: {site_column: ["North", "NORTH. ", "NULL"][index % 3], "Modality": "CT"})
    values = {(record.get("site"), record["modality"]) for record in read_all_records(tmp_path)}
    assert values == {("North", "CT"), (None, "CT")}


def test_category_named_group_is_rejected_unless_ignored_or_confirmed(tmp_path):
    def make_cells(index):
        return {"MRN": index // 2, "Group": ["inpatient", "outpatient"][index % 2]}

    with pytest.raises(UserError, match="the column 'Group' would keep 120 of 120 records in one split"):
        import_rows(tmp_path, make_cells)
    import_rows(tmp_path, make_cells, "--ignore-column", "Group")
    assert len(read_records_by_key(tmp_path / "out")) == 3
    import_rows(tmp_path, make_cells, "--column", "group=Group", "--overwrite")
    assert len(read_records_by_key(tmp_path / "out")) == 1


def test_small_groups_stay_together(tmp_path):
    import_rows(tmp_path, lambda index: {"Group": index // 4})
    groups_by_split = [{row["group"] for row in rows} for rows in read_records_by_key(tmp_path / "out").values()]
    assert sum(map(len, groups_by_split)) == ROW_COUNT // 4


@pytest.mark.parametrize("marker", ["NULL", "#N/A", "nan", ".", "", "\\N", "<NA>", "--"])
def test_missing_value_marker_is_not_a_target(tmp_path, marker):
    output = import_rows(tmp_path, lambda index: {"Impression": marker} if index % 2 else {})
    assert "skipped 60: no impression" in output
    assert {record["impression"] for record in read_all_records(tmp_path)} == {"Fracture."}
