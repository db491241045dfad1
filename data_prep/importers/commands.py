"""`radt5-prep import FORMAT PATH --out DIR`, with one subcommand per format.

Commands import their readers lazily, so that `--help` is fast.
"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from radt5_jax.command_group import CommandGroup
from radt5_prep.importers.table.options import ColumnOptions, DateOrder, SplitBy, SplitOptions
from radt5_prep.options import OverwriteOption

import_app = typer.Typer(
    cls=CommandGroup,
    help="Import a corpus into a data directory.",
    no_args_is_help=True,
    subcommand_metavar="FORMAT PATH",
)

SourceArgument = Annotated[Path, typer.Argument(metavar="PATH", help="The publisher's directory, archive or file.")]
OutputOption = Annotated[str, typer.Option("--out", metavar="DIR", help="Data directory to write to.")]
NameOption = Annotated[
    str | None, typer.Option("--name", help="Corpus name. Writes <split>.NAME.jsonl next to the task's other files.")
]

# The help text of each format in `readers.READERS`.
FORMAT_DESCRIPTIONS = {
    "openi": "Open-i chest reports, for summarize.",
    "mediqa2021": "The JSON files of MEDIQA 2021, for summarize.",
    "mimic-iv-note": "The radiology table of MIMIC-IV-Note, for summarize.",
    "mimic-iii-rrs": "MIMIC-III RRS (BioNLP 2023 RadSum), for summarize.",
    "chexpert-plus": "CheXpert Plus, for summarize.",
    "ct-rate": "CT-RATE's chest CT reports, for summarize.",
    "parrot": "PARROT's English reports, as a test set for summarize.",
    "mednli": "MedNLI, for nli.",
    "mediqa2019-nli": "The MEDIQA 2019 NLI test set, for nli.",
    "radnli": "RadNLI, for nli.",
    "healthver": "HealthVer, for nli.",
    "rqe": "Question entailment (AMIA 2016 and MEDIQA 2019), for rqe.",
    "clinicalsts": "n2c2 2019 ClinicalSTS, for sts.",
    "stsb": "The STS benchmark, for sts.",
    "biosses": "BIOSSES, as a test set for sts.",
    "mrpc": "The Microsoft Research paraphrase corpus, for paraphrase.",
    "mqp": "Medical question pairs, for paraphrase.",
}


@import_app.command("table")
def import_table(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="CSV, TSV, JSON, JSONL, Parquet or xlsx; may be gzipped.")
    ],
    data_directory: OutputOption,
    task: Annotated[str, typer.Option(help="Task of the rows. denoise takes unlabelled reports.")] = "summarize",
    column_options: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="FIELD=NAME", help="Map a field to a column. report=NAME reads full reports."),
    ] = None,
    kept_names: Annotated[
        list[str] | None, typer.Option("--keep-column", metavar="NAME", help="Copy a column that no field uses.")
    ] = None,
    ignored_names: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore-column", metavar="NAME", help="Do not take a column for the field that it is named like."
        ),
    ] = None,
    split_by: Annotated[
        SplitBy | None,
        typer.Option(
            help="date and site make a temporal or an external test set. Default: a split column, or patient."
        ),
    ] = None,
    test_start: Annotated[
        datetime | None, typer.Option("--test-from", formats=["%Y-%m-%d"], help="First date of a temporal test set.")
    ] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="Order in dates such as 01/02/2024.")] = None,
    test_sites: Annotated[
        list[str] | None,
        typer.Option("--test-site", metavar="SITE", help="A site of an external test set. Repeatable."),
    ] = None,
    dev_fraction: Annotated[float, typer.Option("--dev", help="Fraction of patients in the dev split.")] = 0.1,
    test_fraction: Annotated[float, typer.Option("--test", help="Fraction of patients in the test split.")] = 0.1,
    seed: Annotated[int, typer.Option(help="Seed of the hash that assigns patients to splits.")] = 0,
    keep_identifiers: Annotated[
        bool, typer.Option("--keep-identifiers", help="Do not replace names, numbers and dates in the text.")
    ] = False,
    corpus_name: NameOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Your own table, split by patient, date or site."""
    from radt5_jax.tables.columns import parse_column_options
    from radt5_jax.tasks import get_task
    from radt5_prep.importers.table.reading import read_user_table
    from radt5_prep.output import save_result, validate_data_directory

    validate_data_directory(data_directory)
    result = read_user_table(
        path,
        get_task(task, allow_unlabelled=True),
        data_directory,
        ColumnOptions(parse_column_options(column_options), kept_names or (), ignored_names or ()),
        SplitOptions(
            split_by=split_by,
            dev_fraction=dev_fraction,
            test_fraction=test_fraction,
            seed=seed,
            test_start=test_start.date() if test_start else None,
            date_order=date_order,
            test_sites=test_sites or (),
        ),
        keep_identifiers=keep_identifiers,
    )
    print("\n".join(save_result(result, data_directory, corpus_name=corpus_name, inputs=[path], overwrite=overwrite)))


@import_app.command("mimic-cxr")
def import_mimic_cxr(
    path: SourceArgument,
    data_directory: OutputOption,
    split_path: Annotated[
        Path | None, typer.Option("--split", help="The official split file, or MEDIQA 2021's id list.")
    ] = None,
    corpus_name: NameOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """MIMIC-CXR's zip file, directory tree or sectioned CSV, for summarize."""
    from radt5_prep.archives import open_archive
    from radt5_prep.importers.mimic import read_mimic_cxr
    from radt5_prep.output import save_result, validate_data_directory

    validate_data_directory(data_directory)
    with open_archive(path) as archive:
        result = read_mimic_cxr(archive, split_path)
    lines = save_result(result, data_directory, corpus_name=corpus_name, inputs=[path, split_path], overwrite=overwrite)
    print("\n".join(lines))


def import_corpus(
    context: typer.Context,
    path: SourceArgument,
    data_directory: OutputOption,
    corpus_name: NameOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Imports `path` with the reader of the invoked subcommand, which is a key of `FORMAT_DESCRIPTIONS`."""
    from radt5_prep.archives import open_archive
    from radt5_prep.importers.readers import READERS
    from radt5_prep.output import save_result, validate_data_directory

    validate_data_directory(data_directory)
    read_corpus = READERS[str(context.info_name)]
    with open_archive(path) as archive:
        result = read_corpus(archive)
    print("\n".join(save_result(result, data_directory, corpus_name=corpus_name, inputs=[path], overwrite=overwrite)))


for _format_name, _description in FORMAT_DESCRIPTIONS.items():
    import_app.command(_format_name, help=_description)(import_corpus)
