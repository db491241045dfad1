"""Correctness checks of training on a GPU."""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speed import workloads
from benchmarks.speed.rounds import (
    RADT5_ARGUMENTS,
    time_command,
)
from radt5_jax.artifacts.formats import LOG_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.models.t5.config import T5Config
from radt5_jax.storage import write_records


class CheckResult(NamedTuple):
    """The relative error that a check measured, and the largest one that it accepts."""

    description: str
    relative_error: float
    tolerance: float

    @property
    def is_within_tolerance(self) -> bool:
        return self.relative_error <= self.tolerance

    def __str__(self) -> str:
        status = "ok" if self.is_within_tolerance else "FAILED"
        return f"{status}: {self.description}: relative error {self.relative_error:.1e}, tolerance {self.tolerance:.0e}"


def _compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def check_gradients(config: T5Config, platform: str) -> list[CheckResult]:
    """Compares the gradients of a T5 with `config` on `platform` across devices, dtypes and attention kernels.

    It uses one packed batch. Dropout is enabled wherever both implementations support it.
    """
    import jax
    from jax.flatten_util import ravel_pytree

    from radt5_jax.config.schema import MeshConfig, TrainConfig
    from radt5_jax.distributed.sharding import Partitioner
    from radt5_jax.models.context import ForwardContext
    from radt5_jax.models.t5.network import create_random_params
    from radt5_jax.objectives.kernel_selection import get_compute_capability
    from radt5_jax.objectives.objective import ModelObjective
    from radt5_jax.stages.dataset import StageDataset
    from radt5_jax.training.step import compute_loss_and_gradients

    sources, targets = workloads.generate_openi_like_tokens(256)
    dataset = StageDataset.from_tokens(sources, targets, TrainConfig(batch_size=16), seed=0)
    params = create_random_params(config)

    def compute_gradients(backend: str, dtype: str, dropout_rate: float = 0.1, attention: str = "einsum") -> np.ndarray:
        partitioner = Partitioner.from_devices(jax.devices(backend)[:1], MeshConfig())
        context = ForwardContext(
            dropout_rate=dropout_rate, dtype=dtype, fused_attention="cudnn" if attention == "cudnn" else None
        )
        if attention == "triton":
            context = context.enable_fused_kernels(partitioner, get_compute_capability(partitioner.first_device))
        objective = ModelObjective(config, partitioner, context)
        batch, _ = dataset.make_batch(0, config, partitioner, 1)
        _, gradients = jax.jit(
            partial(compute_loss_and_gradients, objective), compiler_options=partitioner.compiler_options
        )(params, batch)
        flat_gradients, _ = ravel_pytree(gradients)
        return np.asarray(flat_gradients)

    float32_gradients = compute_gradients(platform, "float32")
    device_error = _compute_relative_error(float32_gradients, compute_gradients("cpu", "float32"))
    dtype_error = _compute_relative_error(compute_gradients(platform, "bfloat16"), float32_gradients)
    results = [
        CheckResult("float32 gradients against the CPU's", device_error, tolerance=1e-3),
        CheckResult("bfloat16 gradients against float32", dtype_error, tolerance=0.1),
    ]
    if platform == "gpu":
        triton_error = _compute_relative_error(
            compute_gradients(platform, "bfloat16", attention="triton"), float32_gradients
        )
        results.append(CheckResult("the fused kernels' gradients against float32", triton_error, tolerance=0.1))
        cudnn_gradients = compute_gradients(platform, "bfloat16", dropout_rate=0.0, attention="cudnn")
        einsum_gradients = compute_gradients(platform, "bfloat16", dropout_rate=0.0)
        kernel_error = _compute_relative_error(cudnn_gradients, einsum_gradients)
        results.append(CheckResult("cuDNN attention's gradients against einsum's", kernel_error, tolerance=0.1))
    return results


def check_resume(model_directory: Path, work_directory: Path, platform: str) -> CheckResult:
    """Compares the final loss of a killed and resumed run of `model_directory` with that of an uninterrupted run.

    It runs `radt5 train` in `work_directory`, so checkpointing and beam search also run on `platform`.
    """
    for split, records in generate_demo_corpus()["summarize"].items():
        write_records(work_directory / f"data/summarize/{split}.jsonl", records)
    train_override = "train={steps: 120, batch_size: 8, checkpoint_every: 40, eval_every: 120, max_buckets: 1}"
    command = [*RADT5_ARGUMENTS, "train", "summarize", f"model={model_directory}", train_override]
    command += ["decode.max_length=16", "--data", f"{work_directory}/data", f"--platform={platform}"]
    command += ["--compile-cache", f"{work_directory}/compiled"]

    reference_directory = work_directory / "reference"
    resumed_directory = work_directory / "resumed"
    time_command([*command, "--out", reference_directory])
    time_command([*command, "--out", resumed_directory], kill_on_text="step 90/")
    if "resuming at step" not in time_command([*command, "--out", resumed_directory]).output:
        sys.exit("the killed run left no checkpoint to resume from")

    relative_error = abs(_read_final_loss(resumed_directory) / _read_final_loss(reference_directory) - 1)
    return CheckResult("the final loss of a resumed run against an uninterrupted run's", relative_error, tolerance=1e-2)


def _read_final_loss(run_directory: Path) -> float:
    return Run.open(run_directory).read("summarize", LOG_FILE)[-1]["loss"]
