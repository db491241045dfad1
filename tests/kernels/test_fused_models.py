"""Whole models with the fused kernels against the reference path, and the choice between the two."""

import functools
from dataclasses import replace

import jax
import numpy as np
import pytest

from radt5_jax.errors import UserError
from radt5_jax.kernels.fused import attention
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import get_family
from radt5_jax.models.t5.config import T5Config
from radt5_jax.objectives import kernel_selection
from radt5_jax.objectives.kernel_selection import measure_kernel_error, select_training_context
from radt5_jax.objectives.objective import ModelObjective
from tests.support import parity

pytestmark = pytest.mark.usefixtures("triton_interpreter")

T5_CONFIG = T5Config(vocab_size=32, d_model=24, d_kv=16, d_ff=32, num_heads=2, num_layers=1, num_decoder_layers=1)
BERT_CONFIG = BertConfig(32, 32, 32, num_attention_heads=2, num_hidden_layers=2, heads=(("nli", ("no", "yes")),))
CONTEXT = ForwardContext(dropout_rate=0.1)


@functools.cache
def compute_loss_and_gradients(config, partitioner, context):
    params = kernel_selection.create_check_params(config)
    batch = kernel_selection.create_check_batch(get_family(config).is_generative)
    return jax.device_get(jax.jit(jax.value_and_grad(ModelObjective(config, partitioner, context)))(params, batch))


@pytest.mark.parametrize(
    ("config", "device_count", "mesh", "remat"),
    [
        (T5_CONFIG, 4, {"tensor": 2}, False),
        (replace(T5_CONFIG, feed_forward_proj="gated-gelu"), 2, {"fsdp": 2}, True),
        (BERT_CONFIG, 4, {"fsdp": 2, "tensor": 2}, False),
    ],
    ids=["t5-data-tensor", "flan-fsdp-remat", "bert-fsdp-tensor"],
)
def test_sharded_loss_and_gradients_equal_the_reference_with_dropout(config, device_count, mesh, remat):
    partitioner = parity.create_partitioner(device_count, **mesh)
    context = replace(CONTEXT, remat=remat).enable_fused_kernels(partitioner, 90)
    actual_loss, actual = compute_loss_and_gradients(config, partitioner, context)
    expected_loss, expected = compute_loss_and_gradients(config, parity.create_partitioner(), CONTEXT)
    assert actual_loss == pytest.approx(expected_loss, rel=1e-5)
    for name, gradient in expected.items():
        np.testing.assert_allclose(actual[name], gradient, atol=1e-4 * np.abs(gradient).max() + 1e-7, err_msg=name)


@pytest.mark.parametrize("config", [T5_CONFIG, BERT_CONFIG], ids=["t5", "bert"])
def test_the_device_check_passes_correct_kernels_and_fails_wrong_dropout_masks(config, monkeypatch):
    device = jax.devices()[0]
    assert measure_kernel_error(config, CONTEXT, device) < 1e-4

    launch_kernel = attention.launch_kernel

    def launch_without_dropout(*arguments, constants, **options):
        return launch_kernel(*arguments, constants=constants | {"THRESHOLD": 0, "KEEP_SCALE": 1.0}, **options)

    monkeypatch.setattr(attention, "launch_kernel", launch_without_dropout)
    # Another rate, so that JAX does not reuse its trace of the layers.
    relative_error = measure_kernel_error(config, replace(CONTEXT, dropout_rate=0.101), device)
    assert relative_error > kernel_selection.MAX_RELATIVE_ERROR


def raise_compile_error():
    raise RuntimeError("ptxas failed\nat line 7")


@pytest.mark.parametrize(
    ("measure_error", "obstacle"),
    [
        (lambda: 0.01, None),
        (lambda: 0.5, "relative error of 0.5"),
        (lambda: float("nan"), "relative error of nan"),
        (raise_compile_error, "(RuntimeError: ptxas failed)"),
    ],
)
def test_auto_falls_back_and_triton_fails_if_the_check_fails(measure_error, obstacle, monkeypatch, capsys):
    partitioner = parity.create_partitioner()
    monkeypatch.setattr(type(partitioner), "platform", "gpu")
    monkeypatch.setattr(kernel_selection, "find_obstacle", lambda *_: None)
    monkeypatch.setattr(kernel_selection, "measure_kernel_error", lambda *_: measure_error())

    context = select_training_context("auto", T5_CONFIG, partitioner, CONTEXT, 0.1)
    assert (context.kernel_target is None) == (obstacle is not None)
    assert (obstacle or "attention: triton") in capsys.readouterr().err
    assert select_training_context("einsum", T5_CONFIG, partitioner, CONTEXT, 0.1) == CONTEXT
    if obstacle:
        with pytest.raises(UserError, match=r"compute\.attention=triton"):
            select_training_context("triton", T5_CONFIG, partitioner, CONTEXT, 0.1)


def test_a_cpu_uses_the_reference_silently_and_rejects_triton(capsys):
    partitioner = parity.create_partitioner()
    assert select_training_context("auto", T5_CONFIG, partitioner, CONTEXT, 0.1) == CONTEXT
    assert not capsys.readouterr().err
    with pytest.raises(UserError, match="need an NVIDIA GPU"):
        select_training_context("triton", T5_CONFIG, partitioner, CONTEXT, 0.1)
