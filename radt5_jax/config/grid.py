"""Expands a recipe's `grid` into one member run for each combination of its values."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from radt5_jax.config.overrides import flatten_settings
from radt5_jax.errors import UserError

MAX_GRID_MEMBERS = 1000

_GRID_SYNTAX_HINT = "a grid maps each setting to a list, as in seed: [0, 1, 2]"


def expand_grid(grids: Sequence[Any], fixed_settings: dict[str, Any]) -> dict[str, list[str]]:
    """Returns the `key=value` overrides of each grid member, by member name.

    Later `grids` take precedence, and a key in `fixed_settings` is not varied. Raises UserError if a grid is
    malformed, repeats a value, or has more than MAX_GRID_MEMBERS members.
    """
    fixed_keys = {key for key, _ in flatten_settings(fixed_settings)}
    axes = {key: values for key, values in _merge_grids(grids).items() if key not in fixed_keys}
    if not axes:
        return {}
    member_count = math.prod(len(values) for values in axes.values())
    if member_count > MAX_GRID_MEMBERS:
        raise UserError(f"the grid has {member_count:,} members, which exceeds the limit of {MAX_GRID_MEMBERS:,}")
    members = {}
    for combination in itertools.product(*axes.values()):
        settings = dict(zip(axes, combination, strict=True))
        members[_format_member_name(settings)] = [_format_override(key, value) for key, value in settings.items()]
    if len({name.casefold() for name in members}) < member_count:
        raise UserError("two grid members would have the same name, because a list in `grid` repeats a value")
    return members


def _merge_grids(grids: Sequence[Any]) -> dict[str, list[Any]]:
    axes: dict[str, Any] = {}
    for grid in grids:
        if not isinstance(grid, dict):
            raise UserError(f"grid={grid!r}: {_GRID_SYNTAX_HINT}")
        axes.update(flatten_settings(grid))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"grid.{key}={values!r}: {_GRID_SYNTAX_HINT}")
    return axes


def _format_override(key: str, value: Any) -> str:
    return f"{key}={value if key == 'model' else json.dumps(value)}"


def _format_member_name(settings: Mapping[str, Any]) -> str:
    """Returns a directory name such as `google-t5-t5-small_learning_rate-0.001`."""
    parts = []
    for key, value in settings.items():
        if key == "model":
            parts.append("-".join(str(value).split("/")[-2:]))
        else:
            parts.append(f"{key.split('.')[-1]}-{value}")
    return re.sub(r"[^\w.]+", "-", "_".join(parts)).strip(".-")
