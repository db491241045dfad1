"""A stage's Orbax checkpoints: asynchronous saves, retention, checksums, and quarantine of corrupt steps."""

import contextlib
import logging
import math
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath
from jax import Array

from radt5_jax.distributed import multihost
from radt5_jax.errors import TransientError, UserError

ArrayDict = Mapping[str, Any]  # Concrete or abstract arrays, by name.
DevScores = Mapping[int, float]  # By step.

# The names of a checkpoint's items, which are also its subdirectories.
PARAMS_ITEM = "params"
OPTIMIZER_ITEM = "optimizer"
_METADATA_ITEM = "notes"

_DISK_FULL_MESSAGES = ("No space left", "ENOSPC", "quota")
_TRANSIENT_STATUS_CODES = (
    "RESOURCE_EXHAUSTED",
    "PERMISSION_DENIED",
    "UNAVAILABLE",
    "DEADLINE_EXCEEDED",
    "UNAUTHENTICATED",
)


class CorruptCheckpointError(UserError):
    """A checkpoint is unreadable, or its arrays do not match its checksum."""


def select_best_step(steps: Sequence[int], dev_scores: DevScores) -> int:
    """Returns the one of `steps` with the highest dev score. On a tie, or if none has a score, it is the latest."""
    return max(steps, key=lambda step: (dev_scores.get(step, -math.inf), step))


def select_retained_steps(steps: Sequence[int], dev_scores: DevScores) -> set[int]:
    """Returns the last two of the ascending `steps`, and the best step up to each of those two.

    A run whose latest checkpoint is corrupt can then resume from the previous one and still select the same step.
    """
    retained_steps = set(steps[-2:])
    for last_step in steps[-2:]:
        retained_steps.add(select_best_step([step for step in steps if step <= last_step], dev_scores))
    return retained_steps


@dataclass
class _RetentionPolicy(ocp.checkpoint_managers.PreservationPolicy):
    """Applies `select_retained_steps`. Orbax's BestN needs a step's score at save time, before it is evaluated."""

    dev_scores: DevScores = field(default_factory=dict)

    def should_preserve(
        self,
        checkpoints: Sequence[ocp.checkpoint_managers.PolicyCheckpointInfo],
        *,
        context: ocp.checkpoint_managers.PreservationContext,
    ) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        retained_steps = select_retained_steps(steps, self.dev_scores)
        return [step in retained_steps for step in steps]


class CheckpointStore:
    """The checkpoints in `directory`, one subdirectory per step. Every process must make the same calls.

    With `delete_incomplete`, it deletes what interrupted saves have left, which requires the run's lock.
    """

    def __init__(self, directory: epath.Path, *, delete_incomplete: bool = False) -> None:
        self.directory = directory
        self._pending_step: int | None = None
        self._log_suppression = contextlib.ExitStack()
        self._retention_policy = _RetentionPolicy()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._retention_policy,
            cleanup_tmp_directories=delete_incomplete,
            async_options=ocp.AsyncOptions(barrier_sync_fn=_wait_at_barrier),
            # Opening a store must neither write nor run a barrier, since inference opens one too.
            create=False,
            save_root_metadata=False,
            # Listing must not read inside the checkpoints, which may be corrupt.
            lightweight_initialize=True,
        )
        item_handlers = {
            # Float32 arrays barely compress, and compression takes CPU time from training.
            PARAMS_ITEM: ocp.PyTreeCheckpointHandler(use_compression=False),
            OPTIMIZER_ITEM: ocp.PyTreeCheckpointHandler(use_compression=False),
            _METADATA_ITEM: ocp.JsonCheckpointHandler(),
        }
        self._manager = ocp.CheckpointManager(directory, options=options, item_handlers=item_handlers)

    def list_steps(self) -> list[int]:
        """Returns the saved steps in ascending order, including one that this store is still saving."""
        return list(self._manager.all_steps())

    def save(self, step: int, items: Mapping[str, ArrayDict], metadata: dict[str, Any], dev_scores: DevScores) -> None:
        """Copies `items` to the host, then writes them and the JSON `metadata` in the background.

        Once `step` is committed, the steps that `select_retained_steps` excludes under `dev_scores` are deleted.
        Raises FloatingPointError, and saves nothing, if a parameter is not finite. Raises TransientError if the
        previous save failed, or if this one cannot start.
        """
        summaries = {name: _summarize_arrays(arrays) for name, arrays in items.items()}
        if not summaries[PARAMS_ITEM].is_finite:
            raise FloatingPointError(f"the parameters of step {step} are not finite")
        self.wait_until_saved()
        checksums = {name: summary.checksum for name, summary in summaries.items()}
        save_args: dict[str, Any] = {name: ocp.args.PyTreeSave(dict(arrays)) for name, arrays in items.items()}
        save_args[_METADATA_ITEM] = ocp.args.JsonSave(metadata | {"checksums": checksums})
        self._retention_policy.dev_scores = dev_scores
        self._pending_step = step
        self._log_suppression.enter_context(_suppress_duplicate_tracebacks())
        with self._translate_save_error():
            self._manager.save(step, args=ocp.args.Composite(**save_args), force=True)

    def save_params(self, step: int, params: ArrayDict) -> None:
        """Saves `params` alone, and blocks until they are written. Raises as `save` does."""
        self.save(step, {PARAMS_ITEM: params}, {}, {})
        self.wait_until_saved()

    def raise_if_save_failed(self) -> None:
        """Raises TransientError if the background save has ended with an error. It does not wait for the save."""
        # Not `check_for_errors`: Orbax raises an error only once, and if that is not in the manager's own thread,
        # the manager deletes older steps as if the save had succeeded.
        if self._pending_step is not None and not self._manager.is_saving_in_progress():
            self.wait_until_saved()

    def wait_until_saved(self) -> None:
        """Blocks until the background save ends. Raises TransientError if it failed."""
        with self._translate_save_error():
            self._manager.wait_until_finished()
        self._pending_step = None
        self._log_suppression.close()

    def restore(
        self, step: int, abstract_items: Mapping[str, ArrayDict]
    ) -> tuple[dict[str, dict[str, Array]], dict[str, Any]]:
        """Returns the items of `step`, read directly into the shardings of `abstract_items`, and its metadata.

        Raises CorruptCheckpointError if the checkpoint is unreadable or a checksum does not match.
        """
        path = self.directory / str(step)
        restore_args: dict[str, Any] = {_METADATA_ITEM: ocp.args.JsonRestore()}
        for name, abstract_arrays in abstract_items.items():
            array_args = ocp.checkpoint_utils.construct_restore_args(dict(abstract_arrays))
            restore_args[name] = ocp.args.PyTreeRestore(dict(abstract_arrays), restore_args=array_args)
        try:
            with _suppress_duplicate_tracebacks():
                restored = self._manager.restore(step, args=ocp.args.Composite(**restore_args))
        except Exception as error:  # Orbax and TensorStore have no common exception type.
            if _is_transient_error(error):
                raise
            raise CorruptCheckpointError(f"the checkpoint {path} is corrupt: it cannot be read") from None
        items = {name: restored[name] for name in abstract_items}
        metadata = dict(restored[_METADATA_ITEM])
        checksums = metadata.pop("checksums")
        for name, arrays in items.items():
            if _summarize_arrays(arrays).checksum != checksums[name]:
                raise CorruptCheckpointError(f"the checkpoint {path} is corrupt: checksum mismatch in {name!r}")
        return items, metadata

    def restore_params(self, step: int, abstract_params: ArrayDict) -> dict[str, Array]:
        """Returns the parameters of `step`, sharded like `abstract_params`. Raises as `restore` does."""
        items, _ = self.restore(step, {PARAMS_ITEM: abstract_params})
        return items[PARAMS_ITEM]

    def delete_unretained_steps(self, dev_scores: DevScores) -> None:
        """Deletes the steps that `select_retained_steps` excludes, which remain if a process is killed after a save."""
        steps = self.list_steps()
        for step in sorted(set(steps) - select_retained_steps(steps, dev_scores)):
            self._manager.delete(step)

    def quarantine_step(self, step: int) -> None:
        """Moves the checkpoint of `step` out of the store. It is not deleted, since only the read may have failed."""
        multihost.all_gather_int(0)  # No process may still be reading it.
        with multihost.synchronize_processes():
            if multihost.is_primary_process():
                destination = self.directory.with_name(f"damaged-checkpoint-{step}")
                destination.rmtree(missing_ok=True)
                (self.directory / str(step)).rename(destination)
        with multihost.synchronize_processes():
            self._manager.reload()

    @contextlib.contextmanager
    def _translate_save_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._log_suppression.pop_all()  # Leaves the suppression in effect.
            if any(message in f"{error} {error.__context__}" for message in _DISK_FULL_MESSAGES):
                cause = "the disk is full"
            else:
                cause = str(error).partition("\n")[0][:200]
            self._manager.reload()
            raise TransientError(
                f"failed to save step {self._pending_step} in {self.directory}: {cause}. "
                f"Run the same command to resume from step {max(self.list_steps(), default=0)}."
            ) from None


def _wait_at_barrier(*, key: str, timeout_ms: int) -> None:
    """Runs one of Orbax's barriers, unless this background thread is unwinding from a failed save.

    The other processes are then still waiting for the commit, so the barrier would only delay the error by its timeout.
    """
    if threading.current_thread() is threading.main_thread() or sys.exception() is None:
        ocp.multihost.get_barrier_sync_fn()(key=key, timeout_ms=timeout_ms)


@contextlib.contextmanager
def _suppress_duplicate_tracebacks() -> Iterator[None]:
    """Silences the threads of Orbax and TensorStore, which print tracebacks for an error that Orbax also raises.

    If the block raises, they stay silenced, since their outstanding operations go on failing afterward.
    """
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio", "concurrent.futures")]
    previous_levels = [logger.level for logger in loggers]
    previous_hook = sys.unraisablehook

    def filter_unraisable(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            previous_hook(unraisable)

    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    sys.unraisablehook = filter_unraisable
    yield
    sys.unraisablehook = previous_hook
    for logger, level in zip(loggers, previous_levels, strict=True):
        logger.setLevel(level)


def _is_transient_error(error: Exception) -> bool:
    """Returns whether `error` is about memory, permissions or the network, and so does not indicate corruption."""
    if isinstance(error, MemoryError | PermissionError | ConnectionError | TimeoutError):
        return True
    if type(error).__module__.partition(".")[0] in ("aiohttp", "gcsfs", "google"):
        return True
    return any(code in f"{error} {error.__cause__}" for code in _TRANSIENT_STATUS_CODES)


class _ArraySummary(NamedTuple):
    checksum: int  # The sum modulo 2**32 of all elements' bit patterns, which is independent of the sharding.
    is_finite: bool


def _summarize_arrays(arrays: ArrayDict) -> _ArraySummary:
    """Summarizes `arrays` with one wait for the device. TensorStore does not verify array contents itself."""
    reductions = jax.device_get([_reduce_array(array) for array in arrays.values()])
    checksum = sum(int(bit_sum) for bit_sum, _ in reductions) % 2**32
    return _ArraySummary(checksum, all(is_finite for _, is_finite in reductions))


@jax.jit
def _reduce_array(array: Array) -> tuple[Array, Array]:
    return jax.lax.bitcast_convert_type(array, jnp.uint32).sum(dtype=jnp.uint32), jnp.isfinite(array).all()
