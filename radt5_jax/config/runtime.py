"""Runtime options: the platform, the cluster and debugging aids."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Runtime:
    """Where and how a command runs. These options are not part of a recipe, and may change on resume."""

    platform: str | None = None  # "cpu", "gpu" or "tpu". None selects JAX's default backend.
    distributed: bool = False  # Let JAX detect the TPU pod or the Slurm job.
    coordinator: str | None = None  # HOST:PORT of process 0, for a manually configured cluster.
    processes: int | None = None  # The process count of that cluster.
    process_id: int | None = None  # The index of this process in that cluster.
    compile_cache: str | None = None  # A directory, or "off". None selects the user's cache directory.
    debug_nans: bool = False
    jit: bool = True
    preallocate: bool = True
    profile: range | None = None  # The steps of each stage to trace.
