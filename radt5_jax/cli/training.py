"""The `train` command."""

import re
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from radt5_jax.cli import options
from radt5_jax.config.runtime import Runtime
from radt5_jax.errors import UserError

_DEBUG_PANEL = "Debugging"


def run_train(
    recipe: Annotated[str, Argument(help="A built-in name, such as demo or summarize, or a YAML file.")],
    overrides: options.Overrides = None,
    data: Annotated[str | None, Option(metavar="DIR", help=options.DATA_HELP)] = None,
    out: Annotated[str | None, Option(metavar="RUN", help="Run directory. Repeat the command to resume.")] = None,
    platform: options.Platform = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show steps, shapes and memory without training.")] = False,
    accelerator: Annotated[str | None, Option(help="Target hardware for --dry-run, such as v5e-16 or h100-8.")] = None,
    compile_cache: options.CompileCache = None,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
    debug_nans: Annotated[
        bool, Option("--debug-nans", help="Trace the first NaN to its operation.", rich_help_panel=_DEBUG_PANEL)
    ] = False,
    jit: Annotated[
        bool, Option(help="Compile each step. If disabled, operations run eagerly.", rich_help_panel=_DEBUG_PANEL)
    ] = True,
    preallocate: Annotated[
        bool, Option(help="Reserve GPU memory at startup instead of on demand.", rich_help_panel=_DEBUG_PANEL)
    ] = True,
    profile: Annotated[
        str | None,
        Option(metavar="FIRST:LAST", help="Trace these steps for TensorBoard.", rich_help_panel=_DEBUG_PANEL),
    ] = None,
) -> None:
    """Train a recipe's stages in order, or resume them."""
    runtime = Runtime(
        platform=platform,
        distributed=distributed,
        coordinator=coordinator,
        processes=processes,
        process_id=process_id,
        compile_cache=compile_cache,
        debug_nans=debug_nans,
        jit=jit,
        preallocate=preallocate,
        profile=None if profile is None else _parse_step_range(profile),
    )
    if dry_run:
        _print_dry_run(recipe, data, out, overrides or (), accelerator, runtime)
        return
    if accelerator:
        raise UserError(f"--accelerator {accelerator} requires --dry-run; training uses the devices of --platform")
    if out is None:
        raise UserError("--out RUN is required: it is the directory for checkpoints, logs and scores")
    _train_and_print_results(recipe, data, out, overrides or (), runtime)


def _parse_step_range(value: str) -> range:
    """Parses the value of `--profile`, in which both steps are inclusive."""
    if match := re.fullmatch(r"(\d+):(\d+)", value):
        first_step, last_step = map(int, match.groups())
        if 1 <= first_step <= last_step:
            return range(first_step, last_step + 1)
    raise UserError(f"--profile {value}: expected the first and last step, such as 10:15")


def _print_dry_run(
    recipe: str, data: str | None, out: str | None, overrides: Sequence[str], accelerator: str | None, runtime: Runtime
) -> None:
    """Prints the plan of the run, or of each member if the recipe has a grid."""
    from radt5_jax.cli.dry_run import format_dry_run
    from radt5_jax.pipeline.dry_run import plan_runs

    plans = plan_runs(recipe, data=data, out=out, overrides=overrides, accelerator=accelerator, runtime=runtime)
    for member_name, result in plans:
        if member_name:
            print(f"\n{member_name}")
        print("\n".join(format_dry_run(result)))


def _train_and_print_results(
    recipe: str, data: str | None, output_directory: str, overrides: Sequence[str], runtime: Runtime
) -> None:
    from rich.console import Console

    from radt5_jax.artifacts.runs import Grid
    from radt5_jax.distributed.multihost import is_primary_process
    from radt5_jax.pipeline.reporting import read_demo_summaries
    from radt5_jax.pipeline.training import train
    from radt5_jax.reports.grid import render_grid
    from radt5_jax.reports.terminal import render_stage_table

    run = train(recipe, out=output_directory, data=data, overrides=overrides, runtime=runtime)
    if not is_primary_process():
        return
    if isinstance(run, Grid):
        Console().print(*render_grid(run), sep="\n")
        return
    is_synthetic = data is None and recipe == "demo"  # Real report text is never printed.
    if is_synthetic:
        for example in read_demo_summaries(run):
            for field, text in example.items():
                print(f"{field:>13}: {text}")
            print()
    results = run.results()
    if any(result["scores"] for result in results.values()):
        Console().print(render_stage_table(results))
    else:
        print("Finished, with no dev or test file to score.")
