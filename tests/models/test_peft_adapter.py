"""LoRA adapters that PEFT saved, against PEFT's own forward pass and merge."""

import json
import shutil

import jax
import numpy as np
import peft
import pytest
import torch
from transformers import BertForSequenceClassification

from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.inference.loading import open_model, validate_checkpoint
from tests.support import commands, parity

SOURCES = parity.create_random_sequences([20, 9])
TARGETS = parity.create_random_sequences([4, 12], seed=1)
PATTERNS = {"rank_pattern": {"v": 2, r"^encoder\..*\.q": 5}, "alpha_pattern": {"EncDecAttention.q": 3, "v": 1}}


def save_adapter(torch_model, directory, *, is_safetensors=True, **options):
    """Saves an adapter whose trainable parameters are random, and returns PEFT's model."""
    torch.manual_seed(0)
    peft_model = peft.get_peft_model(torch_model, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | options))
    for parameter in peft_model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    peft_model.save_pretrained(directory, safe_serialization=is_safetensors)
    return peft_model.eval()


def update_adapter_config(directory, options):
    path = directory / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))


@pytest.fixture
def adapter(tiny_t5, tmp_path):
    save_adapter(parity.load_torch_t5(tiny_t5), tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("fixture_name", ["tiny_t5", "tiny_flan"])
@pytest.mark.parametrize(
    "options",
    [
        {"is_safetensors": False},
        PATTERNS,
        PATTERNS | {"use_rslora": True},
        {"target_modules": "all-linear"},
        {"target_modules": ["o", "lm_head"]},
        {"modules_to_save": ["lm_head", "final_layer_norm"]},
    ],
)
def test_t5_adapter_gives_the_logits_of_peft(fixture_name, options, request, tmp_path):
    peft_model = save_adapter(parity.load_torch_t5(request.getfixturevalue(fixture_name)), tmp_path, **options)
    model = FlaxT5ForConditionalGeneration.from_pretrained(tmp_path)
    assert parity.compute_logit_error(model, peft_model, SOURCES, TARGETS) < 1e-5


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_bert_adapter_gives_the_weights_that_peft_merges(tiny_bert, tmp_path):
    base = shutil.copytree(tiny_bert, tmp_path / "base")
    BertForSequenceClassification.from_pretrained(tiny_bert, id2label={0: "no", 1: "yes"}).save_pretrained(base)
    options = {"target_modules": ["query", "dense", "word_embeddings"], "rank_pattern": {"query": 2}, "bias": "all"}
    torch_model = BertForSequenceClassification.from_pretrained(base)
    peft_model = save_adapter(torch_model, tmp_path / "adapter", task_type="SEQ_CLS", **options)
    peft_model.merge_and_unload().save_pretrained(tmp_path / "merged")
    actual, expected = (commands.load_params(tmp_path / name) for name in ("adapter", "merged"))
    assert "heads/0/kernel" in actual
    jax.tree.map(lambda *values: np.testing.assert_allclose(*values, atol=1e-6), actual, expected)


def test_adapter_loads_in_shards_with_the_tokenizer_of_its_base(adapter, tiny_t5):
    source = open_model(str(adapter))
    params = source.load_params(parity.create_partitioner(4, fsdp=2, tensor=2))
    jax.tree.map(lambda *values: np.testing.assert_allclose(*values, atol=1e-6), params, commands.load_params(adapter))
    assert source.load_tokenizer().serialized == open_model(str(tiny_t5)).load_tokenizer().serialized


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_dora": True}, "use_dora=True is not supported.*merge_and_unload"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa' is not supported"),
        ({"option_of_a_later_release": 3}, "option_of_a_later_release=3 is not supported"),
        ({"peft_type": "PREFIX_TUNING"}, "peft_type is 'PREFIX_TUNING'"),
        ({"r": 0}, "r: Input should be greater than 0"),
        ({"rank_pattern": {"(": 2}}, "regular expression"),
        ({"r": 3}, "its rank and its base model require"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/missing/base"}, "(?s)/missing/base: no such.*base_model_name_or_path"),
    ],
)
def test_unsupported_adapter_is_rejected(adapter, options, message):
    update_adapter_config(adapter, options)
    with pytest.raises(UserError, match=message):
        validate_checkpoint(str(adapter))


def test_adapter_of_another_base_is_rejected(tiny_flan, tiny_t5, tmp_path):
    save_adapter(parity.load_torch_t5(tiny_flan), tmp_path)
    update_adapter_config(tmp_path, {"base_model_name_or_path": str(tiny_t5)})
    with pytest.raises(UserError, match=r"block\.1.*which its base model does not have"):
        validate_checkpoint(str(tmp_path))


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_adapter_that_unties_the_embeddings_is_rejected(tiny_t5, tmp_path):
    save_adapter(parity.load_torch_t5(tiny_t5), tmp_path, target_modules=["embed_tokens"])
    with pytest.raises(UserError, match="only one embedding table is supported"):
        validate_checkpoint(str(tmp_path))
