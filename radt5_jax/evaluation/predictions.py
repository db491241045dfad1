"""Reads a file of predictions from any tool, aligns it with the references by id, and parses its values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np
from pydantic_core import from_json

from radt5_jax.console import log_info
from radt5_jax.data.records import make_target_parser, parse_records, read_records
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import get_format_suffix
from radt5_jax.tables.cells import CellError, normalize_cell, normalize_lines, parse_id, parse_number, unescape_formula
from radt5_jax.tables.reader import read_table
from radt5_jax.tasks import Record, Task

INVALID = -1  # The label index of a value that is not one of the task's labels.

_PROBABILITY_TOLERANCE = 0.02  # The maximum deviation from 1 of a sum of rounded probabilities.
_MAX_MAGNITUDE = 1e9  # Larger than any real score, and still safe to square.


def read_predictions(path: PathLike, task: Task) -> list[Record]:
    """Returns the rows of the table at `path` as records for `task`.

    Each has `id`, `prediction` (text, possibly empty), `hit_limit`, and `confidence` and `probabilities`, which are
    None if absent. A row that has an `error` keeps it, and has an empty prediction, which is scored as wrong.
    Raises UserError if a cell is invalid or an id is repeated.
    """
    table = read_table(path, ("id", "prediction"), ("probabilities", "hit_limit", "confidence", "error"))
    is_escaped = get_format_suffix(path) in (".csv", ".tsv")
    has_probabilities = bool(task.labels) and any(row.get("probabilities") for row in table.rows)

    @cache
    def get_label_index(label: str) -> int:
        return int(parse_label_indices(task, [label])[0])

    for index, row in enumerate(table.rows):
        try:  # `column` tracks the cell being parsed, for the error message.
            column = "id"
            if not parse_id(row.get(column)):
                raise CellError("is missing or empty")
            column = "error"
            has_error = row.get(column) is not False and bool(normalize_cell(row.get(column)))
            column = "prediction"
            if column not in row and not has_error:
                raise CellError("is missing")
            row[column] = normalize_lines(row.get(column))  # rougeLsum treats line breaks as sentence boundaries.
            if is_escaped:
                row.update(id=unescape_formula(row["id"]), prediction=unescape_formula(row[column]))
            has_error = has_error and not row[column]  # Another tool's `error` column may be unrelated.
            if not has_error:
                row.pop("error", None)
            column = "hit_limit"
            row[column] = normalize_cell(row.get(column)).lower() in ("true", "1")
            column = "confidence"
            row[column] = _parse_confidence(row.get(column))
            column = "probabilities"
            is_expected = has_probabilities and not has_error
            row[column] = _parse_probabilities(row.get(column), task, get_label_index) if is_expected else None
        except CellError as error:
            raise UserError(f"{table.format_location(index)}: {column!r} {error}") from None
    return parse_records(table, task, require_target=False, require_inputs=False)


def read_references(
    path: PathLike, task: Task, *, require_inputs: bool = False, columns: Mapping[str, str] | None = None
) -> tuple[list[Record], set[str]]:
    """Returns the records at `path` with their line breaks, and the ids of the whole reports that cannot be scored."""
    skipped_ids: set[str] = set()
    records = read_records(
        path, task, require_inputs=require_inputs, columns=columns, keep_lines=True, skipped_ids=skipped_ids
    )
    if skipped_ids:
        log_info(
            f"warning: {len(skipped_ids):,} reports in {path} are not scored, because a section is missing or an "
            "addendum corrects it"
        )
    return records, skipped_ids


def align_predictions(
    predictions: Sequence[Record],
    references: Sequence[Record],
    predictions_path: PathLike,
    references_path: PathLike,
    skipped_ids: Collection[str] = (),
) -> list[Record]:
    """Returns `predictions` in the order of `references`, matched by id, and logs how many have an `error`.

    Raises UserError, naming `predictions_path` and `references_path`, if the two sets of ids differ. A prediction
    needs no reference if it has an `error`, or if its id is in `skipped_ids`.
    """
    predictions_by_id = {prediction["id"]: prediction for prediction in predictions}
    expected_ids = {reference["id"] for reference in references}.union(skipped_ids)
    expected_ids.update(prediction["id"] for prediction in predictions if "error" in prediction)
    missing_rows = [row for row, reference in enumerate(references, 1) if reference["id"] not in predictions_by_id]
    extra_rows = [row for row, prediction in enumerate(predictions, 1) if prediction["id"] not in expected_ids]
    errors = []
    if missing_rows:
        errors.append(
            f"{len(missing_rows)} of the ids in {references_path} are missing (the first in its row {missing_rows[0]})"
        )
    if extra_rows:
        errors.append(f"{len(extra_rows)} extra ids are not in {references_path} (the first in row {extra_rows[0]})")
    if errors:
        raise UserError(f"{predictions_path}: {', and '.join(errors)}")
    aligned_predictions = [predictions_by_id[reference["id"]] for reference in references]
    if error_count := sum("error" in prediction for prediction in aligned_predictions):
        log_info(f"warning: {error_count:,} rows of {predictions_path} have an `error`, and are scored as wrong")
    return aligned_predictions


def parse_numbers(values: Sequence[object]) -> np.ndarray:
    """Returns `values` as floats, with NaN for a value that is not a number or is too large in magnitude."""

    def parse_or_nan(value: object) -> float:
        try:
            return parse_number(value, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        except CellError:
            return np.nan

    return np.array([parse_or_nan(value) for value in values])


def parse_label_indices(task: Task, values: Sequence[object]) -> np.ndarray:
    """Returns the index in `task.labels` of each of `values`, or INVALID.

    Every spelling of a label that a data file may use is accepted.
    """
    parse_target = make_target_parser(task)

    def parse_index(value: object) -> int:
        try:
            target = parse_target(value)
        except CellError:
            return INVALID
        return task.labels.index(task.format_target({task.target: target}))

    return np.array([parse_index(value) for value in values], int)


def stack_probabilities(task: Task, predictions: Sequence[Record]) -> np.ndarray | None:
    """Returns the probabilities of `predictions` as [examples, labels], or None if any prediction lacks them."""
    if not all(prediction.get("probabilities") for prediction in predictions):
        return None
    rows = [[prediction["probabilities"].get(label, 0) for label in task.labels] for prediction in predictions]
    return np.array(rows, float)


def _parse_confidence(cell: object) -> float | None:
    return parse_number(cell, -_MAX_MAGNITUDE, _MAX_MAGNITUDE) if normalize_cell(cell) else None


def _parse_probabilities(cell: object, task: Task, get_label_index: Callable[[str], int]) -> dict[str, float]:
    """Returns the probability of every label of `task`. Raises CellError if `cell` is not a distribution over them."""
    try:
        raw_probabilities = from_json(cell) if isinstance(cell, str) else cell  # CSV stores the object as JSON text.
    except ValueError:
        raw_probabilities = None
    if not raw_probabilities or not isinstance(raw_probabilities, dict):
        raise CellError("must be an object from label to probability, in every row or in none")

    probabilities = dict.fromkeys(task.labels, 0.0)
    for label, value in raw_probabilities.items():
        label_index = get_label_index(label)
        if label_index == INVALID:
            raise CellError(f"has a key that is not one of {', '.join(task.labels)}")
        try:
            probabilities[task.labels[label_index]] += parse_number(value, 0, 1 + _PROBABILITY_TOLERANCE)
        except CellError:
            raise CellError("has a value that is not a number from 0 to 1") from None
    total = sum(probabilities.values())
    if abs(total - 1) > _PROBABILITY_TOLERANCE:
        raise CellError(f"must sum to 1 within {_PROBABILITY_TOLERANCE}, got {total:g}")
    return probabilities
