"""Renders the outcome of a grid for the terminal: every member on dev, and then the winner on test."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from radt5_jax.artifacts.runs import Grid
from radt5_jax.reports.stage_tables import StageResults, build_stage_table, collect_latest_scores, get_split
from radt5_jax.reports.terminal import render_table


def render_grid(grid: Grid) -> Iterator[RenderableType]:
    """Yields the dev table of `grid`, a line that names the winner, and the winner's test table."""
    dev_tables = _render_split("Members on dev", grid.results(), "dev")
    yield from dev_tables
    winners = grid.winners
    if not dev_tables:
        yield Text("The grid has no winner, since the data has no dev file to select one on.")
    elif len(winners) == 1:
        yield Text(f"Winner on dev: {winners[0].path.name}")
    else:
        yield Text(f"Winner on dev, by the mean over seeds: {', '.join(run.path.name for run in winners)}")
    title = "Winner on test" if dev_tables else "Members on test"
    yield from _render_split(title, Grid(grid.path, winners).results(), "test")


def _render_split(title: str, results: StageResults, split: str) -> list[RenderableType]:
    """Returns the table of `results` on the files of `split`, or [] if there are none."""
    file_keys = [key for key in collect_latest_scores(results) if get_split(key) == split]
    return [render_table(build_stage_table(title, results, file_keys, stages={}))] if file_keys else []
