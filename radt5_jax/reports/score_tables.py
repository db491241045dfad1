"""Builds the tables of `radt5 score`, for the terminal and the HTML report."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from radt5_jax.evaluation.bootstrap import MIN_SLICE_CLUSTER_COUNT
from radt5_jax.evaluation.scores import SECONDARY_TEXT_METRICS, Scores, find_best_baseline
from radt5_jax.reports.clinical_sections import ClinicalSection, list_clinical_sections
from radt5_jax.reports.table import MISSING_VALUE, Cell, NumericCell, ResultTable

_MIN_RELIABLE_CLUSTER_COUNT = 20
_MAX_METRIC_COLUMNS = 2  # More do not fit in a terminal of 80 columns.
_DISPLAY_NAMES = {
    "rouge": "ROUGE",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "bleu": "BLEU",
    "bertscore": "BERTScore",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
    "pearson": "Pearson",
    "pearson_expected": "Pearson of the expected value",
    "invalid": "invalid predictions",
    "ece": "calibration error",
    "brier": "Brier score, halved",
    "micro_f1_14": "micro-F1, 14",
    "macro_f1_14": "macro-F1, 14",
    "micro_f1_5": "micro-F1, 5",
    "macro_f1_5": "macro-F1, 5",
    "accuracy_5": "exact match, 5",
    "normal": "chest, normal",
    "abnormal": "chest, abnormal",
    "all_14_right": "exact match, 14",
}


def format_name(name: str) -> str:
    """Returns the display name of the metric, baseline or slice `name`. A `column=value` slice is unchanged."""
    if name in _DISPLAY_NAMES:
        return _DISPLAY_NAMES[name]
    if "=" in name:
        return name
    first_word, *remaining_words = name.split("_")
    return " ".join([_DISPLAY_NAMES.get(first_word, first_word), *remaining_words])


def build_score_tables(scores: Scores) -> Iterator[ResultTable]:
    """Yields a table for each section of `scores`, the `score --json` object."""
    yield _build_primary_table(scores)
    yield _build_secondary_table(scores)
    if scores["slices"]:
        yield _build_slice_table(scores)
    if headings := {name: format_name(name) for name in SECONDARY_TEXT_METRICS if name in scores["metrics"]}:
        yield _build_sliced_metric_table(" and ".join(headings.values()), headings, scores, scores["n"])
    if extra := scores.get("extra"):
        for names in itertools.batched(extra["metrics"], _MAX_METRIC_COLUMNS):
            yield _build_sliced_metric_table("Extra scores", {name: name for name in names}, extra, scores["n"])
    if "clinical" in scores:
        clinical = scores["clinical"]
        for section in list_clinical_sections(clinical):
            yield _build_clinical_table(scores, section)
        if clinical["observations"]:
            yield _build_observation_table(clinical)
    if "triage" in scores:
        yield _build_selective_prediction_table(scores["triage"])
    if scores.get("observations"):
        yield _build_teacher_agreement_table(scores["observations"])
    if "classes" in scores:
        yield _build_class_table("Classes", "label", scores["classes"])
        yield _build_confusion_table(scores["confusion"])
    if "reliability" in scores:
        yield _build_calibration_table(scores["reliability"])


def describe_settings(scores: Mapping[str, Any]) -> str:
    """Returns a note with the example count, the bootstrap settings and the metric conventions."""
    interval = scores["settings"]["interval"]
    cluster_count = interval["clusters"]
    unit = interval["unit"] + ("s" if cluster_count > 1 else "")
    warning = ", too few for reliable intervals" if cluster_count < _MIN_RELIABLE_CLUSTER_COUNT else ""
    conventions = "; ".join(
        f"{format_name(name)}: {value}" for name, value in scores["settings"].items() if isinstance(value, str)
    )
    return (
        f"n = {scores['n']:,}. {interval['level']:.0%} bootstrap intervals over {cluster_count:,} {unit} "
        f"(seed {interval['seed']}){warning}. {conventions}."
    )


def format_p_value(p_value: float | None) -> str:
    """Returns `p_value` to three decimals, or MISSING_VALUE if it is None."""
    if p_value is None:
        return MISSING_VALUE
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _build_primary_table(scores: Scores) -> ResultTable:
    """Returns the primary metrics of the model and of each baseline."""
    metric_names = scores["headline"]
    rows: list[list[Cell]] = [["model", *(NumericCell.from_estimate(scores["metrics"][name]) for name in metric_names)]]
    for baseline, baseline_scores in scores["baselines"].items():
        cells = [NumericCell.from_estimate(baseline_scores["metrics"][name], style="baseline") for name in metric_names]
        rows.append([format_name(baseline), *cells])

    notes = []
    if differences := scores.get("lead"):
        estimates = [differences["metrics"][name] for name in metric_names]
        rows.append([f"model minus {format_name(differences['over'])}", *map(NumericCell.from_estimate, estimates)])
        notes.append(f"The difference is paired (p {format_p_value(estimates[0]['p_value'])}).")
    if scores["metrics"][metric_names[0]]["value"] is None:
        notes.append("A correlation is undefined if the predictions or the references are constant.")
    if scores["empty"]:
        notes.append(f"Empty predictions: {scores['empty']:,}.")
    if scores["hit_limit"]:
        notes.append(f"Truncated at max_length: {scores['hit_limit']:,}.")
    notes.append(describe_settings(scores))
    return ResultTable("Scores", ["system", *map(format_name, metric_names)], rows, " ".join(notes))


def _build_secondary_table(scores: Scores) -> ResultTable:
    """Returns precision, recall and F-measure for ROUGE and BERTScore, or else the metrics that are not primary."""
    cells = {name: NumericCell.from_estimate(estimate) for name, estimate in scores["metrics"].items()}
    rows: list[list[Cell]]
    if metric_names := [name for name in cells if f"{name}_recall" in cells]:
        rows = [
            [format_name(name), cells[f"{name}_precision"], cells[f"{name}_recall"], cells[name]]
            for name in metric_names
        ]
        return ResultTable("Precision and recall", ["metric", "precision", "recall", "F"], rows)
    rows = [[format_name(name), cell] for name, cell in cells.items() if name not in scores["headline"]]
    return ResultTable("Other metrics", ["metric", "value"], rows)


def _build_slice_table(scores: Scores) -> ResultTable:
    metric_name = scores["headline"][0]
    best_baseline = find_best_baseline(scores)
    header = ["slice", "n", "model"]
    if best_baseline:
        header += [format_name(best_baseline), "difference"]

    rows = []
    for slice_name, slice_scores in scores["slices"].items():
        model_cell = NumericCell.from_estimate(slice_scores["metrics"][metric_name])
        row: list[Cell] = [format_name(slice_name), slice_scores["n"], model_cell]
        if best_baseline:
            baseline_estimate = scores["baselines"][best_baseline]["slices"][slice_name]["metrics"][metric_name]
            difference = scores["lead"].get("slices", {}).get(slice_name, {}).get(metric_name)
            row.append(NumericCell.from_estimate(baseline_estimate, style="baseline"))
            row.append(NumericCell.from_estimate(difference))
        rows.append(row)
    notes = ["Seen means that the text occurs in train, ignoring case and punctuation."] if scores["baselines"] else []
    if any(slice_scores["metrics"][metric_name]["low"] is None for slice_scores in scores["slices"].values()):
        unit = scores["settings"]["interval"]["unit"]
        notes.append(f"A slice with fewer than {MIN_SLICE_CLUSTER_COUNT} {unit}s has no interval.")
    return ResultTable(f"Slices, by {format_name(metric_name)}", header, rows, " ".join(notes))


def _build_sliced_metric_table(
    title: str, headings: Mapping[str, str], scores: Scores, example_count: int
) -> ResultTable:
    """Returns a column for each metric name in `headings`, and a row for all examples and for each slice."""
    subsets = {"all": {"n": example_count, "metrics": scores["metrics"]}} | scores["slices"]
    rows: list[list[Cell]] = [
        [
            format_name(slice_name),
            subset["n"],
            *(NumericCell.from_estimate(subset["metrics"][name]) for name in headings),
        ]
        for slice_name, subset in subsets.items()
    ]
    return ResultTable(title, ["slice", "n", *headings.values()], rows)


def _build_clinical_table(scores: Scores, section: ClinicalSection) -> ResultTable:
    header = ["metric", "model"]
    estimates = scores["clinical"]["metrics"]
    rows: list[list[Cell]] = [
        [format_name(name), NumericCell.from_estimate(estimates[name])] for name in section.metric_names
    ]
    if best_baseline := find_best_baseline(scores):
        header.append(format_name(best_baseline))
        baseline_estimates = scores["baselines"][best_baseline]["clinical"]["metrics"]
        for row, name in zip(rows, section.metric_names, strict=True):
            row.append(NumericCell.from_estimate(baseline_estimates[name], style="baseline"))
    return ResultTable(section.title, header, rows, section.note)


def _build_observation_table(clinical: Mapping[str, Any]) -> ResultTable:
    observations = {
        name: scores for name, scores in clinical["observations"].items() if scores["f1"]["value"] is not None
    }
    table = _build_class_table(f"{clinical['name']} by observation", "observation", observations)
    note = "Chest reports only. An observation that occurs in no reference and no prediction is omitted."
    return ResultTable(table.title, table.header, table.rows, note)


def _build_selective_prediction_table(selective_scores: Mapping[str, Any]) -> ResultTable:
    rows: list[list[Cell]] = [
        [format_name(name), *map(NumericCell.from_estimate, estimates.values())]
        for name, estimates in selective_scores.items()
        if name != "set_aside"
    ]
    return ResultTable(
        title=f"Deferring {selective_scores['set_aside']:.0%} of the predictions",
        header=["predictions", *map(format_name, selective_scores["all"])],
        rows=rows,
        note="The gains are paired differences for deferring by confidence."
        + (" Micro-F1 covers only chest reports." if "micro_f1_14" in selective_scores["all"] else ""),
    )


def _build_class_table(title: str, class_column: str, classes: Mapping[str, Any]) -> ResultTable:
    rows: list[list[Cell]] = []
    for class_name, scores in classes.items():
        cells = [NumericCell.from_estimate(scores[name]) for name in ("precision", "recall", "f1")]
        rows.append([class_name, scores["n"], *cells])
    return ResultTable(title, [class_column, "n", "precision", "recall", "F1"], rows)


def _build_teacher_agreement_table(observations: Mapping[str, Any]) -> ResultTable:
    rows: list[list[Cell]] = []
    for observation, scores in observations.items():
        cells = [NumericCell.from_estimate(scores[name]) for name in ("accuracy", "all_blank", "f1")]
        rows.append([observation, scores["n"], scores["present"], *cells])
    header = ["observation", "n", "present", "accuracy", "all blank", "F1"]
    note = "Accuracy is on four states. Present is positive or uncertain."
    return ResultTable("Teacher agreement", header, rows, note)


def _build_confusion_table(confusion: Mapping[str, Any]) -> ResultTable:
    rows = [[label, *counts] for label, counts in zip(confusion["gold"], confusion["counts"], strict=True)]
    return ResultTable("Confusion matrix", ["reference", *confusion["predicted"]], rows, "Columns are predictions.")


def _build_calibration_table(reliability_bins: list[dict[str, Any]]) -> ResultTable:
    rows = [
        [NumericCell(confidence_bin["confidence"]), NumericCell(confidence_bin["accuracy"]), confidence_bin["n"]]
        for confidence_bin in reliability_bins
    ]
    note = "Examples are binned by the probability of their top label."
    return ResultTable("Calibration", ["confidence", "accuracy", "n"], rows, note)
