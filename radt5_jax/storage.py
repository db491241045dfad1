"""File access on a local disk or in a bucket. Writes are atomic: a crash leaves the old version or the new one."""

import glob
import gzip
import json
import os
import signal
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, cast

from etils import epath
from pydantic_core import to_json

from radt5_jax.errors import UserError

PathLike = str | os.PathLike[str]

PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700


def is_remote(path: PathLike) -> bool:
    """Returns whether `path` is a URI, such as `gs://bucket/run`."""
    return "://" in os.fspath(path)


def get_absolute_path(path: PathLike) -> epath.Path:
    """Returns a local `path` as an absolute path with `~` expanded, and a remote one unchanged."""
    if is_remote(path):
        return epath.Path(path)
    return epath.Path(os.path.abspath(os.path.expanduser(path)))


def make_relative_path(base_directory: PathLike, path: str) -> str:
    """Returns an absolute local `path` relative to `base_directory`, so that the two can be moved together.

    Returns `path` unchanged if it is not absolute (a hub name or a URI), or if `base_directory` is remote.
    """
    if not os.path.isabs(path) or is_remote(base_directory):
        return path
    return os.path.join(os.curdir, os.path.relpath(path, base_directory))


def resolve_relative_path(base_directory: PathLike, path: str) -> str:
    """Inverts `make_relative_path`. A `path` without a leading dot, such as a hub name or a URI, is unchanged."""
    if not path.startswith(os.curdir):
        return path
    return os.path.normpath(os.path.join(base_directory, path))


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP raise SystemExit during the block, so that `finally` clauses delete temporary files.

    A signal that already has a handler, as in training, keeps it. It is a no-op outside the main thread.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    unhandled_numbers = [number for number in signal_numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in unhandled_numbers:
        signal.signal(number, lambda signal_number, _frame: sys.exit(128 + signal_number))
    try:
        yield
    finally:
        for number in unhandled_numbers:
            signal.signal(number, signal.SIG_DFL)


def restrict_mode(mode: int, replaced_path: PathLike) -> int:
    """Returns `mode` without the permissions that the local file `replaced_path`, if it exists, does not have."""
    return mode & os.stat(replaced_path).st_mode if os.path.exists(replaced_path) else mode


def open_with_mode(path: PathLike, open_mode: str, file_mode: int = PRIVATE_FILE_MODE) -> IO[bytes]:
    """Opens `path` in the binary `open_mode`. A new local file gets at most the permissions `file_mode`."""
    if is_remote(path):
        return cast(IO[bytes], epath.Path(path).open(open_mode))
    return open(path, open_mode, opener=lambda name, flags: os.open(name, flags, file_mode))


@contextmanager
def open_atomic(path: PathLike, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Yields a binary stream whose content replaces `path` if the block succeeds. Creates parent directories.

    A local file is owner-only if `private` is set, and never gets a permission that the replaced file did not have.
    """
    destination = epath.Path(path)
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = destination.parent / f".{destination.name}.{uuid.uuid4().hex}.partial"
    file_mode = restrict_mode(PRIVATE_FILE_MODE if private else 0o666, destination)
    with exit_on_termination():
        try:
            with open_with_mode(temporary_path, "wb", file_mode) as stream:
                yield stream
                if not is_remote(destination):
                    stream.flush()
                    os.fsync(stream.fileno())
            temporary_path.replace(destination)
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise


def delete_temporary_files(path: epath.Path) -> None:
    """Deletes the files that `open_atomic` left for the local `path` in a process that was killed."""
    for temporary_path in glob.glob(glob.escape(f"{path.parent}/.{path.name}.") + "[0-9a-f]" * 32 + ".partial"):
        os.unlink(temporary_path)


def write_text(path: epath.Path, text: str, *, private: bool = False) -> None:
    """Writes `text` to `path` atomically, as UTF-8. The file is owner-only if `private` is set."""
    if is_remote(path):
        path.write_text(text)  # A single upload request is atomic.
        return
    with open_atomic(path, private=private) as stream:
        stream.write(text.encode())


def write_json(path: epath.Path, value: Any, *, private: bool = False) -> None:
    """Writes `value` to `path` atomically, as indented JSON. The file is owner-only if `private` is set."""
    write_text(path, json.dumps(value, indent=1) + "\n", private=private)


def read_json(path: PathLike) -> Any:
    """Returns the JSON value at `path`. Raises UserError if the file is not valid JSON."""
    try:
        return json.loads(epath.Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not JSON: {error}") from None


def encode_jsonl(records: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    """Yields a newline-terminated JSON line for each of `records`. NaN and infinity become null."""
    for record in records:
        yield to_json(record, inf_nan_mode="null", fallback=_convert_to_builtin) + b"\n"


def _convert_to_builtin(value: Any) -> Any:
    """Returns a NumPy scalar or array as a Python number or list, and any other `value` as a string."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_records(path: PathLike, records: Iterable[Mapping[str, Any]], *, private: bool = True) -> None:
    """Writes `records` to `path` atomically as JSONL, compressed with gzip if `path` ends in `.gz`.

    The file is owner-only by default, because most records hold report text.
    """
    is_compressed = os.fspath(path).endswith(".gz")
    if is_remote(path) and not is_compressed:
        epath.Path(path).write_bytes(b"".join(encode_jsonl(records)))  # A single upload request is atomic.
        return
    with open_atomic(path, private=private) as stream:
        if is_compressed:
            with open_gzip(stream) as gzip_stream:
                gzip_stream.writelines(encode_jsonl(records))
        else:
            stream.writelines(encode_jsonl(records))


def open_gzip(stream: IO[bytes]) -> IO[bytes]:
    """Returns a stream that compresses to `stream`. Equal content gives equal bytes: the header has no name or time."""
    return cast(IO[bytes], gzip.GzipFile(filename="", mode="wb", fileobj=stream, mtime=0))


def read_jsonl(path: epath.Path) -> list[dict[str, Any]]:
    """Returns the records of the uncompressed JSONL log at `path`, or an empty list if it does not exist.

    Ignores a last line without a newline, which a crash during an append leaves behind.
    """
    if not path.exists():
        return []
    complete_lines = path.read_bytes().split(b"\n")[:-1]  # The last line may end inside a multibyte character.
    return [json.loads(line) for line in complete_lines]


def write_arrays(path: epath.Path, arrays: Mapping[str, Any]) -> None:
    """Writes the NumPy `arrays` to `path` atomically, in the safetensors format."""
    import safetensors.numpy

    contiguous_arrays = {name: array.copy() for name, array in arrays.items()}  # safetensors requires C order.
    with open_atomic(path) as stream:
        stream.write(safetensors.numpy.save(contiguous_arrays))


def read_arrays(path: epath.Path) -> dict[str, Any]:
    """Returns the NumPy arrays of the safetensors file at `path`, by name. Raises UserError if it is corrupt."""
    import safetensors.numpy

    try:
        return safetensors.numpy.load(path.read_bytes())
    except safetensors.SafetensorError:
        raise UserError(f"{path} is corrupt: expected a safetensors file") from None
