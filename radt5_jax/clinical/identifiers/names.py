"""Finds personal names by their context: a title, a role, a credential, a form label or a verb such as "signed by"."""

import re
from collections.abc import Iterable, Iterator

from radt5_jax.clinical.identifiers.vocabulary import (
    AMBIGUOUS_CREDENTIALS,
    CREDENTIALS,
    NON_NAME_WORDS,
    PARTICLES,
    RELATIVES,
    ROLES,
    TITLES,
    format_alternation,
    parse_word_set,
)

_NAME_LABELS = parse_word_set("name surname forename signed cc attn")
_VERBS = parse_word_set("""
    signed dictated transcribed reported interpreted verified authorised authorized approved finalized checked reviewed
    referred requested request referral ordered performed scanned
    discussed spoke communicated relayed telephoned phoned called conveyed
""")
PREFIX_WORDS = TITLES | ROLES | RELATIVES | _NAME_LABELS | _VERBS
CREDENTIAL_WORDS = CREDENTIALS | {"c", "d", "gmc"}  # "PA-C" and "M.D." are split at their punctuation.
SUFFIX_WORDS = CREDENTIAL_WORDS | AMBIGUOUS_CREDENTIALS | ROLES  # The others require punctuation.

_MAX_NAME_WORDS = 5
_MAX_SINGLE_CASE_WORDS = 2  # Without capitalization, nothing marks the end of a name.
_MAX_NAME_LENGTH = 80

_PREFIX = re.compile(
    rf"\b(?:(?P<title>{format_alternation(TITLES)})\b(?P<period>\.?)"
    rf"|(?P<verb>{format_alternation(_VERBS)})\s+(?i:by|with|to|from)\b:?"
    rf"|(?P<role>{format_alternation(ROLES | RELATIVES | _NAME_LABELS)})\b(?P<separator>\** ?[:,]\**| \()?)"
    r"[ \t]*+\n?[ \t]*+"
)
_SUFFIX = re.compile(
    r"(?=[, ])(?:(?:, ?| \(?)(?=[A-Z][A-Z.h])(?:M\.D\b|D\.O\b|PA-C\b|GMC\b|MBChB\b|PhD\b"
    rf"|(?:{'|'.join(sorted(word.upper() for word in CREDENTIALS))})\b)"
    r"|(?:, ?| \(| (?=md\b))(?P<ambiguous>(?:DO|PA|RT|md|m\.d)\b(?! (?i:and|not|view|&))"
    rf"|(?:[A-Z][A-Za-z]{{2,12}} ){{0,2}}{format_alternation(ROLES)}\b))"
)
_WORD = r"[^\W\d_]++(?:['’-](?![sS]\b)[^\W\d_]++){0,3}"
_NEXT_WORD = re.compile(rf"({_WORD})(?![\d:])(\.?)(,? ?\n? ?)")
_PREVIOUS_WORD = re.compile(rf"({_WORD})(\.?)(,? ?)")
_SUBHEADING = re.compile(r"[^\n:.,\d]{1,40}:")
_COORDINATION = re.compile(r",? (?:and|&) ")
_INFLECTED_WORD = re.compile(r"\w{3,}(?:ed|ing|ly|tion)", re.IGNORECASE)


def find_names_after_prefixes(text: str, positions: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yields the span of each name that follows a title, a role, a form label or a verb at one of `positions`."""
    for position in positions:
        if not (prefix := _PREFIX.match(text, position)):
            continue
        start = prefix.end()
        if title := prefix["title"]:
            end = _find_end_after_title(text, start, title, bool(prefix["period"]))
        else:
            end = _find_end_after_role(text, prefix)
        if end == start:
            continue
        yield start, end
        if title and title.lower() == "drs" and (coordination := _COORDINATION.match(text, end)):
            second_end = _find_end_after_title(text, coordination.end(), title, has_period=True)
            if second_end > coordination.end():
                yield coordination.end(), second_end


def find_names_before_suffixes(text: str, window_start: int, window_end: int) -> Iterator[tuple[int, int]]:
    """Yields the span of each name that precedes a credential or a role, as in "Ann Lee, MD"."""
    for suffix in _SUFFIX.finditer(text, window_start, window_end):
        start = suffix.start()
        words: list[str] = []
        for match in reversed(list(_PREVIOUS_WORD.finditer(text, max(0, start - _MAX_NAME_LENGTH), start))):
            word, period, separator = match.groups()
            is_adjacent = match.end() == start and (not period or len(word) == 1 or word == "Jr")
            is_cased_alike = word[0].isupper() or word in PARTICLES or suffix[0].islower()
            if not (is_adjacent and is_cased_alike) or _is_common_word(word) or len(words) == _MAX_NAME_WORDS:
                break
            if words and "," in separator and len(words) > 1:
                break
            start = match.start()
            words.append(word)
        if len(words) >= (2 if suffix["ambiguous"] else 1):
            yield start, suffix.start()


def _find_end_after_title(text: str, start: int, title: str, has_period: bool) -> int:
    """Returns the end of the name at `start`, or `start` if there is none."""
    lower_title = title.lower()
    if title == "miss" or text.startswith("Mary Joseph", start):  # A verb, and the eponym of an umbilical nodule.
        return start
    if lower_title in ("mr", "ms", "miss", "sister", "doctor") and not title.istitle():
        # These are also "magnetic resonance", "multiple sclerosis", a verb and nouns, which may end a sentence.
        is_sentence_end = has_period and not (lower_title == "mr" and text[start : start + 2].isupper())
        if is_sentence_end or (title.isupper() and not has_period):
            return start
        return _scan_name(text, start, requires_capitals=not has_period)[0]
    if has_period and lower_title in ("miss", "sister", "doctor", "professor"):
        return start
    return _scan_name(text, start, requires_capitals=title.istitle() and not text[start : start + 1].islower())[0]


def _find_end_after_role(text: str, prefix: re.Match[str]) -> int:
    """Returns the end of the name that follows `prefix`, which matched a role or a verb, or the end of `prefix`."""
    start = prefix.end()
    word = prefix["role"] or prefix["verb"]
    is_label = ":" in prefix[0]
    is_staff = word.lower() in ROLES
    if "\n" in prefix[0] and not word.islower():
        return start
    end, words = _scan_name(text, start, requires_capitals=True, allows_comma=is_label)
    is_title_case = any(not name_word.isupper() for name_word in words)
    if is_label:
        is_name = len(words) > 1 or word.lower() not in RELATIVES
    elif is_title_case:
        is_name = len(words) > 1 or (is_staff and not prefix["separator"])
    else:
        end, words = _scan_name(text, start, requires_capitals=False)
        is_single_case = text[max(0, prefix.start() - _MAX_NAME_LENGTH) : end].islower() or word.isupper()
        is_delimited = text[end : end + 1] in ("", ",", ".", ")") or text[end : end + 4].lower() in (" at ", " on ")
        is_name = is_staff and is_single_case and is_delimited and len(words) > 1 and not prefix["separator"]
    return end if is_name else start


def _scan_name(text: str, start: int, *, requires_capitals: bool, allows_comma: bool = False) -> tuple[int, list[str]]:
    """Returns the end and the words of the longest name at `start`. `allows_comma` accepts "Lee, Ann"."""
    end = position = start
    words: list[str] = []
    while len(words) < _MAX_NAME_WORDS and (match := _NEXT_WORD.match(text, position)):
        word, period, separator = match.groups()
        is_initial = len(word) == 1 and (bool(period) or word.isupper())
        is_particle = word.lower() in PARTICLES and bool(separator)
        if not (is_initial or is_particle):
            if _is_common_word(word) or (requires_capitals and not word[0].isupper()):
                break
            full_word_count = sum(len(previous) > 1 and previous.lower() not in PARTICLES for previous in words)
            is_limit_reached = full_word_count == _MAX_SINGLE_CASE_WORDS or _INFLECTED_WORD.fullmatch(word)
            if not requires_capitals and full_word_count and is_limit_reached:
                break
        words.append(word)
        if not (is_particle and word.islower()):
            end = match.end(1)
        ends_sentence = period and not (is_initial or word.lower() == "st")
        if ends_sentence or ("," in separator and not (allows_comma and len(words) == 1)):
            break
        position = match.end()
        is_complete = "\n" in separator or sum(len(name_word) > 2 for name_word in words) > 1
        if is_complete and _SUBHEADING.match(text, position):
            break
    return end, words


def _is_common_word(word: str) -> bool:
    return word.lower() in NON_NAME_WORDS
