"""Tests of `vocabulary.adapt`, from the data to the export."""

import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from typer.testing import CliRunner

import radt5_jax
from radt5_jax import UserError
from radt5_jax.cli import app
from radt5_jax.config.loading import load_recipe
from radt5_jax.config.schema import MeshConfig
from radt5_jax.distributed.sharding import Partitioner
from radt5_jax.inference.loading import open_model
from radt5_jax.stages.startup.corpus_cache import CorpusCache
from radt5_jax.stages.startup.preparation import prepare_run
from radt5_jax.stages.startup.vocabulary import adapt_vocabulary
from radt5_jax.storage import write_records
from radt5_jax.tasks import TASKS
from radt5_jax.tokenization import adaptation
from tests.pipeline.test_resuming import interrupt_run, train_run
from tests.support import commands, tiny

RECIPE = """
model: model
vocabulary: {adapt: true}
train: {batch_size: 8, learning_rate: 0.01, max_buckets: 1, log_every: 1, checkpoint_every: 2}
decode: {beams: 1, max_length: 8}
stages:
  first: {tasks: [summarize], train: {epochs: 1}}
"""
NEW_WORD = "bronchiectasis"
MARKER = "Zyxwick entailment quokka"  # The base tokenizer has pieces of it that no report uses.


@pytest.fixture(autouse=True)
def workspace(tiny_t5, tiny_data, tmp_path, monkeypatch):
    """The working directory, with `model`, `data` and `recipe.yaml`. The tiny vocabulary is pruned like T5's."""
    monkeypatch.setattr(adaptation, "_MIN_PRUNED_SIZE", 0)
    monkeypatch.setattr(adaptation, "_GENERAL_PIECE_COUNT", 0)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_t5, "model")
    shutil.copytree(tiny_data / "summarize", "data/summarize")
    append_to_findings("train", NEW_WORD, row_count=24)
    Path("recipe.yaml").write_text(RECIPE)


def append_to_findings(split, text, row_count):
    path = f"data/summarize/{split}.jsonl"
    records = tiny.read_jsonl(path)
    for record in records[:row_count]:
        record["findings"] += f" {text}"
    write_records(path, records)


def prepare_model(*overrides):
    return prepare_run(load_recipe("recipe.yaml", overrides), None, CorpusCache("data")).base_model


def read_token_ids(model):
    return adaptation.UnigramVocabulary(open_model(str(model)).load_tokenizer()).token_ids


def test_tokenizer_does_not_depend_on_one_patient_or_on_held_out_files():
    expected = prepare_model().load_tokenizer().serialized
    rare_pieces = " ".join(piece.strip("▁") for piece in read_token_ids("model") if f'"{piece}"' not in expected)
    assert rare_pieces
    append_to_findings("train", f"{MARKER} {rare_pieces}", row_count=2)
    records = tiny.read_jsonl("data/summarize/dev.jsonl")
    write_records(
        "data/summarize/dev.jsonl",
        [records[0] | {"id": f"d{index}", "patient": f"d{index}", "findings": MARKER} for index in range(20)],
    )
    assert prepare_model().load_tokenizer().serialized == expected


def test_words_of_every_task_keep_their_pieces():
    append_to_findings("train", "contradiction entailment hypothesis", row_count=48)
    base = adaptation.UnigramVocabulary(open_model("model").load_tokenizer())
    adapted = adaptation.UnigramVocabulary(prepare_model().load_tokenizer())
    assert adapted.split_word(f"▁{NEW_WORD}") == [f"▁{NEW_WORD}"]
    assert [adapted.token_ids[token] for token in ("<pad>", "</s>", "<unk>")] == [0, 1, 2]
    for task in TASKS.values():
        slot_words = [word for name, states in task.slots for word in (name, *states)]
        for word in (task.prompt.split()[0], *task.labels, *slot_words):
            assert adapted.split_word(f"▁{word}") == base.split_word(f"▁{word}")


@pytest.mark.parametrize("model_fixture", ["tiny_t5", "tiny_flan"])
def test_retained_tokens_keep_their_rows_on_a_sharded_mesh(request, model_fixture):
    model = request.getfixturevalue(model_fixture)
    source = prepare_model(f"model={model}")
    params = source.load_params(Partitioner.from_devices(jax.devices(), MeshConfig(fsdp=2, tensor=2)))
    base_params, base_ids = commands.load_params(model), read_token_ids(model)
    token_ids = adaptation.UnigramVocabulary(source.load_tokenizer()).token_ids
    retained_tokens = [token for token in token_ids if token in base_ids]
    assert len(retained_tokens) < len(base_ids)
    for name in base_params.keys() & {"embedding", "head"}:
        assert params[name].sharding.shard_shape(params[name].shape) == (source.config.vocab_size // 2, 16)
        np.testing.assert_array_equal(
            np.asarray(params[name])[[token_ids[token] for token in retained_tokens]],
            base_params[name][[base_ids[token] for token in retained_tokens]],
        )


def test_run_resumes_without_its_base_model_and_stores_no_marker(capfd):
    append_to_findings("train", MARKER, row_count=2)
    expected_results = train_run(out="reference").results()
    interrupt_run()
    shutil.rmtree("model")
    assert train_run().results() == expected_results
    np.testing.assert_equal(commands.load_params("run"), commands.load_params("reference"))
    with pytest.raises(UserError, match=r"vocabulary\.adapt"):
        train_run("vocabulary.adapt=false")

    output = "".join(capfd.readouterr())
    assert "new words" in output
    stored_bytes = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    for word in ("Zyxwick", "quokka"):
        assert word not in output
        assert word.encode() not in stored_bytes


def test_appended_stages_start_from_the_same_adapted_params():
    train_run()
    Path("recipe.yaml").write_text(f"{RECIPE}  second: {{tasks: [summarize]}}\n  initial: {{evaluate: [summarize]}}\n")
    train_run()
    initial_params = prepare_model().load_params(Partitioner.from_devices(jax.devices()[:1], MeshConfig()))
    np.testing.assert_equal(commands.load_params("run/initial"), jax.device_get(initial_params))
    assert commands.load_params("run/second")["embedding"].shape == initial_params["embedding"].shape


def test_only_the_first_stage_trains_the_new_rows_faster():
    Path("recipe.yaml").write_text(f"{RECIPE}  second: {{init: first, tasks: [summarize]}}\n")
    train_run("train.learning_rate=1e-6", "mesh.fsdp=2", "mesh.tensor=2")
    initial_params = prepare_model().load_params(Partitioner.from_devices(jax.devices()[:1], MeshConfig()))
    first_table, second_table = (commands.load_params(f"run/{name}")["embedding"] for name in ("first", "second"))
    base_ids = read_token_ids("model")
    word_ids = sorted(token_id for token, token_id in read_token_ids("run").items() if token not in base_ids)
    assert np.flatnonzero(np.abs(first_table - initial_params["embedding"]).max(axis=1) > 1e-3).tolist() == word_ids
    np.testing.assert_allclose(second_table, first_table, atol=1e-3)


def test_export_generates_the_same_text_in_pytorch_and_trains_again(monkeypatch):
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    train_run()
    radt5_jax.export("run", out="exported")
    tokenizer, model = AutoTokenizer.from_pretrained("exported"), AutoModelForSeq2SeqLM.from_pretrained("exported")
    prompts = radt5_jax.prompts("exported", "data/summarize/test.jsonl")
    sequences = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"))
    expected = [record["prediction"] for record in tiny.read_jsonl(next(Path("run").glob("*/pred*/**/*test.jsonl")))]
    assert [text.strip() for text in tokenizer.batch_decode(sequences, skip_special_tokens=True)] == expected

    assert prepare_model("model=run", "vocabulary.adapt=false").load_tokenizer().serialized == (
        Path("run/tokenizer.json").read_text()
    )
    monkeypatch.setattr(adaptation, "_MIN_PRUNED_SIZE", 1000)
    append_to_findings("train", "hemidiaphragm", row_count=24)
    train_run("model=exported", out="again")
    assert read_token_ids("again").keys() == {*read_token_ids("run"), "▁hemidiaphragm"}


def test_words_are_also_learned_from_unlabelled_reports():
    records = [{"patient": f"u{index}", "text": f"A hemidiaphragm of {index} mm."} for index in range(10)]
    write_records("data/denoise/train.jsonl", records)
    Path("model/tokenizer_config.json").write_text('{"extra_special_tokens": ["<extra_id_0>", "<extra_id_1>"]}')
    recipe = load_recipe("recipe.yaml", ["stages.first.tasks=[summarize, denoise]"])
    source, _ = adapt_vocabulary(open_model("model"), recipe, CorpusCache("data").read_records(recipe), "data")
    tokenizer = source.load_tokenizer()
    assert tokenizer.encode(["hemidiaphragm", NEW_WORD]).lengths.tolist() == [2, 2]
    assert tokenizer.encode(["<extra_id_1>"])[0][0] == tokenizer.list_sentinel_ids()[1]


def test_dry_run_shows_the_size_and_the_token_counts():
    output = CliRunner().invoke(app, ["train", "recipe.yaml", "--data", "data", "--dry-run"]).stdout
    size, length, base_length = re.search(r"(\d+) tokens instead of 512.*; (\S+) tokens .* of (\S+)", output).groups()
    assert int(size) == prepare_model().config.vocab_size < 512
    assert float(length) < float(base_length)


def test_bert_is_refused(tiny_bert, tiny_data):
    Path("recipe.yaml").write_text(RECIPE.replace("summarize", "nli"))
    with pytest.raises(UserError, match=r"vocabulary\.adapt=true requires a T5"):
        radt5_jax.train("recipe.yaml", data=tiny_data, out="run", overrides=[f"model={tiny_bert}"])


def test_recipe_that_only_evaluates_is_refused():
    with pytest.raises(UserError, match="requires a stage that trains"):
        prepare_model("stages.first.train.epochs=0")
