"""The `distill` section of a stage."""

from typing import Self

from pydantic import Field, model_validator

from radt5_jax.config.section import ConfigSection


class DistillConfig(ConfigSection):
    """Sequence-level distillation (Kim and Rush, 2016) from `teacher`, an earlier stage or a MODEL."""

    teacher: str | None = Field(None, min_length=1)
    overrides: tuple[str, ...] = ()  # KEY=VALUE settings of the teacher, as for `radt5 predict`.
    references: bool = True  # Whether a labelled record keeps its own target, beside the teacher's.
    unlabelled: bool = True  # Whether the teacher also summarizes the findings in the train files of `denoise`.

    @model_validator(mode="after")
    def _validate_teacher(self) -> Self:
        if self.teacher is None and self.model_dump(exclude_defaults=True):
            raise ValueError("requires `teacher`, the name of an earlier stage or a model")
        return self
