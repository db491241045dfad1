"""Tables across runs, with the seeds of one recipe pooled: the run comparison, and tables 5.3 to 5.7 of the thesis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from radt5_jax.artifacts.runs import Run
from radt5_jax.evaluation.bootstrap import Estimate
from radt5_jax.evaluation.comparison import summarize_seeds
from radt5_jax.evaluation.scores import Scores, find_best_baseline
from radt5_jax.reports.score_tables import format_name
from radt5_jax.reports.stage_tables import get_task_name, select_final_files
from radt5_jax.reports.table import Cell, NumericCell, ResultTable

_SHORT_TASK_METRICS = {"paraphrase": ("macro_f1", "accuracy"), "sts": ("pearson",), "nli": ("macro_f1", "accuracy")}
_ROUGE_TYPES_BY_TABLE = {"5.5": "rouge1", "5.6": "rouge2", "5.7": "rougeL"}
_OBSERVATION_SLICE_PREFIX = "observation="
_UNCERTAINTY_NOTE = "Brackets show 95% bootstrap intervals, and ± the standard deviation over seeds."


class _MetricColumn(NamedTuple):
    """A table column that shows one metric on one data file."""

    heading: str
    file_key: str
    metric_name: str


@dataclass(frozen=True)
class System:
    """One stage of a recipe, with its scores under each training seed."""

    name: str
    scores_by_seed: list[Mapping[str, Scores]]  # Per seed: file key -> scores

    def has_scores(self, file_keys: Sequence[str]) -> bool:
        """Returns whether the system was scored on any of `file_keys`."""
        return any(key in self.scores_by_seed[0] for key in file_keys)

    def build_cell(self, file_key: str, get_estimate: Callable[[Scores], Estimate | None]) -> NumericCell:
        """Returns the estimate that `get_estimate` selects from the scores of `file_key`.

        With several seeds, the cell has their mean and standard deviation instead of an interval.
        """
        file_scores = [seed_scores[file_key] for seed_scores in self.scores_by_seed if file_key in seed_scores]
        estimates = [estimate for estimate in map(get_estimate, file_scores) if estimate]
        if len(estimates) < 2:
            return NumericCell.from_estimate(estimates[0] if estimates else None)
        summary = summarize_seeds([estimate["value"] for estimate in estimates])
        return NumericCell(summary["mean"], standard_deviation=summary["sd"])


def find_systems(runs: Mapping[str, Run]) -> list[System]:
    """Returns a system for each finished stage of `runs`, which are keyed by name. Seed replicas are pooled."""
    groups = _group_seed_replicas(runs)
    systems = []
    for group in groups:
        run_results = [run.results() for run in group.values()]
        first_run_name = next(iter(group))
        prefix = f"{first_run_name}/" if len(groups) > 1 else ""
        for stage in dict.fromkeys(stage for results in run_results for stage in results):
            scores_by_seed = [results[stage]["scores"] for results in run_results if stage in results]
            suffix = f" ({len(scores_by_seed)} seeds)" if len(scores_by_seed) > 1 else ""
            systems.append(System(prefix + stage + suffix, scores_by_seed))
    return systems


def build_run_comparison_table(systems: Sequence[System]) -> ResultTable:
    """Returns the first primary metric of each of `systems` on each final file."""
    columns = [
        _make_metric_column(file_key, scores["headline"][0])
        for file_key, scores in _collect_final_scores(systems).items()
    ]
    header = ["stage", *(column.heading for column in columns)]
    return ResultTable("Run comparison", header, _build_system_rows(systems, columns), _UNCERTAINTY_NOTE)


def has_thesis_tasks(systems: Sequence[System]) -> bool:
    """Returns whether `systems` were scored, as in the thesis, on summaries and on at least one of its other tasks."""
    task_names = set(map(get_task_name, _collect_final_scores(systems)))
    return "summarize" in task_names and not task_names.isdisjoint({"chex", *_SHORT_TASK_METRICS})


def build_thesis_tables(systems: Sequence[System]) -> dict[str, ResultTable]:
    """Returns the thesis's tables for `systems`, by table number. Tables of tasks without scores are omitted."""
    final_scores = _collect_final_scores(systems)

    def list_file_keys(task_name: str) -> list[str]:
        return [key for key in final_scores if get_task_name(key) == task_name]

    tables = {}
    if chex_keys := list_file_keys("chex"):
        tables["5.3"] = _build_observation_table(systems, {key: final_scores[key] for key in chex_keys})

    columns = [
        _make_metric_column(file_key, metric_name)
        for task_name, metric_names in _SHORT_TASK_METRICS.items()
        for file_key in list_file_keys(task_name)
        for metric_name in metric_names
    ]
    if columns:
        tables["5.4"] = _build_metric_table("Short tasks", systems, final_scores, columns)

    if summary_keys := list_file_keys("summarize"):
        for table_number, rouge_type in _ROUGE_TYPES_BY_TABLE.items():
            tables[table_number] = _build_metric_table(
                f"Summaries, {format_name(rouge_type)}",
                systems,
                final_scores,
                columns=_make_rouge_columns(summary_keys, rouge_type),
                note="Means over examples, with stemming. ",
            )
    return tables


def _group_seed_replicas(runs: Mapping[str, Run]) -> list[dict[str, Run]]:
    groups: list[dict[str, Run]] = []
    for name, run in runs.items():
        for group in groups:
            if all(_is_seed_replica(run, member) for member in group.values()):
                group[name] = run
                break
        else:
            groups.append({name: run})
    return groups


def _is_seed_replica(run_a: Run, run_b: Run) -> bool:
    """Returns whether the runs have the same recipe and data, and different seeds."""
    return (
        run_a.recipe.model_dump(exclude={"seed"}) == run_b.recipe.model_dump(exclude={"seed"})
        and run_a.manifest["data"] == run_b.manifest["data"]
        and run_a.recipe.seed != run_b.recipe.seed
    )


def _collect_final_scores(systems: Sequence[System]) -> dict[str, Scores]:
    """Returns, for each final file, the scores of the last of `systems` that was scored on it."""
    latest_scores: dict[str, Scores] = {}
    for system in systems:
        for seed_scores in system.scores_by_seed:
            latest_scores.update(seed_scores)
    return {key: latest_scores[key] for key in select_final_files(list(latest_scores))}


def _make_metric_column(file_key: str, metric_name: str) -> _MetricColumn:
    return _MetricColumn(f"{file_key}\n{format_name(metric_name)}", file_key, metric_name)


def _make_rouge_columns(file_keys: Sequence[str], rouge_type: str) -> list[_MetricColumn]:
    metric_names = {"precision": f"{rouge_type}_precision", "recall": f"{rouge_type}_recall", "F": rouge_type}
    return [
        _MetricColumn(f"{file_key}\n{heading}" if len(file_keys) > 1 else heading, file_key, metric_name)
        for file_key in file_keys
        for heading, metric_name in metric_names.items()
    ]


def _get_metric_estimate(metric_name: str, scores: Scores) -> Estimate | None:
    return scores["metrics"].get(metric_name)


def _get_slice_accuracy(slice_name: str, scores: Scores) -> Estimate | None:
    slice_scores = scores["slices"].get(slice_name)
    return slice_scores["metrics"]["accuracy"] if slice_scores else None


def _build_metric_table(
    title: str,
    systems: Sequence[System],
    final_scores: Mapping[str, Scores],
    columns: Sequence[_MetricColumn],
    note: str = "",
) -> ResultTable:
    """Returns a table with a row for each system and each baseline."""
    header = ["stage", *(column.heading for column in columns)]
    rows = _build_system_rows(systems, columns) + _build_baseline_rows(final_scores, columns)
    file_keys = dict.fromkeys(column.file_key for column in columns)
    example_counts = ", ".join(f"{key} n = {final_scores[key]['n']:,}" for key in file_keys)
    return ResultTable(title, header, rows, f"{example_counts}. {note}{_UNCERTAINTY_NOTE}")


def _build_system_rows(systems: Sequence[System], columns: Sequence[_MetricColumn]) -> list[list[Cell]]:
    file_keys = [column.file_key for column in columns]
    rows: list[list[Cell]] = []
    for system in systems:
        if system.has_scores(file_keys):
            cells = [
                system.build_cell(column.file_key, partial(_get_metric_estimate, column.metric_name))
                for column in columns
            ]
            rows.append([system.name, *cells])
    return rows


def _build_baseline_rows(final_scores: Mapping[str, Scores], columns: Sequence[_MetricColumn]) -> list[list[Cell]]:
    rows = []
    for baseline in dict.fromkeys(name for column in columns for name in final_scores[column.file_key]["baselines"]):
        row: list[Cell] = [format_name(baseline)]
        for column in columns:
            baseline_scores = final_scores[column.file_key]["baselines"].get(baseline)
            estimate = _get_metric_estimate(column.metric_name, baseline_scores) if baseline_scores else None
            row.append(NumericCell.from_estimate(estimate, style="baseline"))
        rows.append(row)
    return rows


def _build_observation_table(systems: Sequence[System], scores_by_file: Mapping[str, Scores]) -> ResultTable:
    """Returns a table with a row for each observation and a column for each system."""
    systems = [system for system in systems if system.has_scores(list(scores_by_file))]
    rows: list[list[Cell]] = []
    for file_key, scores in scores_by_file.items():
        best_baseline = find_best_baseline(scores)
        suffix = f" ({file_key})" if len(scores_by_file) > 1 else ""
        for slice_name, slice_scores in scores["slices"].items():
            if not slice_name.startswith(_OBSERVATION_SLICE_PREFIX):
                continue
            get_accuracy = partial(_get_slice_accuracy, slice_name)
            cells = [system.build_cell(file_key, get_accuracy) for system in systems]
            baseline_accuracy = get_accuracy(scores["baselines"][best_baseline]) if best_baseline else None
            cells.append(NumericCell.from_estimate(baseline_accuracy, style="baseline"))
            rows.append([slice_name.removeprefix(_OBSERVATION_SLICE_PREFIX) + suffix, slice_scores["n"], *cells])
    header = ["observation", "n", *(system.name for system in systems), "best baseline"]
    note = (
        f"Agreement with the labels of {', '.join(scores_by_file)}; teacher agreement where a labeller made them. "
        f"{_UNCERTAINTY_NOTE}"
    )
    return ResultTable("Accuracy by observation", header, rows, note)
