"""Extracts numbers with their units and bounds from text, whether they are written as symbols or as words."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple


class _Unit(NamedTuple):
    pattern: str
    base_unit: str
    factor: str  # The size of the unit in `base_unit`. A string, so that it converts to Decimal exactly.


_BOUND_PATTERNS = {
    "≤": "≤|<=|less than or equal to|at most|up to|no (?:more|larger|greater) than",
    "≥": "≥|>=|(?:greater|more) than or equal to|at least|no (?:less|smaller) than",
    "<": "<|(?:less|smaller|fewer|lower) than|under|below",
    ">": ">|(?:greater|more|larger|bigger|higher) than|over|above",
    "±": r"±|\+/-|plus or minus",
    "~": r"[~∼≈]|approximately|approx\.?|about|around|roughly",
}
_MICRO_PREFIX = "(?:[µμu]|micro ?)"
_UNITS = {
    "mmHg": _Unit("mm ?hg", "mmHg", "1"),
    "µm": _Unit(f"{_MICRO_PREFIX}(?:m|meters?|metres?)|microns?", "mm", "0.001"),
    "mm": _Unit("mm|millimet(?:er|re)s?", "mm", "1"),
    "cm": _Unit("cm|centimet(?:er|re)s?", "mm", "10"),
    "m": _Unit("m|met(?:er|re)s?", "mm", "1000"),
    "inch": _Unit("inch(?:es)?", "mm", "25.4"),
    "µg": _Unit(f"{_MICRO_PREFIX}(?:g|grams?)|mcg", "mg", "0.001"),
    "mg": _Unit("mg|milligrams?", "mg", "1"),
    "g": _Unit("g|grams?", "mg", "1000"),
    "kg": _Unit("kg|kilograms?", "mg", "1000000"),
    "ml": _Unit("ml|cc|millilit(?:er|re)s?", "ml", "1"),
    "l": _Unit("l|lit(?:er|re)s?", "ml", "1000"),
    "%": _Unit("%|per ?cent", "%", "1"),
    "°": _Unit("°|degrees?", "°", "1"),
    **{unit: _Unit(f"{unit}s?", unit, "1") for unit in ("minute", "hour", "day", "week", "month", "year")},
}
_NO_UNIT = _Unit("", "", "1")
_CARDINALS = "zero one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_NUMBER_WORDS = {word: value for words in (_CARDINALS, _ORDINALS) for value, word in enumerate(words.split())}

_ANY_BOUND = "|".join(rf"(?P<bound{index}>{pattern})" for index, pattern in enumerate(_BOUND_PATTERNS.values()))
_ANY_UNIT = "|".join(rf"(?P<unit{index}>{unit.pattern})" for index, unit in enumerate(_UNITS.values()))
_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)|\d+(?:\.\d+)?|(?<![\w.])\.\d+"  # As in 1,000 or 1.5 or .5.
_QUANTITY = re.compile(
    rf"(?:(?:\b|(?=\W))(?:{_ANY_BOUND})\s{{0,3}})?"
    rf"(?:(?P<digits>{_DIGITS})|\b(?P<word>{'|'.join(_NUMBER_WORDS)})\b)"
    rf"(?:[\s-]{{0,3}}(?:{_ANY_UNIT})(?![a-z]))?",
    re.IGNORECASE | re.ASCII,
)
_LIST_MARKER_SUFFIX = re.compile(r"[.)]\s*\S")
_NUMBER_SEPARATOR = re.compile(r"\s*(?:[x×*–-]|by|to|and|or)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Quantity:
    """The number at `text[start:end]`, in the unit in which it is written. `unit` and `bound` are empty if absent."""

    value: Decimal
    unit: str
    bound: str
    start: int
    end: int

    @property
    def base_amount(self) -> tuple[Decimal, str]:
        """The value in the base unit, and that unit. Equal for 12 mm and 1.2 cm."""
        unit = _UNITS.get(self.unit, _NO_UNIT)
        return self.value * Decimal(unit.factor), unit.base_unit


def extract_quantities(text: str) -> list[Quantity]:
    """Returns the quantities of `text` in order, excluding list item numbers. In "3 x 4 cm", both have the unit."""
    quantities: list[Quantity] = []
    for match in reversed(list(_find_numbers(text))):  # In reverse, so that a number can inherit the next one's unit.
        unit = next((name for index, name in enumerate(_UNITS) if match[f"unit{index}"]), "")
        bound = next((name for index, name in enumerate(_BOUND_PATTERNS) if match[f"bound{index}"]), "")
        if not unit and quantities and _NUMBER_SEPARATOR.fullmatch(text, match.end(), quantities[-1].start):
            unit = quantities[-1].unit
        word = (match["word"] or "").lower()
        if unit or word != "one":  # Without a unit, "one" is usually a pronoun or an article.
            value = Decimal(_NUMBER_WORDS[word] if word else match["digits"].replace(",", ""))
            quantities.append(Quantity(value, unit, bound, *match.span()))
    return quantities[::-1]


def _find_numbers(text: str) -> Iterator[re.Match[str]]:
    """Yields the matches of _QUANTITY in `text`, except the markers of a numbered list."""
    item_number = 0
    for match in _QUANTITY.finditer(text):
        if len(match[0]) <= 2 and match[0].isdigit() and _LIST_MARKER_SUFFIX.match(text, match.end()):
            previous_character = text[max(match.start() - 4, 0) : match.start()].rstrip(" (")[-1:]
            is_sentence_start = previous_character in ("", ".", ":", ";", "\n")
            is_next_item = item_number > 0 and int(match[0]) == item_number + 1
            if is_sentence_start or is_next_item:
                item_number = int(match[0])
                continue
        yield match
