"""Variants of a table yield the same records as the clean file, or an error that names the cause."""

import csv
import gzip
import io
import json
import re

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radt5_jax.data.records import read_records
from radt5_jax.errors import UserError
from radt5_jax.tables.reader import read_table
from radt5_jax.tasks import TASKS, Task

STS = TASKS["sts"]
SUMMARIZE = TASKS["summarize"]
RECORDS = [
    {"id": "007", "sentence1": "None", "sentence2": 'A 2" nodule; <5 µm, stable', "score": 2.5},
    {"id": "7", "sentence1": "N/A", "sentence2": "Clear lungs", "score": 4.0},
]
CLEAN_CSV = 'id,sentence1,sentence2,score\n007,None,"A 2"" nodule; <5 µm, stable",2.5\n7,N/A,Clear lungs,4\n'
SEMICOLON_CSV = 'id;sentence1;sentence2;score\n007;None;"A 2"" nodule; <5 µm, stable";2,5\n7;N/A;Clear lungs;4\n'
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "semicolons and decimal commas": SEMICOLON_CSV,
    "Excel's delimiter hint": "sep=;\n" + SEMICOLON_CSV,
    "tabs without quoting": 'id\tsentence1\tsentence2\tscore\n007\tNone\tA 2" nodule; <5 µm, stable\t2.5\n'
    "7\tN/A\tClear lungs\t4",
    "title": 'Export of "pairs", 2024\nScore,,,\n\n' + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN_CSV.splitlines()),
    "column name spelling": CLEAN_CSV.replace("id,sentence1,sentence2,score", " ID ,Sentence 1,SENTENCE_2,Score\xa0"),
    "reordered": 'score,sentence2,id,sentence1\n2.5,"A 2"" nodule; <5 µm, stable",007,None\n4,Clear lungs,7,N/A\n',
    "extra whitespace": CLEAN_CSV.replace("007,None,", " 007 , None\xa0, ").replace(
        "Clear lungs", "Clear\xa0 lungs\u200b"
    ),
    "line break in a cell": CLEAN_CSV.replace("Clear lungs", '"Clear\r\n\r\nlungs"'),
    "concatenated exports": CLEAN_CSV.replace("\n7,", "\nid,sentence1,sentence2,score\n7,"),
}


def write_file(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_yield_the_same_records(tmp_path, variant):
    assert read_records(write_file(tmp_path, CSV_VARIANTS[variant]), STS) == RECORDS


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("extension", ["csv", "json", "jsonl", "parquet", "xlsx"])
def test_all_formats_yield_the_same_records(tmp_path, extension, is_compressed):
    path = tmp_path / f"table.{extension}"
    if extension == "parquet":
        pq.write_table(pa.Table.from_pylist(RECORDS), path)
    elif extension == "xlsx":
        rows = [["Pairs"], [], list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]
        write_workbook(path, [["Read me first"]], rows)
    else:
        texts = {
            "csv": CLEAN_CSV,
            "json": json.dumps(RECORDS, indent=1),
            "jsonl": "\n\n".join(map(json.dumps, RECORDS)),
        }
        path.write_text(texts[extension], "utf-8-sig")
    if is_compressed:
        path = write_file(tmp_path, gzip.compress(path.read_bytes()), path.name + ".gz")
    assert read_records(path, STS) == RECORDS


@pytest.mark.parametrize(
    "text", ["5 ± 1 mm", "40 µm", "Rotated 30°", "The patient’s heart", "Dr. Müller", "José Núñez", "é", "3×2 cm² – ½"]
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_short_file_is_decoded(tmp_path, encoding, text):
    contents = {
        "t.csv": f"findings,impression\r\n{text},Normal.\r\n",
        "t.txt": f"findings\timpression\r\n{text}\tNormal.\r\n",
        "t.jsonl": f'{{"findings": "{text}", "impression": "Normal."}}',
    }
    for name, content in contents.items():
        records = read_records(write_file(tmp_path, content.encode(encoding), name), SUMMARIZE)
        assert records == [{"id": "1", "findings": text, "impression": "Normal."}]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_first_non_ascii_character_may_follow_megabytes_of_ascii(tmp_path, encoding):
    content = "findings\n" + f"{'Clear. ' * 1000}\n" * 500 + "40 µm\n"
    assert read_table(write_file(tmp_path, content.encode(encoding)), ["findings"]).rows[-1] == {"findings": "40 µm"}


def test_decomposed_accents_are_composed(tmp_path):
    path = write_file(tmp_path, "findings,impression\nMe\u0301nie\u0300re,Normal.\n")
    assert read_records(path, SUMMARIZE)[0]["findings"] == "M\u00e9ni\u00e8re"


def test_default_ids_count_empty_rows(tmp_path):
    rows = [["Export"], [], ["findings", "impression"], ["a", "b"], [], ["c", "d"], ["", ""], ["e", "f"], []]
    write_workbook(tmp_path / "t.xlsx", rows)
    write_file(tmp_path, "\n".join(map(",".join, rows)), "t.csv")
    for name in ("t.csv", "t.xlsx"):
        assert [record["id"] for record in read_records(tmp_path / name, SUMMARIZE)] == ["1", "3", "5"]


@pytest.mark.parametrize("line_count", [1, 80])
@pytest.mark.parametrize("header", ["report", "id,report", "id;report"])
def test_heading_inside_a_quoted_cell_is_not_the_header(tmp_path, header, line_count):
    report = "CHEST\nFINDINGS\n" + "Clear, as before.\n" * line_count + "IMPRESSION\nNormal."
    path = write_file(tmp_path, f'{header}\n{header.removesuffix("report")}"{report}"\n')
    assert read_table(path, ["report"], ["findings", "impression"]).rows[0]["report"] == report
    with pytest.raises(UserError, match="no column 'findings'"):
        read_table(path, ["findings"])


def test_sheet_that_lists_the_column_names_is_ignored(tmp_path):
    dictionary = [["Column", "Meaning"], ["findings", "The body of the report"]]
    workbook = write_workbook(tmp_path / "t.xlsx", dictionary, [["findings"], ["Clear."]])
    workbook.worksheets[1].title = "Read me"
    workbook.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["findings"]).rows == [{"findings": "Clear."}]


def test_xlsx_id_keeps_leading_zeros_from_number_format(tmp_path):
    workbook = write_workbook(tmp_path / "t.xlsx", [["MRN", "findings", "impression"], [42, "Clear.", "Normal."]])
    workbook.worksheets[1]["A2"].number_format = "00000"
    workbook.save(tmp_path / "t.xlsx")
    assert read_records(tmp_path / "t.xlsx", SUMMARIZE)[0]["patient"] == "00042"


def test_two_matching_sheets_are_rejected(tmp_path):
    sheet = [["findings", "impression"], ["Clear.", "Normal."]]
    write_workbook(tmp_path / "t.xlsx", sheet, sheet)
    with pytest.raises(UserError, match="several sheets"):
        read_records(tmp_path / "t.xlsx", SUMMARIZE)


HEADER = "id,sentence1,sentence2,score\n"
JSON_LINE = '{"sentence1": "SECRET", "sentence2": "SECRET", "score": 1}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.jsonl", "\n", "is empty"),
        ("t.csv", HEADER, "no rows"),
        ("t.csv", "1,SECRET,SECRET,2\n", "no column 'sentence1'"),
        ("t.json", '[{"SECRET": 1}]', "no column 'sentence1'"),
        ("t.csv", HEADER + "\n1,SECRET,,2\n", r"row 2 \(line 3\): 'sentence2' is missing"),
        ("t.csv", HEADER + "1,a,b,SECRET\n", "row 1.*not a number from 0 to 5"),
        ("t.csv", HEADER + "1,a,b,5.1\n", "not a number from 0 to 5"),
        ("t.csv", HEADER + "1,a,b,nan\n", "not a number from 0 to 5"),
        ("t.csv", HEADER + "SECRET,a,b,1\nSECRET,c,d,2\n", "row 2.*repeats the id of row 1"),
        ("t.csv", HEADER + "1,SECRET,b,2,5\n", "line 2: has 5 cells"),
        ("t.csv", HEADER + "1,SECRET\nSECRET,b,2\n", "line 2: has 2 cells"),
        ("t.csv", HEADER + '1,"SECRET,b,2\n2,a,b,3\n', "line 2: a quotation mark"),
        ("t.tsv", HEADER.replace(",", "\t") + '1\t"SECRET\tb\t2\n2\ta"\tb\t3\n', "may join rows"),
        ("t.csv", "1,SECRET,b,2\n" + HEADER + "2,a,b,3\n", "line 1: looks like a record"),
        ("t.csv", "sentence1,sentence2,score,Score\na,b,1,2\n", "columns 3 and 4"),
        ("t.csv", HEADER + "1.23457E+11,a,b,1\n", "rounded by a spreadsheet"),
        ("t.csv", HEADER + "1,#NAME?,b,1\n", "formula error"),
        ("t.csv", (HEADER + "1,SECRET,b,1\n").encode("utf-16")[:-1], "UTF-8"),
        ("t.csv", f"{HEADER}1,5 µm,b,1\n".encode() + "2,SECRET µm,b,1\n".encode("cp1252"), "mixes UTF-8 and"),
        ("t.csv", (HEADER + "1,SECRET,b,1\n").encode("utf-16-le"), "UTF-8"),
        ("t.jsonl", JSON_LINE + JSON_LINE[:30], "line 2: is not a complete JSON object"),
        ("t.jsonl", JSON_LINE + '"SECRET"', "line 2: is not an object"),
        ("t.jsonl", JSON_LINE.replace('"SECRET"', '["SECRET"]'), "is a list"),
        ("t.json", f"[{JSON_LINE}, SECRET]", "not valid JSON.*line 2"),
        ("t.xlsx", "SECRET", "corrupt"),
        ("t.parquet", "SECRET SECRET", "corrupt"),
        ("t.csv.gz", "SECRET", "not gzipped"),
        ("t.xls", "SECRET", "unknown format"),
    ],
)
def test_error_names_the_cause_without_quoting_cells(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as exc_info:
        read_records(write_file(tmp_path, content, name), STS)
    assert name in str(exc_info.value)
    assert "SECRET" not in str(exc_info.value)


def test_ambiguous_comma_in_number_is_rejected(tmp_path):
    task = Task("volume", "{text}", "ml", ("0", "5000"), is_numeric=True)
    with pytest.raises(UserError, match="decimals or thousands"):
        read_records(write_file(tmp_path, "text;ml\na;1,234\n"), task)


def test_labels_match_case_insensitively(tmp_path):
    labels = ["EQUIVALENT", "Not equivalent", "1", "0.0", True]
    rows = [{"sentence1": "a", "sentence2": "b", "label": label} for label in labels]
    records = read_records(write_file(tmp_path, json.dumps(rows), "t.json"), TASKS["paraphrase"])
    assert [record["label"] == "equivalent" for record in records] == [True, False, True, False, True]
    with pytest.raises(UserError, match=r"row 1.*not one of not_equivalent, equivalent$"):
        read_records(write_file(tmp_path, "sentence1,sentence2,label\na,b,-1\n"), TASKS["paraphrase"])


def test_mapped_optional_and_extra_columns(tmp_path):
    path = write_file(tmp_path, "Report text,findings,Patient ID,Site\nClear.,old,,North\nSmall effusion.,old,01,\n")
    assert read_records(path, SUMMARIZE, require_target=False, columns={"findings": "report TEXT"}) == [
        {"id": "1", "findings": "Clear.", "findings (2)": "old", "Site": "North"},
        {"id": "2", "findings": "Small effusion.", "findings (2)": "old", "Site": "", "patient": "01"},
    ]


def test_missing_mapped_column_logs_a_warning(tmp_path, caplog):
    read_records(write_file(tmp_path, CLEAN_CSV), STS, columns={"patient": "MRM"})
    assert "no column 'MRM' for patient" in caplog.text


cell_texts = st.text('abµ≤9 ,;|"\t\n\\', min_size=1, max_size=12).filter(str.strip)


@given(
    rows=st.lists(st.tuples(cell_texts, cell_texts), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips_or_is_rejected(tmp_path_factory, rows, delimiter, quoting):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows([("Findings", "Impression"), *rows])
    try:
        table = read_table(write_file(tmp_path_factory.mktemp("csv"), buffer.getvalue()), ["findings", "impression"])
    except UserError as error:
        assert delimiter == "\t" and "may join rows" in str(error)
    else:
        assert [tuple(row.values()) for row in table.rows] == [tuple(cell.strip() for cell in row) for row in rows]


@given(
    content=st.binary(max_size=60), prefix=st.sampled_from([b"", HEADER.encode(), b"[", b'{"score":']), data=st.data()
)
def test_arbitrary_bytes_raise_user_error(tmp_path_factory, content, prefix, data):
    name = "t." + data.draw(st.sampled_from(["csv", "tsv", "json", "jsonl", "xlsx", "parquet", "csv.gz"]))
    with pytest.raises(UserError, match=re.escape(name)):
        read_records(write_file(tmp_path_factory.mktemp("bytes"), prefix + content, name), SUMMARIZE)
