"""The `audit` command."""

import json
from typing import Annotated

from typer import Argument, Option

from radt5_jax.cli import options
from radt5_jax.tables.columns import parse_column_options


def run_audit(
    data: Annotated[str, Argument(metavar="DIR", help=options.DATA_HELP)],
    recipe: Annotated[str, Option(help="Recipe that provides the tokenizer, custom tasks and columns.")] = "summarize",
    columns: options.Columns = None,
    model: Annotated[
        str | None, Option(help="Model whose tokenizer and training data are used. Default: the recipe's.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show sizes, labels, lengths and duplicates, and fail if train leaks into dev or test."""
    from rich.console import Console

    from radt5_jax.pipeline.auditing import audit_directory
    from radt5_jax.reports.audit import render_audit

    audit = audit_directory(data, recipe=recipe, model=model, columns=parse_column_options(columns))
    if as_json:
        print(json.dumps(audit.to_json(), indent=2))
    else:
        render_audit(audit, Console())
    audit.validate_no_leaks()
