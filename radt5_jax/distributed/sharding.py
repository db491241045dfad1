"""Shards parameters and batches over the (data, fsdp, tensor) mesh."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from radt5_jax.config.schema import MeshConfig
from radt5_jax.errors import UserError

MESH_AXES = ("data", "fsdp", "tensor")
BATCH_AXES = ("data", "fsdp")
_AXIS_TYPES = (AxisType.Auto,) * len(MESH_AXES)
_GPU_COMPILER_OPTIONS = {
    # Multiply with cuBLAS. XLA would otherwise compile and time many kernels of its own for every shape.
    "xla_gpu_enable_triton_gemm": False,
    # Merging the layers' cross-attention projections into one product adds a copy of each result and gradient.
    "xla_gpu_dot_merger_threshold_mb": 0,
}

# Pairs of a regular expression and the mesh axis of each dimension. The first pattern that matches the last component
# of a parameter's name, ignoring "/kernel", applies. A parameter that matches no pattern is replicated.
PartitionRules = tuple[tuple[str, tuple[str | None, ...]], ...]


@dataclass(frozen=True)
class Partitioner:
    """A device mesh, and the shardings of parameters and batches on it."""

    mesh: Mesh | AbstractMesh

    @classmethod
    def from_devices(cls, devices: Sequence[jax.Device], config: MeshConfig) -> Self:
        """Returns a partitioner over `devices`. Raises UserError if `config` does not divide their count."""
        shape = _compute_mesh_shape(len(devices), config)
        device_grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return cls(Mesh(device_grid, MESH_AXES, axis_types=_AXIS_TYPES))

    @classmethod
    def from_abstract_mesh(cls, device_count: int, config: MeshConfig) -> Self:
        """Returns a partitioner over `device_count` abstract devices, to lower for hardware that is not attached."""
        return cls(AbstractMesh(_compute_mesh_shape(device_count, config), MESH_AXES, axis_types=_AXIS_TYPES))

    @property
    def first_device(self) -> Any:
        """This process's first device in the mesh."""
        assert isinstance(self.mesh, Mesh)
        return self.mesh.local_devices[0]

    @property
    def platform(self) -> str | None:
        """The platform of the devices: cpu, gpu or tpu. None for an abstract mesh."""
        return self.first_device.platform if isinstance(self.mesh, Mesh) else None

    @property
    def compiler_options(self) -> dict[str, Any] | None:
        """The XLA options of a train step on this mesh."""
        return _GPU_COMPILER_OPTIONS if self.platform == "gpu" else None

    @property
    def batch_shard_count(self) -> int:
        """The number of shards along a batch's row dimension."""
        return self.mesh.shape["data"] * self.mesh.shape["fsdp"]

    @property
    def batch_size_multiplier(self) -> int:
        """The factor by which a batch size tuned for a CPU must grow to saturate the mesh's devices."""
        return 1 if self.platform == "cpu" else 8 * self.batch_shard_count

    @property
    def batch_sharding(self) -> NamedSharding:
        """The sharding of arrays of shape [micro_batches, rows, ...]."""
        return self.make_sharding(None, BATCH_AXES)

    def make_sharding(self, *axes: str | tuple[str, ...] | None) -> NamedSharding:
        """Returns the sharding that maps dimension i to the mesh axes `axes[i]`. With no `axes`, it replicates."""
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def constrain_batch_sharding(self, tree: Any) -> Any:
        """Inside `jax.jit`, shards each array of `tree` along its first dimension."""
        return jax.lax.with_sharding_constraint(tree, self.make_sharding(BATCH_AXES))

    def constrain_replicated(self, tree: Any) -> Any:
        """Inside `jax.jit`, replicates each array of `tree`, so that every process can read it."""
        return jax.lax.with_sharding_constraint(tree, self.make_sharding())

    def attach_param_shardings(
        self, params: Mapping[str, Any], head_count: int, rules: PartitionRules = ()
    ) -> dict[str, jax.ShapeDtypeStruct]:
        """Returns the shape and dtype of each of `params`, with the sharding that `rules` assigns to it.

        Raises UserError if a mesh axis does not divide `head_count` or a dimension that it shards.
        """
        tensor_size = self.mesh.shape["tensor"]
        if head_count % tensor_size:
            raise UserError(f"mesh.tensor={tensor_size} does not divide the model's {head_count} heads")
        abstract_params = {}
        for name, param in params.items():
            sharding = self._make_param_sharding(name, param.shape, rules)
            abstract_params[name] = jax.ShapeDtypeStruct(param.shape, param.dtype, sharding=sharding)
        return abstract_params

    def round_up_row_count(self, row_count: int) -> int:
        """Returns the smallest positive multiple of `batch_shard_count` that is at least `row_count`."""
        return self.count_micro_batch_rows(max(1, row_count), 1)

    def count_micro_batch_rows(self, row_count: int, micro_batch_count: int) -> int:
        """Returns the rows per micro-batch, with `row_count` padded to divide across shards and micro-batches."""
        rows_per_shard = -(-row_count // (micro_batch_count * self.batch_shard_count))
        return rows_per_shard * self.batch_shard_count

    def make_global_batch(
        self, build_rows: Callable[[np.ndarray], dict[str, np.ndarray]], row_count: int, micro_batch_count: int
    ) -> dict[str, Array]:
        """Returns a batch of `row_count` rows plus padding, as sharded arrays of shape [micro_batches, rows, ...].

        `build_rows` is called once, with the ascending indices of the rows on this process's devices.
        """
        padded_row_count = micro_batch_count * self.count_micro_batch_rows(row_count, micro_batch_count)
        row_indices = np.arange(padded_row_count).reshape(micro_batch_count, -1)
        local_shards = self.batch_sharding.addressable_devices_indices_map(row_indices.shape).values()
        local_row_indices = np.unique(np.concatenate([row_indices[shard].ravel() for shard in local_shards]))

        def make_global_array(local_rows: np.ndarray) -> Array:
            def get_shard(shard: Any) -> np.ndarray:
                return local_rows[np.searchsorted(local_row_indices, row_indices[shard[:2]])]

            global_shape = (*row_indices.shape, *local_rows.shape[1:])
            return jax.make_array_from_callback(global_shape, self.batch_sharding, get_shard)

        return {name: make_global_array(local_rows) for name, local_rows in build_rows(local_row_indices).items()}

    def make_per_device_array(self, values: np.ndarray) -> Array:
        """Returns an array of shape [devices, ...] in which each device of this process holds `values`."""
        shape = (self.mesh.size, *values.shape)
        return jax.make_array_from_callback(shape, self.make_sharding(MESH_AXES), lambda _: values[None])

    def _make_param_sharding(self, name: str, shape: tuple[int, ...], rules: PartitionRules) -> NamedSharding:
        leaf_name = name.removesuffix("/kernel").rpartition("/")[2]
        axes = next((axes for pattern, axes in rules if re.fullmatch(pattern, leaf_name)), ())
        for axis, size in zip(axes, shape, strict=False):
            if axis and size % self.mesh.shape[axis]:
                raise UserError(
                    f"mesh.{axis}={self.mesh.shape[axis]} does not divide the dimension of size {size} "
                    f"in {name}, of shape {shape}"
                )
        return self.make_sharding(*axes)


def get_shardings(tree: Any) -> Any:
    """Returns `tree` with each array, concrete or abstract, replaced by its sharding."""
    return jax.tree.map(lambda leaf: leaf.sharding, tree)


def _compute_mesh_shape(device_count: int, config: MeshConfig) -> tuple[int, int, int]:
    devices_per_replica = config.fsdp * config.tensor
    if device_count % devices_per_replica:
        raise UserError(
            f"mesh.fsdp={config.fsdp} times mesh.tensor={config.tensor} does not divide {device_count} devices"
        )
    return device_count // devices_per_replica, config.fsdp, config.tensor
