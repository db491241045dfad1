"""Parses a column of dates. The order of day and month is inferred from the whole column, and never guessed."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import cache
from typing import get_args

from radt5_jax.errors import UserError
from radt5_jax.tables.missing import is_missing_value
from radt5_jax.tables.reader import Table
from radt5_prep.importers.table.options import DateOrder

_TIME_SUFFIX = re.compile(r"(?<=\d)(?:,? |T|:(?=\d\d:\d\d:))\d{1,2}:\d\d.*|(?<=^\d{8})[ T]?\d{4,6}(?:\.\d+)?$")
_DATE_PART = re.compile(r"\d+|(?<![\da-z])[a-z]+|[a-z]{3,}", re.IGNORECASE)  # Omits the suffix of "4th".
_YEAR_FORMATS = ("%Y", "%y")
_NAMED_MONTH_FORMATS = ("%d %b", "%d %B", "%b %d", "%B %d")
_NUMERIC_FORMATS = {"dmy": "%d %m", "mdy": "%m %d"}
_EXCEL_EPOCH = date(1899, 12, 30)
_EXCEL_SERIAL = re.compile(r"([2-6]\d{4})(?:[.,]\d+)?")  # Days since _EXCEL_EPOCH, from 1954 to 2091.


def parse_date_column(table: Table, date_order: DateOrder | None) -> list[date | None]:
    """Returns the `date` of each row of `table`, without its time, or None where it is missing.

    Raises UserError if a cell is not a date, or if `date_order` is None and the column can be read in both orders.
    """
    texts = [_TIME_SUFFIX.sub("", str(row.get("date") or "").strip()) for row in table.rows]
    parse_date = cache(_parse_date)
    readings = []
    error_indices = []
    for order in [date_order] if date_order else get_args(DateOrder):
        dates = [parse_date(text, order) for text in texts]
        invalid_indices = (index for index, day in enumerate(dates) if not (day or is_missing_value(texts[index])))
        if (error_index := next(invalid_indices, None)) is None:
            readings.append(dates)
        else:
            error_indices.append(error_index)
    if not readings:
        raise UserError(
            f"{table.format_location(max(error_indices))}: 'date' is not a date, or has its day and month in "
            "another order than the other rows or --date-order; write it as YYYY-MM-DD"
        )
    for index, (first_date, second_date) in enumerate(zip(readings[0], readings[-1], strict=True)):
        if first_date != second_date:
            raise UserError(
                f"{table.format_location(index)}: 'date' may have the day or the month first; "
                "pass --date-order dmy or --date-order mdy"
            )
    return readings[0]


def _parse_date(text: str, order: DateOrder) -> date | None:
    if match := _EXCEL_SERIAL.fullmatch(text):
        return _EXCEL_EPOCH + timedelta(days=int(match[1]))
    if match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:\.0)?", text):  # As in DICOM and HL7.
        text = " ".join(match.groups())
    parts = " ".join(_DATE_PART.findall(text))
    day_formats = (_NUMERIC_FORMATS[order], *_NAMED_MONTH_FORMATS)
    for date_format in ("%Y %m %d", *(f"{day} {year}" for day in day_formats for year in _YEAR_FORMATS)):
        with suppress(ValueError):
            return datetime.strptime(parts, date_format).date()
    return None
