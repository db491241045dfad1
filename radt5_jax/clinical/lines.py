"""Finds the statements that end without a full stop: list items, template fields and unpunctuated lines."""

import re

from radt5_jax.clinical.phrases.lexicon import LEXICON, PHRASE_PREFIXES

STATEMENT_END = "•"

_LOOKAROUND = 80  # In characters. Bounds the work for each gap.
# A line break, or the spaces before a capitalized word, which is what remains of one after whitespace is collapsed.
_GAP = re.compile(r"\n\s*|(?<=[a-z0-9)%*]) +(?=[A-Z][a-z])")
_FULL_STOP = re.compile(r"[^\W\d]{2}\.(?:\s|\Z)")
_LOWER_CASE_WORD = re.compile(r"\b[a-z]{2}")
_CAPITALIZED_WORD = re.compile(r"[A-Z][a-z]|A [a-z]")
_LIST_MARKER = re.compile(r"[-–—*+>#\[]|(?:\(?\d{1,2}|\(?[a-zA-Z])[.)](?:\s|\Z)|o\s")
_FIELD_LABEL = re.compile(r"[^\W\d][\w/&'()-]*(?: [\w/&'()-]+){0,4}\**\s?[:=]")
_INLINE_FIELD_LABEL = re.compile(r"[A-Z][\w/-]*(?: [a-z/&-]+){0,3}:")
_ANSWER = re.compile(r"[:=?–—-][\s*]*(?:no|yes)\Z", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+|[,:(/&]")
_INCOMPLETE_ENDING = re.compile(
    r"[,:(/&]|a|an|the|and|or|nor|no|not|of|in|on|at|to|for|from|by|with|without|within|is|are|was|were|be|been|has|have"
    r"|there|that|which|but|than|as|may|might|could|cannot|vs|versus|any|suggest|represent|exclude"
)
_CONTINUATION = re.compile(
    r"[,:(/&]|and|or|nor|of|to|in|on|at|for|from|by|than|is|are|was|were|be|been|has|have|which|that|versus|vs|with"
    r"|without|within|seen|identified|noted|present|cannot|excluded"
)
_LEADING_HEDGE = re.compile(r"cannot\s+(?:\w+ly\s+)?(?:exclude|rule)\b", re.IGNORECASE)  # Unlike "cannot be excluded".
_ATTRIBUTIVE = re.compile(r"focal|acute|pleural|pulmonary|definite|significant|suspicious|displaced|obvious|airspace")
_FIRST_WORDS = {words[0] for words in LEXICON}
_LAST_WORDS_OF_FINDINGS = {words[-1] for words, (role, _) in LEXICON.items() if role == "finding"}


def mark_statement_ends(text: str) -> str:
    """Returns `text` with STATEMENT_END in each gap that separates statements. The length and offsets are unchanged.

    A line break is not such a gap if the line is only wrapped.
    """
    has_full_stops = _FULL_STOP.search(text) is not None
    has_sentence_case = bool(_LOWER_CASE_WORD.search(text) and _CAPITALIZED_WORD.search(text))

    def mark_gap(gap: re.Match[str]) -> str:
        before = text[max(0, gap.start() - _LOOKAROUND) : gap.start()].rstrip()
        after = text[gap.end() : gap.end() + _LOOKAROUND]
        if "\n" in gap[0]:
            is_end = _is_statement_line_break(before, after, gap[0].count("\n") > 1, has_full_stops, has_sentence_case)
        else:
            is_end = has_sentence_case and _is_collapsed_line_break(before, after)
        return STATEMENT_END.ljust(len(gap[0])) if is_end else gap[0]

    return _GAP.sub(mark_gap, text)


def _is_statement_line_break(
    before: str, after: str, is_blank_line: bool, has_full_stops: bool, has_sentence_case: bool
) -> bool:
    last_word, next_word = _get_adjacent_words(before, after)
    if before.endswith("."):
        return False  # The full stop decides.
    if _LIST_MARKER.match(after):
        return True
    is_lower_case = has_sentence_case and after[:1].islower()
    if _ANSWER.search(before):
        return not is_lower_case
    if _FIELD_LABEL.match(after) and not is_lower_case and not _CONTINUATION.fullmatch(next_word):
        return True
    if _INCOMPLETE_ENDING.fullmatch(last_word):
        return False
    if (is_blank_line and not is_lower_case) or _LEADING_HEDGE.match(after):
        return True
    if has_sentence_case and _CAPITALIZED_WORD.match(after):
        return not (has_full_stops and _ATTRIBUTIVE.fullmatch(last_word))
    if is_lower_case and has_full_stops:
        return False

    # Letter case gives no answer, so the words on both sides decide.
    is_inside_phrase = (last_word, next_word) in LEXICON or (last_word, next_word) in PHRASE_PREFIXES
    if is_inside_phrase or _CONTINUATION.fullmatch(next_word) or _ATTRIBUTIVE.fullmatch(last_word):
        return False
    if not has_full_stops:
        return True
    next_role, _ = LEXICON.get((next_word,), ("", ""))
    return last_word in _LAST_WORDS_OF_FINDINGS and next_role in ("side", "qualifier", "size")


def _is_collapsed_line_break(before: str, after: str) -> bool:
    last_word, next_word = _get_adjacent_words(before, after)
    is_field = _INLINE_FIELD_LABEL.match(after) is not None
    if _ANSWER.search(before):
        return is_field
    if _INCOMPLETE_ENDING.fullmatch(last_word) or _ATTRIBUTIVE.fullmatch(last_word):
        return False
    if not before.endswith(last_word) and last_word not in _LAST_WORDS_OF_FINDINGS:
        return False  # Two capitalized words, as in "Left Pneumothorax".
    if is_field or _LEADING_HEDGE.match(after):
        return True
    return next_word in _FIRST_WORDS and not _CONTINUATION.fullmatch(next_word)


def _get_adjacent_words(before: str, after: str) -> tuple[str, str]:
    """Returns the last word or connecting mark of `before` and the first of `after`, in lower case."""
    last_words = _WORD.findall(before[-30:].lower())
    next_word = _WORD.search(after.lower())
    return last_words[-1] if last_words else "", next_word[0] if next_word else ""
