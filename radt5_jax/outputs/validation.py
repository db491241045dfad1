"""The rules for where a command may write, and for which existing files it may replace."""

import os
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from etils import epath

from radt5_jax.artifacts.formats import detect_directory_kind
from radt5_jax.errors import UserError
from radt5_jax.outputs.history import is_recorded_output
from radt5_jax.outputs.transaction import STAGING_DIRECTORY
from radt5_jax.storage import PathLike, get_absolute_path, is_remote

_IGNORED_NAMES = (STAGING_DIRECTORY, "lost+found")
_WEIGHTS_PATTERNS = ("model*.safetensors", "pytorch_model*.bin", "flax_model*.msgpack")


@dataclass(frozen=True)
class ReplacePolicy:
    """Decides which existing files `command` may replace or delete.

    `inputs` are the files and directories that the command reads. None and hub names are ignored.
    """

    command: str
    inputs: Sequence[PathLike | None] = ()
    overwrite: bool = False

    def find_enclosing_inputs(self, path: epath.Path) -> list[PathLike]:
        """Returns the `inputs` that are directories above `path`, under any name."""
        parents = resolve_path(path).parents
        return [item for item in filter(None, self.inputs) if any(is_same_file(parent, item) for parent in parents)]

    def validate_not_input(self, path: epath.Path) -> None:
        """Raises UserError if `path` is one of `inputs`, under any name."""
        for input_path in filter(None, self.inputs):
            if is_same_file(path, input_path):
                raise UserError(f"cannot write to {path}: it is the input {input_path}; use another path")

    def validate_replaceable(self, path: epath.Path) -> None:
        """Raises UserError unless `path` is missing, empty, an unedited output of `command`, or `overwrite` is set.

        `overwrite` does not apply to an input, or to a file in an input directory.
        """
        self.validate_not_input(path)
        if path.is_dir():
            raise UserError(f"cannot write to {path}: it is a directory, and the output is a file")
        if not path.exists() or not path.stat().length:
            return
        input_directories = [] if path.suffix == ".html" else self.find_enclosing_inputs(path)  # No command reads HTML.
        if (self.overwrite and not input_directories) or is_recorded_output(self.command, path):
            return
        if input_directories:
            raise UserError(
                f"cannot replace {path}: it is in the input {input_directories[0]}; use another path, or delete it"
            )
        raise UserError(
            f"{path} exists, and is not a known, unedited output of `{self.command}`; "
            "use another path, or pass --overwrite to replace it"
        )


def resolve_path(path: PathLike) -> epath.Path:
    """Returns a local `path` as an absolute path without symbolic links, and a remote one unchanged."""
    if not os.fspath(path):
        raise UserError("the output path is empty")
    return epath.Path(path if is_remote(path) else os.path.realpath(os.path.expanduser(path)))


def is_same_file(path: PathLike, other_path: PathLike) -> bool:
    """Returns whether two paths are the same existing local file or directory, or are the same URI."""
    if is_remote(path) or is_remote(other_path):
        return get_absolute_path(path) == get_absolute_path(other_path)
    try:
        return os.path.samefile(path, os.path.expanduser(other_path))
    except OSError:
        return False


def validate_writable_directory(directory: PathLike) -> None:
    """Raises UserError unless files can be created in `directory`, which need not exist. Leaves nothing behind.

    A directory without any write permission bit is read-only for root too.
    """
    path = resolve_path(directory)
    if is_remote(path):
        if path.exists() and not path.is_dir():
            raise UserError(f"cannot write to {path}: it is a file, and a directory is required")
        probe_path = path / f".{uuid.uuid4().hex}.partial"
        probe_path.write_bytes(b"")
        probe_path.unlink()
        return
    existing_path = next(Path(parent) for parent in (path, *path.parents) if os.path.lexists(parent))
    if not existing_path.is_dir():
        raise UserError(f"cannot write to {existing_path}: it is a file, and a directory is required")
    if not os.access(existing_path, os.W_OK | os.X_OK) or not existing_path.stat().st_mode & 0o222:
        raise UserError(f"cannot write to {existing_path}: the directory is read-only")


def validate_shared_directory(directory: PathLike) -> None:
    """Raises UserError unless files can be added to `directory`: it must be writable, and not hold a model or a run."""
    validate_writable_directory(directory)
    path = get_absolute_path(directory)
    if detect_directory_kind(path) or any(any(path.glob(pattern)) for pattern in _WEIGHTS_PATTERNS):
        raise UserError(f"cannot write to {path}: it holds a model or a run; use another directory")


def validate_empty_directory(directory: epath.Path, expected: str, allowed_names: Collection[str] = ()) -> None:
    """Raises UserError if `directory` has a visible entry other than `allowed_names`.

    `expected` names what the directory may otherwise be, such as "a run", for the message.
    """
    if not directory.exists():
        return
    for name in sorted(path.name for path in directory.iterdir()):
        if not name.startswith(".") and name not in (*_IGNORED_NAMES, *allowed_names):
            raise UserError(f"{directory} is not empty and is not {expected}: it contains {name}; use a new directory")
