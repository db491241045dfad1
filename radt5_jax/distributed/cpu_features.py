"""The instruction sets of this host's CPU."""

from pathlib import Path

CPU_INFO_PATH = Path("/proc/cpuinfo")


def has_bfloat16_instructions() -> bool:
    """Returns whether the CPU multiplies bfloat16 natively. It is False on systems other than Linux."""
    return CPU_INFO_PATH.exists() and "avx512_bf16" in CPU_INFO_PATH.read_text().split()
