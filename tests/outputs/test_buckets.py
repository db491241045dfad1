"""Outputs at `gs://` paths, through Google's real clients against an emulator."""

import os
import sys

import pytest

from tests.support import commands, gcs_emulator

SCRIPT = """
import sys
import pytest
from etils import epath
from radt5_jax.artifacts.formats import DirectoryKind
from radt5_jax.errors import UserError
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_prep.output import ImportResult, save_result

bucket = epath.Path(sys.argv[1])
policy = ReplacePolicy("test", [bucket / "input.csv"])

def write_export(text):
    output = OutputDirectory(bucket / "export", policy, patterns=["radt5.json", "*.bin"], kind=DirectoryKind.EXPORT)
    with output.stage_files() as directory:
        (directory / "radt5.json").write_text(text)
        (directory / f"{text}.bin").write_text(text)

for text, dev_records in [("old", [{"text": "old"}]), ("new", [])]:
    OutputFile(bucket / "out.csv", policy).write_records([{"text": text}])
    write_export(text)
    save_result(ImportResult("nli", {"train": [{"text": text}], "dev": dev_records}), bucket / "data", overwrite=True)

for name in ("notes.csv", "input.csv", "export/radt5.json"):
    (bucket / name).write_text("by the user")
    with pytest.raises(UserError):
        OutputFile(bucket / name, policy)
with pytest.raises(UserError, match="--overwrite"):
    write_export("newer")
with pytest.raises(UserError, match="is the input"):
    OutputFile(bucket / "input.csv", ReplacePolicy("test", policy.inputs, overwrite=True))
"""


@pytest.mark.slow
def test_bucket_outputs_are_replaced_only_if_unedited_and_leave_no_other_object():
    bucket_name = gcs_emulator.BUCKET_NAME
    with gcs_emulator.run_emulator(gcs_emulator.Faults()) as (storage, options):
        command = [*options["prefix"], sys.executable, "-c", SCRIPT, f"gs://{bucket_name}"]
        commands.wait_for_exit(commands.LoggedProcess(command, env=os.environ | options["env"]))
        names = [file["name"] for file in storage.get_file_list(bucket_name, "")[0]]
        contents = {name: bytes(storage.get_file(bucket_name, name)) for name in names}
    assert contents == {
        "out.csv": b"text\nnew\n",
        "notes.csv": b"by the user",
        "input.csv": b"by the user",
        "export/radt5.json": b"by the user",
        "export/new.bin": b"new",
        "data/radt5-data.json": b'{\n "format": 1\n}\n',
        "data/nli/train.jsonl": b'{"text":"new"}\n',
    }
