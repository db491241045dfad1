"""Per-report scores that are computed outside this package: BERTScore, and the columns of `--extra-scores` files."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from radt5_jax.console import log_info
from radt5_jax.data.records import parse_records
from radt5_jax.errors import UserError
from radt5_jax.evaluation.predictions import align_predictions, parse_numbers
from radt5_jax.evaluation.statistics import Metric, make_mean_metric
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import get_format_suffix
from radt5_jax.tables.cells import normalize_cell, unescape_formula
from radt5_jax.tables.reader import Table, read_table
from radt5_jax.tasks import Record, Task

ScoreColumns = Mapping[str, np.ndarray]  # Score name -> float[references]

# Identifiers, the columns of a predictions file, and the index that pandas writes.
_NON_SCORE_COLUMN = re.compile(r"(id|source_id|patient|group|prediction|confidence|index|unnamed: \d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class TextScorer:
    """A model that scores each prediction against its reference text."""

    settings: dict[str, str]  # Added to the `settings` of the scores.
    score_texts: Callable[[Sequence[str], Sequence[str]], ScoreColumns]  # (predictions, references) -> scores

    def make_metric(self, task: Task, predictions: Sequence[Record], references: Sequence[Record]) -> Metric:
        """Returns the mean scores of `predictions`, which are in the order of `references`."""
        outputs = [str(prediction["prediction"]) for prediction in predictions]
        return make_mean_metric(self.score_texts(outputs, [reference[task.target] for reference in references]))


def read_extra_scores(
    paths: Sequence[PathLike],
    task: Task,
    references: Sequence[Record],
    references_path: PathLike,
    skipped_ids: Collection[str] = (),
) -> ScoreColumns:
    """Returns the numeric columns of the tables at `paths`, in the order of `references`, matched by `id`.

    Raises UserError if an id is missing, repeated, or in neither `references` nor `skipped_ids`, if a table has no
    numeric column or repeats one of an earlier table, or if a reference has no number in a numeric column.
    """
    columns: dict[str, np.ndarray] = {}
    for path in paths:
        table = read_table(path, ("id",))
        row_indices = _align_rows(table, task, references, references_path, skipped_ids)
        for name, values in _parse_score_columns(table, row_indices).items():
            if name in columns:
                raise UserError(f"{path}: the column {name!r} is also in an earlier --extra-scores file")
            columns[name] = values
    return columns


def make_extra_metric(columns: ScoreColumns) -> Metric:
    """Returns the mean of each of `columns`. Their scale is unknown, so the observed values extend the range 0 to 1."""
    values = np.array(list(columns.values()))
    return replace(make_mean_metric(columns), value_range=(float(values.min(initial=0)), float(values.max(initial=1))))


def _align_rows(
    table: Table, task: Task, references: Sequence[Record], references_path: PathLike, skipped_ids: Collection[str]
) -> list[int]:
    """Returns the index in `table.rows` of each of `references`."""
    is_escaped = get_format_suffix(table.path) in (".csv", ".tsv")
    rows = []
    for index, row in enumerate(table.rows):
        if row.get("id") in (None, ""):
            raise UserError(f"{table.format_location(index)}: 'id' is missing or empty")
        rows.append({"id": unescape_formula(row["id"]) if is_escaped else row["id"]})
    id_table = replace(table, columns=("id",), rows=rows)
    records = parse_records(id_table, task, require_target=False, require_inputs=False)
    indexed_records = [record | {"row_index": index} for index, record in enumerate(records)]
    aligned_records = align_predictions(indexed_records, references, table.path, references_path, skipped_ids)
    return [record["row_index"] for record in aligned_records]


def _parse_score_columns(table: Table, row_indices: Sequence[int]) -> ScoreColumns:
    """Returns, at `row_indices`, each column of `table` in which at least half of the non-empty cells are numbers."""
    columns = {}
    ignored_count = 0
    for name in table.columns:
        if _NON_SCORE_COLUMN.fullmatch(name):
            continue
        cells = [table.rows[index].get(name) for index in row_indices]
        values = parse_numbers(cells)
        is_number = ~np.isnan(values)
        filled_count = sum(isinstance(cell, list | dict) or bool(normalize_cell(cell)) for cell in cells)
        if 2 * is_number.sum() < max(filled_count, 1):
            ignored_count += 1
        elif is_number.all():
            columns[name] = values
        else:
            location = table.format_location(row_indices[int(is_number.argmin())])
            raise UserError(f"{location}: {name!r} is not a number; every report needs a value for each score")
    if not columns:
        raise UserError(f"{table.path}: expected the column id and at least one numeric column of scores")
    if ignored_count:
        log_info(f"{table.path}: ignored {ignored_count:,} columns that are not numeric")
    return columns
