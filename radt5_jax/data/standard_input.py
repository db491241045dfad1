"""Reads standard input, which has no suffix to name its format, as JSON, a delimited table or plain text."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from radt5_jax.clinical.sections import is_whole_report, parse_sections
from radt5_jax.data.records import REPORT_FIELD
from radt5_jax.storage import PathLike
from radt5_jax.tables.archives import MAX_CELL_LENGTH, decode_text, read_bounded_lines
from radt5_jax.tables.columns import ColumnSpec
from radt5_jax.tables.reader import LocatedRow, iterate_rows
from radt5_jax.tables.row_source import RowSource

STANDARD_INPUT = "-"
_NAME = "standard input"
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*["}]')
_FINDINGS_HEADING = re.compile(r"^[ \t]*findings[ \t]*:", re.IGNORECASE | re.MULTILINE)


@contextmanager
def open_row_source(path: PathLike) -> Iterator[RowSource]:
    """Yields the source of the table at `path`, or of standard input if `path` is `-`."""
    if path != STANDARD_INPUT:
        yield RowSource.from_file(path)
        return
    with tempfile.TemporaryFile() as stream:  # It has no name, so it cannot outlive the process.
        shutil.copyfileobj(sys.stdin.buffer, stream)
        yield RowSource(_NAME, lambda spec: _read_rows(stream, spec))


def _read_rows(stream: IO[bytes], spec: ColumnSpec) -> Iterator[LocatedRow]:
    with decode_text(_NAME, stream) as text_stream:
        prefix = text_stream.read(MAX_CELL_LENGTH)
    if _JSON_START.match(prefix):
        return iterate_rows(stream, ".json", spec)
    if len(spec.required) > 1 or not prefix.strip() or _has_header(prefix, spec):
        return iterate_rows(stream, ".csv", spec)
    if len(prefix) < MAX_CELL_LENGTH and _is_single_report(prefix):
        return iter([(1, 1, {REPORT_FIELD if spec.substitutes else spec.required[0]: prefix})])
    return _read_text_lines(stream, spec.required[0])


def _has_header(text: str, spec: ColumnSpec) -> bool:
    """Returns whether the first line of `text` names the required field of `spec`, and is not a report's heading."""
    first_line = text.lstrip().partition("\n")[0]
    cells = re.split("[,;\t|]", first_line)
    if len(cells) == 1 and '\n"' not in text and _is_single_report(text):
        return False
    return ":" not in first_line and bool(spec.count_matches(cells).required_count)


def _is_single_report(text: str) -> bool:
    """Returns whether `text` has section headings, and is not a list with a whole report on each line."""
    if not is_whole_report(text):
        return len(_FINDINGS_HEADING.findall(text)) == 1  # A report that has no impression yet.
    sections_by_line = map(parse_sections, text.splitlines())
    return sum(bool(sections.findings and sections.impression) for sections in sections_by_line) < 2


def _read_text_lines(stream: IO[bytes], field: str) -> Iterator[LocatedRow]:
    with decode_text(_NAME, stream) as text_stream:
        for line_number, line in enumerate(read_bounded_lines(_NAME, text_stream), 1):
            if line.strip():
                yield line_number, line_number, {field: line}
