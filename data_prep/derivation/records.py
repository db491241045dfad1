"""Builds each derived dataset from the labelled reports of one file."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from random import Random

from radt5_jax.clinical.observations import FINDINGS, Labels, format_labels
from radt5_jax.tasks import TASKS, Record
from radt5_prep.derivation.config import NliRules
from radt5_prep.derivation.corrected import CLASS_COUNT, select_premises
from radt5_prep.derivation.pairs import LabelledReport, classify_nli_pair, classify_paraphrase_pair

BuildResult = tuple[list[Record], Counter[str]]  # The records, and the number of skipped candidates by reason.

OVER_SIZE_LIMIT = "over the size limit"


def build_chex_records(
    reports: Sequence[tuple[Record, Labels]], section: str, sample_size: int, rng: Random
) -> BuildResult:
    """Builds ChexData from `section`: an independent sample of `sample_size` reports for each of 13 observations."""
    records = [
        _derive_record(report, f"chex{index}", text=report[section], observation=observation, label=labels[index])
        for index, observation in enumerate(FINDINGS)
        for report, labels in rng.sample(reports, min(sample_size, len(reports)))
    ]
    return records, Counter({OVER_SIZE_LIMIT: len(FINDINGS) * len(reports) - len(records)})


def build_chex_all_records(reports: Sequence[tuple[Record, Labels]], section: str) -> BuildResult:
    """Builds one record per report, with `section` as its text and all 14 labels as its target."""
    records = [
        _derive_record(report, "chex", text=report[section], labels=format_labels(labels)) for report, labels in reports
    ]
    return records, Counter()


def build_nli_records(
    reports: Sequence[LabelledReport], rules: NliRules, *, max_pairs: int, balance: bool, rng: Random
) -> BuildResult:
    """Builds up to `max_pairs` NLI pairs labelled by `rules`. As in the thesis, the impression is the premise.

    If `balance` is true, each class is downsampled to the smallest class.
    """

    def classify_report(report: LabelledReport) -> str:
        return classify_nli_pair(report.findings_labels, report.impression_labels, rules)

    return _sample_pairs(
        reports,
        task="nli",
        sections_by_field={"premise": "impression", "hypothesis": "findings"},
        classify_report=classify_report,
        max_pairs=max_pairs,
        balance=balance,
        rng=rng,
    )


def build_paraphrase_records(
    reports: Sequence[LabelledReport], *, max_pairs: int, balance: bool, rng: Random
) -> BuildResult:
    """Builds up to `max_pairs` pairs of findings and impression. `balance` downsamples to the smallest class."""
    return _sample_pairs(
        reports,
        task="paraphrase",
        sections_by_field={"sentence1": "findings", "sentence2": "impression"},
        classify_report=classify_paraphrase_pair,
        max_pairs=max_pairs,
        balance=balance,
        rng=rng,
    )


def build_corrected_nli_records(reports: Sequence[LabelledReport], *, max_pairs: int, rng: Random) -> BuildResult:
    """Builds up to `max_pairs` NLI pairs. Each hypothesis occurs once per class, so that it does not leak the label.

    Skip counts are in pairs, not in reports.
    """
    records: list[Record] = []
    skip_counts: Counter[str] = Counter()
    for report in rng.sample(reports, len(reports)):
        if len(records) + CLASS_COUNT > max_pairs:
            skip_counts[OVER_SIZE_LIMIT] += CLASS_COUNT
            continue
        premises = select_premises(report, reports, rng)
        if isinstance(premises, str):  # A skip reason.
            skip_counts[premises] += CLASS_COUNT
            continue
        hypothesis_id = report.record["id"]
        for label, premise in premises.items():
            record = _derive_record(
                premise.record,
                f"nli-{hypothesis_id}",
                premise=premise.record["findings"],
                hypothesis=report.record["impression"],
                label=label,
                hypothesis_id=hypothesis_id,
            )
            records.append(record)
    rng.shuffle(records)
    return records, skip_counts


def _sample_pairs(
    reports: Sequence[LabelledReport],
    *,
    task: str,
    sections_by_field: Mapping[str, str],
    classify_report: Callable[[LabelledReport], str],
    max_pairs: int,
    balance: bool,
    rng: Random,
) -> BuildResult:
    """Builds one pair per sampled report. `classify_report` returns a label of `task`, or a skip reason."""
    shuffled_reports = rng.sample(reports, len(reports))
    outcomes = [classify_report(report) for report in shuffled_reports]
    labels = TASKS[task].labels
    max_pairs_per_class = max_pairs
    if balance:
        smallest_class_size = min(outcomes.count(label) for label in labels)
        max_pairs_per_class = min(max_pairs // len(labels), smallest_class_size)

    records: list[Record] = []
    class_counts: Counter[str] = Counter()
    skip_counts: Counter[str] = Counter()
    for report, outcome in zip(shuffled_reports, outcomes, strict=True):
        if outcome not in labels:
            skip_counts[outcome] += 1
        elif class_counts[outcome] == max_pairs_per_class or len(records) == max_pairs:
            skip_counts[f"{outcome}, over the size limit or the size of the smallest class"] += 1
        else:
            class_counts[outcome] += 1
            texts = {field: report.record[section] for field, section in sections_by_field.items()}
            records.append(_derive_record(report.record, task, **texts, label=outcome))
    return records, skip_counts


def _derive_record(report: Record, id_suffix: str, **fields: str) -> Record:
    """Returns a record with `fields` that links to `report` and inherits its patient and group."""
    inherited_fields: Record = {field: report[field] for field in ("patient", "group") if field in report}
    return {"id": f"{report['id']}-{id_suffix}", "source_id": report["id"], **inherited_fields, **fields}
