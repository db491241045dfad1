"""Command-line options that the `radt5-prep` commands share."""

from typing import Annotated

import typer

OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing files whose records differ.")]
