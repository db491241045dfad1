"""The `radt5-prep` entry point. Commands import their implementations lazily, so that `--help` is fast."""

from pathlib import Path
from typing import Annotated

import typer

from radt5_jax.command_group import CommandGroup
from radt5_jax.errors import run_command
from radt5_prep.derivation.command import run_derive
from radt5_prep.importers.commands import import_app
from radt5_prep.options import OverwriteOption

app = typer.Typer(
    cls=CommandGroup,
    help="Convert published corpora and your own tables to records for radt5.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can print local variables, which contain report text.
)
app.add_typer(import_app, name="import")
app.command("derive")(run_derive)


@app.command("download")
def run_download(
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="Output directory, with one subdirectory per corpus.")
    ],
    names: Annotated[list[str] | None, typer.Argument(help="Corpora to download. Default: all.")] = None,
    mirror_url: Annotated[
        str | None, typer.Option("--mirror", metavar="URL", help="Base URL of a copy of the output directory.")
    ] = None,
) -> None:
    """Download the open corpora from their publishers, and verify their SHA-256 digests."""
    from radt5_prep.download import download_corpora

    for line in download_corpora(names or (), output_directory, mirror_url=mirror_url):
        print(line, flush=True)


@app.command("backtranslate")
def run_backtranslate(
    data_directory: Annotated[str, typer.Argument(metavar="DIR", help="Data directory. Only train files are read.")],
    model: Annotated[str, typer.Option(help="marian, marian:DIR, or a T5 such as google/flan-t5-base.")] = "marian",
    tasks: Annotated[
        list[str] | None, typer.Option("--task", help="Repeatable. Default: summarize, nli, sts, paraphrase.")
    ] = None,
    languages: Annotated[
        list[str] | None, typer.Option("--language", help="Pivot language: pt, fr, es or de. Repeatable. Default: all.")
    ] = None,
    overwrite: OverwriteOption = False,
    platform: Annotated[str | None, typer.Option(help="cpu, gpu or tpu. Default: the fastest available.")] = None,
) -> None:
    """Paraphrase training inputs by round-trip translation with local models. Rerun the command to resume."""
    from radt5_prep.backtranslation.backtranslate import backtranslate_directory
    from radt5_prep.backtranslation.translators import load_translator

    translator = load_translator(model, platform)
    lines = backtranslate_directory(
        data_directory, translator, tasks=tasks or (), languages=languages or (), overwrite=overwrite
    )
    print("\n".join(lines))


@app.command("questions")
def run_questions(
    data_directory: Annotated[str, typer.Argument(metavar="DIR", help="Data directory that contains rqe/train.")],
    overwrite: OverwriteOption = False,
) -> None:
    """Write additional RQE training pairs: hard negatives, and the paraphrase task's pairs."""
    from radt5_prep.derivation.questions import build_question_corpora
    from radt5_prep.output import ImportResult, save_result

    splits = {f"train.{name}": records for name, records in build_question_corpora(data_directory).items()}
    lines = save_result(ImportResult("rqe", splits), data_directory, overwrite=overwrite)
    print("\n".join(lines))


def main() -> None:
    """Runs `radt5-prep` with the arguments in `sys.argv`."""
    run_command(app)
