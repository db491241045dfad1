"""Tests the command line's validation and dry run, which do not call gcloud."""

import subprocess
import sys
from pathlib import Path

import pytest

from launch.tpu import run_cli

CHECKOUT = Path(__file__).parents[2]
RUN_ARGUMENTS = ["run", "pod", "--project=p", "--zone=z", "--accelerator=v6e-8"]
PATH_OPTIONS = ["--data=gs://bucket/data", "--out", "gs://bucket/run"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "recipe first"),
        (["demo"], "must include --out"),
        (["demo", "--out"], "expected one argument"),
        (["summarize", "--out=gs://b/run"], "must include --data"),
        (["summarize", "--out=gs://b/run", "--data", "reports"], "--data reports must be a gs:// path"),
        (["demo", "--out=runs/a"], "--out runs/a must be a gs:// path"),
        (["summarize", *PATH_OPTIONS, "--platform=cpu"], "Remove --platform"),
        (["summarize", *PATH_OPTIONS, "--dry-run"], "would still create a TPU"),
        (["summarize", *PATH_OPTIONS, "model=./t5"], "is a local directory"),
        (["sumarize", *PATH_OPTIONS], "neither a built-in recipe nor a local YAML file"),
        ([__file__, *PATH_OPTIONS], "neither a built-in recipe nor a local YAML file"),
    ],
)
def test_invalid_trainer_arguments_are_rejected_before_a_tpu_is_created(arguments, expected_message, capsys):
    assert run_cli([*RUN_ARGUMENTS, "--", *arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected_message in line


def test_unknown_accelerator_requires_a_runtime(capsys):
    arguments = [*RUN_ARGUMENTS, "--accelerator=v9-8", "--dry-run"]
    assert run_cli([*arguments, "--", "summarize", *PATH_OPTIONS]) == 1
    assert "pass --runtime" in capsys.readouterr().err
    assert run_cli([*arguments, "--runtime=new", "--", "summarize", *PATH_OPTIONS]) == 0


def test_dry_run_lists_files_and_commands_but_no_variable_values(capsys):
    flags = ["--queued", "--spot", "--dry-run", "--env=HF_TOKEN=secret-value"]
    assert run_cli([*RUN_ARGUMENTS, *flags, "--", "summarize", *PATH_OPTIONS]) == 0
    output = capsys.readouterr().out
    for expected_text in ("radt5_jax/tasks.py", "queued-resources create pod", "--spot", "HF_TOKEN"):
        assert expected_text in output
    assert "secret-value" not in output


def test_launcher_runs_from_a_checkout_with_only_the_standard_library():
    command = [sys.executable, "-S", "-m", "launch.tpu", *RUN_ARGUMENTS, "--dry-run", "--", "summarize", *PATH_OPTIONS]
    assert "tpu-vm create pod" in subprocess.check_output(command, cwd=CHECKOUT, text=True)
