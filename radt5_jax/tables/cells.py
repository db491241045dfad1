"""Cell values: parsers for the cells that are read, and formula escaping for the CSV cells that are written."""

import math
import re
import unicodedata
from typing import Any

EMPTY_CELL_MESSAGE = "is missing or empty"

_INVISIBLE_CHARACTER = re.compile("[\u200b\u2060\ufeff\u00ad]")
_SPREADSHEET_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"}
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_AMBIGUOUS_COMMA_NUMBER = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_FORMULA_PREFIX = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")  # Matches leading apostrophes, so that escaping is reversible.


class CellError(Exception):
    """An invalid cell. The message omits the subject: the caller prefixes the location and the field name."""


def normalize_cell(cell: Any) -> str:
    """Returns `cell` as one line of NFC text with single spaces. None and NaN give "", but "None" and "N/A" are text.

    Raises CellError for a list, a dict, or bytes that are not UTF-8.
    """
    if type(cell) is str:
        if cell.isascii():
            # Most cells are already normalized, and these scans are several times faster than splitting.
            if cell.isprintable() and "  " not in cell:
                return cell.strip()
            return " ".join(cell.split())
        return " ".join(unicodedata.normalize("NFC", _INVISIBLE_CHARACTER.sub("", cell)).split())
    if cell is None:
        return ""
    if isinstance(cell, float):  # Data frames store an integer column as floats if it has a missing value.
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if isinstance(cell, bytes):
        try:
            return normalize_cell(cell.decode())
        except UnicodeDecodeError:
            raise CellError("is not UTF-8 text") from None
    if isinstance(cell, list | dict):
        raise CellError("is a list or an object; expected a single value")
    return str(cell)


def normalize_lines(cell: Any) -> str:
    """Returns `cell` with `normalize_cell` applied to each line, since a line break can end a sentence."""
    if not isinstance(cell, str):
        return normalize_cell(cell)
    return "\n".join(map(normalize_cell, cell.splitlines())).strip()


def parse_required_text(cell: Any) -> str:
    """Returns the normalized text of `cell`. Raises CellError if it is empty or a spreadsheet error such as #REF!."""
    text = normalize_cell(cell)
    if not text:
        raise CellError(EMPTY_CELL_MESSAGE)
    if text in _SPREADSHEET_ERRORS:
        raise CellError("contains a spreadsheet formula error instead of text")
    return text


def parse_id(cell: Any) -> str:
    """Returns the normalized text of `cell`. Raises CellError if a spreadsheet rounded it to scientific notation."""
    text = normalize_cell(cell)
    if "+" in text and _ROUNDED_ID.fullmatch(text):
        raise CellError("was rounded by a spreadsheet (as in 1.23E+11); export that column as text")
    return text


def parse_number(cell: Any, low: float, high: float) -> float:
    """Returns `cell` as a number, with a point or a comma as the decimal separator.

    Raises CellError if it is not a number from `low` to `high`, or if its comma is ambiguous in that range.
    """
    text = parse_required_text(cell).replace("\N{MINUS SIGN}", "-")
    if _AMBIGUOUS_COMMA_NUMBER.fullmatch(text) and low <= int(text.replace(",", "")) <= high:
        raise CellError("has a comma that may separate decimals or thousands; use a decimal point, or no separator")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        raise CellError(f"is not a number from {low:g} to {high:g}")
    return number


def escape_formula(text: str) -> str:
    """Returns `text` with a leading apostrophe if a spreadsheet would otherwise evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def unescape_formula(text: str) -> str:
    """Returns `text` without the apostrophe that `escape_formula` added."""
    return text.removeprefix("'") if _FORMULA_PREFIX.match(text) else text
