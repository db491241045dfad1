"""Accumulates training metrics, and reports them to the progress bar, `log.jsonl`, TensorBoard and trackers."""

import contextlib
import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from etils import epath
from tensorboardX.event_file_writer import EventsWriter

from radt5_jax.artifacts.formats import LOG_FILE, TENSORBOARD_DIRECTORY
from radt5_jax.console import console, create_progress_bar, log_info
from radt5_jax.distributed import multihost
from radt5_jax.errors import UserError
from radt5_jax.storage import encode_jsonl, is_remote, read_jsonl, write_records
from radt5_jax.training.event_files import open_event_writer, write_scalars
from radt5_jax.training.trackers import TrackerConfig, TrackerGroup

# Cloud Storage cannot append to an object, and allows one rewrite of it per second.
_MIN_REWRITE_SECONDS = 1.0
_REWRITE_INTERVAL_SECONDS = 15.0  # Long enough that the flush before a checkpoint seldom waits for that limit.


class NonFiniteLossError(UserError):
    """The loss, the gradients or the parameters contain NaN or infinity at `step`."""

    def __init__(self, stage_name: str, step: int) -> None:
        super().__init__(
            f"{stage_name}: the loss or the parameters are not finite at step {step}; the saved checkpoints are valid. "
            "Find the cause with --debug-nans, or lower train.learning_rate in a new run."
        )
        self.step = step


class BatchStatistics(NamedTuple):
    """The size of one step's batch, excluding padding."""

    example_count: int
    token_count: int
    target_token_count: int
    flops: float


@dataclass
class TrainProgress:
    """A stage's cumulative counters. Each checkpoint stores them under these field names."""

    step: int = 0
    examples: int = 0
    tokens: int = 0
    target_tokens: int = 0
    seconds: float = 0.0  # Excludes compilation and dev evaluation.
    unlogged_loss: float = 0.0  # Summed over the steps since the last log record.
    unlogged_tokens: int = 0  # The target tokens of those steps.


class MetricsLogger:
    """Adds each finished step to `progress`, and writes a log record every `log_every` steps and at the last step.

    `peak_flops` is the peak FLOP/s of the whole mesh. If it is None, the records omit the utilization.
    """

    def __init__(
        self,
        stage_directory: epath.Path,
        progress: TrainProgress,
        step_count: int,
        log_every: int,
        peak_flops: float | None,
        tracker_config: TrackerConfig | None,
    ) -> None:
        self._stage_directory = stage_directory
        self._progress = progress
        self._step_count = step_count
        self._log_every = log_every
        self._peak_flops = peak_flops

        self._initial_step = progress.step
        self._initial_seconds = progress.seconds
        self._step_start_time = time.perf_counter()
        self._start_interval()

        # Records after the restored step are dropped, since those steps run again.
        self._records = [record for record in read_jsonl(stage_directory / LOG_FILE) if record["step"] <= progress.step]
        self._submitted_record_count = len(self._records)
        self._write_executor = ThreadPoolExecutor(1)  # A slow disk or bucket must not block a step.
        self._pending_write: Future[None] | None = None
        self._last_rewrite_time = -math.inf
        self._event_writer: EventsWriter | None = None
        self._trackers = None
        if tracker_config and tracker_config.names and multihost.is_primary_process():
            self._trackers = TrackerGroup(stage_directory, tracker_config)
        self._progress_bar = create_progress_bar()
        self._progress_task = self._progress_bar.add_task(
            stage_directory.name, total=step_count, completed=progress.step, note=""
        )

    @contextlib.contextmanager
    def open_outputs(self) -> Iterator[None]:
        """Opens the log, event file, trackers and progress bar during the block. Every process must call it."""
        with multihost.synchronize_processes():
            if multihost.is_primary_process():
                write_records(self._stage_directory / LOG_FILE, self._records, private=False)
                event_directory = self._stage_directory / TENSORBOARD_DIRECTORY
                self._event_writer = open_event_writer(event_directory, first_step=self._progress.step + 1)
        self._step_start_time = time.perf_counter()
        tracker_runs = self._trackers.open_runs() if self._trackers else contextlib.nullcontext()
        with tracker_runs, self._progress_bar, self._write_executor:
            try:
                yield
                self.flush()
            finally:
                if self._event_writer:
                    # The result is ignored, so that an error in `close` cannot mask the block's exception.
                    self._write_executor.submit(self._event_writer.close)

    @contextlib.contextmanager
    def pause_timer(self) -> Iterator[None]:
        """Excludes the block's duration from the training time."""
        start_time = time.perf_counter()
        yield
        self._step_start_time += time.perf_counter() - start_time

    def record_step(self, statistics: BatchStatistics, loss: float, gradient_norm: float, learning_rate: float) -> None:
        """Records a finished step, whose `loss` is summed over target tokens.

        Raises NonFiniteLossError if `loss` or `gradient_norm` is not finite.
        """
        progress = self._progress
        if not math.isfinite(loss + gradient_norm):
            raise NonFiniteLossError(self._stage_directory.name, progress.step + 1)
        self._advance_progress(statistics, loss)

        interval_seconds = progress.seconds - self._interval_start_seconds
        mean_loss = progress.unlogged_loss / progress.unlogged_tokens
        examples_per_second = (progress.examples - self._interval_start_examples) / interval_seconds
        status = f"loss {mean_loss:.3f}, {examples_per_second:.1f} examples/s"
        self._progress_bar.update(self._progress_task, completed=progress.step, note=status)
        if progress.step % self._log_every and progress.step < self._step_count:
            return

        scalars = {
            "loss": mean_loss,
            "learning_rate": learning_rate,
            "gradient_norm": gradient_norm,
            "examples_per_second": examples_per_second,
            "flops_per_second": self._interval_flops / interval_seconds,
        }
        if self._peak_flops:
            scalars["utilisation"] = scalars["flops_per_second"] / self._peak_flops
        self._append_record(scalars)
        progress.unlogged_loss = 0.0
        progress.unlogged_tokens = 0
        self._start_interval()
        if not console.is_terminal:
            self._print_status(status)

    def log_scalars(self, group: str, scalars: dict[str, Any]) -> None:
        """Writes `scalars` to TensorBoard and the trackers at the current step, in the background."""
        if self._trackers:
            self._trackers.log_scalars(group, scalars, self._progress.step)
        if self._event_writer:
            self._write_executor.submit(write_scalars, self._event_writer, group, scalars, self._progress.step)

    def flush(self) -> None:
        """Blocks until every record is in the log file."""
        for _ in range(2):  # First the pending write, then the records that were appended after it started.
            if self._pending_write:
                self._pending_write.result()
            self._submit_write()

    def _start_interval(self) -> None:
        """Resets the baseline of the throughput metrics."""
        self._interval_start_examples = self._progress.examples
        self._interval_start_seconds = self._progress.seconds
        self._interval_flops = 0.0

    def _advance_progress(self, statistics: BatchStatistics, loss: float) -> None:
        now = time.perf_counter()
        progress = self._progress
        progress.step += 1
        progress.examples += statistics.example_count
        progress.tokens += statistics.token_count
        progress.target_tokens += statistics.target_token_count
        progress.seconds += now - self._step_start_time
        progress.unlogged_loss += loss
        progress.unlogged_tokens += statistics.target_token_count
        self._interval_flops += statistics.flops
        self._step_start_time = now

    def _append_record(self, scalars: dict[str, float]) -> None:
        progress = self._progress
        counters = {
            "examples": progress.examples,
            "tokens": progress.tokens,
            "target_tokens": progress.target_tokens,
            "seconds": progress.seconds,
        }
        self._records.append({"step": progress.step, **scalars, **counters})
        self.log_scalars("train", scalars)
        if time.monotonic() - self._last_rewrite_time > _REWRITE_INTERVAL_SECONDS:
            self._submit_write()

    def _print_status(self, status: str) -> None:
        step = self._progress.step
        seconds_per_step = (self._progress.seconds - self._initial_seconds) / (step - self._initial_step)
        remaining_time = timedelta(seconds=round(seconds_per_step * (self._step_count - step)))
        log_info(f"{self._stage_directory.name}: step {step}/{self._step_count}, {status}, {remaining_time} left")

    def _submit_write(self) -> None:
        """Starts writing the new records, unless a write is in progress. Raises the error of a failed write."""
        if self._pending_write and self._pending_write.done():
            finished_write = self._pending_write
            self._pending_write = None
            finished_write.result()
        start = self._submitted_record_count
        end = len(self._records)
        if multihost.is_primary_process() and not self._pending_write and start < end:
            self._pending_write = self._write_executor.submit(self._write_records, start, end)
            self._submitted_record_count = end

    def _write_records(self, start: int, end: int) -> None:
        log_path = self._stage_directory / LOG_FILE
        if self._event_writer:
            self._event_writer.flush()
        if is_remote(log_path):
            time.sleep(max(0, self._last_rewrite_time + _MIN_REWRITE_SECONDS - time.monotonic()))
            write_records(log_path, self._records[:end], private=False)
            self._last_rewrite_time = time.monotonic()
            return
        with open(log_path, "ab") as file:
            file.writelines(encode_jsonl(self._records[start:end]))
