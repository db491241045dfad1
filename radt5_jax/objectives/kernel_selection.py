"""Decides whether training uses the fused GPU kernels, by comparing them with the reference on the device."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np

from radt5_jax.batching.buckets import RowShape
from radt5_jax.batching.collate import Batch, build_batch
from radt5_jax.config.schema import MeshConfig
from radt5_jax.console import log_info
from radt5_jax.distributed import multihost
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.errors import UserError
from radt5_jax.kernels.fused.attention import HEAD_SIZES
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import ModelConfig, get_family
from radt5_jax.models.params import Params, get_param_shapes
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.ragged import RaggedArray

MAX_RELATIVE_ERROR = 0.1  # Above bfloat16 rounding, and below the error of a wrong mask or bias.
_MIN_COMPUTE_CAPABILITY = 80  # Earlier GPUs have no bfloat16 products.


def select_training_context(
    attention: str, config: ModelConfig, partitioner: Partitioner, context: ForwardContext, dropout_rate: float
) -> ForwardContext:
    """Returns `context` with the fused kernels enabled, if `attention` allows them and they pass a check on each host.

    On a GPU it logs its choice. Raises UserError if `attention` is "triton" and the kernels cannot be used.
    """
    device = partitioner.first_device
    if attention not in ("auto", "triton") or (attention == "auto" and partitioner.platform != "gpu"):
        return context
    compute_capability = get_compute_capability(device)
    obstacle = find_obstacle(config, context.dtype, compute_capability)
    if jax.debug_nans.value or jax.config.values["jax_disable_jit"]:
        obstacle = "--debug-nans and --no-jit cannot see inside them"
    if obstacle is None:
        obstacle = _check_kernels(config, replace(context, dropout_rate=dropout_rate), device)
    # All hosts must compile the same program.
    if multihost.all_gather_int(obstacle is not None).any():
        obstacle = obstacle or "another host cannot use them"
        reject_if_required(attention, obstacle)
        log_info(f"attention: einsum, not the fused kernels: {obstacle}")
        return context
    log_info("attention: triton (fused kernels, checked against einsum on this GPU)")
    return context.enable_fused_kernels(partitioner, compute_capability)


def reject_if_required(attention: str, obstacle: str) -> None:
    """Raises UserError with `obstacle` if the setting `attention` requires the fused kernels."""
    if attention == "triton":
        raise UserError(f"compute.attention=triton cannot use the fused kernels: {obstacle}")


def get_compute_capability(device: jax.Device) -> int:
    """Returns the CUDA compute capability of `device`, such as 90 for 9.0, or 0 if it is not an NVIDIA GPU."""
    major, separator, minor = getattr(device, "compute_capability", "").partition(".")
    return 10 * int(major) + int(minor) if separator else 0


def find_obstacle(config: ModelConfig, dtype: str, compute_capability: int) -> str | None:
    """Returns why the fused kernels cannot train `config` in `dtype` on such a GPU, or None if they can."""
    head_size = get_family(config).get_dimensions(config).d_kv
    if compute_capability < _MIN_COMPUTE_CAPABILITY:
        return "they need an NVIDIA GPU with compute capability 8.0 or later"
    if dtype != "bfloat16":
        return f"they need bfloat16, and compute.dtype is {dtype}"
    if head_size not in HEAD_SIZES:
        return f"they need a head size in {HEAD_SIZES}, and the model's is {head_size}"
    if importlib.util.find_spec("jax_triton") is None:
        return "they need jax-triton, which the [cuda] and [cuda12] extras install"
    return None


def measure_kernel_error(config: ModelConfig, context: ForwardContext, device: jax.Device) -> float:
    """Returns the largest relative error between the fused kernels' gradients and the reference's, on `device`.

    The model is shallow and has random weights, but has `config`'s widths. The train step therefore reuses the
    kernels that are compiled here.
    """
    family = get_family(config)
    small_config = family.shrink_config(config)
    partitioner = Partitioner.from_devices([device], MeshConfig())
    reference_context = ForwardContext(dropout_rate=context.dropout_rate, dtype=context.dtype)
    fused_context = reference_context.enable_fused_kernels(partitioner, get_compute_capability(device))
    inputs = jax.device_put((create_check_params(small_config), create_check_batch(family.is_generative)), device)

    def compute_gradients(context: ForwardContext) -> Params:
        objective = ModelObjective(small_config, partitioner, context)
        return jax.device_get(jax.jit(jax.grad(objective), compiler_options=partitioner.compiler_options)(*inputs))

    with ThreadPoolExecutor() as executor:
        actual, expected = executor.map(compute_gradients, (fused_context, reference_context))
    norms = {name: np.linalg.norm(gradient) for name, gradient in expected.items()}
    # The floor covers gradients that are zero but for rounding, such as that of BERT's key bias.
    min_norm = 1e-2 * max(norms.values())
    errors = [np.linalg.norm(actual[name] - expected[name]) / max(norms[name], min_norm) for name in expected]
    return float(np.max(errors))


def _check_kernels(config: ModelConfig, context: ForwardContext, device: jax.Device) -> str | None:
    try:
        relative_error = measure_kernel_error(config, context, device)
    except Exception as error:  # Triton, jax-triton and XLA share no error type.
        first_line = str(error).partition("\n")[0][:200]
        return f"they failed to compile or run ({type(error).__name__}: {first_line})"
    if not relative_error <= MAX_RELATIVE_ERROR:
        return f"their gradients have a relative error of {relative_error:.2g}, above {MAX_RELATIVE_ERROR}"
    return None


def create_check_params(config: ModelConfig) -> Params:
    """Returns random parameters for `config`, at scales at which every part of a layer affects the loss."""
    generator = np.random.default_rng(0)
    params = {}
    for name, param in get_param_shapes(get_family(config).network_class, config).items():
        values = generator.standard_normal(param.shape, np.float32)
        if name.endswith("scale"):
            params[name] = 1 + 0.1 * values
        elif name.endswith("table"):
            params[name] = values  # Large enough to change the attention weights.
        else:
            params[name] = 0.5 * max(param.shape) ** -0.5 * values
    return params


def create_check_batch(is_generative: bool) -> Batch:
    """Returns two rows whose examples cross tile boundaries, and whose lengths are no multiple of the tile size."""
    generator = np.random.default_rng(0)
    sources = RaggedArray.from_iterable(generator.integers(2, 32, length) for length in (70, 30, 28, 99))
    if is_generative:
        targets = RaggedArray.from_iterable(generator.integers(2, 32, length) for length in (7, 30, 35, 9))
    else:
        targets = RaggedArray.from_iterable([[0], [1], [1], [0]])
    rows = RaggedArray.from_iterable([[0, 1, 2], [3]])
    batch = build_batch(sources, targets, rows, RowShape(source=136, target=72), row_count=2)
    return batch | {"dropout_keys": np.array([5, 4_000_000_000], np.uint32)}
