"""The table of a run's stages against its tasks, which shows each stage's improvements and regressions.

A file key, such as `nli/dev.radnli`, identifies a data file by its task, its split and an optional corpus name.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from radt5_jax.config.schema import StageConfig
from radt5_jax.evaluation.scores import Scores, find_best_baseline
from radt5_jax.reports.score_tables import format_name
from radt5_jax.reports.table import Cell, NumericCell, ResultTable

StageResults = Mapping[str, dict]  # Stage name -> the content of its result.json


def get_task_name(file_key: str) -> str:
    """Returns the task of `file_key`: `nli` for `nli/dev.radnli`."""
    return file_key.split("/")[0]


def get_split(file_key: str) -> str:
    """Returns the split of `file_key`: `dev` for `nli/dev.radnli`."""
    return file_key.split("/")[1].split(".")[0]


def collect_latest_scores(results: StageResults) -> dict[str, Scores]:
    """Returns, by file key, the scores from the last stage in `results` that scored the file."""
    return {file_key: scores for result in results.values() for file_key, scores in result["scores"].items()}


def select_final_files(file_keys: Sequence[str]) -> list[str]:
    """Returns the test files in `file_keys`, and the dev files of the tasks that have no test file."""
    tested_tasks = {get_task_name(key) for key in file_keys if get_split(key) == "test"}
    return [key for key in file_keys if get_split(key) == "test" or get_task_name(key) not in tested_tasks]


def build_stage_table(
    title: str, results: StageResults, file_keys: Sequence[str], stages: Mapping[str, StageConfig]
) -> ResultTable:
    """Returns the first primary metric of each stage in `results` on each of `file_keys`, and the best baselines.

    The cells of a stage that is in `stages` also have a style and the change from the parent stage.
    """
    latest_scores = collect_latest_scores(results)
    header = ["stage"]
    for key in file_keys:
        scores = latest_scores[key]
        header.append(f"{key}\n{format_name(scores['headline'][0])}\nn = {scores['n']:,}")
    rows: list[list[Cell]] = [
        [stage, *(_build_stage_cell(results, stages, stage, key) for key in file_keys)] for stage in results
    ]

    note = "95% intervals."
    best_baselines = {key: find_best_baseline(latest_scores[key]) for key in file_keys}
    if any(best_baselines.values()):
        rows.append(["baseline", *(_build_baseline_cell(latest_scores[key], best_baselines[key]) for key in file_keys)])
        note += f" Best trivial baselines: {_describe_baselines(best_baselines)}."
    return ResultTable(title, header, rows, note)


def _describe_baselines(best_baselines: Mapping[str, str | None]) -> str:
    """Lists each baseline with the files on which it is the best."""
    keys_by_baseline = defaultdict(list)
    for file_key, baseline in best_baselines.items():
        if baseline:
            keys_by_baseline[baseline].append(file_key)
    return "; ".join(f"{format_name(baseline)} ({', '.join(keys)})" for baseline, keys in keys_by_baseline.items())


def _build_baseline_cell(scores: Scores, baseline: str | None) -> NumericCell:
    if baseline is None:
        return NumericCell()
    return NumericCell.from_estimate(scores["baselines"][baseline]["metrics"][scores["headline"][0]], style="baseline")


def _build_primary_cell(result: dict, file_key: str) -> NumericCell:
    scores = result["scores"].get(file_key)
    return NumericCell.from_estimate(scores["metrics"][scores["headline"][0]] if scores else None)


def _find_parent_stage(stages: Mapping[str, StageConfig], stage: str) -> str | None:
    """Returns the stage that `stage` is initialized from, or else the stage that only evaluates the base model."""
    base_stages = (name for name, config in stages.items() if not config.is_training_stage and config.init is None)
    return stages[stage].init or next(base_stages, None)


def _build_stage_cell(
    results: StageResults, stages: Mapping[str, StageConfig], stage: str, file_key: str
) -> NumericCell:
    cell = _build_primary_cell(results[stage], file_key)
    value = cell.value
    if stage not in stages or value is None:
        return cell
    if stages[stage].is_training_stage and get_task_name(file_key) in stages[stage].mixed_tasks:
        cell = replace(cell, style="trained")

    parent = _find_parent_stage(stages, stage)
    if parent is None or parent == stage or parent not in results:
        return cell
    parent_cell = _build_primary_cell(results[parent], file_key)
    if parent_cell.value is None or parent_cell.low is None:
        return cell
    has_regressed = value < parent_cell.low
    return replace(cell, change=value - parent_cell.value, style="regressed" if has_regressed else cell.style)
