"""An exclusive lock on a run directory, local or in a bucket."""

import contextlib
import os
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath
from etils.epath.backend import fsspec_backend

from radt5_jax.artifacts.formats import LOCK_FILE
from radt5_jax.console import log_info
from radt5_jax.distributed import multihost
from radt5_jax.errors import USER_ERROR_STATUS, TransientError, UserError
from radt5_jax.storage import is_remote

LEASE_RENEWAL_SECONDS = 10.0
_MAX_MISSED_RENEWALS = 3
_SECONDS_PER_DAY = 86_400


@contextlib.contextmanager
def acquire_run_lock(run_directory: epath.Path) -> Iterator[None]:
    """Creates `run_directory` and holds its lock during the block. Every process must call it.

    Raises UserError if another trainer holds the lock, or if the processes do not share the directory.
    """
    if is_remote(run_directory):
        _disable_listing_cache(run_directory)
    with contextlib.ExitStack() as stack:
        with multihost.synchronize_processes():
            if multihost.is_primary_process():
                run_directory.mkdir(parents=True, exist_ok=True)
                acquire_lock = _acquire_lease if is_remote(run_directory) else _acquire_file_lock
                stack.enter_context(acquire_lock(run_directory))
        if not multihost.is_directory_shared(run_directory):
            raise UserError(f"the hosts do not share {run_directory}; set --out to a bucket or a shared file system")
        yield


def _disable_listing_cache(run_directory: epath.Path) -> None:
    """Makes this process see what others write and delete in a bucket. gcsfs otherwise caches listings forever."""
    listing_cache = fsspec_backend.fs(run_directory).dircache
    listing_cache.use_listings_cache = False
    listing_cache.clear()


def _make_locked_error(run_directory: epath.Path) -> UserError:
    return UserError(f"another trainer is writing to {run_directory}")


@contextlib.contextmanager
def _acquire_file_lock(run_directory: epath.Path) -> Iterator[None]:
    """Holds a file lock, which the operating system releases even if the process is killed."""
    try:
        lock = filelock.FileLock(run_directory / LOCK_FILE).acquire(timeout=0)
    except filelock.Timeout:
        raise _make_locked_error(run_directory) from None
    with lock:
        yield


class _Lease:
    """A bucket has no locks, so a lease is an object that expires unless its holder keeps rewriting it.

    Each write is conditional on the object's generation, so only one of two competing trainers succeeds.
    """

    def __init__(self, blob: Any) -> None:
        self._blob = blob
        self._holder_id = secrets.token_hex()
        self._generation = 0  # That of an object that does not exist.

    def acquire(self) -> bool:
        """Returns whether this trainer now holds the lease. It first waits for an existing one to expire."""
        if current_blob := self._blob.bucket.get_blob(self._blob.name):
            self._generation = current_blob.generation
            time.sleep(_MAX_MISSED_RENEWALS * LEASE_RENEWAL_SECONDS)  # A live holder changes the generation meanwhile.
        return self.renew()

    def renew(self) -> bool:
        """Rewrites the object, and returns whether this trainer holds the lease."""
        from google.api_core.exceptions import PreconditionFailed

        try:
            self._blob.upload_from_string(self._holder_id, if_generation_match=self._generation)
        except PreconditionFailed:
            # If the response to a successful write is lost, the retry fails against this trainer's own write.
            return self._check_ownership()
        self._generation = self._blob.generation
        return True

    def release(self) -> None:
        """Deletes the object, if this trainer still holds the lease."""
        if self._check_ownership():
            self._blob.bucket.delete_blob(self._blob.name, if_generation_match=self._generation)

    def _check_ownership(self) -> bool:
        """Returns whether the object holds this trainer's id, and if so records its generation."""
        current_blob = self._blob.bucket.get_blob(self._blob.name)
        if current_blob is None or current_blob.download_as_text() != self._holder_id:
            return False
        self._generation = current_blob.generation
        return True


@contextlib.contextmanager
def _acquire_lease(run_directory: epath.Path) -> Iterator[None]:
    """Holds the lease of `run_directory`, and renews it in a background thread."""
    from google.api_core.exceptions import Forbidden, GoogleAPIError
    from google.cloud import storage

    blob = storage.Blob.from_uri(f"{run_directory}/{LOCK_FILE}", storage.Client())
    lease = _Lease(blob)
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(LEASE_RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # The next renewal retries.
                if not lease.renew():
                    _exit_without_saving(run_directory)

    with contextlib.suppress(GoogleAPIError):  # Writing objects does not require permission to read this policy.
        _warn_of_soft_delete(blob.bucket)
    try:
        if not lease.acquire():
            raise _make_locked_error(run_directory)
    except GoogleAPIError as error:
        error_type = UserError if isinstance(error, Forbidden) else TransientError
        raise error_type(f"failed to write to {run_directory} ({type(error).__name__})") from None
    renewal_thread = threading.Thread(target=renew_until_released, daemon=True)
    renewal_thread.start()
    try:
        yield
    finally:
        released.set()
        renewal_thread.join()
        with contextlib.suppress(Exception):  # A lease that is not deleted expires.
            lease.release()


def _warn_of_soft_delete(bucket: Any) -> None:
    bucket.reload()
    if retention_seconds := bucket.soft_delete_policy.retention_duration_seconds:
        log_info(
            f"warning: gs://{bucket.name} keeps deleted checkpoints and predictions, and bills them, for "
            f"{retention_seconds / _SECONDS_PER_DAY:g} days. "
            f"To stop that: gcloud storage buckets update gs://{bucket.name} --clear-soft-delete"
        )


def _exit_without_saving(run_directory: epath.Path) -> None:
    """Terminates the process, since the trainer that took over the lease now owns `run_directory`."""
    print(f"error: {_make_locked_error(run_directory)}", file=sys.stderr, flush=True)
    os._exit(USER_ERROR_STATUS)
