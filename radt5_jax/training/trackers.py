"""Reports a stage's settings and metrics to MLflow or Weights & Biases, and nothing else."""

import contextlib
import importlib.util
import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, Self

from etils import epath

from radt5_jax.artifacts.formats import TRACKERS_FILE
from radt5_jax.config.overrides import flatten_settings
from radt5_jax.config.schema import Recipe
from radt5_jax.console import log_info
from radt5_jax.errors import UserError
from radt5_jax.storage import is_remote, read_json, write_json

_DEFAULT_PROJECT = "radt5"


@dataclass(frozen=True)
class TrackerConfig:
    """The trackers of a stage, and the settings that they receive, by dotted key."""

    names: tuple[str, ...]
    settings: Mapping[str, Any]

    @classmethod
    def from_recipe(cls, recipe: Recipe, stage_name: str) -> Self:
        """Returns the config of `stage_name`. It omits prompts and column names, and the directory part of a path."""
        sections = recipe.model_dump(mode="json", include={"model", "seed", "context", "mesh", "compute"})
        sections |= recipe.stages[stage_name].model_dump(mode="json")
        settings = {
            key: epath.Path(value).name if isinstance(value, str) else value
            for key, value in flatten_settings(sections)
        }
        return cls(recipe.trackers, settings)


class Tracker(Protocol):
    """One stage's run in a tracking service."""

    run_id: str

    def log_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Records each of `scalars` at `step`. After a resume, `step` can be lower than in an earlier call."""

    def close(self, is_finished: bool) -> None:
        """Sends the buffered scalars, and marks the run as finished or interrupted."""


class _MlflowTracker:
    """Uses `MlflowClient`, since `mlflow.start_run` also records the user, the program and its git commit."""

    def __init__(self, stage_directory: epath.Path, settings: Mapping[str, Any], run_id: str | None) -> None:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # The default backs off for several minutes.
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = MlflowClient()
        run = self._find_run(run_id) or self._create_run(_get_run_name(stage_directory))
        self.run_id = run.info.run_id
        self._client.update_run(self.run_id, status="RUNNING")
        # MLflow rejects a second value for a parameter, so a setting that changes on resume keeps its first one.
        params = [Param(key, str(value)) for key, value in settings.items() if key not in run.data.params]
        self._client.log_batch(self.run_id, params=params)

    def log_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        timestamp = round(1000 * time.time())
        self._client.log_batch(self.run_id, [Metric(key, value, timestamp, step) for key, value in scalars.items()])

    def close(self, is_finished: bool) -> None:
        self._client.set_terminated(self.run_id, "FINISHED" if is_finished else "KILLED")

    def _find_run(self, run_id: str | None) -> Any:
        from mlflow import MlflowException

        try:
            run = self._client.get_run(run_id) if run_id else None
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        return run if run and run.info.lifecycle_stage == "active" else None

    def _create_run(self, run_name: str) -> Any:
        experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _DEFAULT_PROJECT)
        experiment = self._client.get_experiment_by_name(experiment_name)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(experiment_name)
        return self._client.create_run(experiment_id, run_name=run_name)


class _WandbTracker:
    """Turns off all that W&B collects by default: console output, code, packages, host details and crash reports."""

    def __init__(self, stage_directory: epath.Path, settings: Mapping[str, Any], run_id: str | None) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        import wandb

        default_directory = tempfile.gettempdir() if is_remote(stage_directory) else str(stage_directory)
        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", _DEFAULT_PROJECT),
            dir=os.environ.get("WANDB_DIR", default_directory),
            name=_get_run_name(stage_directory),
            id=run_id,
            resume="allow" if run_id else None,
            reinit="create_new",  # A calling program's own run stays open.
            config=dict(settings),
            allow_val_change=True,
            settings=wandb.Settings(
                console="off",
                save_code=False,
                disable_code=True,
                disable_git=True,
                host="radt5",
                quiet=True,
                finish_timeout=60,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            ),
        )
        self.run_id = self._run.id
        self._run.define_metric("*", step_metric="step")  # W&B's own step counter cannot go back to a checkpoint.

    def log_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        self._run.log({"step": step, **scalars})

    def close(self, is_finished: bool) -> None:
        self._run.finish(exit_code=0 if is_finished else 1)


def _get_run_name(stage_directory: epath.Path) -> str:
    return f"{stage_directory.parent.name}/{stage_directory.name}"


def validate_trackers(names: Sequence[str]) -> None:
    """Raises UserError if the library of one of the trackers `names` is not installed."""
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise UserError(f"trackers lists {name}, which is not installed; install radt5-jax[{name}]")


class TrackerGroup:
    """Calls a stage's trackers in a background thread. One that fails is dropped with a warning; training goes on."""

    def __init__(self, stage_directory: epath.Path, config: TrackerConfig) -> None:
        self._stage_directory = stage_directory
        self._config = config
        self._trackers: dict[str, Tracker] = {}
        self._executor = ThreadPoolExecutor(1)

    @contextlib.contextmanager
    def open_runs(self) -> Iterator[None]:
        """Creates the stage's run in each tracker, or resumes the one in `trackers.json`, for the block."""
        is_finished = False
        with self._executor:
            for name in dict.fromkeys(self._config.names):
                self._executor.submit(self._open_run, name)
            try:
                yield
                is_finished = True
            finally:
                self._executor.submit(self._close_runs, is_finished)

    def log_scalars(self, group: str, scalars: Mapping[str, float], step: int) -> None:
        """Sends each of `scalars` at `step`, under the key `group/name`. It does not block."""
        values = {f"{group}/{name}": float(value) for name, value in scalars.items()}
        self._executor.submit(self._send_scalars, values, step)

    def _open_run(self, name: str) -> None:
        path = self._stage_directory / TRACKERS_FILE
        with self._drop_on_error(name):
            run_ids = read_json(path) if path.exists() else {}
            tracker_class = _MlflowTracker if name == "mlflow" else _WandbTracker
            self._trackers[name] = tracker_class(self._stage_directory, self._config.settings, run_ids.get(name))
            write_json(path, run_ids | {name: self._trackers[name].run_id})

    def _send_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._drop_on_error(name):
                tracker.log_scalars(scalars, step)

    def _close_runs(self, is_finished: bool) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._drop_on_error(name):
                tracker.close(is_finished)

    @contextlib.contextmanager
    def _drop_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The libraries and their backends share no error type.
            self._trackers.pop(name, None)
            cause = str(error).partition("\n")[0][:200]
            log_info(f"warning: {self._stage_directory.name}: continuing without the tracker {name}: {cause}")
