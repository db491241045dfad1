"""Remembers the files that each command has written, so that a rerun can tell its own output from a user's file.

An entry is an empty file in the user's state directory. Its name is a digest of the command, the output's file name
and the output's content. An output is therefore recognized after it is moved to another directory or a bucket, and not
after it is edited or renamed. A missing entry only makes a rerun require `--overwrite`.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from etils import epath

from radt5_jax.storage import PRIVATE_DIRECTORY_MODE, PathLike

_READ_CHUNK_SIZE = 2**22


def compute_file_digest(path: PathLike) -> str:
    """Returns the SHA-256 of the local or remote file `path`."""
    digest = hashlib.sha256()
    with epath.Path(path).open("rb") as stream:
        while chunk := stream.read(_READ_CHUNK_SIZE):
            digest.update(chunk)  # type: ignore[arg-type]
    return digest.hexdigest()


def record_output(command: str, file_name: str, content_digest: str) -> None:
    """Records that `command` wrote a file named `file_name` with the SHA-256 `content_digest`."""
    entry_path = _get_entry_path(command, file_name, content_digest)
    with contextlib.suppress(OSError):  # A read-only home directory must not fail the command.
        entry_path.parent.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
        entry_path.touch()


def is_recorded_output(command: str, path: epath.Path) -> bool:
    """Returns whether the existing file `path` is an unedited output of `command`."""
    return os.path.exists(_get_entry_path(command, path.name, compute_file_digest(path)))


def _get_entry_path(command: str, file_name: str, content_digest: str) -> Path:
    state_directory = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    key = hashlib.sha256(os.fsencode(f"{command}/{file_name}/{content_digest}")).hexdigest()
    return Path(state_directory, "radt5", "outputs", key)
