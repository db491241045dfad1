"""Tests BERTScore against the `bert-score` package."""

import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from radt5_jax.cli import app
from radt5_jax.config.runtime import Runtime
from radt5_jax.data.synthetic import generate_demo_corpus
from radt5_jax.errors import UserError
from radt5_jax.inference.bertscore import load_bertscore
from radt5_jax.pipeline.scoring import compare, score
from radt5_jax.storage import write_records

RECORDS = generate_demo_corpus(1, 1, 12)["summarize"]["test"]


@pytest.mark.parametrize("layer", [1, 2])
def test_scores_equal_those_of_the_bert_score_package(tiny_bert, tmp_path, monkeypatch, layer):
    import bert_score

    # bert-score loads a T5 if the path contains "t5", and truncates to the tokenizer's model_max_length.
    monkeypatch.chdir(tmp_path)
    config_path = shutil.copytree(tiny_bert, tmp_path / "bert") / "tokenizer_config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"model_max_length": 96}))
    predictions = [record["findings"] for record in RECORDS] + ["Left effusion. " * 50, "Zanzibar\né"]
    references = [record["impression"] for record in RECORDS] + ["No effusion.", "No effusion."]
    expected = bert_score.score(predictions, references, model_type="bert", num_layers=layer, batch_size=1)
    actual = load_bertscore(str(tiny_bert), layer, Runtime()).score_texts(predictions, references)
    np.testing.assert_allclose(list(actual.values()), np.stack(expected), atol=1e-5)


def test_score_and_compare_name_the_model_and_layer(tiny_bert, tmp_path):
    references, perfect, empty = (tmp_path / f"{name}.jsonl" for name in ("references", "perfect", "empty"))
    write_records(references, RECORDS)
    write_records(perfect, [{"id": record["id"], "prediction": record["impression"]} for record in RECORDS])
    write_records(empty, [{"id": record["id"], "prediction": ""} for record in RECORDS])
    assert "bertscore" not in score(perfect, "summarize", references)["metrics"]
    arguments = ["score", perfect, "--task=summarize", "--references", references, "--bertscore", tiny_bert]
    output = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
    assert "BLEU and BERTScore" in output
    comparison = compare(perfect, empty, "summarize", references, bertscore=tiny_bert)
    assert comparison["settings"]["bertscore"] == f"{tiny_bert}, layer 1, no IDF, not rescaled"
    assert comparison["metrics"]["bertscore"]["difference"] == pytest.approx(1, abs=1e-5)
    assert comparison["metrics"]["bertscore"]["p_value"] < 0.05


def test_invalid_model_or_layer_is_rejected(tiny_bert, tiny_t5):
    with pytest.raises(UserError, match="requires a BERT"):
        load_bertscore(str(tiny_t5), None, Runtime())
    with pytest.raises(UserError, match="must be from 1 to 2"):
        load_bertscore(str(tiny_bert), 3, Runtime())
