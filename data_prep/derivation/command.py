"""The `radt5-prep derive` command."""

from enum import StrEnum
from typing import Annotated

import typer

from radt5_prep.derivation.config import DEFAULT_CONFIG, DerivationConfig, NliRules
from radt5_prep.options import OverwriteOption

SectionChoice = StrEnum("SectionChoice", ["impression", "findings"])
CountingChoice = StrEnum("CountingChoice", ["either", "both", "findings", "impression"])


def run_derive(
    data_directory: Annotated[str, typer.Argument(metavar="DIR", help="Data directory with reports in summarize/.")],
    labeller: Annotated[str, typer.Option(help="rules, a model, or a label file for --section.")] = "rules",
    findings_labels: Annotated[str | None, typer.Option(metavar="FILE", help="Label file for the findings.")] = None,
    impression_labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="Label file for the impressions.")
    ] = None,
    datasets: Annotated[
        list[str] | None, typer.Option("--only", help="chex, chex_all, nli, nli-corrected or paraphrase. Repeatable.")
    ] = None,
    section: Annotated[
        SectionChoice, typer.Option(help="Input section of chex and chex_all.")
    ] = SectionChoice.impression,
    records_per_observation: Annotated[
        int, typer.Option("--per-observation", min=1, help="Maximum chex records per observation in train.")
    ] = DEFAULT_CONFIG.records_per_observation,
    held_out_records_per_observation: Annotated[
        int,
        typer.Option(
            "--held-out-per-observation", min=1, help="Maximum chex records per observation in dev and in test."
        ),
    ] = DEFAULT_CONFIG.held_out_records_per_observation,
    max_nli_pairs: Annotated[
        int, typer.Option("--nli-size", min=3, help="Maximum number of NLI pairs.")
    ] = DEFAULT_CONFIG.max_nli_pairs,
    max_paraphrase_pairs: Annotated[
        int, typer.Option("--paraphrase-size", min=2, help="Maximum number of paraphrase pairs.")
    ] = DEFAULT_CONFIG.max_paraphrase_pairs,
    balance: Annotated[bool, typer.Option(help="Downsample each class of pairs to the smallest class.")] = True,
    held_out_pairs: Annotated[bool, typer.Option(help="Also derive pairs from dev and test.")] = False,
    counting_mode: Annotated[
        CountingChoice,
        typer.Option("--counted", help="Section in which a label must be non-blank to count in the NLI ratios."),
    ] = CountingChoice.either,
    uncertain_is_positive: Annotated[bool, typer.Option(help="Treat uncertain as positive in the NLI ratios.")] = False,
    count_no_finding: Annotated[bool, typer.Option(help="Include No Finding in the NLI ratios.")] = True,
    seed: Annotated[int, typer.Option(help="Random seed for sampling.")] = 0,
    corpus_name: Annotated[
        str, typer.Option("--name", help="Corpus name. Writes <split>.NAME.jsonl.")
    ] = DEFAULT_CONFIG.corpus_name,
    review_path: Annotated[
        str | None, typer.Option("--review", metavar="FILE", help="Write a sample of the pairs, in any table format.")
    ] = None,
    overwrite: OverwriteOption = False,
    platform: Annotated[str | None, typer.Option(help="cpu, gpu or tpu, if --labeller is a model.")] = None,
) -> None:
    """Derive labelling, NLI and paraphrase records from reports."""
    from radt5_jax.clinical.label_files import read_labels
    from radt5_jax.inference.labellers import is_label_file, load_labeller
    from radt5_prep.derivation.derive import SECTIONS, LabelSource, derive_datasets

    label_sources: dict[str, LabelSource]
    if is_label_file(labeller):
        label_sources = {section.value: read_labels(labeller)}
    else:
        label_sources = dict.fromkeys(SECTIONS, load_labeller(labeller, platform))
    if findings_labels:
        label_sources["findings"] = read_labels(findings_labels)
    if impression_labels:
        label_sources["impression"] = read_labels(impression_labels)

    nli_rules = NliRules(
        counting_mode=counting_mode.value,
        uncertain_is_positive=uncertain_is_positive,
        count_no_finding=count_no_finding,
    )
    config = DerivationConfig(
        datasets=tuple(datasets or ()),
        section=section.value,
        records_per_observation=records_per_observation,
        held_out_records_per_observation=held_out_records_per_observation,
        max_nli_pairs=max_nli_pairs,
        max_paraphrase_pairs=max_paraphrase_pairs,
        balance=balance,
        held_out_pairs=held_out_pairs,
        nli_rules=nli_rules,
        seed=seed,
        corpus_name=corpus_name,
    )
    lines = derive_datasets(data_directory, label_sources, config, overwrite=overwrite, review_path=review_path)
    print("\n".join(lines))
