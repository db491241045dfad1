"""Checks the numbers of a summary against those of its findings."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from radt5_jax.clinical.facts.claims import Phrase
from radt5_jax.clinical.facts.flags import CHANGED_NUMBER, Flag
from radt5_jax.clinical.identifiers import PLACEHOLDER as IDENTIFIER_PLACEHOLDER
from radt5_jax.clinical.quantities import Quantity, extract_quantities

# What de-identification leaves behind.
PLACEHOLDER = re.compile(rf"X{{3,}}|_{{3,}}|\[\*\*[^\[\]]*\*\*\]|{IDENTIFIER_PLACEHOLDER.pattern}")

_HAS_NUMBER = re.compile(r"\d|one|two|three|four|five|fi[fr]|six|seven|eight|nin|ten|eleven|twel|second|third", re.I)
_DATE = re.compile(r"\b\d{1,4}[/.-]\d{1,2}[/.-]\d{2,4}\b|\b(?:19|20)\d\d\b")
_SPINAL_LEVEL_PREFIX = re.compile(r"(?<![a-z])([ctls])(?:\d{1,2}[-/])?\Z", re.IGNORECASE)
_EARLIER_VALUE_PREFIX = re.compile(r"(?:previously|prior|compared (?:with|to)|from|was|were)\D{0,12}\Z", re.IGNORECASE)
_ORDINAL = re.compile(r"(?:\d*|[a-z]{2,8})(?:st|nd|rd|th)\b", re.IGNORECASE)
_ORDINAL_UNIT = "ordinal"
_DURATION_UNITS = {"minute", "hour", "day", "week", "month", "year"}
_CONTEXT_LENGTH = 30  # In characters.


class Measurement(NamedTuple):
    """A quantity and what it describes."""

    quantity: Quantity
    amount: Decimal
    unit: str  # The base unit, the letter of a spinal level in upper case, _ORDINAL_UNIT, or "".
    concepts: frozenset[str]  # Those of its phrase.
    is_earlier: bool  # Whether it is from an earlier examination.


def extract_measurements(text: str, phrases: list[Phrase]) -> list[Measurement]:
    """Returns the quantities of `text` other than dates, each with the concepts of the one of `phrases` that has it."""
    if not _HAS_NUMBER.search(text):
        return []
    for pattern in (PLACEHOLDER, _DATE):
        text = pattern.sub(lambda match: "X" * len(match[0]), text)  # Preserves character offsets.
    starts = [phrase.terms[0].start for phrase in phrases]
    measurements = []
    for quantity in extract_quantities(text):
        preceding_text = text[max(0, quantity.start - _CONTEXT_LENGTH) : quantity.start]
        amount, unit = quantity.base_amount
        if not unit and (level := _SPINAL_LEVEL_PREFIX.search(preceding_text)):
            unit = level[1].upper()
        elif not unit and _ORDINAL.match(text, quantity.start):
            unit = _ORDINAL_UNIT
        phrase = phrases[bisect_right(starts, quantity.start) - 1] if phrases else Phrase()
        is_earlier = _EARLIER_VALUE_PREFIX.search(preceding_text) is not None
        measurements.append(
            Measurement(quantity, amount, unit, phrase.concepts or phrase.sentence_concepts, is_earlier)
        )
    return measurements


def flag_numbers(summary: list[Measurement], source: list[Measurement]) -> Iterator[Flag]:
    """Yields a flag for each measurement of `summary` that those of `source` contradict or lack."""
    for measurement in summary:
        if _is_changed(measurement, source):
            yield Flag(CHANGED_NUMBER, measurement.quantity.start, measurement.quantity.end)


def _is_changed(measurement: Measurement, source: list[Measurement]) -> bool:
    matches = [other for other in source if _is_supported_by(measurement, other)]
    alternatives = [
        other for other in source if other.unit == measurement.unit and not _is_supported_by(measurement, other)
    ]
    best_alternative = max((len(measurement.concepts & other.concepts) for other in alternatives), default=0)
    if matches:
        if not measurement.is_earlier and all(other.is_earlier for other in matches):
            return any(not other.is_earlier for other in alternatives) and measurement.unit == "mm"
        # The number occurs in the source, but it may describe something else.
        return (
            best_alternative > 1
            and not measurement.unit.isupper()
            and not any(measurement.concepts & other.concepts for other in matches)
        )
    if measurement.unit.isupper():  # A spinal level, unless the source has none and it is a tumor stage.
        return any(other.unit.isupper() for other in source)
    if measurement.unit and measurement.unit not in (*_DURATION_UNITS, _ORDINAL_UNIT):
        return True
    # An impression adds follow-up intervals, counts and categories. They are errors only if the source has another.
    return best_alternative > 0


def _is_supported_by(measurement: Measurement, other: Measurement) -> bool:
    """Returns whether `other` has the value of `measurement`, or a value within its bound."""
    bound, other_bound = (item.quantity.bound.strip("~≤") for item in (measurement, other))
    if not measurement.unit:  # A summary may omit a unit.
        return measurement.quantity.value == other.quantity.value and bound == other_bound
    if measurement.unit != other.unit:
        return not other.unit and measurement.quantity.value == other.quantity.value
    if bound == other_bound or other_bound:
        return bound == other_bound and measurement.amount == other.amount
    return other.amount < measurement.amount if bound == "<" else other.amount >= measurement.amount
