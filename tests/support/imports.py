"""Helpers that run `radt5-prep import` in process, write its inputs and read its outputs."""

import csv
import zipfile

from typer.testing import CliRunner

from radt5_jax.data.directory import find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.tasks import TASKS
from radt5_prep.cli import app


def run_import(*arguments, data_directory):
    """Runs `radt5-prep import` in process, and returns its output."""
    command = ["import", *map(str, arguments), "--out", str(data_directory)]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_records_by_file(data_directory):
    return {
        file: read_records(file.path, task)
        for task in TASKS.values()
        for file in find_data_files(data_directory, task.name)
    }


def read_records_by_key(data_directory):
    return {file.key: records for file, records in read_records_by_file(data_directory).items()}


def write_download(parent_directory, contents, *, as_zip=False):
    """Writes `contents`, which maps a path to its text, as a directory or a zip file. Returns the path of that."""
    if as_zip:
        zip_path = parent_directory / "download.zip"
        with zipfile.ZipFile(zip_path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, text in contents.items():
                archive.writestr(name, text)
        return zip_path
    directory = parent_directory / "download"
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, "utf-8")
    return directory


def write_csv(path, rows):
    """Writes the dictionaries `rows` under a header of their keys, and returns `path`."""
    with path.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
