"""`ConfigSection`, the base class of a recipe's sections, and their validation."""

import difflib
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from radt5_jax.errors import UserError


@dataclass(frozen=True)
class IfAbsent:
    """Annotates a key with the `value` that it takes in stored settings that predate it, whatever its default is."""

    value: Any


class ConfigSection(BaseModel):
    """An immutable section of a recipe. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                matches = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"did you mean {matches[0]!r}?" if matches else f"valid keys: {', '.join(cls.model_fields)}"
                raise ValueError(f"unknown key {key!r}; {hint}")
        return values

    @model_validator(mode="before")
    @classmethod
    def _add_absent_keys(cls, values: Any, info: ValidationInfo) -> Any:
        if not (isinstance(values, dict) and info.context and info.context["is_stored"]):
            return values
        absent_values = {
            key: annotation.value
            for key, field in cls.model_fields.items()
            for annotation in field.metadata
            if isinstance(annotation, IfAbsent)
        }
        return absent_values | values


def validate_config[SectionT: ConfigSection](
    section_type: type[SectionT], settings: Any, origin: str, *, is_stored: bool = False
) -> SectionT:
    """Returns `settings` as a `section_type`. Raises UserError with `origin`, the first invalid key and the cause.

    If `is_stored`, the settings are from a run or an export, and a key that they lack takes its `IfAbsent` value.
    """
    try:
        return section_type.model_validate(settings, context={"is_stored": is_stored})
    except ValidationError as error:
        first_error = error.errors()[0]
        dotted_key = ".".join(str(part) for part in first_error["loc"])
        cause = first_error["msg"].removeprefix("Value error, ")
        if isinstance(first_error["input"], bool) and first_error["type"] == "string_type":
            cause = "YAML parses an unquoted yes, no, on or off as a boolean; put it in quotes"
        raise UserError(": ".join(filter(None, (origin, dotted_key, cause)))) from None
