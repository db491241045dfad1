"""A wheel and a git URL of the last commit install and work in a clean environment, without PyTorch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import radt5_jax
from tests.support import tiny

pytestmark = pytest.mark.release

ROOT = Path(__file__).parents[2]


def run_command(*arguments, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["JAX_NUM_CPU_DEVICES"] = "1"
    result = subprocess.run(list(map(str, arguments)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}", cwd=directory)
    (wheel,) = directory.glob("radt5_jax-*.whl")
    return wheel


# The wheel is installed under the system's python3, which may be later than the development environment's.
@pytest.mark.parametrize(("kind", "python"), [("wheel", shutil.which("python3")), ("git", sys.executable)])
def test_the_installed_package_trains_predicts_exports_and_launches(kind, python, tiny_t5, tmp_path):
    if run_command(python, "-c", "import sys; print(sys.version_info < (3, 14))", cwd=tmp_path).strip() == "True":
        python = sys.executable
    run_command(python, "-m", "venv", "environment", cwd=tmp_path)
    scripts = tmp_path / "environment/bin"

    def run_script(name, *arguments):
        return run_command(scripts / name, *arguments, cwd=tmp_path)

    requirement = build_wheel(tmp_path) if kind == "wheel" else f"git+{ROOT.as_uri()}"
    run_script("pip", "install", "--no-compile", requirement)
    installed_names = {line.partition("==")[0] for line in run_script("pip", "list", "--format=freeze").splitlines()}
    assert "jax" in installed_names
    assert not installed_names & {"torch", "tensorflow"}
    assert radt5_jax.__version__ in run_script("radt5", "--version")

    tiny.write_corpus(tmp_path / "data")
    settings = (f"model={tiny_t5}", "train.steps=2", "train.max_buckets=1", "decode.max_length=4")
    run_script("radt5", "train", "summarize", *settings, "--data", "data", "--out", "run")
    run_script("radt5", "export", "run", "--out", "export")
    run_script("radt5", "predict", "export", "data/summarize/test.jsonl", "--task=summarize", "--out", "out.jsonl")
    run_script("radt5", "report", "run", "--out", "report.html")
    assert tiny.read_jsonl(tmp_path / "out.jsonl") == tiny.read_jsonl(
        tmp_path / "run/summarize/predictions/summarize.test.jsonl"
    )
    assert "ROUGE" in (tmp_path / "report.html").read_text()
    assert "import" in run_script("radt5-prep", "--help")
    assert "radt5-launch" in run_script("radt5-launch", "--help")
