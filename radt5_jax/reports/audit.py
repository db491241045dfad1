"""Prints a corpus audit as tables and text histograms."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from radt5_jax.data.audit import CorpusAudit

_MAX_BAR_WIDTH = 20
_MAX_LISTED_CHARACTERS = 12
_IDENTIFIER_CAVEAT = (
    "Not checked: names without a title or role, other languages than English, and the id fields. "
    "This is not certified de-identification."
)

# Column headings, by the key in a file's audit.
_SIZE_COLUMNS = {
    "records": "Records",
    "patients": "Patients",
    "duplicates": "Duplicate inputs",
    "conflicts": "...with another target",
}
_OVERLAP_COLUMNS = {
    "inputs_in_train": "Input is in train",
    "targets_in_train": "Target is in train",
    "texts_in_other_tasks": "A text is in another task's train",
}


def render_audit(audit: CorpusAudit, console: Console) -> None:
    """Prints `audit` to `console`: file sizes, per-file details, text overlap with train, identifiers and leaks."""
    file_audits = audit.to_json()["files"]
    size_table = _create_table("Sizes", _SIZE_COLUMNS.values())
    overlap_table = _create_table("Repeated text (not an error)", _OVERLAP_COLUMNS.values())
    for file_key, file_audit in file_audits.items():
        size_table.add_row(file_key, *(f"{file_audit[name]:,}" for name in _SIZE_COLUMNS))
        if file_audit["inputs_in_train"] is not None:
            cells = [_format_count(file_audit[name], file_audit["records"]) for name in _OVERLAP_COLUMNS]
            overlap_table.add_row(file_key, *cells)

    console.print(size_table, "")
    for file_key, file_audit in file_audits.items():
        _print_file_details(file_key, file_audit, console)
    if overlap_table.row_count:
        console.print(overlap_table, "")
    _print_identifiers(audit.identifiers, console)
    for overlap in audit.overlaps:
        if not overlap.is_leak:
            console.print(Text(f"Note: {overlap}"))
    for note in audit.notes:
        console.print(Text(f"Note: {note}"))
    for leak in audit.leaks:
        console.print(Text(f"Leak: {leak}", "red"))
    for description in audit.not_checked:
        console.print(Text(f"Warning: {description}", "yellow"))
    if not (audit.leaks or audit.not_checked):
        console.print(Text("No patient or record is in both train and dev or test.", "green"))


def _print_identifiers(counts_by_file: Mapping[str, Mapping[str, int]] | None, console: Console) -> None:
    if counts_by_file is None:
        console.print(Text("Identifiers: not checked."), "")
        return
    console.print(Text("Text that looks like an identifier", "bold"))
    for file_key, counts in counts_by_file.items():
        listing = ", ".join(f"{kind} {count:,}" for kind, count in counts.items())
        console.print(Text(f"{file_key}: {listing or 'none found'}", "yellow" if counts else ""))
    console.print(Text(_IDENTIFIER_CAVEAT), "")


def _print_file_details(file_key: str, file_audit: Mapping[str, Any], console: Console) -> None:
    console.print(Text(file_key, "bold"))
    if label_counts := file_audit["labels"]:
        items = [f"{label}: {_format_count(count, file_audit['records'])}" for label, count in label_counts.items()]
        console.print(Text(f"Labels: {', '.join(items)}"))
    if character_counts := file_audit["unknown_characters"]:
        items = [f"{character!r} {count:,}" for character, count in character_counts.items()]
        listing = ", ".join(items[:_MAX_LISTED_CHARACTERS])
        console.print(Text(f"Characters outside T5's vocabulary ({len(character_counts)}): {listing}"))

    histograms = []
    if file_audit["source_tokens"]:
        histograms.append(_render_histogram("Source", file_audit["source_tokens"]))
    if file_audit["target_tokens"] and not label_counts:
        histograms.append(_render_histogram("Target", file_audit["target_tokens"]))
    grid = Table.grid(padding=(0, 3))
    grid.add_row(*histograms)
    console.print(grid, "")


def _render_histogram(name: str, statistics: Mapping[str, Any]) -> Text:
    bin_width = statistics["bin_width"]
    counts = statistics["histogram"]
    lines = [
        f"{name} tokens: mean {statistics['mean']}",
        f"median {statistics['median']}, 90% {statistics['p90']}, max {statistics['longest']}",
    ]
    for index, count in enumerate(counts):
        min_length = index * bin_width
        max_length = min_length + bin_width - 1
        bar = "#" * math.ceil(_MAX_BAR_WIDTH * count / max(counts))
        lines.append(f"{min_length:>4}-{max_length:<4}{bar} {count:,}")
    return Text("\n".join(lines))


def _create_table(title: str, headings: Iterable[str]) -> Table:
    table = Table(title=title, title_justify="left", box=None)
    table.add_column("File", no_wrap=True)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table


def _format_count(count: int | None, total: int) -> str:
    """Returns `count` with its percentage of `total`, or an empty string if `count` is None."""
    return "" if count is None else f"{count:,} ({count / max(total, 1):.0%})"
