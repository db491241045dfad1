"""Hub names, revisions and offline use."""

import fnmatch
import shutil

import huggingface_hub
import jax
import numpy as np
import pytest
from huggingface_hub import constants

from radt5_jax import UserError
from radt5_jax.inference.loading import open_model, validate_checkpoint
from tests.support import commands, parity, tiny
from tests.support.weights_formats import write_in_format

MODEL = "owner/model"
COMMITS = {"main": "a" * 40, "refs/pr/1": "b" * 40}


@pytest.fixture
def offline_cache(tiny_t5, tiny_flan, tmp_path, monkeypatch):
    """Disables the hub, and caches two revisions of MODEL: a T5 as a pickle, and a Flan-T5 as msgpack shards."""
    repository = tmp_path / "models--owner--model"
    revisions = zip(COMMITS.items(), (tiny_t5, tiny_flan), ("bin", "msgpack"), strict=True)
    for (revision, commit), source, weights_format in revisions:
        write_in_format(parity.load_torch_t5(source), source, repository / "snapshots" / commit, weights_format, 2)
        (repository / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
        (repository / "refs" / revision).write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_cached_revisions_open_offline(offline_cache, tiny_flan):
    assert open_model(MODEL).config == tiny.T5_CONFIG
    assert open_model(f"{MODEL}@{COMMITS['refs/pr/1']}").config == tiny.FLAN_CONFIG
    source = open_model(MODEL, revision="refs/pr/1")
    assert (source.name, source.base_model) == (f"{MODEL}@refs/pr/1", MODEL)
    jax.tree.map(np.testing.assert_array_equal, commands.load_params(source.name), commands.load_params(tiny_flan))


@pytest.mark.parametrize("model", ["owner/other", f"{MODEL}@v2"])
def test_uncached_model_is_rejected_offline(offline_cache, model):
    with pytest.raises(UserError, match=f"{model} is not a directory or a cached model.*HF_HUB_OFFLINE"):
        open_model(model)


def test_revision_requires_a_hub_name(tiny_t5):
    with pytest.raises(UserError, match="revision='v2' requires a hub name"):
        open_model(str(tiny_t5), revision="v2")
    with pytest.raises(UserError, match="no such model directory"):
        open_model(f"{tiny_t5}@v2")


def test_only_the_preferred_format_is_downloaded(tiny_t5, tmp_path, monkeypatch):
    repository = write_in_format(parity.load_torch_t5(tiny_t5), tiny_t5, tmp_path / "repository", "bin", 2)
    for file_name in ("flax_model.msgpack", "training_args.bin"):
        (repository / file_name).touch()
    snapshot = tmp_path / COMMITS["main"]
    snapshot.mkdir()

    def copy_matching_files(_name, *, allow_patterns, **_options):
        for path in repository.iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", copy_matching_files)
    open_model(MODEL, require_weights=False)
    assert {path.suffix for path in snapshot.iterdir()} == {".json"}
    assert open_model(MODEL).config == tiny.T5_CONFIG
    skipped_names = {path.name for path in repository.iterdir()} - {path.name for path in snapshot.iterdir()}
    assert skipped_names == {"flax_model.msgpack", "training_args.bin"}


@pytest.mark.slow
def test_validation_of_a_hub_model_downloads_no_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    validate_checkpoint("google/flan-t5-small@main")
    assert list(tmp_path.rglob("config.json"))
    assert not list(tmp_path.rglob("*.safetensors"))
