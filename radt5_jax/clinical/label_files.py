"""The codes of label CSV files, and a reader for those of CheXpert, NegBio, CheXbert and MIMIC-CXR-JPG."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from radt5_jax.clinical.observations import BLANK, NEGATIVE, OBSERVATIONS, POSITIVE, UNCERTAIN, Labeller, Labels
from radt5_jax.errors import UserError
from radt5_jax.storage import PathLike
from radt5_jax.tables.cells import CellError, normalize_cell, parse_id, unescape_formula
from radt5_jax.tables.reader import Table, read_table

CODE_BY_STATE = {BLANK: None, POSITIVE: 1.0, NEGATIVE: 0.0, UNCERTAIN: -1.0}
_STATE_BY_CODE = {"": BLANK} | {
    spelling: state
    for state, code in CODE_BY_STATE.items()
    if code is not None
    for spelling in (str(code), f"{code:g}")
}
_ID_COLUMNS = ("id", "study_id", "study")
_TEXT_COLUMNS = ("Reports", "Report Impression", "text")
_COLUMN_ALIASES = {"Lung Opacity": "Airspace Opacity"}  # As in MIMIC-CXR-JPG's test set.


@dataclass(frozen=True)
class LabelFile:
    """The labels of a file, keyed by normalized id and by normalized report text. Either mapping may be empty."""

    path: str
    by_id: dict[str, Labels]
    by_text: dict[str, Labels]

    @property
    def name(self) -> str:
        """The file name, under which results are reported."""
        return os.path.basename(self.path)

    def find_labels(self, record_id: str, text: str) -> Labels | None:
        """Returns the labels of `text` if the file has report texts, else those of `record_id`. None if not found."""
        if self.by_text:
            return self.by_text.get(_normalize_text(text))
        return self.by_id.get(_normalize_id(record_id))

    def create_labeller(self) -> Labeller:
        """Returns a labeller that looks up each text in the file, and raises UserError if one is missing.

        Raises UserError if the file has no report texts.
        """
        if not self.by_text:
            raise UserError(f"{self.path}: has only ids, and labelling a text requires a 'Reports' or 'text' column")

        def look_up_labels(texts: Sequence[str]) -> list[Labels]:
            results = [self.by_text.get(_normalize_text(text)) for text in texts]
            if None in results:
                raise UserError(
                    f"{self.path}: has no labels for {results.count(None)} of the {len(texts)} texts, "
                    f"starting with text {results.index(None) + 1}"
                )
            return [labels for labels in results if labels is not None]

        return Labeller(self.name, look_up_labels)


def format_label_codes(labels: Labels) -> dict[str, float | None]:
    """Returns CheXpert's code for each observation in `labels`."""
    return {name: CODE_BY_STATE[state] for name, state in zip(OBSERVATIONS, labels, strict=True)}


def read_labels(path: PathLike) -> LabelFile:
    """Returns the label file at `path`. Columns are matched by name, because each tool has its own order.

    Raises UserError for a missing column, an invalid code, or rows with the same id or text but different labels.
    """
    table = read_table(path, optional=(*OBSERVATIONS, *_COLUMN_ALIASES.values(), *_ID_COLUMNS, *_TEXT_COLUMNS))
    label_columns = _find_label_columns(table)
    id_column = next((name for name in _ID_COLUMNS if name in table.columns), None)
    text_column = next((name for name in _TEXT_COLUMNS if name in table.columns), None)
    if not (id_column or text_column):
        raise UserError(f"{path}: needs one of the columns {', '.join(map(repr, _ID_COLUMNS + _TEXT_COLUMNS))}")

    labels = [_parse_row_labels(table, index, label_columns) for index in range(len(table.rows))]
    by_id = _index_labels(table, id_column, _parse_id_key, labels) if id_column else {}
    by_text = _index_labels(table, text_column, _parse_text_key, labels) if text_column else {}
    return LabelFile(str(path), by_id, by_text)


def _find_label_columns(table: Table) -> list[str]:
    """Returns the name of the column of `table` for each of OBSERVATIONS."""
    columns = []
    for observation in OBSERVATIONS:
        column = observation if observation in table.columns else _COLUMN_ALIASES.get(observation, observation)
        if column not in table.columns:
            raise UserError(
                f"{table.path}: has no column {observation!r}; a label file needs all 14 of CheXpert's observations"
            )
        columns.append(column)
    return columns


def _parse_row_labels(table: Table, index: int, label_columns: list[str]) -> Labels:
    row = table.rows[index]
    states = []
    for column in label_columns:
        try:
            states.append(_STATE_BY_CODE[normalize_cell(row.get(column))])
        except (KeyError, CellError):
            raise UserError(f"{table.format_location(index)}: {column!r} is not 1.0, 0.0, -1.0 or empty") from None
    if states[-1] != POSITIVE:
        states[-1] = BLANK  # Some files write a blank No Finding as 0.
    return tuple(states)


def _index_labels(
    table: Table, column: str, parse_key: Callable[[object], str], labels: list[Labels]
) -> dict[str, Labels]:
    """Returns `labels` keyed by `parse_key` of each row's cell in `column`. Rows with an empty key are skipped."""
    first_index_by_key: dict[str, int] = {}
    for index, row in enumerate(table.rows):
        try:
            key = parse_key(row.get(column))
        except CellError as error:
            raise UserError(f"{table.format_location(index)}: {column!r} {error}") from None
        if not key:
            continue
        first_index = first_index_by_key.setdefault(key, index)
        if labels[first_index] != labels[index]:
            raise UserError(
                f"{table.format_location(index)}: has the same {column!r} as row {first_index + 1}, "
                "but different labels"
            )
    return {key: labels[index] for key, index in first_index_by_key.items()}


def _parse_id_key(cell: object) -> str:
    return _normalize_id(unescape_formula(parse_id(cell)))


def _parse_text_key(cell: object) -> str:
    return _normalize_text(normalize_cell(cell))


def _normalize_id(record_id: str) -> str:
    """Removes the prefix of a MIMIC-CXR study id, which is s50414267 in some files and 50414267 in others."""
    return record_id[1:] if re.fullmatch(r"s5\d{7}", record_id) else record_id


def _normalize_text(text: str) -> str:
    """Returns a key that is invariant to the labelling tools' changes to case, spacing, slashes and periods."""
    text = text.lower().replace("and/or", "or")
    text = re.sub(r"(?<=[a-z])/(?=[a-z])", "or", text)
    text = "".join(text.split())
    return re.sub(r"\.+", ".", text).strip('"')
