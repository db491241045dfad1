"""An output that is a single file, or a stream such as standard output."""

import hashlib
import io
import os
import re
import stat
import sys
from collections.abc import Buffer, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, cast

from etils import epath

from radt5_jax.artifacts.formats import DATA_MANIFEST, PREDICTIONS_DIRECTORY, RESULT_FILE
from radt5_jax.errors import UserError
from radt5_jax.outputs.history import record_output
from radt5_jax.outputs.record_formats import RECORD_SUFFIXES, Records, write_formatted_records
from radt5_jax.outputs.validation import ReplacePolicy, resolve_path, validate_writable_directory
from radt5_jax.storage import PathLike, delete_temporary_files, get_absolute_path, is_remote, open_atomic
from radt5_jax.tasks import TASKS

STANDARD_OUTPUT = "-"
_DESCRIPTOR_PATH = re.compile(r"/dev/std(?:out|err)|/(?:dev|proc/self)/fd/\d+")


def is_stream(path: PathLike) -> bool:
    """Returns whether `path` is `-`, a file descriptor such as `/dev/stdout`, a character device or a named pipe."""
    if os.fspath(path) == STANDARD_OUTPUT or _DESCRIPTOR_PATH.fullmatch(os.fspath(path)):
        return True
    return os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFCHR, stat.S_IFIFO)


class OutputFile:
    """A validated destination for one file, which is replaced atomically. A stream is written directly.

    Attributes:
        path: The absolute path, or `/dev/stdout` for `-`.
        suffix: The element of `suffixes` that names the format.
        is_stream: Whether the destination is a stream.
    """

    def __init__(
        self,
        path: PathLike,
        policy: ReplacePolicy,
        *,
        suffixes: Sequence[str] = RECORD_SUFFIXES,
        stream_suffix: str | None = None,
    ) -> None:
        """Validates `path` for the command of `policy`. Create it before any work.

        `stream_suffix` is the format of a stream whose name has no suffix, by default the first of `suffixes`. Raises
        UserError if `path` does not end in one of `suffixes`, is not writable, or must not be replaced.
        """
        self.is_stream = is_stream(path)
        self.path = get_absolute_path("/dev/stdout" if os.fspath(path) == STANDARD_OUTPUT else path)
        self._policy = policy
        self._target_path = self.path if self.is_stream else resolve_path(path)
        if not self.is_stream:
            validate_writable_directory(self._target_path.parent)
        if not self.is_stream or os.path.isfile(self.path):  # A terminal or a pipe can also be the input.
            policy.validate_not_input(self.path)
        if os.fspath(path).endswith("/") or self.path.is_dir():
            raise UserError(f"cannot write to {path}: it is a directory, and the output is a file")

        default_suffix = (stream_suffix or suffixes[0]) if self.is_stream else ""
        self.suffix = next((suffix for suffix in suffixes if self.path.name.lower().endswith(suffix)), default_suffix)
        if not self.suffix:
            raise UserError(f"cannot write to {path}: the name must end in {', '.join(suffixes)}")
        if not self.is_stream:
            policy.validate_replaceable(self._target_path)
            if not policy.overwrite:
                _validate_unreserved(self._target_path)

    @contextmanager
    def open_stream(self, *, private: bool = True) -> Iterator[IO[bytes]]:
        """Yields a binary stream whose content replaces the file if the block succeeds.

        The file is owner-only if `private` is set. Raises UserError if it was created or edited since validation.
        """
        if self.is_stream:
            with _open_device(self.path) as stream:
                yield stream
            return
        target_path = self._target_path
        if not is_remote(target_path):
            delete_temporary_files(target_path)
        with open_atomic(target_path, private=private) as stream:
            hashing_stream = _HashingWriter(stream)
            yield cast(IO[bytes], hashing_stream)
            self._policy.validate_replaceable(target_path)
            record_output(self._policy.command, target_path.name, hashing_stream.digest.hexdigest())

    def write_text(self, text: str, *, private: bool = True) -> None:
        """Writes `text` as UTF-8."""
        with self.open_stream(private=private) as stream:
            stream.write(text.encode())

    def write_records(self, records: Records, columns: Sequence[str] = ()) -> None:
        """Writes `records`, owner-only, in the format of `suffix`. A table starts with `columns`.

        `records` is consumed once, and is never held in memory.
        """
        with self.open_stream() as stream:
            write_formatted_records(stream, self.suffix, records, columns)


class _HashingWriter(io.RawIOBase):
    """Computes the SHA-256 of the bytes that it writes to `stream`."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.digest = hashlib.sha256()
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        self.digest.update(data)
        return self._stream.write(data)


@contextmanager
def _open_device(path: epath.Path) -> Iterator[IO[bytes]]:
    sys.stdout.flush()
    if str(path) == "/dev/stdout":  # Reopening it would fail for a socket, and would not share the file offset.
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with open(path, "ab") as stream:
            yield stream


def _validate_unreserved(path: epath.Path) -> None:
    """Raises UserError if `path`, which need not exist, would be read as a data file or as a run's predictions."""
    if path.parent.name in TASKS and (path.parent.parent / DATA_MANIFEST).exists():
        raise UserError(f"cannot write to {path}: {path.parent} holds the data files of a task; use another path")
    for parent in path.parents:
        if parent.name == PREDICTIONS_DIRECTORY and (parent.parent / RESULT_FILE).exists():
            raise UserError(f"cannot write to {path}: {parent} holds a model's scored predictions; use another path")
