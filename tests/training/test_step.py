from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from scipy.special import logsumexp

from radt5_jax.distributed.sharding import get_shardings
from radt5_jax.kernels import cross_entropy
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import create_abstract_params
from radt5_jax.models.t5.network import create_random_params
from radt5_jax.models.t5.weights import get_torch_name
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.training.optimizer import OptimizerConfig
from radt5_jax.training.step import CONTROL_FLAG_COUNT, TrainStep, compute_loss_and_gradients
from tests.support import parity, tiny

CONFIG = tiny.T5_CONFIG
SOURCES = parity.create_random_sequences([9, 5, 14, 3, 8, 11, 6, 4])
TARGETS = parity.create_random_sequences([1, 2, 1, 2, 9, 12, 7, 2], seed=1)  # Token counts differ between devices.
TARGET_TOKEN_COUNT = TARGETS.lengths.sum()
PACKED_ROWS = [[0, 1], [2, 3], [4, 7], [5], [6]]
UNPACKED_ROWS = [[index] for index in range(8)]
ADAMW = OptimizerConfig("adamw", weight_decay=0.0, clip_norm=None)


def make_params(partitioner):
    return jax.device_put(create_random_params(CONFIG), get_shardings(create_abstract_params(CONFIG, partitioner)))


def make_batch(partitioner, rows=PACKED_ROWS, shape=(24, 16), micro_batch_count=1):
    def build_rows(row_indices):
        return parity.build_packed_batch(SOURCES, TARGETS, rows, shape, row_indices)

    return partitioner.make_global_batch(build_rows, len(rows), micro_batch_count)


def differentiate_batch(partitioner=None, context=None, **batch_options):
    """Returns the summed loss and its gradients."""
    partitioner = partitioner or parity.create_partitioner()
    objective = ModelObjective(CONFIG, partitioner, context or ForwardContext())
    differentiate = jax.jit(lambda params, batch: compute_loss_and_gradients(objective, params, batch))
    return differentiate(make_params(partitioner), make_batch(partitioner, **batch_options))


def compute_max_error(actual_tree, expected_tree):
    return max(jax.tree.leaves(jax.tree.map(parity.compute_relative_error, actual_tree, expected_tree)))


def run_steps(step_count, learning_rate, optimizer, context=None, loss_divisor=TARGET_TOKEN_COUNT):
    """Returns the final state and each step's output."""
    partitioner = parity.create_partitioner()
    step = TrainStep(ModelObjective(CONFIG, partitioner, context or ForwardContext()), optimizer)
    state = step.initialize_state(make_params(partitioner))
    batch = make_batch(partitioner)
    control_flags = partitioner.make_per_device_array(np.zeros(CONTROL_FLAG_COUNT, np.int32))
    outputs = []
    for _ in range(step_count):
        state, output = step(state, batch, learning_rate, loss_divisor, control_flags)
        outputs.append(output)
    return state, outputs


@pytest.fixture(scope="module")
def baseline():
    return differentiate_batch()


@pytest.fixture(scope="module")
def dropout_baseline():
    return differentiate_batch(context=ForwardContext(dropout_rate=0.3))


@pytest.mark.parametrize(
    "batch_options",
    [
        pytest.param({"rows": UNPACKED_ROWS}, id="packing"),
        pytest.param({"shape": (74, 66)}, id="padding"),
        pytest.param({"micro_batch_count": 4}, id="accumulation"),  # The last micro-batch is all padding.
    ],
)
def test_loss_and_gradients_do_not_depend_on_batch_layout(baseline, batch_options):
    assert compute_max_error(differentiate_batch(**batch_options), baseline) < 1e-5


def test_chunked_loss_matches_unchunked_loss(baseline, monkeypatch):
    monkeypatch.setattr(cross_entropy, "MAX_LOGITS_PER_CHUNK", 5 * 4 * CONFIG.vocab_size)
    assert cross_entropy.compute_chunk_count(5, 16, CONFIG.vocab_size) == 4
    assert compute_max_error(differentiate_batch(), baseline) < 1e-5


@pytest.mark.parametrize("mesh", [{}, {"fsdp": 4}, {"fsdp": 2, "tensor": 2}], ids=str)
def test_four_devices_match_one_with_dropout(baseline, dropout_baseline, mesh):
    assert compute_max_error(dropout_baseline, baseline) > 0.1
    actual = differentiate_batch(parity.create_partitioner(4, **mesh), ForwardContext(dropout_rate=0.3))
    assert compute_max_error(actual, dropout_baseline) < 1e-5


def test_rematerialization_and_accumulation_preserve_dropout_masks(dropout_baseline):
    actual = differentiate_batch(context=ForwardContext(dropout_rate=0.3, remat=True), micro_batch_count=2)
    assert compute_max_error(actual, dropout_baseline) < 1e-5


def test_adamw_steps_match_pytorch(tiny_t5):
    torch_model = parity.load_torch_t5(tiny_t5)
    param_groups = [
        {"params": [param], "weight_decay": 0.5 if param.ndim > 1 and "bias" not in name else 0.0}
        for name, param in torch_model.named_parameters()
    ]
    torch_optimizer = torch.optim.AdamW(param_groups, lr=1e-2)
    input_ids = torch.tensor(parity.pad_sequences(SOURCES))
    labels = torch.tensor(parity.pad_sequences(TARGETS, -100))
    expected_norms = []
    for _ in range(3):
        torch_optimizer.zero_grad()
        torch_model(input_ids, input_ids != 0, labels=labels).loss.backward()
        expected_norms.append(torch.nn.utils.clip_grad_norm_(torch_model.parameters(), 0.1).item())
        torch_optimizer.step()
    assert min(expected_norms) > 0.1  # Every step is clipped.

    state, outputs = run_steps(3, 1e-2, OptimizerConfig("adamw", weight_decay=0.5, clip_norm=0.1))
    assert [float(output.gradient_norm) for output in outputs] == pytest.approx(expected_norms, rel=1e-3)
    for name, param in state.params.items():
        torch_name, is_transposed = get_torch_name(name, CONFIG)
        expected = torch_model.get_parameter(torch_name).detach()
        assert parity.compute_relative_error(param.T if is_transposed else param, expected) < 2e-3


def test_optimizer_receives_gradients_divided_by_loss_divisor(baseline):
    """Adam's update barely depends on the gradients' scale, so this checks its first moment instead."""
    loss, gradients = baseline
    expected_gradients = jax.tree.map(lambda gradient: gradient / 7, gradients)
    state, (output,) = run_steps(1, 1e-3, ADAMW, loss_divisor=7)
    expected_moment = jax.tree.map(lambda gradient: 0.1 * gradient, expected_gradients)  # 1 - b1 is 0.1.
    assert compute_max_error(optax.tree.get(state.optimizer_state, "mu"), expected_moment) < 1e-5
    assert float(output.gradient_norm) == pytest.approx(float(optax.tree.norm(expected_gradients)), rel=1e-5)
    assert float(output.loss) == pytest.approx(float(loss), rel=1e-6)


def test_adafactor_reduces_the_loss():
    _, outputs = run_steps(15, 1e-2, OptimizerConfig("adafactor", weight_decay=0.01, clip_norm=1.0))
    assert outputs[-1].loss < 0.8 * outputs[0].loss


def test_adafactor_state_is_factored():
    objective = ModelObjective(replace(CONFIG, d_model=256, d_kv=64, d_ff=512), parity.create_partitioner())
    state = TrainStep(objective, OptimizerConfig("adafactor", weight_decay=0.0, clip_norm=None)).make_abstract_state()
    param_count, optimizer_size = (sum(leaf.size for leaf in jax.tree.leaves(tree)) for tree in state)
    assert optimizer_size < param_count / 50


def test_bfloat16_compute_keeps_float32_state(baseline):
    float32_loss, float32_gradients = baseline
    state, (output,) = run_steps(1, 1e-5, ADAMW, ForwardContext(dtype="bfloat16"), loss_divisor=1)
    assert float(output.loss) == pytest.approx(float(float32_loss), rel=0.01)
    # The first moment is 0.1 times the gradient. In float32 it would match to 1e-5.
    gradients = jax.tree.map(lambda moment: 10 * moment, optax.tree.get(state.optimizer_state, "mu"))
    assert compute_max_error(gradients, float32_gradients) > 1e-3
    assert {leaf.dtype for leaf in jax.tree.leaves(state) if leaf.ndim} == {jnp.dtype("float32")}
    for name, initial_param in create_random_params(CONFIG).items():
        assert (state.params[name] != initial_param).any(), name  # In bfloat16, updates of 1e-5 would round away.


def test_loss_of_a_confident_prediction_matches_float64():
    logits = np.zeros((1, 1000), np.float32)
    logits[0, 3] = 8
    loss = cross_entropy.compute_cross_entropy(jnp.asarray(logits), jnp.array([3]), jnp.ones(1))
    assert float(loss) == pytest.approx(logsumexp(logits.astype(float)) - 8, rel=1e-5)


def test_fsdp_gives_each_device_a_quarter_of_the_state():
    partitioner = parity.create_partitioner(4, fsdp=4)
    state = TrainStep(ModelObjective(CONFIG, partitioner), ADAMW).initialize_state(make_params(partitioner))
    for tree in state:
        leaves = jax.tree.leaves(tree)
        for device_index in range(4):
            shard_bytes = sum(leaf.addressable_shards[device_index].data.nbytes for leaf in leaves)
            assert shard_bytes / sum(leaf.nbytes for leaf in leaves) == pytest.approx(0.25, abs=0.015)
