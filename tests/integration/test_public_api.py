"""Every Python name that the manual has shown must keep resolving, with the same parameters."""

import importlib
import inspect
import pkgutil

import pytest

import radt5_jax
from radt5_jax.clinical.facts import summary_flags
from radt5_jax.clinical.rules import RULES

# Parameters before `*` can be passed by position, in this order. Those after it are passed by keyword.
RELEASED_SIGNATURES = {
    "radt5_jax:train": "recipe * out data overrides runtime",
    "radt5_jax:predict": "model file * task out overrides columns runtime",
    "radt5_jax:prompts": "model file * task overrides",
    "radt5_jax:load_prompt_builder": "directory task * index",  # Model cards call it.
    "radt5_jax.clinical.identifiers:replace_identifiers": "text",  # Model cards call it.
    "radt5_jax:export": "model * out task overrides with_reports runtime",
    "radt5_jax:score": "predictions task references * train by labeller recipe columns seed",
    "radt5_jax:compare": "a b task references * labeller recipe columns seed",
    "radt5_jax:report": "runs out * examples data tables",
    "radt5_jax:ensemble": "members * task data out cutoff second_level_bert seed columns runtime",
    "radt5_jax:probe": "data * task out embeddings heads test overrides runtime",
    "radt5_jax:label": "file * column out labeller id_column overrides platform",
    "radt5_jax:Runtime": "platform distributed coordinator processes process_id compile_cache debug_nans jit "
    "preallocate profile",
    "radt5_jax:FlaxT5ForConditionalGeneration.from_pretrained": "model",
    "radt5_jax:FlaxT5ForConditionalGeneration.__call__": "self input_ids attention_mask decoder_input_ids",
    "radt5_jax:FlaxT5ForConditionalGeneration.generate": "self input_ids attention_mask",
    "radt5_jax.pipeline.scoring:submission": "predictions task out * pairs",
    "radt5_jax.clinical.facts:changed_facts": "original paraphrase",
    "radt5_jax.clinical.facts:summary_flags": "summary findings reference",
}


@pytest.mark.parametrize("name", RELEASED_SIGNATURES)
def test_released_callable_keeps_its_parameters(name):
    positional_names, _, keyword_names = (part.split() for part in RELEASED_SIGNATURES[name].partition("*"))
    signature = inspect.signature(pkgutil.resolve_name(name))
    assert list(signature.parameters)[: len(positional_names)] == positional_names
    signature.bind(*positional_names, **dict.fromkeys(keyword_names))  # Raises TypeError if the call is invalid.


def test_package_exports_every_released_name():
    top_level_names = {name.split(":")[1].split(".")[0] for name in RELEASED_SIGNATURES if "radt5_jax:" in name}
    assert top_level_names | {"UserError"} <= set(radt5_jax.__all__)
    assert issubclass(radt5_jax.UserError, Exception)


@pytest.mark.parametrize(("module", "name"), [("scoring", "score"), ("scoring", "compare"), ("reporting", "report")])
def test_evaluation_functions_are_also_in_their_pipeline_modules(module, name):
    assert getattr(importlib.import_module(f"radt5_jax.pipeline.{module}"), name) is getattr(radt5_jax, name)


def test_flax_model_accepts_the_documented_arguments():
    model_class = radt5_jax.FlaxT5ForConditionalGeneration
    inspect.signature(model_class.generate).bind("self", [[1]], num_beams=4, max_length=32)
    inspect.signature(model_class.save_pretrained).bind("self", "weights")


def test_clinical_functions_accept_the_documented_arguments():

    (labels,) = RULES.label(["No effusion or pneumothorax. Cannot exclude pneumonia."])
    assert len(labels) == 14
    assert summary_flags("No effusion.", "No effusion.") == []
