"""The typed sections of a recipe. docs/recipes.md describes each key.

Annotate each new key with `IfAbsent`, the value under which the runs and exports that lack the key were written.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from string import Formatter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from radt5_jax.config.distill import DistillConfig
from radt5_jax.config.lora import LoraConfig
from radt5_jax.config.overrides import merge_settings, parse_overrides
from radt5_jax.config.section import ConfigSection, IfAbsent, validate_config
from radt5_jax.tasks import TASKS, Task

MAX_SOURCE_TOKENS = 2048
MAX_TARGET_TOKENS = 512
MAX_EPOCHS = 100_000
MAX_EXAMPLES = 200_000_000  # Over all epochs of a stage, whose batch plan is in memory.
_DIRECTORY_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w-]*")


class TrainConfig(ConfigSection):
    """The optimizer, schedule, batching and checkpointing of a stage. `steps` takes precedence over `epochs`."""

    epochs: float = Field(1.0, ge=0, le=MAX_EPOCHS)
    steps: int | None = Field(None, ge=0, le=MAX_EXAMPLES)
    batch_size: int = Field(32, gt=0, le=MAX_EXAMPLES)
    optimizer: Literal["adamw", "adafactor"] = "adamw"
    # Whether Adafactor multiplies each update by the root mean square of its parameter.
    scale_by_parameter_rms: Annotated[bool, IfAbsent(True)] = False
    learning_rate: float = Field(3e-4, gt=0)
    warmup_steps: int | None = Field(None, ge=0)
    warmup_fraction: float = Field(0.05, ge=0, le=1)
    decay: Literal["linear", "cosine", "rsqrt", "constant"] = "linear"
    weight_decay: float = Field(0.01, ge=0)
    clip_norm: float | None = Field(1.0, gt=0)
    dropout: float = Field(0.1, ge=0, lt=1)
    packing: bool = True
    max_buckets: int = Field(4, gt=0)
    keep: Literal["best", "last"] = "best"
    early_stopping_evals: Annotated[int | None, IfAbsent(None)] = Field(None, gt=0)
    accumulate: int = Field(1, gt=0)
    remat: bool = False
    log_every: int = Field(10, gt=0)
    eval_every: int | None = Field(None, gt=0)
    checkpoint_every: int = Field(1000, gt=0)
    checkpoint_minutes: float = Field(15.0, gt=0)


class DecodeConfig(ConfigSection):
    """Search, sampling and reranking settings."""

    beams: int = Field(4, gt=0, le=64)
    # Includes the start token, as in transformers. Unless a recipe sets it, a run raises it to fit its targets.
    max_length: int = Field(200, ge=2, le=MAX_TARGET_TOKENS + 1)
    min_length: int = Field(0, ge=0)
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False
    no_repeat_ngram_size: int = Field(0, ge=0)
    labels: Literal["score", "expected", "generate"] = "score"
    batch_size: int | None = Field(None, gt=0)
    sample: bool = False
    temperature: float = Field(1.0, gt=0)
    top_k: int | None = Field(50, gt=0)
    top_p: float = Field(1.0, gt=0, le=1)
    seed: int = Field(0, ge=0, lt=2**32)
    candidates: int = Field(1, gt=0, le=64)
    consensus_weight: float = Field(1.0, ge=0)
    example_weight: float = Field(0.0, ge=0, le=1)
    label_weight: float = Field(0.0, ge=0)
    fact_weight: float = Field(0.0, ge=0)
    quality: bool = False


class ContextConfig(ConfigSection):
    """How a record becomes a prompt: the context that follows the findings, and the replacement of identifiers."""

    background: bool = False
    examples: int = Field(0, ge=0, le=16)
    # Unless a recipe sets it, a run enables it if its data was imported with placeholders.
    replace_identifiers: Annotated[bool, IfAbsent(False)] = False


class VocabularyConfig(ConfigSection):
    """Whether a run fits the base model's vocabulary to its train files."""

    adapt: bool = False


class RiskConfig(ConfigSection):
    """Minimum risk training. A `weight` of 0 disables it."""

    weight: float = Field(0.0, ge=0, le=1)
    metric: Literal["rouge", "labels"] = "rouge"
    candidates: int = Field(4, ge=2, le=16)


class MixtureConfig(ConfigSection):
    """The sampling rates of a stage's tasks."""

    cap: int | None = Field(None, gt=0)
    temperature: float = Field(1.0, gt=0)
    replay_ratio: float = Field(1.0, gt=0, le=100)


class TruncateConfig(ConfigSection):
    """Maximum lengths in tokens. With None, a record over the model's limit is an error."""

    source: int | None = Field(None, ge=2, le=MAX_SOURCE_TOKENS)
    target: int | None = Field(None, ge=2, le=MAX_TARGET_TOKENS)


class MeshConfig(ConfigSection):
    """The sizes of the device mesh's axes. The remaining devices form the data-parallel axis."""

    fsdp: int = Field(1, gt=0)
    tensor: int = Field(1, gt=0)


class ComputeConfig(ConfigSection):
    """The dtype of activations, the attention implementation, and the quantization of weights."""

    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    attention: Literal["auto", "einsum", "triton", "cudnn"] = "auto"
    quantize: Annotated[Literal["none", "int8"], IfAbsent("none")] = "none"  # Applies only to prediction.

    @field_validator("dtype", mode="before")
    @classmethod
    def _validate_dtype(cls, dtype: Any) -> Any:
        if dtype in ("float16", "fp16", "half"):
            raise ValueError(f"{dtype} is not supported, because T5's activations overflow it; use bfloat16")
        return dtype


class TaskConfig(ConfigSection):
    """A user-defined task: a prompt template, the target field and an optional label set."""

    prompt: str
    target: str
    labels: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _validate_prompt(self) -> Self:
        placeholders = [
            (field_name, format_spec or conversion)
            for _, field_name, format_spec, conversion in Formatter().parse(self.prompt)
            if field_name is not None
        ]
        if not placeholders or any(modifier or not name.isidentifier() for name, modifier in placeholders):
            raise ValueError(f"prompt={self.prompt!r} must use plain field names in braces, as in 'triage: {{text}}'")
        if any(name == self.target for name, _ in placeholders):
            raise ValueError(f"prompt={self.prompt!r} must not contain the target field {self.target!r}")
        return self

    @model_validator(mode="after")
    def _validate_labels(self) -> Self:
        distinct_labels = {label.strip().casefold() for label in self.labels}
        if len(self.labels) == 1 or len(distinct_labels) < len(self.labels):
            raise ValueError(f"labels={list(self.labels)} must have two or more labels that differ in more than case")
        return self


class SourceConfig(ConfigSection):
    """A Hugging Face or TensorFlow Datasets split that serves as a training corpus of `task`."""

    task: str
    uri: str
    split: str = "train"
    columns: dict[str, str] = Field(default_factory=dict)


class StageConfig(ConfigSection):
    """One stage. Its `train`, `decode`, `mixture`, `truncate`, `risk` and `lora` sections default to the recipe's."""

    init: str | None = None
    tasks: tuple[str, ...] = ()
    replay: tuple[str, ...] = ()
    corpora: tuple[str, ...] | None = None
    evaluate: tuple[str, ...] | None = None
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    mixture: MixtureConfig = MixtureConfig()
    truncate: TruncateConfig = TruncateConfig()
    risk: RiskConfig = RiskConfig()
    lora: Annotated[LoraConfig, IfAbsent({"rank": 0})] = LoraConfig()
    distill: Annotated[DistillConfig, IfAbsent({"teacher": None})] = DistillConfig()

    @property
    def mixed_tasks(self) -> tuple[str, ...]:
        """The tasks in the training mixture, with the replay tasks last."""
        return (*self.tasks, *self.replay)

    @property
    def is_training_stage(self) -> bool:
        """Whether the stage updates the weights. Otherwise it only evaluates."""
        duration = self.train.epochs if self.train.steps is None else self.train.steps
        return bool(self.tasks) and duration > 0

    @property
    def distilled_tasks(self) -> tuple[str, ...]:
        """The tasks that the stage learns from its teacher. Replayed tasks keep their references."""
        has_teacher = self.distill.teacher and self.is_training_stage
        return tuple(task for task in self.tasks if task != "denoise") if has_teacher else ()

    @property
    def uses_unlabelled_findings(self) -> bool:
        """Whether the stage's teacher also summarizes findings that have no impression."""
        return self.distill.unlabelled and "summarize" in self.distilled_tasks


class Recipe(ConfigSection):
    """A base model and the stages that train and evaluate it, in order."""

    model: str
    seed: int = Field(0, ge=0, lt=2**32)
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    mixture: MixtureConfig = MixtureConfig()
    truncate: TruncateConfig = TruncateConfig()
    risk: RiskConfig = RiskConfig()
    lora: Annotated[LoraConfig, IfAbsent({"rank": 0})] = LoraConfig()
    context: ContextConfig = ContextConfig()
    vocabulary: Annotated[VocabularyConfig, IfAbsent({"adapt": False})] = VocabularyConfig()
    mesh: MeshConfig = MeshConfig()
    compute: ComputeConfig = ComputeConfig()
    tasks: dict[str, TaskConfig] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    sources: dict[str, SourceConfig] = Field(default_factory=dict)
    trackers: Annotated[tuple[Literal["mlflow", "wandb"], ...], IfAbsent(())] = ()
    stages: dict[str, StageConfig] = Field(min_length=1)

    @property
    def all_tasks(self) -> dict[str, Task]:
        """The built-in and user-defined tasks, by name."""
        return build_tasks(self.tasks, self.context)

    @property
    def used_tasks(self) -> list[str]:
        """The names of the tasks that any stage trains on or evaluates, in order of first use."""
        names = (name for stage in self.stages.values() for name in (*stage.mixed_tasks, *(stage.evaluate or ())))
        return list(dict.fromkeys(names))

    def is_student(self, stage_name: str) -> bool:
        """Returns whether the stage, or one that it is initialized from, has a teacher."""
        stage = self.stages[stage_name]
        return bool(stage.distill.teacher) or (stage.init is not None and self.is_student(stage.init))

    def get_stage_context(self, stage_name: str) -> ContextConfig:
        """Returns `context`, without retrieved examples if the stage is a student."""
        return self.context.model_copy(update={"examples": 0}) if self.is_student(stage_name) else self.context

    @model_validator(mode="after")
    def _validate_directory_names(self) -> Self:
        for name in (*self.stages, *self.tasks, *self.sources):
            if not _DIRECTORY_NAME_PATTERN.fullmatch(name):
                raise ValueError(f"{name!r} is not a valid directory name; use letters, digits, '_' and '-'")
        if len({name.casefold() for name in self.stages}) < len(self.stages):
            raise ValueError(f"two of the stage names {', '.join(self.stages)} differ only in case")
        return self

    @model_validator(mode="after")
    def _validate_task_names(self) -> Self:
        for name in (*self.used_tasks, *(source.task for source in self.sources.values())):
            if name not in self.all_tasks:
                raise ValueError(
                    f"unknown task {name!r}; choose from {', '.join(self.all_tasks)}, or define it under `tasks`"
                )
        if not self.used_tasks:
            raise ValueError("no stage lists a task under `tasks` or `evaluate`")
        return self

    @model_validator(mode="after")
    def _validate_stages(self) -> Self:
        earlier_stages = set()
        for name, stage in self.stages.items():
            if stage.init is not None and stage.init not in earlier_stages:
                raise ValueError(f"stage {name!r} has init={stage.init!r}, which is not an earlier stage")
            if len(set(stage.mixed_tasks)) < len(stage.mixed_tasks):
                raise ValueError(f"stage {name!r} repeats a task in `tasks` and `replay`: {list(stage.mixed_tasks)}")
            if stage.replay and not stage.tasks:
                raise ValueError(f"stage {name!r} has `replay` but no `tasks`")
            teacher = stage.distill.teacher
            if teacher in self.stages and teacher not in earlier_stages:
                raise ValueError(f"stage {name!r} has distill.teacher={teacher!r}, which is not an earlier stage")
            if teacher and set(stage.tasks) <= {"denoise"}:
                raise ValueError(f"stage {name!r} has `distill`, but no task under `tasks` that a teacher can predict")
            earlier_stages.add(name)
        return self


class PredictConfig(ConfigSection):
    """The inference settings of a model. A run and an export each store their own."""

    decode: DecodeConfig = DecodeConfig()
    truncate: TruncateConfig = TruncateConfig()
    mesh: MeshConfig = MeshConfig()
    compute: ComputeConfig = ComputeConfig()
    tasks: dict[str, TaskConfig] = Field(default_factory=dict)
    context: ContextConfig = ContextConfig()
    index: str | None = None  # A file of reports that replaces the model's own retrieval index.

    @property
    def all_tasks(self) -> dict[str, Task]:
        """The built-in and user-defined tasks, by name."""
        return build_tasks(self.tasks, self.context)


class ProbeConfig(ConfigSection):
    """The settings of `radt5 probe`. `width` and `train` apply only to InferSent."""

    seed: int = Field(0, ge=0, lt=2**32)
    corpora: tuple[str, ...] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    width: int = Field(1024, gt=0, le=4096)
    train: TrainConfig = TrainConfig(epochs=5, batch_size=64, learning_rate=1e-3, max_buckets=2, log_every=50)


def build_tasks(task_configs: Mapping[str, TaskConfig], context: ContextConfig) -> dict[str, Task]:
    """Returns the built-in tasks and those in `task_configs` by name, with `context` applied."""
    tasks = TASKS | {
        name: Task(name, config.prompt, config.target, config.labels) for name, config in task_configs.items()
    }
    tasks["summarize"] = replace(tasks["summarize"], background=context.background, examples=context.examples)
    return {name: replace(task, replace_identifiers=context.replace_identifiers) for name, task in tasks.items()}


def apply_overrides[SectionT: ConfigSection](section: SectionT, overrides: Sequence[str]) -> SectionT:
    """Returns a copy of `section` with the `key=value` `overrides`. Raises UserError if one is invalid."""
    settings = merge_settings(section.model_dump(), parse_overrides(overrides))
    return validate_config(type(section), settings, "the command line")
