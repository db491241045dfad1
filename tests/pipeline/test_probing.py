"""`radt5 probe`."""

import re

import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import UserError
from radt5_jax.cli import app
from radt5_jax.storage import write_records
from tests.support import tiny


def write_sentence_vectors(path, data_directory):
    pairs = [record for file in data_directory.glob("paraphrase/*") for record in tiny.read_jsonl(file)]
    texts = {pair[field] for pair in pairs for field in ("sentence1", "sentence2")}
    write_records(path, ({"text": text, "vector": [len(text) / 50, "left" in text]} for text in texts))
    return path


def test_each_embedding_kind_is_fitted_scored_saved_and_reloaded(tiny_bert, tmp_path):
    data_directory = tiny.write_corpus(tmp_path / "data", train=200, dev=20, test=20)
    word_vectors_path = tiny.write_word_vectors(tmp_path / "glove.txt")
    sentence_vectors_path = write_sentence_vectors(tmp_path / "vectors.jsonl", data_directory)
    arguments = [
        "probe",
        "--task=paraphrase",
        f"--data={data_directory}",
        f"--out={tmp_path}/probes",
        "--head=logistic",
        f"--embedding={tiny_bert}",
        f"--embedding=words:{word_vectors_path}",
        f"--embedding=infersent:{word_vectors_path}",
        f"--embedding=vectors:{sentence_vectors_path}",
        "width=16",
        "train={epochs: 12, batch_size: 16, learning_rate: 0.01, log_every: 50}",
    ]
    output = CliRunner().invoke(app, arguments, env={"COLUMNS": "160"}, catch_exceptions=False).output
    losses = [float(loss) for loss in re.findall(r"infersent: step.*?loss ([\d.]+)", output)]
    assert losses[-1] < 0.8 * losses[0]
    assert "word overlap" in output

    probe_directories = list((tmp_path / "probes").iterdir())
    assert len(probe_directories) == 4
    for directory in probe_directories:
        predictions = radt5_jax.predict(directory, data_directory / "paraphrase/test.jsonl", task="paraphrase")
        saved_predictions = tiny.read_jsonl(directory / "predictions/paraphrase.test.jsonl")
        for actual, expected in zip(predictions, saved_predictions, strict=True):
            assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"task": "sts"}, "classifies pairs"),
        ({"heads": ["svm"]}, "unknown head"),
        ({"embeddings": ["glove:x.txt"]}, "unknown embedding"),
        ({"embeddings": ["words:absent.txt"]}, "no such file"),
    ],
)
def test_invalid_arguments_are_rejected(tiny_data, tiny_bert, tmp_path, invalid_arguments, message):
    arguments = {"task": "nli", "out": tmp_path, "embeddings": [str(tiny_bert)]} | invalid_arguments
    with pytest.raises(UserError, match=message):
        radt5_jax.probe(tiny_data, **arguments)
