"""Renders the self-contained HTML report for one or more runs."""

from collections.abc import Mapping
from typing import Any

from etils import epath
from jinja2 import Environment, PackageLoader, StrictUndefined

from radt5_jax.artifacts.formats import DEV_LOG_FILE, LOG_FILE, PLAN_FILE
from radt5_jax.artifacts.runs import Run, get_predictions_path, select_best_stage
from radt5_jax.evaluation.scores import Scores
from radt5_jax.reports.charts import plot_length_histograms, plot_training_curves
from radt5_jax.reports.examples import Example
from radt5_jax.reports.run_tables import build_run_comparison_table, build_thesis_tables, find_systems, has_thesis_tasks
from radt5_jax.reports.score_tables import build_score_tables
from radt5_jax.reports.stage_tables import (
    StageResults,
    build_stage_table,
    collect_latest_scores,
    get_split,
    get_task_name,
    select_final_files,
)
from radt5_jax.reports.table import MISSING_VALUE, Cell, NumericCell, ResultTable

ExamplesByFile = Mapping[str, list[Example]]


def render_report(
    runs: Mapping[str, Run],
    examples: Mapping[str, ExamplesByFile],
    extra_tables: Mapping[str, list[ResultTable]],
    extra_scores: Mapping[epath.Path, Scores],
) -> str:
    """Returns the HTML report of `runs`, followed by `extra_tables`, which are those of ensembles and probes.

    `extra_scores` has `extra` objects of scores by predictions file, and the other mappings are keyed by display name.
    The report contains radiology text only from `examples`.
    """
    environment = Environment(
        loader=PackageLoader("radt5_jax.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["numeric_cell"] = lambda cell: isinstance(cell, NumericCell)
    systems = find_systems(runs)
    return environment.get_template("report.html.jinja").render(
        runs=[_build_run_section(name, run, examples.get(name, {}), extra_scores) for name, run in runs.items()],
        comparison_table=build_run_comparison_table(systems) if len(runs) > 1 and systems else None,
        extra_tables=extra_tables,
        thesis_tables=build_thesis_tables(systems) if has_thesis_tasks(systems) else {},
        has_report_text=any(any(run_examples.values()) for run_examples in examples.values()),
    )


def select_featured_stages(run: Run) -> dict[str, str]:
    """Returns, for each final file of `run`, the stage whose scores the report expands: the best one on dev."""
    results = run.results()
    featured_stages = {}
    for file_key in select_final_files(list(collect_latest_scores(results))):
        file_results = {stage: result for stage, result in results.items() if file_key in result["scores"]}
        featured_stages[file_key] = select_best_stage(file_results, run.recipe.stages, get_task_name(file_key))
    return featured_stages


def _build_run_section(
    name: str, run: Run, examples: ExamplesByFile, extra_scores: Mapping[epath.Path, Scores]
) -> dict[str, Any]:
    """Returns the template variables of one run."""
    results = run.results()
    for stage, result in results.items():
        for file_key, scores in result["scores"].items():
            if extra := extra_scores.get(get_predictions_path(run.path / stage, file_key)):
                scores["extra"] = extra
    logs = {stage: log for stage in run.recipe.stages if (log := run.read(stage, LOG_FILE))}
    plans = {stage: plan for stage in run.recipe.stages if (plan := run.read(stage, PLAN_FILE))}
    training_curves = {}
    for stage, log in logs.items():
        selected_step = results.get(stage, {}).get("step")
        training_curves[stage] = plot_training_curves(log, run.read(stage, DEV_LOG_FILE), selected_step)
    file_sections = [
        _build_file_section(results, file_key, stage, examples)
        for file_key, stage in select_featured_stages(run).items()
    ]
    return {
        "name": name,
        "recipe": run.recipe,
        "is_demo": run.manifest["data_dir"] is None and not run.recipe.sources,
        "results": results,
        "plans": plans,
        "overview_tables": _build_overview_tables(run, results),
        "files": file_sections,
        "training_curves": training_curves,
        "throughput_table": _build_throughput_table(logs, plans) if logs else None,
        "record_count_table": _build_record_count_table(run.manifest["data"]),
        "length_histograms": _plot_task_histograms(plans),
    }


def _build_file_section(
    results: StageResults, file_key: str, featured_stage: str, examples: ExamplesByFile
) -> dict[str, Any]:
    """Returns the template variables of one data file."""
    tables_by_stage = {
        stage: list(build_score_tables(result["scores"][file_key]))
        for stage, result in results.items()
        if file_key in result["scores"]
    }
    featured_tables = tables_by_stage.pop(featured_stage)
    return {
        "key": file_key,
        "featured_stage": featured_stage,
        "featured_tables": featured_tables,
        "collapsed_tables": tables_by_stage,
        "examples": examples.get(file_key),
    }


def _build_overview_tables(run: Run, results: StageResults) -> list[ResultTable]:
    tables = []
    for split in ("test", "dev"):
        if file_keys := [key for key in collect_latest_scores(results) if get_split(key) == split]:
            tables.append(build_stage_table(f"Stages against tasks, on {split}", results, file_keys, run.recipe.stages))
    return tables


def _build_throughput_table(logs: Mapping[str, list[dict]], plans: Mapping[str, dict]) -> ResultTable:
    rows: list[list[Cell]] = []
    for stage, log in logs.items():
        last_entry = log[-1]
        seconds = last_entry["seconds"]
        rates = [round(last_entry[unit] / seconds, 1) if seconds else MISSING_VALUE for unit in ("examples", "tokens")]
        buckets = plans[stage]["buckets"] if stage in plans else []
        utilization = NumericCell(_compute_token_utilization(buckets))
        rows.append(
            [stage, last_entry["step"], last_entry["examples"], round(seconds), *rates, len(buckets), utilization]
        )
    header = ["stage", "steps", "examples", "seconds", "examples/s", "tokens/s", "buckets", "utilization"]
    note = "Excludes compilation and dev evaluation. Utilization is the fraction of tokens that are not padding."
    return ResultTable("Throughput", header, rows, note)


def _compute_token_utilization(buckets: list[dict]) -> float | None:
    """Returns the fraction of the token capacity of `buckets` that is not padding, or None without any capacity."""
    capacities = [bucket["steps"] * bucket["rows"] * (bucket["source"] + bucket["target"]) for bucket in buckets]
    token_count = sum(capacity * bucket["fill"] for capacity, bucket in zip(capacities, buckets, strict=True))
    total_capacity = sum(capacities)
    return token_count / total_capacity if total_capacity else None


def _build_record_count_table(data_files: Mapping[str, dict]) -> ResultTable:
    """Returns the record counts of `data_files`, with a row per task and a column per file name."""
    counts = {tuple(file_key.split("/")): entry["records"] for file_key, entry in data_files.items()}
    task_names = dict.fromkeys(task_name for task_name, _ in counts)
    file_names = dict.fromkeys(file_name for _, file_name in counts)
    rows = [
        [task_name, *(counts.get((task_name, file_name), NumericCell()) for file_name in file_names)]
        for task_name in task_names
    ]
    return ResultTable("Records", ["task", *file_names], rows)


def _plot_task_histograms(plans: Mapping[str, dict]) -> dict[str, str]:
    """Returns length histograms by caption. A task is plotted again only if a later stage has other lengths for it."""
    plotted_lengths: dict[str, list[dict]] = {}
    histograms = {}
    for stage, plan in plans.items():
        for task_name, length_counts in plan["lengths"].items():
            previous_lengths = plotted_lengths.setdefault(task_name, [])
            if length_counts not in previous_lengths:
                caption = f"{task_name}, in {stage}" if previous_lengths else task_name
                histograms[caption] = plot_length_histograms(length_counts)
                previous_lengths.append(length_counts)
    return histograms
