"""Reads the files that `torch.save` writes, without PyTorch and without running code from them.

Both formats hold a pickle whose tensors refer to storages of raw elements. The zip format has one archive member per
storage. The legacy format, written before PyTorch 1.6, appends the storages to the pickle. PyTorch now refuses it under
`weights_only=True`, but CheXbert's checkpoint and old BERT checkpoints use it.
"""

import collections
import functools
import io
import mmap
import os
import pickle
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from radt5_jax.errors import UserError

_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # Ends with the lengths of the member's name and extra field.
_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES: dict[str, np.dtype] = {
    "DoubleStorage": np.dtype(np.float64),
    "FloatStorage": np.dtype(np.float32),
    "HalfStorage": np.dtype(np.float16),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "LongStorage": np.dtype(np.int64),
    "IntStorage": np.dtype(np.int32),
    "ShortStorage": np.dtype(np.int16),
    "CharStorage": np.dtype(np.int8),
    "ByteStorage": np.dtype(np.uint8),
    "BoolStorage": np.dtype(np.bool_),
}

_StorageReader = Callable[[str], bytes | memoryview]  # Returns the raw elements of the storage with the given key.


class _TensorSpec(NamedTuple):
    """A tensor whose elements have not been read. `offset` and `strides` count elements."""

    storage_key: str
    storage_type: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _ForbiddenGlobalError(pickle.UnpicklingError):
    """The pickle refers to a function or class that is not in the allow-list."""


def _rebuild_tensor(
    storage: tuple[str, str], offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_autograd_state: Any
) -> _TensorSpec:
    storage_key, storage_type = storage
    return _TensorSpec(storage_key, storage_type, offset, tuple(shape), tuple(strides))


def _rebuild_parameter(tensor: _TensorSpec, *_autograd_state: Any) -> _TensorSpec:
    return tensor


# All that a pickle can call. Each only builds a container.
_ALLOWED_GLOBALS: dict[str, Any] = {
    "__builtin__.set": set,
    "builtins.set": set,
    "collections.Counter": collections.Counter,
    "collections.OrderedDict": collections.OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """Unpickles containers and tensor specs, and imports nothing."""

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="utf-8")  # For the strings that Python 2 wrote.
        self.storage_types: dict[str, str] = {}  # By storage key.

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _STORAGE_DTYPES:
            return name
        qualified_name = f"{module}.{name}"
        if qualified_name not in _ALLOWED_GLOBALS:
            raise _ForbiddenGlobalError(qualified_name)
        # A new wrapper, because the BUILD opcode can set attributes on any object that the pickle obtains.
        return functools.partial(_ALLOWED_GLOBALS[qualified_name])

    def persistent_load(self, persistent_id: tuple[Any, ...]) -> tuple[str, str]:
        _tag, storage_type, storage_key, _device, _element_count, *view_metadata = persistent_id
        if any(view_metadata):
            raise pickle.UnpicklingError("storage views, which PyTorch 0.4 removed, are not supported")
        self.storage_types[storage_key] = storage_type
        return storage_key, storage_type


def read_torch_state_dict(path: Path, key: str | None = None) -> dict[str, np.ndarray]:
    """Returns the tensors of the state dict that is saved at `path`, or under `key` of the dict that is saved there.

    The arrays are read-only views of the memory-mapped file, with the stored dtypes. Raises UserError if the file is
    missing or corrupt, has no such state dict, or refers to any function or class other than plain containers and
    dense tensors.
    """
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    with path.open("rb") as stream:
        is_zip = stream.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
        stream.seek(0)
        try:
            saved, read_storage = _parse_zip_file(stream) if is_zip else _parse_legacy_file(stream)
            tensor_specs = _find_tensor_specs(saved, key)
            read_storage = functools.cache(read_storage)  # Tied weights share a storage.
            tensors = {name: _read_tensor(spec, read_storage) for name, spec in tensor_specs.items()}
        except _ForbiddenGlobalError as error:
            raise UserError(
                f"{path} holds code or an unsupported object, {str(error)!r}, which was not run; "
                "save only the tensors, with torch.save(model.state_dict(), ...)"
            ) from None
        except Exception as error:  # Unpickling arbitrary bytes can raise almost any exception type.
            raise UserError(f"{path} is corrupt or is not a PyTorch checkpoint ({type(error).__name__})") from None
    if not tensors:
        raise UserError(f"{path} has no state dict" + (f" under the key {key!r}" if key else ""))
    return tensors


def _parse_zip_file(stream: IO[bytes]) -> tuple[Any, _StorageReader]:
    """Returns the saved object, and a function that reads its storages from `stream`."""
    archive = zipfile.ZipFile(stream)
    member_names = archive.namelist()
    root = member_names[0].split("/")[0]
    if f"{root}/byteorder" in member_names and archive.read(f"{root}/byteorder") != b"little":
        raise pickle.UnpicklingError("big-endian checkpoints are not supported")
    saved = _RestrictedUnpickler(io.BytesIO(archive.read(f"{root}/data.pkl"))).load()
    file_view = _map_file(stream)

    def read_storage(storage_key: str) -> bytes | memoryview:
        member = archive.getinfo(f"{root}/data/{storage_key}")
        if member.compress_type != zipfile.ZIP_STORED:
            return archive.read(member)
        variable_lengths = _ZIP_LOCAL_HEADER.unpack_from(file_view, member.header_offset)
        start = member.header_offset + _ZIP_LOCAL_HEADER.size + sum(variable_lengths)
        return file_view[start : start + member.file_size]

    return saved, read_storage


def _map_file(stream: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


def _parse_legacy_file(stream: IO[bytes]) -> tuple[Any, _StorageReader]:
    """Returns the saved object, and a function that reads its storages from `stream`.

    The file holds five pickles: a magic number, a format version, system information, the saved object and the list of
    storage keys. The storages follow in that list's order, each as an int64 element count and the elements.
    """
    if _RestrictedUnpickler(stream).load() != _LEGACY_MAGIC_NUMBER:
        raise pickle.UnpicklingError("wrong magic number")
    _format_version = _RestrictedUnpickler(stream).load()
    _system_info = _RestrictedUnpickler(stream).load()
    unpickler = _RestrictedUnpickler(stream)
    saved = unpickler.load()
    storage_keys = _RestrictedUnpickler(stream).load()

    file_view = _map_file(stream)
    storages = {}
    for storage_key in storage_keys:
        element_count = int(np.frombuffer(stream.read(8), "<u8")[0])
        byte_count = element_count * _STORAGE_DTYPES[unpickler.storage_types[storage_key]].itemsize
        storages[storage_key] = file_view[stream.tell() : stream.tell() + byte_count]
        stream.seek(byte_count, os.SEEK_CUR)
    if stream.tell() > stream.seek(0, os.SEEK_END):
        raise EOFError("the file is truncated")
    return saved, storages.__getitem__


def _find_tensor_specs(saved: Any, key: str | None) -> dict[str, _TensorSpec]:
    """Returns the tensors in the dict `saved`, or `saved[key]`. The result is empty if there is no such dict."""
    state_dict = saved.get(key) if key and isinstance(saved, dict) else saved
    if not isinstance(state_dict, dict):
        return {}
    return {str(name): value for name, value in state_dict.items() if isinstance(value, _TensorSpec)}


def _read_tensor(spec: _TensorSpec, read_storage: _StorageReader) -> np.ndarray:
    """Returns a strided view of the tensor's storage. Raises ValueError if the view extends outside the storage."""
    dtype = _STORAGE_DTYPES[spec.storage_type]
    if 0 in spec.shape:
        return np.empty(spec.shape, dtype)
    storage = read_storage(spec.storage_key)
    element_count = len(storage) // dtype.itemsize
    # NumPy's own bounds check accepts any view of an empty buffer.
    last_index = spec.offset + sum((size - 1) * stride for size, stride in zip(spec.shape, spec.strides, strict=True))
    if min((spec.offset, *spec.shape, *spec.strides)) < 0 or last_index >= element_count:
        raise ValueError(f"a tensor extends outside its storage of {element_count} elements")
    byte_strides = [stride * dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, dtype, buffer=storage, offset=spec.offset * dtype.itemsize, strides=byte_strides)
