"""Fused training kernels for NVIDIA GPUs. The `*_triton` modules hold device code, and need the [cuda] extra."""
