"""Checks and benchmarks for NVIDIA GPUs, and an estimate of the train step that needs none."""
