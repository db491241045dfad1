"""Beam search, sampling, scheduling and label scoring, against transformers."""

import itertools
import re

import jax
import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.config.schema import ComputeConfig, DecodeConfig
from radt5_jax.decoding.compilation import list_compile_jobs
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.generation import generate_sequences
from radt5_jax.decoding.label_scoring import score_labels
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.distributed.sharding import get_shardings
from radt5_jax.models.context import ForwardContext
from radt5_jax.models.families import create_abstract_params
from radt5_jax.models.t5.network import create_random_params
from radt5_jax.models.t5.weights import write_t5
from tests.support import parity, tiny

SOURCES = parity.create_random_sequences(range(4, 28, 2))


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """A model with few likely tokens, including EOS, so that its outputs have repeats and many different lengths."""
    params = create_random_params(tiny.FLAN_CONFIG, seed=4)
    params["head"][:12] *= 9
    directory = tmp_path_factory.mktemp("decoding")
    write_t5(directory, tiny.FLAN_CONFIG, params)
    return directory


@pytest.fixture(scope="module")
def model(model_directory):
    return FlaxT5ForConditionalGeneration.from_pretrained(model_directory)


@pytest.fixture(scope="module")
def torch_model(model_directory):
    return parity.load_torch_t5(model_directory)


def create_decoding_model(model, quantize="none", **mesh):
    partitioner = parity.create_partitioner(**mesh)
    params = jax.device_put(model.network.params, get_shardings(create_abstract_params(model.config, partitioner)))
    context = ForwardContext.from_config(ComputeConfig(quantize=quantize), partitioner, "cpu")
    return DecodingModel.from_params(model.config, params, context, partitioner)


def compute_torch_log_likelihood(torch_model, source, target):
    loss = torch_model(torch.tensor(source[None]), labels=torch.tensor(target)[None].long()).loss
    return -loss.item() * len(target)


@pytest.mark.parametrize("early_stopping", [False, True, "never"])
@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_beam_search_stopping_matches_pytorch(model, torch_model, length_penalty, early_stopping):
    options = {"num_beams": 4, "max_length": 24, "length_penalty": length_penalty, "early_stopping": early_stopping}
    actual, expected = parity.generate_with_both_models(model, torch_model, SOURCES, **options)
    assert actual == expected


@pytest.mark.parametrize("num_beams", [1, 4])
@pytest.mark.parametrize("constraint", [{"min_length": 12}, {"no_repeat_ngram_size": 2}])
def test_constraint_changes_the_output_as_in_pytorch(model, torch_model, num_beams, constraint):
    options = {"num_beams": num_beams, "max_length": 24}
    actual, expected = parity.generate_with_both_models(model, torch_model, SOURCES, **options, **constraint)
    assert actual == expected
    assert actual != parity.generate_with_jax(model, SOURCES, **options)


def test_top_beams_and_their_scores_match_pytorch(model, torch_model):
    input_ids = torch.tensor(parity.pad_sequences(SOURCES))
    options = {"num_beams": 4, "num_return_sequences": 3, "max_length": 24}
    expected = torch_model.generate(
        input_ids, attention_mask=input_ids != 0, output_scores=True, return_dict_in_generate=True, **options
    )
    actual_sequences = model.generate(input_ids, input_ids != 0, **options)
    assert parity.truncate_at_eos(actual_sequences) == parity.truncate_at_eos(expected.sequences)

    search_config = SearchConfig(DecodeConfig(beams=4, candidates=3, max_length=24))
    results = generate_sequences(create_decoding_model(model), SOURCES, search_config)
    actual_scores = [beam.log_probability / len(beam.tokens) for beams in results for beam in beams]
    assert actual_scores == pytest.approx(expected.sequences_scores.tolist(), rel=1e-3)


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(4.0, 6, 1.0), (8.0, None, 0.05), (6.0, 12, 0.8)])
def test_sampling_distribution_matches_pytorch(model, torch_model, temperature, top_k, top_p):
    sources = SOURCES.take(np.array([3]))
    with torch.no_grad():
        logits = torch_model(torch.tensor(sources.values[None]), decoder_input_ids=torch.tensor([[0]])).logits[0]
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(top_k or 10**6), TopPLogitsWarper(top_p)):
        logits = warper(None, logits)
    probabilities = logits[0].double().softmax(0).numpy()

    decoding_model = create_decoding_model(model)
    sampled_tokens = []
    for seed in range(12):
        config = DecodeConfig(
            sample=True, candidates=64, max_length=2, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed
        )
        (samples,) = generate_sequences(decoding_model, sources, SearchConfig(config))
        sampled_tokens += [sample.tokens[0] for sample in samples]
    counts = np.bincount(sampled_tokens, minlength=len(probabilities))
    is_in_support = probabilities > 0
    assert is_in_support.sum() > 1
    assert not counts[~is_in_support].any()
    assert chisquare(counts[is_in_support], probabilities[is_in_support] * len(sampled_tokens)).pvalue > 0.001


def test_samples_depend_only_on_seed_and_source_and_report_their_likelihood(model, torch_model):
    def sample_sequences(sources, devices=1, **options):
        config = DecodeConfig(sample=True, candidates=3, temperature=3, max_length=60, **options)
        return generate_sequences(create_decoding_model(model, devices=devices), sources, SearchConfig(config))

    def get_tokens(results):
        return [[sample.tokens.tolist() for sample in samples] for samples in results]

    results = sample_sequences(SOURCES, batch_size=8)
    tokens = get_tokens(results)
    assert get_tokens(sample_sequences(SOURCES.take(np.array([7, 2])), devices=4)) == [tokens[7], tokens[2]]
    assert get_tokens(sample_sequences(SOURCES, batch_size=8, seed=1)) != tokens
    assert any(first != second for first, second, _ in tokens)
    for sample in results[5]:
        expected = compute_torch_log_likelihood(torch_model, SOURCES[5], sample.tokens)
        assert sample.log_probability == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("mesh", [{}, {"devices": 4, "tensor": 2}])
def test_samples_that_share_rows_equal_those_decoded_alone(model, torch_model, mesh):
    """The pools compute fewer rows than there are samples, and move long searches to a larger cache."""
    sources = parity.create_random_sequences([*range(5, 45), 140])
    options = {"temperature": 2, "max_length": 40, "min_length": 6, "no_repeat_ngram_size": 3}
    search_config = SearchConfig(DecodeConfig(sample=True, candidates=9, batch_size=12, **options))
    results = generate_sequences(create_decoding_model(model, **mesh), sources, search_config)
    decoding_model = create_decoding_model(model)
    for index in range(0, len(sources), 4):
        (expected,) = generate_sequences(decoding_model, sources.take(np.array([index])), search_config)
        assert [sample.tokens.tolist() for sample in results[index]] == [sample.tokens.tolist() for sample in expected]
        sample = results[index][-1]
        log_likelihood = compute_torch_log_likelihood(torch_model, sources[index], sample.tokens)
        assert sample.log_probability == pytest.approx(log_likelihood, rel=1e-3)


def test_int8_scores_are_close_to_float32_and_independent_of_the_batch(model):
    labels = ((5, 1), (5, 6, 1), (9, 1))
    quantized_model = create_decoding_model(model, quantize="int8")
    assert quantized_model.model.decoder.layers[0].mlp.wo.get_value().values.dtype == np.int8
    actual = score_labels(quantized_model, SOURCES, labels)
    expected = score_labels(create_decoding_model(model), SOURCES, labels)
    assert 0 < np.abs(actual - expected).mean() < 0.02 * np.abs(expected).mean()
    assert score_labels(quantized_model, SOURCES.take(np.array([3])), labels)[0] == pytest.approx(actual[3], rel=1e-2)


def test_precompiled_programs_are_not_compiled_again(model, caplog):
    sources = parity.create_random_sequences(range(5, 45))
    search_config = SearchConfig(DecodeConfig(beams=3, max_length=7, batch_size=10))
    decoding_model = create_decoding_model(model)
    for job in list_compile_jobs(decoding_model, sources.lengths, search_config):
        job()
    with jax.log_compiles():
        generate_sequences(decoding_model, sources, search_config)
    assert set(re.findall(r"Finished XLA compilation of jit\((\w+)\)", caplog.text)) == {"start_searches"}


def test_unknown_option_is_rejected(model):
    with pytest.raises(UserError, match="typical_p"):
        model.generate(np.ones((1, 3), int), typical_p=0.5)


@pytest.mark.parametrize("mesh", [{}, {"devices": 4, "tensor": 2}])
def test_slot_reuse_and_migration_preserve_outputs_and_order(model, torch_model, mesh):
    sources = parity.create_random_sequences([*range(5, 75), 140, 200, 9])
    options = {"max_length": 90, "min_length": 20, "no_repeat_ngram_size": 4}
    expected = parity.generate_with_torch(torch_model, sources, num_beams=2, **options)
    assert min(map(len, expected)) < 32 < max(map(len, expected))  # The first pool holds 32 positions.

    progress_counts = []
    search_config = SearchConfig(DecodeConfig(beams=2, batch_size=16, **options))
    results = generate_sequences(create_decoding_model(model, **mesh), sources, search_config, progress_counts.append)
    assert [[0, *best.tokens] for (best,) in results] == expected
    assert sum(progress_counts) == len(sources)


def test_constrained_decoding_uses_only_allowed_tokens(model):
    allowed_tokens = ((300,), (20, 21, 22), (301,), (23, 24), (1,))
    search_config = SearchConfig(DecodeConfig(beams=1, max_length=6), allowed_tokens)
    outputs = [best.tokens for (best,) in generate_sequences(create_decoding_model(model), SOURCES, search_config)]
    for output in outputs:
        assert all(token in choices for token, choices in zip(output, allowed_tokens, strict=True))
    assert len({tuple(output) for output in outputs}) > 1


@pytest.mark.parametrize("mesh", [{}, {"devices": 4}])
def test_label_scores_match_pytorch_log_likelihoods(model, torch_model, mesh):
    labels = ((5, 1), (5, 6, 1), (5, 7, 8, 1), (9, 1))
    sources = parity.create_random_sequences(range(4, 40))  # Enough to be packed.
    scores = score_labels(create_decoding_model(model, **mesh), sources, labels, batch_size=8)
    for source_index, label_index in itertools.product(range(0, len(sources), 3), range(len(labels))):
        expected = compute_torch_log_likelihood(torch_model, sources[source_index], labels[label_index])
        assert scores[source_index, label_index] == pytest.approx(expected, rel=1e-4)
