"""The rules for continuing a stored run: which settings it passes on, which may change, and which may not."""

from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

from radt5_jax.artifacts.runs import Run
from radt5_jax.config.loading import INHERITED_SECTIONS
from radt5_jax.config.overrides import flatten_settings, merge_settings
from radt5_jax.config.schema import Recipe
from radt5_jax.config.section import validate_config

# Each pattern matches a dotted key of the recipe, and the same key within a stage. A key that matches none of them
# is inherited from the stored run, and must not change.

# They describe one start of the run, such as its hardware, so they may change and are not inherited.
_TRANSIENT_KEYS = (
    "mesh.*",
    "compute.attention",
    "train.accumulate",
    "train.remat",
    "decode.batch_size",
    "trackers",
    "columns.*",  # The data fingerprints cover the effect of these two.
    "sources.*",
)
# They may change, and a finished stage is then scored again.
_SCORING_KEYS = ("decode.*", "compute.quantize")
# They may change, and a finished stage stays as it is unless it has other files to score.
_MUTABLE_KEYS = (
    "evaluate",
    "compute.dtype",
    "train.log_every",
    "train.eval_every",
    "train.checkpoint_every",
    "train.checkpoint_minutes",
)


def list_explicit_keys(recipe: Recipe) -> list[str]:
    """Returns the dotted keys that the file or the overrides of `recipe` set."""
    return [key for key, _ in flatten_settings(_dump_explicit_settings(recipe))]


def inherit_settings(recipe: Recipe, stored_run: Run | None) -> Recipe:
    """Returns `recipe` with the value in `stored_run` for each key that neither it nor the run's last start set.

    An inherited key is in `model_fields_set`, and so is not given a default later.
    """
    inherited: dict[str, Any] = {}
    if stored_run:
        explicit_keys = set(stored_run.manifest.get("explicit_keys", ()))  # Release 0.1 did not store them.
        settings = stored_run.recipe.model_dump(exclude={"tasks", "sources"})
        settings["stages"] = {name: settings["stages"].get(name, {}) for name in recipe.stages}
        inherited = _remove_keys(settings, lambda key: key in explicit_keys or _has_match(key, _TRANSIENT_KEYS))
    return validate_config(Recipe, merge_settings(inherited, _dump_explicit_settings(recipe)), "the recipe")


def list_setting_differences(stored_recipe: Recipe, recipe: Recipe) -> list[str]:
    """Returns a message for each setting of `stored_recipe` that must not change and differs in `recipe`.

    `recipe` may have additional stages and tasks.
    """
    if removed_stages := [name for name in stored_recipe.stages if name not in recipe.stages]:
        return [f"the stage {name} is now absent" for name in removed_stages]
    return [
        f"{key} was {stored_value}, and is now {value}"
        for key, stored_value, value in _iterate_changes(stored_recipe, recipe)
        if not _has_match(key, (*_TRANSIENT_KEYS, *_SCORING_KEYS, *_MUTABLE_KEYS))
    ]


def list_data_differences(stored_data: dict[str, Any], data: dict[str, Any], used_keys: Collection[str]) -> list[str]:
    """Returns a message for each train or dev file whose fingerprint in `data` differs from that in `stored_data`.

    A file that only `data` has is a difference if it is in `used_keys`.
    """

    def describe_file(fingerprint: dict[str, Any] | None) -> str:
        return f"{fingerprint['records']} records (checksum {fingerprint['sha256'][:8]})" if fingerprint else "absent"

    return [
        f"the data {key} was {describe_file(stored_data.get(key))}, and is now {describe_file(data.get(key))}"
        for key in dict.fromkeys((*stored_data, *used_keys))
        if "/test" not in key and stored_data.get(key) != data.get(key)
    ]


def list_rescored_stages(stored_recipe: Recipe, recipe: Recipe) -> list[str]:
    """Returns the stages of `stored_recipe` that `recipe` scores with other settings."""
    changed_keys = [
        key
        for key, _, _ in _iterate_changes(stored_recipe, recipe)
        if _has_match(key, _SCORING_KEYS) and not _has_match(key, _TRANSIENT_KEYS)
    ]
    return [
        name
        for name in stored_recipe.stages
        if any(key.startswith(f"stages.{name}.") or not key.startswith("stages.") for key in changed_keys)
    ]


def _iterate_changes(stored_recipe: Recipe, recipe: Recipe) -> Iterator[tuple[str, Any, Any]]:
    """Yields each key of `stored_recipe` that differs in `recipe`, with its old and its new value."""
    settings = dict(_iterate_effective_settings(recipe))
    for key, stored_value in _iterate_effective_settings(stored_recipe):
        if (value := settings.get(key, "absent")) != stored_value:
            yield key, stored_value, value


def _iterate_effective_settings(recipe: Recipe) -> Iterator[tuple[str, Any]]:
    """Omits the top-level sections that only hold the defaults of the stages."""
    return flatten_settings(recipe.model_dump(exclude=set(INHERITED_SECTIONS)))


def _dump_explicit_settings(recipe: Recipe) -> dict[str, Any]:
    settings = recipe.model_dump(exclude_unset=True)
    for stage in settings["stages"].values():
        if not stage.get("corpora"):  # `corpora: null` asks for the default.
            stage.pop("corpora", None)
    return settings


def _has_match(key: str, patterns: Collection[str]) -> bool:
    key_in_stage = key.split(".", 2)[-1] if key.startswith("stages.") else key
    return any(fnmatchcase(key_in_stage, pattern) for pattern in patterns)


def _remove_keys(settings: dict[str, Any], is_removed: Callable[[str], bool], prefix: str = "") -> dict[str, Any]:
    """Returns the nested `settings` without the leaves whose dotted key `is_removed` accepts."""
    retained = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            retained[key] = _remove_keys(value, is_removed, f"{prefix}{key}.")
        elif not is_removed(f"{prefix}{key}"):
            retained[key] = value
    return retained
