"""The train step on a TPU slice's mesh has only the collectives that the mesh needs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("device_count", "fsdp_size", "tensor_size"),
    [
        pytest.param(8, 8, 1, id="v5e-8-fsdp", marks=pytest.mark.slow),
        pytest.param(8, 1, 1, id="v5e-8-data", marks=pytest.mark.release),
        pytest.param(64, 16, 1, id="v5p-128-fsdp", marks=pytest.mark.release),
        pytest.param(64, 8, 2, id="v5p-128-tensor", marks=pytest.mark.slow),
    ],
)
def test_only_parameters_are_gathered_and_no_activations_are_resharded(device_count, fsdp_size, tensor_size):
    command = [sys.executable, "-m", "tests.support.list_collectives", str(fsdp_size), str(tensor_size)]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(device_count)}
    result = json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2], timeout=300))
    assert all(length % 128 == 0 for length in result["lengths"])

    kinds = {collective["kind"] for collective in result["collectives"]}
    assert kinds - {"reduce-scatter"} == ({"all-reduce", "all-gather"} if fsdp_size > 1 else {"all-reduce"})
    for collective in result["collectives"]:
        if collective["kind"] == "all-gather":  # Parameters are matrices of floats.
            assert re.fullmatch(r"(f32|bf16)\[\d+,\d+\]\S*", collective["shapes"])
