"""Word-level text helpers that ignore letter case and punctuation."""

import re

from radt5_jax.tasks import Record, Task

_WORD_PATTERN = re.compile(r"\w+")


def split_words(text: object) -> list[str]:
    """Returns the lowercase words of `str(text)`."""
    return _WORD_PATTERN.findall(str(text).lower())


def get_input_text(task: Task, record: Record) -> str:
    """Returns the input fields of `record`, one per line and without the prompt.

    A missing field is an empty line, because a reference file for scoring may omit the inputs.
    """
    return "\n".join(str(record.get(field, "")) for field in task.input_fields)
