"""The `predict` and `export` commands."""

from typing import Annotated

from typer import Argument, Option

from radt5_jax.cli import options
from radt5_jax.config.runtime import Runtime
from radt5_jax.tables.columns import parse_column_options

Model = Annotated[str, Argument(help="A hub name, a Hugging Face directory, RUN/STAGE, or RUN for its best stage.")]


def run_predict(
    model: Model,
    file: Annotated[str, Argument(help="Records in any table format, or - for text or a table on standard input.")],
    task: Annotated[str, Option(help="Task name, such as summarize, nli, sts, paraphrase or chex.")],
    out: Annotated[
        str | None,
        Option(
            metavar="PRED.jsonl",
            help="Output file in the format of its suffix, with one row per record in input order. "
            "Default, if FILE is -: standard output.",
        ),
    ] = None,
    overrides: options.Overrides = None,
    columns: options.Columns = None,
    overwrite: options.Overwrite = False,
    platform: options.Platform = None,
    compile_cache: options.CompileCache = None,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Write a prediction for each record of a file. An interrupted command resumes when it is run again."""
    from radt5_jax.pipeline.predicting import write_predictions

    out = options.resolve_output_option(out, file)
    runtime = Runtime(
        platform=platform,
        distributed=distributed,
        coordinator=coordinator,
        processes=processes,
        process_id=process_id,
        compile_cache=compile_cache,
    )
    count = write_predictions(
        model, file, task, out, overrides or (), parse_column_options(columns), runtime, overwrite
    )
    options.print_summary(f"{count:,} {'prediction' if count == 1 else 'predictions'}", out)


def run_export(
    model: Model,
    out: Annotated[str, Option(metavar="DIR", help="An empty directory, or a previous export to replace.")],
    overrides: options.Overrides = None,
    task: Annotated[str, Option(help="Task that selects the best stage of RUN.")] = "summarize",
    with_reports: Annotated[
        bool, Option("--with-reports", help="Include the training reports used for retrieval. They are patient text.")
    ] = False,
    adapter: Annotated[
        bool, Option("--adapter", help="Write a LoRA stage as a PEFT adapter, without merging.")
    ] = False,
    base: Annotated[
        str | None, Option(metavar="MODEL", help="The adapter's base model, if it is not the run's initial model.")
    ] = None,
    overwrite: options.Overwrite = False,
    platform: options.Platform = None,
    distributed: options.Distributed = False,
    coordinator: options.Coordinator = None,
    processes: options.Processes = None,
    process_id: options.ProcessId = None,
) -> None:
    """Write a model directory that transformers loads in PyTorch."""
    from radt5_jax.pipeline.exporting import export

    runtime = Runtime(
        platform=platform, distributed=distributed, coordinator=coordinator, processes=processes, process_id=process_id
    )
    output_directory = export(
        model,
        out=out,
        task=task,
        overrides=overrides or (),
        with_reports=with_reports,
        adapter=adapter,
        base=base,
        overwrite=overwrite,
        runtime=runtime,
    )
    print(f"exported to {output_directory}")
