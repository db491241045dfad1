"""BERT pair classifiers, against transformers."""

import functools
import json

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, BertForSequenceClassification

import radt5_jax
from radt5_jax import UserError
from radt5_jax.data.features import encode_sources, encode_targets
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.inference.export import write_export
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.models.bert.weights import get_torch_name
from radt5_jax.models.context import ForwardContext
from radt5_jax.objectives.objective import ModelObjective
from radt5_jax.pipeline.dry_run import plan_runs
from radt5_jax.ragged import TOKEN_TYPE_OFFSET
from radt5_jax.tasks import TASKS
from radt5_jax.training.step import compute_loss_and_gradients
from tests.support import parity, tiny

NLI = TASKS["nli"]
PAIRS = generate_demo_corpus(6, 1, 1)["nli"]["train"]
RECIPE = """
model: {model}
train: {{batch_size: 8, learning_rate: 0.003, max_buckets: 1, epochs: 2}}
truncate: {{source: 20}}
stages:
  both: {{tasks: [paraphrase, nli]}}
  nli: {{init: both, tasks: [nli]}}
"""


@pytest.fixture(scope="module")
def tokenizer(tiny_bert):
    return open_model(str(tiny_bert)).load_tokenizer()


@pytest.fixture(scope="module")
def torch_tokenizer(tiny_bert):
    return AutoTokenizer.from_pretrained(tiny_bert)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, tiny_data):
    directory = tmp_path_factory.mktemp("bert-run")
    model = tiny.write_bert(directory / "legacy", cased=True, legacy=True)
    (directory / "recipe.yaml").write_text(RECIPE.format(model=model))
    return radt5_jax.train(directory / "recipe.yaml", data=tiny_data, out=directory / "run").path


def stack_probabilities(predictions):
    return np.array([list(prediction["probabilities"].values()) for prediction in predictions])


@given(first_length=st.integers(1, 12), second_length=st.integers(0, 12), max_length=st.integers(5, 28))
def test_pair_truncation_matches_transformers(tokenizer, torch_tokenizer, first_length, second_length, max_length):
    words = ["no", "left", "right", "effusion", "is", "the"] * 2
    first = " ".join(words[:first_length])
    second = " ".join(words[::-1][:second_length])
    example = (first, second) if second else first
    tokens = tokenizer.truncate_tokens(tokenizer.encode([example, example]), max_length)[1]
    expected = torch_tokenizer(first, second or None, truncation=True, max_length=max_length)
    assert (tokens % TOKEN_TYPE_OFFSET).tolist() == expected.input_ids
    assert (tokens // TOKEN_TYPE_OFFSET).tolist() == expected.token_type_ids


@pytest.mark.parametrize("cased", [False, True])
def test_legacy_checkpoint_gives_the_same_weights_and_tokens(tmp_path, cased):
    legacy = open_model(str(tiny.write_bert(tmp_path / "legacy", cased=cased, legacy=True)))
    current = open_model(str(tiny.write_bert(tmp_path / "current", cased=cased)))
    partitioner = parity.create_partitioner()
    jax.tree.map(np.testing.assert_array_equal, legacy.load_params(partitioner), current.load_params(partitioner))
    capitalized_ids, lowercase_ids = legacy.load_tokenizer().encode(["No", "no"]).values.reshape(2, -1).tolist()
    assert (capitalized_ids != lowercase_ids) == cased
    assert capitalized_ids == current.load_tokenizer().encode(["No"]).values.tolist()


def test_weights_that_do_not_match_the_config_are_rejected(tmp_path):
    config_path = tiny.write_bert(tmp_path, legacy=True) / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"intermediate_size": 64}))
    with pytest.raises(UserError, match=r"intermediate.dense.bias has shape \(48,\); expected \(64,\)"):
        open_model(str(tmp_path)).load_params(parity.create_partitioner())


@pytest.mark.parametrize(("mesh", "remat"), [({}, False), ({"devices": 4, "fsdp": 2, "tensor": 2}, True)])
def test_packed_and_sharded_loss_and_gradients_match_pytorch(tiny_bert, tmp_path, mesh, remat):
    source = attach_task_heads(open_model(str(tiny_bert)), [NLI], 0)
    partitioner = parity.create_partitioner(**mesh)
    params = source.load_params(partitioner)
    write_export(source, params, tmp_path)

    torch_model = BertForSequenceClassification.from_pretrained(tmp_path).eval()
    premises, hypotheses = map(list, zip(*map(NLI.get_texts, PAIRS), strict=True))
    inputs = AutoTokenizer.from_pretrained(tmp_path)(premises, hypotheses, padding=True, return_tensors="pt")
    labels = torch.tensor([NLI.labels.index(pair["label"]) for pair in PAIRS])
    expected_loss = torch_model(**inputs, labels=labels).loss * len(PAIRS)
    expected_loss.backward()

    sources = encode_sources(source.load_tokenizer(), NLI, PAIRS)
    targets = encode_targets(source.load_tokenizer(), NLI, PAIRS)
    rows = [[0, 1, 2, 3], [4], [5]]
    build_rows = functools.partial(parity.build_packed_batch, sources, targets, rows, (128, 8))
    batch = partitioner.make_global_batch(build_rows, len(rows), 1)
    objective = ModelObjective(source.config, partitioner, ForwardContext(remat=remat))
    loss, gradients = jax.jit(functools.partial(compute_loss_and_gradients, objective))(params, batch)

    assert float(loss) == pytest.approx(expected_loss.item(), rel=1e-5)
    for name, gradient in gradients.items():
        key, is_transposed = get_torch_name(name, source.config)
        expected = torch_model.get_parameter(key).grad
        np.testing.assert_allclose(gradient.T if is_transposed else gradient, expected, rtol=1e-3, atol=1e-6)


def test_run_export_and_pytorch_give_the_same_probabilities(run_directory, tiny_data, tmp_path):
    test_file = tiny_data / "nli/test.jsonl"
    expected = stack_probabilities(tiny.read_jsonl(run_directory / "nli/predictions/nli.test.jsonl"))
    radt5_jax.export(run_directory / "nli", out=tmp_path, task="nli")
    torch_logits = parity.compute_torch_bert_logits(
        tmp_path, tiny.read_jsonl(test_file), truncation=True, max_length=20
    )
    np.testing.assert_allclose(torch_logits.softmax(-1), expected, atol=1e-5)
    for model in (run_directory / "nli", tmp_path):
        actual = stack_probabilities(radt5_jax.predict(model, test_file, task="nli"))
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_softmax_covers_only_the_labels_of_each_task(run_directory):
    """Untrained heads are almost uniform, with losses of log 2 and log 3. One softmax over both would give log 5."""
    first_loss = tiny.read_jsonl(run_directory / "both/log.jsonl")[0]["loss"]
    assert np.log(2) - 0.1 < first_loss < np.log(3) + 0.1


def test_external_classifier_labels_are_matched_by_name(tiny_bert, tiny_data, tmp_path):
    id2label = dict(enumerate(["CONTRADICTION", "ENTAILMENT", "NEUTRAL"]))
    torch_model = BertForSequenceClassification.from_pretrained(tiny_bert, id2label=id2label, initializer_range=0.5)
    torch_model.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    test_file = tiny_data / "nli/test.jsonl"
    expected = parity.compute_torch_bert_logits(tmp_path, tiny.read_jsonl(test_file)).softmax(-1)
    actual = stack_probabilities(radt5_jax.predict(tmp_path, test_file, task="nli"))
    np.testing.assert_allclose(actual, expected[:, [1, 2, 0]], atol=1e-5)


def test_unsupported_tasks_and_lengths_are_rejected(run_directory, tiny_bert, tiny_data, tmp_path):
    with pytest.raises(UserError, match="summarize needs a T5"):
        radt5_jax.train("summarize", data=tiny_data, out=tmp_path, overrides=[f"model={tiny_bert}"])
    with pytest.raises(UserError, match="no head for nli; train it first"):
        radt5_jax.predict(tiny_bert, tiny_data / "nli/test.jsonl", task="nli")
    with pytest.raises(UserError, match="no head for summarize, only paraphrase"):
        radt5_jax.export(run_directory, out=tmp_path)
    (tmp_path / "long.jsonl").write_text(json.dumps({"premise": "no " * 100, "hypothesis": "no"}))
    with pytest.raises(UserError, match="past the limit of 96"):
        radt5_jax.predict(run_directory, tmp_path / "long.jsonl", task="nli", overrides=["truncate.source=null"])


def test_dry_run_plans_a_bert_on_a_tpu_slice(run_directory, tiny_data):
    [(_, result)] = plan_runs(run_directory.parent / "recipe.yaml", data=tiny_data, accelerator="v5e-8")
    assert result.fits
    assert result.stages["both"].plan["examples"] == 192
