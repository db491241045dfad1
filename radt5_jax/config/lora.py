"""The `lora` section of a recipe."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from radt5_jax.config.section import ConfigSection

LoraTarget = Literal["q", "k", "v", "o", "wi", "wo"]  # The attention's four kernels, and the MLP's input and output.


class LoraConfig(ConfigSection):
    """Low-rank adaptation (Hu et al., 2021) of the kernels in `targets`. A `rank` of 0 disables it."""

    rank: int = Field(0, ge=0, le=1024)
    alpha: float | None = Field(None, gt=0)
    targets: tuple[LoraTarget, ...] = Field(get_args(LoraTarget), min_length=1)

    @property
    def effective_alpha(self) -> float:
        """`alpha`, which defaults to twice the rank. An update is the product of its factors times alpha / rank."""
        return self.alpha or 2.0 * self.rank

    @model_validator(mode="after")
    def _validate_rank(self) -> Self:
        if "rank" not in self.model_fields_set and self.model_dump(exclude_defaults=True):
            raise ValueError("alpha and targets require a rank, such as lora.rank=8")
        return self
