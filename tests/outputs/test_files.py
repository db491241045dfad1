"""Single output files: formats, modes, streams, and the recognition of previous outputs."""

import gzip
import io
import json
import os
import stat
import tracemalloc

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from radt5_jax.errors import UserError
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.record_formats import RECORD_SUFFIXES, write_formatted_records
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.tables.cells import unescape_formula

POLICY = ReplacePolicy("radt5 predict")
RECORDS = [
    {"id": "007", "prediction": "=1+1 µm", "score": -1, "probabilities": {"yes": 0.25}},
    {"id": "8", "score": 0.5, "error": "empty"},
]
EXPECTED_ROWS = [
    {"id": "007", "prediction": "=1+1 µm", "score": -1, "probabilities": '{"yes":0.25}', "error": None},
    {"id": "8", "prediction": None, "score": 0.5, "probabilities": None, "error": "empty"},
]


def encode_records(suffix, records):
    stream = io.BytesIO()
    write_formatted_records(stream, suffix, iter(records))
    return stream.getvalue()


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def umask_022():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.mark.parametrize("records", [RECORDS, []])
def test_json_formats_preserve_records(records):
    assert json.loads(encode_records(".json", records)) == records
    assert [json.loads(line) for line in gzip.decompress(encode_records(".jsonl.gz", records)).splitlines()] == records


def test_parquet_has_typed_columns_for_the_keys_of_all_records():
    assert parquet.read_table(io.BytesIO(encode_records(".parquet", RECORDS))).to_pylist() == EXPECTED_ROWS


def test_workbook_stores_a_formula_as_text():
    worksheet = openpyxl.load_workbook(io.BytesIO(encode_records(".xlsx", RECORDS))).active
    header, *rows = worksheet.values
    assert [dict(zip(header, row, strict=True)) for row in rows] == EXPECTED_ROWS
    assert worksheet["B2"].data_type == "s"


@given(
    texts=st.lists(st.text("aµ=-@'\",\t\r\n ", max_size=5), min_size=1, max_size=4), delimiter=st.sampled_from(",\t")
)
def test_delimited_text_round_trips_through_arrow_without_formulas(texts, delimiter):
    content = encode_records(".csv" if delimiter == "," else ".tsv", [{"id": 1, "text": text} for text in texts])
    cells = arrow_csv.read_csv(
        io.BytesIO(content),
        parse_options=arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        convert_options=arrow_csv.ConvertOptions(column_types={"text": "string"}),
    )["text"].to_pylist()
    assert not any(cell.lstrip().startswith(("=", "-", "@")) for cell in cells)
    assert list(map(unescape_formula, cells)) == texts


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv.gz"])
def test_writer_does_not_hold_the_records(suffix, tmp_path):
    output = OutputFile(tmp_path / f"out{suffix}", POLICY)
    tracemalloc.start()
    output.write_records({"id": index, "text": "x" * 10_000} for index in range(1_000))
    _, peak_size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_size < 2_000_000


@pytest.mark.parametrize("suffix", RECORD_SUFFIXES)
def test_previous_output_is_recognized_in_every_format(suffix, tmp_path):
    path = tmp_path / f"out{suffix}"
    OutputFile(path, POLICY).write_records([], ["id"])
    OutputFile(path, POLICY).write_records(RECORDS)
    OutputFile(path, POLICY)
    with pytest.raises(UserError, match="--overwrite"):
        OutputFile(path, ReplacePolicy("radt5 label"))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.usefixtures("umask_022")
@pytest.mark.parametrize(
    ("private", "old_mode", "expected_mode"),
    [(True, None, 0o600), (True, 0o644, 0o600), (True, 0o400, 0o400), (False, None, 0o644), (False, 0o640, 0o640)],
)
def test_mode_is_never_wider_than_that_of_the_replaced_file(private, old_mode, expected_mode, tmp_path):
    path = tmp_path / "out.csv"
    if old_mode:
        path.touch(old_mode)  # An empty file, as from `mktemp`, may be replaced.
    with OutputFile(path, POLICY).open_stream(private=private):
        assert [get_mode(temporary_path) for temporary_path in tmp_path.glob(".*")] == [expected_mode]
    assert get_mode(path) == expected_mode


def test_file_that_is_created_during_the_work_is_not_replaced(tmp_path):
    path = tmp_path / "out.csv"
    output = OutputFile(path, POLICY)
    path.write_text("by the user")
    with pytest.raises(UserError, match="--overwrite"):
        output.write_records(RECORDS)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["by the user"]


def test_symlink_is_written_through(tmp_path):
    (tmp_path / "link.json").symlink_to("target.json")
    for records in ([], RECORDS):
        OutputFile(tmp_path / "link.json", POLICY).write_records(records)
    assert (tmp_path / "link.json").is_symlink()
    assert json.loads((tmp_path / "target.json").read_text()) == RECORDS


def test_temporary_file_of_a_killed_process_is_deleted(tmp_path):
    (tmp_path / f".out[1].csv.{'0' * 32}.partial").write_text("reports")
    (tmp_path / ".out[1].csv.notes.partial").write_text("by the user")
    OutputFile(tmp_path / "out[1].csv", POLICY).write_records(RECORDS)
    assert sorted(path.name for path in tmp_path.iterdir()) == [".out[1].csv.notes.partial", "out[1].csv"]


def test_unusable_state_directory_only_makes_a_rerun_require_overwrite(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    OutputFile(tmp_path / "out.csv", POLICY).write_records(RECORDS)
    with pytest.raises(UserError, match="--overwrite"):
        OutputFile(tmp_path / "out.csv", POLICY)


@pytest.mark.parametrize("path", ["-", "/dev/stdout"])
def test_standard_output_gets_the_default_format(path, capfd):
    OutputFile(path, POLICY).write_records([{"id": "1"}])
    OutputFile(path, POLICY, stream_suffix=".csv").write_records([{"id": "1"}])
    assert capfd.readouterr().out == '{"id":"1"}\nid\n1\n'


def test_devices_and_pipes_are_written_in_place(tmp_path):
    OutputFile(os.devnull, POLICY).write_records(RECORDS)
    assert stat.S_ISCHR(os.stat(os.devnull).st_mode)
    os.mkfifo(tmp_path / "pipe.csv")
    with open(os.open(tmp_path / "pipe.csv", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        OutputFile(tmp_path / "pipe.csv", POLICY).write_records([{"id": "1"}])
        assert reader.read() == "id\n1\n"


def test_descriptor_of_an_input_is_refused(tmp_path):
    with open(tmp_path / "in.csv", "w") as file, pytest.raises(UserError, match="is the input"):
        OutputFile(f"/dev/fd/{file.fileno()}", ReplacePolicy("radt5 predict", [tmp_path / "in.csv"]))
