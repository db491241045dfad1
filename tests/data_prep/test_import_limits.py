"""`radt5-prep import` rejects decompression bombs and path traversal. It runs in a memory-limited subprocess."""

import gzip
import io
import subprocess
import sys
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from radt5_jax.errors import USER_ERROR_STATUS

MAX_MEMORY_BYTES = 400 * 2**20
MEMORY_LIMITED_SCRIPT = (
    f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({MAX_MEMORY_BYTES}, {MAX_MEMORY_BYTES}));"
    "from radt5_prep.cli import main; main()"
)
REPORT_PATH = "files/p10/p10000001/s50000001.txt"
ENTITY_EXPANSION_XML = (
    '<!DOCTYPE r [<!ENTITY e0 "SECRET">'
    + "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    + "]><r>&e10;</r>"
)
GZIP_BOMB = gzip.compress(b"\n" * 2**20) * 1024


def create_zip(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def create_tar(member_name):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(member_name))
    return stream.getvalue()


def create_workbook(member_name, content):
    stream = io.BytesIO()
    openpyxl.Workbook().save(stream)
    with zipfile.ZipFile(stream) as workbook:
        return create_zip({name: workbook.read(name) for name in workbook.namelist()} | {member_name: content})


def create_repeated_parquet(text, row_count):
    column = pa.DictionaryArray.from_arrays([0] * row_count, [text])
    stream = io.BytesIO()
    pq.write_table(pa.table({"findings": column, "impression": column}), stream, store_schema=False)
    return stream.getvalue()


# File name -> the format, a function that returns the content, and the expected text of the error.
CASES = {
    "cell.csv": ("table", lambda: b"findings,impression\na," + b"SECRET " * 20_000, "cell is longer"),
    "cell.jsonl": ("table", lambda: b'{"findings": "' + b"SECRET " * 20_000 + b'"}', "cell is longer"),
    "line.jsonl": ("table", lambda: b'{"findings": "' + b"SECRET " * 2_000_000, "longer than the limit"),
    "cell.parquet": ("table", lambda: create_repeated_parquet("SECRET " * 20_000, 50_000), "cell is longer"),
    "bomb.parquet": ("table", lambda: create_repeated_parquet("SECRET " * 10_000, 50_000), "bomb"),
    "bomb.csv.gz": ("table", lambda: GZIP_BOMB, "bomb"),
    "bomb.tgz": ("openi", lambda: GZIP_BOMB, "bomb"),
    "bomb.zip": ("mimic-cxr", lambda: create_zip({REPORT_PATH: b" " * 50_000_000}), "bomb"),
    "bomb.xlsx": ("table", lambda: create_workbook("xl/sharedStrings.xml", b" " * 50_000_000), "bomb"),
    "report.zip": ("mimic-cxr", lambda: create_zip({REPORT_PATH: b"SECRET " * 20_000}), "larger than the limit"),
    "traversal.zip": ("mimic-cxr", lambda: create_zip({f"../{REPORT_PATH}": "x"}), "outside the archive"),
    "absolute.tgz": ("openi", lambda: create_tar("/1.xml"), "outside the archive"),
    "traversal.tgz": ("openi", lambda: create_tar("a/../../1.xml"), "outside the archive"),
    "train.xml": ("rqe", ENTITY_EXPANSION_XML.encode, "XML entities"),
    "entities.zip": ("openi", lambda: create_zip({"1.xml": ENTITY_EXPANSION_XML}), "XML entities"),
    "entities.xlsx": (
        "table",
        lambda: create_workbook("xl/worksheets/sheet1.xml", ENTITY_EXPANSION_XML),
        "XML entities",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_unsafe_file_is_rejected_with_one_line_error(tmp_path, name, monkeypatch):
    format_name, create_content, expected_message = CASES[name]
    (tmp_path / name).write_bytes(create_content())
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # Each thread's stack counts toward the limit.
        monkeypatch.setenv(variable, "1")
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, "import", format_name, name, "--out", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == USER_ERROR_STATUS
    [line] = result.stderr.splitlines()
    assert expected_message in line
    assert name in line
    assert "SECRET" not in line
    assert [path.name for path in tmp_path.iterdir()] == [name]
