"""Times a whole training command, from the start of Python to the saved model, against a Trainer script."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed import baselines
from benchmarks.speed.rounds import RADT5_ARGUMENTS, RADT5_SYSTEM, Measurement, time_command
from benchmarks.speed.workloads import LEARNING_RATE


def compare_whole_runs(
    model: str, work_directory: Path, epoch_count: int, platform: str, *, use_compile: bool = False
) -> dict[str, Measurement]:
    """Trains `model` on `work_directory/data` with both systems, with a cold compilation cache.

    Returns the measurements by system. The models go to `run` and `baseline` in `work_directory`.
    `use_compile` adds a Trainer with `torch.compile`.
    """
    radt5_command = [*RADT5_ARGUMENTS, "train", "summarize", f"model={model}"]
    radt5_command += [f"train.learning_rate={LEARNING_RATE}", f"train.epochs={epoch_count}"]
    radt5_command += ["--data", f"{work_directory}/data", "--out", f"{work_directory}/run"]
    radt5_command += [f"--platform={platform}", "--compile-cache", f"{work_directory}/compiled"]
    train_path = work_directory / "data/summarize/train.jsonl"
    baseline_command = ["-m", baselines.__name__, model, train_path, work_directory / "baseline", epoch_count, platform]
    commands: dict[str, Sequence[object]] = {RADT5_SYSTEM: radt5_command, "Trainer": [*baseline_command, "eager"]}
    if use_compile:
        commands["compiled Trainer"] = [*baseline_command, "compiled"]
    return {name: time_command(command).to_measurement() for name, command in commands.items()}
