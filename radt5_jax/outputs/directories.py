"""An output that consists of several files in a directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from etils import epath

from radt5_jax.artifacts.formats import DirectoryKind, detect_directory_kind
from radt5_jax.errors import UserError
from radt5_jax.outputs.history import compute_file_digest, record_output
from radt5_jax.outputs.transaction import STAGING_DIRECTORY, open_transaction, recover_directory
from radt5_jax.outputs.validation import ReplacePolicy, validate_empty_directory, validate_writable_directory
from radt5_jax.storage import PRIVATE_DIRECTORY_MODE, PathLike, get_absolute_path, is_remote, restrict_mode


class OutputDirectory:
    """A validated destination for a set of files, which are replaced all together or not at all."""

    def __init__(
        self, path: PathLike, policy: ReplacePolicy, *, patterns: Sequence[str] = (), kind: DirectoryKind | None = None
    ) -> None:
        """Validates `path` for the command of `policy`. Create it before any work.

        Args:
            path: The directory, which need not exist.
            policy: Decides which existing files may be replaced.
            patterns: Globs, relative to `path`, of the files of a previous output. `stage_files` deletes those that it
                does not replace. All other files are retained.
            kind: If given, `path` must be empty or of this kind, and must not be an input. `policy.overwrite` also
                allows a directory that has no kind.

        Raises:
            UserError: If `path` is not writable or of the wrong kind, or if a matching file must not be replaced.
        """
        validate_writable_directory(path)
        self.path = get_absolute_path(path)
        self._policy = policy
        recover_directory(self.path)
        actual_kind = detect_directory_kind(self.path)
        if kind is not None:
            self._validate_kind(kind, actual_kind)
        # An input directory such as `.` or RUN can enclose the output without reading from it.
        self._enclosing_inputs = policy.find_enclosing_inputs(self.path / STAGING_DIRECTORY)
        if actual_kind is kind:
            self._policy = replace(
                policy, inputs=[item for item in policy.inputs if item not in self._enclosing_inputs]
            )
        previous_paths = sorted({file for pattern in patterns for file in self.path.glob(pattern)})
        self._previous_names = [str(file.relative_to(self.path)) for file in previous_paths]
        for name in self._previous_names:
            self._validate_file(name)

    @contextmanager
    def stage_files(self, *, last_file: str = "", private: bool = False) -> Iterator[Path]:
        """Yields an empty local directory, whose files replace those in `path` if the block succeeds.

        `last_file` is deleted first and moved in last, so its presence marks the output as complete. New directories
        are owner-only if `private` is set. A file never gets a permission that the replaced file did not have.
        """
        directory_mode = PRIVATE_DIRECTORY_MODE if private else 0o777
        with open_transaction(self.path, directory_mode) as (staging_directory, commit):
            yield staging_directory
            names = [
                str(file.relative_to(staging_directory)) for file in staging_directory.rglob("*") if file.is_file()
            ]
            names.sort(key=lambda name: (name == last_file, name))
            for name in names:
                if name not in self._previous_names:
                    self._validate_file(name)
                staged_file = staging_directory / name
                staged_file.chmod(restrict_mode(staged_file.stat().st_mode, self.path / name))
                record_output(self._policy.command, staged_file.name, compute_file_digest(staged_file))
            commit(names, [name for name in self._previous_names if name not in names])

    def _validate_kind(self, kind: DirectoryKind, actual_kind: DirectoryKind | None) -> None:
        self._policy.validate_not_input(self.path)
        if actual_kind not in (kind, None):
            raise UserError(f"cannot write to {self.path}: it contains {actual_kind.value}; use a new directory")
        if actual_kind is None and not self._policy.overwrite:
            validate_empty_directory(self.path, f"a previous {kind.name.lower()}")

    def _validate_file(self, name: str) -> None:
        file: epath.Path = self.path / name
        if not is_remote(file):
            validate_writable_directory(file.parent)
        for input_directory in self._policy.find_enclosing_inputs(file):
            if file.exists() and input_directory not in self._enclosing_inputs:
                raise UserError(f"cannot replace {file}: it is in the input {input_directory}; use another directory")
        self._policy.validate_replaceable(file)
