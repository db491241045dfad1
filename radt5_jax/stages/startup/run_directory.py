"""Validates and writes the directory of a run or a grid."""

from collections.abc import Collection

from etils import epath

from radt5_jax.artifacts.formats import (
    CHECKPOINTS_DIRECTORY,
    DIGESTS_FILE,
    LOCK_FILE,
    NEIGHBORS_FILE,
    RESULT_FILE,
    RUN_MANIFEST,
    TOKENIZER_FILE,
    DirectoryKind,
    detect_directory_kind,
    write_manifest,
)
from radt5_jax.artifacts.resuming import list_data_differences, list_rescored_stages, list_setting_differences
from radt5_jax.artifacts.runs import Run, open_started_run, read_grid_member_names
from radt5_jax.config.schema import Recipe
from radt5_jax.data.lineage.digests import write_run_digests
from radt5_jax.distributed import multihost
from radt5_jax.errors import UserError
from radt5_jax.outputs.validation import validate_empty_directory, validate_writable_directory
from radt5_jax.stages.startup.preparation import PreparedRun, validate_no_differences
from radt5_jax.storage import write_arrays, write_json, write_text
from radt5_jax.training.checkpoints import OPTIMIZER_ITEM


def validate_run_directory(run_directory: epath.Path, recipe: Recipe) -> None:
    """Raises UserError unless `run_directory` is writable, and is empty or a run with room for `recipe`'s stages."""
    validate_writable_directory(run_directory)
    directory_kind = detect_directory_kind(run_directory)
    if directory_kind is DirectoryKind.GRID:
        raise UserError(f"{run_directory} was started with a grid. Use a new --out.")
    if directory_kind is not DirectoryKind.RUN:
        was_started = (run_directory / LOCK_FILE).exists()  # A kill before the manifest is written leaves these files.
        own_files = (TOKENIZER_FILE, DIGESTS_FILE, NEIGHBORS_FILE) if was_started else ()
        validate_empty_directory(run_directory, "a run", own_files)
    elif stored_run := open_started_run(run_directory):
        for name in recipe.stages.keys() - stored_run.recipe.stages.keys():
            validate_empty_directory(run_directory / name, "a stage of the run")


def validate_grid_directory(grid_directory: epath.Path, member_names: Collection[str]) -> None:
    """Raises UserError unless `grid_directory` is writable, and is empty or a grid of some of `member_names`."""
    validate_writable_directory(grid_directory)
    directory_kind = detect_directory_kind(grid_directory)
    if directory_kind is DirectoryKind.RUN:
        raise UserError(f"{grid_directory} was started without a grid. Use a new --out.")
    if directory_kind is not DirectoryKind.GRID:
        validate_empty_directory(grid_directory, "a grid", member_names)
        return
    for name in read_grid_member_names(grid_directory):
        if name not in member_names:
            raise UserError(f"{grid_directory} has the member {name}, and this grid does not. Use a new --out.")


def initialize_run_directory(run: Run, prepared: PreparedRun) -> None:
    """Writes the manifest of `run` and the files beside it. It requires the run's lock.

    Raises UserError if the directory has changed since `prepared` was read, or if the processes differ.
    """
    with multihost.synchronize_processes():
        stored_run = open_started_run(run.path)
        if stored_run != prepared.stored_run:
            raise UserError(f"another trainer wrote to {run.path} while this one started; run the command again")
    with multihost.synchronize_processes():
        if multihost.is_primary_process():
            _write_run_files(run, prepared)
    with multihost.synchronize_processes():
        _validate_same_run(Run.open(run.path), run)


def delete_training_state(run: Run) -> None:
    """Deletes what only training needs from each finished stage of `run`: all but the selected step's params."""
    for stage_name, result in run.results().items():
        for step_directory in (run.path / stage_name).glob(f"{CHECKPOINTS_DIRECTORY}/*"):
            is_selected = step_directory.name == str(result["step"])
            (step_directory / OPTIMIZER_ITEM if is_selected else step_directory).rmtree(missing_ok=True)


def _write_run_files(run: Run, prepared: PreparedRun) -> None:
    """Writes the manifest last, so that a start that is killed is repeated in full."""
    stored_run = prepared.stored_run
    if stored_run:
        for stage_name in list_rescored_stages(stored_run.recipe, run.recipe):
            if result := run.read(stage_name, RESULT_FILE):
                write_json(run.path / stage_name / RESULT_FILE, result | {"scored": None})
    has_same_stages = stored_run and stored_run.recipe.stages.keys() == run.recipe.stages.keys()
    if not (has_same_stages and (run.path / DIGESTS_FILE).exists()):
        records = {file: tokenized_file.records for file, tokenized_file in prepared.corpus.items()}
        write_run_digests(run.path, prepared.inherited_digests, run.recipe, records)
    if prepared.neighbors:
        write_arrays(run.path / NEIGHBORS_FILE, prepared.neighbors)
    write_text(run.path / TOKENIZER_FILE, prepared.base_model.load_tokenizer().serialized)
    write_manifest(run.path / RUN_MANIFEST, run.manifest)


def _validate_same_run(primary_run: Run, run: Run) -> None:
    """Raises UserError unless this process has the stages, the settings and the data of the primary process."""
    differences = list_setting_differences(primary_run.recipe, run.recipe)
    differences += [f"the stage {name} is new" for name in run.recipe.stages if name not in primary_run.recipe.stages]
    differences += [f"{name} has other decoding" for name in list_rescored_stages(primary_run.recipe, run.recipe)]
    differences += list_data_differences(primary_run.manifest["data"], run.manifest["data"], run.manifest["data"])
    validate_no_differences(run.path, differences)
