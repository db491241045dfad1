"""Splits text into sentences of terms, by longest match against the phrase lexicon."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from radt5_jax.clinical.lines import STATEMENT_END, mark_statement_ends
from radt5_jax.clinical.observations import POSITIVE
from radt5_jax.clinical.phrases.lexicon import LEXICON, PHRASE_PREFIXES

_TOKEN = re.compile(
    r"""non(?=[a-z]{5}) | un(?=displaced|obstructed|torn|ruptured|dilated|calcified|enlarged)  # A negating prefix.
    | [^\W_]+
    | [,;!?=|•·▪◦●‣–—] | (?<!\d)[.:] | [.:](?!\d)  # Punctuation, except inside a number or a time.
    | (?<=\s)-+(?=\s) | (?<=[a-z])-(?=\s(?:no|yes|none|nil)\b)""",
    re.VERBOSE | re.IGNORECASE,
)
# Each of the marks with the role "colon" can separate a template's field from its value.
_PUNCTUATION_ROLES = {",": "comma", ";": "terminator"} | dict.fromkeys([*":=|–—-", "--"], "colon")
_SENTENCE_DELIMITERS = f".!?·▪◦●‣{STATEMENT_END}"
_ANSWERED_QUESTION = re.compile(r"\?(?=\s{0,3}(?:no|yes)\s{0,3}(?:[.\n]|\Z))", re.IGNORECASE)
_QUERY_MARK = re.compile(r"(?<!\S)\?\s?[a-z]", re.IGNORECASE)  # As in "?pneumonia".


@dataclass(slots=True)
class Term:
    """The phrase at `text[start:end]`."""

    role: str  # "finding", "organ", "size", "side", "comma", "colon", or a key of GRAMMAR_PHRASES.
    name: str  # The canonical name of a finding, organ, size or side. For other roles, the phrase's first word.
    start: int
    end: int
    state: str = POSITIVE  # Updated by `negation.apply_cues`.


def tokenize_sentences(text: str) -> Iterator[list[Term]]:
    """Yields the terms of each sentence in `text`. Omits fillers and adverbs; an unknown word has the role `word`."""
    tokens = list(_TOKEN.finditer(mark_statement_ends(_ANSWERED_QUESTION.sub(":", text))))
    words = [token[0].lower() for token in tokens]
    sentence: list[Term] = []
    start = 0
    while start < len(words):
        # A prefix negates one word: "non-cavitating lesion" is a lesion.
        is_prefixed = bool(sentence) and sentence[-1].role == "negation prefix"
        role, name, end = _match_longest_phrase(words, start, start + 1 if is_prefixed else len(words))
        if name == "?" and _QUERY_MARK.match(text, tokens[start].start()):
            sentence.append(Term("hedge forward", name, *tokens[start].span()))
        elif name[0] in _SENTENCE_DELIMITERS:
            if sentence and sentence[-1].name != "vs":  # The period of "vs." does not end a sentence.
                yield sentence
                sentence = []
        elif role != "filler":
            sentence.append(Term(role, name, tokens[start].start(), tokens[end - 1].end()))
        start = end
    if sentence:
        yield sentence


def _match_longest_phrase(words: list[str], start: int, max_end: int) -> tuple[str, str, int]:
    """Returns the role, name and end index of the longest phrase at `words[start]`, or of that word if none matches."""
    word = words[start]
    default_role = _PUNCTUATION_ROLES.get(word, "filler" if word.endswith("ly") else "word")
    longest_match = (default_role, word, start + 1)
    phrase: tuple[str, ...] = ()
    for index in range(start, max_end):
        phrase += (words[index],)
        if phrase in LEXICON:
            longest_match = (*LEXICON[phrase], index + 1)
        if phrase not in PHRASE_PREFIXES:
            break
    return longest_match
