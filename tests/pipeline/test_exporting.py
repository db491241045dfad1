"""`radt5 export`, checked by running the exports in transformers 4 and 5."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import radt5_jax
from radt5_jax import FlaxT5ForConditionalGeneration, UserError
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.predictor import Predictor
from radt5_jax.storage import write_records
from tests.support import generate_in_torch, parity

TRANSFORMERS_4_DIRECTORY = Path(sys.prefix, "transformers4")  # Created by `make install`.
IMPRESSION_BY_FINDINGS = {
    "nodule <5 mm": "nodule <5 mm",
    "nodule 5 mm": "nodule 5 mm",
    # Longer than the 20 tokens that `generate` produces by default.
    "The lungs are clear.": "No pneumothorax. " * 9 + "No pleural effusion.",
}
FINDINGS = [*IMPRESSION_BY_FINDINGS, "mass ≥3×4 cm ± 2 µm"]
PROMPTS = [f"summarize: {text}" for text in FINDINGS]


def train_and_export(model, data_directory, output_directory, overrides):
    run_directory = output_directory / "run"
    radt5_jax.train("summarize", data=data_directory, out=run_directory, overrides=[f"model={model}", *overrides])
    return str(radt5_jax.export(run_directory, out=output_directory / "export"))


def run_in_transformers(exports, major_version):
    """Returns the outputs for `PROMPTS` by export. Version 4 needs a subprocess, because 5 is the installed one."""
    if major_version == 5:
        outputs = generate_in_torch.run_exports(exports, PROMPTS)
    else:
        if not TRANSFORMERS_4_DIRECTORY.exists():
            pytest.skip("transformers 4 is not installed; run `make install`")
        env = os.environ | {"HF_HUB_OFFLINE": "1", "USE_FLAX": "0", "PYTHONPATH": str(TRANSFORMERS_4_DIRECTORY)}
        command = [sys.executable, generate_in_torch.__file__, *exports]
        outputs = json.loads(subprocess.check_output(command, input=json.dumps(PROMPTS), env=env, text=True))
    assert outputs.pop("version").startswith(f"{major_version}.")
    return outputs


def assert_matches_jax(export, torch_outputs):
    """Compares the token ids, logits and texts of `export` in PyTorch with those of its run in JAX."""
    tokens = open_model(export).load_tokenizer().encode(PROMPTS)
    expected_ids = [tokens[index].tolist() for index in range(len(tokens))]
    assert torch_outputs["ids"] == expected_ids
    assert torch_outputs["t5_tokenizer_ids"] == expected_ids

    run_directory = Path(export).with_name("run")
    model = FlaxT5ForConditionalGeneration.from_pretrained(run_directory)
    logits = model(input_ids=tokens[0][None], decoder_input_ids=np.zeros((1, 1), int)).logits
    assert parity.compute_relative_error(logits[0, 0], torch_outputs["logits"]) < 1e-4

    predictor = Predictor.from_model(run_directory, "summarize")
    predictions = predictor([{"id": "", "findings": text} for text in FINDINGS])
    assert torch_outputs["texts"] == [prediction["prediction"] for prediction in predictions]


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    records = [{"findings": findings, "impression": text} for findings, text in IMPRESSION_BY_FINDINGS.items()]
    write_records(directory / "summarize/train.jsonl", records * 4)
    return directory


@pytest.fixture(scope="module")
def exports(tiny_t5, tiny_flan, data_directory, tmp_path_factory):
    """The exports of a tiny T5 and a tiny Flan-T5 that have memorized the training pairs."""
    overrides = ["train.steps=150", "train.learning_rate=0.01", "train.batch_size=12", "train.dropout=0"]
    return [
        train_and_export(model, data_directory, tmp_path_factory.mktemp("out"), overrides)
        for model in (tiny_t5, tiny_flan)
    ]


@pytest.mark.parametrize("major_version", [4, 5])
def test_exports_match_jax_in_transformers_and_preserve_comparison_symbols(exports, major_version):
    outputs = run_in_transformers(exports, major_version)
    tokenizer = open_model(exports[0]).load_tokenizer()
    for export in exports:
        assert_matches_jax(export, outputs[export])
        texts = outputs[export]["texts"]
        assert texts[:2] == ["nodule less than 5 mm", "nodule 5 mm"]
        assert len(tokenizer.encode([texts[2]]).values) > 20


@pytest.mark.slow
@pytest.mark.release
def test_exports_of_fine_tuned_published_models_match_jax(data_directory, tmp_path):
    overrides = ["train.steps=20", "train.learning_rate=0.001", "train.batch_size=3", "decode.max_length=24"]
    exports = [
        train_and_export(model, data_directory, tmp_path / Path(model).name, overrides)
        for model in ("google-t5/t5-small", "google/flan-t5-small")
    ]
    for major_version in (4, 5):
        outputs = run_in_transformers(exports, major_version)
        for export in exports:
            assert_matches_jax(export, outputs[export])
            assert "less than 5 mm" in outputs[export]["texts"][0]


def test_model_card_names_the_base_model(exports, tmp_path):
    source_directory = shutil.copytree(exports[0], tmp_path / "source")
    manifest = json.loads((source_directory / "radt5.json").read_text())
    (source_directory / "radt5.json").write_text(json.dumps(manifest | {"base_model": "google-t5/t5-small"}))
    export = radt5_jax.export(source_directory, out=tmp_path / "export")
    assert 'base_model: "google-t5/t5-small"' in (export / "README.md").read_text()


def test_all_exported_files_have_the_same_permissions(exports):
    assert len({file.stat().st_mode for file in Path(exports[0]).iterdir()}) == 1


def test_export_replaces_only_a_previous_export(exports, tmp_path):
    radt5_jax.export(exports[1], out=tmp_path)
    radt5_jax.export(exports[0], out=tmp_path)
    assert open_model(str(tmp_path)).config == open_model(exports[0]).config
    (tmp_path / "radt5.json").unlink()
    with pytest.raises(UserError, match="not a previous export"):
        radt5_jax.export(exports[1], out=tmp_path)
