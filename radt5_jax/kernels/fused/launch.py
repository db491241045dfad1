"""Launches Triton kernels from JAX, on each device's shard of the arrays."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array
from jax.sharding import AbstractMesh, Mesh, PartitionSpec

_PTX_VERSION = 87  # Triton's default can be newer than the installed CUDA assembles.


@dataclass(frozen=True)
class KernelTarget:
    """The devices that fused kernels are compiled for, and the mesh axes that shard rows and heads."""

    mesh: Mesh | AbstractMesh
    row_axes: tuple[str, ...]
    head_axis: str
    compute_capability: int  # Such as 90 for an H100.

    def map_shards(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
        """Returns `function` applied to each device's shard. XLA does not partition a custom call by itself."""
        return jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)

    @property
    def row_spec(self) -> PartitionSpec:
        """The sharding of [rows, ...]."""
        return PartitionSpec(self.row_axes)


def make_dropout_constants(rate: float) -> dict[str, Any]:
    """Returns the constants with which a kernel applies dropout at `rate`."""
    return {"THRESHOLD": int(rate * 2**32), "KEEP_SCALE": 1 / (1 - rate)}


def launch_kernel(
    kernel: Any,
    inputs: Sequence[Array | int],
    output_shapes: Sequence[jax.ShapeDtypeStruct],
    *,
    grid: tuple[int, ...],
    warp_count: int,
    target: KernelTarget,
    constants: dict[str, Any],
) -> Sequence[Array]:
    """Returns the outputs of the Triton `kernel`, whose parameters are `inputs`, the outputs, then `constants`."""
    with jax.named_scope(kernel.__name__):  # Names the call in profiles and in the HLO.
        return _import_jax_triton().triton_call(
            *inputs,
            kernel=kernel,
            name=kernel.__name__,
            out_type=tuple(output_shapes),
            grid=grid,
            num_warps=warp_count,
            num_stages=1,  # The loops have two or three iterations, which is too few to pipeline.
            compute_capability=target.compute_capability,
            backend_options={"ptx_version": _PTX_VERSION, "enable_fp_fusion": True},
            **constants,
        )


@functools.cache
def _import_jax_triton() -> Any:
    """Imports jax-triton 0.4.1, with a workaround for each of two version mismatches."""
    from triton.backends.nvidia import driver

    # It imports two names that Triton 3.6 lacks. Only tensor descriptors use them, and these kernels have none.
    vars(driver).setdefault("TMA_TF32", 0)
    vars(driver).setdefault("TMA_DTYPE_DEVICE_TO_HOST", {})

    import jax_triton
    from jax.interpreters import partial_eval

    # Its dead-code rule has JAX 0.11's signature. The default rule is right for kernels without side effects.
    partial_eval.dce_rules.pop(jax_triton.triton_lib.triton_kernel_call_p, None)
    return jax_triton
