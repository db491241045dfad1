"""Accelerators round float32 operands unless the lowered product requests the highest precision."""

import re

import jax
import pytest

import radt5_jax
from radt5_jax.models.bert.config import BertConfig
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import get_family
from radt5_jax.objectives.kernel_selection import create_check_batch
from radt5_jax.objectives.objective import ModelObjective
from tests.support import parity, tiny

BERT_CONFIG = BertConfig(32, 32, 32, num_attention_heads=2, num_hidden_layers=2, heads=(("nli", ("no", "yes")),))
HIGHEST_PRECISION = "precision = [HIGHEST, HIGHEST]"


def list_products(lowered_text):
    return re.findall(r"stablehlo\.dot_general.*", lowered_text)


def lower_gradient_products(config, dtype):
    objective = ModelObjective(config, parity.create_partitioner(), ForwardContext(dtype=dtype))
    batch = create_check_batch(get_family(config).is_generative)
    traced = jax.jit(jax.grad(objective)).trace(dict(objective.create_abstract_params()), batch)
    return list_products(traced.lower(lowering_platforms=("tpu",)).as_text())


@pytest.mark.parametrize("config", [tiny.T5_CONFIG, BERT_CONFIG], ids=["t5", "bert"])
def test_float32_gradients_use_the_highest_precision(config):
    products = lower_gradient_products(config, "float32")
    assert len(products) > 20
    assert [product for product in products if HIGHEST_PRECISION not in product] == []


def test_bfloat16_products_keep_the_default_precision():
    products = [product for product in lower_gradient_products(tiny.T5_CONFIG, "bfloat16") if "xbf16>" in product]
    assert len(products) > 20
    assert [product for product in products if HIGHEST_PRECISION in product] == []


@pytest.mark.parametrize("task", ["summarize", "nli"])
def test_float32_prediction_uses_the_highest_precision(tiny_t5, tiny_data, tmp_path, task):
    jax.clear_caches()
    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        overrides = ["compute.dtype=float32", "decode.max_length=4"]
        radt5_jax.predict(tiny_t5, tiny_data / task / "test.jsonl", task=task, overrides=overrides)
    finally:
        jax.config.update("jax_dump_ir_to", "")
    products = [product for path in tmp_path.glob("*.mlir") for product in list_products(path.read_text())]
    assert len(products) > 20
    assert [product for product in products if HIGHEST_PRECISION not in product] == []
