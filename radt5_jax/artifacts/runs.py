"""Reads run and grid directories: their manifests, and the files that each stage writes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from etils import epath

from radt5_jax.artifacts.formats import (
    CHECKPOINTS_DIRECTORY,
    GRID_MANIFEST,
    PREDICTIONS_DIRECTORY,
    RESULT_FILE,
    RUN_MANIFEST,
    DirectoryKind,
    detect_directory_kind,
    read_manifest,
)
from radt5_jax.config.schema import Recipe, StageConfig
from radt5_jax.config.section import validate_config
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike, get_absolute_path, read_json, read_jsonl


@dataclass(frozen=True)
class Run:
    """A run directory and its manifest."""

    path: epath.Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Returns the run at `path`. Raises UserError if its manifest is missing or invalid."""
        run_directory = get_absolute_path(path)
        if not (run_directory / RUN_MANIFEST).exists():
            raise UserError(f"{path} is not a run directory: it has no {RUN_MANIFEST}")
        return cls(run_directory, read_manifest(run_directory / RUN_MANIFEST))

    @cached_property
    def recipe(self) -> Recipe:
        """The resolved recipe that the manifest stores."""
        return validate_config(Recipe, self.manifest["recipe"], str(self.path / RUN_MANIFEST), is_stored=True)

    def read(self, stage: str, name: str) -> Any:
        """Returns the parsed file `name` of `stage`. A missing JSON file gives None, and a missing JSONL file []."""
        path = self.path / stage / name
        if name.endswith(".jsonl"):
            return read_jsonl(path)
        return read_json(path) if path.exists() else None

    def results(self) -> dict[str, dict[str, Any]]:
        """Returns the result of each finished stage by stage name, in recipe order."""
        return {stage: result for stage in self.recipe.stages if (result := self.read(stage, RESULT_FILE))}

    def has_progress(self) -> bool:
        """Returns whether any stage has a result or a checkpoint."""
        return any(map(self.has_stage_progress, self.recipe.stages))

    def has_stage_progress(self, stage: str) -> bool:
        """Returns whether `stage` has a result or a checkpoint."""
        directory = self.path / stage
        return (directory / RESULT_FILE).exists() or any(directory.glob(f"{CHECKPOINTS_DIRECTORY}/*"))

    @property
    def index_keys(self) -> list[str]:
        """The keys of the data files in the retrieval index, or [] if the run has none."""
        if not self.manifest.get("index"):
            return []
        train_keys = [key for key in self.manifest["data"] if key.startswith("summarize/train")]
        return self.manifest.get("index_files", train_keys)  # Release 0.1 did not store them.

    def list_selection_keys(self, stage: str) -> list[str]:
        """Returns the keys of the dev files that select the checkpoint of `stage`. Later imports do not add to them."""
        dev_keys = list_dev_keys(self.recipe.stages[stage], self.manifest["data"])
        return self.manifest.get("selection_files", {}).get(stage, dev_keys)  # Release 0.1 did not store them.

    def compute_dev_score(self) -> float:
        """Returns the mean, over the tasks with dev scores, of the best stage's score. It is -inf if there are none."""
        results = self.results().values()
        task_scores = [
            max((_compute_task_dev_score(result, task) for result in results), default=-math.inf)
            for task in self.recipe.used_tasks
        ]
        return fmean([score for score in task_scores if score > -math.inf] or [-math.inf])


@dataclass(frozen=True)
class Grid:
    """A grid directory and its member runs."""

    path: epath.Path
    runs: list[Run]

    def results(self) -> dict[str, dict[str, Any]]:
        """Returns the result of each finished stage, keyed by `member/stage`."""
        return {f"{run.path.name}/{stage}": result for run in self.runs for stage, result in run.results().items()}

    @property
    def winners(self) -> list[Run]:
        """The member with the best dev score. If the grid varies the seed, it is one member for each seed."""
        return select_winning_runs(self.runs)


def open_started_run(directory: epath.Path) -> Run | None:
    """Returns the run in `directory` if it has a result or a checkpoint, and otherwise None."""
    if detect_directory_kind(directory) is not DirectoryKind.RUN:
        return None
    run = Run.open(directory)
    return run if run.has_progress() else None


def list_dev_keys(stage: StageConfig, file_keys: Iterable[str]) -> list[str]:
    """Returns those of `file_keys` that are dev files of `stage.tasks`."""
    prefixes = tuple(f"{task}/dev" for task in stage.tasks)
    return [key for key in file_keys if key.startswith(prefixes)]


def get_predictions_path(directory: epath.Path, file_key: str) -> epath.Path:
    """Returns the path in `directory` of the predictions for the data file `file_key`, such as `nli/dev`."""
    return directory / PREDICTIONS_DIRECTORY / f"{file_key.replace('/', '.')}.jsonl"


def read_grid_member_names(grid_directory: epath.Path) -> list[str]:
    """Returns the subdirectory names of the runs in `grid_directory`. Raises UserError if its manifest is invalid."""
    return read_manifest(grid_directory / GRID_MANIFEST)["members"]


def open_runs(path: PathLike) -> list[Run]:
    """Returns the run at `path`, or the member runs if `path` is a grid.

    Raises UserError if `path` is neither, or if a member has not started.
    """
    directory = get_absolute_path(path)
    if detect_directory_kind(directory) is not DirectoryKind.GRID:
        return [Run.open(path)]
    run_directories = [directory / name for name in read_grid_member_names(directory)]
    pending_count = sum(detect_directory_kind(member) is not DirectoryKind.RUN for member in run_directories)
    if pending_count:
        raise UserError(
            f"{pending_count} members of {path} have not begun; resume the grid, or pass its members individually"
        )
    return [Run.open(run_directory) for run_directory in run_directories]


def select_winning_runs(runs: Sequence[Run]) -> list[Run]:
    """Returns those of `runs` whose settings have the best dev score, averaged over seeds. A tie goes to the first.

    Seeds are replicas of one setting, so they do not compete. Without dev scores, it returns all of `runs`.
    """
    replicas = defaultdict(list)
    for run in runs:
        replicas[run.recipe.model_dump_json(exclude={"seed"})].append(run)
    scores = {settings: fmean(run.compute_dev_score() for run in group) for settings, group in replicas.items()}
    best_settings = max(scores, key=scores.__getitem__)
    return replicas[best_settings] if scores[best_settings] > -math.inf else list(runs)


def select_best_stage(results: Mapping[str, dict], stages: Mapping[str, StageConfig], task: str) -> str:
    """Returns the key in `results` of the stage with the best mean headline metric on the dev files of `task`.

    Ties, as when there are no dev files, go to the last stage that trained on `task`, or else to the last stage.
    """

    def rank_stage(stage_name: str) -> tuple[float, bool]:
        stage = stages[stage_name]
        is_trained = stage.is_training_stage and task in stage.mixed_tasks
        return _compute_task_dev_score(results[stage_name], task), is_trained

    return max(reversed(list(results)), key=rank_stage)


def select_best_run_and_stage(runs: Sequence[Run], task: str) -> tuple[Run, str]:
    """Returns the run and the stage name that `select_best_stage` selects among the finished stages of `runs`.

    Only the winning runs are considered. Raises UserError if a run has no finished stage.
    """
    for run in runs:
        if not run.results():
            raise UserError(f"no stage of {run.path} has finished; pass RUN/STAGE to load its latest checkpoint")
    candidates = {}
    results = {}
    stages = {}
    for run in select_winning_runs(runs):
        for stage_name, result in run.results().items():
            key = str(run.path / stage_name)
            candidates[key] = (run, stage_name)
            results[key] = result
            stages[key] = run.recipe.stages[stage_name]
    return candidates[select_best_stage(results, stages, task)]


def _compute_task_dev_score(result: Mapping[str, Any], task: str) -> float:
    """Returns the mean headline metric of a stage's `result` on the dev files of `task`, or -inf if it has none."""
    dev_scores = [
        scores["metrics"][scores["headline"][0]]["value"] or 0.0
        for file_key, scores in result["scores"].items()
        if file_key.startswith(f"{task}/dev")
    ]
    return fmean(dev_scores or [-math.inf])
