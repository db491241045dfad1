"""Replaces several files of a directory as one transaction.

New files are staged in a subdirectory. Writing the journal there commits the transaction. Without a journal the staged
files are discarded, and with one the next reader or writer completes the renames. All old files are deleted before the
first new file appears, so that no reader ever sees old and new files together.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePath

from etils import epath

from radt5_jax.errors import UserError
from radt5_jax.storage import PRIVATE_DIRECTORY_MODE, exit_on_termination, is_remote, read_json, write_json

STAGING_DIRECTORY = "radt5.partial"
_FILES_DIRECTORY = "files"
_JOURNAL_FILE = "journal.json"

# Takes the relative paths to move in, in order, and the relative paths to delete.
CommitFunction = Callable[[Sequence[str], Sequence[str]], None]


@contextmanager
def open_transaction(directory: epath.Path, directory_mode: int) -> Iterator[tuple[Path, CommitFunction]]:
    """Yields an empty, owner-only local directory, and a function that commits its files to `directory`.

    `directory` changes when the block exits, and only if that function was called. New directories get at most the
    permissions `directory_mode`.
    """
    staging_directory = directory / STAGING_DIRECTORY
    with ExitStack() as stack:
        stack.enter_context(exit_on_termination())
        if not is_remote(directory) and not directory.exists():
            Path(directory).mkdir(directory_mode, parents=True, exist_ok=True)
            stack.callback(_remove_if_empty, directory)
        stack.enter_context(_lock_directory(directory))
        _finish_transaction(directory)
        stack.callback(_finish_transaction, directory)
        if is_remote(directory):
            files_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            os.mkdir(staging_directory, PRIVATE_DIRECTORY_MODE)
            files_directory = Path(staging_directory / _FILES_DIRECTORY)
            files_directory.mkdir()

        def commit(new_names: Sequence[str], deleted_names: Sequence[str]) -> None:
            for name in new_names:
                if is_remote(directory):
                    epath.Path(files_directory / name).copy(staging_directory / _FILES_DIRECTORY / name, overwrite=True)
                else:
                    _sync_file(files_directory / name)
            journal = {"new": list(new_names), "deleted": list(deleted_names), "directory_mode": directory_mode}
            write_json(staging_directory / _JOURNAL_FILE, journal)

        yield files_directory, commit


def recover_directory(directory: epath.Path) -> None:
    """Completes the transaction, if any, that a killed process committed in `directory`."""
    if (directory / STAGING_DIRECTORY / _JOURNAL_FILE).exists():
        with _lock_directory(directory):
            _finish_transaction(directory)


def _finish_transaction(directory: epath.Path) -> None:
    """Applies the journal, if there is one, and deletes the staging directory. It is safe to repeat after a kill."""
    staging_directory = directory / STAGING_DIRECTORY
    journal_path = staging_directory / _JOURNAL_FILE
    try:
        if journal_path.exists():
            _apply_journal(directory)
            journal_path.unlink()
        if staging_directory.exists():
            staging_directory.rmtree()
    except (KeyboardInterrupt, SystemExit):  # A signal takes effect only once the directory is consistent.
        _finish_transaction(directory)
        raise


def _apply_journal(directory: epath.Path) -> None:
    journal_path = directory / STAGING_DIRECTORY / _JOURNAL_FILE
    files_directory = directory / STAGING_DIRECTORY / _FILES_DIRECTORY
    journal = read_json(journal_path)
    if any(os.path.isabs(name) or os.pardir in PurePath(name).parts for name in journal["new"] + journal["deleted"]):
        raise UserError(f"{journal_path}: names a file outside {directory}; delete {journal_path.parent}")
    pending_names = [name for name in journal["new"] if (files_directory / name).exists()]
    for name in [*reversed(pending_names), *journal["deleted"]]:
        (directory / name).unlink(missing_ok=True)
    for name in pending_names:
        if is_remote(directory):
            # `replace` requires the destination's parent to exist, and a bucket has no empty directories.
            (files_directory / name).copy(directory / name, overwrite=True)
            (files_directory / name).unlink()
        else:
            Path(directory / name).parent.mkdir(journal["directory_mode"], parents=True, exist_ok=True)
            shutil.move(files_directory / name, directory / name)  # A subdirectory can be on another file system.


@contextmanager
def _lock_directory(directory: epath.Path) -> Iterator[None]:
    """Holds an exclusive lock on a local `directory`, so that concurrent transactions run one after the other."""
    with ExitStack() as stack:
        if not is_remote(directory):
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _sync_file(path: Path) -> None:
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


def _remove_if_empty(directory: epath.Path) -> None:
    with suppress(OSError):
        os.rmdir(directory)
