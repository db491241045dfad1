"""Trains a model with its own vocabulary and with `vocabulary.adapt`, and compares speed and dev ROUGE-2.

`train` is the time of the train steps, without compilation. `command` is all of `radt5 train` on the train file, with
a cold compilation cache. `predict` is the second pass over the dev file. Test files are not read.
A measurement that is stored in the work directory is not repeated.
"""

import argparse
import functools
import json
import shutil
from pathlib import Path
from statistics import fmean

from benchmarks.speed import baselines
from benchmarks.speed.rounds import RADT5_ARGUMENTS, time_call, time_command
from benchmarks.speed.workloads import LEARNING_RATE
from radt5_jax.artifacts.formats import LOG_FILE
from radt5_jax.data.records import read_records
from radt5_jax.evaluation.metrics import compute_primary_metrics
from radt5_jax.storage import read_json, write_json
from radt5_jax.tasks import TASKS

TASK = TASKS["summarize"]
TRAINER_EPOCH_COUNT = 3
Figures = dict[str, float]


def measure_prediction(model: Path, arguments: argparse.Namespace) -> Figures:
    """Returns the dev ROUGE-2 of `model`, and the seconds that its predictions take after compilation."""
    from radt5_jax.config.runtime import Runtime
    from radt5_jax.pipeline.predicting import load_predictor

    records = read_records(arguments.data / "summarize/dev.jsonl", TASK)
    runtime = Runtime(platform=arguments.platform, preallocate=False)  # The train commands share the device.
    predict = functools.partial(load_predictor(model, runtime=runtime), records)
    predict()
    predictions, seconds = time_call(predict)
    return {"rouge2": 100 * compute_primary_metrics(TASK, predictions, records)["rouge2"], "predict": seconds}


def measure_system(system: str, seed: int, arguments: argparse.Namespace) -> Figures:
    """Trains `system`, which is "plain", "adapted" or "Trainer", and returns its figures."""
    epoch_count = TRAINER_EPOCH_COUNT if system == "Trainer" else arguments.epochs
    directory = arguments.out / f"{system}-epochs-{epoch_count:g}-seed-{seed}"
    if (directory / "figures.json").exists():
        return read_json(directory / "figures.json")
    shutil.rmtree(directory, ignore_errors=True)  # A resumed command would be timed only in part.
    train_path = directory / "data/summarize/train.jsonl"
    train_path.parent.mkdir(parents=True)
    shutil.copy(arguments.data / "summarize/train.jsonl", train_path)

    model = directory / "model"
    if system == "Trainer":
        command = ["-m", baselines.__name__, arguments.model, train_path, model, epoch_count, arguments.platform]
        figures = {"command": time_command([*command, "eager"]).seconds}
    else:
        command = [*RADT5_ARGUMENTS, "train", "summarize", f"model={arguments.model}", f"seed={seed}"]
        command += [f"train.learning_rate={LEARNING_RATE}", f"train.epochs={epoch_count}"]
        command += [f"vocabulary.adapt={str(system == 'adapted').lower()}", "--data", directory / "data"]
        command += ["--out", model, "--platform", arguments.platform, "--compile-cache", directory / "compiled"]
        figures = {"command": time_command(command).seconds}
        figures["train"] = json.loads((model / "summarize" / LOG_FILE).read_text().splitlines()[-1])["seconds"]
    figures |= measure_prediction(model, arguments)
    write_json(directory / "figures.json", figures)
    return figures


def print_row(system: str, seed: object, figures: Figures) -> None:
    """Prints `figures` as a row of a Markdown table."""
    times = (f"{figures[name]:.1f} s" if name in figures else "" for name in ("train", "predict", "command"))
    print(f"| {system} | {seed} | {figures['rouge2']:.2f} | {' | '.join(times)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data directory with summarize/train.jsonl and dev.jsonl")
    parser.add_argument("out", type=Path, help="the work directory, for one model and platform")
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--platform", default="cpu")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--systems", nargs="+", choices=["plain", "adapted"], default=["plain", "adapted"])
    parser.add_argument("--trainer", action="store_true", help="add three epochs of transformers' Trainer, once")
    arguments = parser.parse_args()

    print("| System | Seed | Dev ROUGE-2 | train | predict | command |\n|---|---|---|---|---|---|")
    rows: dict[str, list[Figures]] = {system: [] for system in arguments.systems}
    for seed in arguments.seeds:
        for system in arguments.systems:
            rows[system].append(measure_system(system, seed, arguments))
            print_row(system, seed, rows[system][-1])
    means = {system: {name: fmean(row[name] for row in rows[system]) for name in rows[system][0]} for system in rows}
    if arguments.trainer:
        means["Trainer"] = measure_system("Trainer", 0, arguments)
    for system, figures in means.items():
        print_row(system, "mean", figures)
    if adapted := means.pop("adapted", None):
        for system, figures in means.items():
            speedups = ", ".join(f"{name} {figures[name] / adapted[name]:.2f}" for name in figures if name != "rouge2")
            print(f"adapted against {system}: ROUGE-2 {adapted['rouge2'] - figures['rouge2']:+.2f}; speedup {speedups}")


if __name__ == "__main__":
    main()
