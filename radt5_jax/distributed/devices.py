"""Initializes JAX on the requested platform, in one process or in a cluster."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import jax
from etils import epath

from radt5_jax.config.runtime import Runtime
from radt5_jax.console import log_info
from radt5_jax.distributed import multihost
from radt5_jax.errors import UserError
from radt5_jax.storage import is_remote

_PACKAGE_EXTRA_BY_PLATFORM = {"gpu": "cuda", "tpu": "tpu"}


def initialize_devices(runtime: Runtime) -> list[jax.Device]:
    """Applies `runtime` to JAX, and returns the devices of `runtime.platform` across all processes.

    Raises UserError if that platform is unknown or unavailable. It never falls back to another platform.
    """
    platform = runtime.platform
    if platform not in (None, "cpu", *_PACKAGE_EXTRA_BY_PLATFORM):
        raise UserError(f"unknown platform {platform!r}; expected cpu, gpu or tpu")
    if not runtime.preallocate:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if platform == "cpu":
        jax.config.update("jax_platforms", "cpu")  # Otherwise JAX also allocates GPU memory.
    jax.config.update("jax_debug_nans", runtime.debug_nans)
    jax.config.update("jax_disable_jit", not runtime.jit)
    cache_directory = _configure_compile_cache(runtime.compile_cache)
    _initialize_cluster(runtime)
    try:
        devices = jax.devices(platform)
    except RuntimeError as error:
        if platform not in _PACKAGE_EXTRA_BY_PLATFORM:
            raise UserError(f"JAX failed to initialize: {str(error).splitlines()[0]}") from None
        raise UserError(
            f"--platform={platform}, but JAX finds no {platform.upper()}. "
            f"Check the driver, and install this package with its [{_PACKAGE_EXTRA_BY_PLATFORM[platform]}] extra."
        ) from None
    if jax.process_count() > 1:
        jax.config.update("jax_enable_compilation_cache", False)  # The check compiles a collective.
        if cache_directory and is_cache_usable_in_cluster(cache_directory, devices[0].platform):
            jax.config.update("jax_enable_compilation_cache", True)
    return devices


@functools.cache
def is_cache_usable_in_cluster(cache_directory: str, platform: str) -> bool:
    """Returns whether all processes would load the same entries from `cache_directory`. Every process must call it.

    Only process 0 writes entries. If it loads one that its peers lack, they wait for its part of XLA's GPU autotuning
    forever, or hang in a CPU collective. On CPUs the cache key differs between processes, so they always lack it.
    """
    if platform == "cpu":
        return False
    if is_remote(cache_directory) or multihost.is_directory_shared(epath.Path(cache_directory)):
        return True
    if multihost.is_primary_process():
        log_info(f"the hosts do not share the compile cache {cache_directory}, so it is off; see --compile-cache")
    return False


def describe_devices(devices: list[jax.Device]) -> str:
    """Returns the platform, count and kind of `devices`, such as "tpu (8 x TPU v4 on 2 hosts)"."""
    host_suffix = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return f"{devices[0].platform} ({len(devices)} x {devices[0].device_kind}{host_suffix})"


def resolve_compute_dtype(dtype: str, device_platform: str) -> str:
    """Returns `dtype`, with "auto" resolved to float32 on a CPU and to bfloat16 on other platforms."""
    if dtype != "auto":
        return dtype
    return "float32" if device_platform == "cpu" else "bfloat16"


@contextlib.contextmanager
def translate_out_of_memory(advice: str) -> Iterator[None]:
    """Converts an out-of-memory error in the block to a UserError whose message ends with `advice`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            raise UserError(f"the device ran out of memory. {advice}") from None
        raise


def _initialize_cluster(runtime: Runtime) -> None:
    is_explicit = any(option is not None for option in (runtime.coordinator, runtime.processes, runtime.process_id))
    if jax.distributed.is_initialized() or not (runtime.distributed or is_explicit):
        return
    # JAX's preemption service would intercept SIGTERM before PreemptionHandler receives it.
    jax.config.update("jax_enable_preemption_service", False)
    if not is_explicit:
        try:
            jax.distributed.initialize()
        except ValueError:
            raise UserError("--distributed detected no TPU pod or Slurm job; pass --coordinator instead") from None
        return
    if runtime.coordinator is None or runtime.process_id not in range(runtime.processes or 0):
        raise UserError(
            "expected --coordinator HOST:PORT, --processes N and --process-id from 0 to N-1, but got "
            f"coordinator={runtime.coordinator}, processes={runtime.processes}, process_id={runtime.process_id}"
        )
    is_loopback = runtime.coordinator.startswith(("127.", "localhost:", "[::1]"))
    jax.distributed.initialize(
        coordinator_address=runtime.coordinator,
        num_processes=runtime.processes,
        process_id=runtime.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=runtime.coordinator if is_loopback else None,
    )


def _configure_compile_cache(compile_cache: str | None) -> str | None:
    """Returns the cache directory that it gave JAX, or None if the cache is off."""
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "radt5" / "compiled"
    directory = compile_cache or os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(default_directory)
    if directory == "off":
        jax.config.update("jax_enable_compilation_cache", False)
        return None
    if not is_remote(directory):
        Path(directory).mkdir(mode=0o700, parents=True, exist_ok=True)
        status = Path(directory).stat()
        # A user who can write an executable to the cache can run code as this user.
        if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise UserError(
                f"the compile cache {directory} is writable by other users; chmod it to 700, or pass --compile-cache"
            )
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    return directory
