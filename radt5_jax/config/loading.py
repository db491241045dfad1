"""Loads a recipe from YAML and `key=value` overrides."""

from collections.abc import Sequence
from importlib import resources
from typing import Any

from etils import epath

from radt5_jax.config.grid import expand_grid
from radt5_jax.config.overrides import flatten_settings, merge_settings, parse_overrides, parse_yaml
from radt5_jax.config.schema import Recipe
from radt5_jax.config.section import validate_config
from radt5_jax.errors import UserError

_RECIPE_PACKAGE = "radt5_jax.configs"
INHERITED_SECTIONS = ("train", "decode", "mixture", "truncate", "risk", "lora")  # A stage's defaults are the recipe's.


def list_built_in_recipes() -> list[str]:
    """Returns the sorted names of the recipes that are installed with the package."""
    file_names = (file.name for file in resources.files(_RECIPE_PACKAGE).iterdir())
    return sorted(name.removesuffix(".yaml") for name in file_names if name.endswith(".yaml"))


def load_grid(recipe: str, overrides: Sequence[str] = ()) -> dict[str, list[str]]:
    """Returns each grid member's overrides, including `overrides`, by member name. It is empty without a grid.

    `recipe` is a built-in name or a path. Raises UserError if the file or the grid is invalid.
    """
    return _expand_member_overrides(_read_recipe_file(recipe), overrides)


def load_recipe(recipe: str, overrides: Sequence[str] = ()) -> Recipe:
    """Returns the validated `recipe`, a built-in name or a path. For a grid, it returns the first member.

    `overrides` take precedence in every stage. Raises UserError if the file or a setting is invalid.
    """
    file_settings = _read_recipe_file(recipe)
    if members := _expand_member_overrides(file_settings, overrides):
        overrides = next(iter(members.values()))
    override_settings = parse_overrides(overrides)
    file_settings.pop("grid", None)
    override_settings.pop("grid", None)

    file_stages = file_settings["stages"]
    stage_overrides = override_settings.pop("stages", {})
    if not isinstance(stage_overrides, dict) or stage_overrides.keys() - file_stages.keys():
        raise UserError(f"{recipe}: an override of `stages` must name one of the stages {', '.join(file_stages)}")
    stages = {}
    for name, stage in file_stages.items():
        resolved_stage = _resolve_stage(stage or {}, file_settings, override_settings)
        stages[name] = merge_settings(resolved_stage, stage_overrides.get(name, {}))
        if recipe in list_built_in_recipes():
            _remove_built_in_learning_rate(
                stages[name], merge_settings(override_settings, stage_overrides.get(name, {}))
            )
    settings = merge_settings(file_settings, override_settings) | {"stages": stages}
    for name in filter(validate_config(Recipe, settings, recipe).is_student, stages):
        own_settings = merge_settings(file_stages[name] or {}, stage_overrides.get(name, {}))
        stages[name] = _remove_inherited_sampling(stages[name], own_settings)
    return validate_config(Recipe, settings, recipe)


def _read_recipe_file(recipe: str) -> dict[str, Any]:
    built_in_names = list_built_in_recipes()
    if recipe in built_in_names:
        content = (resources.files(_RECIPE_PACKAGE) / f"{recipe}.yaml").read_bytes()
    elif epath.Path(recipe).exists():
        content = epath.Path(recipe).read_bytes()
    else:
        raise UserError(f"{recipe} is neither a file nor a built-in recipe ({', '.join(built_in_names)})")
    settings = parse_yaml(content, recipe)
    if not isinstance(settings, dict) or not isinstance(settings.get("stages"), dict):
        raise UserError(f"{recipe}: a recipe requires `model` and `stages`, a mapping from stage names to settings")
    return settings


def _expand_member_overrides(file_settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, list[str]]:
    override_settings = parse_overrides(overrides)
    grids = [file_settings.get("grid", {}), override_settings.pop("grid", {})]
    members = expand_grid(grids, override_settings)
    return {name: [*member_overrides, *overrides] for name, member_overrides in members.items()}


def _resolve_stage(stage: Any, file_settings: dict[str, Any], override_settings: dict[str, Any]) -> Any:
    """Merges, in increasing precedence, the recipe's inherited sections, `stage` and the overrides."""
    if not isinstance(stage, dict):
        return stage  # Validation reports the type error.
    resolved_stage = merge_settings(_select_inherited_sections(file_settings), stage)
    resolved_stage = merge_settings(resolved_stage, _select_inherited_sections(override_settings))
    # A global override such as train.steps=20 must not make an evaluation-only stage train.
    train_settings = stage.get("train")
    if isinstance(train_settings, dict) and train_settings.get("steps", train_settings.get("epochs")) == 0:
        return merge_settings(resolved_stage, {"train": {"steps": 0}})
    return resolved_stage


def _remove_built_in_learning_rate(stage: Any, override_settings: Any) -> None:
    """Unsets the learning rate of a `stage` in which the overrides enable LoRA, since it suits full fine-tuning."""
    overrides = dict(flatten_settings(override_settings)) if isinstance(override_settings, dict) else {}
    if overrides.get("lora.rank") and overrides.keys().isdisjoint(("train", "train.learning_rate")):
        stage["train"] = {key: value for key, value in stage.get("train", {}).items() if key != "learning_rate"}


def _remove_inherited_sampling(student: dict[str, Any], own_settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the stage `student` with beam search, unless its `own_settings` ask for sampling or reranking."""
    removed_keys = {"sample", "candidates"}.difference(own_settings.get("decode") or ())
    decode = {key: value for key, value in student.get("decode", {}).items() if key not in removed_keys}
    return student | {"decode": decode}


def _select_inherited_sections(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in INHERITED_SECTIONS if key in settings}
