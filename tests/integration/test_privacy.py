"""Report text must stay in the data directory and in `predictions/`."""

import csv
import os
import sys
from pathlib import Path

import numpy as np

from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from tests.support import commands, tiny

MARKER = "zygomatic quokka bijou"


def write_marked_reports(path, tiny_data):
    with open(path, "w") as file:
        writer = csv.writer(file)
        writer.writerow(["patient", "findings", "impression"])
        for report in tiny.read_jsonl(tiny_data / "summarize/train.jsonl"):
            writer.writerow([report["patient"], f"{MARKER} {report['findings']}", f"{MARKER} {report['impression']}"])


def list_marker_encodings(model):
    """Returns the marker as text, and its token ids as int32 bytes, as int64 bytes and as decimal text."""
    token_ids = SentencePieceTokenizer.from_directory(model).encode([MARKER])[0][:-1]
    decimal_ids = ", ".join(map(str, token_ids.tolist()))
    return [b"quokka", token_ids.tobytes(), token_ids.astype(np.int64).tobytes(), decimal_ids.encode()]


def test_report_text_reaches_no_log_error_checkpoint_export_or_cache(tiny_t5, tiny_data, tmp_path):
    private_directory = tmp_path / "private"
    public_directory = tmp_path / "public"
    for directory in (private_directory, public_directory / "home", public_directory / "tmp"):
        directory.mkdir(parents=True)
    env = {
        "HOME": str(public_directory / "home"),
        "TMPDIR": str(public_directory / "tmp"),
        "HF_HOME": str(public_directory / "home/hf"),
        "XDG_CACHE_HOME": "",
        "XDG_STATE_HOME": "",
        "JAX_COMPILATION_CACHE_DIR": "",
    }
    table_path = private_directory / "reports.csv"
    data_directory = private_directory / "data"
    run_directory = public_directory / "run"
    write_marked_reports(table_path, tiny_data)
    import_command = [Path(sys.executable).with_name("radt5-prep"), "import", "table", table_path]
    import_command += ["--out", data_directory, "--task", "summarize"]
    outputs = [commands.wait_for_exit(commands.LoggedProcess(import_command, env=os.environ | env))]

    def run_command(*arguments, expected_code=0):
        outputs.append(commands.wait_for_exit(commands.start_command(*arguments, env=env), expected_code))
        return outputs[-1]

    train_arguments = ["train", "summarize", f"model={tiny_t5}", "decode.max_length=8", "train.batch_size=8"]
    train_arguments += ["--data", data_directory]
    run_command("audit", data_directory, "--model", tiny_t5)
    assert "Audit" in run_command(*train_arguments, "--out", run_directory)
    run_command("export", run_directory, "--out", public_directory / "export")
    run_command("report", run_directory, "--out", public_directory / "report.html")
    diverging_arguments = [*train_arguments, "train.learning_rate=1e30", "--out", public_directory / "diverged"]
    assert "not finite" in run_command(*diverging_arguments, expected_code=2)
    with open(data_directory / "summarize/train.jsonl", "a") as file:
        file.write(f'{{"findings": "{MARKER}", "impression": "{MARKER}"\n')  # Invalid JSON.
    assert "train.jsonl" in run_command(*train_arguments, "--out", public_directory / "rejected", expected_code=2)

    paths = [path for path in public_directory.rglob("*") if path.is_file() and path.parent.name != "predictions"]
    assert any("compiled" in path.parts for path in paths)
    assert any("checkpoints" in path.parts for path in paths)
    contents = {path: path.read_bytes() for path in paths} | {"console output": "".join(outputs).encode()}
    encodings = list_marker_encodings(tiny_t5)
    assert [name for name, content in contents.items() if any(encoding in content for encoding in encodings)] == []
