"""`radt5 predict` and `load_predictor`: predict texts or records with a model, a probe or an ensemble."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from radt5_jax.artifacts.formats import DirectoryKind, detect_directory_kind
from radt5_jax.config.runtime import Runtime
from radt5_jax.console import log_info
from radt5_jax.data.prompts import build_prompts
from radt5_jax.data.records import make_input_spec, parse_input_row
from radt5_jax.data.standard_input import STANDARD_INPUT, open_row_source
from radt5_jax.distributed import devices, multihost
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.predictor import PROCESS_GROUP, Predictor, get_chunk_size_range
from radt5_jax.outputs.files import OutputFile, is_stream
from radt5_jax.outputs.journal import Chunk
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.pipeline.streaming import StreamingJob, compute_files_digest
from radt5_jax.storage import PathLike, get_absolute_path
from radt5_jax.tables.cells import CellError
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.row_source import InputRow, RowSource, is_path
from radt5_jax.tasks import Record, Task, get_task

# A path, a text, a record, an iterable of texts or records, or a pandas DataFrame.
Inputs = PathLike | Mapping[str, Any] | Iterable[Any]

_RELOADING_CHUNK_SIZE_RANGE = (16_384, 16_384)  # An ensemble or a probe loads its weights for each chunk.


@dataclass(frozen=True)
class TextPredictor:
    """A loaded model, probe or ensemble, which can be called many times. `load_predictor` returns one."""

    task: Task
    predict_records: Callable[[Sequence[Record], Counter[str]], list[Record]]
    compute_fingerprint: Callable[[], dict[str, Any]]
    log_counts: Callable[[Counter[str], PathLike], None] = lambda _counts, _origin: None
    load_params: Callable[[], object] = lambda: None
    chunk_size_range: tuple[int, int] = _RELOADING_CHUNK_SIZE_RANGE

    def __call__(self, inputs: Inputs, *, columns: Mapping[str, str] | None = None) -> list[Record]:
        """Returns a record with `id` and `prediction` for each of `inputs`, in order. A `str` is one text.

        An empty or over-long input gets an `error`, and a `prediction` of None. `columns` maps fields to column
        names. Raises UserError if a required field is missing from every record, or if an id is repeated.
        """
        with _open_inputs([inputs] if isinstance(inputs, str) else inputs) as source:
            spec = make_input_spec(source.name, self.task, columns)
            source.validate_rows(spec)
            chunk = self.predict_rows(list(source.iterate_input_rows(spec)), spec)
        self.log_counts(chunk.counts, source.name)
        return chunk.records

    def predict_rows(self, rows: Sequence[InputRow], spec: ColumnSpec) -> Chunk:
        """Returns a prediction, or an error that names the row, for each of `rows`, which were read with `spec`."""
        records = []
        error_by_row_number = {}
        for row_number, cells in rows:
            try:
                records.append(parse_input_row(cells, self.task, spec))
            except CellError as error:
                error_by_row_number[row_number] = {"id": cells["id"], "prediction": None, "error": str(error)}
        chunk = Chunk([])
        predictions = iter(self.predict_records(records, chunk.counts) if records else ())
        for row_number, _ in rows:
            prediction = error_by_row_number.get(row_number) or next(predictions)
            if "error" in prediction:
                prediction["error"] = f"row {row_number}: {prediction['error']}"
                chunk.counts["error"] += 1
            chunk.records.append(prediction)
        return chunk


def load_predictor(
    model: PathLike, task: str = "summarize", overrides: Sequence[str] = (), *, runtime: Runtime | None = None
) -> TextPredictor:
    """Loads `model`, with the KEY=VALUE `overrides`, and returns a callable that predicts `task` for texts or records.

    Raises UserError if `model` cannot be opened or does not support `task`.
    """
    predictor = _open_predictor(model, task, overrides, runtime or Runtime())
    predictor.load_params()
    return predictor


def predict(
    model: PathLike,
    file: Inputs,
    *,
    task: str = "summarize",
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    runtime: Runtime | None = None,
    overwrite: bool = False,
) -> list[Record]:
    """Returns the predictions of `model` for `task` in the order of `file`, and writes them to `out`.

    Args:
        model: A hub name, a model directory, a run, a probe or an ensemble.
        file: The path of a table, a text, a record, an iterable of texts or records, or a pandas DataFrame.
        task: The name of the task. An empty or over-long record gets an `error`, and a `prediction` of None.
        out: A file in the format of its suffix. An interrupted call resumes from the directory `OUT.partial`.
        overrides: KEY=VALUE settings.
        columns: Column names by field. The field `report` holds whole reports.
        runtime: The platform and the cluster. With `out`, only the primary process returns the predictions.
        overwrite: Whether to replace a file that is not an earlier output, and unfinished work that does not match.

    Raises:
        UserError: If `file` or `out` is invalid, if `model` does not support `task`, or if every record has an error.
    """
    predictions: list[Record] = []
    write_predictions(model, file, task, out, overrides, columns, runtime or Runtime(), overwrite, predictions.append)
    return predictions


def write_predictions(
    model: PathLike,
    file: Inputs,
    task: str,
    out: PathLike | None,
    overrides: Sequence[str],
    columns: Mapping[str, str] | None,
    runtime: Runtime,
    overwrite: bool,
    on_prediction: Callable[[Record], None] = lambda _: None,
) -> int:
    """Runs `predict` without keeping the predictions in memory, and returns the number that have no error."""
    devices.initialize_devices(runtime)
    output = None
    with multihost.synchronize_processes():
        if out is not None and multihost.is_primary_process():
            index_paths = [override.removeprefix("index=") for override in overrides if override.startswith("index=")]
            input_paths: list[Any] = [model, *index_paths, file if is_path(file) else None]
            output = OutputFile(out, ReplacePolicy("radt5 predict", input_paths, overwrite))
    predictor = _open_predictor(model, task, overrides, runtime)
    first_errors: list[str] = []

    def collect_prediction(prediction: Record) -> None:
        if "error" in prediction and not first_errors:
            first_errors.append(prediction["error"])
        on_prediction(prediction)

    with _open_inputs(file) as source:
        spec = make_input_spec(source.name, predictor.task, columns)
        job = StreamingJob(
            description="predicted",
            source=source,
            spec=spec,
            process_rows=functools.partial(predictor.predict_rows, spec=spec),
            chunk_size_range=predictor.chunk_size_range,
            compute_fingerprint=lambda: (
                {"--task": task, "--column": dict(spec.mapping)} | predictor.compute_fingerprint()
            ),
            columns=("id", "prediction"),
            process_group=PROCESS_GROUP,
        )
        is_resumable = out is not None and not is_stream(out)
        row_count, counts = job.run(output, collect_prediction, overwrite=overwrite, is_resumable=is_resumable)

    predictor.log_counts(counts, source.name)
    if first_errors and counts["error"] == row_count:
        raise UserError(f"{source.name}: no record could be predicted; {first_errors[0]}")
    if first_errors:
        log_info(
            f"warning: {counts['error']:,} of {row_count:,} records have an `error` and no prediction; "
            f"the first is {source.name}, {first_errors[0]}"
        )
    return row_count - counts["error"]


def prompts(model: PathLike, file: Inputs, *, task: str = "summarize", overrides: Sequence[str] = ()) -> list[str]:
    """Returns the input text of `model` for each record of `file`, for use with an export in PyTorch.

    The text includes the background and the retrieved examples, if the model uses them for `task`. `file` is as in
    `predict`. Raises UserError if a record is invalid.
    """
    model_source = open_model(str(model), task, require_weights=False).apply_overrides(overrides)
    task_spec = get_task(task, model_source.settings.all_tasks)
    retrieval_index = model_source.load_retrieval_index() if task_spec.examples else None
    with _open_inputs(file) as source:
        return build_prompts(source, task_spec, retrieval_index)


def _open_inputs(inputs: Any) -> AbstractContextManager[RowSource]:
    is_standard_input = isinstance(inputs, str) and inputs == STANDARD_INPUT
    return (
        open_row_source(inputs) if is_standard_input or is_path(inputs) else nullcontext(RowSource.from_values(inputs))
    )


def _open_predictor(model: PathLike, task_name: str, overrides: Sequence[str], runtime: Runtime) -> TextPredictor:
    directory = get_absolute_path(model)

    def compute_fingerprint() -> dict[str, Any]:
        return {"the model": compute_files_digest(directory), "the overrides": list(overrides)}

    # Ensembles and probes are imported on demand, because scikit-learn takes a second to import.
    match detect_directory_kind(directory):
        case DirectoryKind.ENSEMBLE:
            from radt5_jax.ensembles.saved import SavedEnsemble

            ensemble = SavedEnsemble.from_directory(directory, task_name)
            return TextPredictor(
                ensemble.task, lambda records, _: ensemble.predict(records, overrides, runtime), compute_fingerprint
            )
        case DirectoryKind.PROBE:
            from radt5_jax.ensembles.probes.saved import predict_with_probe

            if overrides:
                raise UserError(f"a probe accepts no overrides, got {overrides[0]}")
            task = get_task(task_name)
            return TextPredictor(
                task, lambda records, _: predict_with_probe(directory, task, records, runtime), compute_fingerprint
            )
        case _:
            predictor = Predictor.from_model(model, task_name, overrides, runtime)
            return TextPredictor(
                task=predictor.task,
                predict_records=predictor.predict_records,
                compute_fingerprint=predictor.compute_fingerprint,
                log_counts=predictor.log_counts,
                load_params=lambda: predictor.model_predictor,
                chunk_size_range=get_chunk_size_range(),
            )
