"""The training loop of one stage: resume, step, checkpoint and evaluate."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from jax import Array

from radt5_jax.artifacts.formats import CHECKPOINTS_DIRECTORY, DEV_LOG_FILE, TENSORBOARD_DIRECTORY
from radt5_jax.batching.collate import Batch, prefetch_batches
from radt5_jax.config.schema import TrainConfig
from radt5_jax.console import log_info
from radt5_jax.distributed import accelerators, multihost
from radt5_jax.errors import PreemptedError
from radt5_jax.storage import read_jsonl, write_records
from radt5_jax.training.checkpoints import CheckpointStore, select_best_step
from radt5_jax.training.metrics import BatchStatistics, MetricsLogger, NonFiniteLossError, TrainProgress
from radt5_jax.training.optimizer import compute_learning_rate
from radt5_jax.training.preemption import PreemptionHandler
from radt5_jax.training.resuming import restore_train_state, save_train_state
from radt5_jax.training.step import CONTROL_FLAG_COUNT, StepOutput, TrainState, TrainStep
from radt5_jax.training.trackers import TrackerConfig


@dataclass(frozen=True)
class TrainLoopConfig:
    """The settings and callbacks through which the loop trains a stage."""

    stage_directory: epath.Path
    train: TrainConfig
    train_step: TrainStep
    step_count: int
    eval_every: int
    loss_divisor: float
    abstract_batches: list[Batch]  # One for each shape that `make_batch` returns.
    make_batch: Callable[[int], tuple[Batch, BatchStatistics]]  # Takes the zero-based step index.
    load_initial_params: Callable[[], dict[str, Array]]  # A resumed loop calls it only if some are frozen.
    # Takes the step and its parameters. Returns the dev `score`, and under `scores` the metrics of each file.
    evaluate_dev: Callable[[int, dict[str, Array]], dict[str, Any]] | None = None
    profile_steps: range | None = None  # One-based.
    trackers: TrackerConfig | None = None


class _PendingStep(NamedTuple):
    """A dispatched step whose output has not been read from the device."""

    statistics: BatchStatistics
    output: StepOutput
    learning_rate: float


def run_train_loop(config: TrainLoopConfig, preemption: PreemptionHandler) -> int:
    """Trains from the latest valid checkpoint to `config.step_count`, and returns the step that `train.keep` selects.

    Raises PreemptedError, after saving, if `preemption` receives a signal. Raises UserError if the loss is not finite
    or a save fails.
    """
    with multihost.synchronize_processes():
        checkpoints = CheckpointStore(config.stage_directory / CHECKPOINTS_DIRECTORY, delete_incomplete=True)
    loop = _TrainLoop(config, preemption, checkpoints, *_prepare_training(config, checkpoints))
    loop.run_steps()

    checkpoints.delete_unretained_steps(loop.dev_scores)
    if config.train.keep == "best":
        return select_best_step(checkpoints.list_steps(), loop.dev_scores)
    return loop.step


class _TrainLoop:
    """The mutable state of `run_train_loop`. Steps are one-based: checkpoint N holds the state after step N."""

    def __init__(
        self,
        config: TrainLoopConfig,
        preemption: PreemptionHandler,
        checkpoints: CheckpointStore,
        state: TrainState,
        frozen_params: dict[str, Array],
        progress: TrainProgress,
    ) -> None:
        self._config = config
        self._preemption = preemption
        self._checkpoints = checkpoints
        self._state = state
        self._frozen_params = frozen_params
        self._progress = progress
        self._partitioner = config.train_step.objective.partitioner
        device_flops = accelerators.get_peak_flops(self._partitioner.first_device.device_kind)
        peak_flops = device_flops * self._partitioner.mesh.size if device_flops else None
        self._metrics = MetricsLogger(
            config.stage_directory, progress, config.step_count, config.train.log_every, peak_flops, config.trackers
        )
        dev_records = read_jsonl(config.stage_directory / DEV_LOG_FILE)
        self._dev_records = [record for record in dev_records if record["step"] <= progress.step]
        self._pending_steps: deque[_PendingStep] = deque()
        self._last_save_time = time.monotonic()
        # The flags seldom change, so a step reuses their device array instead of copying one to each device.
        self._control_flag_arrays: dict[tuple[int, bool], Array] = {}

    @property
    def step(self) -> int:
        return self._progress.step

    @property
    def dev_scores(self) -> dict[int, float]:
        return {record["step"]: record["score"] for record in self._dev_records}

    def run_steps(self) -> None:
        """Runs the remaining steps. A step is saved before it is evaluated, so an interrupted evaluation loses none."""
        config = self._config
        step_indices = range(self._progress.step, config.step_count)
        with self._metrics.open_outputs(), contextlib.ExitStack() as profiler, _finalize_checkpoints(self._checkpoints):
            self._evaluate_if_due()
            batches = prefetch_batches(config.make_batch, step_indices)
            for step_index, (batch, statistics) in zip(step_indices, batches, strict=True):
                if self._has_stopped_improving():
                    log_info(
                        f"{config.stage_directory.name}: stopping early at step {self.step} of {config.step_count}, "
                        f"after train.early_stopping_evals={config.train.early_stopping_evals} without a better score"
                    )
                    break
                step = step_index + 1
                if config.profile_steps and step == config.profile_steps[0]:
                    profiler.enter_context(jax.profiler.trace(str(config.stage_directory / TENSORBOARD_DIRECTORY)))

                self._dispatch_step(step_index, batch, statistics)
                # The device runs this step while the host reads the output of the previous one.
                signal_number, is_save_overdue = self._collect_steps(max_pending=1)
                self._checkpoints.raise_if_save_failed()

                if config.profile_steps and step == config.profile_steps[-1]:
                    jax.block_until_ready(self._state)
                    profiler.close()

                if signal_number or is_save_overdue or self._is_save_due(step):
                    latest_signal_number, _ = self._collect_steps(max_pending=0)
                    self._save_checkpoint()
                    if signal_number or latest_signal_number:
                        raise PreemptedError(max(signal_number, latest_signal_number))
                    self._evaluate_if_due()

    def _has_stopped_improving(self) -> bool:
        """Returns whether the last `train.early_stopping_evals` dev scores are all at or below an earlier one."""
        max_count = self._config.train.early_stopping_evals
        if max_count is None or len(self._dev_records) <= max_count:
            return False
        scores = list(self.dev_scores.values())
        return max(scores[-max_count:]) <= max(scores[:-max_count])

    def _dispatch_step(self, step_index: int, batch: Batch, statistics: BatchStatistics) -> None:
        config = self._config
        is_save_overdue = time.monotonic() - self._last_save_time > 60 * config.train.checkpoint_minutes
        flags = (self._preemption.signal_number, is_save_overdue)
        if flags not in self._control_flag_arrays:
            self._control_flag_arrays[flags] = self._partitioner.make_per_device_array(np.array(flags, np.int32))
        control_flags = self._control_flag_arrays[flags]
        learning_rate = compute_learning_rate(config.train, step_index, config.step_count)
        self._state, output = config.train_step(
            self._state, batch, learning_rate, config.loss_divisor, control_flags, self._frozen_params
        )
        self._pending_steps.append(_PendingStep(statistics, output, learning_rate))

    def _collect_steps(self, max_pending: int) -> list[int]:
        """Records the oldest steps until `max_pending` remain. Returns the maximum of their control flags."""
        control_flags = np.zeros(CONTROL_FLAG_COUNT, int)
        while len(self._pending_steps) > max_pending:
            statistics, device_output, learning_rate = self._pending_steps.popleft()
            output = jax.device_get(device_output)
            self._metrics.record_step(statistics, float(output.loss), float(output.gradient_norm), learning_rate)
            control_flags = np.maximum(control_flags, output.control_flags)
        return control_flags.tolist()

    def _is_save_due(self, step: int) -> bool:
        config = self._config
        return step % config.train.checkpoint_every == 0 or step == config.step_count or self._is_evaluation_due(step)

    def _save_checkpoint(self) -> None:
        if self.step == self._config.step_count:
            self._state = TrainState(self._state.params, None)  # No later step reads the optimizer state.
        self._metrics.flush()
        try:
            save_train_state(self._checkpoints, self._state, self._progress, self.dev_scores)
        except FloatingPointError:
            raise NonFiniteLossError(self._config.stage_directory.name, self.step) from None
        self._last_save_time = time.monotonic()

    def _is_evaluation_due(self, step: int) -> bool:
        config = self._config
        if config.evaluate_dev is None:
            return False
        # A periodic evaluation shortly before the final one is not worth its time.
        is_near_end = config.step_count - step <= config.eval_every // 4
        return step == config.step_count or (step > 0 and step % config.eval_every == 0 and not is_near_end)

    def _evaluate_if_due(self) -> None:
        config = self._config
        step = self._progress.step
        if not self._is_evaluation_due(step) or step in self.dev_scores:
            return
        assert config.evaluate_dev is not None
        with self._metrics.pause_timer():
            record = {"step": step, **config.evaluate_dev(step, self._frozen_params | self._state.params)}
        self._dev_records.append(record)
        for file_key, metrics in record["scores"].items():
            self._metrics.log_scalars(file_key, metrics)
        log_info(f"{config.stage_directory.name}: step {step}, dev score {record['score']:.4f}")
        if multihost.is_primary_process():
            write_records(config.stage_directory / DEV_LOG_FILE, self._dev_records, private=False)


def _prepare_training(
    config: TrainLoopConfig, checkpoints: CheckpointStore
) -> tuple[TrainState, dict[str, Array], TrainProgress]:
    """Returns the latest valid checkpoint or else the initial state, and the frozen params. Meanwhile it compiles."""
    stage_name = config.stage_directory.name
    needs_compilation = config.step_count not in checkpoints.list_steps() and not jax.config.values["jax_disable_jit"]
    abstract_state = config.train_step.make_abstract_state()
    start_time = time.perf_counter()
    with ThreadPoolExecutor(1) as executor:
        compilation = executor.submit(config.train_step.compile, config.abstract_batches) if needs_compilation else None
        restored = restore_train_state(checkpoints, abstract_state, config.step_count)
        needs_initial_params = not restored or config.train_step.objective.frozen_names
        params, frozen_params = config.train_step.split_params(
            config.load_initial_params() if needs_initial_params else {}
        )
        if restored:
            state, progress = restored
            log_info(f"{stage_name}: resuming at step {progress.step} of {config.step_count}")
        else:
            state, progress = config.train_step.initialize_state(params), TrainProgress()
    if compilation:
        compilation.result()
        log_info(f"{stage_name}: compiled in {time.perf_counter() - start_time:.1f} s")
    return state, frozen_params, progress


@contextlib.contextmanager
def _finalize_checkpoints(checkpoints: CheckpointStore) -> Iterator[None]:
    """Waits for the pending save on any exit. Quarantines a checkpoint whose parameters produced a non-finite loss."""
    try:
        yield
    except NonFiniteLossError as error:
        checkpoints.wait_until_saved()
        if error.step - 1 in checkpoints.list_steps():
            checkpoints.quarantine_step(error.step - 1)
        raise
    finally:
        checkpoints.wait_until_saved()
