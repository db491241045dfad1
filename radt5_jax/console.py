"""Log messages and progress bars. They go to standard error, because standard output carries results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def log_info(message: str) -> None:
    """Prints `message` to standard error without wrapping it."""
    console.print(message, soft_wrap=True)


def create_progress_bar() -> Progress:
    """Returns a progress bar that renders only on a terminal. Each task needs a `note` field, shown after the count."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    )


@contextmanager
def track_progress(
    description: str, total: int, on_batch_end: Callable[[], None] = lambda: None, completed_count: int = 0
) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar of `total` items, labelled `description`, that starts at `completed_count`.

    Yields a callback that advances the bar by an item count and then calls `on_batch_end`.
    """
    with create_progress_bar() as progress_bar:
        task_id = progress_bar.add_task(description, total=total, completed=completed_count, note="")

        def on_progress(item_count: int) -> None:
            progress_bar.advance(task_id, item_count)
            on_batch_end()

        yield on_progress
