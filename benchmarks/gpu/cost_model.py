"""Compile-only H100 devices, and a model of the time that a kernel launch takes on one."""

import jax
from jax.experimental import topologies

from benchmarks.gpu.hlo import Launch

LAUNCH_SECONDS = 2e-6
MEMORY_BYTES_PER_SECOND = 2.6e12
NETWORK_BYTES_PER_SECOND = 3.7e11
MATMUL_FLOPS_PER_SECOND = 6.5e14
# The attention kernels multiply small tiles, between a softmax and a dropout hash.
ATTENTION_FLOPS_PER_SECOND = 2e14

_H100_TARGET_CONFIG = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84929347584 clock_rate_ghz: 1.98
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""


def get_h100_devices(device_count: int) -> list[jax.Device]:
    """Returns `device_count` devices that XLA can compile for, with JAX's CUDA plugin but without a driver."""
    topology = f"1x1x{device_count}"
    return topologies.get_topology_desc(platform="cuda", target_config=_H100_TARGET_CONFIG, topology=topology).devices


def estimate_seconds(launch: Launch, attention_flop_count: float = 0.0) -> float:
    """Returns the time of `launch`, which is bound by memory, arithmetic or the network, and overlaps with nothing."""
    return LAUNCH_SECONDS + max(
        launch.byte_count / MEMORY_BYTES_PER_SECOND,
        launch.flop_count / MATMUL_FLOPS_PER_SECOND,
        attention_flop_count / ATTENTION_FLOPS_PER_SECOND,
        launch.network_byte_count / NETWORK_BYTES_PER_SECOND,
    )
