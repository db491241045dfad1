"""Builds the tables of `radt5 ensemble` and `radt5 probe`."""

from collections.abc import Iterator, Mapping
from typing import Any

from radt5_jax.evaluation.scores import Scores
from radt5_jax.reports.score_tables import format_name
from radt5_jax.reports.table import Cell, NumericCell, ResultTable


def build_ensemble_tables(result: Mapping[str, Any]) -> Iterator[ResultTable]:
    """Yields the table of members and the table of methods for `result`, the `ensemble --json` object."""
    yield _build_member_table(result)
    yield _build_method_table(result)


def build_probe_table(results: Mapping[str, Any]) -> ResultTable:
    """Returns the accuracy of each probe and baseline. `results` maps a probe's name to its scores by file key."""
    latest_scores: dict[str, Scores] = {}
    for scores_by_file in results.values():
        latest_scores.update(scores_by_file)

    def build_row(name: str, scores_by_file: Mapping[str, Scores]) -> list[Cell]:
        accuracies = {key: scores["metrics"]["accuracy"] for key, scores in scores_by_file.items()}
        return [name, *(NumericCell.from_estimate(accuracies.get(key)) for key in latest_scores)]

    rows = [build_row(name, scores_by_file) for name, scores_by_file in results.items()]
    for baseline in next(iter(latest_scores.values()))["baselines"]:
        baseline_scores = {key: scores["baselines"][baseline] for key, scores in latest_scores.items()}
        rows.append(build_row(format_name(baseline), baseline_scores))
    header = ["probe", *(f"{key}\nn = {scores['n']:,}" for key, scores in latest_scores.items())]
    return ResultTable("Probes on frozen embeddings", header, rows, "Accuracy, with 95% intervals.")


def _build_member_table(result: Mapping[str, Any]) -> ResultTable:
    rows = [
        [member["name"], NumericCell(member["dev"]), "yes" if member["kept"] else "no"] for member in result["members"]
    ]
    note = (
        "Dev accuracy is not an estimate for new data, as it selected a checkpoint."
        if result.get("selection_files")
        else ""
    )
    return ResultTable("Members", ["member", "dev accuracy", "kept"], rows, note)


def _build_method_table(result: Mapping[str, Any]) -> ResultTable:
    test_keys = list(next(iter(result["methods"].values()))["test"])
    header = ["method", "members", "dev"]
    for key in test_keys:
        header += [key, "minus best single"]

    rows: list[list[Cell]] = []
    for name, method in result["methods"].items():
        estimates = [method["dev"]]
        for key in test_keys:
            estimates += method["test"][key].values()
        label = f"{name} *" if name == result["chosen"] else name
        rows.append([label, method["members"], *map(NumericCell.from_estimate, estimates)])
    note = (
        "Accuracy, with 95% intervals; the differences are paired. Dev is cross-validated: the cutoff, the member "
        "selection and each fit exclude the example's group. * is the best ensemble on dev, which `predict` uses."
    )
    if selection_files := result.get("selection_files"):
        note += (
            f" Dev omits {', '.join(selection_files)}, on which a member's checkpoint was selected; to score on it, "
            "train the members with train.keep=last and without early stopping. * is selected on all dev files."
        )
    return ResultTable("Ensembles", header, rows, note)
