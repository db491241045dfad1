"""Probe heads and frozen embeddings, compared with scikit-learn and PyTorch."""

import gzip
import json

import jax
import numpy as np
import pytest
import torch
from scipy.special import softmax
from transformers import AutoModel, AutoTokenizer

from radt5_jax import UserError
from radt5_jax.ensembles.probes.embeddings import Embedding
from radt5_jax.ensembles.probes.heads import compute_head_logits, fit_head, make_head, make_pair_features
from radt5_jax.ensembles.probes.word_vectors import look_up_sentences, look_up_words
from radt5_jax.models.infersent import InferSentConfig, initialize_params
from tests.support import parity, tiny

TEXTS = ["There is no effusion.", "Left pneumothorax is present", "no"]
GLOVE_TEXT = "no 1 2\nNo 5 6\n. . . 7 7\neffusion 3 0\n"


def embed_texts(spec, encoder_weights=None):
    return Embedding.from_spec(spec)(TEXTS, parity.create_partitioner(), encoder_weights or {})


@pytest.mark.parametrize("label_count", [2, 3])
@pytest.mark.parametrize("spec", ["logistic", "logistic:0.1", "mlp", "mlp:8,4"])
def test_head_weights_reproduce_scikit_learn_probabilities(spec, label_count):
    rng = np.random.default_rng(0)
    head = make_head(spec, seed=0)
    features = make_pair_features(*rng.normal(size=(2, 80, 3)).astype(np.float32))
    weights = fit_head(head, features, rng.integers(label_count, size=80))
    actual = softmax(compute_head_logits(weights, features), axis=1)
    np.testing.assert_allclose(actual, head.predict_proba(features), atol=1e-5)


def test_pair_features_are_both_vectors_their_difference_and_their_product():
    assert make_pair_features(np.array([2, -1]), np.array([3, 4])).tolist() == [2, -1, 3, 4, 1, 5, 6, -4]


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("glove.txt", GLOVE_TEXT),
        ("wiki.vec", "4 2\n" + GLOVE_TEXT.replace("\n", " \n")),
        ("w.txt.gz", "\ufeff" + GLOVE_TEXT.replace("\n", "\r\n\r\n")),
    ],
)
def test_word_vectors_are_averaged_in_glove_and_fasttext_formats(tmp_path, file_name, text):
    path = tmp_path / file_name
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    vectors = Embedding.from_spec(f"words:{path}")(["no EFFUSION.", "No", "unknown"], None, {})
    assert vectors.tolist() == [[2, 1], [5, 6], [0, 0]]


def test_invalid_word_vectors_are_rejected(tmp_path):
    path = tmp_path / "glove.txt"
    path.write_text("no 1 2\neffusion 3 x\n")
    with pytest.raises(UserError, match=r"line 2: expected a vector of 2 finite numbers$"):
        look_up_words(path, ["no effusion"])
    with pytest.raises(UserError, match="none of the data's words"):
        look_up_words(path, ["quokka"])


def test_sentence_vectors_are_read_and_a_missing_text_is_not_quoted(tmp_path):
    path = tmp_path / "vectors.csv"
    path.write_text('Text,Vector\nclear  lungs,"[1, 2.5]"\nno,3 4\n')
    assert look_up_sentences(path, ["no", "clear lungs"]).tolist() == [[3, 4], [1, 2.5]]
    with pytest.raises(UserError, match=r"no vector for 1 of the data's 2 texts$"):
        look_up_sentences(path, ["no", "quokka"])


@torch.no_grad()
def test_bert_layers_and_pooling_match_pytorch(tmp_path):
    directory = tiny.write_bert(tmp_path)
    model = AutoModel.from_pretrained(directory).eval()
    tokenizer = AutoTokenizer.from_pretrained(directory)
    states_by_text = [
        model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states for text in TEXTS
    ]
    expected = torch.cat([(states[0] + states[-1]).mean(1) / 2 for states in states_by_text])
    assert parity.compute_relative_error(embed_texts(f"layers:0,-1:{directory}"), expected) < 1e-5

    modules = [
        {"type": "models.Transformer", "path": "."},
        {"type": "models.Normalize", "path": "."},
        {"type": "models.Pooling", "path": "pool"},
    ]
    (directory / "modules.json").write_text(json.dumps(modules))
    (directory / "pool").mkdir()
    (directory / "pool/config.json").write_text('{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}')
    expected = torch.nn.functional.normalize(torch.cat([states[-1][:, 0] for states in states_by_text]))
    assert parity.compute_relative_error(embed_texts(str(directory)), expected) < 1e-5


@torch.no_grad()
def test_packed_infersent_matches_a_pytorch_bilstm_with_max_pooling(tmp_path):
    word_vectors_path = tiny.write_word_vectors(tmp_path / "glove.txt")
    config = InferSentConfig(embedding_size=12, hidden_size=5, label_count=3)
    params = jax.tree.map(lambda values: values + np.float32(0.05), initialize_params(config, 0))
    lstm = torch.nn.LSTM(12, 5, bidirectional=True)
    param_names = {"weight_ih": "inputs/kernel", "weight_hh": "recurrent", "bias_ih": "inputs/bias"}
    for direction, suffix in {"forward": "l0", "backward": "l0_reverse"}.items():
        for torch_name, name in param_names.items():
            lstm.get_parameter(f"{torch_name}_{suffix}").copy_(torch.tensor(params[f"{direction}/{name}"].T))
        lstm.get_parameter(f"bias_hh_{suffix}").zero_()

    word_ids, embedding_table = look_up_words(word_vectors_path, TEXTS)
    states_by_text = [lstm(torch.tensor(embedding_table[word_ids[index]]))[0] for index in range(len(TEXTS))]
    expected = torch.stack([states.max(0).values for states in states_by_text])
    assert parity.compute_relative_error(embed_texts(f"infersent:{word_vectors_path}", params), expected) < 1e-5
