"""The default precision of training on a CPU."""

from dataclasses import replace

import pytest

from radt5_jax.distributed import cpu_features
from radt5_jax.models.context import ForwardContext
from radt5_jax.objectives import training_dtype
from tests.support import tiny


@pytest.mark.parametrize(
    ("setting", "flags", "model_size", "expected"),
    [
        ("auto", "avx2 avx512_bf16 fma", 512, "bfloat16"),
        ("auto", "avx2 avx512_vnni", 512, "float32"),
        ("auto", None, 512, "float32"),
        ("auto", "avx512_bf16", 64, "float32"),
        ("float32", "avx512_bf16", 512, "float32"),
    ],
)
def test_bfloat16_needs_the_instructions_and_no_explicit_dtype(
    tmp_path, monkeypatch, setting, flags, model_size, expected
):
    cpu_info_path = tmp_path / "cpuinfo"
    if flags:
        cpu_info_path.write_text(f"processor : 0\nflags : {flags}\n")
    monkeypatch.setattr(cpu_features, "CPU_INFO_PATH", cpu_info_path)
    config = replace(tiny.FLAN_CONFIG, d_model=model_size)
    assert training_dtype.select_training_dtype(setting, config, "cpu", ForwardContext()).dtype == expected
