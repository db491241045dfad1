"""Times prediction against PyTorch's `generate` and CTranslate2."""

from functools import partial
from pathlib import Path

from benchmarks.speed import baselines, table, workloads
from benchmarks.speed.rounds import RADT5_SYSTEM, System, make_radt5_system, run_interleaved
from radt5_jax.tasks import TASKS

SUMMARY_ROW_NAMES = ("summarize", "float32", "int8", "single")
ROW_NAMES = (*SUMMARY_ROW_NAMES, "nli")
_RECORD_COUNT = 256
_SINGLE_RECORD_COUNT = 16
_MAX_LENGTHS = {"summarize": 200, "nli": 20}


def benchmark_prediction(row_name: str, model: str, download_directory: Path, round_count: int) -> None:
    """Prints the throughput of radt5 and the baselines of `row_name`, for `model` on dev records."""
    task = "nli" if row_name == "nli" else "summarize"
    records_per_call = 1 if row_name == "single" else None
    record_count = _SINGLE_RECORD_COUNT if row_name == "single" else _RECORD_COUNT
    records = workloads.read_split(download_directory, task, "dev")[:record_count]
    baseline_arguments = (model, [TASKS[task].format_source(record) for record in records], _MAX_LENGTHS[task])
    overrides = [f"decode.max_length={_MAX_LENGTHS[task]}"]

    baseline_systems: dict[str, System] = {}
    if row_name in ("float32", "int8"):
        # CTranslate2 ends a search when all its beams have finished, which is transformers' `early_stopping`.
        overrides += ["decode.early_stopping=true", f"compute.quantize={'int8' if row_name == 'int8' else 'none'}"]
        baseline_systems[f"CTranslate2, {row_name}"] = partial(
            baselines.measure_ctranslate2, *baseline_arguments, row_name
        )
    else:
        baseline_systems["generate"] = partial(
            baselines.measure_generate, *baseline_arguments, batch_size=records_per_call
        )
    radt5_system = make_radt5_system("measure_prediction", model, task, records, "cpu", overrides, records_per_call)
    measurements = run_interleaved({RADT5_SYSTEM: radt5_system, **baseline_systems}, round_count)
    table.print_rows(
        f"Predict {task}, {len(records)} records{', one a call' if records_per_call else ''}", measurements
    )
