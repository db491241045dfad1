"""Decides whether the 14 observations apply to a report. They are defined only for chest reports in English."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from radt5_jax.clinical.anatomy import classify_exam, classify_text
from radt5_jax.clinical.language import is_english, is_placeholder
from radt5_jax.clinical.observations import BLANK, OBSERVATIONS, Labeller, Labels
from radt5_jax.clinical.sections import is_whole_report, parse_sections

EXCLUSIONS = OTHER_BODY_PART, EMPTY, PLACEHOLDER, NON_ENGLISH = (
    "other body part",
    "empty",
    "placeholder",
    "non-English",
)
BLANK_LABELS: Labels = (BLANK,) * len(OBSERVATIONS)

_EXAM_COLUMN = re.compile(
    r"modality|body(?:part|region)(?:examined)?|anatomy|(?:exam|examination|study|procedure)(?:name|type|description)"
    r"|exam|examination|procedure"
)
_REPORT_FIELDS = ("findings", "impression", "text")


def is_exam_column(name: str) -> bool:
    """Returns whether a column called `name` describes the examination, as "Modality" and "Body Part" do."""
    return _EXAM_COLUMN.fullmatch(re.sub(r"[\W_]", "", name.lower())) is not None


def get_exam_description(record: Mapping[str, Any]) -> str:
    """Returns the values of the modality and body-part columns of `record`, joined by spaces."""
    return " ".join(str(value) for name, value in record.items() if value and is_exam_column(name))


def remove_background(text: str) -> str:
    """Returns the findings and impression of `text` if it is a whole report, and else `text`.

    An indication such as "history of pneumonia" is not an observation.
    """
    return _extract_clinical_text(text) or text


def find_exclusions(texts: Sequence[str], exams: Sequence[str] | None = None) -> list[str | None]:
    """Returns, for each of `texts`, the one of EXCLUSIONS that applies, or None if the 14 observations apply.

    `exams` has the `get_exam_description` of each text, which takes precedence over the text if it names a body part.
    A text that names none, such as "Normal.", is a chest report unless most other `texts` are about other body parts.
    """
    pairs = list(zip(texts, exams or [""] * len(texts), strict=True))
    verdicts = {pair: _classify_report(*pair) for pair in set(pairs)}
    counts = Counter(verdicts[pair][1] for pair in pairs)
    is_chest_default = counts[True] >= counts[False]
    exclusions = []
    for pair in pairs:
        exclusion, is_chest = verdicts[pair]
        is_chest = is_chest_default if is_chest is None else is_chest
        exclusions.append(exclusion or (None if is_chest else OTHER_BODY_PART))
    return exclusions


def find_record_exclusions(records: Sequence[Mapping[str, Any]]) -> list[str | None]:
    """Returns `find_exclusions` for `records`, from their report sections and their modality and body-part fields."""
    texts = ["\n\n".join(record[field] for field in _REPORT_FIELDS if record.get(field)) for record in records]
    return find_exclusions(texts, [get_exam_description(record) for record in records])


def label_applicable(labeller: Labeller, texts: Sequence[str], exclusions: Sequence[str | None]) -> list[Labels]:
    """Returns the labels of `texts` by `labeller`, and BLANK_LABELS for each text with an entry in `exclusions`."""
    pairs = list(zip(texts, exclusions, strict=True))
    substitute = next((text for text, exclusion in pairs if not exclusion), None)
    if substitute is None:
        return [BLANK_LABELS] * len(texts)
    # Excluded texts are substituted, not removed, so that the positions in the labeller's errors match `texts`.
    labels = labeller.label([substitute if exclusion else text for text, exclusion in pairs])
    return [BLANK_LABELS if exclusion else states for states, exclusion in zip(labels, exclusions, strict=True)]


def count_exclusions(exclusions: Iterable[str | None]) -> dict[str, int]:
    """Returns the number of occurrences of each of EXCLUSIONS that occurs in `exclusions`."""
    counts = Counter(exclusions)
    return {exclusion: counts[exclusion] for exclusion in EXCLUSIONS if counts[exclusion]}


@lru_cache(maxsize=4096)  # `find_exclusions` and then a labeller need it for the same chunk of reports.
def _extract_clinical_text(text: str) -> str:
    return parse_sections(text).clinical_text if is_whole_report(text) else text


def _classify_report(text: str, exam: str) -> tuple[str | None, bool | None]:
    """Returns the exclusion that the wording of `text` causes, and whether it is about the chest (None if unknown)."""
    if not text.strip():
        return EMPTY, None
    if is_placeholder(_extract_clinical_text(text)):
        return PLACEHOLDER, None
    if not is_english(text):
        return NON_ENGLISH, None
    is_chest = classify_exam(exam)
    return None, classify_text(text) if is_chest is None else is_chest
