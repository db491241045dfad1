"""Renders the card's templates. Its filters keep a user's text from being read as Python or Markdown."""

import re
from pathlib import Path
from typing import Any

import jinja2

from radt5_jax.reports.table import escape_markdown, format_markdown


def render_template(name: str, **variables: Any) -> str:
    """Returns the template file `name` of this package, rendered with `variables`, without a final newline."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "literal": repr,
        "code_block": _format_code_block,
        "escape_markdown": escape_markdown,
        "markdown_table": lambda table: format_markdown(table).rstrip(),
    }
    return environment.get_template(name).render(**variables).rstrip()


def _format_code_block(code: str, language: str) -> str:
    """Returns `code` between fences that are longer than any sequence of backticks in it."""
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"
