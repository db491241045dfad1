"""The commands that evaluate predictions: score, compare, report and submission."""

import glob
import json
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from radt5_jax.cli.options import Columns, Overwrite, Platform
from radt5_jax.config.runtime import Runtime
from radt5_jax.tables.columns import parse_column_options

if TYPE_CHECKING:
    from radt5_jax.reports.table import ResultTable

PredictionsPath = Annotated[str, Argument(metavar="PRED", help="A table with the columns id and prediction.")]
PredictionsPattern = Annotated[
    str, Argument(help="A predictions file, or a quoted glob that matches one file per training seed.")
]
TaskName = Annotated[str, Option(help="A built-in task, or one that --recipe defines.")]
ReferencesPath = Annotated[str, Option(metavar="FILE", help="The records with the expected targets.")]
TaskRecipe = Annotated[str | None, Option(help="The recipe or run that defines the task, if it is not built in.")]
LabellerName = Annotated[str, Option(help="The labeller for clinical F1, as in `radt5 label`.")]
Seed = Annotated[int, Option(min=0, help="The seed of the bootstrap.")]
BertScoreModel = Annotated[
    str | None, Option(metavar="MODEL", help="Also compute BERTScore, with this BERT's hub name or directory.")
]
BertScoreLayer = Annotated[
    int | None, Option(metavar="N", help="The layer for BERTScore. The default is bert-score's: 9 for BERT-base.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]


def run_score(
    predictions: PredictionsPath,
    task: TaskName,
    references: ReferencesPath,
    train: Annotated[
        list[str] | None, Option(metavar="FILE", help="Training records, for baselines and unseen slices. Repeatable.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Also score each value of this column. Repeatable.")
    ] = None,
    labeller: LabellerName = "rules",
    bertscore: BertScoreModel = None,
    bertscore_layer: BertScoreLayer = None,
    extra_scores: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Per-report scores from another tool: id and numeric columns. Repeatable."),
    ] = None,
    platform: Platform = None,
    recipe: TaskRecipe = None,
    columns: Columns = None,
    seed: Seed = 0,
    as_json:
    # An empty metavar stops Typer from showing `<bool>` after a flag.
    AsJson = False,
) -> None:
    """Score predictions from any tool, with intervals, baselines, slices and clinical checks."""
    from radt5_jax.inference.labellers import load_labeller
    from radt5_jax.pipeline import scoring
    from radt5_jax.reports.score_tables import build_score_tables

    scores = scoring.score(
        predictions,
        task,
        references,
        train=train or (),
        by=by or (),
        labeller=load_labeller(labeller, platform),
        recipe=recipe,
        columns=parse_column_options(columns),
        seed=seed,
        bertscore=bertscore,
        bertscore_layer=bertscore_layer,
        extra_scores=extra_scores or (),
        runtime=Runtime(platform),
    )
    print_result(scores, build_score_tables(scores), as_json)


def run_compare(
    a: PredictionsPattern,
    b: PredictionsPattern,
    task: TaskName,
    references: ReferencesPath,
    labeller: LabellerName = "rules",
    bertscore: BertScoreModel = None,
    bertscore_layer: BertScoreLayer = None,
    extra_scores: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="Per-report scores from another tool. Give a file or glob for A, then for B."),
    ] = None,
    platform: Platform = None,
    recipe: TaskRecipe = None,
    columns: Columns = None,
    seed: Seed = 0,
    as_json:
    # An empty metavar stops Typer from showing `<bool>` after a flag.
    AsJson = False,
) -> None:
    """Estimate A minus B on the same examples, with intervals and p-values."""
    from radt5_jax.inference.labellers import load_labeller
    from radt5_jax.pipeline import scoring
    from radt5_jax.reports.comparison_tables import build_comparison_tables

    comparison = scoring.compare(
        _expand_pattern(a),
        _expand_pattern(b),
        task,
        references,
        labeller=load_labeller(labeller, platform),
        recipe=recipe,
        columns=parse_column_options(columns),
        seed=seed,
        bertscore=bertscore,
        bertscore_layer=bertscore_layer,
        extra_scores=[path for pattern in extra_scores or () for path in _expand_pattern(pattern)],
        runtime=Runtime(platform),
    )
    print_result(comparison, build_comparison_tables(comparison), as_json)


def run_report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Runs, grids, ensembles or probes. Seeds are pooled.")],
    out: Annotated[str, Option(metavar="FILE", help="The HTML page to write.")],
    examples: Annotated[
        bool, Option("--examples", help="Show the worst predictions. The page then contains report text.")
    ] = False,
    data: Annotated[
        str | None, Option(metavar="DIR", help="The data directory for --examples and --extra-scores, if it has moved.")
    ] = None,
    tables: Annotated[
        str | None, Option(metavar="DIR", help="Also write the result tables here, as Markdown, LaTeX and CSV.")
    ] = None,
    extra_scores: Annotated[
        list[str] | None,
        Option(metavar="[PRED=]FILE", help="Another tool's scores for a stage's predictions file. Repeatable."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a self-contained HTML report of curves, scores and baselines."""
    from radt5_jax.outputs.files import is_stream
    from radt5_jax.pipeline import reporting

    report_path, *table_paths = reporting.report(
        runs, out, examples=examples, data=data, tables=tables, extra_scores=extra_scores or (), overwrite=overwrite
    )
    message_stream = sys.stderr if is_stream(out) else sys.stdout
    if table_paths:
        print(f"Tables: {len(table_paths)} files in {table_paths[0].parent}", file=message_stream)
    print(f"Report: {report_path}", file=message_stream)


def run_submission(
    predictions: PredictionsPath,
    task: Annotated[str, Option(help="nli or rqe.")],
    out: Annotated[str, Option(metavar="FILE", help="The CSV file to write.")],
    pairs: Annotated[
        str | None, Option(metavar="FILE", help="The test records, to check that each has a prediction.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write predictions as a MEDIQA 2019 submission."""
    from radt5_jax.outputs.files import is_stream
    from radt5_jax.pipeline import scoring

    pair_count = scoring.submission(predictions, task, out, pairs=pairs, overwrite=overwrite)
    print(f"Wrote {pair_count:,} pairs to {out}", file=sys.stderr if is_stream(out) else sys.stdout)


def print_result(result: dict, tables: Iterable["ResultTable"], as_json: bool) -> None:
    """Prints `result` as JSON if `as_json` is set, and otherwise prints `tables`."""
    from rich.console import Console

    from radt5_jax.reports.terminal import render_table

    if as_json:
        print(json.dumps(result, indent=1, allow_nan=False))
        return
    for table in tables:
        Console().print(render_table(table), "")


def _expand_pattern(pattern: str) -> list[str]:
    """Returns the files that match `pattern`. A literal path takes precedence over its meaning as a glob.

    Without any match, returns `pattern` itself, so that reading it reports the missing file.
    """
    return glob.glob(glob.escape(pattern)) or sorted(glob.glob(pattern)) or [pattern]
