"""The PyTorch code of a task, and the `radt5 predict` command that gives the same predictions."""

import shlex
from typing import Any, NamedTuple

from radt5_jax.config.schema import DecodeConfig
from radt5_jax.inference.export import make_generation_config
from radt5_jax.inference.seq2seq import make_search_config
from radt5_jax.inference.source import ModelSource
from radt5_jax.pipeline.model_card.templates import render_template
from radt5_jax.tasks import Task

USER_INDEX_FILE = "train.jsonl"  # Where the code looks for the reports that an export omits.

_DEFAULT_EXAMPLE_TEXT = "The heart is enlarged. There is no pleural effusion."
_EXAMPLE_TEXT_BY_FIELD = {
    "background": "Shortness of breath.",
    "hypothesis": "There is cardiomegaly.",
    "observation": "cardiomegaly",
    "sentence2": "Cardiomegaly without effusion.",
}


class TaskUsage(NamedTuple):
    """The card's section for one task."""

    task: Task
    snippet: str
    command: str
    is_search_replaced: bool  # The model samples or reranks by default, and `snippet` uses beam search.


def build_task_usage(source: ModelSource, task: Task, *, has_index: bool) -> TaskUsage:
    """Returns the usage of `task` for an export of `source`, which includes its retrieval index if `has_index`."""
    decode = source.settings.decode
    tokenizer = source.load_tokenizer()
    generation = None
    allowed_tokens = []
    if tokenizer.is_generative and (not task.labels or decode.labels == "generate"):
        search_config = make_search_config(task, decode, tokenizer)
        generation = _make_beam_search_arguments(search_config.config)
        allowed_tokens = [list(token_ids) for token_ids in search_config.allowed_tokens]
    truncate_length = source.settings.truncate.source
    fields = (*task.input_fields, "background") if task.background else task.input_fields
    snippet = render_template(
        "snippet.py.jinja",
        task=task,
        is_generative=tokenizer.is_generative,
        has_index=has_index,
        index_file=USER_INDEX_FILE,
        truncate_length=truncate_length and min(truncate_length, tokenizer.max_length),
        generation=generation,
        allowed_tokens=allowed_tokens,
        is_expected_value=task.is_numeric and decode.labels == "expected",
        example={field: _EXAMPLE_TEXT_BY_FIELD.get(field, _DEFAULT_EXAMPLE_TEXT) for field in fields},
    )

    command = ["radt5", "predict", ".", "FILE", "--task", task.name, "--out", "-", "compute.dtype=float32"]
    is_search_replaced = not task.labels and not task.slots and (decode.sample or decode.candidates > 1)
    if is_search_replaced:
        command += ["decode.sample=false", "decode.candidates=1"]
    if task.examples and not has_index:
        command.append(f"index={USER_INDEX_FILE}")
    return TaskUsage(task, snippet, shlex.join(command), is_search_replaced)


def _make_beam_search_arguments(config: DecodeConfig) -> dict[str, Any]:
    """Returns arguments of transformers' `generate` that override every search setting of `generation_config.json`."""
    defaults = {"do_sample": False, "length_penalty": 1.0, "early_stopping": False}
    return defaults | make_generation_config(config.model_copy(update={"sample": False}))
