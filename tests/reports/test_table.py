"""Tests that the CSV, Markdown and LaTeX formats escape the text of cells."""

import csv
import html
import io
import re

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from radt5_jax.reports.table import NumericCell, ResultTable, format_csv, format_latex, format_markdown

MARKUP_FRAGMENTS = [*"=+-@|*_`[]()<>&\\$%#{}~^,\"'!a \n\t", "&amp;", "<b>"]
MARKUP_TEXTS = st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1).map("".join)


@given(MARKUP_TEXTS)
def test_csv_escapes_formulas_but_not_negative_numbers(text):
    table = ResultTable("", ["name", "r"], [[text, NumericCell(-0.5, -0.75, 0.0)]])
    header, row = csv.reader(io.StringIO(format_csv(table)))
    assert row[0] in (text, "'" + text)
    assert not row[0].lstrip().startswith(tuple("=+-@"))
    assert dict(zip(header[1:], row[1:], strict=True)) == {"r": "-0.5", "r low": "-0.75", "r high": "0.0"}


@given(MARKUP_TEXTS)
def test_markdown_escapes_markup(text):
    markdown = format_markdown(ResultTable("t", ["a", "b"], [[text, "z"]]))
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    first_cell, second_cell = re.findall("<td>(.*)</td>", rendered)
    assert "<" not in first_cell
    assert html.unescape(first_cell) == " ".join(text.split())
    assert second_cell == "z"


def test_latex_escapes_special_characters():
    latex = format_latex(ResultTable("a_b", ["name"], [["[1] \\input{x} 5% & $#\n\n<5 ~^"]]))
    expected_row = r"{}[1] \textbackslash{}input\{x\} 5\% \& \$\# \textless{}5 \textasciitilde{}\textasciicircum{} \\"
    assert expected_row in latex.splitlines()
    assert r"\caption{a\_b" in latex
