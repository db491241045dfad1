"""The model card of an export: its code against `radt5 predict`, and its text."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt

import radt5_jax
from radt5_jax import UserError
from radt5_jax.config.loading import list_built_in_recipes, load_recipe
from radt5_jax.inference.loading import open_model
from radt5_jax.inference.source import attach_task_heads
from radt5_jax.tasks import TASKS
from tests.support import card_snippets, parity, tiny

TRANSFORMERS_4_DIRECTORY = Path(sys.prefix, "transformers4")
MARKDOWN = MarkdownIt().enable("table")
SHORT_OUTPUTS = "decode.max_length=10"  # A random model does not generate EOS.
REPORTS = [
    {
        "findings": "Nodule <5 mm,\n discussed with Dr. Alice Moreau on 3/4/2021. ",
        "background": "Cough since 1/2/2020.",
    },
    {"findings": "Small left pleural effusion. No pneumothorax. The heart is enlarged.", "background": "Fever."},
    {"findings": "The lungs are clear."},
]
PAIRS = [
    ("There is a small left pleural effusion, seen by Dr. Alice Moreau on 3/4/2021.", "No pleural effusion."),
    ("The heart is enlarged.", "There is cardiomegaly."),
    ("No pneumothorax.", "The lungs are clear. The heart size is normal."),
]


@pytest.fixture(autouse=True)
def use_one_torch_thread():
    """With tiny models on a busy machine, PyTorch's threads spend most of their time waiting for each other."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def create_records(task_name):
    if task_name == "summarize":
        return REPORTS
    return [dict(zip(TASKS[task_name].text_fields, texts, strict=False)) for texts in PAIRS]


def read_code_blocks(export):
    """Returns the first Python snippet and the first command of the card in `export`."""
    tokens = MARKDOWN.parse((export / "README.md").read_text())
    return [next(token.content for token in tokens if token.info == language) for language in ("python", "sh")]


def predict_with_card_command(export, records):
    _, _, model, _, _, task_name, _, _, *overrides = shlex.split(read_code_blocks(export)[1])
    with contextlib.chdir(export):
        return [row["prediction"] for row in radt5_jax.predict(model, records, task=task_name, overrides=overrides)]


def assert_snippet_matches_predict(export, records):
    """Returns the predictions, after comparing those of the card's code with those of its command."""
    expected = predict_with_card_command(export, records)
    assert card_snippets.run_snippet(export, read_code_blocks(export)[0], records) == expected
    return expected


def export_with_head(bert_directory, task_name, directory, overrides):
    """Exports the BERT in `bert_directory` with a random head for `task_name`."""
    source = attach_task_heads(open_model(str(bert_directory)), [TASKS[task_name]], seed=0)
    params = source.load_params(parity.create_partitioner())
    params["heads/0/kernel"] *= 50  # Otherwise the probabilities hardly depend on the input.
    classifier_directory = shutil.copytree(bert_directory, directory / "classifier")
    source.family.write_weights(classifier_directory, source.config, params, np.asarray)
    return radt5_jax.export(classifier_directory, out=directory / "export", task=task_name, overrides=overrides)


@pytest.fixture(scope="module")
def recommended_run(tiny_t5, tiny_data, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("recommended")
    overrides = [f"model={tiny_t5}", "train.steps=2", "train.max_buckets=1", SHORT_OUTPUTS]
    radt5_jax.train("recommended", data=tiny_data, out=run_directory, overrides=overrides)
    return run_directory


@pytest.mark.parametrize("recipe_name", list_built_in_recipes())
def test_snippets_match_predict_with_the_settings_of_each_recipe(
    recipe_name, tiny_flan, tiny_bert, tiny_data, tmp_path
):
    recipe = load_recipe(recipe_name)
    stage_by_task = {task_name: stage for stage in recipe.stages.values() for task_name in stage.tasks}
    for task_name, stage in stage_by_task.items():
        sections = {"decode": stage.decode, "truncate": stage.truncate, "context": recipe.context}
        overrides = [*(f"{name}={section.model_dump_json()}" for name, section in sections.items()), SHORT_OUTPUTS]
        if "bert" in recipe.model.lower():
            export = export_with_head(tiny_bert, task_name, tmp_path / task_name, overrides)
        else:
            export = radt5_jax.export(tiny_flan, out=tmp_path / task_name, task=task_name, overrides=overrides)
        if recipe.context.examples:
            shutil.copy(tiny_data / "summarize/train.jsonl", export / "train.jsonl")
        predictions = assert_snippet_matches_predict(export, create_records(task_name))
        assert task_name != "summarize" or len(set(predictions)) == len(REPORTS)


@pytest.fixture(scope="module")
def varied_exports(tiny_flan, tiny_bert, tiny_data, tmp_path_factory):
    """Exports that use each branch of the card's code, with their input records and the expected predictions."""
    search = "decode={beams: 3, max_length: 10, min_length: 4, no_repeat_ngram_size: 2, length_penalty: 2.0}"
    context = "context={background: true, replace_identifiers: true}"
    cases = [
        (tiny_flan, "summarize", [search, context, "context.examples=2", f"index={tiny_data}/summarize/train.jsonl"]),
        (tiny_flan, "summarize", [search, context, "truncate.source=40"]),
        (tiny_flan, "summarize", ["decode={sample: true, beams: 1, max_length: 10}"]),
        (tiny_flan, "chex_all", [search]),
        (tiny_flan, "sts", ["decode.labels=expected", context]),
        (tiny_bert, "sts", ["decode.labels=expected", context, "truncate.source=20"]),
    ]
    exports = []
    for model, task_name, overrides in cases:
        directory = tmp_path_factory.mktemp("export")
        if model == tiny_bert:
            export = export_with_head(model, task_name, directory, overrides)
        else:
            with_reports = "context.examples=2" in overrides
            export = radt5_jax.export(
                model, out=directory, task=task_name, overrides=overrides, with_reports=with_reports
            )
        records = create_records(task_name)
        exports.append((export, records, predict_with_card_command(export, records)))
    return exports


def test_snippets_match_predict_with_context_truncation_and_constraints(varied_exports):
    for export, records, expected in varied_exports:
        assert card_snippets.run_snippet(export, read_code_blocks(export)[0], records) == expected
        assert len(set(expected)) > 1


@pytest.mark.skipif(not TRANSFORMERS_4_DIRECTORY.exists(), reason="transformers 4 is not installed; run `make install`")
def test_snippets_match_predict_in_transformers_4_without_importing_jax(varied_exports):
    python_path = os.pathsep.join(map(str, (TRANSFORMERS_4_DIRECTORY, Path(radt5_jax.__file__).parents[1])))
    env = os.environ | {"HF_HUB_OFFLINE": "1", "USE_FLAX": "0", "OMP_NUM_THREADS": "1", "PYTHONPATH": python_path}
    jobs = [(str(export), read_code_blocks(export)[0], records) for export, records, _ in varied_exports]
    command = [sys.executable, "-P", card_snippets.__file__]
    output = json.loads(subprocess.check_output(command, input=json.dumps(jobs), env=env, text=True))
    assert output["version"].startswith("4.")
    assert output["predictions"] == [expected for _, _, expected in varied_exports]
    assert not output["has_imported_jax"]


def test_export_has_the_prompts_and_the_beam_search_texts_of_its_run(recommended_run, tmp_path):
    export = radt5_jax.export(recommended_run, out=tmp_path, with_reports=True)
    assert radt5_jax.load_prompt_builder(export)(REPORTS) == radt5_jax.prompts(recommended_run, REPORTS)
    expected = radt5_jax.predict(recommended_run, REPORTS, overrides=["decode.sample=false", "decode.candidates=1"])
    assert assert_snippet_matches_predict(export, REPORTS) == [row["prediction"] for row in expected]


def test_card_of_an_export_without_its_index_says_so(recommended_run, tmp_path):
    export = radt5_jax.export(recommended_run, out=tmp_path)
    assert "does not include those reports" in (export / "README.md").read_text()
    with pytest.raises(UserError, match=r"train\.jsonl"):
        card_snippets.run_snippet(export, read_code_blocks(export)[0], [])
    with pytest.raises(UserError, match="--with-reports"):
        radt5_jax.load_prompt_builder(export)


def test_card_has_data_sizes_settings_and_baselines_but_no_report_or_path(recommended_run, tiny_data, tmp_path):
    card = (radt5_jax.export(recommended_run, out=tmp_path, with_reports=True) / "README.md").read_text()
    assert "| summarize | summarize/train | 48 |" in card
    assert "| adamw | 0.0007 |" in card
    assert "| decode.candidates | 16 |" in card
    scores = json.loads((recommended_run / "summarize/result.json").read_text())["scores"]["summarize/test"]
    test_table = card.partition("**summarize/test**")[2]
    for name, system in (("model", scores), ("copy input", scores["baselines"]["copy_input"])):
        assert f"| {name} | {system['metrics']['rouge2']['value']:.3f} [" in test_table
    assert "which this export overrides" not in card
    assert str(tmp_path.parent) not in card
    for record in tiny.read_jsonl(tiny_data / "summarize/train.jsonl"):
        assert record["findings"] not in card
        assert record["id"] not in card

    radt5_jax.export(recommended_run, out=tmp_path, overrides=["decode.candidates=2"])
    assert "which this export overrides" in (tmp_path / "README.md").read_text()


def test_task_definition_stays_text_in_the_card(tiny_flan, tmp_path):
    name = "<b>a</b> `b` $(c)"
    task = {"prompt": "'''\"\n```\n# <img src=x> {{a}} {text}", "target": "label", "labels": ["[a](b)", "it's\n```"]}
    export = radt5_jax.export(tiny_flan, out=tmp_path, task=name, overrides=[f"tasks={json.dumps({name: task})}"])
    html = MARKDOWN.render((export / "README.md").read_text())
    assert not any(tag in html for tag in ("<b>", "<img", "<a "))
    assert_snippet_matches_predict(export, [{"text": "No effusion."}])
