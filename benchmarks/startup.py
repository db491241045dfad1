"""Times `radt5 --help`, and `radt5 train` on a large corpus up to the end of step 1, excluding compilation."""

import argparse
import itertools
import re
import statistics
import tempfile
from pathlib import Path

from benchmarks.speed import workloads
from benchmarks.speed.rounds import RADT5_ARGUMENTS, time_command
from radt5_jax.storage import write_records


def benchmark_first_step(download_directory: Path, example_count: int) -> None:
    """Prints the time to the end of step 1 and the peak memory, for a corpus of `example_count` examples.

    The corpus repeats Open-i's reports, with a patient ID and a study number that makes each one distinct.
    """
    reports = itertools.cycle(workloads.read_split(download_directory, "summarize", "train"))
    train_records = (
        report | {"id": str(index), "patient": str(index // 3), "findings": f"{report['findings']} Study {index}."}
        for index, report in enumerate(itertools.islice(reports, example_count))
    )
    dev_records = workloads.read_split(download_directory, "summarize", "dev")
    with tempfile.TemporaryDirectory() as work_directory:
        write_records(f"{work_directory}/data/summarize/train.jsonl", train_records)
        write_records(f"{work_directory}/data/summarize/dev.jsonl", dev_records)
        command = [*RADT5_ARGUMENTS, "train", "summarize", "model=google-t5/t5-small", "train.log_every=1"]
        command += ["--data", f"{work_directory}/data", "--out", f"{work_directory}/run"]
        result = time_command(command, kill_on_text="step 1/")
    compile_seconds = float(re.findall(r"compiled in ([\d.]+) s", result.output)[0])
    seconds = result.seconds - compile_seconds
    print(f"{example_count:,} examples: step 1 ends after {seconds:.0f} s, {result.peak_megabytes:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the output directory of `radt5-prep download`")
    parser.add_argument("--sizes", type=int, nargs="+", default=[430_000, 4_300_000], help="corpus sizes, in examples")
    arguments = parser.parse_args()
    help_seconds = statistics.median(time_command([*RADT5_ARGUMENTS, "--help"]).seconds for _ in range(9))
    print(f"radt5 --help: {help_seconds:.2f} s", flush=True)
    for example_count in arguments.sizes:
        benchmark_first_step(arguments.data, example_count)


if __name__ == "__main__":
    main()
