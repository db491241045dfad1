"""Published memory and bfloat16 peak throughput of accelerators, for dry runs and utilization metrics."""

import re
from dataclasses import dataclass

from radt5_jax.errors import UserError


@dataclass(frozen=True)
class Accelerator:
    """The specification of one JAX device of an accelerator type."""

    platform: str
    device_kind_pattern: str  # A regular expression for JAX's `device_kind`.
    memory_gibibytes: int
    peak_teraflops: float
    units_per_device: int = 1  # The names of v4 and v5p slices count cores, two per device.
    compute_capability: int = 0  # Of an NVIDIA GPU, such as 90 for 9.0.


ACCELERATORS = {
    "v4": Accelerator("tpu", r"TPU v4", memory_gibibytes=32, peak_teraflops=275, units_per_device=2),
    "v5e": Accelerator("tpu", r"TPU v5( lite|e)", memory_gibibytes=16, peak_teraflops=197),
    "v5p": Accelerator("tpu", r"TPU v5p?", memory_gibibytes=95, peak_teraflops=459, units_per_device=2),
    "v6e": Accelerator("tpu", r"TPU v6( lite|e)", memory_gibibytes=32, peak_teraflops=918),
    "tpu7x": Accelerator("tpu", r"TPU7x", memory_gibibytes=96, peak_teraflops=1155),
    "a100": Accelerator("cuda", r".*A100.*40GB", memory_gibibytes=40, peak_teraflops=312, compute_capability=80),
    "a100-80gb": Accelerator("cuda", r".*A100.*80GB.*", memory_gibibytes=80, peak_teraflops=312, compute_capability=80),
    "h100": Accelerator("cuda", r".*H100 80GB HBM3", memory_gibibytes=80, peak_teraflops=989, compute_capability=90),
    "h200": Accelerator("cuda", r".*H200", memory_gibibytes=140, peak_teraflops=989, compute_capability=90),
}


def parse_accelerator(name: str) -> tuple[Accelerator, int]:
    """Returns the accelerator and the JAX device count for a `name` such as "v5e-16" or "h100-8".

    Raises UserError if the type is unknown or the count is less than one device.
    """
    kind, _, unit_count = name.lower().replace("v5litepod", "v5e").rpartition("-")
    accelerator = ACCELERATORS.get(kind)
    if accelerator is None or not unit_count.isdigit() or int(unit_count) < accelerator.units_per_device:
        kinds = ", ".join(ACCELERATORS)
        raise UserError(f"unknown accelerator {name!r}; expected KIND-COUNT, where KIND is one of {kinds}")
    return accelerator, int(unit_count) // accelerator.units_per_device


def get_peak_flops(device_kind: str) -> float | None:
    """Returns the peak bfloat16 FLOP/s of one device, or None if `device_kind` is not in ACCELERATORS."""
    for accelerator in ACCELERATORS.values():
        if re.fullmatch(accelerator.device_kind_pattern, device_kind):
            return accelerator.peak_teraflops * 1e12
    return None
