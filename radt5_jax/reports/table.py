"""`ResultTable`, and its Markdown, LaTeX and CSV formats. Each format escapes the text of the cells."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from radt5_jax.tables.cells import escape_formula

MISSING_VALUE = "–"

# The CSS class of a cell in the HTML report.
CellStyle = Literal["", "trained", "regressed", "baseline"]

_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*_\[\]<>|&$~#])")
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        MISSING_VALUE: "--",
    }
)


@dataclass(frozen=True)
class NumericCell:
    """A value with its confidence interval, or a mean over seeds with their standard deviation."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    standard_deviation: float | None = None
    change: float | None = None  # The difference from the parent stage.
    style: CellStyle = ""

    @classmethod
    def from_estimate(cls, estimate: Mapping[str, Any] | None, style: CellStyle = "") -> Self:
        """Returns a cell with the `value`, `low` and `high` of `estimate`, or an empty cell if it is None."""
        if not estimate:
            return cls()
        return cls(estimate["value"], estimate["low"], estimate["high"], style=style)

    @property
    def value_text(self) -> str:
        """The value to three decimals, or MISSING_VALUE."""
        return MISSING_VALUE if self.value is None else f"{self.value:.3f}"

    @property
    def uncertainty_text(self) -> str:
        """The standard deviation or the interval to three decimals. Empty if the cell has neither."""
        if self.standard_deviation is not None:
            return f"± {self.standard_deviation:.3f}"
        return "" if self.low is None else f"[{self.low:.3f}, {self.high:.3f}]"

    def __str__(self) -> str:
        return f"{self.value_text} {self.uncertainty_text}".strip()


Cell = str | int | float | NumericCell


@dataclass(frozen=True)
class ResultTable:
    """A table of results, independent of the output format. A column name may have several lines."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""

    @property
    def numeric_column_mask(self) -> list[bool]:
        """For each column, whether it contains a number and is therefore right-aligned."""
        return [any(not isinstance(row[index], str) for row in self.rows) for index in range(len(self.header))]


def format_markdown(table: ResultTable) -> str:
    """Returns `table` as a GitHub-flavored Markdown table, between its title and its note."""
    rows = [
        [escape_markdown(name) for name in table.header],
        ["---:" if is_numeric else "---" for is_numeric in table.numeric_column_mask],
        *([escape_markdown(cell) for cell in row] for row in table.rows),
    ]
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"**{escape_markdown(table.title)}**\n\n{body}\n\n{escape_markdown(table.note)}\n"


def format_latex(table: ResultTable) -> str:
    """Returns `table` as a LaTeX `table` environment that needs no packages."""
    body_lines = []
    for row in table.rows:
        values = [cell.value_text if isinstance(cell, NumericCell) else cell for cell in row]
        body_lines.append(_join_latex_row([_escape_latex(value) for value in values]))
        uncertainties = [cell.uncertainty_text if isinstance(cell, NumericCell) else "" for cell in row]
        if any(uncertainties):  # On a separate line, so that the table fits the page width.
            cells = [rf"\scriptsize{_escape_latex(text)}" if text else "" for text in uncertainties]
            body_lines.append(_join_latex_row(cells))
    alignments = "".join("r" if is_numeric else "l" for is_numeric in table.numeric_column_mask)
    caption = _escape_latex(f"{table.title}. {table.note}")
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\hline",
        _join_latex_row([_format_latex_column_name(name) for name in table.header]),
        r"\hline",
        *body_lines,
        r"\hline",
        r"\end{tabular}",
        rf"\caption{{{caption}}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def format_csv(table: ResultTable) -> str:
    """Returns `table` as CSV, with unrounded numbers and separate `low`, `high` and `sd` columns.

    Text that a spreadsheet would evaluate as a formula is escaped.
    """
    columns: list[list] = []
    for name, *cells in zip(table.header, *table.rows, strict=True):
        name = _collapse_whitespace(name)
        columns.append([name, *(cell.value if isinstance(cell, NumericCell) else cell for cell in cells)])
        numeric_cells = [cell if isinstance(cell, NumericCell) else NumericCell() for cell in cells]
        uncertainty_columns = {
            "low": [cell.low for cell in numeric_cells],
            "high": [cell.high for cell in numeric_cells],
            "sd": [cell.standard_deviation for cell in numeric_cells],
        }
        for suffix, values in uncertainty_columns.items():
            if any(value is not None for value in values):
                columns.append([f"{name} {suffix}", *values])

    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in zip(*columns, strict=True):
        writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in row)
    return buffer.getvalue()


def _collapse_whitespace(cell: Cell) -> str:
    return " ".join(str(cell).split())


def escape_markdown(cell: Cell) -> str:
    """Returns `cell` as one line of Markdown that renders as plain text."""
    if not isinstance(cell, str):
        return str(cell)
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", _collapse_whitespace(cell))


def _escape_latex(cell: Cell) -> str:
    text = _collapse_whitespace(cell).translate(_LATEX_ESCAPES)
    # LaTeX would parse a leading [ or * as an argument of the \\ that ends the previous row.
    return "{}" + text if text.startswith(("[", "*")) else text


def _format_latex_column_name(name: str) -> str:
    text = r" \\ ".join(_escape_latex(line) for line in name.split("\n"))
    return rf"\shortstack[r]{{{text}}}" if "\n" in name else text


def _join_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"
