"""The `ensemble` and `probe` commands."""

from typing import Annotated

from typer import Argument, Option

from radt5_jax.cli import options
from radt5_jax.cli.evaluation import AsJson, print_result
from radt5_jax.config.runtime import Runtime
from radt5_jax.tables.columns import parse_column_options

DataDirectory = Annotated[str, Option(metavar="DIR", help=options.DATA_HELP)]
ClassificationTask = Annotated[str, Option(help="A task with classes, such as nli or rqe.")]


def run_ensemble(
    members: Annotated[list[str], Argument(metavar="MEMBER...", help="Grids, runs, probes or any other models.")],
    task: ClassificationTask,
    data: DataDirectory,
    out: Annotated[str, Option(metavar="DIR", help="Output directory, which `predict` accepts as a model.")],
    cutoff: Annotated[float, Option(min=0, max=1, help="Exclude members below this dev accuracy.")] = 0.0,
    second_level_bert: Annotated[
        bool, Option("--second-level-bert", help="Also fine-tune the best BERT on the ensemble's probabilities.")
    ] = False,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, help="Seed of the folds, the drop-out order and the intervals.")
    ] = 0,
    columns: options.Columns = None,
    overwrite: options.Overwrite = False,
    platform: options.Platform = None,
    as_json: AsJson = False,
) -> None:
    """Average and stack members' probabilities, fitted on dev and scored on test."""
    from radt5_jax.pipeline.ensembling import ensemble
    from radt5_jax.reports.ensemble_tables import build_ensemble_tables

    manifest = ensemble(
        members,
        task=task,
        data=data,
        out=out,
        cutoff=cutoff,
        second_level_bert=second_level_bert,
        seed=seed,
        columns=parse_column_options(columns),
        overwrite=overwrite,
        runtime=Runtime(platform=platform),
    )
    print_result(manifest, build_ensemble_tables(manifest), as_json)


def run_probe(
    task: ClassificationTask,
    data: DataDirectory,
    out: Annotated[str, Option(metavar="DIR", help="Output directory, with one subdirectory per probe.")],
    embeddings: Annotated[
        list[str],
        Option(
            "--embedding", help="MODEL, layers:11,12:MODEL, words:FILE, vectors:FILE or infersent:FILE. Repeatable."
        ),
    ],
    overrides: options.Overrides = None,
    heads: Annotated[
        list[str] | None,
        Option("--head", help="logistic, logistic:C, mlp or mlp:200,50. Repeatable. Default: logistic and mlp."),
    ] = None,
    test: Annotated[bool, Option(help="Score on test as well as dev. Disable it for model selection.")] = True,
    overwrite: options.Overwrite = False,
    platform: options.Platform = None,
    as_json: AsJson = False,
) -> None:
    """Fit small classifiers on frozen embeddings of each pair."""
    from radt5_jax.pipeline.probing import DEFAULT_HEADS, probe
    from radt5_jax.reports.ensemble_tables import build_probe_table

    scores = probe(
        data,
        task=task,
        out=out,
        embeddings=embeddings,
        heads=heads or DEFAULT_HEADS,
        test=test,
        overrides=overrides or (),
        overwrite=overwrite,
        runtime=Runtime(platform=platform),
    )
    print_result(scores, [build_probe_table(scores)], as_json)
