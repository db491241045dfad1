import numpy as np
import optax
import pytest
import torch
from transformers.optimization import Adafactor

from radt5_jax.config.schema import TrainConfig
from radt5_jax.training.optimizer import OptimizerConfig, compute_learning_rate


@pytest.mark.parametrize(
    ("decay", "midpoint_rate"), [("linear", 0.5), ("cosine", 0.5), ("constant", 1), ("rsqrt", (10 / 61) ** 0.5)]
)
def test_learning_rate_warms_up_decays_and_is_never_zero(decay, midpoint_rate):
    config = TrainConfig(learning_rate=1, warmup_steps=10, decay=decay)
    rates = [compute_learning_rate(config, step_index, 110) for step_index in range(110)]
    assert (rates[0], rates[9], rates[60]) == pytest.approx((0.1, 1, midpoint_rate))
    assert min(rates) > 0
    assert rates[10:] == sorted(rates[10:], reverse=True)


@pytest.mark.parametrize(
    ("settings", "scale_parameter"), [({}, False), ({"scale_by_parameter_rms": True}, True)], ids=["default", "scaled"]
)
def test_adafactor_matches_transformers(settings, scale_parameter):
    """The Trainer passes `scale_parameter=False`. With True, transformers also scales the weight decay."""
    generator = np.random.default_rng(0)
    weight_decay = 0.0 if scale_parameter else 0.1
    config = TrainConfig(optimizer="adafactor", weight_decay=weight_decay, clip_norm=None, **settings)
    initial_params = {
        "kernel": 0.04 * generator.standard_normal((128, 160), np.float32),
        "scale": 16 * generator.standard_normal(32, np.float32),
    }
    tensors = {name: torch.tensor(param) for name, param in initial_params.items()}
    groups = [{"params": [tensors["kernel"]], "weight_decay": weight_decay}, {"params": [tensors["scale"]]}]
    torch_optimizer = Adafactor(groups, lr=0.01, relative_step=False, scale_parameter=scale_parameter)
    transformation = OptimizerConfig.from_config(config).make_transformation(0.01)

    params = initial_params
    state = transformation.init(params)
    for _ in range(5):
        gradients = {name: generator.standard_normal(param.shape, np.float32) for name, param in params.items()}
        updates, state = transformation.update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        for name, tensor in tensors.items():
            tensor.grad = torch.tensor(gradients[name])
        torch_optimizer.step()
    for name, initial_param in initial_params.items():
        expected_change = tensors[name].numpy() - initial_param
        assert np.linalg.norm(params[name] - initial_param - expected_change) < 1e-3 * np.linalg.norm(expected_change)
