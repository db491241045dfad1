"""`radt5-prep import table --split-by date` and `--split-by site`."""

from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.errors import UserError
from radt5_jax.tables.reader import Table
from radt5_prep.holdout import select_test_sites, split_around_test_set
from radt5_prep.importers.table.dates import parse_date_column
from tests.support.imports import read_records_by_key, run_import, write_csv


@pytest.fixture
def table_path(tmp_path):
    """100 daily reports, two per patient, then a late report from `East` of patient 0, and one without date or site."""
    cells = [
        (index // 2, f"{date(2024, 1, 1) + timedelta(index):%d/%m/%Y} 08:30", "North" if index < 80 else "East")
        for index in range(100)
    ]
    cells += [("000", "01/06/2024", "EAST"), (60, "", "")]
    rows = [
        {"MRN": patient, "Study Date": day, "Site": site, "Findings": f"Rib {index}.", "Impression": "Fracture."}
        for index, (patient, day, site) in enumerate(cells)
    ]
    return write_csv(tmp_path / "export.csv", rows)


@pytest.mark.parametrize(
    ("arguments", "description"),
    [
        (["date", "--test", 0.21], "from 2024-03-21 on"),
        (["date", "--test-from", "2024-03-21"], "from 2024-03-21 on"),
        (["site"], "'EAST'"),
        (["site", "--test-site", "east"], "'EAST'"),
    ],
)
def test_test_set_is_held_out_and_straddling_patients_are_counted(tmp_path, table_path, arguments, description):
    output = run_import("table", table_path, "--split-by", *arguments, data_directory=tmp_path / "out")
    records = read_records_by_key(tmp_path / "out")
    ids = {key: [int(record["id"]) for record in split_records] for key, split_records in records.items()}
    assert ids["summarize/test"] == list(range(81, 101))
    assert sorted(ids["summarize/train"] + ids["summarize/dev"]) == list(range(3, 81))
    assert records["summarize/test"][0].keys() == {"id", "patient", "site", "findings", "impression"}
    for line in ("read 102, kept 98", "3: of 1 patients who straddle", f"1: no {arguments[0]}", description.title()):
        assert line.lower() in output.lower()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split-by", "date", "--ignore-column", "Study Date"], "found no date column"),
        (["--split-by", "date", "--column", "date=Findings"], r"row 1 \(line 2\): 'date' is not a date"),
        (["--split-by", "date", "--test-from", "2030-01-01"], "leaves the test split empty"),
        (["--split-by", "site", "--test-site", "West"], "'West' is not among the table's 2 sites"),
        (["--test-site", "East"], "requires --split-by site"),
    ],
)
def test_impossible_split_is_rejected(tmp_path, table_path, arguments, message):
    with pytest.raises(UserError, match=message):
        run_import("table", table_path, *arguments, data_directory=tmp_path / "out")


def parse_dates(cells, date_order=None):
    return parse_date_column(Table("export.csv", ("date",), [{"date": cell} for cell in cells]), date_order)


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+01:00", "%Y/%m/%d %H:%M", "%Y%m%d", "%Y%m%d%H%M%S", "%m/%d/%Y %I:%M %p"),
        *("%d/%m/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%dth %B %Y", "%d%b%Y:%H:%M:%S"),
    ],
)
@given(dates=st.lists(st.dates(date(1990, 1, 1), date(2040, 1, 1)), max_size=3))
def test_dates_round_trip_through_common_formats(date_format, dates):
    dates = [*dates, date(2024, 3, 25)]
    assert parse_dates([day.strftime(date_format) for day in dates]) == dates


def test_ambiguous_day_and_month_require_an_order():
    cells = ["01/02/2024", "NULL", 45292]
    with pytest.raises(UserError, match="row 1: 'date' may have the day or the month first"):
        parse_dates(cells)
    assert parse_dates(cells, "dmy") == [date(2024, 2, 1), None, date(2024, 1, 1)]
    with pytest.raises(UserError, match="row 2: 'date' is not a date, or has its day and month in another order"):
        parse_dates(["13/01/2024", "01/13/2024"])


@given(st.lists(st.tuples(st.sampled_from(["1", "01", "2", "2.0", "3", "4"]), st.booleans()), max_size=12))
def test_exactly_the_straddling_patients_are_dropped(rows):
    records = [{"id": str(index), "patient": patient} for index, (patient, _) in enumerate(rows)]
    splits, straddling_count = split_around_test_set(records, [row[1] for row in rows], dev_fraction=0.3, seed=0)
    test_patients = {float(patient) for patient, is_test in rows if is_test}
    other_patients = {float(patient) for patient, is_test in rows if not is_test}
    assert straddling_count == len(test_patients & other_patients)
    assert {float(record["patient"]) for record in splits["test"]} == test_patients - other_patients
    assert {float(record["patient"]) for record in splits["train"] + splits["dev"]} == other_patients - test_patients


@given(st.lists(st.sampled_from("abcde")), st.floats(0.01, 0.99), st.integers(0, 9))
def test_some_but_not_all_sites_are_selected(sites, test_fraction, seed):
    sites = [*sites, "a", "b"]
    assert set() < select_test_sites(sites, test_fraction, seed) < set(sites)
