"""Trains t5-small on CheXbert's labels of Open-i's findings, in one pass and by 13 prompts (the thesis's table 5.3).

python -m benchmarks.t5_labeller train DATA WORK [key=value ...]     # scores dev only
python -m benchmarks.t5_labeller test DATA WORK
python -m benchmarks.t5_labeller speed DATA WORK
"""

import argparse
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import radt5_jax
from benchmarks.label_agreement import DATA_HELP, read_labelled_reports
from benchmarks.speed.rounds import time_call
from radt5_jax.clinical.observations import FINDINGS, Labeller, format_labels
from radt5_jax.clinical.rules import RULES
from radt5_jax.evaluation.comparison import compare_predictions
from radt5_jax.evaluation.scores import score_predictions
from radt5_jax.inference.labellers import make_t5_labeller
from radt5_jax.inference.predictor import Predictor
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS, Record
from radt5_prep.derivation.records import build_chex_all_records, build_chex_records
from radt5_prep.splits import split_records

RECIPE_PATH = Path(__file__).with_suffix(".yaml")
TASK_BY_STAGE = {"prompts": "chex", "one_pass": "chex_all"}
MAX_PROMPTS_PER_CLASS = 500  # Per observation and state. It subsamples blank labels and retains every rare case.
TIMED_REPORT_COUNT = 128

Splits = dict[str, list[Record]]


def build_task_records(reports: list[Record]) -> dict[str, list[Record]]:
    """Returns the `chex` and `chex_all` records for the CheXbert labels of `reports`."""
    rows = [(report, report["chexbert"]) for report in reports]
    prompt_records, _ = build_chex_records(rows, "findings", len(rows), Random(0))
    one_pass_records, _ = build_chex_all_records(rows, "findings")
    return {"chex": prompt_records, "chex_all": one_pass_records}


def _deduplicate_reports(reports: list[Record]) -> list[Record]:
    return list({report["findings"]: report for report in reports}.values())


def _subsample_prompts(records: list[Record]) -> list[Record]:
    records_by_class = defaultdict(list)
    for record in records:
        records_by_class[record["observation"], record["label"]].append(record)
    return [record for group in records_by_class.values() for record in group[:MAX_PROMPTS_PER_CLASS]]


def train_labellers(splits: Splits, work_directory: Path, overrides: list[str]) -> None:
    """Trains both stages on `splits` in `work_directory`, with the recipe `overrides`, and prints dev accuracies."""
    train_records = build_task_records(_deduplicate_reports(splits["train"]))
    train_records["chex"] = _subsample_prompts(train_records["chex"])
    data_directory = work_directory / "data"
    for split, records_by_task in {"train": train_records, "dev": build_task_records(splits["dev"])}.items():
        for task, records in records_by_task.items():
            print(f"{task}/{split}: {len(records):,} records", flush=True)
            write_records(data_directory / task / f"{split}.jsonl", records)
    run = radt5_jax.train(RECIPE_PATH, data=data_directory, out=work_directory / "run", overrides=overrides)
    for stage, result in run.results().items():
        for file, scores in result["scores"].items():
            print(f"{stage}, {file}: accuracy {scores['metrics']['accuracy']['value']:.4f}")


def _load_labellers(work_directory: Path) -> dict[str, Labeller]:
    return {
        stage: make_t5_labeller(Predictor.from_model(work_directory / "run" / stage, task))
        for stage, task in TASK_BY_STAGE.items()
    }


def _print_observation_table(scores_by_system: dict[str, Any]) -> None:
    print("| Observation | Present | All blank | 13 prompts | F1 | One pass | F1 |\n|---|" + "---:|" * 6)
    for observation in FINDINGS:
        rows = [scores_by_system[stage]["observations"][observation] for stage in TASK_BY_STAGE]
        estimates = [rows[0]["all_blank"], *(row[metric] for row in rows for metric in ("accuracy", "f1"))]
        cells = ["-" if estimate["value"] is None else f"{estimate['value']:.3f}" for estimate in estimates]
        print(f"| {observation} | {rows[0]['present']} | {' | '.join(cells)} |")


def evaluate_labellers(splits: Splits, work_directory: Path) -> None:
    """Prints the test scores of the labellers in `work_directory`, of the rules labeller, and of the baselines."""
    task = TASKS["chex_all"]
    references = build_task_records(splits["test"])["chex_all"]
    train_records = build_task_records(splits["train"])["chex_all"]
    texts = [record["text"] for record in references]
    predictions = {
        name: [{"prediction": format_labels(labels)} for labels in labeller.label(texts)]
        for name, labeller in (_load_labellers(work_directory) | {"rules": RULES}).items()
    }
    scores_by_system = {
        name: score_predictions(task, predictions[name], references, train=train_records) for name in predictions
    }
    _print_observation_table(scores_by_system)
    for name, scores in (scores_by_system | scores_by_system["one_pass"]["baselines"]).items():
        for slice_name, slice_scores in {"all": scores, "unseen text": scores["slices"]["input_unseen"]}.items():
            estimates = (
                "{} {value:.4f} [{low:.4f}, {high:.4f}]".format(metric, **slice_scores["metrics"][metric])
                for metric in task.metrics
            )
            print(f"{name}, {slice_name} (n = {slice_scores.get('n', len(references))}): {', '.join(estimates)}")
    comparison = compare_predictions(task, [predictions["one_pass"]], [predictions["prompts"]], references)
    accuracy = comparison["metrics"]["accuracy"]
    print("one pass minus 13 prompts: {difference:+.4f} [{low:+.4f}, {high:+.4f}]".format(**accuracy))


def benchmark_labellers(splits: Splits, work_directory: Path) -> None:
    """Prints the throughput of the labellers in `work_directory` on test reports, excluding the first round."""
    texts = [report["findings"] for report in _deduplicate_reports(splits["test"])[:TIMED_REPORT_COUNT]]
    labellers = _load_labellers(work_directory)
    timings = defaultdict(list)
    for _ in range(4):
        for name, labeller in labellers.items():
            _, seconds = time_call(partial(labeller.label, texts))
            timings[name].append(seconds)
    throughputs = {name: len(texts) / statistics.median(timings[name][1:]) for name in timings}
    for name, throughput in throughputs.items():
        print(f"{name}: {throughput:.1f} reports/s; {timings[name][0]:.1f} s with loading and compilation")
    print(f"one pass is {throughputs['one_pass'] / throughputs['prompts']:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("train", "test", "speed"))
    parser.add_argument("data", type=Path, help=DATA_HELP)
    parser.add_argument("work", type=Path, help="the output directory for the records and the run")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    reports = [report for report in read_labelled_reports(arguments.data) if report["findings"]]
    splits = split_records(reports, dev_fraction=0.05, test_fraction=0.2)
    print(", ".join(f"{len(records):,} {split}" for split, records in splits.items()), "reports")
    if arguments.step == "train":
        train_labellers(splits, arguments.work, arguments.overrides)
    elif arguments.step == "test":
        evaluate_labellers(splits, arguments.work)
    else:
        benchmark_labellers(splits, arguments.work)


if __name__ == "__main__":
    main()
