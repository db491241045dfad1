"""Times radt5's training and decoding against baselines, on the CPU. It requires Linux."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import baselines, prediction, table, workloads
from benchmarks.speed.rounds import (
    RADT5_ARGUMENTS,
    RADT5_SYSTEM,
    System,
    make_radt5_system,
    run_interleaved,
    time_command,
)
from benchmarks.speed.whole_run import compare_whole_runs
from radt5_jax.__main__ import enable_huge_pages
from radt5_jax.artifacts.formats import TOKENIZER_FILE
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer
from radt5_jax.tokenization.wordpiece import WordPieceTokenizer


class TrainingRow(NamedTuple):
    """The settings of one training comparison."""

    title: str
    model: str
    tasks: tuple[str, ...]  # Empty for long reports of random tokens.
    step_count: int  # Per round.


T5_SMALL = "google-t5/t5-small"
BERT_BASE = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BERT_MODELS = (BERT_BASE, MINILM)
TRAINING_ROWS = {
    "small": TrainingRow("Open-i, t5-small", T5_SMALL, ("summarize",), 8),
    "compiled": TrainingRow("Open-i, t5-small", T5_SMALL, ("summarize",), 4),
    "flan": TrainingRow("Open-i, flan-t5-small", "google/flan-t5-small", ("summarize",), 6),
    "base": TrainingRow("Open-i, t5-base", "google-t5/t5-base", ("summarize",), 4),
    "phase1": TrainingRow("Phase 1 mixture, t5-small", T5_SMALL, ("nli", "sts", "paraphrase"), 8),
    "bert": TrainingRow("HealthVer, bert-base-uncased, batch 16", BERT_BASE, ("nli",), 8),
    "minilm": TrainingRow("HealthVer, all-MiniLM-L6-v2, batch 16", MINILM, ("nli",), 24),
    "long": TrainingRow("Long reports, t5-small", T5_SMALL, (), 1),
}
ROW_NAMES = ("whole", *TRAINING_ROWS, *prediction.ROW_NAMES)
EXPORT_DIRECTORY_NAME = "tuned"


def _load_tokenizer(model: str, tasks: Sequence[str]) -> SentencePieceTokenizer | WordPieceTokenizer:
    from huggingface_hub import snapshot_download

    directory = Path(snapshot_download(model, allow_patterns=[TOKENIZER_FILE]))
    if model in BERT_MODELS:
        heads = [(task, TASKS[task].labels) for task in tasks]
        return WordPieceTokenizer.from_directory(directory, 512, heads)
    return SentencePieceTokenizer.from_directory(directory)


def benchmark_training(row_name: str, download_directory: Path, round_count: int) -> None:
    """Prints the training throughput of radt5 and the Trainer for `TRAINING_ROWS[row_name]`."""
    row = TRAINING_ROWS[row_name]
    if row.tasks:
        tokenizer = _load_tokenizer(row.model, row.tasks)
        sources, targets = workloads.tokenize_training_splits(download_directory, tokenizer, row.tasks)
    else:
        sources, targets = workloads.generate_long_report_tokens()
    workload = workloads.TrainingWorkload(row.model, sources, targets, row.step_count)
    if row.model in BERT_MODELS:
        workload = replace(workload, batch_size=16, classification_task=row.tasks[0])

    systems: dict[str, System] = {RADT5_SYSTEM: make_radt5_system("measure_training", workload)}
    if row_name == "compiled":
        systems["compiled Trainer"] = partial(baselines.measure_trainer, workload, use_compile=True)
    else:
        systems["Trainer"] = partial(baselines.measure_trainer, workload)
    if row_name == "small":  # Every fully padded step has the same cost, so one step is enough.
        systems["Trainer padded to 512 and 200"] = partial(
            baselines.measure_trainer, replace(workload, step_count=1), pad_to_max_length=True
        )
    table.print_rows(row.title, run_interleaved(systems, round_count))


def _run_radt5(*arguments: object) -> str:
    return time_command([*RADT5_ARGUMENTS, *arguments]).output


def benchmark_end_to_end(
    download_directory: Path, work_directory: Path, epoch_count: int, *, use_compile: bool
) -> None:
    """Prints the wall time of `radt5 train` and of a Trainer script for `epoch_count` epochs of Open-i.

    It also scores both models, to show that the speedup costs no quality. All outputs go to `work_directory`.
    """
    train_path = work_directory / "data/summarize/train.jsonl"
    test_path = work_directory / "test.jsonl"
    run_directory = work_directory / "run"
    export_directory = work_directory / EXPORT_DIRECTORY_NAME
    baseline_directory = work_directory / "baseline"
    write_records(train_path, workloads.read_split(download_directory, "summarize", "train"))
    write_records(test_path, workloads.read_split(download_directory, "summarize", "test"))

    measurements = compare_whole_runs(T5_SMALL, work_directory, epoch_count, "cpu", use_compile=use_compile)
    table.print_rows(f"End to end, Open-i, t5-small, epochs={epoch_count}", measurements, show_seconds=True)

    _run_radt5("export", run_directory, "--out", export_directory)
    prediction_paths = []
    for model_directory in (export_directory, baseline_directory):
        prediction_path = model_directory.with_suffix(".jsonl")
        _run_radt5("predict", model_directory, test_path, "--task=summarize", "--out", prediction_path)
        prediction_paths.append(prediction_path)
    print(_run_radt5("compare", *prediction_paths, "--task=summarize", "--references", test_path), file=sys.stderr)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the output directory of `radt5-prep download`")
    parser.add_argument("--rows", nargs="+", choices=ROW_NAMES, default=ROW_NAMES)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=1, help="the number of epochs for the row `whole`")
    parser.add_argument("--compile", action="store_true", help="add a Trainer with torch.compile to the row `whole`")
    parser.add_argument("--tuned", help="a t5-small export for the summarization rows (default: from the row `whole`)")
    parser.add_argument("--keep", help="a new directory for the models that the row `whole` trains")
    arguments = parser.parse_args()
    if set(prediction.SUMMARY_ROW_NAMES) & set(arguments.rows) and not (arguments.tuned or "whole" in arguments.rows):
        parser.error("the summarization rows require --tuned or the row `whole`")
    return arguments


def main() -> None:
    enable_huge_pages()  # This also applies to the baselines' processes.
    arguments = _parse_arguments()
    print(table.HEADER, flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(arguments.keep or temporary_directory)
        for row_name in sorted(arguments.rows, key=ROW_NAMES.index):
            if row_name in TRAINING_ROWS:
                benchmark_training(row_name, arguments.data, arguments.rounds)
            elif row_name == "whole":
                benchmark_end_to_end(arguments.data, work_directory, arguments.epochs, use_compile=arguments.compile)
            else:
                tuned_model = arguments.tuned or str(work_directory / EXPORT_DIRECTORY_NAME)
                model = tuned_model if row_name in prediction.SUMMARY_ROW_NAMES else T5_SMALL
                prediction.benchmark_prediction(row_name, model, arguments.data, arguments.rounds)


if __name__ == "__main__":
    main()
