"""Tests that directories written by earlier releases still load, predict and resume."""

import json
import shutil
from pathlib import Path

import pytest

import radt5_jax
from radt5_jax import UserError
from radt5_jax.artifacts.formats import FORMAT_VERSION, LOG_FILE, RESULT_FILE
from radt5_jax.artifacts.runs import Run
from radt5_jax.config import schema
from radt5_jax.config.section import ConfigSection, IfAbsent
from tests.artifacts.samples import MODEL_PATHS, PROBABILITIES_FILE, SAMPLES_DIRECTORY, predict_probabilities

INVALID_VERSIONS = [(FORMAT_VERSION + 1, f"format {FORMAT_VERSION + 1}.*upgrade"), (None, "integer 'format' key")]


@pytest.fixture
def unpack_sample(tmp_path, monkeypatch):
    """A function that unpacks the named sample into a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.unpack_archive(SAMPLES_DIRECTORY / f"{name}.tar.xz", tmp_path, filter="data")


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request, unpack_sample):
    unpack_sample(f"format-{request.param}")


@pytest.fixture
def changed_defaults():
    """Changes two defaults of the schema, as a later release might."""

    def set_defaults(dropout, length_penalty):
        schema.TrainConfig.model_fields["dropout"].default = dropout
        schema.DecodeConfig.model_fields["length_penalty"].default = length_penalty
        for section in (schema.TrainConfig, schema.DecodeConfig, schema.StageConfig, schema.Recipe):
            section.model_rebuild(force=True)

    original_defaults = (schema.TrainConfig().dropout, schema.DecodeConfig().length_penalty)
    set_defaults(0.3, 2.0)
    assert schema.StageConfig(train={}).train.dropout == 0.3
    yield
    set_defaults(*original_defaults)


def list_unannotated_new_keys(section, stored_settings):
    """Returns the keys of `section` and its subsections that `stored_settings` lacks and that have no IfAbsent."""
    keys = []
    for key, field in type(section).model_fields.items():
        value = getattr(section, key)
        if key not in stored_settings:
            keys += [] if any(isinstance(annotation, IfAbsent) for annotation in field.metadata) else [key]
        elif isinstance(value, ConfigSection):
            keys += list_unannotated_new_keys(value, stored_settings[key])
    return keys


def set_format_version(directory, version):
    [manifest_path] = (path for path in Path(directory).glob("*.json") if '"format"' in path.read_text())
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format": version}))


def test_stored_models_reproduce_their_predictions_and_a_grid_resumes(sample, changed_defaults):
    expected = json.loads(Path(PROBABILITIES_FILE).read_text())
    for model_path in MODEL_PATHS:
        assert predict_probabilities(model_path) == pytest.approx(expected[model_path], abs=1e-4)
    Path("grid/seed-0/nli", RESULT_FILE).unlink()
    assert len(radt5_jax.train("recipe.yaml", data="data", out="grid").results()) == 2
    assert predict_probabilities("grid/seed-0") == pytest.approx(expected["grid/seed-0"], abs=1e-4)
    assert radt5_jax.report(["grid"], "report.html")[0].exists()


def test_preempted_run_resumes_with_the_losses_of_an_uninterrupted_run(unpack_sample, changed_defaults):
    """Release 0.1 wrote the sample, with AdamW and dropout, and received SIGTERM in the second stage.

    `losses.json` has the losses of the same command without the signal.
    """
    unpack_sample("format-1-unfinished")
    expected_losses = json.loads(Path("losses.json").read_text())
    run = Run.open("run")
    stored_log = run.read("interrupted", LOG_FILE)
    assert list(run.results()) == ["finished"]
    assert 0 < len(stored_log) < len(expected_losses["interrupted"])

    run = radt5_jax.train("recipe.yaml", data="data", out="run")

    assert list(run.results()) == ["finished", "interrupted"]
    # The entries include timings, so they would differ if the stage had restarted.
    assert run.read("interrupted", LOG_FILE)[: len(stored_log)] == stored_log
    for stage, losses in expected_losses.items():
        assert [entry["loss"] for entry in run.read(stage, LOG_FILE)] == pytest.approx(losses, abs=1e-4)


def test_every_key_that_is_newer_than_release_0_1_has_a_value_for_stored_runs(unpack_sample):
    unpack_sample("format-1-unfinished")
    run = Run.open("run")
    settings = run.manifest["recipe"]
    assert list_unannotated_new_keys(run.recipe, settings) == []
    assert list_unannotated_new_keys(run.recipe.stages["finished"], settings["stages"]["finished"]) == []
    assert run.recipe.stages["finished"].train.scale_by_parameter_rms != schema.TrainConfig().scale_by_parameter_rms


@pytest.mark.parametrize("model_path", MODEL_PATHS)
@pytest.mark.parametrize(("version", "message"), INVALID_VERSIONS)
def test_model_with_a_newer_or_missing_format_version_is_rejected(sample, model_path, version, message):
    set_format_version(model_path, version)
    with pytest.raises(UserError, match=message):
        predict_probabilities(model_path)
    if model_path.startswith("probes"):
        with pytest.raises(UserError, match=message):
            radt5_jax.report(["probes"], "report.html")


@pytest.mark.parametrize(("version", "message"), INVALID_VERSIONS)
def test_data_with_a_newer_or_missing_format_version_is_rejected(sample, version, message):
    set_format_version("data", version)
    with pytest.raises(UserError, match=message):
        radt5_jax.train("recipe.yaml", data="data", out="new")
