"""Validates the teachers of a recipe, and reads their unlabelled findings, before any stage trains."""

from radt5_jax.artifacts.runs import Run
from radt5_jax.config.schema import PredictConfig, Recipe, StageConfig, apply_overrides
from radt5_jax.console import log_info
from radt5_jax.data.directory import DataFile
from radt5_jax.data.leakage import RecordsByFile
from radt5_jax.data.lineage.checking import audit_lineage
from radt5_jax.data.lineage.digests import read_digests
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import validate_checkpoint
from radt5_jax.stages.distillation.teacher import configure_teacher, open_teacher_model
from radt5_jax.stages.distillation.unlabelled import read_unlabelled_findings
from radt5_jax.storage import PathLike
from radt5_jax.tasks import Record


def prepare_distillation(
    recipe: Recipe, stored_run: Run | None, data_directory: PathLike | None, records: RecordsByFile
) -> dict[DataFile, list[Record]]:
    """Returns the unlabelled findings for the students that have no checkpoint in `stored_run`. Others need nothing.

    Raises UserError if a teacher is invalid, or if it or the findings leak a dev or test file of `records`.
    """
    pending_stages = {
        name: stage
        for name, stage in recipe.stages.items()
        if stage.distilled_tasks and not (stored_run and stored_run.has_stage_progress(name))
    }
    for name, stage in pending_stages.items():
        try:
            _validate_teacher(recipe, stage, records)
        except UserError as error:
            raise UserError(f"the teacher of {name}: {error}") from None
    if data_directory is None or not any(stage.uses_unlabelled_findings for stage in pending_stages.values()):
        return {}
    return read_unlabelled_findings(recipe, data_directory, records)


def _validate_teacher(recipe: Recipe, stage: StageConfig, records: RecordsByFile) -> None:
    model = str(stage.distill.teacher)
    apply_overrides(PredictConfig(), stage.distill.overrides)  # Raises on an invalid override.
    if model in recipe.stages:
        return
    for task_name in stage.distilled_tasks:
        source = open_teacher_model(model, task_name, require_weights=False)
        source, task = configure_teacher(source, recipe, stage, task_name)
        if task.examples:
            source.load_retrieval_index()  # Raises if its reports are unavailable.
        audit = audit_lineage(read_digests(source.location, source.trained_on), records, recipe.all_tasks)
        if audit.leaks:
            raise UserError(f"{audit.leaks[0]}.\nKeep the splits of its data, or use another teacher.")
        for description in (*audit.notes, *audit.not_checked):
            log_info(f"warning: the teacher {model}: {description}")
    validate_checkpoint(model)
