"""Writes the model card. It holds counts, settings and aggregate scores, and no report text or path."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from radt5_jax.artifacts.formats import PLAN_FILE, RESULT_FILE, RETRIEVAL_INDEX_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.config.overrides import flatten_settings
from radt5_jax.config.schema import PredictConfig
from radt5_jax.data.directory import DataFile
from radt5_jax.data.loading import select_training_files
from radt5_jax.inference.loading import open_stage
from radt5_jax.inference.source import ModelSource
from radt5_jax.inference.stage_params import list_training_stages
from radt5_jax.pipeline.model_card.templates import render_template
from radt5_jax.pipeline.model_card.usage import USER_INDEX_FILE, build_task_usage
from radt5_jax.reports.score_tables import build_score_tables
from radt5_jax.reports.stage_tables import get_task_name
from radt5_jax.reports.table import MISSING_VALUE, Cell, ResultTable

_PREDICTION_SECTIONS = {"decode", "truncate", "context"}
_TRAIN_KEYS = ("optimizer", "learning_rate", "decay", "weight_decay", "batch_size", "dropout")


def write_model_card(directory: Path, source: ModelSource, task_name: str) -> None:
    """Writes README.md to `directory`, which holds the export of `source` for `task_name`.

    A T5's card covers each task that it was trained on. An exported BERT has only the head of `task_name`.
    """
    is_generative = source.family.is_generative
    tasks = source.settings.all_tasks
    trained_names = [name for name in source.trained_on if not tasks[name].is_unlabelled]
    task_names = trained_names if is_generative and trained_names else [task_name]
    task_names.sort(key=lambda name: name != task_name)
    has_index = (directory / RETRIEVAL_INDEX_FILE).exists()

    training_tables: list[ResultTable] = []
    score_tables: list[ResultTable] = []
    has_other_settings = False
    if isinstance(source.location, Run) and source.stage_name:
        run = source.location
        training_tables = _build_training_tables(run, source.stage_name)
        score_tables = list(_build_score_tables(run, source.stage_name, {task_name, *task_names}))
        stage_settings = open_stage(run, source.stage_name).settings
        has_other_settings = _list_settings(stage_settings) != _list_settings(source.settings)
    card = render_template(
        "card.md.jinja",
        source=source,
        is_generative=is_generative,
        is_from_run=isinstance(source.location, Run),
        usages=[build_task_usage(source, tasks[name], has_index=has_index) for name in task_names],
        has_index=has_index,
        index_file=USER_INDEX_FILE,
        retrieval_index_file=RETRIEVAL_INDEX_FILE,
        settings_table=ResultTable("Defaults of radt5 predict", ["key", "value"], _list_settings(source.settings)),
        training_tables=training_tables,
        score_tables=score_tables,
        has_other_settings=has_other_settings,
    )
    (directory / "README.md").write_text(card + "\n", encoding="utf-8")


def _list_settings(settings: PredictConfig) -> list[tuple[str, str]]:
    values = settings.model_dump(include=_PREDICTION_SECTIONS, exclude={"decode": {"batch_size"}})
    return [(key, str(value).lower()) for key, value in flatten_settings(values) if value is not None]


def _build_training_tables(run: Run, stage_name: str) -> list[ResultTable]:
    """Returns the data sizes and the settings of the stages that produced the weights of `stage_name`, if any did."""
    record_counts = {key: fingerprint["records"] for key, fingerprint in run.manifest["data"].items()}
    files = [_parse_file_key(key) for key in record_counts]
    data_rows: list[list[Cell]] = []
    stage_rows: list[list[Cell]] = []
    for name in list_training_stages(run.recipe, stage_name):
        stage = run.recipe.stages[name]
        for file in select_training_files(run.recipe, stage, files):
            data_rows.append([name, file.key, f"{record_counts[file.key]:,}"])
        plan = run.read(name, PLAN_FILE) or {}
        result = run.read(name, RESULT_FILE) or {"step": "unfinished"}
        counts = [plan.get("examples", MISSING_VALUE), plan.get("steps", MISSING_VALUE), result["step"]]
        settings = [str(getattr(stage.train, key)) for key in _TRAIN_KEYS]
        stage_rows.append([name, *counts, *settings, stage.lora.rank or MISSING_VALUE])
    if not stage_rows:
        return []
    stage_header = ["stage", "examples", "steps", "selected step", *_TRAIN_KEYS, "lora.rank"]
    stage_note = f"Examples are counted over all epochs. The seed is {run.recipe.seed}."
    data_note = "The training data of the initial model, and of any teacher, is not listed."
    return [
        ResultTable("Data", ["stage", "corpus", "records"], data_rows, data_note),
        ResultTable("Stages, in training order", stage_header, stage_rows, stage_note),
    ]


def _parse_file_key(key: str) -> DataFile:
    task_name, _, file_name = key.partition("/")
    split, _, corpus_name = file_name.partition(".")
    return DataFile(task_name, split, corpus_name, key)


def _build_score_tables(run: Run, stage_name: str, task_names: Collection[str]) -> Iterator[ResultTable]:
    """Yields the primary metrics of the stage and its baselines, for each evaluation file of `task_names`."""
    result = run.read(stage_name, RESULT_FILE)
    if not result or not result["scored"]:  # Without `scored`, the scores predate a change of the decode settings.
        return
    for key, scores in result["scores"].items():
        if get_task_name(key) in task_names:
            yield replace(next(build_score_tables(scores)), title=key)
