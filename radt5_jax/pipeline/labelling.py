"""`radt5 label`: labels each report in a table with the 14 CheXpert observations."""

import functools
from collections.abc import Callable, Mapping, Sequence

from radt5_jax.clinical.applicability import (
    BLANK_LABELS,
    find_exclusions,
    get_exam_description,
    label_applicable,
)
from radt5_jax.clinical.label_files import CODE_BY_STATE, format_label_codes
from radt5_jax.clinical.observations import OBSERVATIONS, Labeller, Labels
from radt5_jax.console import log_info
from radt5_jax.data.standard_input import open_row_source
from radt5_jax.errors import UserError
from radt5_jax.inference.labellers import load_labeller
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.journal import Chunk
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.pipeline.streaming import StreamingJob, compute_files_digest
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import MAX_CELL_LENGTH, MAX_LINE_LENGTH
from radt5_jax.tables.cells import CellError, normalize_lines
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.row_source import InputRow, RowSource
from radt5_jax.tasks import Record

_CHUNK_SIZE = 2048  # Large, because a text that names no body part is classified by the majority of its chunk.
_FIELDS = ("report", "id", "modality")
_STATE_BY_CODE = {code: state for state, code in CODE_BY_STATE.items()}
_TOO_LONG = "too long"


def label(
    file: PathLike,
    *,
    column: str | None = None,
    columns: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    labeller: str = "rules",
    id_column: str | None = None,
    overrides: Sequence[str] = (),
    platform: str | None = None,
    overwrite: bool = False,
) -> dict[str, Labels]:
    """Returns the labels of each report in `file` by row id, in order, and writes them to `out`.

    `column` names the column of texts or whole reports; `columns` maps `report`, `id` and `modality` to column names.
    A text that is empty, a placeholder, too long, not English or not about the chest gets blank labels. `out` and
    `overwrite` are as in `predict`. Raises UserError if a column is missing, if no row has text, or for a bad `out`.
    """
    labels_by_id = {}

    def collect_labels(record: Record) -> None:
        labels_by_id[record["id"]] = tuple(_STATE_BY_CODE[record[name]] for name in OBSERVATIONS)

    mapping = resolve_label_columns([column] if column else [], id_column) | dict(columns or {})
    write_labels(file, mapping, out, labeller, overrides, platform, overwrite, collect_labels)
    return labels_by_id


def resolve_label_columns(column_options: Sequence[str], id_column: str | None) -> dict[str, str]:
    """Returns the column name of each field, from `--column` values of the form FIELD=NAME, or NAME for `report`."""
    mapping = {"id": id_column} if id_column else {}
    for option in column_options:
        field, separator, name = option.partition("=")
        mapping |= {field: name} if separator and field in _FIELDS else {"report": option}
    return mapping


def write_labels(
    file: PathLike,
    columns: Mapping[str, str],
    out: PathLike | None,
    labeller: str,
    overrides: Sequence[str],
    platform: str | None,
    overwrite: bool,
    on_record: Callable[[Record], None] = lambda _: None,
) -> int:
    """Runs `label` without keeping the labels in memory, and returns the number of rows."""
    if unknown_fields := [field for field in columns if field not in _FIELDS]:
        raise UserError(f"`label` has no field {unknown_fields[0]!r}; expected one of {', '.join(_FIELDS)}")
    labeller_path = labeller.removeprefix("chexbert:")
    policy = ReplacePolicy("radt5 label", [file, labeller_path], overwrite)
    output = None if out is None else OutputFile(out, policy, stream_suffix=".csv")
    with open_row_source(file) as source:
        required_fields = list(dict.fromkeys(["report", *columns]))
        optional_fields = [field for field in _FIELDS if field not in required_fields]
        spec = ColumnSpec(
            source.name,
            required_fields,
            optional_fields,
            columns,
            max_cell_length=MAX_LINE_LENGTH,
            is_mapping_strict=True,
        )
        _validate_has_text(source, spec)
        report_labeller = load_labeller(labeller, platform, overrides)
        log_info(f"labeller: {report_labeller.name}")
        job = StreamingJob(
            description="labelled",
            source=source,
            spec=spec,
            process_rows=functools.partial(_label_rows, report_labeller),
            chunk_size_range=(_CHUNK_SIZE, _CHUNK_SIZE),
            compute_fingerprint=lambda: {
                "the labeller": compute_files_digest(labeller_path),
                "the overrides": list(overrides),
            },
            columns=("id", *OBSERVATIONS),
        )
        is_resumable = output is not None and not output.is_stream
        row_count, counts = job.run(output, on_record, overwrite=overwrite, is_resumable=is_resumable)
    if counts:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
        log_info(f"warning: {counts.total():,} rows have blank labels, including No Finding: {reasons}")
    return row_count


def _validate_has_text(source: RowSource, spec: ColumnSpec) -> None:
    if not any(_get_text(row) for row in source.iterate_input_rows(spec)):
        raise UserError(f"{source.name}: the column {spec.mapping.get('report', 'report')!r} is empty in every row")


def _get_text(row: InputRow) -> str:
    """Returns the text of `row` with its line breaks, which can end a negation. A cell that is not text gives ""."""
    try:
        return normalize_lines(row.cells.get("report"))
    except CellError:
        return ""


def _label_rows(labeller: Labeller, rows: list[InputRow]) -> Chunk:
    texts = [_get_text(row) for row in rows]
    exams = [get_exam_description(row.cells) for row in rows]
    exclusions = find_exclusions([text[:MAX_CELL_LENGTH] for text in texts], exams)
    exclusions = [
        _TOO_LONG if len(text) > MAX_CELL_LENGTH else reason for text, reason in zip(texts, exclusions, strict=True)
    ]
    chunk = Chunk([])
    for row, labels, exclusion in zip(rows, label_applicable(labeller, texts, exclusions), exclusions, strict=True):
        if labels == BLANK_LABELS:  # A model also leaves a text blank if it is past its token limit.
            chunk.counts[exclusion or "left blank by the labeller"] += 1
        chunk.records.append({"id": row.cells["id"], **format_label_codes(labels)})
    return chunk
