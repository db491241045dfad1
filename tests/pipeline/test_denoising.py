"""The `denoise` task in training: its batches, its audit, its resumption and its errors."""

import shutil
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from radt5_jax.config.loading import load_recipe
from radt5_jax.errors import UserError
from radt5_jax.objectives.minimum_risk import REFERENCE_COST
from radt5_jax.pipeline.auditing import audit_directory
from radt5_jax.pipeline.exporting import export
from radt5_jax.pipeline.predicting import load_predictor
from radt5_jax.pipeline.training import train
from radt5_jax.stages.candidates import select_minimum_risk_files
from radt5_jax.stages.dataset import StageDataset
from radt5_jax.stages.startup.corpus_cache import CorpusCache
from radt5_jax.stages.startup.preparation import prepare_run
from radt5_jax.storage import write_records
from tests.support import commands, tiny
from tests.support.denoising import restore_tokens, write_model_with_sentinels

RECIPE = """
model: {model}
train: {{batch_size: 8, epochs: 2, learning_rate: 0.01, max_buckets: 1, log_every: 1, checkpoint_every: 3}}
stages:
  pretrain: {{tasks: [denoise]}}
"""
MARKER = "zygomaticofrontal"
TEXTS = [f"Study {index} shows a {MARKER} suture and {index * 7} clips." for index in range(24)]
HELD_OUT = {
    "patient": "77",
    "findings": "A cavitating mass in the superior segment of the right lower lobe abuts the pleura.",
    "impression": "Mass.",
}


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("denoising")
    (directory / "recipe.yaml").write_text(RECIPE.format(model=write_model_with_sentinels(directory / "model")))
    return directory / "recipe.yaml"


def write_data(directory, texts=TEXTS, extra_records=()):
    records = [{"patient": f"p{index}", "text": text} for index, text in enumerate(texts)]
    write_records(directory / "denoise/train.jsonl", [*records, *extra_records])
    pairs = [{"patient": f"p{index}", "findings": f"{index} clips.", "impression": "Clips."} for index in range(8)]
    write_records(directory / "summarize/train.jsonl", pairs)
    write_records(directory / "summarize/test.jsonl", [HELD_OUT])
    return directory


def prepare(recipe, data_directory, *overrides):
    return prepare_run(load_recipe(str(recipe), overrides), None, CorpusCache(data_directory))


def build_dataset(prepared, candidates=None):
    return StageDataset.from_recipe(prepared.recipe, prepared.recipe.stages["pretrain"], prepared.corpus, candidates)


def build_rows(dataset, step_index, row_indices=None):
    bucket, rows = dataset.plan.get_step(step_index)
    return dataset._build_rows(step_index, bucket, rows, np.arange(len(rows)) if row_indices is None else row_indices)


def list_examples(dataset):
    """Returns the source and the target of every segment of every step."""
    examples = []
    for batch in (build_rows(dataset, step_index) for step_index in range(len(dataset.plan))):
        for row, segments in enumerate(batch["source_segments"]):
            for segment in range(1, segments.max() + 1):
                target = batch["target"][row][batch["target_segments"][row] == segment]
                examples.append((batch["source"][row][segments == segment], target))
    return examples


@pytest.mark.parametrize("overrides", [(), ("truncate.source=32",)])
def test_each_epoch_has_every_token_with_new_spans(recipe, tmp_path, overrides):
    texts = [*TEXTS, "a", "The heart is normal in size. " * 400]
    prepared = prepare(recipe, write_data(tmp_path, texts), *overrides)
    tokenizer = prepared.base_model.load_tokenizer()
    dataset = build_dataset(prepared)
    examples = list_examples(dataset)
    actual = Counter(token for example in examples for token in restore_tokens(*example, tokenizer.list_sentinel_ids()))
    expected = Counter(token for text in texts for token in tokenizer.encode([text])[0][:-1].tolist())
    assert actual == expected + expected
    assert dataset.truncated_count == 0
    assert len({source.tobytes() for source, _ in examples}) > 0.9 * len(examples)


def test_rows_depend_on_the_seed_and_step_and_not_on_the_host(recipe, tmp_path):
    dataset, repeated, reseeded = (
        build_dataset(prepare(recipe, write_data(tmp_path), f"seed={seed}")) for seed in (0, 0, 1)
    )
    batch = build_rows(dataset, 2)
    assert batch["source_segments"].max() > 1
    for name, values in build_rows(repeated, 2, np.array([1, 99])).items():
        assert np.array_equal(values[0], batch[name][1])
    assert not np.array_equal(build_rows(reseeded, 2)["target"], batch["target"])


def test_mixture_with_minimum_risk_keeps_both_tasks_intact(recipe, tmp_path):
    prepared = prepare(recipe, write_data(tmp_path), "stages.pretrain.tasks=[summarize,denoise]", "risk.weight=0.5")
    (file,) = select_minimum_risk_files(prepared.recipe, prepared.recipe.stages["pretrain"], prepared.corpus)
    dataset = build_dataset(prepared, {file.file: [["Clips.", "No clips."]] * 8})
    assert dataset.summarize_plan()["shares"] == {"summarize": 0.25, "denoise": 0.75}
    sources = Counter(source.tobytes() for source, _ in list_examples(dataset))
    assert [sources[file.sources[index].tobytes()] for index in range(8)] == [2] * 8
    costs = np.concatenate([build_rows(dataset, index)["costs"].ravel() for index in range(len(dataset.plan))])
    assert (costs == REFERENCE_COST).sum() == 2 * dataset.reference_lengths.sum()


def test_held_out_report_of_an_unused_task_is_not_trained_on(recipe, tmp_path, capsys):
    expected = prepare(recipe, write_data(tmp_path / "clean")).manifest["data"]
    data_directory = write_data(tmp_path / "data", extra_records=[{"text": f"FINDINGS: {HELD_OUT['findings']}"}])
    assert prepare(recipe, data_directory).manifest["data"] == expected
    note = "1 of 25 records of denoise/train contain a report or passage of summarize/test"
    assert note in capsys.readouterr().err
    audit = audit_directory(data_directory, recipe=str(recipe))
    assert audit.notes[0].startswith(note)
    assert (audit.files["denoise/train"].records, audit.files["denoise/train"].patients) == (25, 24)
    assert audit.not_checked == ["patients not checked, for lack of a patient id: 1 of 25 records of denoise/train"]


def test_held_out_patient_of_an_unused_task_is_rejected(recipe, tmp_path):
    write_data(tmp_path, extra_records=[{"MRN": "077", "text": "Another report."}])
    with pytest.raises(UserError, match=r"denoise/train and summarize/test share 1 patient \(first: row 25 "):
        prepare(recipe, tmp_path)


def test_invalid_data_and_models_are_rejected(recipe, tmp_path, tiny_t5):
    write_data(tmp_path)
    with pytest.raises(UserError, match="has no <extra_id_0>"):
        prepare(recipe, tmp_path, f"model={tiny_t5}")
    with pytest.raises(UserError, match="denoise only pretrains"):
        load_predictor(tiny_t5, task="denoise")
    with pytest.raises(UserError, match=r"train\.jsonl, row 2: 'text' is missing or empty"):
        prepare(recipe, write_data(tmp_path, ["Clear.", " "]))
    with pytest.raises(UserError, match="has nothing to train on"):
        prepare(recipe, write_data(tmp_path, [HELD_OUT["findings"]]))
    write_records(tmp_path / "denoise/dev.jsonl", [{"text": "Clear."}])
    with pytest.raises(UserError, match=r"dev\.jsonl: denoise is not scored"):
        prepare(recipe, tmp_path)


def test_bert_is_rejected(recipe, tmp_path, tiny_bert):
    with pytest.raises(UserError, match="denoise needs a T5"):
        prepare(recipe, write_data(tmp_path), f"model={tiny_bert}")


def test_memory_grows_by_less_than_the_token_ids(recipe, tmp_path):
    peak_bytes, token_counts = [], []
    for record_count in (300, 300, 1200):  # The first pass makes the imports.
        write_data(tmp_path, ["The heart is normal in size. " * 25] * record_count)
        tracemalloc.start()
        prepared = prepare(recipe, tmp_path)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        token_counts.append(build_dataset(prepared).source_lengths.sum())
    assert peak_bytes[2] - peak_bytes[1] < 2 * (token_counts[2] - token_counts[1])


def test_run_resumes_exactly_stores_no_text_and_passes_on_its_patients(recipe, tmp_path):
    data_directory = write_data(tmp_path / "data")
    run = train(recipe, data=data_directory, out=tmp_path / "run")
    losses = [record["loss"] for record in run.read("pretrain", "log.jsonl")]
    assert losses[-1] < losses[0]
    assert not any(MARKER.encode() in path.read_bytes() for path in tmp_path.glob("run/**/*") if path.is_file())

    stage_directory = shutil.copytree(tmp_path / "run", tmp_path / "resumed") / "pretrain"
    (stage_directory / "result.json").unlink()
    shutil.rmtree(stage_directory / f"checkpoints/{len(losses)}")
    assert any(stage_directory.glob("checkpoints/*"))
    train(recipe, data=data_directory, out=tmp_path / "resumed")
    assert [record["loss"] for record in tiny.read_jsonl(stage_directory / "log.jsonl")] == losses
    actual_params = commands.load_params(stage_directory)
    for name, expected_param in commands.load_params(run.path).items():
        assert np.array_equal(actual_params[name], expected_param), name

    with pytest.raises(UserError, match="the data denoise/train was 24 records"):
        train(recipe, data=write_data(data_directory, TEXTS[::-1]), out=run.path)

    export(run.path, out=tmp_path / "export")
    write_records(tmp_path / "later/summarize/test.jsonl", [HELD_OUT | {"patient": "p20"}])
    audit = audit_directory(tmp_path / "later", model=str(tmp_path / "export"))
    assert audit.leaks == ["the model was trained on 1 of the patients of summarize/test (first: row 1)"]
    assert any("denoise text not checked" in description for description in audit.not_checked)
