"""Names and formats the files that `radt5 report --tables` writes."""

from collections.abc import Mapping

from radt5_jax.artifacts.runs import Run
from radt5_jax.reports.run_tables import build_thesis_tables, find_systems
from radt5_jax.reports.table import ResultTable, format_csv, format_latex, format_markdown

_FORMATTERS_BY_EXTENSION = {"md": format_markdown, "tex": format_latex, "csv": format_csv}


def render_table_files(runs: Mapping[str, Run], extra_tables: Mapping[str, list[ResultTable]]) -> dict[str, str]:
    """Returns, by file name, the thesis's tables for `runs` and all `extra_tables` in Markdown, LaTeX and CSV.

    Both mappings are keyed by display name. The result is empty if there are no tables.
    """
    tables = {f"table-{number}": table for number, table in build_thesis_tables(find_systems(runs)).items()}
    for name, directory_tables in extra_tables.items():
        prefix = name.replace("/", "-")
        for table in directory_tables:
            first_title_word = table.title.split()[0].lower()
            tables[f"{prefix}-{first_title_word}"] = table
    return {
        f"{stem}.{extension}": format_table(table)
        for stem, table in tables.items()
        for extension, format_table in _FORMATTERS_BY_EXTENSION.items()
    }
