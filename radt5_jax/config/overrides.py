"""Parses YAML and `key=value` overrides into nested dictionaries, and merges them."""

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from radt5_jax.errors import UserError

# Each value takes precedence over its key within one section, so overriding the key must remove the value.
_SUPERSEDING_KEYS = {"epochs": "steps", "warmup_fraction": "warmup_steps"}
_PATH_KEYS = ("model", "index")  # Their values are paths, and are not parsed as YAML.


def merge_settings(base: Any, override: Any) -> Any:
    """Returns `base` recursively updated with `override`, or `override` if either is not a dictionary."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    removed_keys = {_SUPERSEDING_KEYS[key] for key in override if key in _SUPERSEDING_KEYS}
    retained = {key: value for key, value in base.items() if key not in removed_keys}
    return retained | {key: merge_settings(base.get(key), value) for key, value in override.items()}


def flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the dotted key and the value of each leaf of the nested `settings`."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Returns `dotted.key=value` strings as a nested dictionary. Raises UserError if one is malformed."""
    settings: dict[str, Any] = {}
    for override in overrides:
        dotted_key, separator, value = override.partition("=")
        if not separator:
            raise UserError(f"override {override!r} is not of the form key=value")
        *parent_keys, key = dotted_key.strip().split(".")
        section = settings
        for parent_key in parent_keys:
            if not isinstance(section.get(parent_key), dict):
                section[parent_key] = {}
            section = section[parent_key]
        section[key] = value if dotted_key in _PATH_KEYS else parse_yaml(value, dotted_key)
    return settings


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, for which PyYAML would silently drop a stage or a setting."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = []
        for key_node, _ in node.value:
            if key_node.value in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key {key_node.value!r}", problem_mark=key_node.start_mark
                )
            seen_keys.append(key_node.value)
        return super().construct_mapping(node, deep)


def parse_yaml(content: str | bytes, origin: str) -> Any:
    """Returns the parsed YAML `content`. Raises UserError, naming `origin`, if it is invalid or repeats a key."""
    try:
        return yaml.load(content, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{origin}, line {line_number}: {error.problem}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text") from None
