"""The `radt5` command: argument parsing and output. `pipeline` implements each command.

Commands import their implementations lazily, so that `--help` and `--version` do not import JAX.
"""

from typing import Annotated

import typer

import radt5_jax
from radt5_jax.cli import auditing, ensembles, evaluation, inference, labelling, training
from radt5_jax.command_group import CommandGroup
from radt5_jax.errors import run_command

app = typer.Typer(
    cls=CommandGroup,
    help="Train one T5 on radiology text, score it, and export it to PyTorch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can print local variables, which contain report text.
)
app.command("train")(training.run_train)
app.command("predict")(inference.run_predict)
app.command("export")(inference.run_export)
app.command("score")(evaluation.run_score)
app.command("compare")(evaluation.run_compare)
app.command("report")(evaluation.run_report)
app.command("submission")(evaluation.run_submission)
app.command("ensemble")(ensembles.run_ensemble)
app.command("probe")(ensembles.run_probe)
app.command("label")(labelling.run_label)
app.command("audit")(auditing.run_audit)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"radt5 {radt5_jax.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Runs the command in `sys.argv`."""
    run_command(app)
