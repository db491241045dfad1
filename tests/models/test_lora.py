"""LoRA's loss, gradients and logits against PEFT's, and its train step on meshes."""

import functools
import re
from dataclasses import replace

import jax
import numpy as np
import peft
import pytest
import torch
from transformers import BertForSequenceClassification

from radt5_jax.batching.buckets import RowShape
from radt5_jax.config.lora import LoraConfig
from radt5_jax.inference.export import write_export
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.kernels import cross_entropy
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import get_family
from radt5_jax.models.lora import attach_factors, initialize_factors, merge_factors
from radt5_jax.models.t5.config import T5Config
from radt5_jax.models.t5.network import T5
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.ragged import PAD, RaggedArray
from radt5_jax.stages.memory import estimate_memory
from radt5_jax.tasks import TASKS
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import TrainStep, compute_loss_and_gradients
from tests.support import parity, tiny

ADAMW = OptimizerConfig("adamw", weight_decay=0.01, clip_norm=1.0)
LORA = LoraConfig(rank=3, alpha=5)
SOURCES = parity.create_random_sequences([20, 9, 14, 5], vocab_size=50)
TARGETS = parity.create_random_sequences([4, 12, 3, 6], seed=1)
ROWS = [[0, 1], [2], [3]]


def create_random_factors(objective):
    """Returns factors of which neither is zero, so that both have gradients."""
    generator = np.random.default_rng(0)
    return {
        name: jax.device_put(0.1 * generator.standard_normal(param.shape, np.float32), param.sharding)
        for name, param in objective.create_abstract_params().items()
        if "/lora_" in name
    }


def make_batch(partitioner, targets=TARGETS, micro_batch_count=1):
    build_rows = functools.partial(parity.build_packed_batch, SOURCES, targets, ROWS, (40, 18))
    return partitioner.make_global_batch(build_rows, len(ROWS), micro_batch_count)


def differentiate(objective, params, batch):
    trained_params, frozen_params = TrainStep(objective, ADAMW).split_params(params)
    compute = jax.jit(functools.partial(compute_loss_and_gradients, objective))
    return jax.device_get(compute(trained_params, batch, frozen_params))


def get_peft_parameter(peft_model, name, config):
    """Returns PEFT's parameter for the trained param `name`. PyTorch stores it transposed."""
    kernel_name, separator, letter = name.partition("/lora_")
    module, _, leaf = get_family(config).get_torch_name(kernel_name, config).key.rpartition(".")
    if separator:
        key = f"{module}.lora_{letter.upper()}.default.weight"
    else:
        key = re.sub("classifier|pooler", r"\g<0>.modules_to_save.default", f"{module}.{leaf}")
    return peft_model.base_model.model.get_parameter(key)


def assert_gradients_equal_peft(objective, params, batch, peft_model, inputs, label_count):
    loss, gradients = differentiate(objective, params, batch)
    assert len(gradients) == sum(parameter.requires_grad for parameter in peft_model.parameters())
    for name in gradients:
        get_peft_parameter(peft_model, name, objective.config).data = torch.tensor(np.array(params[name]).T)
    expected_loss = peft_model.eval()(**inputs).loss * label_count
    expected_loss.backward()
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    for name, gradient in gradients.items():
        expected = get_peft_parameter(peft_model, name, objective.config).grad
        assert parity.compute_relative_error(gradient.T, expected) < 1e-4, name


@pytest.mark.parametrize(
    ("fixture_name", "lora", "target_modules", "mesh", "remat", "micro_batch_count"),
    [
        ("tiny_t5", LoraConfig(rank=3, alpha=5, targets=("q", "v")), ["q", "v"], {}, False, 1),
        ("tiny_flan", LORA, "all-linear", {"devices": 4, "fsdp": 2, "tensor": 2}, True, 2),
    ],
)
def test_t5_logits_and_gradients_equal_peft(
    fixture_name, lora, target_modules, mesh, remat, micro_batch_count, request
):
    directory = request.getfixturevalue(fixture_name)
    source = open_model(str(directory))
    partitioner = parity.create_partitioner(**mesh)
    objective = ModelObjective(source.config, partitioner, ForwardContext(remat=remat), lora=lora)
    params = source.load_params(partitioner) | create_random_factors(objective)
    peft_config = peft.LoraConfig(r=3, lora_alpha=5, target_modules=target_modules)
    peft_model = peft.get_peft_model(parity.load_torch_t5(directory), peft_config)
    input_ids = torch.tensor(parity.pad_sequences(SOURCES))
    labels = torch.tensor(parity.pad_sequences(TARGETS, -100))
    inputs = {"input_ids": input_ids, "attention_mask": input_ids != PAD, "labels": labels}
    batch = make_batch(partitioner, micro_batch_count=micro_batch_count)
    assert_gradients_equal_peft(objective, params, batch, peft_model, inputs, TARGETS.lengths.sum())

    @jax.jit
    def compute_logits(params, source_ids, decoder_input):
        model = T5.from_params(source.config, params)
        segments = np.ones(decoder_input.shape, int)
        hidden = model.compute_decoder_states(source_ids, source_ids != PAD, decoder_input, segments, ForwardContext())
        return model.compute_logits(hidden)

    decoder_input = np.pad(parity.pad_sequences(TARGETS), ((0, 0), (1, 0)))[:, :-1]
    expected = peft_model(**inputs).logits.detach()
    for network_params in (attach_factors(params, lora), merge_factors(dict(params), lora)):
        logits = compute_logits(network_params, input_ids.numpy(), decoder_input)
        assert parity.compute_relative_error(logits, expected) < 1e-5


def test_bert_gradients_equal_peft_and_include_the_classifier(tiny_bert, tmp_path):
    source = attach_task_heads(open_model(str(tiny_bert)), [TASKS["nli"]], 0)
    partitioner = parity.create_partitioner()
    objective = ModelObjective(source.config, partitioner, lora=LORA)
    params = source.load_params(partitioner)
    write_export(source, params, tmp_path)
    peft_config = peft.LoraConfig(
        r=3, lora_alpha=5, target_modules=r".*layer.*(query|key|value|dense)", modules_to_save=["classifier", "pooler"]
    )
    peft_model = peft.get_peft_model(BertForSequenceClassification.from_pretrained(tmp_path), peft_config)
    input_ids = torch.tensor(parity.pad_sequences(SOURCES))
    inputs = {"input_ids": input_ids, "attention_mask": input_ids != PAD, "labels": torch.tensor([0, 2, 1, 2])}
    batch = make_batch(partitioner, RaggedArray.from_iterable([[0], [2], [1], [2]]))
    assert_gradients_equal_peft(objective, params | create_random_factors(objective), batch, peft_model, inputs, 4)


def test_initial_factors_do_not_change_the_model_and_depend_on_the_seed(tiny_t5):
    params = open_model(str(tiny_t5)).load_params(parity.create_partitioner())
    first, second = (initialize_factors(params, LORA, seed) for seed in (0, 1))
    name = "encoder/layers/0/attention/q/lora_a"
    assert 0.9 < np.abs(first[name]).max() * tiny.T5_CONFIG.d_model**0.5 <= 1
    assert not np.array_equal(first[name], second[name])
    jax.tree.map(np.testing.assert_array_equal, merge_factors(params | first, LORA), params)


@pytest.mark.parametrize("max_logits", [2**27, 2**13], ids=["whole", "chunked"])
def test_step_computes_no_gradient_of_a_frozen_kernel(max_logits, monkeypatch):
    monkeypatch.setattr(cross_entropy, "MAX_LOGITS_PER_CHUNK", max_logits)
    partitioner = parity.create_partitioner()
    optimizer = replace(ADAMW, weight_decay=1 / max_logits)  # Otherwise the cases would share one trace.

    def list_kernel_shaped_products(lora):
        objective = ModelObjective(tiny.T5_CONFIG, partitioner, lora=lora)
        program = TrainStep(objective, optimizer).trace(make_batch(partitioner)).lower().as_text()
        return re.findall(r"dot_general.*-> tensor<(?:24|32|48|512)x(?:24|32|48|512)xf32>", program)

    assert list_kernel_shaped_products(LoraConfig())
    assert not list_kernel_shaped_products(LORA)


def test_memory_estimate_has_no_gradients_or_optimizer_state_for_frozen_params():
    config = T5Config(
        vocab_size=32128, d_model=512, d_kv=64, d_ff=2048, num_heads=8, num_layers=6, num_decoder_layers=6
    )
    full, adapted = (
        estimate_memory(ModelObjective(config, parity.create_partitioner(), lora=lora), ADAMW, RowShape(64, 16), 2, 2)
        for lora in (LoraConfig(), LoraConfig(rank=8))
    )
    factor_bytes = 4 * 8 * (18 * 4 * (512 + 512) + 12 * 2 * (512 + 2048))
    assert adapted.parameters == full.parameters + factor_bytes
    assert adapted.optimizer == pytest.approx(2 * factor_bytes, abs=16)
    assert adapted.working < full.parameters < full.working
