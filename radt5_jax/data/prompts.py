"""Builds a model's prompts without JAX, for use with an export in another framework."""

from collections.abc import Callable
from typing import Any

from etils import epath

from radt5_jax.artifacts.formats import EXPORT_MANIFEST, RETRIEVAL_INDEX_FILE, read_manifest
from radt5_jax.config.schema import PredictConfig, validate_config
from radt5_jax.data.records import make_input_spec, parse_input_row, read_records
from radt5_jax.data.retrieval import RetrievalIndex
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike, get_absolute_path
from radt5_jax.tables.cells import CellError
from radt5_jax.tables.row_source import RowSource
from radt5_jax.tasks import Task, get_task


def load_prompt_builder(
    directory: PathLike, task: str = "summarize", *, index: PathLike | None = None
) -> Callable[[Any], list[str]]:
    """Returns a function from texts, records or a DataFrame to the prompts of the export in `directory`.

    The prompts are those of `radt5 predict`. `index` is a file of reports to retrieve examples from, in place of the
    export's own. Raises UserError if `directory` is not an export, or if the model needs reports and has none.
    """
    export_directory = get_absolute_path(directory)
    manifest_path = export_directory / EXPORT_MANIFEST
    if not manifest_path.exists():
        raise UserError(f"{directory} is not an export: it has no {EXPORT_MANIFEST}")
    settings = validate_config(PredictConfig, read_manifest(manifest_path)["settings"], str(manifest_path))
    task_spec = get_task(task, settings.all_tasks)
    if index and not task_spec.examples:
        raise UserError(f"index={index} has no effect: {directory} retrieves no examples for {task}")
    retrieval_index = read_index_file(task_spec, index, export_directory, directory) if task_spec.examples else None
    return lambda inputs: build_prompts(RowSource.from_values(inputs), task_spec, retrieval_index)


def read_index_file(
    task: Task, path: PathLike | None, export_directory: epath.Path | None, model_name: PathLike
) -> RetrievalIndex:
    """Returns the index of the reports at `path`, or else of those in `export_directory`.

    Raises UserError, which names the model as `model_name`, if there are none.
    """
    if path:
        return RetrievalIndex.from_records(task, task.prepare_records(read_records(path, task)))
    if not (export_directory and (export_directory / RETRIEVAL_INDEX_FILE).exists()):
        raise UserError(
            f"{model_name} retrieves examples from its training reports, and has none; "
            "export it --with-reports, or pass the file of those reports as index=FILE"
        )
    return RetrievalIndex.from_records(task, read_records(export_directory / RETRIEVAL_INDEX_FILE, task))


def build_prompts(source: RowSource, task: Task, retrieval_index: RetrievalIndex | None) -> list[str]:
    """Returns the prompt of `task` for each row of `source`. Raises UserError if a row is invalid."""
    spec = make_input_spec(source.name, task, None)
    records = []
    for row_number, cells in source.iterate_input_rows(spec):
        try:
            records.append(parse_input_row(cells, task, spec))
        except CellError as error:
            raise UserError(f"{source.name}, row {row_number}: {error}") from None
    records = task.prepare_records(records)
    if retrieval_index:
        records = retrieval_index.add_retrieved_examples(records, training=False)
    return [task.format_source(record) for record in records]
