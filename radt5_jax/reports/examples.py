"""Selects the worst predictions for the HTML report, and marks their flagged spans. These contain report text."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from radt5_jax.clinical.facts import Flag
from radt5_jax.evaluation.clinical import flag_summaries, is_impression_task
from radt5_jax.evaluation.metrics import make_task_metric
from radt5_jax.evaluation.predictions import parse_label_indices, parse_numbers, stack_probabilities
from radt5_jax.tasks import Record, Task

MAX_EXAMPLES = 8


class TextSpan(NamedTuple):
    """A substring of a prediction, and the comma-separated kinds of the flags that cover it."""

    text: str
    flag_kinds: str


@dataclass(frozen=True)
class Example:
    """One prediction with its reference, as the report displays it."""

    id: str
    fields: dict[str, str]  # The inputs and the target.
    prediction_spans: list[TextSpan]
    score_text: str  # Such as "ROUGE-L 0.25". Empty if the example has no score.


class _ExampleScores(NamedTuple):
    """Per-example values to display and to rank by."""

    name: str
    values: np.ndarray  # NaN where undefined.
    severities: np.ndarray  # Positive for an incorrect prediction, and larger for a worse one.


def select_worst_examples(task: Task, predictions: Sequence[Record], references: Sequence[Record]) -> list[Example]:
    """Returns up to MAX_EXAMPLES of the worst `predictions`, which are in the order of `references`.

    Flagged summaries rank first, then low ROUGE-L. Incorrect labels rank by confidence, and numbers by absolute error.
    """
    outputs = [str(prediction["prediction"]) for prediction in predictions]
    flags = flag_summaries(task, outputs, references) if is_impression_task(task) else [[] for _ in outputs]
    scores = _score_examples(task, predictions, references)
    indices = [index for index in range(len(outputs)) if flags[index] or scores.severities[index] > 0]
    indices.sort(key=lambda index: (not flags[index], -scores.severities[index]))
    return [
        Example(
            id=references[index]["id"],
            fields={field: str(references[index][field]) for field in (*task.input_fields, task.target)},
            prediction_spans=split_at_flags(outputs[index], flags[index]),
            score_text="" if np.isnan(scores.values[index]) else f"{scores.name} {scores.values[index]:.2f}",
        )
        for index in indices[:MAX_EXAMPLES]
    ]


def split_at_flags(text: str, flags: Sequence[Flag]) -> list[TextSpan]:
    """Returns `text` split at every start and end of `flags`, which may overlap."""
    offsets = sorted({0, len(text), *(flag.start for flag in flags), *(flag.end for flag in flags)})
    spans = []
    for start, end in pairwise(offsets):
        kinds = {flag.kind for flag in flags if flag.start <= start < flag.end}
        spans.append(TextSpan(text[start:end], ", ".join(sorted(kinds))))
    return spans


def _score_examples(task: Task, predictions: Sequence[Record], references: Sequence[Record]) -> _ExampleScores:
    if not task.labels:
        metric = make_task_metric(task, predictions, references, primary_only=True)
        values = metric.reducer(metric.statistics)["accuracy" if task.slots else "rougeL"]
        return _ExampleScores("accuracy" if task.slots else "ROUGE-L", values, severities=1 - values)

    outputs = [prediction["prediction"] for prediction in predictions]
    targets = [reference[task.target] for reference in references]
    if task.is_numeric:
        errors = np.abs(parse_numbers(outputs) - targets)
        return _ExampleScores("absolute error", errors, severities=np.nan_to_num(errors, nan=np.inf))

    probabilities = stack_probabilities(task, predictions)
    confidence = np.full(len(targets), np.nan) if probabilities is None else probabilities.max(1)
    is_incorrect = parse_label_indices(task, outputs) != parse_label_indices(task, targets)
    return _ExampleScores("confidence", confidence, severities=is_incorrect * np.nan_to_num(confidence, nan=1))
