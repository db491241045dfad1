"""Tests which files the launcher sends to the workers, from a checkout and from an installation."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from launch import LaunchError
from launch.package import find_package

CHECKOUT = Path(__file__).parents[2]
METADATA_DIRECTORY = "radt5_jax-1.2.dist-info"
METADATA_FILES = [f"{METADATA_DIRECTORY}/{name}" for name in ("METADATA", "WHEEL", "entry_points.txt")]


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def test_data_and_runs_in_the_checkout_are_excluded(tmp_path):
    code_files = ["setup.py", "pyproject.toml", "README.md", "launch/__init__.py", "radt5_jax/__init__.py"]
    code_files += ["radt5_jax/data/__init__.py", "radt5_jax/data/page.jinja", "configs/__init__.py", "configs/new.yaml"]
    private_files = ["reports.csv", "notes.py", "data/summarize/train.jsonl", "radt5_jax/data/train.jsonl", ".git/HEAD"]
    private_files += ["radt5_jax/run/recipe.yaml", "radt5_jax/run/predictions/dev.jsonl", "radt5_jax/.notes.py"]
    create_files(tmp_path, [*code_files, *private_files, "configs/a.txt"])
    (tmp_path / "configs/link.yaml").symlink_to(tmp_path / "reports.csv")
    assert set(find_package(tmp_path / "launch").files) == set(code_files)


def test_other_distributions_and_installer_files_are_excluded(tmp_path):
    code_files = ["radt5_jax/__init__.py", "radt5_prep/__init__.py", "radt5_launch/__init__.py", *METADATA_FILES]
    other_files = ["setup.py", "configs/__init__.py", "jax/__init__.py", "radt5_jax/__pycache__/tasks.pyc"]
    create_files(tmp_path, [*code_files, *other_files, f"{METADATA_DIRECTORY}/direct_url.json"])
    assert set(find_package(tmp_path / "radt5_launch").files) == set(code_files)


def test_installation_without_metadata_is_rejected(tmp_path):
    with pytest.raises(LaunchError, match="found 0: reinstall radt5-jax"):
        find_package(tmp_path / "radt5_launch")


def test_installed_launcher_sends_its_own_distribution_as_a_wheel(tmp_path):
    site_packages = tmp_path / "site-packages"
    shutil.copytree(CHECKOUT / "launch", site_packages / "radt5_launch")
    package_files = ["radt5_jax/__init__.py", "radt5_jax/configs/__init__.py", "radt5_jax/configs/demo.yaml"]
    create_files(site_packages, [*package_files, *METADATA_FILES])
    scripts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]
    module, function = scripts["radt5-launch"].split(":")
    command = [sys.executable, "-S", "-c", f"import sys, {module}; sys.exit({module}.{function}())"]
    command += ["pack", "--to=job.pyz", "--", "demo", "--out=gs://bucket/run"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site_packages)}, check=True)

    wheel_path = "code/radt5_jax-1.2-py3-none-any.whl"
    with zipfile.ZipFile(tmp_path / "job.pyz") as archive:
        assert set(archive.namelist()) == {"__main__.py", "job.json", wheel_path}
        assert json.loads(archive.read("job.json"))["requirement"] == f"{wheel_path}[tpu]"
        wheel = zipfile.ZipFile(archive.extract(wheel_path, tmp_path))
    with wheel:
        names = wheel.namelist()
        assert {"radt5_launch/tpu.py", *METADATA_FILES} <= set(names)
        assert wheel.read("radt5_jax/configs/demo.yaml") == b"radt5_jax/configs/demo.yaml"
        distribution = importlib.metadata.PathDistribution(zipfile.Path(wheel, f"{METADATA_DIRECTORY}/"))
        assert [str(file) for file in distribution.files] == names
