"""Slices: named subsets of the references that are scored separately. Each is a boolean mask."""

from collections.abc import Callable, Sequence

import numpy as np

from radt5_jax.data.words import split_words
from radt5_jax.errors import UserError
from radt5_jax.tasks import Record, Task

DEFAULT_SLICE_COLUMNS = ("observation", "site", "institution", "modality")
MAX_DISTINCT_VALUES = 50
MAX_VALUE_LENGTH = 40
_SENSITIVE_COLUMNS = ("id", "patient", "source_id", "background", "findings", "impression", "text")


def make_novelty_slices(task: Task, references: Sequence[Record], train: Sequence[Record]) -> dict[str, np.ndarray]:
    """Returns masks of the `references` whose input does and does not occur in `train`, ignoring case and punctuation.

    A free-text task gets the same two masks for its target.
    """

    def make_masks(prefix: str, get_key: Callable[[Record], object]) -> dict[str, np.ndarray]:
        train_keys = set(map(get_key, train))
        is_in_train = np.array([get_key(record) in train_keys for record in references])
        return {f"{prefix}_seen": is_in_train, f"{prefix}_unseen": ~is_in_train}

    slices = make_masks("input", lambda record: tuple(_normalize_text(record[field]) for field in task.input_fields))
    if not task.labels:
        slices |= make_masks("target", lambda record: _normalize_text(record[task.target]))
    return slices


def make_column_slices(task: Task, references: Sequence[Record], columns: Sequence[str]) -> dict[str, np.ndarray]:
    """Returns a mask named `column=value` for each value of `columns` and of the usable DEFAULT_SLICE_COLUMNS.

    Column names match in any letter case. Raises UserError if one of `columns` is absent from `references`, is
    sensitive or is not categorical.
    """
    slices: dict[str, np.ndarray] = {}
    field_names = set().union(*references)
    requested_names = {column.lower() for column in columns}
    for column in dict.fromkeys([*columns, *(name for name in DEFAULT_SLICE_COLUMNS if name not in requested_names)]):
        matching_names = sorted(name for name in field_names if name.lower() == column.lower())
        field = column if column in field_names or not matching_names else matching_names[0]
        values = ["" if record.get(field) is None else str(record[field]) for record in references]
        distinct_values = set(values)
        if error := _find_column_error(task, column, distinct_values):
            if column in columns:
                raise UserError(f"cannot slice by {column!r}: {error}")
            continue
        value_array = np.array(values)
        slices |= {f"{column}={value or '(none)'}": value_array == value for value in sorted(distinct_values)}
    return slices


def _normalize_text(text: str) -> str:
    return " ".join(split_words(text))


def _find_column_error(task: Task, column: str, distinct_values: set[str]) -> str | None:
    """Returns why `column` cannot define slices, or None if it can.

    Its values become slice names in the scores, which must not contain report text.
    """
    if distinct_values == {""}:
        return "no reference has that column"
    sensitive_columns = {*_SENSITIVE_COLUMNS, *task.input_fields}
    if not task.labels:
        sensitive_columns.add(task.target)
    sensitive_columns.discard("observation")
    if column.lower() in {name.lower() for name in sensitive_columns}:
        return "the column contains report text or identifiers"
    max_length = max(map(len, distinct_values))
    if len(distinct_values) > MAX_DISTINCT_VALUES or max_length > MAX_VALUE_LENGTH:
        return (
            f"expected at most {MAX_DISTINCT_VALUES} distinct values of up to {MAX_VALUE_LENGTH} characters, "
            f"got {len(distinct_values)} of up to {max_length}"
        )
    return None
