"""Collectives and barriers between the processes of a cluster. With one process, none of them communicates."""

import contextlib
import secrets
from collections.abc import Iterator

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils

from radt5_jax.errors import USER_ERROR_STATUS, TransientError, UserError, get_exit_status


def is_primary_process() -> bool:
    """Returns whether this is process 0, the only one that writes output files."""
    return jax.process_index() == 0


def all_gather_int(value: int) -> np.ndarray:
    """Returns every process's `value` as int32[process_count]. It is also a barrier."""
    values = np.array([value], np.int32)
    return multihost_utils.process_allgather(values, tiled=True) if jax.process_count() > 1 else values


def fetch_global_array(array: jax.Array) -> np.ndarray:
    """Returns all shards of `array` as one host array. Every process must call it."""
    return np.asarray(array) if array.is_fully_addressable else multihost_utils.process_allgather(array, tiled=True)


@contextlib.contextmanager
def synchronize_processes() -> Iterator[None]:
    """Runs a barrier after the block. A UserError or OSError in one process raises in all, with its exit status."""
    try:
        yield
    except (UserError, OSError) as error:
        all_gather_int(get_exit_status(error))
        raise
    exit_statuses = all_gather_int(0)
    if exit_statuses.any():
        error_type = UserError if exit_statuses.max() == USER_ERROR_STATUS else TransientError
        raise error_type(f"process {exit_statuses.argmax()} failed; see its output for the error")


def is_directory_shared(directory: epath.Path) -> bool:
    """Returns whether every process sees a file that process 0 creates in `directory`. Every process must call it."""
    if jax.process_count() == 1:
        return True
    # A random name, since other jobs may use the directory, and NFS caches the absence of a file.
    token_path = directory / f".shared-{all_gather_int(secrets.randbits(31))[0]}"
    with synchronize_processes():
        if is_primary_process():
            token_path.write_text("")
    is_shared = all_gather_int(token_path.exists()).all()
    if is_primary_process():
        token_path.unlink()
    return bool(is_shared)
