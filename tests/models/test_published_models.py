"""Published checkpoints against PyTorch. The tests download them.

The reports are Open-i's if RADT5_TEST_DATA is set, and synthetic otherwise.
"""

import os
from pathlib import Path

import pytest
import torch
from scipy.stats import pearsonr
from transformers import AutoModel, AutoTokenizer

import radt5_jax
from radt5_jax import FlaxT5ForConditionalGeneration
from radt5_jax.data.features import encode_sources
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.ensembles.probes.embeddings import Embedding
from radt5_jax.inference.classification import compute_bert_outputs
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.predictor import Predictor
from radt5_jax.models.context import ForwardContext
from radt5_jax.ragged import RaggedArray
from radt5_jax.tasks import TASKS
from radt5_prep.archives import open_archive
from radt5_prep.importers.openi import read_openi
from radt5_prep.importers.similarity import read_stsb
from tests.support import parity

T5_SMALL = "google-t5/t5-small"
FLAN_T5_SMALL = "google/flan-t5-small"
SUMMARIZE = TASKS["summarize"]


@pytest.fixture(scope="module")
def reports():
    if "RADT5_TEST_DATA" not in os.environ:
        return generate_demo_corpus(1, 1, 200)["summarize"]["test"]
    with open_archive(Path(os.environ["RADT5_TEST_DATA"]) / "openi") as archive:
        return read_openi(archive).splits["test"][:200]


def tokenize_with_transformers(model_name, texts):
    return RaggedArray.from_iterable(AutoTokenizer.from_pretrained(model_name)(list(texts)).input_ids)


@pytest.mark.parametrize(
    "model_name",
    [
        pytest.param(T5_SMALL, marks=pytest.mark.slow),
        pytest.param(FLAN_T5_SMALL, marks=pytest.mark.release),
        pytest.param("google-t5/t5-base", marks=pytest.mark.release),
    ],
)
def test_logits_and_gradients_match_pytorch(model_name, reports):
    model = FlaxT5ForConditionalGeneration.from_pretrained(model_name)
    torch_model = parity.load_torch_t5(model_name)
    sources = tokenize_with_transformers(model_name, map(SUMMARIZE.format_source, reports[:3]))
    targets = tokenize_with_transformers(model_name, map(SUMMARIZE.format_target, reports[:3]))
    logit_error = parity.compute_logit_error(model, torch_model, sources, targets)
    # In float32, rounding can flip the sign of a ReLU's input, which changes that unit's gradient by several percent.
    dtype, tolerance = ("float64", 1e-9) if model.config.feed_forward_proj == "relu" else ("float32", 1e-3)
    gradient_error = parity.compute_gradient_errors(model, torch_model, sources, targets, dtype).max()
    print(f"{model_name}: logits within {logit_error:.1e}; {dtype} gradients within {gradient_error:.1e}")
    assert logit_error < 1e-4
    assert gradient_error < tolerance


@pytest.mark.release
def test_flan_t5_large_gives_the_logits_and_text_of_pytorch(reports):
    model_name = "google/flan-t5-large"
    model = FlaxT5ForConditionalGeneration.from_pretrained(model_name)
    torch_model = parity.load_torch_t5(model_name)
    sources = tokenize_with_transformers(model_name, map(SUMMARIZE.format_source, reports[:2]))
    targets = tokenize_with_transformers(model_name, map(SUMMARIZE.format_target, reports[:2]))
    logit_error = parity.compute_logit_error(model, torch_model, sources, targets)
    print(f"{model_name}: logits within {logit_error:.1e}")
    assert logit_error < 1e-4
    expected = parity.generate_with_torch(torch_model, sources, max_length=20)
    del torch_model  # It takes 3 GiB.
    assert parity.generate_with_jax(model, sources, max_length=20) == expected


@pytest.mark.parametrize("num_beams", [1, 4])
@pytest.mark.parametrize(
    ("model_name", "report_count"),
    [
        pytest.param(T5_SMALL, 8, marks=pytest.mark.slow),
        pytest.param(T5_SMALL, 200, marks=pytest.mark.release),
        pytest.param(FLAN_T5_SMALL, 200, marks=pytest.mark.release),
    ],
)
def test_generated_text_matches_pytorch(model_name, report_count, num_beams, reports):
    model = FlaxT5ForConditionalGeneration.from_pretrained(model_name)
    torch_model = parity.load_torch_t5(model_name)
    sources = tokenize_with_transformers(model_name, map(SUMMARIZE.format_source, reports[:report_count]))
    actual, expected = parity.generate_with_both_models(model, torch_model, sources, num_beams=num_beams, max_length=64)
    match_count = sum(actual_ids == expected_ids for actual_ids, expected_ids in zip(actual, expected, strict=True))
    print(f"{model_name}, {num_beams} beams: {match_count} of {report_count} equal")
    assert match_count >= 0.99 * report_count


@pytest.mark.slow
def test_token_ids_match_transformers_without_out_of_vocabulary_symbols(reports):
    texts = [report["findings"] for report in reports if "<" not in report["findings"]]
    actual = open_model(T5_SMALL, require_weights=False).load_tokenizer().encode(texts)
    assert actual.values.tolist() == tokenize_with_transformers(T5_SMALL, texts).values.tolist()


@pytest.mark.release
def test_t5_small_reproduces_its_published_pearson_on_stsb(real_data):
    """Uses transformers' token ids, since this package's differ for the few pairs with out-of-vocabulary symbols."""
    with open_archive(real_data / "stsb") as archive:
        pairs = read_stsb(archive).splits["dev"]
    sources = tokenize_with_transformers(T5_SMALL, map(TASKS["sts"].format_source, pairs))
    outputs = parity.generate_with_jax(FlaxT5ForConditionalGeneration.from_pretrained(T5_SMALL), sources, max_length=8)
    predictions = AutoTokenizer.from_pretrained(T5_SMALL).batch_decode(outputs, skip_special_tokens=True)
    pearson = pearsonr(list(map(float, predictions)), [pair["score"] for pair in pairs]).statistic
    print(f"Pearson {pearson:.4f}")
    assert pearson == pytest.approx(0.8536, abs=2e-4)


@pytest.mark.release
@pytest.mark.parametrize("model_name", ["google-bert/bert-base-uncased", "google-bert/bert-base-cased"])
def test_fine_tuned_bert_export_gives_the_same_logits_in_pytorch(model_name, tiny_data, tmp_path):
    overrides = [f"model={model_name}", "train={steps: 2, batch_size: 4, learning_rate: 1.0e-4}", "truncate.source=64"]
    radt5_jax.train("uu_tails", data=tiny_data, out=tmp_path / "run", overrides=overrides)
    export_directory = radt5_jax.export(tmp_path / "run", out=tmp_path / "export", task="nli")
    records = generate_demo_corpus()["nli"]["test"]
    predictor = Predictor.from_model(tmp_path / "run", "nli")
    sources = encode_sources(predictor.source.load_tokenizer(), TASKS["nli"], records)
    actual = compute_bert_outputs(predictor.model_predictor.model, ForwardContext(), predictor.partitioner, sources)
    expected = parity.compute_torch_bert_logits(export_directory, records, tokenizer=model_name)
    error = parity.compute_relative_error(actual, expected)
    print(f"{model_name}: logits within {error:.1e}")
    assert error < 1e-4


@pytest.mark.slow
def test_minilm_sentence_embeddings_match_pytorch():
    """The model card specifies the embedding: the mean over at most 256 tokens, normalized to unit length."""
    model_name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = [record["findings"] for record in generate_demo_corpus()["summarize"]["test"]] + ["Édème <5 mm? " * 80]
    torch_tokenizer = AutoTokenizer.from_pretrained(model_name)
    inputs = torch_tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    with torch.no_grad():
        hidden_states = AutoModel.from_pretrained(model_name)(**inputs).last_hidden_state
    expected = torch.nn.functional.normalize((hidden_states * inputs.attention_mask[..., None]).sum(1))
    actual = Embedding.from_spec(model_name)(texts, parity.create_partitioner(), {})
    error = parity.compute_relative_error(actual, expected)
    print(f"embeddings within {error:.1e}")
    assert error < 1e-4
