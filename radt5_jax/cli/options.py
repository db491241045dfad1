"""Arguments and options that several commands share."""

import sys
from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from radt5_jax.errors import UserError

DATA_HELP = "Data directory, with <task>/{train,dev,test}.<ext>."
_CLUSTER_PANEL = "Multiple hosts"


class PlatformName(StrEnum):
    """The values of `--platform`."""

    cpu = "cpu"
    gpu = "gpu"
    tpu = "tpu"


Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Overrides of settings, such as decode.beams=1.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="FIELD=NAME",
        help="Read FIELD from the column NAME; report=NAME reads whole reports. Repeatable.",
    ),
]
Overwrite = Annotated[
    bool,
    Option("--overwrite", help="Replace files that are not unedited outputs of this command. Never replaces an input."),
]
Platform = Annotated[
    PlatformName | None,
    Option(case_sensitive=False, help="JAX platform. Fails if it is unavailable. Default: the best available."),
]
CompileCache = Annotated[
    str | None, Option(metavar="DIR|off", help="Compilation cache directory. Default: ~/.cache/radt5/compiled.")
]
Distributed = Annotated[
    bool, Option("--distributed", help="Let JAX detect the TPU pod or Slurm job.", rich_help_panel=_CLUSTER_PANEL)
]
Coordinator = Annotated[
    str | None,
    Option(metavar="HOST:PORT", help="Address of process 0, for manual setup.", rich_help_panel=_CLUSTER_PANEL),
]
Processes = Annotated[int | None, Option(min=1, help="Total number of processes.", rich_help_panel=_CLUSTER_PANEL)]
ProcessId = Annotated[int | None, Option(min=0, help="Index of this process, from 0.", rich_help_panel=_CLUSTER_PANEL)]


def resolve_output_option(out: str | None, file: str) -> str:
    """Returns `out`, or `-` for standard output if `file` is standard input. Raises UserError if it is missing."""
    if out is None and file != "-":
        raise UserError("--out is required: pass a file, or - for standard output")
    return "-" if out is None else out


def print_summary(description: str, out: str) -> None:
    """Prints that `description` was written to `out`. It goes to standard error if `out` is a stream."""
    from radt5_jax.outputs.files import is_stream

    destination = "standard output" if out == "-" else out
    print(f"wrote {description} to {destination}", file=sys.stderr if is_stream(out) else sys.stdout)
