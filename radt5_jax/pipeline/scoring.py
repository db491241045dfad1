"""The `score`, `compare` and `submission` commands, which read files of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from radt5_jax.artifacts.formats import DirectoryKind, detect_directory_kind
from radt5_jax.artifacts.runs import Run
from radt5_jax.clinical.identifiers import PLACEHOLDER, replace_identifiers
from radt5_jax.clinical.observations import Labeller
from radt5_jax.clinical.rules import RULES
from radt5_jax.config.loading import load_recipe
from radt5_jax.config.runtime import Runtime
from radt5_jax.console import log_info
from radt5_jax.data.records import read_records
from radt5_jax.errors import UserError
from radt5_jax.evaluation.bootstrap import ResamplingPlan
from radt5_jax.evaluation.comparison import compare_predictions, compare_systems
from radt5_jax.evaluation.extra_scores import TextScorer, make_extra_metric, read_extra_scores
from radt5_jax.evaluation.predictions import (
    INVALID,
    align_predictions,
    parse_label_indices,
    read_predictions,
    read_references,
)
from radt5_jax.evaluation.scores import Scores, compute_scores, make_evaluation_context
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.reports.table import ResultTable, format_csv
from radt5_jax.storage import PathLike
from radt5_jax.tasks import TASKS, Record, Task, get_task

# How MEDIQA 2019 spells each task's labels, by label index.
_SUBMISSION_LABELS = {"nli": TASKS["nli"].labels, "rqe": ("0", "1")}


def score(
    predictions: PathLike,
    task: str,
    references: PathLike,
    *,
    train: Sequence[PathLike] = (),
    by: Sequence[str] = (),
    labeller: Labeller = RULES,
    recipe: str | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
    bertscore: PathLike | None = None,
    bertscore_layer: int | None = None,
    extra_scores: PathLike | Sequence[PathLike] = (),
    runtime: Runtime | None = None,
) -> Scores:
    """Scores a file of predictions, and returns the object that `radt5 score --json` prints.

    Args:
        predictions: A table with the columns `id` and `prediction`.
        task: The name of a built-in task, or of one that `recipe` defines.
        references: A table of records with the expected targets.
        train: Tables of training records, which add the baselines and the seen and unseen slices.
        by: Columns of `references` to slice by.
        labeller: Labels impressions for the clinical metrics.
        recipe: The recipe or run directory that defines `task`.
        columns: Column names by field, for `references` and `train`.
        seed: The seed of the bootstrap.
        bertscore: A BERT, by hub name or directory, which adds BERTScore.
        bertscore_layer: The layer that BERTScore uses. Defaults to that of the `bert-score` package.
        extra_scores: Tables with the column `id` and numeric columns of per-report scores from another tool.
        runtime: The platform that BERTScore runs on.

    Raises:
        UserError: If `task` is unknown, a file is invalid, the ids differ, or a column in `by` cannot define slices.
    """
    resolved_task = _resolve_task(task, recipe)
    reference_records, skipped_ids = read_references(
        references, resolved_task, require_inputs=bool(train), columns=columns
    )
    prediction_records = _read_aligned_predictions(
        predictions, resolved_task, reference_records, references, skipped_ids
    )
    reference_records, (prediction_records,) = _match_placeholders(
        resolved_task, reference_records, [prediction_records]
    )
    train_records = [record for path in train for record in read_records(path, resolved_task, columns=columns)]
    extra_columns = read_extra_scores(
        _list_paths(extra_scores), resolved_task, reference_records, references, skipped_ids
    )
    text_scorer = _load_text_scorer(resolved_task, bertscore, bertscore_layer, runtime)
    context = make_evaluation_context(
        resolved_task, reference_records, train=train_records, by=by, labeller=labeller, seed=seed
    )
    return compute_scores(context, prediction_records, text_scorer, extra_columns)


def compare(
    a: PathLike | Sequence[PathLike],
    b: PathLike | Sequence[PathLike],
    task: str,
    references: PathLike,
    *,
    labeller: Labeller = RULES,
    recipe: str | None = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
    bertscore: PathLike | None = None,
    bertscore_layer: int | None = None,
    extra_scores: Sequence[PathLike] = (),
    runtime: Runtime | None = None,
) -> dict[str, Any]:
    """Estimates system `a` minus system `b`, and returns the object that `radt5 compare --json` prints.

    `a` and `b` are each a file of predictions, or a list with one file per training seed. `extra_scores` has one
    table for each of those files, with those of `a` first. The other parameters and the errors are those of `score`.
    """
    resolved_task = _resolve_task(task, recipe)
    reference_records, skipped_ids = read_references(references, resolved_task, require_inputs=False, columns=columns)
    paths_a = _list_paths(a)
    paths_b = _list_paths(b)
    system_a = [
        _read_aligned_predictions(path, resolved_task, reference_records, references, skipped_ids) for path in paths_a
    ]
    system_b = [
        _read_aligned_predictions(path, resolved_task, reference_records, references, skipped_ids) for path in paths_b
    ]
    reference_records, systems = _match_placeholders(resolved_task, reference_records, system_a + system_b)
    system_a, system_b = systems[: len(paths_a)], systems[len(paths_a) :]
    extra_paths = _list_paths(extra_scores)
    if extra_paths and len(extra_paths) != len(systems):
        raise UserError(
            f"--extra-scores needs one file per predictions file, {len(paths_a)} for A and then {len(paths_b)} for B, "
            f"got {len(extra_paths)}"
        )
    extra_columns = [
        read_extra_scores([path], resolved_task, reference_records, references, skipped_ids) for path in extra_paths
    ]
    for path, file_columns in zip(extra_paths, extra_columns, strict=True):
        if different_names := file_columns.keys() ^ extra_columns[0].keys():
            raise UserError(
                f"{path} and {extra_paths[0]} must have the same scores, but only one has {min(different_names)!r}"
            )
    text_scorer = _load_text_scorer(resolved_task, bertscore, bertscore_layer, runtime)
    comparison = compare_predictions(
        resolved_task, system_a, system_b, reference_records, labeller=labeller, text_scorer=text_scorer, seed=seed
    )
    if extra_columns:
        metrics = [make_extra_metric({name: scores[name] for name in extra_columns[0]}) for scores in extra_columns]
        resampling = ResamplingPlan.from_records(reference_records, seed)
        comparison["extra"] = {"metrics": compare_systems(metrics[: len(paths_a)], metrics[len(paths_a) :], resampling)}
    return {"a": list(map(str, paths_a)), "b": list(map(str, paths_b))} | comparison


def submission(
    predictions: PathLike, task: str, out: PathLike, *, pairs: PathLike | None = None, overwrite: bool = False
) -> int:
    """Writes the file `predictions` to `out` as MEDIQA 2019 `pair_id,label` rows, and returns the row count.

    Raises UserError if `task` is not `nli` or `rqe`, if a prediction is not a label, or if `pairs`, the test file, is
    given and its ids differ from those of `predictions`. `overwrite` permits replacing an unrelated file at `out`.
    """
    if task not in _SUBMISSION_LABELS:
        raise UserError(f"MEDIQA 2019 supports the tasks {' and '.join(_SUBMISSION_LABELS)}, got task={task!r}")
    output = OutputFile(out, ReplacePolicy("radt5 submission", [predictions, pairs], overwrite), suffixes=(".csv",))
    resolved_task = TASKS[task]
    records = read_predictions(predictions, resolved_task)
    label_indices = parse_label_indices(resolved_task, [record["prediction"] for record in records]).tolist()
    if INVALID in label_indices:
        row_number = label_indices.index(INVALID) + 1
        raise UserError(
            f"{predictions}, row {row_number}: the prediction is not one of {', '.join(resolved_task.labels)}; "
            "predict with decode.labels=score, which always outputs a label"
        )
    if pairs is not None:
        test_records = read_records(pairs, resolved_task, require_target=False, require_inputs=False)
        align_predictions(records, test_records, predictions, pairs)  # Raises if the ids differ.
    labels = _SUBMISSION_LABELS[task]
    rows = [[record["id"], labels[index]] for record, index in zip(records, label_indices, strict=True)]
    output.write_text(format_csv(ResultTable("", ["pair_id", "label"], rows)))
    return len(rows)


def _resolve_task(name: str, recipe: str | None) -> Task:
    """Returns the task `name` from the built-in tasks, or from `recipe`, which may also be a run directory."""
    if recipe is None:
        return get_task(name)
    if detect_directory_kind(epath.Path(recipe)) is DirectoryKind.RUN:
        return get_task(name, Run.open(recipe).recipe.all_tasks)
    return get_task(name, load_recipe(recipe).all_tasks)


def _load_text_scorer(
    task: Task, model: PathLike | None, layer: int | None, runtime: Runtime | None
) -> TextScorer | None:
    """Returns the BERTScore scorer of `model`. Without a model, returns None and does not import JAX."""
    if model is None:
        if layer is not None:
            raise UserError(f"--bertscore-layer {layer} requires --bertscore MODEL")
        return None
    if task.labels or task.slots:
        raise UserError(f"--bertscore requires a task with free-text targets, got --task {task.name}")
    from radt5_jax.inference.bertscore import load_bertscore

    return load_bertscore(str(model), layer, runtime or Runtime())


def _match_placeholders(
    task: Task, references: list[Record], systems: list[list[Record]]
) -> tuple[list[Record], list[list[Record]]]:
    """Returns `references` and `systems` with identifiers replaced, if any prediction has a placeholder for one.

    Otherwise "[date]" in a prediction would not match the date in its reference.
    """
    texts = (str(record["prediction"]) for predictions in systems for record in predictions)
    if task.labels or not any(map(PLACEHOLDER.search, texts)):
        return references, systems
    log_info("the predictions have placeholders, so identifiers in the references were replaced too")
    systems = [
        [record | {"prediction": replace_identifiers(str(record["prediction"]))} for record in predictions]
        for predictions in systems
    ]
    return [task.replace_record_identifiers(record) for record in references], systems


def _list_paths(paths: Any) -> list[PathLike]:
    """Returns `paths`, which is one path or a list or tuple of them, as a list."""
    return list(paths) if isinstance(paths, list | tuple) else [paths]


def _read_aligned_predictions(
    path: PathLike, task: Task, references: Sequence[Record], references_path: PathLike, skipped_ids: set[str]
) -> list[Record]:
    return align_predictions(read_predictions(path, task), references, path, references_path, skipped_ids)
