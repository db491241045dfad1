"""Renders result tables for the terminal with Rich."""

from dataclasses import replace

from rich import box
from rich.table import Table
from rich.text import Text

from radt5_jax.reports.stage_tables import StageResults, build_stage_table, collect_latest_scores, select_final_files
from radt5_jax.reports.table import Cell, NumericCell, ResultTable

# If a row has more intervals than this, every interval goes on a line below its value.
_MAX_INLINE_INTERVALS = 2


def render_stage_table(results: StageResults) -> Table:
    """Returns the stages of `results` against its tasks: on test files, or on dev files for a task that has none."""
    file_keys = select_final_files(list(collect_latest_scores(results)))
    table = build_stage_table("Stages against tasks", results, file_keys, stages={})
    return render_table(replace(table, header=[name.replace("/", "\n") for name in table.header]))


def render_table(table: ResultTable) -> Table:
    """Returns `table` as a Rich table. Cells are `Text`, so that brackets in user-defined names are not markup."""
    rich_table = Table(
        title=Text(table.title, "bold"),
        caption=Text(table.note, "dim") if table.note else None,
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        min_width=60,
    )
    for name, is_numeric in zip(table.header, table.numeric_column_mask, strict=True):
        rich_table.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    max_interval_count = max(sum(map(_has_uncertainty, row)) for row in table.rows)
    is_stacked = max_interval_count > _MAX_INLINE_INTERVALS
    for row in table.rows:
        rich_table.add_row(*(_render_cell(cell, is_stacked) for cell in row))
    return rich_table


def _has_uncertainty(cell: Cell) -> bool:
    return isinstance(cell, NumericCell) and bool(cell.uncertainty_text)


def _render_cell(cell: Cell, is_stacked: bool) -> Text:
    if not isinstance(cell, NumericCell):
        return Text(str(cell))
    if not cell.uncertainty_text:
        return Text(cell.value_text)
    if not is_stacked:
        return Text.assemble(cell.value_text, (f" {cell.uncertainty_text}", "dim"))
    # Abbreviated, so that five tasks fit in 80 columns.
    abbreviated = cell.uncertainty_text.replace("1.000", "1").replace("0.", ".").replace(" ", "")
    return Text.assemble(cell.value_text, (f"\n{abbreviated}", "dim"))
