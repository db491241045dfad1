"""A model that is trained on placeholders replaces the identifiers of its inputs."""

import json
import shutil

import radt5_jax
from radt5_jax.artifacts.formats import DATA_MANIFEST, write_manifest


def test_the_run_and_the_export_bring_replacement_to_prediction(tmp_path, tiny_t5, tiny_data):
    data_directory = shutil.copytree(tiny_data / "summarize", tmp_path / "data" / "summarize").parent
    for path in data_directory.glob("summarize/*"):
        if not path.name.startswith("train"):
            path.unlink()
    write_manifest(data_directory / DATA_MANIFEST, {"identifiers_removed": ["summarize/train"]})
    overrides = [f"model={tiny_t5}", "train.steps=1"]
    radt5_jax.train("summarize", data=data_directory, out=tmp_path / "run", overrides=overrides)
    radt5_jax.export(tmp_path / "run", out=tmp_path / "export")
    inputs_path = tmp_path / "inputs.jsonl"
    inputs_path.write_text(json.dumps({"findings": "New since 3/4/2020."}))

    for model in (tmp_path / "run", tmp_path / "export"):
        assert radt5_jax.prompts(model, inputs_path) == ["summarize: New since [date]."]
    assert radt5_jax.prompts(tiny_t5, inputs_path) == ["summarize: New since 3/4/2020."]
