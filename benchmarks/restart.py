"""Times the restart of a `recommended` run with a tiny model, up to its first step after the checkpoint.

python -m benchmarks.restart DIR/summarize/train.jsonl [--reports 200000]
"""

import argparse
import os
import tempfile
from pathlib import Path
from random import Random

from benchmarks.inputs import TINY_T5_CONFIG, recombine_reports, write_t5_model
from benchmarks.speed.rounds import RADT5_ARGUMENTS, time_command
from radt5_jax.data.records import read_records
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS

HELD_OUT_FRACTION = 0.05  # For dev, and again for test.


def get_child_cpu_seconds() -> float:
    """Returns the user and system time of all child processes that have ended."""
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the summarization records whose sentences are recombined")
    parser.add_argument("--reports", type=int, default=200_000)
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json, such as T5's")
    arguments = parser.parse_args()
    reports = read_records(arguments.file, TASKS["summarize"])
    held_out_count = round(HELD_OUT_FRACTION * arguments.reports)
    record_counts = {"train": arguments.reports - 2 * held_out_count, "dev": held_out_count, "test": held_out_count}
    rng = Random(0)
    with tempfile.TemporaryDirectory() as directory:
        for split, count in record_counts.items():
            write_records(f"{directory}/data/summarize/{split}.jsonl", recombine_reports(reports, count, rng, split))
        write_t5_model(Path(directory, "model"), TINY_T5_CONFIG, arguments.tokenizer)
        command = [*RADT5_ARGUMENTS, "train", "recommended", f"model={directory}/model", "train.log_every=1"]
        command += ["train.checkpoint_every=2", "--data", f"{directory}/data", "--out", f"{directory}/run"]
        for name, last_line in {"first start": "step 8", "restart": "examples/s"}.items():
            start_cpu_seconds = get_child_cpu_seconds()
            result = time_command(command, kill_on_text=last_line)
            cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
            print(f"{name}: {result.seconds:.1f} s, {cpu_seconds:.1f} CPU s, peak {result.peak_megabytes:,.0f} MB")
        if "resuming at step" not in result.output:
            raise SystemExit(f"the second start did not resume:\n{result.output}")


if __name__ == "__main__":
    main()
