"""The `label` command."""

from typing import Annotated

from typer import Argument, Option

from radt5_jax.cli import options


def run_label(
    file: Annotated[str, Argument(help="Reports in any table format, or - for standard input.")],
    overrides: options.Overrides = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="NAME", help="Column of texts or whole reports. Or report=, id= or modality=NAME."),
    ] = None,
    out: Annotated[
        str | None,
        Option(metavar="LABELS.csv", help="Output file, with id and the 14 observations in CheXpert's codes."),
    ] = None,
    labeller: Annotated[str, Option(help="rules, chexbert:PATH, a run, an export or a label file.")] = "rules",
    id_column: Annotated[
        str | None, Option(metavar="NAME", help="Column that contains the id. Default: id, or else the row number.")
    ] = None,
    overwrite: options.Overwrite = False,
    platform: options.Platform = None,
) -> None:
    """Label each chest report with CheXpert's 14 observations. An interrupted command resumes when it is run again."""
    from radt5_jax.pipeline.labelling import resolve_label_columns, write_labels

    out = options.resolve_output_option(out, file)
    mapping = resolve_label_columns(columns or (), id_column)
    row_count = write_labels(file, mapping, out, labeller, overrides or (), platform, overwrite)
    options.print_summary(f"the labels of {row_count:,} reports", out)
