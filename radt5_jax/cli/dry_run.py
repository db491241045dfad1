"""Formats the output of `radt5 train --dry-run`."""

from collections.abc import Iterator

from radt5_jax.pipeline.dry_run import DryRunResult
from radt5_jax.stages.estimator import StageEstimate
from radt5_jax.stages.startup.vocabulary import format_vocabulary_summary


def format_dry_run(result: DryRunResult) -> Iterator[str]:
    """Yields the lines that describe `result`: the hardware, the mesh, each stage, and whether the run fits."""
    hardware = result.hardware
    device_memory = f" of {_format_gibibytes(hardware.memory_bytes)} each" if hardware.memory_bytes else ""
    yield f"{hardware.name}: {hardware.device_count} devices{device_memory}"
    yield "mesh: " + ", ".join(f"{axis} {size}" for axis, size in result.mesh.items())
    if hardware.compute_capability:
        yield f"attention: {'fused kernels' if result.has_fused_attention else 'not fused'}"
    if result.vocabulary:
        yield format_vocabulary_summary(result.vocabulary)
    for name, stage in result.stages.items():
        yield ""
        if stage:
            yield from _format_stage(name, stage)
        else:
            yield f"{name}: evaluation only"
    yield f"\nThe train step of each bucket lowers for {hardware.platform}."
    if result.memory_overrides:
        overrides = " ".join(result.memory_overrides)
        yield f"The recipe does not fit in memory as configured. The estimates above assume: {overrides}"
    elif not result.fits:
        yield "The recipe does not fit on any mesh. Try train.optimizer=adafactor, a smaller model or more devices."
    elif hardware.memory_bytes:
        yield "The recipe fits in memory as configured."


def _format_stage(name: str, stage: StageEstimate) -> Iterator[str]:
    plan = stage.plan
    truncation = f", {plan['truncated']:,} truncated" if plan["truncated"] else ""
    yield (
        f"{name}: {plan['examples']:,} examples in {plan['steps']:,} steps, "
        f"{plan['fill']:.0%} non-padding tokens{truncation}"
    )
    yield "  mixture: " + ", ".join(f"{task} {fraction:.0%}" for task, fraction in plan["shares"].items())
    for bucket in plan["buckets"]:
        yield "  {rows} rows of {source} + {target} tokens: {steps:,} steps, {fill:.0%} full".format(**bucket)
    if stage.padding_fraction:
        advice = f"; train.batch_size={stage.suggested_batch_size} needs fewer" if stage.suggested_batch_size else ""
        yield f"  {stage.padding_fraction:.0%} of rows are padding, to divide each step across the devices{advice}"
    if train := stage.adjusted_train:
        yield f"  to fit, training would use train.accumulate={train.accumulate} train.remat={str(train.remat).lower()}"
    components = ", ".join(f"{name} {_format_gibibytes(size)}" for name, size in stage.memory._asdict().items())
    yield f"  memory per device: about {_format_gibibytes(sum(stage.memory))} ({components})"


def _format_gibibytes(byte_count: float) -> str:
    return f"{byte_count / 2**30:.1f} GiB"
