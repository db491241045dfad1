"""Checks training on a GPU, then times t5-base against Hugging Face's Trainer and `generate`.

The weights are random, so nothing is downloaded. All systems compile side by side, and are timed one at a time.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.gpu.checks import check_gradients, check_resume
from benchmarks.inputs import T5_BASE_CONFIG, TINY_T5_CONFIG, write_t5_model
from benchmarks.speed import baselines, table, workloads
from benchmarks.speed.rounds import RADT5_SYSTEM, System, make_radt5_system, run_interleaved
from benchmarks.speed.whole_run import compare_whole_runs
from radt5_jax.models.t5.config import T5Config
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS, Record
from radt5_jax.tokenization.sentencepiece import SentencePieceTokenizer

PART_NAMES = ("checks", "steps", "compiled", "whole", "summarize")
ROUND_COUNT = 3
OPENI_TRAIN_SIZE = 2_400
SUMMARY_LENGTH = 32  # Random weights never end a text, so every system writes this many tokens.


def call_in_process[T](function: Callable[..., T], *arguments: object) -> T:
    """Returns `function(*arguments)` from a new process, whose exit releases its GPU memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def write_model(directory: Path, config: T5Config) -> None:
    """Writes a random T5 with `config` to `directory`, with tokenizer files that transformers loads too."""
    write_t5_model(directory, config)
    SentencePieceTokenizer.from_directory(directory).save(directory)


def generate_records(model_directory: Path, record_count: int) -> list[Record]:
    """Returns reports of random one-token words, whose token counts are distributed as in Open-i."""
    tokenizer = SentencePieceTokenizer.from_directory(model_directory)
    pieces = tokenizer.decode([index] for index in range(tokenizer.vocabulary_size))
    words = np.array(pieces)[tokenizer.encode(pieces).lengths == 2]  # One token and EOS.
    prefix_length = int(tokenizer.encode(["summarize:"]).lengths[0])
    sources, targets = workloads.generate_openi_like_tokens(record_count)
    rng = np.random.default_rng(0)
    return [
        {
            "id": str(index),
            "findings": " ".join(rng.choice(words, max(1, sources.lengths[index] - prefix_length))),
            "impression": " ".join(rng.choice(words, targets.lengths[index] - 1)),
        }
        for index in range(record_count)
    ]


def benchmark_steps(
    workload: workloads.TrainingWorkload, *, use_compile: bool, before_timing: Callable[[], object]
) -> None:
    """Prints the training throughput on `workload` against the eager Trainer, and the compiled one if `use_compile`."""
    baseline_workload = replace(workload, batch_size=call_in_process(baselines.find_max_batch_size, workload))
    baseline_name = f"Trainer at batch {baseline_workload.batch_size}"
    systems: dict[str, System] = {
        RADT5_SYSTEM: make_radt5_system("measure_training", workload),
        baseline_name: partial(baselines.measure_trainer, baseline_workload),
    }
    if use_compile:
        systems[f"compiled {baseline_name}"] = partial(baselines.measure_trainer, baseline_workload, use_compile=True)
    measurements = run_interleaved(systems, ROUND_COUNT, after_concurrent_warmup=before_timing)
    table.print_rows(f"Open-i's lengths, batch {workload.batch_size}", measurements)


def benchmark_summaries(model_directory: Path, records: list[Record], platform: str) -> None:
    """Prints the throughput of beam search on `records` against `generate`."""
    model = str(model_directory)
    prompts = [TASKS["summarize"].format_source(record) for record in records]
    overrides = [f"decode.max_length={SUMMARY_LENGTH}"]
    systems: dict[str, System] = {
        RADT5_SYSTEM: make_radt5_system("measure_prediction", model, "summarize", records, platform, overrides),
        "generate": partial(baselines.measure_generate, model, prompts, SUMMARY_LENGTH, platform),
    }
    measurements = run_interleaved(systems, ROUND_COUNT, after_concurrent_warmup=lambda: None)
    table.print_rows(f"Summarize {len(records)} reports, 4 beams", measurements)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="test this script on the CPU with a tiny model")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--parts", nargs="+", choices=PART_NAMES, default=PART_NAMES)
    arguments = parser.parse_args()
    platform = "cpu" if arguments.rehearse else "gpu"
    config = TINY_T5_CONFIG if arguments.rehearse else T5_BASE_CONFIG
    step_count = 2 if arguments.rehearse else 20
    record_count = 64 if arguments.rehearse else OPENI_TRAIN_SIZE
    shallow_config = replace(config, num_layers=2, num_decoder_layers=2)  # The same kernels, with less compilation.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the GPU.
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

    with tempfile.TemporaryDirectory() as temporary_directory, ThreadPoolExecutor() as executor:
        work_directory = Path(temporary_directory)
        shallow_directory = work_directory / "shallow"
        model_directory = work_directory / "full"
        checks = []
        if "checks" in arguments.parts:
            write_model(shallow_directory, shallow_config)
            checks.append(executor.submit(call_in_process, check_gradients, shallow_config, platform))
            checks.append(executor.submit(lambda: [check_resume(shallow_directory, work_directory, platform)]))
        write_model(model_directory, config)

        print(table.HEADER, flush=True)
        if "steps" in arguments.parts or "compiled" in arguments.parts:
            tokens = workloads.generate_openi_like_tokens(4 * step_count * arguments.batch_size)
            workload = workloads.TrainingWorkload(
                str(model_directory), *tokens, step_count, arguments.batch_size, platform
            )
            benchmark_steps(workload, use_compile="compiled" in arguments.parts, before_timing=lambda: wait(checks))
        results = [result for check in checks for result in check.result()]
        for result in results:
            print(result, file=sys.stderr, flush=True)

        records = generate_records(model_directory, record_count)
        if "whole" in arguments.parts:
            write_records(work_directory / "whole/data/summarize/train.jsonl", records)
            measurements = compare_whole_runs(str(model_directory), work_directory / "whole", 3, platform)
            table.print_rows("Whole command, Open-i's size, batch 32, 3 epochs", measurements, show_seconds=True)
        if "summarize" in arguments.parts:
            benchmark_summaries(model_directory, records[:1024], platform)
    sys.exit(0 if all(result.is_within_tolerance for result in results) else 1)


if __name__ == "__main__":
    main()
