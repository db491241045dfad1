"""Opens safetensors, PyTorch and Flax weights files as lazy tensors under their PyTorch names."""

import functools
import mmap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import ml_dtypes  # noqa: F401  Registers bfloat16 with NumPy, since some checkpoints are stored in it.
import numpy as np
from etils import epath
from flax import serialization, traverse_util
from safetensors import SafetensorError, safe_open

from radt5_jax.errors import UserError
from radt5_jax.models.params import Params
from radt5_jax.models.torch_checkpoint import read_torch_state_dict
from radt5_jax.storage import read_json

WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin", "flax_model.msgpack")  # In order of preference.
_INDEX_SUFFIX = ".index.json"
_GIT_LFS_SIGNATURE = b"version https://git-lfs"
_FLOAT_DTYPES = ("F64", "F32", "F16", "BF16", "float64", "float32", "float16", "bfloat16")  # Safetensors', NumPy's.

Index = tuple[slice, ...]  # One slice per axis.


class TorchName(NamedTuple):
    """How PyTorch stores a parameter."""

    key: str  # In the state dict.
    is_transposed: bool


class StoredTensor(NamedTuple):
    """A tensor whose elements are read on demand."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[Index], np.ndarray]

    @classmethod
    def from_array(cls, array: np.ndarray) -> "StoredTensor":
        """Reads return copies, because JAX on a CPU would otherwise alias a memory-mapped file."""
        return cls(array.shape, array.dtype.name, lambda index: np.array(array[index]))

    def read_all(self) -> np.ndarray:
        return self.read((slice(None),) * len(self.shape))

    def transpose(self) -> "StoredTensor":
        return StoredTensor(self.shape[::-1], self.dtype, lambda index: self.read(index[::-1]).T)


Tensors = dict[str, StoredTensor]  # Keyed by PyTorch name.


def list_weights_patterns(file_name: str) -> list[str]:
    """Returns the glob patterns of the weights file `file_name`, of its shards and of their index."""
    return [file_name, file_name.replace(".", "-*."), file_name + _INDEX_SUFFIX]


def find_weights_file(directory: Path | epath.Path, file_names: Sequence[str] = WEIGHTS_FILES) -> str | None:
    """Returns the first of `file_names` that `directory` holds, sharded or not."""
    for file_name in file_names:
        if (directory / file_name).exists() or (directory / (file_name + _INDEX_SUFFIX)).exists():
            return file_name
    return None


def open_tensors(directory: Path, file_names: Sequence[str] = WEIGHTS_FILES) -> Tensors:
    """Returns the tensors of the first of the weights files `file_names` in `directory`.

    Raises UserError if there is none, or if it or one of its shards is missing or corrupt.
    """
    file_name = find_weights_file(directory, file_names)
    if file_name is None:
        raise UserError(f"{directory} has no weights: expected {' or '.join(file_names)}")
    path = directory / file_name
    shard_paths = [path] if path.exists() else _list_shards(directory / (file_name + _INDEX_SUFFIX))
    open_file: Callable[[Path], Tensors] = {
        ".safetensors": _open_safetensors_file,
        ".bin": open_pickle_file,
        ".msgpack": _open_msgpack_file,
    }[path.suffix]
    tensors: Tensors = {}
    for shard_path in shard_paths:
        with shard_path.open("rb") as stream:
            if stream.read(len(_GIT_LFS_SIGNATURE)) == _GIT_LFS_SIGNATURE:
                raise UserError(f"{shard_path} is a Git LFS pointer; run `git lfs pull` to download the weights")
        tensors |= open_file(shard_path)
    return tensors


def _list_shards(index_path: Path) -> list[Path]:
    index = read_json(index_path)
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict):
        raise UserError(f"{index_path}: expected a JSON object with a 'weight_map' object")
    shard_names = sorted(set(map(str, weight_map.values())))
    for shard_name in shard_names:
        if "/" in shard_name or not (index_path.parent / shard_name).is_file():
            raise UserError(f"{index_path} lists the shard {shard_name!r}, which is not a file in its directory")
    return [index_path.with_name(shard_name) for shard_name in shard_names]


def _open_safetensors_file(path: Path) -> Tensors:
    try:
        file = safe_open(path, framework="numpy")
    except SafetensorError as error:
        raise UserError(f"{path}: the safetensors weights are corrupt ({error})") from None
    slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
    tensors = {
        key: StoredTensor(tuple(tensor.get_shape()), tensor.get_dtype(), tensor.__getitem__)
        for key, tensor in slices.items()
    }
    return _convert_flax_tensors(tensors) if (file.metadata() or {}).get("format") == "flax" else tensors


def open_pickle_file(path: Path, state_dict_key: str | None = None) -> Tensors:
    """Returns the state dict at `path`, without the `module.` prefix that `torch.nn.DataParallel` adds."""
    arrays = read_torch_state_dict(path, state_dict_key)
    return {key.removeprefix("module."): StoredTensor.from_array(array) for key, array in arrays.items()}


def _open_msgpack_file(path: Path) -> Tensors:
    with path.open("rb") as stream:
        try:
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
                tree = serialization.msgpack_restore(buffer)  # type: ignore[arg-type]
            arrays = traverse_util.flatten_dict(tree.get("params", tree), sep=".")
            return _convert_flax_tensors({key: StoredTensor.from_array(array) for key, array in arrays.items()})
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise UserError(f"{path} is corrupt or is not a Flax checkpoint ({type(error).__name__})") from None


def _convert_flax_tensors(flax_tensors: Tensors) -> Tensors:
    """Returns the tensors of a Flax model of transformers 4 with the names and layouts of its PyTorch counterpart."""
    tensors = {}
    for flax_key, tensor in flax_tensors.items():
        module, _, leaf = flax_key.rpartition(".")
        key = f"{module}.weight" if leaf in ("kernel", "embedding", "scale") else flax_key
        tensors[key] = tensor.transpose() if leaf == "kernel" else tensor
    return tensors


def validate_tensors(
    tensors: Tensors,
    abstract_params: Mapping[str, Any],
    get_torch_name: Callable[[str], TorchName],
    *,
    error_prefix: str,
    allow_extra_tensors: bool,
) -> None:
    """Checks that `tensors` has each of `abstract_params`, with the right shape and a floating-point dtype.

    Raises UserError, starting with `error_prefix`, for a tensor that is missing or differs or, unless
    `allow_extra_tensors` is True, belongs to no parameter.
    """
    expected_shapes = {}
    for name, param in abstract_params.items():
        key, is_transposed = get_torch_name(name)
        expected_shapes[key] = param.shape[::-1] if is_transposed else param.shape
    for key, expected_shape in sorted(expected_shapes.items()):
        if key not in tensors:
            raise UserError(f"{error_prefix}: {key} is missing; expected a tensor of shape {expected_shape}")
        shape, dtype, _ = tensors[key]
        if dtype not in _FLOAT_DTYPES:
            raise UserError(f"{error_prefix}: {key} has dtype {dtype}; quantized weights are not supported")
        if shape != expected_shape:
            raise UserError(f"{error_prefix}: {key} has shape {shape}; expected {expected_shape}")
    extra_keys = tensors.keys() - expected_shapes.keys()
    if extra_keys and not allow_extra_tensors:
        raise UserError(f"{error_prefix}: unexpected tensor {min(extra_keys)}")


def read_param(tensors: Tensors, torch_name: TorchName, index: Index | None = None) -> np.ndarray:
    """Returns the float32 value of a parameter, or its shard at `index`, in this package's layout."""
    tensor = tensors[torch_name.key]
    if torch_name.is_transposed:
        tensor = tensor.transpose()
    return np.ascontiguousarray(tensor.read_all() if index is None else tensor.read(index), np.float32)


def load_sharded_params(
    tensors: Tensors, abstract_params: Mapping[str, Any], get_torch_name: Callable[[str], TorchName]
) -> Params:
    """Returns the values of `abstract_params`, with their shardings. Each process reads only its devices' shards."""
    return {
        name: jax.make_array_from_callback(
            param.shape, param.sharding, functools.partial(read_param, tensors, get_torch_name(name))
        )
        for name, param in abstract_params.items()
    }
