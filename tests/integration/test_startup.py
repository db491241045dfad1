"""Tests that the command-line modules import quickly."""

import subprocess
import sys

import pytest

SLOW_IMPORTS = {"jax", "numpy", "torch", "pydantic", "transformers"}


@pytest.mark.parametrize("module", ["radt5_jax.cli", "radt5_prep.cli"])
def test_cli_module_imports_no_large_library(module):
    script = f"import sys, {module}; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert module in imported_modules
    assert not SLOW_IMPORTS.intersection(imported_modules)
