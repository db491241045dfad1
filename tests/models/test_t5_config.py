"""T5's variants, against the models that transformers builds from the same `config.json`."""

import json

import pytest
import torch
import transformers

from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.inference.loading import open_model
from radt5_jax.models.t5.config import T5Config
from tests.support import parity, tiny

SOURCES = parity.create_random_sequences([20, 9])
TARGETS = parity.create_random_sequences([4, 12], seed=1)


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
        ("t5", {"feed_forward_proj": "gelu", "is_gated_act": True, "dense_act_fn": "gelu"}),
        ("t5", {"feed_forward_proj": "gated-gelu", "dense_act_fn": "relu"}),
        ("t5", {"feed_forward_proj": "gated-silu"}),
        ("t5", {"dense_act_fn": "gelu_new"}),
        ("mt5", {}),
    ],
)
def test_variant_and_its_export_match_pytorch(model_type, options, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **tiny.SIZES, num_layers=1, **options)
    torch_model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    torch_model.save_pretrained(tmp_path / "model")
    model = FlaxT5ForConditionalGeneration.from_pretrained(tmp_path / "model")
    assert parity.compute_logit_error(model, torch_model, SOURCES, TARGETS) < 1e-5
    model.save_pretrained(tmp_path / "export")
    assert parity.compute_logit_error(model, parity.load_torch_t5(tmp_path / "export"), SOURCES, TARGETS) < 1e-5
    exported_json = json.loads((tmp_path / "export/config.json").read_text())
    assert T5Config.from_json(exported_json, has_separate_head=False) == open_model(str(tmp_path / "model")).config


def test_mt5_defaults_to_a_gated_mlp_and_an_unscaled_separate_head():
    config = T5Config.from_json({"model_type": "mt5"}, has_separate_head=True)
    assert (config.is_gated, config.activation) == (True, "gelu_new")
    assert not config.tied_head
    assert not config.scaled_output


@pytest.mark.parametrize(
    ("key", "value"),
    [("dense_act_fn", "mish"), ("feed_forward_proj", "gated-tanh"), ("d_model", "512"), ("decoder_start_token_id", 2)],
)
def test_unsupported_value_is_rejected(key, value):
    with pytest.raises(UserError, match=f"{key} is {value!r}"):
        T5Config.from_json({"model_type": "t5", key: value}, has_separate_head=False)
