"""Tests of loading and validating recipes."""

import pytest

from radt5_jax import UserError
from radt5_jax.config.loading import list_built_in_recipes, load_recipe

RECIPE = """
model: some/model
train: {batch_size: 8, epochs: 2}
stages:
  base: {tasks: [nli], train: {steps: 0}}
  first: {tasks: [nli], train: {steps: 7}}
  second: {init: first, tasks: [sts], train: {batch_size: 4}}
"""


@pytest.fixture
def load_recipe_text(tmp_path):
    def write_and_load(text, *overrides):
        (tmp_path / "recipe.yaml").write_bytes(text.encode())
        return load_recipe(str(tmp_path / "recipe.yaml"), overrides)

    return write_and_load


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_built_in_recipe_loads(name):
    assert any(stage.is_training_stage for stage in load_recipe(name).stages.values())


def test_stages_inherit_the_recipe_settings(load_recipe_text):
    stages = load_recipe_text(RECIPE).stages.values()
    assert [stage.train.batch_size for stage in stages] == [8, 8, 4]
    assert [stage.train.steps for stage in stages] == [0, 7, None]
    assert [stage.is_training_stage for stage in stages] == [False, True, True]


def test_overrides_apply_to_every_stage_but_keep_evaluation_only_stages(load_recipe_text):
    stages = load_recipe_text(RECIPE, "train.steps=20", "train.batch_size=2", "train.learning_rate=1e-3").stages
    assert [stage.train.steps for stage in stages.values()] == [0, 20, 20]
    assert [stage.train.batch_size for stage in stages.values()] == [2, 2, 2]
    assert stages["second"].train.learning_rate == 0.001


def test_epochs_override_clears_steps(load_recipe_text):
    assert load_recipe_text(RECIPE, "train.epochs=3").stages["first"].train.steps is None


def test_override_can_address_one_stage(load_recipe_text):
    assert load_recipe_text(RECIPE, "stages.second.train.epochs=3").stages["second"].train.epochs == 3


def test_byte_order_mark_and_crlf_are_accepted(load_recipe_text):
    assert load_recipe_text("\ufeff" + RECIPE.replace("\n", "\r\n")) == load_recipe_text(RECIPE)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (RECIPE, ["train.learningrate=1"], "unknown key 'learningrate'; did you mean 'learning_rate'"),
        (RECIPE + "epochs: 3", [], "unknown key 'epochs'"),
        (RECIPE, ["compute.dtype=float16"], "use bfloat16"),
        (RECIPE, ["train.batch_size=0"], "train.batch_size"),
        (RECIPE, ["steps"], "key=value"),
        (RECIPE, ["stages.third.train.steps=1"], "must name one of the stages base, first, second"),
        (RECIPE.replace("init: first", "init: later"), [], "not an earlier stage"),
        (RECIPE.replace("[sts]", "[triage]"), [], "unknown task 'triage'"),
        (RECIPE.replace("second:", "first:"), [], "line 7: duplicate key 'first'"),
        (RECIPE.replace("second:", "../second:"), [], "not a valid directory name"),
        (RECIPE + "tasks: {t: {prompt: 'a {b}', target: c, labels: [yes, no]}}", [], "put it in quotes"),
        (RECIPE + "tasks: {t: {prompt: 'a {b}', target: c, labels: [x, X]}}", [], "differ in more than case"),
        (RECIPE + "tasks: {t: {prompt: 'a {b}', target: b}}", [], "must not contain the target field 'b'"),
        (RECIPE + "tasks: {t: {prompt: 'a {b.__class__}', target: c}}", [], "plain field names"),
        (RECIPE + "tasks: {t: {prompt: 'a {b!r}', target: c}}", [], "plain field names"),
        ("", [], "requires `model` and `stages`"),
    ],
)
def test_invalid_recipe_is_rejected_with_its_cause(load_recipe_text, text, overrides, message):
    with pytest.raises(UserError, match=message):
        load_recipe_text(text, *overrides)
