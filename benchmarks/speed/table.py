"""Prints measurements as rows of a Markdown table."""

import statistics
from collections.abc import Mapping

from benchmarks.speed.rounds import RADT5_SYSTEM, Measurement

HEADER = (
    "| Workload | radt5 | Baseline | Speedup (range) | Peak MB, radt5 / baseline | Notes |\n"
    "|---|---:|---:|---:|---:|---|"
)


def print_rows(title: str, measurements: Mapping[str, Measurement], *, show_seconds: bool = False) -> None:
    """Prints one row under `title` for each baseline in `measurements`, comparing it with RADT5_SYSTEM.

    With `show_seconds`, the rows show seconds per example instead of examples per second.
    """
    radt5 = measurements[RADT5_SYSTEM]
    for name, baseline in measurements.items():
        if name == RADT5_SYSTEM:
            continue
        speedups = radt5.compute_speedups(baseline)
        cells = [
            f"{title}, against {name}",
            _format_speed(radt5, show_seconds),
            _format_speed(baseline, show_seconds),
            f"{statistics.median(speedups):.2f}x ({min(speedups):.2f} to {max(speedups):.2f})",
            f"{radt5.peak_megabytes:,.0f} / {baseline.peak_megabytes:,.0f}",
            _format_notes(radt5, baseline),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def _format_speed(measurement: Measurement, show_seconds: bool) -> str:
    if show_seconds:
        return f"{1 / measurement.examples_per_second:.3g} s"
    return f"{measurement.examples_per_second:.4g} /s"


def _compute_median_gflops(measurement: Measurement, key: str) -> float:
    return statistics.median(result.details[key] for result in measurement.rounds) / 1e9


def _format_notes(radt5: Measurement, baseline: Measurement) -> str:
    notes = []
    for name, measurement in {"radt5": radt5, "the baseline": baseline}.items():
        if "compile_seconds" in measurement.details:
            notes.append(f"{name} compiles in {measurement.details['compile_seconds']:.0f} s")
    if "flops_per_second" in radt5.details:
        model_gflops = _compute_median_gflops(radt5, "flops_per_second")
        matmul_gflops = _compute_median_gflops(radt5, "matmul_flops_per_second")
        fraction = model_gflops / matmul_gflops
        notes.append(f"{model_gflops:,.0f} model GFLOP/s, {fraction:.0%} of a matmul's {matmul_gflops:,.0f}")
    if "utilization" in radt5.details:
        notes.append(f"{radt5.details['utilization']:.0%} of the GPU's peak")
    if "texts" in radt5.details:
        text_pairs = list(zip(radt5.details["texts"], baseline.details["texts"], strict=True))
        match_count = sum(text == baseline_text for text, baseline_text in text_pairs)
        notes.append(f"{match_count} of {len(text_pairs)} predictions equal")
    return "; ".join(notes)
