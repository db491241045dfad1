"""The command names, option names and help output of `radt5` and `radt5-prep`."""

import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import cli
from radt5_prep import cli as prep_cli

APP_BY_PROGRAM = {"radt5": cli.app, "radt5-prep": prep_cli.app}

_CLUSTER_OPTIONS = "--distributed --coordinator --processes --process-id"
_IMPORT_OPTIONS = "--out --name --overwrite"
_PLAIN_IMPORT_FORMATS = "openi mediqa2021 mednli mediqa2019-nli radnli healthver rqe clinicalsts stsb biosses mrpc mqp"
# Typer derives names from functions and parameters, so an internal rename could otherwise change these silently.
RELEASED_OPTIONS = {
    "radt5 train": f"--data --out --platform --dry-run --accelerator --compile-cache {_CLUSTER_OPTIONS} "
    "--debug-nans --jit --no-jit --preallocate --no-preallocate --profile",
    "radt5 predict": f"--task --out --column --platform --compile-cache {_CLUSTER_OPTIONS}",
    "radt5 export": f"--out --task --with-reports --platform {_CLUSTER_OPTIONS}",
    "radt5 score": "--task --references --train --by --labeller --platform --recipe --column --seed --json",
    "radt5 compare": "--task --references --labeller --platform --recipe --column --seed --json",
    "radt5 report": "--out --examples --data --tables",
    "radt5 submission": "--task --out --pairs",
    "radt5 ensemble": "--task --data --out --cutoff --second-level-bert --seed --column --platform --json",
    "radt5 probe": "--task --data --out --embedding --head --test --no-test --platform --json",
    "radt5 label": "--column --out --labeller --id-column --platform",
    "radt5 audit": "--recipe --column --model --json",
    "radt5-prep derive": "--labeller --findings-labels --impression-labels --only --section --per-observation "
    "--held-out-per-observation --nli-size --paraphrase-size --balance --no-balance --held-out-pairs "
    "--no-held-out-pairs --counted --uncertain-is-positive --no-uncertain-is-positive --count-no-finding "
    "--no-count-no-finding --seed --name --review --overwrite --platform",
    "radt5-prep download": "--out --mirror",
    "radt5-prep backtranslate": "--model --task --language --overwrite --platform",
    "radt5-prep questions": "--overwrite",
    "radt5-prep import table": f"{_IMPORT_OPTIONS} --task --column --dev --test --seed",
    "radt5-prep import mimic-cxr": f"{_IMPORT_OPTIONS} --split",
    **{f"radt5-prep import {name}": _IMPORT_OPTIONS for name in _PLAIN_IMPORT_FORMATS.split()},
}


def collect_commands(name, command):
    """Returns `command` and all commands nested in it, by full name."""
    commands = {name: command}
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        commands |= collect_commands(f"{name} {subcommand_name}", subcommand)
    return commands


COMMANDS = collect_commands("radt5", get_command(cli.app)) | collect_commands("radt5-prep", get_command(prep_cli.app))


@pytest.mark.parametrize("name", RELEASED_OPTIONS)
def test_released_command_keeps_its_options(name):
    options = {option for parameter in COMMANDS[name].params for option in (*parameter.opts, *parameter.secondary_opts)}
    assert set(RELEASED_OPTIONS[name].split()) <= options


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_no_type_for_flags(name):
    program, *arguments = name.split()
    result = CliRunner().invoke(APP_BY_PROGRAM[program], [*arguments, "--help"], env={"COLUMNS": "200"})
    assert result.exit_code == 0
    assert "--help" in result.output
    assert "<bool>" not in result.output


def test_version_is_printed():
    result = CliRunner().invoke(cli.app, ["--version"])
    assert result.exit_code == 0
    assert result.output == f"radt5 {radt5_jax.__version__}\n"


def test_help_imports_no_slow_library():
    program = (
        "import sys; from radt5_jax.cli import app; app(['train', '--help'], standalone_mode=False); "
        "print(*sys.modules, file=sys.stderr)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "--dry-run" in result.stdout
    assert not {"jax", "numpy", "scipy", "sklearn", "torch"} & set(result.stderr.split())
