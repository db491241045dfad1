"""The `report` command, which reads run, ensemble and probe directories and writes their report and tables."""

import glob
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from etils import epath

from radt5_jax.artifacts.formats import (
    ENSEMBLE_MANIFEST,
    RESULT_FILE,
    DirectoryKind,
    detect_directory_kind,
    find_probe_directories,
    read_manifest,
)
from radt5_jax.artifacts.runs import Run, get_predictions_path, open_runs
from radt5_jax.data.directory import find_data_files
from radt5_jax.data.records import read_records
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.errors import UserError
from radt5_jax.evaluation.extra_scores import read_extra_scores
from radt5_jax.evaluation.predictions import align_predictions, read_predictions
from radt5_jax.evaluation.scores import Scores, make_evaluation_context
from radt5_jax.outputs.directories import OutputDirectory
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.validation import ReplacePolicy, resolve_path, validate_writable_directory
from radt5_jax.reports.ensemble_tables import build_ensemble_tables, build_probe_table
from radt5_jax.reports.examples import Example, select_worst_examples
from radt5_jax.reports.html import render_report, select_featured_stages
from radt5_jax.reports.stage_tables import get_split, get_task_name
from radt5_jax.reports.table import ResultTable
from radt5_jax.reports.table_files import render_table_files
from radt5_jax.storage import PathLike, get_absolute_path, read_json, read_jsonl
from radt5_jax.tables.cells import normalize_cell
from radt5_jax.tables.reader import read_table
from radt5_jax.tasks import Record, Task


def report(
    runs: Sequence[PathLike],
    out: PathLike,
    *,
    examples: bool = False,
    data: PathLike | None = None,
    tables: PathLike | None = None,
    extra_scores: Sequence[PathLike] = (),
    overwrite: bool = False,
) -> list[epath.Path]:
    """Writes an HTML report, and returns the paths of the written files, with the report first.

    Args:
        runs: Run, grid, ensemble or probe directories.
        out: The HTML file to write.
        examples: Whether to include the worst predictions. Only these put radiology text in the report.
        data: The data directory to read the references from. Defaults to the one that each run was trained on.
        tables: A directory to also write the tables to, as Markdown, LaTeX and CSV.
        extra_scores: Tables of per-report scores from another tool, each as `PREDICTIONS=FILE`, where PREDICTIONS is a
            stage's predictions file. `FILE` suffices if only one predictions file has its ids.
        overwrite: Whether to replace files that are not unedited outputs of this function.

    Raises:
        UserError: If a directory in `runs` is invalid, `examples` is set and `out` is inside a run or the data are
            missing, `tables` is set and there are no tables, or a file must not be replaced. No file is written in
            these cases.
    """
    policy = ReplacePolicy("radt5 report", [*runs, data], overwrite)
    report_file = OutputFile(out, policy, suffixes=(".html", ".htm"))
    if tables is not None:
        validate_writable_directory(tables)
    named_runs, extra_tables = _open_directories(runs)
    examples_by_run = {}
    if examples:
        if any(resolve_path(out).is_relative_to(resolve_path(run.path)) for run in named_runs.values()):
            raise UserError(f"{out}: --examples adds report text, so --out must be outside the run directory")
        examples_by_run = {name: _read_examples(run, data) for name, run in named_runs.items()}

    page = render_report(named_runs, examples_by_run, extra_tables, _score_extra_files(named_runs, extra_scores, data))
    table_paths = [] if tables is None else _write_tables(tables, render_table_files(named_runs, extra_tables), policy)
    report_file.write_text(page, private=examples)
    return [report_file.path, *table_paths]


def _write_tables(directory: PathLike, texts_by_name: Mapping[str, str], policy: ReplacePolicy) -> list[epath.Path]:
    """Writes all of `texts_by_name` to `directory` or none, and returns their paths."""
    if not texts_by_name:
        raise UserError(f"--tables {directory}: no tables to write, as no finished stage scored a task of the thesis")
    output = OutputDirectory(directory, policy, patterns=[glob.escape(name) for name in texts_by_name])
    with output.stage_files() as staging_directory:
        for name, text in texts_by_name.items():
            (staging_directory / name).write_bytes(text.encode())
    return [output.path / name for name in texts_by_name]


def read_demo_summaries(run: Run, count: int = 3) -> list[dict[str, str]]:
    """Returns the first `count` test reports of the demo corpus, each with the summary from every stage of `run`.

    The list is empty if no stage has predictions for `summarize/test`.
    """
    paths = {stage: get_predictions_path(run.path / stage, "summarize/test") for stage in run.results()}
    predictions_by_stage = {stage: read_jsonl(path) for stage, path in paths.items() if path.exists()}
    if not predictions_by_stage:
        return []
    summaries = []
    for index, record in enumerate(generate_demo_corpus()["summarize"]["test"][:count]):
        texts = {"findings": record["findings"], "impression": record["impression"]}
        for stage, predictions in predictions_by_stage.items():
            texts[f"after {stage}"] = predictions[index]["prediction"]
        summaries.append(texts)
    return summaries


def _open_directories(paths: Sequence[PathLike]) -> tuple[dict[str, Run], dict[str, list[ResultTable]]]:
    """Returns the runs in `paths`, and the tables of the ensembles and probes in it, both by display name."""
    runs: dict[epath.Path, Run] = {}
    extra_tables: dict[epath.Path, list[ResultTable]] = {}
    for path in paths:
        directory = get_absolute_path(path)
        if detect_directory_kind(directory) is DirectoryKind.ENSEMBLE:
            extra_tables[directory] = list(build_ensemble_tables(read_manifest(directory / ENSEMBLE_MANIFEST)))
        elif probe_directories := find_probe_directories(directory):  # A parent of probes has no manifest.
            scores = {probe.name: read_json(probe / RESULT_FILE)["scores"] for probe in probe_directories}
            extra_tables[directory] = [build_probe_table(scores)]
        else:
            runs |= {run.path: run for run in open_runs(path)}
    return _key_by_display_name(runs), _key_by_display_name(extra_tables)


def _key_by_display_name[T](values: Mapping[epath.Path, T]) -> dict[str, T]:
    """Replaces each directory key by its name or, if names collide, by its path below the common parent."""
    if not values:
        return {}
    name_counts = Counter(directory.name for directory in values)
    common_parent = os.path.commonpath([str(directory).lstrip("/") for directory in values])
    named_values = {}
    for directory, value in values.items():
        is_unique = name_counts[directory.name] == 1
        name = directory.name if is_unique else str(directory).removeprefix(f"/{common_parent}/")
        named_values[name] = value
    return named_values


def _read_examples(run: Run, data_directory: PathLike | None) -> dict[str, list[Example]]:
    """Returns the worst predictions of the featured stage on each final file of `run`, by file key."""
    examples = {}
    for file_key, stage in select_featured_stages(run).items():
        task = run.recipe.all_tasks[get_task_name(file_key)]
        references = _read_references(run, task, file_key, data_directory or run.manifest["data_dir"])
        path = get_predictions_path(run.path / stage, file_key)
        predictions = align_predictions(read_predictions(path, task), references, path, file_key)
        examples[file_key] = select_worst_examples(task, predictions, references)
    return examples


def _score_extra_files(
    runs: Mapping[str, Run], arguments: Sequence[PathLike], data_directory: PathLike | None
) -> dict[epath.Path, Scores]:
    """Returns the `extra` object of the scores for each predictions file that one of `arguments` belongs to."""
    if not arguments:
        return {}
    scored_files = {
        get_predictions_path(run.path / stage, file_key): (run, file_key)
        for run in runs.values()
        for stage, result in run.results().items()
        for file_key in result["scores"]
    }
    score_paths = defaultdict(list)
    for argument in arguments:
        predictions_path, score_path = _resolve_extra_scores(str(argument), list(scored_files))
        score_paths[predictions_path].append(score_path)
    scores = {}
    for predictions_path, paths in score_paths.items():
        run, file_key = scored_files[predictions_path]
        task = run.recipe.all_tasks[get_task_name(file_key)]
        run_data = data_directory or run.manifest["data_dir"]
        references = _read_references(run, task, file_key, run_data)
        columns = read_extra_scores(paths, task, references, file_key)
        scores[predictions_path] = make_evaluation_context(task, references).score_extra_columns(columns)
    return scores


def _resolve_extra_scores(argument: str, predictions_paths: Sequence[epath.Path]) -> tuple[epath.Path, str]:
    """Returns the one of `predictions_paths` that `argument`, `[PREDICTIONS=]FILE`, selects, and FILE."""
    prefix, separator, score_path = argument.partition(".jsonl=")  # A grid member's name may contain "=".
    if separator:
        matches = [path for path in predictions_paths if resolve_path(path) == resolve_path(f"{prefix}.jsonl")]
        if not matches:
            raise UserError(f"--extra-scores: {prefix}.jsonl is not a predictions file of the runs in this report")
        return matches[0], score_path
    ids = {normalize_cell(row.get("id")) for row in read_table(argument, ("id",)).rows}
    matches = [path for path in predictions_paths if {record["id"] for record in read_jsonl(path)} == ids]
    if len(matches) != 1:
        raise UserError(
            f"{argument} has the ids of {len(matches)} predictions files, expected 1; name the one that it scores, "
            f"as in --extra-scores RUN/STAGE/predictions/summarize.test.jsonl={argument}"
        )
    return matches[0], argument


def _read_references(run: Run, task: Task, file_key: str, data_directory: PathLike | None) -> list[Record]:
    """Returns the records of `file_key` from `data_directory`, or from the demo corpus if that is None."""
    if data_directory is None:
        return generate_demo_corpus()[task.name][get_split(file_key)]
    for data_file in find_data_files(data_directory, task.name):
        if data_file.key == file_key:
            return read_records(data_file.path, task, columns=run.recipe.columns)
    raise UserError(
        f"{data_directory} has no {file_key} to read the references from; pass the run's data directory as --data"
    )
