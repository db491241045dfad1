"""Derives labelling, NLI and paraphrase records from the reports in a data directory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from random import Random

from radt5_jax.clinical.applicability import count_exclusions, find_record_exclusions
from radt5_jax.clinical.label_files import LabelFile
from radt5_jax.clinical.observations import Labeller, Labels
from radt5_jax.clinical.rules import RULES
from radt5_jax.data.directory import DataFile, find_data_files, read_deidentified_keys, validate_corpus_name
from radt5_jax.data.records import read_records
from radt5_jax.errors import UserError
from radt5_jax.outputs.files import OutputFile
from radt5_jax.outputs.validation import ReplacePolicy
from radt5_jax.storage import PathLike
from radt5_jax.tasks import TASKS, Record
from radt5_prep.derivation.config import DEFAULT_CONFIG, DerivationConfig
from radt5_prep.derivation.pairs import LabelledReport
from radt5_prep.derivation.records import (
    BuildResult,
    build_chex_all_records,
    build_chex_records,
    build_corrected_nli_records,
    build_nli_records,
    build_paraphrase_records,
)
from radt5_prep.output import ImportResult, save_results, validate_data_directory

SECTIONS = ("findings", "impression")
LABELLING_DATASETS = ("chex", "chex_all")
PAIR_DATASETS = ("nli", "nli-corrected", "paraphrase")
DATASETS = LABELLING_DATASETS + PAIR_DATASETS
REVIEW_PAIRS_PER_FILE = 30

LabelSource = Labeller | LabelFile
LabelsBySection = dict[str, list[Labels | None]]  # One entry per report; None if the label file has no row for it.


def derive_datasets(
    data_directory: PathLike,
    labeller: Labeller | Mapping[str, LabelSource] = RULES,
    config: DerivationConfig = DEFAULT_CONFIG,
    *,
    overwrite: bool = False,
    review_path: PathLike | None = None,
) -> list[str]:
    """Writes `data_directory/<task>/<split>.<corpus_name>.jsonl` for each dataset, and returns the lines to print.

    `labeller` labels both sections, or maps each section to its label source. A sample of the pairs is written to
    `review_path`. Raises UserError if reports or labels are missing, or a file differs and `overwrite` is false.
    """
    sources = dict.fromkeys(SECTIONS, labeller) if isinstance(labeller, Labeller) else dict(labeller)
    datasets = _resolve_datasets(config, sources)
    reports_by_file = _read_reports(data_directory)
    _validate_label_files(data_directory, reports_by_file, sources)

    validate_data_directory(data_directory)
    inputs = [file.path for file in reports_by_file]
    inputs += [source.path for source in sources.values() if isinstance(source, LabelFile)]
    review_policy = ReplacePolicy("radt5-prep derive", inputs, overwrite)
    review_file = OutputFile(review_path, review_policy) if review_path else None

    lines = []
    if not config.datasets and len(sources) != len(SECTIONS):
        lines.append("note: no pairs are derived, because they require labels for both sections")
    results: list[ImportResult] = []
    review_records: list[Record] = []
    for file, file_reports in reports_by_file.items():
        is_deidentified = file.key in read_deidentified_keys(data_directory)
        exclusions = find_record_exclusions(file_reports)
        reports = [report for report, exclusion in zip(file_reports, exclusions, strict=True) if not exclusion]
        lines += [
            f"{file.key}: skipped {count:,} reports to which the chest observations do not apply: {exclusion}"
            for exclusion, count in count_exclusions(exclusions).items()
        ]
        include_pairs = file.split == "train" or config.held_out_pairs
        file_datasets = [dataset for dataset in datasets if include_pairs or dataset in LABELLING_DATASETS]
        sections = dict.fromkeys(section for dataset in file_datasets for section in _get_sections(dataset, config))
        labels = {section: _label_section(reports, section, sources[section]) for section in sections}
        for dataset in file_datasets:
            records, skip_counts = _build_dataset(dataset, file, reports, labels, config)
            source_names = dict.fromkeys(sources[section].name for section in _get_sections(dataset, config))
            labeller_name = " and ".join(source_names)
            records = [record | {"labeller": labeller_name} for record in records]
            task, stem = _get_output_location(dataset, file, config.corpus_name)
            lines.append(f"{dataset} from {file.key}, labelled by {labeller_name}")
            results.append(ImportResult(task, {stem: records}, skip_counts, identifiers_removed=is_deidentified))
            lines += _describe_dataset(results[-1], data_directory)
            if dataset in PAIR_DATASETS:
                review_records += [{"file": f"{task}/{stem}", **record} for record in records[:REVIEW_PAIRS_PER_FILE]]
    save_results([result for result in results if result.record_count], data_directory, inputs, overwrite=overwrite)
    if review_file:
        review_file.write_records(review_records)
        lines.append(f"{len(review_records):,} pairs for review in {review_path}")
    return lines


def _get_sections(dataset: str, config: DerivationConfig) -> tuple[str, ...]:
    """Returns the report sections whose labels `dataset` requires."""
    return (config.section,) if dataset in LABELLING_DATASETS else SECTIONS


def _resolve_datasets(config: DerivationConfig, sources: Mapping[str, LabelSource]) -> list[str]:
    """Validates `config` against `sources` and returns the datasets to derive."""
    if config.section not in SECTIONS:
        raise UserError(f"--section must be {' or '.join(SECTIONS)}, got {config.section!r}")
    validate_corpus_name(config.corpus_name)
    default_datasets = DATASETS if len(sources) == len(SECTIONS) else LABELLING_DATASETS
    datasets = config.datasets or default_datasets
    for dataset in datasets:
        if dataset not in DATASETS:
            raise UserError(f"--only: unknown dataset {dataset!r}; expected one of {', '.join(DATASETS)}")
        for section in _get_sections(dataset, config):
            if section not in sources:
                raise UserError(f"{dataset} requires labels for the {section}; pass --{section}-labels FILE")
    return list(dict.fromkeys(datasets))


def _read_reports(data_directory: PathLike) -> dict[DataFile, list[Record]]:
    """Returns the original reports of each file that has any. Augmented records have a `source_id`, and are skipped."""
    reports_by_file = {}
    for file in find_data_files(data_directory, "summarize"):
        reports = [record for record in read_records(file.path, TASKS["summarize"]) if "source_id" not in record]
        if reports:
            reports_by_file[file] = reports
    if not reports_by_file:
        raise UserError(f"{data_directory}: no reports in summarize/; add them with `radt5-prep import`")
    return reports_by_file


def _validate_label_files(
    data_directory: PathLike, reports_by_file: Mapping[DataFile, list[Record]], sources: Mapping[str, LabelSource]
) -> None:
    """Raises UserError if a label file in `sources` matches no report, or is keyed by ids that are not unique."""
    reports = [report for file_reports in reports_by_file.values() for report in file_reports]
    has_duplicate_ids = len({report["id"] for report in reports}) < len(reports)
    for section, source in sources.items():
        if not isinstance(source, LabelFile):
            continue
        if has_duplicate_ids and not source.by_text:
            raise UserError(
                f"{source.path}: is matched by id, but ids repeat across the files of {data_directory}/summarize"
            )
        if not any(source.find_labels(report["id"], report[section]) for report in reports):
            join_key = f"the text of the {section}" if source.by_text else "id"
            raise UserError(f"{source.path}: matches no report of {data_directory}/summarize by {join_key}")


def _label_section(reports: Sequence[Record], section: str, source: LabelSource) -> list[Labels | None]:
    if isinstance(source, LabelFile):
        return [source.find_labels(report["id"], report[section]) for report in reports]
    return list(source.label([report[section] for report in reports]))


def _build_dataset(
    dataset: str, file: DataFile, reports: list[Record], labels: LabelsBySection, config: DerivationConfig
) -> BuildResult:
    rng = Random(f"{config.seed} {dataset} {file.key}")
    label_columns = [labels[section] for section in _get_sections(dataset, config)]
    # Each row is a report followed by the labels of each required section.
    rows = [row for row in zip(reports, *label_columns, strict=True) if all(row)]
    if dataset == "chex":
        sample_size = (
            config.records_per_observation if file.split == "train" else config.held_out_records_per_observation
        )
        records, skip_counts = build_chex_records(rows, config.section, sample_size, rng)
    elif dataset == "chex_all":
        records, skip_counts = build_chex_all_records(rows, config.section)
    else:
        records, skip_counts = _build_pair_dataset(dataset, [LabelledReport(*row) for row in rows], config, rng)
    skip_counts["reports missing from the label file"] = len(reports) - len(rows)
    return records, Counter({reason: count for reason, count in skip_counts.items() if count > 0})


def _build_pair_dataset(
    dataset: str, reports: list[LabelledReport], config: DerivationConfig, rng: Random
) -> BuildResult:
    if dataset == "nli":
        return build_nli_records(
            reports, config.nli_rules, max_pairs=config.max_nli_pairs, balance=config.balance, rng=rng
        )
    if dataset == "nli-corrected":
        return build_corrected_nli_records(reports, max_pairs=config.max_nli_pairs, rng=rng)
    return build_paraphrase_records(reports, max_pairs=config.max_paraphrase_pairs, balance=config.balance, rng=rng)


def _get_output_location(dataset: str, file: DataFile, corpus_name: str) -> tuple[str, str]:
    """Returns the task and file stem of `dataset`, such as `nli` and `train.derived-corrected.mimic`."""
    task, separator, variant = dataset.partition("-")
    stem_parts = (file.split, corpus_name + separator + variant, file.name)
    return task, ".".join(part for part in stem_parts if part)


def _describe_dataset(result: ImportResult, data_directory: PathLike) -> list[str]:
    """Returns the indented lines to print for `result`."""
    lines = result.format_report(data_directory)
    if not result.record_count:
        lines.append("note: nothing written, because a class or the whole dataset is empty")
    return [f"  {line}" for line in lines]
