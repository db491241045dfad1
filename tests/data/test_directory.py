"""Tests of the discovery of a task's files in a data directory."""

import re

import pytest

from radt5_jax.artifacts.formats import DATA_MANIFEST
from radt5_jax.data.directory import find_data_files
from radt5_jax.errors import UserError


def create_nli_files(data_directory, *names):
    (data_directory / "nli").mkdir()
    for name in names:
        (data_directory / "nli" / name).touch()


def test_files_are_sorted_by_split(tmp_path):
    create_nli_files(tmp_path, "test.csv.gz", "train.bt.de.jsonl", "train.xlsx", "dev.tsv", "~$train.xlsx", "README")
    keys = [file.key for file in find_data_files(tmp_path, "nli")]
    assert keys == ["nli/train", "nli/train.bt.de", "nli/dev", "nli/test"]
    assert find_data_files(tmp_path, "sts") == []


@pytest.mark.parametrize("name", ["validation.csv", "Train.CSV", "train_extra.jsonl", "test.xls", "train.csv"])
def test_misnamed_or_duplicate_file_is_rejected(tmp_path, name):
    create_nli_files(tmp_path, "train.jsonl", name)
    with pytest.raises(UserError, match=re.escape(name)):
        find_data_files(tmp_path, "nli")


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / DATA_MANIFEST).write_text('{"format": 2}')
    with pytest.raises(UserError, match="upgrade"):
        find_data_files(tmp_path, "nli")
