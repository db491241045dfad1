"""`radt5 train --dry-run`: validates a run, and plans, lowers and sizes each stage, without loading weights."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etils import epath

from radt5_jax.batching.cost_model import CostModel
from radt5_jax.config.loading import load_grid
from radt5_jax.config.runtime import Runtime
from radt5_jax.config.schema import MeshConfig, Recipe, StageConfig
from radt5_jax.data.features import TokenizedCorpus
from radt5_jax.distributed import accelerators, devices
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.inference.loading import validate_checkpoint
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import create_abstract_params
from radt5_jax.objectives.kernel_selection import get_compute_capability
from radt5_jax.objectives.training_dtype import select_training_dtype
from radt5_jax.stages.candidates import select_minimum_risk_files
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.stages.distillation.student import estimate_training_corpus
from radt5_jax.stages.estimator import Hardware, StageEstimate, StageEstimator, make_training_context
from radt5_jax.stages.memory_settings import get_memory_budget
from radt5_jax.stages.startup.corpus_cache import CorpusCache
from radt5_jax.stages.startup.initial_model import is_initial_model_required
from radt5_jax.stages.startup.preparation import prepare_run
from radt5_jax.stages.startup.run_directory import validate_grid_directory, validate_run_directory
from radt5_jax.stages.validation import load_validated_recipe
from radt5_jax.storage import PathLike, get_absolute_path

# The fraction of a device's memory that an estimate may fill. The rest is the margin for underestimates.
MAX_MEMORY_FRACTION = 0.75
_MAX_TENSOR_AXIS_SIZE = 8


@dataclass(frozen=True)
class DryRunResult:
    """Whether a recipe fits in the memory of `hardware`, and the estimate of each stage."""

    hardware: Hardware
    mesh: dict[str, int]
    memory_overrides: list[str]  # Needed for the recipe to fit. `mesh` and `stages` include their effect.
    fits: bool
    has_fused_attention: bool
    vocabulary: dict[str, Any] | None  # The effect of `vocabulary.adapt`, if it is set.
    stages: dict[str, StageEstimate | None]  # None for a stage that only evaluates.


def plan_runs(
    recipe: PathLike,
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Sequence[str] = (),
    accelerator: str | None = None,
    runtime: Runtime | None = None,
) -> Iterator[tuple[str, DryRunResult]]:
    """Yields the name and the plan of each grid member of `recipe`. Without a grid, the only name is "".

    It lowers each bucket's train step for `accelerator`, by default the local devices, and writes nothing.
    Raises the UserError that `train` would raise before a stage's first step.
    """
    grid = load_grid(str(recipe), overrides)
    overrides_by_name = grid or {"": list(overrides)}
    members = {name: load_validated_recipe(recipe, values, data) for name, values in overrides_by_name.items()}
    hardware = _resolve_hardware(accelerator, runtime or Runtime())
    output_directory = None if out is None else get_absolute_path(out)
    if grid and output_directory:
        validate_grid_directory(output_directory, members)
    cache = CorpusCache(data)
    for name, settings in members.items():
        yield name, _plan_run(settings, output_directory and output_directory / name, cache, hardware)


def _plan_run(recipe: Recipe, run_directory: epath.Path | None, cache: CorpusCache, hardware: Hardware) -> DryRunResult:
    if run_directory:
        validate_run_directory(run_directory, recipe)
    prepared = prepare_run(recipe, run_directory, cache, require_weights=False)
    recipe = prepared.recipe
    config = prepared.base_model.config
    if is_initial_model_required(recipe, prepared.stored_run):
        validate_checkpoint(prepared.manifest["model_path"])

    partitioner = Partitioner.from_abstract_mesh(hardware.device_count, recipe.mesh)
    create_abstract_params(config, partitioner)  # Raises if the mesh does not divide the model.
    context = ForwardContext.from_config(recipe.compute, partitioner, hardware.platform)
    dtype = select_training_dtype(recipe.compute.dtype, config, hardware.platform, context).dtype
    recipe = recipe.model_copy(update={"compute": recipe.compute.model_copy(update={"dtype": dtype})})
    has_fused_attention = make_training_context(recipe, config, hardware, partitioner).kernel_target is not None
    cost_model = prepared.stored_cost_model or CostModel.from_hardware(
        hardware.platform, partitioner.batch_shard_count, has_fused_attention=has_fused_attention
    )
    datasets = {
        name: _build_dataset(
            recipe,
            stage,
            estimate_training_corpus(recipe, name, prepared.corpus, prepared.unlabelled_findings),
            cost_model,
        )
        for name, stage in recipe.stages.items()
        if stage.is_training_stage
    }
    estimator = StageEstimator(config, hardware, datasets)

    fitting_mesh = _find_fitting_mesh(recipe, estimator)
    mesh = fitting_mesh or recipe.mesh
    memory_overrides = [] if mesh == recipe.mesh else [f"mesh.fsdp={mesh.fsdp}", f"mesh.tensor={mesh.tensor}"]
    recipe = recipe.model_copy(update={"mesh": mesh})
    return DryRunResult(
        hardware=hardware,
        mesh=dict(Partitioner.from_abstract_mesh(hardware.device_count, mesh).mesh.shape),
        memory_overrides=memory_overrides,
        fits=fitting_mesh is not None,
        has_fused_attention=has_fused_attention,
        vocabulary=prepared.manifest["vocabulary"],
        stages={name: estimator.estimate_stage(recipe, name) if name in datasets else None for name in recipe.stages},
    )


def _find_fitting_mesh(recipe: Recipe, estimator: StageEstimator) -> MeshConfig | None:
    """Returns `recipe.mesh` if every stage fits on it, or else the first such mesh, or None.

    The least sharded meshes come first, since sharding adds communication.
    """
    device_count = estimator.hardware.device_count
    divisors = [size for size in range(1, device_count + 1) if device_count % size == 0]
    meshes = [
        MeshConfig(fsdp=fsdp, tensor=tensor)
        for tensor, fsdp in itertools.product(divisors, divisors)
        if tensor <= _MAX_TENSOR_AXIS_SIZE and device_count % (fsdp * tensor) == 0
    ]
    for mesh in (recipe.mesh, *meshes):
        with contextlib.suppress(UserError):  # This mesh does not divide the model.
            if estimator.is_within_memory(recipe.model_copy(update={"mesh": mesh})):
                return mesh
    return None


def _resolve_hardware(accelerator: str | None, runtime: Runtime) -> Hardware:
    if accelerator:
        specification, device_count = accelerators.parse_accelerator(accelerator)
        devices.initialize_devices(Runtime(platform="cpu", compile_cache="off"))
        memory_bytes = specification.memory_gibibytes * 2**30
        return Hardware(
            name=accelerator,
            platform=specification.platform,
            device_count=device_count,
            memory_bytes=memory_bytes,
            max_step_bytes=int(MAX_MEMORY_FRACTION * memory_bytes),
            compute_capability=specification.compute_capability,
        )
    all_devices = devices.initialize_devices(replace(runtime, preallocate=False))
    device = all_devices[0]
    bytes_limit = (device.memory_stats() or {}).get("bytes_limit")
    return Hardware(
        name=devices.describe_devices(all_devices),
        platform="cuda" if device.platform == "gpu" else device.platform,
        device_count=len(all_devices),
        memory_bytes=bytes_limit,
        max_step_bytes=int(MAX_MEMORY_FRACTION * bytes_limit) if bytes_limit else get_memory_budget(device),
        compute_capability=get_compute_capability(device),
    )


def _build_dataset(recipe: Recipe, stage: StageConfig, corpus: TokenizedCorpus, cost_model: CostModel) -> StageDataset:
    """Returns the stage's dataset, with copies of each reference as candidates, since sampling would need weights."""
    candidates = {
        tokenized_file.file: [
            [tokenized_file.task.format_target(record)] * stage.risk.candidates for record in tokenized_file.records
        ]
        for tokenized_file in select_minimum_risk_files(recipe, stage, corpus)
    }
    return StageDataset.from_recipe(recipe, stage, corpus, candidates, cost_model)
