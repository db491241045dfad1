"""Builds the tables of `radt5 compare`."""

from collections.abc import Iterator, Mapping
from typing import Any

from radt5_jax.reports.clinical_sections import list_clinical_sections
from radt5_jax.reports.score_tables import describe_settings, format_name, format_p_value
from radt5_jax.reports.table import Cell, NumericCell, ResultTable


def build_comparison_tables(comparison: Mapping[str, Any]) -> Iterator[ResultTable]:
    """Yields a table for each section of `comparison`, the `compare --json` object."""
    note = (
        f"A is {', '.join(comparison['a'])}. B is {', '.join(comparison['b'])}. {describe_settings(comparison)} "
        "p is from a paired permutation test, not corrected for multiple comparisons."
    )
    yield _build_difference_table("A against B", comparison["metrics"], note)
    if extra := comparison.get("extra"):
        yield _build_difference_table("Extra scores", extra["metrics"])
    if clinical := comparison.get("clinical"):
        for section in list_clinical_sections(clinical):
            results = {name: clinical["metrics"][name] for name in section.metric_names}
            yield _build_difference_table(section.title, results, section.note)
    if any("seeds" in result for result in comparison["metrics"].values()):
        yield _build_seed_table(comparison)


def _build_difference_table(title: str, results: Mapping[str, Any], note: str = "") -> ResultTable:
    rows: list[list[Cell]] = [
        [
            format_name(name),
            NumericCell(result["a"]),
            NumericCell(result["b"]),
            NumericCell(result["difference"], result["low"], result["high"]),
            format_p_value(result["p_value"]),
        ]
        for name, result in results.items()
    ]
    return ResultTable(title, ["metric", "A", "B", "A - B", "p"], rows, note)


def _build_seed_table(comparison: Mapping[str, Any]) -> ResultTable:
    rows: list[list[Cell]] = []
    for name, result in comparison["metrics"].items():
        seeds = result["seeds"]
        cells = [NumericCell(seeds[system]["mean"], standard_deviation=seeds[system]["sd"]) for system in ("a", "b")]
        rows.append([format_name(name), *cells, format_p_value(seeds["p_value"])])
    header = ["metric", f"A (n = {len(comparison['a'])})", f"B (n = {len(comparison['b'])})", "p"]
    return ResultTable("Over seeds", header, rows, "Mean ± standard deviation. p is from Welch's test across seeds.")
