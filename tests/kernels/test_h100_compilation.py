"""The real train step, with the fused kernels, compiles for H100s."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CUDA_PACKAGES = Path(sys.prefix, "cuda")  # Installed by `make test-release`.
ROOT = Path(__file__).parents[2]


@pytest.mark.release
@pytest.mark.skipif(sys.platform != "linux", reason="JAX's CUDA plugin needs Linux")
@pytest.mark.parametrize("device_count", [1, 8])
def test_the_step_compiles_with_every_fused_kernel(device_count):
    excluded_variables = ("TRITON_INTERPRET", "JAX_NUM_CPU_DEVICES", "JAX_COMPILATION_CACHE_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_variables}
    environment["PYTHONPATH"] = str(CUDA_PACKAGES)
    command = [sys.executable, "-m", "benchmarks.gpu.estimate", "--layers=1", f"--devices={device_count}", "--top=999"]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    for kernel in ("attention_forward", "attention_backward", "norm_forward", "norm_backward"):
        assert f"compute_{kernel}" in result.stdout
    assert ("reduce-scatter" in result.stdout) == (device_count > 1)
