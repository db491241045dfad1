"""Replacements for symbols that T5's vocabulary lacks, so that "nodule <5 mm" does not become "nodule 5 mm"."""

import itertools
import unicodedata
from collections.abc import Callable, Container

# Each key lists the symbols that have one replacement.
_REPLACEMENT_GROUPS = {
    "<": " less than ",
    "≤⩽≦": " less than or equal to ",
    "≥⩾≧": " greater than or equal to ",
    "≪": " much less than ",
    "≫": " much greater than ",
    "≠": " not equal to ",
    "±": " plus or minus ",
    "×✕⨯": " x ",
    "÷": " divided by ",
    "μ": "micro",
    "~∼≈≃≅": " approximately ",
    "^": " caret ",
    "↑⇑↗": " increased ",
    "↓⇓↘": " decreased ",
    "→⇒": " to ",
    "−‐‑‒―": "-",
    "⁄∕\\": "/",
    "{⟨": "(",
    "}⟩": ")",
    "`′‛": "'",
    "‟": '"',
    "·⋅": ".",
    "‰": " per mille ",
    "\u00ad": "",  # A soft hyphen.
}
_REPLACEMENTS = {symbol: text for symbols, text in _REPLACEMENT_GROUPS.items() for symbol in symbols}

# Latin, Greek, punctuation, currency, arrows, mathematics, shapes and dingbats.
_UNICODE_RANGES = (range(0x21, 0x250), range(0x391, 0x3CA), range(0x1E00, 0x1F00), range(0x2010, 0x2C00))
_VISIBLE_CATEGORIES = ("L", "N", "P", "S")  # Unicode's letters, numbers, punctuation and symbols.


def build_symbol_map(vocabulary: Container[str], normalize: Callable[[str], str] = str) -> dict[str, str]:
    """Returns a readable replacement for each symbol or letter whose normalized form is not in `vocabulary`."""
    characters = list(map(chr, itertools.chain(*_UNICODE_RANGES)))
    replacements = {}
    for character in characters:
        if character in vocabulary:
            continue
        if character in _REPLACEMENTS:
            replacement = _REPLACEMENTS[character]
        elif unicodedata.category(character).startswith(_VISIBLE_CATEGORIES):
            replacement = _transliterate_character(character, vocabulary)
        else:
            continue
        if character not in replacement:  # A vocabulary may lack a letter that has no other spelling.
            replacements[ord(character)] = replacement

    normalized_forms = {character: normalize(character) for character in characters}
    symbol_map = {character: form.translate(replacements) for character, form in normalized_forms.items()}
    return {character: text for character, text in symbol_map.items() if text != normalized_forms[character]}


def _transliterate_character(character: str, vocabulary: Container[str]) -> str:
    """Returns the letter without its accent if `vocabulary` has that, or else the character's Unicode name."""
    base_character = unicodedata.normalize("NFD", character)[0]
    if character.isalpha() and base_character in vocabulary:
        return base_character
    name = unicodedata.name(character).lower()
    return f" {name.rpartition(' letter ')[2]} "
