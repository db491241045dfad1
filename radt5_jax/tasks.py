"""Task definitions: the fields, prompt, target, label set and metrics of each task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import Formatter
from typing import Any, NamedTuple

from radt5_jax.clinical.identifiers import replace_identifiers
from radt5_jax.clinical.observations import ONE_PASS_SLOTS
from radt5_jax.errors import UserError

Record = dict[str, Any]
RETRIEVED_FIELD = "retrieved examples"  # The record field that holds a list of `RetrievedExample`.


class RetrievedExample(NamedTuple):
    """An impression from the training reports that are nearest to a record."""

    text: str
    cosine: float  # The cosine similarity of the nearest report with this impression.
    weight: float  # This impression's fraction of the total weight of all neighbors.


@dataclass(frozen=True)
class Task:
    """Defines how a record is converted to the model's source and target text."""

    name: str
    prompt: str  # A `str.format` template over the record's fields.
    target: str  # The name of the field that holds the target.
    labels: tuple[str, ...] = ()  # Empty for a free-text target.
    aliases: Mapping[str, str] = field(default_factory=dict)  # Lower-case alternative spelling -> label.
    is_numeric: bool = False  # The target is a number, and `labels` are evenly spaced over its range.
    slots: tuple[tuple[str, tuple[str, ...]], ...] = ()  # (name, allowed values); the target lists a value per name.
    is_unlabelled: bool = False  # It trains by span corruption of `target`, and is neither predicted nor scored.
    # The next three fields are set from the recipe's `context` section, and are named after its keys.
    background: bool = False  # Whether to append the record's background, if it has one, to the prompt.
    examples: int = 0  # The number of retrieved examples to append after that.
    replace_identifiers: bool = False  # Whether `prepare_records` replaces identifiers with placeholders.

    @cached_property
    def input_fields(self) -> tuple[str, ...]:
        """The names of the fields in `prompt`, in order of first use."""
        return tuple(dict.fromkeys(name for _, name, _, _ in Formatter().parse(self.prompt) if name))

    @property
    def has_classes(self) -> bool:
        """Whether this is a classification task. The labels of a numeric task are points on a scale, not classes."""
        return bool(self.labels) and not self.is_numeric

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the headline metrics. The first is used to select checkpoints."""
        if self.is_numeric:
            return ("pearson",)
        if self.slots:
            return ("accuracy", "micro_f1")
        if self.labels:
            return ("accuracy", "macro_f1")
        return ("rouge2", "rouge1", "rougeL")

    @cached_property
    def text_fields(self) -> list[str]:
        """`input_fields` with `premise` first, which is the order for models that take no prompt."""
        return sorted(self.input_fields, key=lambda name: name != "premise")

    def prepare_records(self, records: Sequence[Record]) -> list[Record]:
        """Returns `records` as the model reads them: copies with placeholders if `replace_identifiers` is set."""
        if not self.replace_identifiers:
            return list(records)
        return [self.replace_record_identifiers(record) for record in records]

    def replace_record_identifiers(self, record: Record) -> Record:
        """Returns a copy of `record` with placeholders in its inputs, its background and a free-text target."""
        names = [*self.input_fields, "background"]
        if not self.labels and not self.slots:
            names.append(self.target)
        return record | {name: replace_identifiers(record[name]) for name in names if isinstance(record.get(name), str)}

    def get_texts(self, record: Record) -> list[str]:
        """Returns the values of `text_fields` in `record`."""
        return [record[name] for name in self.text_fields]

    def format_source(self, record: Record) -> str:
        """Returns the prompt for `record`, followed by its background and retrieved examples if they are enabled."""
        text = self.prompt.format_map(record)
        if self.background and record.get("background"):
            text += f" background: {record['background']}"
        if self.examples:
            for example in record.get(RETRIEVED_FIELD, ())[: self.examples]:
                similarity_percent = 10 * round(10 * example.cosine)
                text += f" similar {similarity_percent}: {example.text}"
        return text

    def format_target(self, record: Record) -> str:
        """Returns the target text of `record`. A numeric target is rounded to the nearest label, with ties going up."""
        if not self.is_numeric:
            return str(record[self.target])
        minimum = float(self.labels[0])
        maximum = float(self.labels[-1])
        position = (record[self.target] - minimum) * (len(self.labels) - 1) / (maximum - minimum)
        return self.labels[math.floor(round(position, 9) + 0.5)]


def _build_binary_aliases(positive_label: str, negative_label: str) -> dict[str, str]:
    positive_aliases = dict.fromkeys(("1", "true", "yes"), positive_label)
    negative_aliases = dict.fromkeys(("0", "false", "no", negative_label.replace("_", " ")), negative_label)
    return positive_aliases | negative_aliases


_BUILTIN_TASKS = (
    Task(name="summarize", prompt="summarize: {findings}", target="impression"),
    Task(
        name="nli",
        prompt="mnli hypothesis: {hypothesis} premise: {premise}",
        target="label",
        labels=("entailment", "neutral", "contradiction"),
    ),
    Task(
        name="sts",
        prompt="stsb sentence1: {sentence1} sentence2: {sentence2}",
        target="score",
        labels=tuple(f"{index / 5:.1f}" for index in range(26)),  # 0.0 to 5.0 in steps of 0.2.
        is_numeric=True,
    ),
    Task(
        name="paraphrase",
        prompt="mrpc sentence1: {sentence1} sentence2: {sentence2}",
        target="label",
        labels=("not_equivalent", "equivalent"),
        aliases=_build_binary_aliases("equivalent", "not_equivalent"),
    ),
    Task(
        name="chex",
        prompt="chex hypothesis: {observation} premise: {text}",
        target="label",
        labels=("blank", "positive", "negative", "uncertain"),
    ),
    Task(name="chex_all", prompt="chex all: {text}", target="labels", slots=ONE_PASS_SLOTS),
    Task(
        name="rqe",
        prompt="rte sentence1: {premise} sentence2: {hypothesis}",  # T5 was pretrained on this two-class prompt.
        target="label",
        labels=("not_entailment", "entailment"),
        aliases=_build_binary_aliases("entailment", "not_entailment"),
    ),
    Task(name="denoise", prompt="{text}", target="text", is_unlabelled=True),
)
TASKS = {task.name: task for task in _BUILTIN_TASKS}


def get_task(name: str, tasks: Mapping[str, Task] = TASKS, *, allow_unlabelled: bool = False) -> Task:
    """Returns the task `name`. Raises UserError if `tasks` lacks it, or if it is unlabelled and that is not allowed."""
    allowed_names = [task_name for task_name, task in tasks.items() if allow_unlabelled or not task.is_unlabelled]
    if name not in tasks:
        raise UserError(f"unknown task {name!r}; choose from {', '.join(allowed_names)}")
    if name not in allowed_names:
        raise UserError(
            f"{name} only pretrains a model, and has no predictions; choose from {', '.join(allowed_names)}"
        )
    return tasks[name]
