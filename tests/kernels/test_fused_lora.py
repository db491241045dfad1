"""LoRA with the fused kernels, which interleave the factors of several projections."""

import jax
import numpy as np
import pytest

from radt5_jax.config.lora import LoraConfig
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import get_family
from radt5_jax.models.t5.config import T5Config
from radt5_jax.objectives.kernel_selection import create_check_batch, create_check_params
from radt5_jax.objectives.objective import ModelObjective
from tests.support import parity

pytestmark = pytest.mark.usefixtures("triton_interpreter")

T5_CONFIG = T5Config(vocab_size=32, d_model=24, d_kv=16, d_ff=32, num_heads=2, num_layers=1, num_decoder_layers=1)
BERT_CONFIG = BertConfig(32, 32, 32, num_attention_heads=2, num_hidden_layers=2, heads=(("nli", ("no", "yes")),))


@pytest.mark.parametrize(
    ("config", "targets"),
    [(T5_CONFIG, ("q", "v")), pytest.param(BERT_CONFIG, ("q", "k", "v"), marks=pytest.mark.release)],
    ids=["t5", "bert"],
)
def test_gradients_of_the_factors_equal_the_reference(config, targets):
    partitioner = parity.create_partitioner()
    lora = LoraConfig(rank=3, targets=targets)
    reference = ModelObjective(config, partitioner, ForwardContext(), lora=lora)
    fused = ModelObjective(config, partitioner, ForwardContext().enable_fused_kernels(partitioner, 90), lora=lora)
    params = jax.device_put(create_check_params(config))
    generator = np.random.default_rng(0)
    factors = {
        name: 0.1 * generator.standard_normal(param.shape, np.float32)
        for name, param in reference.create_abstract_params().items()
        if name not in params
    }
    batch = create_check_batch(get_family(config).is_generative)

    def compute_gradients(objective):
        return jax.jit(jax.grad(lambda factors: objective(params | factors, batch)))(factors)

    actual = compute_gradients(fused)
    for name, expected in compute_gradients(reference).items():
        assert parity.compute_relative_error(actual[name], expected) < 1e-3, name
