"""Removes signatures, attestations, notifications, disclaimers and header lines from the text of a section."""

import re
from collections import Counter

from radt5_jax.clinical.identifiers import PLACEHOLDER, replace_identifiers
from radt5_jax.clinical.identifiers.vocabulary import (
    AMBIGUOUS_CREDENTIALS,
    CREDENTIALS,
    NUMBER_LABELS,
    PARTICLES,
    PHONE_LABELS,
    ROLES,
    TITLES,
    parse_word_set,
    split_letter_words,
)
from radt5_jax.clinical.sections import notifications
from radt5_jax.clinical.sections.boilerplate_patterns import (
    FORM_LABEL,
    HEADER_LABELS,
    INLINE_SIGNATURE,
    PATTERNS,
    SIGNING_VERBS,
)
from radt5_jax.clinical.sections.sentences import LIST_MARKER, has_finding_wording, split_sentences

_STAFF_WORDS = (TITLES | ROLES | CREDENTIALS) - {"ms"}
_INSTITUTION_WORDS = parse_word_set("hospital hospitals infirmary trust centre center clinic associates healthcare")
# With placeholders, these are all the words of a signature block or a header line.
_FORM_WORDS = _STAFF_WORDS | AMBIGUOUS_CREDENTIALS | HEADER_LABELS | NUMBER_LABELS | PHONE_LABELS | SIGNING_VERBS
_FORM_WORDS |= parse_word_set("""
    number no nr hosp attendance screening born by on at of and for in the am pm hours reporting radiology specialty
    specialist senior locum staff advanced breast msk interventional diagnostic board certified st sp r m d o b c t x
    draft page jr exam study order questions patient pt age sex gender male female f time cc re dd dt report
""")
_LOWER_CASE_FORM_WORDS = _FORM_WORDS | PARTICLES
_CUE_WORDS = _STAFF_WORDS.union(
    NUMBER_LABELS,
    PHONE_LABELS - {"extension", "mobile"},
    _INSTITUTION_WORDS,
    notifications.CUE_WORDS,
    parse_word_set("born dob d hosp number cc dd"),
    *(pattern.cue_words for pattern in PATTERNS),
)
_FOOTER_KINDS = ("signature", "attestation")
_NAME_LINE = re.compile(r"[A-Z][a-z]+(?: [A-Z]\.?)? [A-Z][a-z][\w'-]*[ \t]*\n\s*")
_RECORD_DIGITS = re.compile(r"[0-9][0-9][0-9][ -]?[0-9][0-9]")
_MAX_NAME_LINE_LENGTH = 160
_MAX_LABEL_WORDS = 4


def remove_boilerplate(text: str, counts: Counter[str]) -> str:
    """Returns `text` without its boilerplate, and adds the number of removed sentences by kind to `counts`."""
    if ":" not in text and not _has_cue(text, split_letter_words(text)):
        return text
    parts: list[str] = []
    has_clinical_text = False
    footer_kind = None  # Set after a signature, whose following lines name a person, an institution or an address.
    label_kind = None  # Set after a label whose value is on the next line.
    for sentence in split_sentences(text):
        kind, clinical_text = _classify_sentence(sentence)
        if kind is None and (footer_kind or label_kind):
            is_clinical = LIST_MARKER.match(sentence) or has_finding_wording(sentence)
            kind = None if is_clinical else footer_kind or label_kind
        if kind is None:
            parts.append(sentence)
            has_clinical_text = has_clinical_text or not sentence.isspace()
            footer_kind = label_kind = None
            continue
        counts[kind] += 1
        if kind == "signature" and _ends_with_name_line(parts):
            parts.pop()
        trailing_whitespace = sentence[len(sentence.rstrip()) :]
        if clinical_text or "\n" in trailing_whitespace:
            parts.append(clinical_text + trailing_whitespace)
        if kind in _FOOTER_KINDS and has_clinical_text:
            footer_kind = kind
        label_kind = kind if sentence.rstrip().endswith(":") else None
    return "".join(parts)


def _ends_with_name_line(sentences: list[str]) -> bool:
    """Returns whether the last of `sentences` is a line of capitalized words that follows a complete sentence."""
    if len(sentences) < 2 or not _NAME_LINE.fullmatch(sentences[-1]):
        return False
    return sentences[-2].rstrip().endswith(".") and not has_finding_wording(sentences[-1])


def _has_cue(text: str, words: list[str]) -> bool:
    """Returns whether `text`, whose words are `words`, may have boilerplate other than a form label."""
    return not _CUE_WORDS.isdisjoint(words) or _RECORD_DIGITS.search(text) is not None


def _classify_sentence(sentence: str) -> tuple[str | None, str]:
    """Returns the kind of boilerplate in `sentence` or None, and the clinical text that `sentence` also contains."""
    if (":" in sentence or "#" in sentence) and FORM_LABEL.match(sentence.lstrip()):
        return "header", _get_clinical_continuation(sentence)
    words = split_letter_words(sentence)
    if not _has_cue(sentence, words):
        return None, ""
    line = " ".join(sentence.split())
    for kind, cue_words, pattern in PATTERNS:
        if not cue_words.isdisjoint(words) and pattern.match(line):
            return kind, _get_clinical_continuation(sentence) if kind == "signature" else ""
    if (clinical_text := notifications.remove_notification(sentence, words)) is not None:
        return "notification", clinical_text
    if match := INLINE_SIGNATURE.search(sentence):
        return "signature", sentence[: match.start()]
    return _classify_name_line(line, words), ""


def _get_clinical_continuation(sentence: str) -> str:
    """Returns the lines of `sentence` after the first if they are findings that only looked wrapped."""
    other_lines = sentence.strip().partition("\n")[2]
    return other_lines if has_finding_wording(other_lines) else ""


def _classify_name_line(line: str, words: list[str]) -> str | None:
    """Returns the kind of `line` if it only names a person, an institution or a record, and otherwise None."""
    if len(line) > _MAX_NAME_LINE_LENGTH:
        return None
    lower_case_words = [word for word in line.rpartition(": ")[2].split() if word.isalpha() and word.islower()]
    if not line.islower() and not _LOWER_CASE_FORM_WORDS.issuperset(lower_case_words):
        return None
    has_staff_word = not _STAFF_WORDS.isdisjoint(words)
    replaced_line = replace_identifiers(line)
    remaining_words = split_letter_words(PLACEHOLDER.sub(" ", replaced_line))
    if _FORM_WORDS.issuperset(remaining_words) and (has_staff_word or PLACEHOLDER.search(replaced_line)):
        return "signature" if has_staff_word or replaced_line.lstrip("_- ").startswith("[name]") else "header"
    label, _, value = replaced_line.partition(":")
    is_name_value = "[name]" in value and _FORM_WORDS.issuperset(split_letter_words(PLACEHOLDER.sub(" ", value)))
    if is_name_value and len(label.split()) <= _MAX_LABEL_WORDS and not has_finding_wording(label):
        return "signature"  # As in "Second reader: Ann Lee, MD".
    if not line.islower() and not line.endswith(".") and not has_finding_wording(line):
        has_record_number = "[number]" in replaced_line and not NUMBER_LABELS.isdisjoint(words) and not line.isupper()
        if has_record_number or not _INSTITUTION_WORDS.isdisjoint(words[-1:]):
            return "header"
    return None
